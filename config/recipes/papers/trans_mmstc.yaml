# Trans-MMSTC at its published size, by section IV: 15 epochs of OSTrack's 60,000 clips, with five history frames.
tracker: trans_mmstc
network: {without: [weighted_merge, part_likeness]}
data: [{path: LasHeR/trainingset}]
optimiser: adamw
weight_decay: 1e-4
batch_clips: 16
clip_frames: 6
steps: 56250
learning_rate: 4e-4
backbone_learning_rate: 4e-5
checkpoint_every: 3750
