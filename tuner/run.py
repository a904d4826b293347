"""The loop: a model in, a faster llama.cpp out."""

import dataclasses
from pathlib import Path

from tuner import progress
from tuner.accept import rule, together
from tuner.build import tuned
from tuner.errors import TunerError
from tuner.model import estimate
from tuner.problem import Problem
from tuner.result import Result
from tuner.search import loop
from tuner.start import Options, Ready, ready
from tuner.worker.supervisor import Worker
from tuner.workload import test_name


def run(options: Options) -> Result:
    with ready(options) as run:
        lab, load = run.lab, run.workload
        shares = " and ".join(f"{load.tunable_share(batch):.0%} in {test_name(batch)}" for batch in load.step_seconds)
        progress.say(f"{len(load.jobs)} problems can be tuned. Of the time, they take about {shares}.")
        if load.skipped:
            progress.say(estimate.summary(load.skipped))
        findings = loop.search(lab, load.jobs, options.trials, options.budget_seconds)
        decision = rule.apply(lab, load, findings, options.min_gain)
        lab.worker.stop()

        table = lab.table(decision.records)
        with progress.task("Building the tuned llama.cpp"):
            binaries = tuned.deliver(run.base, lab.builder, lab.target, table, options.output)
        with progress.task("Comparing it with stock"):
            logits, speeds = _compare(run, binaries, {problem: kernel.name for problem, kernel in table.items()})
        return Result(run, findings.counts, decision, table, logits, speeds, binaries)


def _compare(
    run: Ready, binaries: Path, kernels: dict[Problem, str]
) -> tuple[together.Logits, list[together.EndToEnd]]:
    """What is reported is measured on the files that are handed over. Gives the logits that come closest to failing."""
    setup = run.lab.worker.setup
    with Worker(dataclasses.replace(setup, library_folders=[binaries, *setup.library_folders[1:]])) as worker:
        compared, speeds = [], []
        for stepper in run.workload.steppers(worker):
            missed = together.missed(stepper, None, kernels)
            if not (logits := together.logits(stepper, None)).agree or missed:
                raise TunerError(f"Do not use {binaries}: {missed or f'its logits are off by NMSE {logits.nmse:.2g}'}.")
            compared.append(logits)
            speeds.append(together.speed(stepper, None))
    return max(compared, key=lambda logits: logits.nmse / logits.bound), speeds
