"""The sources that a record rests on: what its solver includes and calls, and the stock code that it has beaten."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.llamacpp.source import hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths
from tuner.targets.backends.interface import Backend
from tuner.targets.solvers.solver import KERNELS, Solver

_UPSTREAM_FOLDERS = "ggml/src/ggml-cuda", "ggml/src", "ggml/include"
# A kernel reaches upstream's routines only through the pointers that this file fills in.
SERVICES, _SERVICE_CALL = "tuner-services.cuh", "upstream->"
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([\w./-]+)"', re.MULTILINE)
_DEFINITION = re.compile(r"^(?!static\b)[A-Za-z_][^\n(=;]*?\b(\w+)\(", re.MULTILINE)
_WORD = re.compile(r"[A-Za-z_]\w*")


@dataclass(frozen=True)
class Sources:
    ours: list[Path]
    upstream: list[str]
    """By their paths in the tree."""


def of(tree: Tree, backend: Backend, solvers: Iterable[Solver[Any]]) -> Sources:
    own = list(solvers)
    ours = _with_our_headers([path for solver in own for path in (solver.template, solver.header)])
    if any(_SERVICE_CALL in text for text in ours.values()):
        ours |= _with_our_headers([backend.hook.with_name(SERVICES)])
    included = [name for text in ours.values() for name in _upstream_headers(tree, _UPSTREAM_FOLDERS[0], text)]
    stock = [name for name in backend.stock_sources if (tree.root / name).exists()]
    upstream = _closure(tree, [*stock, *included], set(_WORD.findall("\n".join(ours.values())))) | run_by(tree, own)
    described = (path for solver in own for path in solver.op.native.glob("tuner-*"))
    return Sources(sorted({*ours, *described, backend.hook}, key=lambda path: path.name), sorted(upstream))


def run_by(tree: Tree, solvers: Iterable[Solver[Any]]) -> set[str]:
    """The files that they run without including them, with the headers in the same folder."""
    found = (path for solver in solvers for pattern in solver.runs for path in tree.root.glob(pattern))
    names = list(dict.fromkeys(path.relative_to(tree.root).as_posix() for path in found))
    for name in names:
        folder = posixpath.dirname(name)
        headers = _upstream_headers(tree, folder, tree.read(name))
        names += [header for header in dict.fromkeys(headers) if header.startswith(folder) and header not in names]
    return set(names)


def fingerprint(tree: Tree, backend: Backend) -> str:
    """Changes when a source of any of the backend's solvers does."""
    sources = of(tree, backend, backend.solvers)
    theirs = (tree.read(name).replace("\r\n", "\n") for name in sources.upstream)
    ours = *sources.ours, *(path for solver in backend.solvers for path in solver.generators)
    return paths.digest(*(path.read_text("utf-8") for path in ours), *theirs)


def _with_our_headers(files: list[Path]) -> dict[Path, str]:
    texts: dict[Path, str] = {}
    for file in files:
        if file not in texts:
            texts[file] = file.read_text("utf-8")
            # A template's solver keeps its headers in the folder of another of these files.
            folders = dict.fromkeys([*(path.parent for path in files), KERNELS, *hooks.header_folders()])
            for name in _INCLUDE.findall(texts[file]):
                files += [folder / name for folder in folders if (folder / name).is_file()][:1]
    return texts


def places(header: str, folder: str) -> list[str]:
    """Where an included header may be: in the tree, or by its name alone among ours."""
    in_tree = (posixpath.normpath(f"{start}/{header}") for start in (folder, *_UPSTREAM_FOLDERS) if start)
    return [*in_tree, posixpath.basename(header)]


def _upstream_headers(tree: Tree, folder: str, text: str) -> Iterator[str]:
    """Each vendor's header is included under a condition, so a backend names its own."""
    for header in _INCLUDE.findall(text):
        found = next((name for name in places(header, folder) if (tree.root / name).is_file()), None)
        if found and not re.search(r"/(vendors|ggml-tuner)/|^\.\.", found):
            yield found


def _closure(tree: Tree, names: list[str], our_words: set[str]) -> set[str]:
    """These files, the headers that they include, and the files that define what they call from those."""
    words: dict[str, set[str]] = {}
    uncalled: dict[str, tuple[str, set[str]]] = {}
    while names:
        for name in names:
            if name not in words:
                words[name] = set(_WORD.findall(text := tree.read(name)))
                names += _upstream_headers(tree, posixpath.dirname(name), text)
                for body in _bodies(tree, name):
                    uncalled[body] = name, set(_DEFINITION.findall(tree.read(body))) & words[name]
        names = [
            body
            for body, (header, defined) in uncalled.items()
            if body not in words
            and (defined & our_words or any(defined & used for name, used in words.items() if name != header))
        ]
    return set(words)


def _bodies(tree: Tree, header: str) -> list[str]:
    """The files of a header's name beside it, and those for each kind of CPU."""
    path = tree.root / header
    if path.suffix not in (".h", ".cuh"):
        return []
    found = (file for where in ("", "arch/*/") for file in path.parent.glob(f"{where}{path.stem}.*"))
    return [file.relative_to(tree.root).as_posix() for file in found if file.suffix in (".c", ".cpp", ".cu")]
