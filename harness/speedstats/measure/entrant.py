"""One contender in one case, with all that has been measured of it."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import median

from speedstats.measure.pacing import Pace
from speedstats.measure.process import NotTimedError
from speedstats.suite.schema import Contender
from speedstats_models.contract.job import Job
from speedstats_models.contract.messages import Facts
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
    notes: list[str] = field(default_factory=list)

    def side(self) -> Side:
        stints = self.stints
        facts = stints[-1].facts
        return Side(
            device=facts.device,
            device_name=facts.device_name,
            precision=self.job.precision,
            source=facts.source,
            proof=facts.proof,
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
