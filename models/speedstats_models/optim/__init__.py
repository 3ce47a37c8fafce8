"""Optimizers that update all their tensors in one kernel call."""

from speedstats_models.optim.adam import FusedAdam
from speedstats_models.optim.sgd import FusedSGD

__all__ = ["FusedAdam", "FusedSGD"]
