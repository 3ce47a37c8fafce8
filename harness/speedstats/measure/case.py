"""Measures one case: replicates are added until each candidate is decided or out of budget."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from speedstats.measure.bench import Bench
from speedstats.measure.entrant import Entrant
from speedstats.measure.pairing import Pairing
from speedstats.measure.prepare import Preparation
from speedstats.measure.profiling import explain_case
from speedstats.measure.replicate import run_replicate
from speedstats.suite.plan import plan_job, plan_limits
from speedstats.suite.schema import Contender
from speedstats_models.contract.cache import cache_dir
from speedstats_reports.result import Case, Comparison


def measure_case(bench: Bench, case: Case, candidates: list[Contender]) -> Iterator[Comparison]:
    """Yields each comparison as soon as it is finished. All candidates share each replicate's baseline.

    Profiling comes after the last verdict, and adds its explanations to the comparisons that have been yielded.
    """
    suite = bench.suite
    with TemporaryDirectory(dir=bench.scratch) as folder:
        baseline = Entrant(suite.baseline, plan_job(suite, suite.baseline, case, bench.device), _cache(suite.baseline))
        preparation = Preparation(bench, baseline, Path(folder))
        preparation.prepare(baseline)

        running, finished = [], []
        for contender in candidates:
            limits = plan_limits(suite, contender, case)
            # A limit on compile time means nothing against a cache that is already full.
            cache = mkdtemp(dir=folder) if limits.max_compile_time else _cache(contender)
            candidate = Entrant(contender, plan_job(suite, contender, case, bench.device), cache)
            pairing = Pairing(bench, case, limits, baseline, candidate)
            if not baseline.failure:
                preparation.prepare(candidate)
            if comparison := pairing.conclusion():
                yield comparison
            else:
                running.append(pairing)

        while running:
            names = ", ".join(pairing.candidate.contender.name for pairing in running)
            report = bench.progress.show if baseline.stints else bench.progress.say
            report(f"  timing {names}: replicate {len(baseline.stints) + 1}")
            run_replicate(bench, baseline, [pairing.candidate for pairing in running], partial(_rounds, bench, running))
            for pairing in list(running):
                if comparison := pairing.conclusion():
                    running.remove(pairing)
                    finished.append((pairing.candidate, comparison))
                    yield comparison
        explain_case(bench, baseline, finished, Path(folder))


def _cache(contender: Contender) -> str:
    return contender.checkout.cache if contender.checkout else str(cache_dir())


def _rounds(bench: Bench, pairings: list[Pairing], startup_rounds: float) -> int:
    # Lengths vary, so that they cannot fall in step with something periodic in the workload.
    wanted = min(pairing.rounds_wanted(startup_rounds) for pairing in pairings) * bench.random.uniform(0.8, 1.2)
    affordable = min(pairing.rounds_left() for pairing in pairings)
    return max(min(round(wanted), int(affordable)), *(pairing.fewest_rounds() for pairing in pairings))
