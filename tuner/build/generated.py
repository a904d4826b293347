"""The sources that records become. A tuned build, its patch and `tuner apply` all get these."""

import itertools
from collections.abc import Iterable

from tuner.build import dependencies
from tuner.llamacpp.source import applied, hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.backends.interface import TargetKernels
from tuner.targets.backends.registry import BACKENDS


def files(tree: Tree, parts: Iterable[TargetKernels]) -> dict[str, str]:
    """All that a llama.cpp tree needs to run these kernels, by path in the tree."""
    filled = sorted((part for part in parts if part.kernels), key=lambda part: (_kind(part), str(part.target)))
    own: dict[str, str] = {}
    for number, ((backend, _), alike) in enumerate(itertools.groupby(filled, _kind)):
        for name, text in BACKENDS[backend].table_files(tree, list(alike), f"_{number}" if number else "").items():
            own[name] = own.get(name, "") + text
    watched: dict[str, list[str]] = {}
    for part in filled:
        backend, solvers = part.target.backend, {kernel.solver for kernel in part.kernels.values()}
        headers = {path for solver in solvers for path in solver.files()}
        copies = {f"{hooks.FOLDER}/{header.name}": header.read_text("utf-8") for header in sorted(headers)}
        own |= copies
        watched.setdefault(backend, []).extend([*dependencies.of(tree, BACKENDS[backend], solvers).upstream, *copies])

    found = hooks.hooked_files(tree, watched) | own
    if watched:
        fingerprints = {
            backend: {name: applied.fingerprint(found.get(name) or tree.read(name)) for name in names}
            for backend, names in watched.items()
        }
        units = [name for name in found if applied.is_ours(name) and name.endswith(".cu")]
        found[hooks.GUARD] = templates.render("tuner-records.cmake.j2", watched=fingerprints, units=sorted(units))
    added = {name: applied.fingerprint(text) for name, text in sorted(found.items()) if applied.is_ours(name)}
    note = applied.Applied(inserted=hooks.inserted(tree, watched), added=added)
    return found | {applied.MANIFEST: note.model_dump_json(indent=1) + "\n"}


def _kind(part: TargetKernels) -> tuple[str, int]:
    return part.target.backend, part.warp_size
