"""The loop on llama.cpp's own tables: models in, a diff and its evidence out."""

import dataclasses
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

from tuner import database
from tuner.build import base
from tuner.build.candidates import require_a_working_compiler
from tuner.commands import cache
from tuner.commands.upstream import builds, compare, decision, folder, markdown, programs, space, speeds
from tuner.commands.upstream.choice import Bounds, Choice, Refusal
from tuner.commands.upstream.folder import PATCH, TEXT, TRIALS
from tuner.commands.upstream.results import ChosenValues, Comparison, RefusedValues, ShapeRatio, TableTuning
from tuner.llamacpp.source import changes, default
from tuner.llamacpp.source.tree import Tree
from tuner.measure.tracing import CountersFor
from tuner.measure.workload import Job
from tuner.search.limits import FindMode, Limits
from tuner.search.searcher import Findings
from tuner.session import start
from tuner.session.options import Options
from tuner.session.session import Request, Session
from tuner.session.start import DeviceBuild
from tuner.support import paths, process, progress
from tuner.support.errors import InputError, TunerError
from tuner.targets import hardware
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.solver import Kernel
from tuner.targets.upstream_tables import architectures
from tuner.targets.upstream_tables.table import Table


def run(options: Options, models: Sequence[str], max_loss: float | None = None) -> TableTuning:
    bounds = Bounds(options.min_gain, speeds.RESOLUTION if max_loss is None else max_loss)
    asked = compare.requests(options, models or ["synth:tiny"])
    _check(options)
    tools = [programs.BACKEND_OPS] if options.tools is None and not options.bundle else options.tools
    building = dataclasses.replace(options, space=None, tools=tools, counters=CountersFor.NONE)
    stock = start.build(building)
    built = space.narrowed(stock, options.space)

    with database.opened(options.output / TRIALS) as store, built.session(store) as session, ExitStack() as stack:
        runs = [stack.enter_context(session.measured(request)) for request in asked]
        findings = _search(session, [job for run in runs for job in run.workload.jobs], options)
        if not any(findings.passed.values()):
            raise TunerError(f"Nothing could be measured: no value ran and was right. {findings.last_fault}".strip())
        choices, refusals = decision.decide(session, runs, bounds)
        predictions = decision.predict(session, runs, choices)

    patch = diff(built.base.sdk, [made.kernel for made in choices])
    as_built = _as_built(stock, building, patch, asked) if choices and not options.bundle else None
    holds = as_built is None or as_built.ok
    file = options.output / (PATCH if holds else folder.REFUSED)
    warnings = [*(text for run in runs for text in run.warnings), *session.runner.retaker.warnings]
    result = TableTuning(
        device=built.device.name,
        arch=built.device.arch,
        models=compare.model_names(asked),
        trials=dict(findings.counts),
        max_loss=bounds.max_loss,
        chosen=list(map(_chosen, choices)),
        refused=list(map(_refused, refusals)),
        predicted=predictions,
        warnings=list(dict.fromkeys(warnings)),
        ok=holds,
        patch=str(file.resolve()) if choices and holds else None,
        as_built=as_built,
        text=str((options.output / TEXT).resolve()),
    )
    folder.write(options.output, markdown.tuning(result), {file.name: patch} if choices else {})
    if choices:
        good = f"The diff is {file}, for `git apply` at the root of the tree."
        progress.say(good if holds else f"As built, the diff does not hold. It is kept as {file}.")
    cache.trim()
    return result


def diff(tree: Tree, kernels: Sequence[Kernel]) -> bytes:
    files: dict[str, str] = {}
    for name, table in {kernel.solver.name: kernel.solver for kernel in kernels}.items():
        assert isinstance(table, Table)
        files |= table.edit([kernel for kernel in kernels if kernel.solver.name == name])
    before = {name: tree.read(name) for name in files if (tree.root / name).exists()}
    return changes.as_patch([changes.Change(name, before.get(name), text) for name, text in sorted(files.items())])


