"""The loop: a model in, a faster llama.cpp out."""

import dataclasses
import json
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tuner import cache, energy, observe, progress, reports
from tuner.accept import rule, together
from tuner.build import tuned
from tuner.disturbance import Retaker
from tuner.errors import TunerError
from tuner.evidence import Evidence
from tuner.model import estimate
from tuner.options import Options
from tuner.result import Result
from tuner.search import loop
from tuner.served import Stepper
from tuner.start import Ready, ready
from tuner.worker.supervisor import Worker
from tuner.workload import Workload, test_name


def run(options: Options) -> Result:
    with ready(options) as run:
        lab, load = run.lab, run.workload
        announce(load)
        until = time.monotonic() + options.budget_seconds if options.budget_seconds else None
        findings = loop.search(lab, load.jobs, loop.Limits(options.trials, until, options.find_mode))
        decision = rule.apply(lab, load, findings, options.min_gain)
        table = lab.table(decision.records)
        # The device would stand idle during the build, and nothing here takes a time that decides.
        with progress.task("Building the tuned llama.cpp"), ThreadPoolExecutor() as pool:
            build = pool.submit(tuned.deliver, run.base, lab.builder, lab.target, table, options.output)
            breakdown = observe.breakdown(lab, load, decision.records)
            observe.count(lab, decision.finalists)
        result = compare(run, findings.counts, decision, build.result(), breakdown)
    result = dataclasses.replace(result, report=(options.output / reports.PAGE).resolve())
    shown = result.to_json()
    (options.output / reports.RESULT).write_text(json.dumps(shown, indent=2), "utf-8")
    reports.write([shown], options.output)
    cache.trim()
    return result


def announce(load: Workload) -> None:
    shares = " and ".join(f"{load.tunable_share(batch):.0%} in {test_name(batch)}" for batch in load.step_seconds)
    progress.say(f"{len(load.jobs)} problems can be tuned. Of the time, they take about {shares}.")
    if load.skipped:
        progress.say(estimate.summary(load.skipped))


def compare(
    run: Ready,
    counts: Mapping[str, int],
    decision: rule.Decision,
    binaries: Path,
    breakdown: observe.Breakdown | None = None,
) -> Result:
    """What is reported is measured on the files that are handed over, with the logits that come closest to failing."""
    evidence = Evidence.gather(run.lab, run.workload.jobs)
    run.lab.worker.stop()
    setup, table = run.lab.worker.setup, run.lab.table(decision.records)
    delivered = dataclasses.replace(setup, library_folders=[binaries, *setup.library_folders[1:]])
    compared, speeds = [], []
    with progress.task("Comparing it with stock"), Worker(delivered) as worker:
        for stepper in run.workload.steppers(worker):
            missed = together.missed(stepper, None, {problem: kernel.name for problem, kernel in table.items()})
            if not (logits := together.logits(stepper, None)).agree or missed:
                raise TunerError(f"Do not use {binaries}: {missed or f'its logits are off by NMSE {logits.nmse:.2g}'}.")
            compared.append(logits)
            speeds.append(_speed(run.lab.retaker, stepper))
    closest = max(compared, key=lambda logits: logits.nmse / logits.bound)
    return Result(run, counts, decision, table, closest, speeds, binaries, evidence, breakdown or {})


def _speed(retaker: Retaker, stepper: Stepper) -> together.EndToEnd:
    speed, _ = retaker.take(lambda: together.speed(stepper, None))
    stock = energy.joules_per_token(retaker.monitor, stepper, {}, speed.stock)
    own = energy.joules_per_token(retaker.monitor, stepper, None, speed.tuned)
    return dataclasses.replace(speed, joules_per_token=(stock, own)) if stock and own else speed
