"""Runs a suite, case by case."""

import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from speedstats.measure.bench import Bench
from speedstats.measure.case import measure_case
from speedstats.measure.keeping import KeepingPool
from speedstats.measure.machine import check_gpu_count, choose_device, describe_machine
from speedstats.measure.oneflow_env import INSTALL_COMMAND, with_interpreters
from speedstats.measure.pool import Pool
from speedstats.measure.progress import Progress
from speedstats.measure.record import Record
from speedstats.measure.tenancy import machine_lock, scratch_folder, termination_as_interrupt
from speedstats.suite.plan import count_intervals, plan_cases
from speedstats.suite.schema import Suite
from speedstats.suite.shards import plan_work
from speedstats.verdict.estimate import error_rate
from speedstats.verdict.explanation import Explain
from speedstats_reports.result import Result
from speedstats_reports.text import case_label


def run_suite(
    suite: Suite,
    out: Path | None,
    *,
    resume: bool = False,
    quiet: bool = False,
    part: tuple[int, int] | None = None,
    explain: Explain = "failures",
) -> Result:
    """Measure the suite into `out`. After Ctrl-C or SIGTERM the result holds the comparisons that were finished."""
    listed, suite = suite.candidates, with_interpreters(suite)
    cases = plan_cases(suite)
    work, shard = plan_work(suite, cases, part)
    device = choose_device(suite.device)
    check_gpu_count(device, max(case.world_size for case, _ in work), "lower `matrix.world_size`")
    environment = describe_machine(device, suite.settings)
    progress = Progress(quiet=quiet)
    for name in sorted({each.name for each in listed} - {each.name for each in suite.candidates}):
        progress.say(f"{name} is left out; it joins after `{INSTALL_COMMAND}`")
    began = time.monotonic()
    with termination_as_interrupt(), machine_lock(progress), scratch_folder() as scratch:
        record = Record(suite, work, shard, environment, out, resume=resume)
        try:
            with closing((KeepingPool if suite.keep_workers else Pool)(suite, environment.variables)) as pool:
                rate = error_rate(count_intervals(suite, cases))
                bench = Bench(suite, device, pool, scratch, progress, rate, clock=lambda: time.monotonic() - began)
                bench = replace(bench, explain=explain, out=record.file.parent)
                for number, (case, planned) in enumerate(work, 1):
                    if not (candidates := [each for each in planned if not record.has(case, each.name)]):
                        continue
                    progress.say(f"case {number} of {len(work)}: {case_label(case)}")
                    pool.new_case(case.world_size)
                    for comparison in measure_case(bench, case, candidates):
                        record.add(comparison)
                        progress.say(f"  {comparison.candidate}: {comparison.verdict}")
        except KeyboardInterrupt:
            progress.say("interrupted; the same command with --resume continues")
        finally:
            record.save()
    progress.say(f"wrote {record.file}")
    return record.result
