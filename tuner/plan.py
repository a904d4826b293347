"""What a run would tune, from the model's header. It needs no device, and times nothing."""

import dataclasses
from pathlib import Path
from typing import Any

from tuner import hardware
from tuner.backends import BACKENDS
from tuner.model import estimate, resolve
from tuner.result import problem_json
from tuner.search import space as spaces
from tuner.source import default

# Without the device, constraints that ask for its size get that of a mid-range card.
_ASSUMED_COMPUTE_UNITS = 64


def plan(model_name: str, arch: str | None, llama_cpp: Path | None, space_file: Path | None) -> dict[str, Any]:
    model = resolve.resolve(model_name)
    space, ids = spaces.select(arch or hardware.choose(None, None, space_file)[0].arch, space_file)
    backend, exact = BACKENDS[space.backend], ids[-1]
    units = next((device.compute_units for device in backend.devices() if device.arch == exact), _ASSUMED_COMPUTE_UNITS)
    tree = default.tree(llama_cpp)

    found, skipped = estimate.problems(model, tree, fused=not backend.on_host)
    problems = []
    for problem, tensors in sorted(found.items(), key=lambda item: -item[0].rows * item[0].k * len(item[1])):
        if not (solvers := space.solvers_for(problem, tree)):
            skipped += [estimate.Skipped(tensor, estimate.no_solver(problem)) for tensor in tensors]
            continue
        candidates = sum(len(space.legal(solver, problem, tree, exact, units)) for solver in solvers)
        problems.append(problem_json(problem) | {"calls": len(tensors), "candidates": candidates})
    return {
        "arch": exact,
        "family": space.family,
        "model": model.name,
        "stand_in": model.stand_in is not None,
        "problems": problems,
        "skipped": [dataclasses.asdict(item) for item in skipped],
    }
