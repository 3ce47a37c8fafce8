# The original "Speed stats" comment: OneFlow against PyTorch on ResNet50, alone and on two ranks.
# On a CPU OneFlow is very slow; cut it down with, say, -o matrix.batch_size=1 --no-explain
workload:
  model: resnet50
  input_shape: [3, 224, 224]
  optimizer: {name: sgd, lr: 0.01, momentum: 0.9}
matrix:
  batch_size: [16, 8, 4, 2, 1]
  world_size: [1, 2]
baseline: {name: PyTorch}
candidates:
  - {name: OneFlow, framework: oneflow}
budget: 60s  # the default grows with the step, which on a CPU would take hours
