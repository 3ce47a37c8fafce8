# One optimizer step on ResNet50's parameters: ours and torch's fused one, each against torch's foreach.
workload:
  step: steps/optimizer.py:make_step
  args: {kind: foreach}
preload: [torch]
matrix:
  args: {rule: [sgd, adam]}
baseline: {name: PyTorch-foreach}
candidates:
  - {name: Fused, ops: fused, args: {kind: ours}}
  - {name: PyTorch-fused, args: {kind: fused}}
