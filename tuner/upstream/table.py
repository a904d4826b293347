"""One of llama.cpp's own tables, as a solver: a kernel is upstream's code with other values in one entry."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tuner.errors import InputError
from tuner.problem import Problem
from tuner.solvers import Config, Kernel, Solver
from tuner.source.hooks import GPU_FOLDER
from tuner.source.tree import Tree

# Our header includes these, and they may have no include guard.
_INCLUDED = ('#include "common.cuh"', '#include "mmvq.cuh"')


@dataclass(frozen=True)
class Copy:
    """One of upstream's source files, fit to stand in a namespace of its own."""

    includes: str
    body: str

    @classmethod
    def of(cls, text: str) -> "Copy":
        """Its exported functions get the prefix `own_`, or a call could mean them as well as the originals."""
        text = text.removeprefix("\ufeff").encode("utf-8", "replace").decode()
        includes = [line for line in re.findall(r'^#include [<"].+?[>"]', text, re.MULTILINE) if line not in _INCLUDED]
        exported = re.findall(r"^(?:void|bool|int|size_t) (\w+)\(", text, re.MULTILINE)
        body = re.sub(rf"\b({'|'.join(exported)})\b", r"own_\1", re.sub(r"(?m)^#include .*", "", text))
        return cls("\n".join(includes), body)


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Solver):
    source: Callable[[Kernel], Copy]
    edit: Callable[[Sequence[Kernel]], dict[str, str]]
    """The files of the tree with these kernels' values in the table, by path."""
    describe: Callable[["Entry"], str]


@dataclass(frozen=True)
class Entry:
    """A place in a table. It serves every shape of its type and traits."""

    table: Table
    type: str
    traits: tuple[tuple[str, int], ...]

    @classmethod
    def serving(cls, table: Table, problem: Problem) -> "Entry":
        return cls(table, problem.type, tuple(table.traits(problem).items()))

    def serves(self, problem: Problem, tree: Tree) -> bool:
        return self.table.serves(problem, tree) and self == Entry.serving(self.table, problem)

    def kernel(self, config: Config) -> Kernel:
        return Kernel(self.table, self.type, tuple((name, value) for name, value in self.traits if value), config)

    def __str__(self) -> str:
        return self.table.describe(self)


@dataclass
class Source:
    """A file of the GPU backend that is being edited, with the line ends that it has."""

    tree: Tree
    name: str

    def __post_init__(self) -> None:
        self.path = f"{GPU_FOLDER}/{self.name}"
        self.text = self.tree.read(self.path)
        self.newline = "\r\n" if "\r\n" in self.text else "\n"

    def find(self, pattern: str) -> re.Match[str]:
        if not (found := re.search(pattern, self.text, re.MULTILINE)):
            raise InputError(
                f"The tables of this llama.cpp cannot be edited: {self.name} has no place like `{pattern}`. "
                "Leave out --llama-cpp to tune the default source."
            )
        return found

    def insert(self, at: int, lines: str) -> None:
        self.text = self.text[:at] + lines.replace("\n", self.newline) + self.text[at:]
