"""What a run would tune, from the model's header. It needs no device, and times nothing."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.build import fitness
from tuner.build.candidates import Builder, Compiled, require_a_working_compiler
from tuner.core.config import Config
from tuner.core.problem import Problem
from tuner.llamacpp.model import estimate
from tuner.llamacpp.source import architectures, default
from tuner.session import serving
from tuner.session.options import Options
from tuner.session.session import Request
from tuner.support import progress
from tuner.support.errors import InputError
from tuner.targets import hardware
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.solver import Kernel
from tuner.targets.spaces import space as spaces
from tuner.targets.spaces.grid import Grid
from tuner.targets.spaces.space import Architecture

# Without the device, constraints that ask for its size get that of a mid-range card.
_ASSUMED_COMPUTE_UNITS = 64
_COMPILED_PER_PROBLEM = 8
_SLOW_PER_PROBLEM = 2
_FIGURES = ("registers", "shared_bytes", "scratch_bytes", "waves_per_simd", "resident_blocks")


def plan(options: Options, compile_kernels: bool = False) -> dict[str, Any]:
    main, draft = serving.followed(options)
    return _of(main, compile_kernels) | ({"draft": _of(draft, compile_kernels)} if draft else {})


def _of(options: Options, compile_kernels: bool) -> dict[str, Any]:
    if not options.model:
        raise InputError("Name a model: --model, or -m or -hf after `--`.")
    request = Request.of(options)
    model = request.model
    space, ids = spaces.select(options.arch or hardware.choose(None, None, options.space)[0].arch, options.space)
    backend = BACKENDS[space.backend]
    exact, units = ids[-1], _ASSUMED_COMPUTE_UNITS
    if present := [device for device in backend.devices() if device.arch in ids]:
        device = hardware.preferred(present)
        exact, units = device.arch, device.compute_units
    toolchain = backend.toolchain([exact]) if compile_kernels else None
    tree = default.tree(options.llama_cpp)

    found: dict[Problem, list[str]] = {}
    for size in request.batches.covering(backend.rungs):
        at_this_size, skipped = estimate.problems(model, tree, size, backend.fuses)
        found |= sorted(at_this_size.items(), key=lambda item: -item[0].operations * len(item[1]))
    problems, selected = [], []
    for problem, tensors in found.items():
        if not (solvers := space.solvers_for(problem, tree)):
            skipped += [estimate.Skipped(tensor, estimate.no_solver(problem)) for tensor in tensors]
            continue
        grids = {solver: space.legal(solver, problem, tree, exact, units) for solver in solvers}
        sizes = {solver.name: len(grid) for solver, grid in grids.items()}
        problems.append(
            problem.to_json() | {"calls": len(tensors), "candidates": sum(sizes.values()), "solvers": sizes}
        )
        for solver, grid in grids.items() if toolchain else ():
            first = [solver.config(values) for values in space.solvers[solver.name].first]
            selected += [
                (problem, solver.kernel(problem, config))
                for config in _selection(grid, first)[: _SLOW_PER_PROBLEM if solver.own_unit else None]
            ]
    warnings = backend.limits(tree)
    if model.architecture not in architectures.enums(tree):
        warnings.append(f"This llama.cpp cannot load the model: it has no architecture {model.architecture!r}.")
    result = {
        "arch": exact,
        "family": space.family,
        "model": model.name,
        "stand_in": model.stand_in is not None,
        "main_batches": list(request.batches.main),
        "problems": problems,
        "skipped": [dataclasses.asdict(item) for item in dict.fromkeys(skipped)],
        "warnings": warnings,
    }
    if not toolchain:
        return result
    architecture = space.architectures[exact]
    builder = Builder(tree, backend, toolchain.kernels, architecture.warp_size)
    return result | {
        "compiler": toolchain.kernels.version,
        "selection": f"up to {_COMPILED_PER_PROBLEM} configs per problem and solver ({_SLOW_PER_PROBLEM} of mmq): "
        "its first trials, then a fixed random sample",
        "kernels": _compiled(builder, architecture, selected),
    }


def _selection(grid: Grid, first: Sequence[Config]) -> list[Config]:
    # One order for every problem, so that those of one type share most of their kernels.
    order = np.random.default_rng(0).integers(2**62, size=1 << 16)[grid.codes % (1 << 16)].argsort(kind="stable")
    sample = [grid.config(int(code)) for code in grid.codes[order[:_COMPILED_PER_PROBLEM]]]
    legal = [config for config in first if grid.code(config) is not None]
    return list(dict.fromkeys([*legal, *sample]))[:_COMPILED_PER_PROBLEM]


def _compiled(
    builder: Builder, architecture: Architecture, selected: Sequence[tuple[Problem, Kernel]]
) -> list[dict[str, Any]]:
    kernels = list(dict.fromkeys(kernel for _, kernel in selected))
    with progress.task(f"Compiling {len(kernels)} kernels"):
        built = builder.build(kernels)
    require_a_working_compiler(built, least=1)

    rows = []
    for problem, kernel in selected:
        result, needs, unfit = built[kernel], None, None
        if not isinstance(result, Compiled):
            unfit = f"it does not compile: {result.complaint}"
        elif result.resources:
            needs, unfit = fitness.assess(kernel, result.resources, problem, architecture, builder.tree)
        row = {"problem": problem.key, "solver": kernel.solver.name, "config": dict(kernel.config)}
        rows.append(row | {name: getattr(needs, name, None) for name in _FIGURES} | {"pruned": unfit})
    return rows
