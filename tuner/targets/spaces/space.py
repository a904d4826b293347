"""Search-space files: what may be tried on which architecture."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from profiler.occupancy import Limits
from tuner.core.problem import Problem
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths, yaml_file
from tuner.support.errors import InputError, unknown
from tuner.support.plugins import Registry
from tuner.targets import cards
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.solver import Solver
from tuner.targets.spaces import grid
from tuner.targets.spaces.constraint import Constraint

_MAX_VARIANTS = 64
_DROPPED = "none"
_SWITCHES = {"true": 1, "on": 1, "yes": 1, "false": 0, "off": 0, "no": 0}
_DEVICE_FACTS = "warp_size", "compute_units", "shared_kb"

FOLDERS: Registry[Path] = Registry("tuner.search_spaces")


def _switch_or_number(value: Any) -> Any:
    return _SWITCHES.get(value.lower(), value) if isinstance(value, str) else value


_Value = Annotated[int, pydantic.BeforeValidator(_switch_or_number)]
_Values = Annotated[list[_Value], yaml_file.reading(yaml_file.numbers)]
_Listed = yaml_file.reading(yaml_file.listed)


class Architecture(yaml_file.Strict):
    warp_size: pydantic.PositiveInt
    cache_mb: pydantic.NonNegativeInt = 0
    """The last cache level, where that is larger than what the device reports."""
    limits: Limits | None = None
    """Without them there is no occupancy, and only spills prune."""


class SolverSpace(yaml_file.Strict):
    trials: pydantic.PositiveInt
    parameters: dict[str, _Values]
    when: str = "1"
    """A constraint on the problems that it is searched on."""
    constraints: Annotated[list[str], _Listed] = pydantic.Field(default_factory=list)
    first: Annotated[list[dict[str, _Value]], _Listed] = pydantic.Field(default_factory=list)
    in_model: dict[str, _Values] = pydantic.Field(default_factory=dict)


class Space(yaml_file.Strict):
    family: str
    backend: str
    architectures: dict[str, Architecture] = pydantic.Field(min_length=1)
    solvers: dict[str, SolverSpace] = pydantic.Field(min_length=1)
    also_for: Annotated[list[str], _Listed] = pydantic.Field(default_factory=list)
    """The families of other backends whose cards it serves."""
    device: dict[str, int] = pydantic.Field(default_factory=dict)
    """Further names for constraints. What the device reports takes the place of these values."""

    @pydantic.model_validator(mode="after")
    def _fits_the_solvers(self) -> Self:
        if self.backend not in BACKENDS:
            raise ValueError(str(unknown("backend", self.backend, BACKENDS)))
        known = {solver.name: solver for solver in self.known_solvers()}
        for name, space in self.solvers.items():
            if name not in known:
                raise ValueError(str(unknown("solver", name, known)))
            for parameter, values in space.parameters.items():
                if parameter not in known[name].domain:
                    raise ValueError(str(unknown("parameter", parameter, known[name].domain)))
                if not values or len(set(values)) < len(values):
                    raise ValueError(f"{parameter} needs at least one value, and each only once")
            if missing := [parameter for parameter in known[name].domain if parameter not in space.parameters]:
                raise ValueError(f"{name} needs values for {', '.join(missing)}")
            lowest = {parameter: values[0] for parameter, values in space.parameters.items()}
            for parameter in space.in_model:
                if parameter not in known[name].extras:
                    raise ValueError(str(unknown("in_model parameter", parameter, known[name].extras)))
            if not 0 < math.prod(map(len, space.in_model.values())) <= _MAX_VARIANTS:
                raise ValueError(f"in_model must give between 1 and {_MAX_VARIANTS} combinations")
            listed = space.parameters | space.in_model
            for config in [*space.first, *({**lowest, p: v} for p, values in listed.items() for v in values)]:
                known[name].config(config)
            Constraint(space.when, [*known[name].fact_names, *self.device])
            for constraint in space.constraints:
                Constraint(constraint, [*space.parameters, *known[name].fact_names, *_DEVICE_FACTS, *self.device])
        return self

    def known_solvers(self) -> Sequence[Solver[Any]]:
        return BACKENDS[self.backend].solvers

    def on(self, facts: Mapping[str, int]) -> "Space":
        return self.model_copy(update={"device": {**self.device, **facts}}) if facts else self

    def overridden(self, overrides: Mapping[str, Any], source: str) -> "Space":
        """As a file that `extends` this space would change it. `source` says in a message where they were given."""
        fields = _extended(self.model_dump(), overrides)
        return yaml_file.validated(Space, fields, f"{source} does not fit the {self.family} search space.")

    def solvers_for(self, problem: Problem, tree: Tree) -> list[Solver[Any]]:
        known = {solver.name: solver for solver in self.known_solvers()}
        serving = (known[name] for name in self.solvers if known[name].serves(problem, tree))
        facts = {solver: self.device | solver.facts(problem, tree) for solver in serving}
        return [solver for solver, own in facts.items() if Constraint(self.solvers[solver.name].when, own).holds(own)]

    def legal(self, solver: Solver[Any], problem: Problem, tree: Tree, arch: str, compute_units: int) -> grid.Grid:
        limits, space = self.architectures[arch].limits, self.solvers[solver.name]
        device = self.architectures[arch].warp_size, compute_units, limits.shared_kb if limits else 0
        facts = self.device | solver.facts(problem, tree) | dict(zip(_DEVICE_FACTS, device, strict=True))
        parameters = {name: sorted(space.parameters[name]) for name in solver.domain}
        return grid.Grid.constrained(parameters, space.constraints, facts)


@cache
def installed() -> dict[str, Space]:
    """By family."""
    return {name: _validated(_family(name), files[-1]) for name, files in _files().items()}


def load(path: Path) -> Space:
    return _validated(_read(path), path)


@cache
def _files() -> dict[str, list[Path]]:
    """A plugin's file for a family that exists is laid over the tuner's own, as by `extends`."""
    files: dict[str, list[Path]] = {}
    for folder in sorted(FOLDERS.values(), key=lambda folder: folder != paths.SEARCH_SPACES):
        for path in sorted(folder.glob("*.yaml")):
            files.setdefault(path.stem.lower(), []).append(path)
    return files


@cache
def _family(name: str) -> dict[str, Any]:
    return reduce(_extended, map(_read, _files()[name]))


def _validated(fields: Mapping[str, Any], path: Path) -> Space:
    return yaml_file.validated(Space, {**fields, "family": path.stem.lower()}, f"{path} is not a valid search space.")


def _read(path: Path) -> dict[str, Any]:
    fields = yaml_file.read(path, "search space")
    if "extends" not in fields:
        return fields
    family = str(fields.pop("extends")).lower()
    if family not in (parents := [name for name, files in _files().items() if path not in files]):
        raise unknown(f"family to extend in {path.name}:", family, parents)
    return _extended(_family(family), fields)


def _extended(inherited: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in inherited.items() if name != "architectures" or name not in own}
    return dict(_merged(kept, dict(own)))


def _merged(inherited: Any, own: Any) -> Any:
    if isinstance(inherited, dict) and isinstance(own, dict):
        both = inherited | {name: _merged(inherited.get(name), value) for name, value in own.items()}
        return {name: value for name, value in both.items() if not (name in inherited and value == _DROPPED)}
    return own


def select(arch: str, file: Path | None = None) -> tuple[Space, list[str]]:
    """The space for a family, exact id or card, and the ids that `arch` stands for. `file` replaces the built-in."""
    spaces = [*installed().values(), *([load(file)] if file else [])]
    name = arch.strip().lower()
    ids = {space.family: list(space.architectures) for space in reversed(spaces)}
    ids |= {exact: [exact] for space in spaces for exact in space.architectures}
    if name not in ids and (card := cards.named(name)):
        name = card.arch
    if name not in ids:
        raise unknown("architecture", arch, ids)
    space = spaces[-1] if file else next(space for space in spaces if ids[name][0] in space.architectures)
    if not (covered := [exact for exact in ids[name] if exact in space.architectures]):
        raise InputError(f"{file} is a search space for {', '.join(space.architectures)}, not for {arch}.")
    return space, covered
