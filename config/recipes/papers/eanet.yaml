# EANet at its published size, on GTOT. Each phase is APFNet's 500 cycles of 50 sequences, eight frames at a time.
tracker: eanet
data: [{path: GTOT}]
optimiser: adamw
weight_decay: 5e-4
batch_clips: 1
clip_frames: 8
steps: 25000
learning_rate: 1e-4
checkpoint_every: 2500

# There is no pretrained VGG-M to start from, so first the streams learn alone.
network: {without: [branches]}

then:
  # Phase 1: each clip passes through the branch of one of its attributes.
  - network: {without: [esk_aggregation]}
    by_attribute: true
    rates: {streams: 0, branches: 10}
  # Phase 2: the branches are fixed, and the aggregation learns from all clips.
  - network: {without: []}
    by_attribute: false
    rates: {streams: 0, branches: 0, aggregation: 10}
