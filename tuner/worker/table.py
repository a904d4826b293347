"""The hooks' table, from inside the worker."""

import ctypes
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tuner.problem import Problem


@dataclass(frozen=True)
class Loadable:
    """A compiled kernel."""

    name: str
    library: Path
    symbol: str
    half_inputs: bool = False
    """It computes on float16 activations, so it must show that it survives outliers."""


Contents = Mapping[Problem, Loadable] | None
"""Empty for stock; None for the records that the build has compiled in."""


@dataclass(frozen=True)
class Dispatch:
    target: str
    problem: Problem
    kernel: str
    workspace_bytes: int
    calls: Counter[str]
    """By the name of the weights."""


class Table:
    def __init__(self, harness: ModuleType) -> None:
        self._harness = harness
        self.target = ""
        # Never unloaded: ggml remembers kernels by their address.
        self._libraries: dict[Path, ctypes.CDLL] = {}

    def install(self, contents: Contents) -> None:
        if contents is None:
            self._harness.install_built_in()
        else:
            self._harness.install(
                [(self.target, problem, self._address(kernel)) for problem, kernel in contents.items()]
            )

    def _address(self, kernel: Loadable) -> int:
        if kernel.library not in self._libraries:
            self._libraries[kernel.library] = ctypes.CDLL(str(kernel.library))
        return ctypes.addressof(ctypes.c_char.in_dll(self._libraries[kernel.library], kernel.symbol))

    @contextmanager
    def watched(self) -> Iterator[list[Dispatch]]:
        """When the block ends, the list holds what passed the hooks in it."""
        seen: list[Dispatch] = []
        self._harness.count(True)
        try:
            yield seen
            calls: dict[tuple[str, str, str, int], Counter[str]] = {}
            for target, problem, kernel, workspace, tensor, count in self._harness.dispatches():
                calls.setdefault((target, problem, kernel, workspace), Counter())[tensor.decode(errors="replace")] = (
                    count
                )
            for (target, problem, kernel, workspace), by_tensor in calls.items():
                seen.append(Dispatch(target, Problem.parse(problem), kernel, workspace, by_tensor))
        finally:
            self._harness.count(False)
