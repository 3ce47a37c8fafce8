"""One contender in one case, with all that has been measured of it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import median

from speedstats.measure.pacing import Pace
from speedstats.measure.process import NotTimedError
from speedstats.suite.schema import Contender
from speedstats_models.contract.job import Job
from speedstats_models.contract.messages import FACTORY_BATCHES_FILE, FIRST_BATCH, Facts
from speedstats_reports.result import Side, Turn


@dataclass(frozen=True)
class Stint:
    """One worker's part in one replicate."""

    first_step_s: float
    turns: list[Turn]
    facts: Facts

    @cached_property
    def totals(self) -> tuple[float, int]:
        return sum(sum(turn.ms) for turn in self.turns), sum(turn.repeat * len(turn.ms) for turn in self.turns)


@dataclass(eq=False)
class Entrant:
    contender: Contender
    job: Job
    cache: str  # where its compiled code goes
    shared: str | None = None  # the folder with its weights and batches
    first_step_s: float = 0.0
    pace: Pace = field(init=False)
    stints: list[Stint] = field(default_factory=list)
    failure: NotTimedError | None = None
    difference: str | None = None  # in its numerics, for a revision: those are timed all the same
    notes: list[str] = field(default_factory=list)

    @property
    def input_shape(self) -> list[int] | None:
        """None where the suite's does not apply: to a step, or to a factory's own batches."""
        drawn = any(FIRST_BATCH in stint.facts.settings for stint in self.stints)
        if not self.contender.model or drawn or (self.shared and Path(self.shared, FACTORY_BATCHES_FILE).exists()):
            return None
        return list(self.contender.input_shape)

    def side(self) -> Side:
        stints = self.stints
        facts = stints[-1].facts
        return Side(
            device=facts.device,
            device_name=facts.device_name,
            precision=self.job.precision,
            source=facts.source,
            proof=facts.proof,
            revision=facts.revision,
            kernels=facts.kernels,
            settings=facts.settings,
            first_step_s=self.first_step_s,
            cached_first_step_s=median(stint.first_step_s for stint in stints),
            peak_memory_mb=median(stint.facts.peak_memory_mb for stint in stints),
            warmup_steps=self.pace.warmup_steps,
            total_ms=sum(stint.totals[0] for stint in stints),
            steps=sum(stint.totals[1] for stint in stints),
            replicates=[stint.turns for stint in stints],
        )
