"""One training step on torch, in each of the three modes."""

from speedstats_models.modes.graph import GraphStep
from speedstats_models.modes.static import StaticStep
from speedstats_models.modes.step import EagerStep, Step

__all__ = ["EagerStep", "GraphStep", "StaticStep", "Step"]
