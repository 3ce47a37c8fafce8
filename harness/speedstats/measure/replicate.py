"""One replicate: a fresh worker for each side, taking turns in random order while the others are stopped."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from math import ceil

from speedstats.measure.bench import Bench, failure_of
from speedstats.measure.entrant import Entrant, Stint
from speedstats.measure.pool import AnyWorker
from speedstats_reports.result import Turn


def run_replicate(
    bench: Bench, baseline: Entrant, candidates: list[Entrant], plan_rounds: Callable[[float], int]
) -> None:
    """Adds a stint to every side that lasts. `plan_rounds` is told the cost of starting, counted in rounds."""
    sides = [baseline, *candidates]
    workers: dict[Entrant, AnyWorker] = {}
    first_steps: dict[Entrant, float] = {}
    turns: dict[Entrant, list[Turn]] = {side: [] for side in sides}
    each_side = partial(in_random_order, bench, baseline, candidates)

    def start(side: Entrant) -> None:
        workers[side], first_steps[side] = stack.enter_context(bench.opened(side))
        warm_up(bench, workers[side], side)

    def take_turn(side: Entrant) -> None:
        began = bench.clock()
        times = bench.turn(workers[side], side.pace.samples, side.pace.repeat)
        turns[side].append(Turn(start_s=round(began, 4), repeat=side.pace.repeat, ms=times))

    def finish(side: Entrant) -> None:
        side.stints.append(Stint(first_steps[side], turns[side], bench.facts(workers[side], side)))

    bench.pool.new_replicate(side.contender for side in sides)
    with ExitStack() as stack:
        began = bench.clock()
        each_side(start)
        for _ in range(plan_rounds(1000 * (bench.clock() - began) / sum(side.pace.turn_ms for side in sides))):
            each_side(take_turn)
        each_side(finish)


def in_random_order(
    bench: Bench, baseline: Entrant, candidates: list[Entrant], action: Callable[[Entrant], None]
) -> None:
    """Do it for each side that has not failed, as long as there is anything to compare."""
    for side in bench.random.sample([baseline, *candidates], 1 + len(candidates)):
        if not (side.failure or baseline.failure or all(candidate.failure for candidate in candidates)):
            with failure_of(side):
                action(side)


def warm_up(bench: Bench, worker: AnyWorker, side: Entrant) -> None:
    """Where slow steps recur, it ends at a random point between two, so that they get their true share."""
    steps = side.pace.warmup_steps + bench.random.randrange(side.pace.spacing)
    bench.turn(worker, ceil(steps / side.pace.repeat), side.pace.repeat)