def _chosen(choice: Choice) -> ChosenValues:
    shapes = [ShapeRatio(problem=str(shape), ratio=ratio) for shape, ratio in choice.ratios.items()]
    return ChosenValues(entry=str(choice.entry), values=dict(choice.kernel.config), shapes=shapes)


def _refused(refusal: Refusal) -> RefusedValues:
    entry, cause = str(refusal.entry), str(refusal.cause)
    return RefusedValues(entry=entry, values=dict(refusal.config), cause=cause, reason=refusal.reason)


def _check(options: Options) -> None:
    """All that can be refused before llama.cpp is built."""
    if options.database or options.find_mode != FindMode.HYBRID:
        raise InputError(f"--upstream makes no records, so it takes no --db or --find-mode. Its trials go to {TRIALS}.")
    if sys.platform == "win32":
        raise InputError("--upstream needs Linux: its kernels call functions that llama.cpp's DLLs do not export.")
    if not options.bundle and not shutil.which("git"):
        raise TunerError("git was not found. --upstream needs it to apply the diff, and to measure it as built.")
    if options.output.exists() and not options.output.is_dir():
        raise InputError(f"{options.output} is a file, so -o cannot put the diff there.")
    database.check(options.output / TRIALS)
    folder.check(options.output)
    device, general = hardware.choose(options.arch, options.device, backend=options.backend)
    if BACKENDS[device.backend].any_vendor:
        raise InputError(f"--upstream tunes the tables of CUDA and HIP, not those of {device.backend}.")
    architectures.named(device.arch)
    if not options.bundle:
        space.load(general, default.tree(options.llama_cpp), device.arch, options.space)


def _search(session: Session, jobs: Sequence[Job], options: Options) -> Findings:
    """A value must suit every shape, so a problem that takes little of the time gets as many trials as any."""
    jobs = list({job.problem: job for job in sorted(jobs, key=lambda job: job.share)}.values())
    if options.budget_seconds:
        return session.searcher.search(jobs, Limits(options.trials, time.monotonic() + options.budget_seconds))
    trials = options.trials or max(solver.trials for solver in session.space.solvers.values())
    # Where every config will be tried, rounds would only parse upstream's headers again.
    certain: list[Kernel] = []
    for problem in (job.problem for job in jobs):
        for table in session.space.solvers_for(problem, session.builder.tree):
            grid = session.searcher.legal(table, problem)
            certain += [table.kernel(problem, grid.config(code)) for code in grid.codes if len(grid) <= trials]
    with progress.task("Compiling the candidates"):
        require_a_working_compiler(session.builder.build(certain), least=4)
    return session.searcher.search(jobs, Limits(trials))


def _as_built(stock: DeviceBuild, options: Options, patch: bytes, asked: Sequence[Request]) -> Comparison:
    """The diff that is handed over is applied to a copy of the tree."""
    tree = default.tree(options.llama_cpp)
    copy = paths.cache("source") / f"patched-{paths.digest(str(tree.root))}"
    try:
        base.copy_tree(tree, {}, copy)
        (copy / PATCH).write_bytes(patch)
        # Inside another repository, git would take the diff's paths to start at that one's root, and skip them all.
        applied = process.run(["git", "-C", copy, "apply", PATCH], {"GIT_CEILING_DIRECTORIES": str(copy.parent)})
        if not applied.ok:
            raise TunerError(f"The diff does not apply. Has {tree.root} changed meanwhile?\n{applied.complaint()}")
        progress.say("Building llama.cpp with the diff")
        patched = builds.build(copy, options)
    finally:
        shutil.rmtree(paths.deep(copy), ignore_errors=True)
    before = builds.Build(tree.root.name, builds.revision(tree.root), stock, options.cmake)
    ops = programs.OPS if programs.BACKEND_OPS in (options.tools or ()) else None
    return compare.measured(before, builds.Build("A", f"with {PATCH}", patched.built), asked, compare.Evidence(ops))
