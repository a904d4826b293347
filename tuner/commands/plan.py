"""What a run would tune, from the model's header. It needs no device, and times nothing."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.build import fitness
from tuner.build.candidates import Builder, Compiled, require_a_working_compiler
from tuner.commands import forecast
from tuner.core.config import Config
from tuner.core.problem import Problem
from tuner.llamacpp.model.footprint import Footprint
from tuner.llamacpp.source import architectures, default
from tuner.measure.workload import MINOR_WEIGHT
from tuner.search.solver_search import usual_trials
from tuner.session import serving
from tuner.session.options import Options
from tuner.session.session import Request
from tuner.support import progress
from tuner.support.errors import InputError
from tuner.targets import cards, hardware
from tuner.targets.backends.interface import Device
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.cards import Card
from tuner.targets.solvers.solver import Kernel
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
    space, ids = hardware.select(options.arch, options.space, options.backend)
    backend = BACKENDS[space.backend]
    present = [device for device in backend.devices() if device.arch in ids]
    here = hardware.preferred(present) if present else None
    space, card = space.on(here.facts if here else {}), _card(options.arch, here)
    exact = card.arch if card and card.arch in ids else ids[-1]
    units = card.compute_units if card else _ASSUMED_COMPUTE_UNITS
    toolchain = backend.toolchain([exact]) if compile_kernels else None
    tree = default.tree(options.llama_cpp)
    footprint = Footprint(model, tree, request.placement, not backend.last_resort)

    found, skipped = forecast.dispatched(request, footprint, space)
    problems, selected, trials = [], [], 0
    for problem, (calls, share) in found.items():
        grids = {
            solver: space.legal(solver, problem, tree, exact, units) for solver in space.solvers_for(problem, tree)
        }
        sizes = {solver.name: len(grid) for solver, grid in grids.items()}
        counts = {"calls": calls, "share": share, "candidates": sum(sizes.values()), "solvers": sizes}
        problems.append(problem.listed() | counts)
        weight = 1 if problem.batch in request.batches.main else MINOR_WEIGHT
        largest = max(share for other, (_, share) in found.items() if other.batch == problem.batch)
        for solver, grid in grids.items():
            own = space.solvers[solver.name]
            first = [config for config in map(solver.config, own.first) if grid.code(config) is not None]
            trials += min(usual_trials(own, weight, share / largest, len(first)), len(grid))
            chosen = _selection(grid, first)[: _SLOW_PER_PROBLEM if solver.own_unit else None] if toolchain else ()
            selected += [(problem, solver.kernel(problem, config)) for config in chosen]
    checks = forecast.check_seconds(backend, len({p.batch for p in found}), {p: n for p, (n, _) in found.items()})
    limits = forecast.limits(footprint, card)
    result = {
        "arch": exact,
        "family": space.family,
        "model": model.name,
        "stand_in": model.stand_in is not None,
        "main_batches": list(request.batches.main),
        "problems": problems,
        "skipped": [dataclasses.asdict(item) for item in skipped],
        **limits,
        "trials": trials,
        "seconds": trials * forecast.trial_seconds(backend) + checks,
        "warnings": [*backend.limits(tree), *_warnings(footprint, limits["memory_bytes"])],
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


def _card(arch: str | None, device: Device | None) -> Card | None:
    """The one that is named, or else the one that is here."""
    if arch and (named := cards.named(arch)):
        return named
    if not device:
        return None
    listed = cards.named(device.name)
    bandwidth = device.peak_bytes_per_second or (listed.bytes_per_second if listed else None)
    return Card(device.name, device.arch, device.compute_units, bandwidth, device.memory_bytes)


def _warnings(footprint: Footprint, memory: Mapping[str, int]) -> list[str]:
    found, architecture = [], footprint.model.architecture
    if architecture not in architectures.enums(footprint.tree):
        found.append(f"This llama.cpp cannot load the model: it has no architecture {architecture!r}.")
    if footprint.on_gpu and memory["available"] and memory["weights"] + memory["cache"] > memory["available"]:
        found.append("The model may not fit the card. Then llama.cpp keeps more of it on the CPU, and less is tuned.")
    return found


def _selection(grid: Grid, first: Sequence[Config]) -> list[Config]:
    return list(dict.fromkeys([*first, *grid.sample(_COMPILED_PER_PROBLEM)]))[:_COMPILED_PER_PROBLEM]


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
