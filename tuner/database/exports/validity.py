"""The static check. Whatever comes from another file passes it before it is kept or becomes source."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar

from tuner.core.config import STOCK, Config
from tuner.core.problem import Problem
from tuner.core.records import Entry, Provenance, Record, SearchDecision, StoredTrial, Withdrawal
from tuner.core.target import Target
from tuner.llamacpp.source.tree import Tree
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.solver import Solver

Noted = TypeVar("Noted", Withdrawal, SearchDecision)

_MAX_BYTES = 1 << 40
_MIN_US, _MAX_US = 1e-6, 1e9
_MAX_UNITS = 4096
_MAX_NAME, _MAX_TEXT = 32, 1 << 16
_NUMBERS = int, float
_FLAGS = "accepted", "disturbed", "hurried", "inconclusive", "reopened"


def record(found: Record) -> Record:
    """Like the others here, it gives its argument back or raises ValueError."""
    return with_valid_configs(well_formed(found))


def with_valid_configs(found: Record) -> Record:
    for entry in found.entries:
        if fault := entry_fault(found, entry):
            raise ValueError(fault)
    return found


def well_formed(found: Record) -> Record:
    """All but the configs."""
    _key(found.target, found.problem)
    _provenance(found.provenance)
    solvers = {entry.solver for entry in found.entries}
    if STOCK not in solvers or len(solvers) < len(found.entries):
        raise ValueError("it must list stock, and no solver twice")
    _texts(*solvers)
    for entry in found.entries:
        _figures(entry.workspace_bytes, entry.time_us)
        for name, value in entry.evidence.items():
            for item in value if name == "ci" else (value,):
                if type(item) not in ((bool,) if name in _FLAGS else _NUMBERS):
                    raise ValueError(f"{entry.solver}'s evidence {name!r} is neither a known flag nor a number")
        if entry.solver == STOCK and (entry.config or not entry.accepted):
            raise ValueError("stock has no config, and is never a mere candidate")
    if not found.best.accepted:
        raise ValueError("its first solver, which serves, is only a candidate")
    return found


def entry_fault(found: Record, entry: Entry, tree: Tree | None = None) -> str | None:
    """With a tree, also whether that llama.cpp has what the entry needs."""
    if entry.solver == STOCK:
        return None
    try:
        solver = solver_of(found.target, entry.solver, entry.config)
    except ValueError as error:
        return str(error)
    problem, target = found.problem, found.target
    if not solver.serves(problem):
        return f"{solver.name} does not apply to this problem"
    if why := solver.fault(dict(entry.config), problem, BACKENDS[target.backend].warp_size(target.arch), tree):
        return f"{solver.name} cannot be built for {target.arch}: {why}"
    lacking = problem.lacking_in(tree) if tree else None
    return lacking and f"this llama.cpp has no {lacking}"


def solver_of(target: Target, name: str, config: Config) -> Solver[Any]:
    for solver in BACKENDS[target.backend].solvers:
        if solver.name == name:
            solver.valid_config(config)
            return solver
    raise ValueError(f"{target.backend} has no solver {name!r}")


def trial(kept: StoredTrial) -> StoredTrial:
    made, result = kept.trial, kept.trial.result
    _key(kept.target, made.problem)
    solver_of(kept.target, made.solver, made.config)
    _texts(kept.kernel_source, kept.compiler, result.detail)
    _figures(result.workspace_bytes, *(time for time in (result.time_us, result.stock_us) if time is not None))
    counted: list[Mapping[str, object]] = [
        vars(made.resources) if made.resources else {},
        made.profile.get("counters") or {},
    ]
    for launch in made.profile.get("launches", ()):
        _texts(launch["name"], launch["kind"])
        if {*map(type, (launch["duration_ns"], launch["grid_x"], launch["grid_y"], launch["grid_z"]))} != {int}:
            raise ValueError("a launch lacks its time or its grid")
        counted.append({name: value for name, value in launch.items() if name not in ("name", "kind")})
    if not all(value is None or type(value) in _NUMBERS for figures in counted for value in figures.values()):
        raise ValueError("its resources, launches and counters must be numbers")
    return kept


def note(noted: Noted) -> Noted:
    """A withdrawn config need not be valid: that may be why it was withdrawn."""
    _key(noted.target, noted.problem)
    words = [noted.decision] if isinstance(noted, SearchDecision) else [noted.solver, *dict(noted.config)]
    _texts(noted.reason, *words)
    return noted


def is_time(time_us: float) -> bool:
    return type(time_us) in _NUMBERS and _MIN_US < time_us < _MAX_US


def _key(target: Target, problem: Problem) -> None:
    if target.backend not in BACKENDS or len(target.arch) > _MAX_NAME or not 0 < target.compute_units <= _MAX_UNITS:
        raise ValueError(f"{target} is not a target that can exist")
    if not problem.is_possible():
        raise ValueError("its key is not a problem that llama.cpp can dispatch")


@lru_cache
def _provenance(made_by: Provenance) -> None:
    _texts(*vars(made_by).values())


def _texts(*texts: object) -> None:
    for text in texts:
        if type(text) is not str or len(text.encode()) > _MAX_TEXT:
            raise ValueError(f"a name or a reason is not text of at most {_MAX_TEXT >> 10} KiB")


def _figures(workspace_bytes: int, *times: float) -> None:
    if type(workspace_bytes) is not int or not 0 <= workspace_bytes <= _MAX_BYTES:
        raise ValueError(f"{workspace_bytes!r} is not a workspace's size")
    for time in times:
        if not is_time(time):
            raise ValueError(f"{time!r} is not a time in microseconds")
