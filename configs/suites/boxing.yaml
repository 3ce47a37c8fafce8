# Changing a tensor's layout on a 2x2 mesh of ranks, at 16 KB and 4 MB: ours against DTensor's `redistribute`.
matrix:
  world_size: 4
  args:
    conversion:
      - S0,P -> S0,B    # tensor parallel: sum a layer's output
      - S0,P -> S0,S0   # sequence parallel: sum and scatter it
      - S0,S0 -> S0,B   # and gather it again
      - S0,S0 -> S0,S1  # from tokens to heads
      - S0,S1 -> B,S1   # sharded data parallel: gather a weight
      - P,S1 -> S0,S1   # and scatter its gradient
      - P,S0 -> S0,S0   # the same, where tensor parallelism has split that axis
      - S0,S0 -> B,S0   # and its gather
      - P,P -> B,S0     # hybrid sharding's gradient
      - P,P -> B,B      # a replicated weight's gradient
      - S0,S1 -> B,B    # gather for a checkpoint
      - S0,S1 -> S1,S0  # a cycle
    size: [64, 1024]
baseline: {name: DTensor, step: "steps/boxing.py:dtensor"}
candidates:
  - {name: Boxing, step: "steps/boxing.py:speedstats"}
  - {name: OneFlow, step: "steps/boxing.py:oneflow", framework: oneflow, optional: true}
gate:
  min_relative_speed: 0.8  # where both plans are the same single collective, a tie is expected
  cases:
    - {candidate: OneFlow, min_relative_speed: 0.001}  # for reference only
budget: 4s
preload: [torch, torch._dynamo, torch.distributed.tensor]
keep_workers: true
