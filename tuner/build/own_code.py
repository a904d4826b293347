"""A hash of the code that a record's solver runs on its weight type and vendor. No other change makes it stale."""

import json
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tuner.build import dependencies, slices
from tuner.build.slices import declarations, reach, tokens
from tuner.build.slices.conditions import Facts
from tuner.build.slices.declarations import Declaration
from tuner.core.config import STOCK
from tuner.core.problem import Problem
from tuner.core.records import Record
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths
from tuner.targets.backends.interface import Backend
from tuner.targets.solvers.solver import Solver

_UNITS = ".c", ".cpp", ".cu"
_ANY_WARP_SIZE = 32


@dataclass(frozen=True)
class _File:
    own: list[Declaration]
    includes: list[str]


@dataclass(frozen=True)
class OwnCode:
    tree: Tree
    backend: Backend

    @cached_property
    def whole(self) -> str:
        """Changes with any byte of any solver's sources, or of stock's."""
        return dependencies.fingerprint(self.tree, self.backend)

    def stale(self, record: Record) -> bool:
        return not record.made_with(self.whole, self.of)

    def of(self, problem: Problem, solver: str) -> str:
        """Empty if the solver cannot run here. That stock is the best rests on stock, and on every solver."""
        serving = [one for one in self.backend.solvers if one.serves(problem, self.tree)]
        if not (chosen := [one for one in serving if solver in (STOCK, one.name)]):
            return ""
        codes = [self._hash(problem, one) for one in chosen]
        return paths.digest(*codes, self._hash(problem, None)) if solver == STOCK else codes[0]

    def _hash(self, problem: Problem, solver: Solver[Any] | None) -> str:
        """Reading the sources takes seconds, so it is kept in the cache."""
        kernel = solver and solver.kernel(problem, tuple((name, values[0]) for name, values in solver.domain.items()))
        text = kernel.solver.render(kernel, self.tree, _ANY_WARP_SIZE) if kernel else ""
        note = paths.cache("kernels", self.whole) / f"{paths.digest(self._method, text, problem.types)}.json"
        with suppress(FileNotFoundError, ValueError):
            return str(json.loads(note.read_bytes()))
        roots = self._solver_roots(kernel.solver, text, kernel.symbol) if kernel else self._stock_roots()
        quantized = (kind for kind in self.tree.types.values() if kind.block and kind.block.values > 1)
        others = {kind.enum for kind in quantized if kind.name not in problem.types}
        reached = reach.sliced(roots, [*self._units.values(), *self._services], self._facts, others)
        run = sorted(dependencies.run_by(self.tree, [solver] if solver else []))
        code = paths.digest(*reached, *(self._unsliced[name] for name in run))
        note.write_text(json.dumps(code))
        return code

    @cached_property
    def _method(self) -> str:
        files = Path(__file__), *sorted(Path(slices.__file__).parent.glob("*.py"))
        return paths.digest(*files, self.backend.name, self.backend.vendor)

    def _solver_roots(self, solver: Solver[Any], text: str, symbol: str) -> list[tuple[reach.Unit, str]]:
        unit = self._unit(self._parsed(f'#include "{solver.header.name}"\n{text}', ""))
        handed = [(other, name) for other in self._units.values() for name in self.backend.vendor.handed]
        return [(unit, f"{symbol}_solver"), *handed]

    def _stock_roots(self) -> list[tuple[reach.Unit, str]]:
        stock = (self._units[name] for name in self.backend.stock_sources if name in self._units)
        return [(unit, name) for unit in stock for name in unit.exported]

    @cached_property
    def _facts(self) -> Facts:
        vendor = self.backend.vendor
        return Facts(re.compile(vendor.absent).fullmatch, re.compile(vendor.present).fullmatch)

    @cached_property
    def _unsliced(self) -> dict[str, str]:
        """No name leads from a kernel to a shader or to the code that dispatches it, so all their tokens count."""
        names = dependencies.run_by(self.tree, self.backend.solvers)
        return {name: paths.digest(tokens.read(self.tree.read(name), self._facts)) for name in names}

    @cached_property
    def _texts(self) -> dict[str, str]:
        """Ours by their names, and upstream's by their paths."""
        sources = dependencies.of(self.tree, self.backend, self.backend.solvers)
        ours = {path.name: path.read_text("utf-8") for path in sources.ours}
        # A header of one solver's unsliced files may be another's too.
        sliced = (name for name in sources.upstream if name not in self._unsliced or name.endswith((".h", ".cuh")))
        return ours | {name: self.tree.read(name) for name in sliced}

    @cached_property
    def _files(self) -> dict[str, _File]:
        return {name: self._parsed(text, posixpath.dirname(name)) for name, text in self._texts.items()}

    @cached_property
    def _units(self) -> dict[str, reach.Unit]:
        return {name: self._unit(file) for name, file in self._files.items() if name.endswith(_UNITS) and "/" in name}

    @cached_property
    def _services(self) -> list[reach.Unit]:
        """A kernel calls each through a pointer that has its name."""
        file = self._files.get(dependencies.SERVICES)
        return [self._unit(file)] if file else []

    def _parsed(self, text: str, folder: str) -> _File:
        found = tokens.read(text, self._facts)
        places = (dependencies.places(header, folder) for header in tokens.included(found))
        return _File(list(declarations.split(found)), [*filter(None, map(self._first_known, places))])

    def _first_known(self, places: Iterable[str]) -> str | None:
        return next((name for name in places if name in self._texts), None)

    def _unit(self, file: _File) -> reach.Unit:
        names = list(dict.fromkeys(file.includes))
        for name in names:
            names += [header for header in dict.fromkeys(self._files[name].includes) if header not in names]
        return reach.Unit(file.own, (one for name in names for one in self._files[name].own))
