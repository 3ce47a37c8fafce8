# speedstats compare main        your working tree against main: each contender below against itself
# speedstats bisect GOOD BAD     the commit that made it slower
# speedstats run speedstats.yaml the candidates against the baseline
workload:
  # path/to/net.py:factory, torchvision:NAME or timm:NAME. A factory returns a module, or for its own data and loss
  # {"model": module, "batches": function of the batch size, "loss": function of the output and the targets}.
  model: $model
  input_shape: $input_shape  # of one sample; not used with a factory's own batches
  optimizer: {name: sgd, lr: 0.01, momentum: 0.9}
  # schedule: {name: multistep, milestones: [30, 60], gamma: 0.1}
matrix:
  batch_size: [4]

# Only `run` needs these two. `compare` and `bisect` time each contender against itself, so delete any you do not use.
baseline: {name: PyTorch}
candidates:
  - {name: Fused, ops: fused}
  # - {name: Fused-graph, mode: graph, ops: fused}

gate: {min_relative_speed: 0.98}  # fails when clearly more than 2% slower
# budget: 60s                     # the most timed work for one comparison
# setup: [python, setup.py, build_ext, --inplace]  # builds each revision, in its own temporary worktree
# data: [data]                    # files that git does not track, but that each revision must see
