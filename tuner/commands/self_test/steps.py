"""The self-test: one right and one wrong kernel on the user's device, with everything that a bug report needs."""

import dataclasses
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tuner import database
from tuner.build.candidates import Builder
from tuner.commands.doctor import Check
from tuner.commands.self_test import launch
from tuner.core.ops.matmul.self_test import PROBLEM
from tuner.core.records import Outcome
from tuner.llamacpp.source import default
from tuner.measure.worker.bench import Bench
from tuner.session import bug_report, start
from tuner.session.options import Options
from tuner.support import paths, process, progress, templates
from tuner.support.errors import InputError, TunerError
from tuner.targets import hardware
from tuner.targets.backends.compiler import LIBRARY_SUFFIX
from tuner.targets.backends.interface import Device
from tuner.targets.backends.libraries import LibraryMaker
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.solver import Kernel

_SOURCES = paths.NATIVE / "self_test"
_LAUNCH_SECONDS = 120
_EXPECTED = ("right", Outcome.OK), ("wrong", Outcome.WRONG)


def run(examined: Mapping[str, Any], options: Options, report: Path) -> dict[str, Any]:
    """The doctor's findings with the self-test's added. They are written to `report`, whatever the outcome."""
    if options.arch:
        hardware.select(options.arch, None, options.backend)
    elif options.backend:
        hardware.backend_named(options.backend)
    if report.is_dir() or not report.absolute().parent.is_dir():
        raise InputError(f"{report} cannot be written. Give -o the name of a file in a folder that exists.")
    bug_report.KIND.check(report)
    facts = bug_report.machine()
    checks = []
    try:
        for check in _steps(options, facts):
            checks.append(check)
    except TunerError as error:
        checks.append(Check("self-test", "problem", str(error)))
    result = {
        **examined,
        "ok": examined["ok"] and all(check.status == "ok" for check in checks),
        "checks": [*examined["checks"], *map(dataclasses.asdict, checks)],
        "self_test": facts,
        "report": str(report),
    }
    bug_report.write(report, result)
    return result


def _steps(options: Options, facts: dict[str, Any]) -> Iterator[Check]:
    device, space = options.chosen()
    facts["device"] = dataclasses.asdict(device)
    backend, architecture = BACKENDS[device.backend], space.architectures[device.arch]
    if not backend.self_test_header:
        yield from _inside_llama_cpp(options, facts)
        return
    toolchain = backend.toolchain([device.arch])
    builder = Builder(default.tree(options.llama_cpp), backend, toolchain.kernels, architecture.warp_size)
    solver = space.solvers_for(PROBLEM, builder.tree)[0]
    kernel = solver.kernel(PROBLEM, solver.config(space.solvers[solver.name].first[0]))
    facts |= {"problem": PROBLEM.key, "kernel": kernel.name}

    with tempfile.TemporaryDirectory(dir=paths.cache()) as scratch:
        with progress.task("Compiling the self-test"):
            library = _compile(builder, kernel, Path(scratch), facts)
        yield Check("self-test: compile", "ok", f"For {device.name} ({device.arch}).")
        cache_bytes = max(device.cache_bytes, architecture.cache_mb << 20)
        for name, expected in _EXPECTED:
            facts[name] = result = _launch(library, name, device, cache_bytes, toolchain.library_folders)
            yield _check(name, expected, result)


def _inside_llama_cpp(options: Options, facts: dict[str, Any]) -> Iterator[Check]:
    """The wrong kernel is the one that only reads."""
    built = start.build(dataclasses.replace(options, tools=()))
    yield Check("self-test: compile", "ok", f"For {built.device.name} ({built.device.arch}).")
    with database.scratch() as store, built.session(store) as session:
        builder, baseline = session.builder, session.runner.open(PROBLEM)
        solver = session.space.solvers_for(PROBLEM, builder.tree)[0]
        grid = session.space.legal(solver, PROBLEM, builder.tree, built.device.arch, built.device.compute_units)
        right = solver.kernel(PROBLEM, grid.config(grid.codes[0]))
        facts |= {"problem": PROBLEM.key, "kernel": right.name, "target": str(session.store.target)}
        kernels = builder.loadables([right, builder.backend.read_kernel])
        for (name, expected), kernel in zip(_EXPECTED, kernels, strict=True):
            made = session.runner.guarded(
                partial(session.worker.call, _LAUNCH_SECONDS, Bench.trial, PROBLEM, kernel, 1)
            )
            rate = made.time_us and baseline.weight_bytes / made.time_us * 1e6
            facts[name] = {
                "outcome": made.outcome,
                "detail": made.detail,
                "time_us": made.time_us,
                "bytes_per_second": rate,
            }
            yield _check(name, expected, facts[name])


def _check(name: str, expected: Outcome, result: Mapping[str, Any]) -> Check:
    return Check(f"self-test: {name} kernel", "ok" if result["outcome"] == expected else "problem", _in_words(result))


def _compile(builder: Builder, kernel: Kernel, folder: Path, facts: dict[str, Any]) -> Path:
    compiler, header, maker = builder.compiler, builder.backend.self_test_header, builder.maker
    if not isinstance(maker, LibraryMaker):
        raise TunerError(f"The {builder.backend.name} backend has no self-test.")
    text = templates.render(
        _SOURCES / "self-test.j2", candidate=maker.source([kernel]), header=header, symbol=kernel.symbol
    )
    source, library = folder / f"self-test{compiler.source_suffix}", folder / f"self-test{LIBRARY_SUFFIX}"
    source.write_text(text, "utf-8")
    result = compiler.shared_library([source], library, [_SOURCES, *maker.includes])
    facts["compiler"] = {
        "version": compiler.version,
        "command": [str(compiler.program), *compiler.flags, *compiler.link_flags],
        "output": result.output.splitlines(),
    }
    if not result.ok:
        raise TunerError(f"The kernels do not compile:\n{result.complaint()}")
    return library


def _launch(library: Path, name: str, device: Device, cache_bytes: int, folders: tuple[Path, ...]) -> dict[str, Any]:
    python_path = os.pathsep.join(filter(None, [str(paths.PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    env = {**process.library_path(folders), **device.pin, "PYTHONPATH": python_path, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", launch.__name__, str(library), name, str(cache_bytes), *map(str, folders)]
    finished = process.run(command, env, _LAUNCH_SECONDS)
    lines = [line for line in finished.output.splitlines() if line]
    answer = next((line for line in lines if line.startswith('{"outcome"')), None)
    died = {"outcome": Outcome.FAILED, "detail": f"it crashed or hung. {finished.complaint(2)}".strip()}
    return {**(json.loads(answer) if answer else died), "output": [line for line in lines if line != answer]}


def _in_words(result: Mapping[str, Any]) -> str:
    if result["outcome"] not in (Outcome.OK, Outcome.WRONG):
        return f"It did not run: {result['detail']}"
    verdict = "Verified" if result["outcome"] == Outcome.OK else f"Rejected: {result['detail']}"
    if not result["time_us"]:
        return f"{verdict}."
    return f"{verdict}. {result['time_us']:.1f} us, {result['bytes_per_second'] / 1e9:.1f} GB/s."
