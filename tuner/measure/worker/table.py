"""The hooks' table, from inside the worker."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType

from tuner.core.loadable import Loadable
from tuner.core.problem import Problem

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

    def install(self, contents: Contents) -> None:
        if contents is None:
            self._harness.install_built_in()
        else:
            # In a built table's order: where ranges overlap, the first serves.
            ordered = sorted(contents.items(), key=lambda entry: entry[0].sizes[-1])
            self._harness.install([(self.target, problem.table_key, kernel.address()) for problem, kernel in ordered])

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
