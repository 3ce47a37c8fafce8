# ResNet50 on our fused ops and on synthetic data. PaddleClas's sections come first; the rest are speedstats's own keys.
Global:
  epochs: 1
  image_shape: [3, 224, 224]
  to_static: False
Arch:
  name: ResNet50
  class_num: 1000
Optimizer:
  name: Momentum
  momentum: 0.9
  lr: {learning_rate: 0.001}  # low enough for a small batch of random data
  regularizer: {name: L2, coeff: 1e-4}

ops: fused
data:
  train: {synthetic: 1281167}  # as many as ImageNet has; Global.iter_per_epoch shortens the epoch
  eval: {synthetic: 16}
