# DiMP-MMSTC at DiMP-50's size. The paper gives no recipe, so this is DiMP's: 50 epochs of 26,000 clips of six frames.
tracker: dimp_mmstc
network: {without: [weighted_merge]}
data: [{path: LasHeR/trainingset}]
optimiser: adamw
weight_decay: 0
batch_clips: 10
clip_frames: 6
steps: 130000
learning_rate: 2e-4
backbone_learning_rate: 2e-5
checkpoint_every: 2600
