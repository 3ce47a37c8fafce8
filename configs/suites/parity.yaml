# Does graph training equal eager training? On both frameworks, over 100 steps, with L2 weight decay and each schedule.
# Speed is not the question here, so it is timed briefly and not gated.
workload:
  model: parity_net.py:build
  input_shape: [3, 8, 8]
  optimizer: {name: sgd, lr: 0.02, momentum: 0.9, weight_decay: 0.01}
matrix:
  batch_size: [16]
  schedule:
    - {name: constant}
    - {name: step, step_size: 30, gamma: 0.5}
    - {name: multistep, milestones: [10, 45], gamma: 0.3}
    - {name: cosine, t_max: 100, eta_min: 0.001}
baseline: {name: PyTorch}
candidates:
  - {name: PyTorch-graph, mode: graph}
  - {name: OneFlow, framework: oneflow}
  - {name: OneFlow-graph, framework: oneflow, mode: graph}
parity_steps: 100
gate: {min_relative_speed: 1e-9}
budget: 200ms
settings: {tf32: false}
