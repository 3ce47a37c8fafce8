# ResNet50 by the classic ImageNet recipe, on folders with a subfolder for each class:
#   speedstats train -c resnet50 -o data.train.folder=imagenet/train -o data.eval.folder=imagenet/val
workload:
  model: resnet50
  input_shape: [3, 224, 224]
  optimizer: {name: sgd, lr: 0.025, momentum: 0.9, weight_decay: 1e-4}  # 0.1 for each 256 samples of the batch
  schedule: {name: step, step_size: 30, gamma: 0.1}
schedule_unit: epoch
mode: graph
ops: fused
batch_size: 64
epochs: 90
data:
  train: {folder: null}
  augment: [crop, flip]
  resize: 256
