"""Candidates: kernels in units, made by their backend in parallel batches and cached by content."""

import dataclasses
import json
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from profiler.resources import Resources
from tuner.build.own_code import OwnCode
from tuner.core.config import Config
from tuner.core.loadable import Loadable
from tuner.core.problem import Problem
from tuner.core.records import Record
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths, process
from tuner.support.errors import InputError, MachineFault, TunerError
from tuner.targets.backends.compiler import Compiler
from tuner.targets.backends.interface import Backend, KernelMaker
from tuner.targets.solvers.solver import Kernel

# Parsing upstream's headers costs as much as some twenty kernels, so a unit holds many.
_MAX_PER_UNIT = 32
_MACHINE_FAULTS = ("No space left", "Killed", "out of memory", "Cannot allocate memory")


@dataclass(frozen=True)
class Compiled:
    loadable: Loadable
    resources: Resources | None


@dataclass(frozen=True)
class Refused:
    complaint: str


Built = dict[Kernel, Compiled | Refused]


@dataclass(frozen=True)
class Batch:
    """Kernels that are being compiled. Leaving it drops the units that are not finished."""

    cached: Built
    units: Mapping[Kernel, Future[Built]]
    pool: process.Pool

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.call_off()

    def result(self, kernel: Kernel, timeout: float | None) -> Compiled | Refused | None:
        """None if its unit is not finished in time."""
        if kernel in self.cached:
            return self.cached[kernel]
        return self.units[kernel].result()[kernel] if wait([self.units[kernel]], timeout).done else None

    def results(self, timeout: float | None = None) -> Built:
        """Of the units that are finished in time."""
        finished = wait(self.units.values(), timeout).done
        return self.cached | {kernel: unit.result()[kernel] for kernel, unit in self.units.items() if unit in finished}


def require_a_working_compiler(built: Built, least: int) -> None:
    """If `least` kernels or more were all refused, the fault is not theirs."""
    refused = [result for result in built.values() if isinstance(result, Refused)]
    if len(refused) == len(built) >= least:
        raise TunerError(f"No candidate compiles; `tuner doctor` may say why.\n{refused[0].complaint}")


@dataclass(frozen=True)
class Builder:
    tree: Tree
    backend: Backend
    compiler: Compiler
    warp_size: int
    _under_way: dict[Kernel, Future[Built]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def code(self) -> OwnCode:
        return OwnCode(self.tree, self.backend)

    @property
    def kernel_source(self) -> str:
        return self.code.whole

    @cached_property
    def maker(self) -> KernelMaker:
        return self.backend.kernel_maker(self.tree, self.compiler, self.warp_size)

    @cached_property
    def _folder(self) -> Path:
        return paths.cache("kernels", paths.digest(self.kernel_source, *self.maker.settings))

    def kernel(self, problem: Problem, solver: str, config: Config) -> Kernel:
        try:
            return {known.name: known for known in self.backend.solvers}[solver].kernel(problem, config)
        except (KeyError, ValueError) as error:
            raise InputError(f"The database's {solver!r} config for {problem} is not valid: {error}") from None

    def table(self, records: Iterable[Record]) -> dict[Problem, Kernel]:
        return {r.problem: self.kernel(r.problem, *r.best.choice) for r in records if r.tuned}

    def contents(self, records: Iterable[Record]) -> dict[Problem, Loadable]:
        table = self.table(records)
        return dict(zip(table, self.loadables(list(table.values())), strict=True))

    def loadables(self, kernels: Sequence[Kernel]) -> list[Loadable]:
        """For kernels that have compiled before."""
        built = self.build(kernels)
        loadables = []
        for kernel in kernels:
            if not isinstance(result := built[kernel], Compiled):
                raise TunerError(f"{kernel.name} no longer compiles:\n{result.complaint}")
            loadables.append(result.loadable)
        return loadables

    def build(self, kernels: Iterable[Kernel]) -> Built:
        with self.start(kernels) as batch:
            return batch.results()

    def start(self, kernels: Iterable[Kernel], spare_cores: int = 0) -> Batch:
        running = {kernel: unit for kernel, unit in self._under_way.items() if not unit.done()}
        cached = {kernel: self._cached(kernel) for kernel in kernels}
        lacking = [kernel for kernel, found in cached.items() if not found]
        units = {kernel: running[kernel] for kernel in lacking if kernel in running}
        alone = [[kernel] for kernel in lacking if kernel not in units and kernel.solver.own_unit]
        missing = [kernel for kernel in lacking if kernel not in units and not kernel.solver.own_unit]
        cores = max(process.usable_cores() - spare_cores, 1)
        count = min(len(missing), cores * math.ceil(len(missing) / _MAX_PER_UNIT / cores))
        pool = process.Pool(cores)
        for unit in (*alone, *(missing[i::count] for i in range(count))):
            units |= dict.fromkeys(unit, pool.submit(self._compile, unit))
        return Batch({kernel: found for kernel, found in cached.items() if found}, units, pool)

    @contextmanager
    def ahead(self, kernels: Iterable[Kernel], spare_cores: int) -> Iterator[None]:
        """Compiles in the background. A batch that needs one of these waits for it."""
        with self.start(kernels, spare_cores) as batch:
            self._under_way.update(batch.units)
            yield

    def _note(self, kernel: Kernel) -> Path:
        return self._folder / f"{paths.digest(kernel.name, kernel.solver.content)}.json"

    def _cached(self, kernel: Kernel) -> Compiled | None:
        try:
            note = json.loads(self._note(kernel).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        artifact = self._folder / note["library"]
        resources = Resources(**note["resources"]) if note["resources"] else None
        try:
            # The cache's cap goes by the time of last use.
            os.utime(artifact)
        except FileNotFoundError:
            return None
        return Compiled(self.maker.loadable(kernel, artifact), resources)

    def _compile(self, kernels: Sequence[Kernel]) -> Built:
        artifact = self._folder / f"{paths.digest(*(self._note(kernel).stem for kernel in kernels))}{self.maker.suffix}"
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            made = self.maker.make(kernels, Path(scratch, artifact.name))
            # One that exists may be loaded, and Windows would not let it be replaced.
            if (result := made.finished).ok and not artifact.exists():
                Path(scratch, artifact.name).replace(artifact)

        if not result.ok:
            if any(fault in result.output for fault in _MACHINE_FAULTS):
                raise MachineFault(f"The compiler ran out of memory or disk space:\n{result.complaint()}")
            if len(kernels) == 1:
                return {kernels[0]: Refused(result.complaint(3))}
            # One bad kernel must not cost the rest of its unit. Compilers name the culprit, as a rule.
            errors = [kernel for kernel in kernels if kernel.symbol in result.complaint(12)]
            suspects = errors if 0 < len(errors) < len(kernels) else kernels[: len(kernels) // 2]
            return self._compile(suspects) | self._compile([kernel for kernel in kernels if kernel not in suspects])

        compiled: Built = {}
        for kernel, resources in made.resources.items():
            note = {"library": artifact.name, "resources": resources and dataclasses.asdict(resources)}
            self._note(kernel).write_text(json.dumps(note))
            compiled[kernel] = Compiled(self.maker.loadable(kernel, artifact), resources)
        return compiled
