"""Bytes moved on every pair of layouts: ours, DTensor's default plan, and broadcasting everything.

    python -m benchmarks.boxing.traffic

The other two are priced at their best. DTensor pays for no padding and gets a true all-to-all, which on gloo it lacks;
its planner is also asked about the pairs that `redistribute` refuses. Broadcasting takes the cheapest way there is.
"""

from itertools import product
from math import prod

import pandas as pd
import torch.distributed as dist
from torch.distributed.tensor import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

from configs.suites.steps.boxing import dtensor_steps
from speedstats_models.parallel import plan
from speedstats_models.parallel.boxing.layout import Tiling
from speedstats_models.parallel.boxing.steps import Tariff

CASES = [((2, 2), (1024, 1024)), ((2, 3), (1152, 1152)), ((2, 2, 2), (1024, 1024)), ((2, 2), (7, 3)), ((2, 3), (7, 4))]


def compare(mesh, shape):
    """A row for each pair, in multiples of the whole tensor."""
    tiling = Tiling(shape, mesh)
    tariff, layouts = Tariff(tiling), list(map(tiling.layout, product(["S0", "S1", "B", "P"], repeat=len(mesh))))
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=tiling.ranks)
    try:
        theirs = init_device_mesh("cpu", mesh)
        rows = [
            {
                "ours": sum(plan(shape, mesh, source, target).sent),
                "dtensor": sum(map(tariff.elements, dtensor_steps(theirs, tiling, source, target))),
                "broadcast": sum(plan(shape, mesh, source, ["B"] * len(mesh)).sent),
            }
            for source, target in product(layouts, repeat=2)
        ]
    finally:
        dist.destroy_process_group()
    return pd.DataFrame(rows) / prod(shape)


def summary(mesh, shape):
    table = compare(mesh, shape)
    return {
        "mesh": mesh,
        "shape": shape,
        "pairs": len(table),
        **table.mean(),
        "ours/broadcast": table.ours.mean() / table.broadcast.mean(),
        "fewer than DTensor": (table.ours < table.dtensor).sum(),
        "more": (table.ours > table.dtensor).sum(),
    }


if __name__ == "__main__":
    print(pd.DataFrame(summary(*case) for case in CASES).to_string(index=False, float_format="%.2f"))
