"""The loop on llama.cpp's own tables: models in, a diff and its evidence out."""

import dataclasses
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from tuner import database, hardware, paths, process, progress, start
from tuner.build import base
from tuner.errors import InputError, TunerError
from tuner.lab import Lab
from tuner.options import FindMode, Options
from tuner.search import loop
from tuner.solvers import Kernel
from tuner.source import default, hooks
from tuner.source.tree import Tree
from tuner.upstream import architectures, builds, choice, compare, markdown, programs, space
from tuner.upstream.compare import Json
from tuner.upstream.table import Table
from tuner.workload import Job

PATCH, TEXT, TRIALS = "upstream.patch", "upstream.md", "upstream-trials.db"


def run(options: Options, models: Sequence[str]) -> Json:
    asked = compare.requests(options, models or ["synth:tiny"])
    _check(options)
    tools = [programs.BACKEND_OPS] if options.tools is None and not options.bundle else options.tools
    stock = start.site(dataclasses.replace(options, space=None, tools=tools))
    site = space.narrowed(stock, options.space)

    with database.opened(options.output / TRIALS) as store, site.lab(store) as lab, ExitStack() as stack:
        runs = [stack.enter_context(site.ready(lab, request)) for request in asked]
        findings = loop.search(
            lab, _distinct([job for run in runs for job in run.workload.jobs]), _limits(lab, options)
        )
        if not any(findings.passed.values()):
            raise TunerError(f"Nothing could be measured: no value ran and was right. {findings.last_fault}".strip())
        choices, refusals = choice.decide(lab, runs, options.min_gain)

    result: Json = {
        "device": site.device.name,
        "arch": site.device.arch,
        "models": [{"model": request.model.name, "stand_in": bool(request.model.stand_in)} for request in asked],
        "trials": dict(findings.counts),
        "chosen": [
            {"entry": str(made.entry), "values": dict(made.kernel.config)}
            | {"shapes": [{"problem": str(shape), "ratio": ratio} for shape, ratio in made.ratios.items()]}
            for made in choices
        ],
        "refused": [
            {"entry": str(one.entry), "values": dict(one.config), "cause": str(one.cause), "reason": one.reason}
            for one in refusals
        ],
        **{"patch": None, "as_built": None, "text": str((options.output / TEXT).resolve())},
    }
    patch = options.output / PATCH
    # An earlier run's files must not pass for this one's.
    for path in (patch, options.output / TEXT):
        path.unlink(missing_ok=True)
    if choices:
        patch.write_bytes(diff(site.base.sdk, [made.kernel for made in choices]))
        result["patch"] = str(patch.resolve())
        if not options.bundle:
            result["as_built"] = _as_built(stock, patch, asked)
    (options.output / TEXT).write_text(markdown.tuning(result), "utf-8")
    return result


def diff(tree: Tree, kernels: Sequence[Kernel]) -> bytes:
    files: dict[str, str] = {}
    for table in dict.fromkeys(kernel.solver for kernel in kernels):
        assert isinstance(table, Table)
        files |= table.edit([kernel for kernel in kernels if kernel.solver is table])
    return hooks.as_patch(tree, files)


def _check(options: Options) -> None:
    if options.database or options.find_mode != FindMode.HYBRID:
        raise InputError(f"--upstream makes no records, so it takes no --db or --find-mode. Its trials go to {TRIALS}.")
    if sys.platform == "win32":
        raise InputError("--upstream needs Linux: its kernels call functions that llama.cpp's DLLs do not export.")
    if not options.bundle and not shutil.which("git"):
        raise TunerError("git was not found. --upstream needs it to apply the diff, and to measure it as built.")
    if options.output.exists() and not options.output.is_dir():
        raise InputError(f"{options.output} is a file, so -o cannot put the diff there.")
    database.check(options.output / TRIALS)
    architectures.named(hardware.choose(options.arch, options.device)[0].arch)


def _distinct(jobs: Sequence[Job]) -> list[Job]:
    return list({job.problem: job for job in sorted(jobs, key=lambda job: job.share)}.values())


def _limits(lab: Lab, options: Options) -> loop.Limits:
    """A value must suit every shape, so a problem that takes little of the time gets as many trials as any."""
    if options.budget_seconds:
        return loop.Limits(options.trials, time.monotonic() + options.budget_seconds)
    return loop.Limits(options.trials or max(solver.trials for solver in lab.space.solvers.values()))


def _as_built(stock: start.Site, patch: Path, asked: Sequence[start.Request]) -> Json:
    """The file that is handed over is applied to a copy of the tree."""
    tree = default.tree(stock.options.llama_cpp)
    copy = paths.cache("source") / f"patched-{paths.digest(str(tree.root))}"
    try:
        base.copy_tree(tree, {}, copy)
        # Inside another repository, git would take the diff's paths to start at that one's root, and skip them all.
        applied = process.run(
            ["git", "-C", copy, "apply", patch.resolve()], {"GIT_CEILING_DIRECTORIES": str(copy.parent)}
        )
        if not applied.ok:
            raise TunerError(f"{patch} does not apply. Has {tree.root} changed meanwhile?\n{applied.complaint()}")
        progress.say("Building llama.cpp with the diff")
        patched = builds.build(copy, stock.options)
    finally:
        shutil.rmtree(copy, ignore_errors=True)
    before = builds.Build(tree.root.name, builds.revision(tree.root), stock)
    ops = programs.OPS if programs.BACKEND_OPS in (stock.options.tools or ()) else None
    return compare.measured(before, builds.Build("A", f"with {PATCH}", patched.site), asked, compare.Evidence(ops))
