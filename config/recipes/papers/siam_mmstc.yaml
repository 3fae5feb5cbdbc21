# Siam-MMSTC at its published size, by section III-G. COCO is a stills folder; the others are datasets of sequences.
tracker: siam_mmstc
optimiser: adamw
weight_decay: 1e-4
batch_clips: 10
clip_frames: 4
checkpoint_every: 2600

# Stage 1: one camera, with MMTE, the pool and QATD off, and the ResNet frozen. 50 epochs of 26,000 clips, as in DiMP.
data: [{path: COCO}, {path: GOT-10k/train}, {path: LaSOT}]
colour_only: true
network: {without: [weighted_merge, intra_modal, cross_modal, target_context, background_context]}
steps: 130000
learning_rate: 1e-3
backbone_learning_rate: 0

# Stage 2: everything, for 20 epochs. The colour stream stays frozen.
then:
  - data: [{path: LasHeR/trainingset}]
    colour_only: false
    network: {without: [weighted_merge]}
    steps: 52000
    learning_rate: 1e-5
    backbone_learning_rate: 1e-5
    rates: {mmte: 20, qatd: 20, backbone.visible: 0}
