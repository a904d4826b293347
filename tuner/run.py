"""The loop: a model in, a faster llama.cpp out."""

import dataclasses

from tuner import progress
from tuner.accept import rule, together
from tuner.build import tuned
from tuner.errors import TunerError
from tuner.model import estimate
from tuner.result import Result
from tuner.search import loop
from tuner.start import Options, ready
from tuner.worker.supervisor import Worker


def run(options: Options) -> Result:
    with ready(options) as run:
        lab, load = run.lab, run.workload
        progress.say(
            f"{len(load.jobs)} problems take about {load.tunable_share:.0%} of the time per token, and can be tuned. "
            + estimate.summary(load.skipped)
        )
        findings = loop.search(lab, load.jobs, options.trials, options.budget_seconds)
        decision = rule.apply(lab, run.served, load, findings, options.min_gain)
        lab.worker.stop()

        table = lab.table(decision.records)
        with progress.task("Building the tuned llama.cpp"):
            binaries = tuned.deliver(run.base, lab.builder, lab.target, table, options.output)

        # What is reported is measured on the files that are handed over.
        setup = lab.worker.setup
        with (
            progress.task("Comparing it with stock"),
            Worker(dataclasses.replace(setup, library_folders=[binaries, *setup.library_folders[1:]])) as worker,
        ):
            whole = together.WholeModel(worker, run.served, load.token_seconds)
            missed = whole.missed(None, {problem: kernel.name for problem, kernel in table.items()})
            if not (logits := whole.logits(None)).agree or missed:
                raise TunerError(f"Do not use {binaries}: {missed or f'its logits are off by NMSE {logits.nmse:.2g}'}.")
            speed = whole.speed(None)
        return Result(
            lab.target,
            lab.device,
            run.model,
            run.served,
            load,
            findings.counts,
            decision,
            table,
            logits,
            speed,
            binaries,
            run.warnings,
        )
