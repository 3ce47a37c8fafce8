# BatchNorm, add and ReLU, forward and backward, over ResNet50's layers: ours against torch's channels-last ops.
workload:
  step: steps/batch_norm.py:make_step
  args: {fused: false}
preload: [torch]
matrix:
  batch_size: [16, 4, 1]
baseline: {name: PyTorch}
candidates:
  - {name: Fused, ops: fused, args: {fused: true}}
