"""The GPU backend's template instances, which take most of its compile time. A model calls few of them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tuner.llamacpp.source.applied import GPU_FOLDER
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates

FOLDER = f"{GPU_FOLDER}/template-instances"
ABSENT = "tuner: this instance was left out of the build:"
"""What a stub writes before it ends the process."""

_FUNCTIONS = {
    "mmq.cuh": "mul_mat_q_case",
    "mmf.cuh": "mul_mat_f_cuda",
    "fattn-mma-f16.cuh": "ggml_cuda_flash_attn_ext_mma_f16_case",
    "fattn-tile.cuh": "ggml_cuda_flash_attn_ext_tile_case",
    "fattn-vec.cuh": "ggml_cuda_flash_attn_ext_vec_case",
}
_INCLUDE = re.compile(r'#include "\.\./([\w.-]+)"')
_INSTANCE = re.compile(r"DECL_\w+\(([\w ,]+)\);")


@dataclass(frozen=True)
class Needs:
    """What a model may call. Types are named as in ggml's enum."""

    weight_types: set[str]
    cache_types: set[str]
    head_sizes: set[int]
    floats: bool
    """Whether any matmul has a matrix of floats."""
    group: int = 1
    """It divides the number of heads that share their keys, in every layer."""

    def include(self, header: str, arguments: list[str]) -> bool:
        if not header.startswith("fattn"):
            return self.floats if header == "mmf.cuh" else arguments[0] in self.weight_types
        # The last argument is the heads in a tile. Every card takes up to four together where the group allows that.
        if header.startswith("fattn-mma") and arguments[-1] in map(str, range(math.gcd(self.group, 4))):
            return False
        types = {word for word in arguments if word.startswith("GGML_TYPE_")}
        return arguments[0] in map(str, self.head_sizes) and types <= self.cache_types


def without_the_unneeded(tree: Tree, names: Iterable[str], needs: Sequence[Needs]) -> dict[str, str]:
    """The files to change so that, of these in FOLDER, only what is needed is compiled. Stubs stand for the rest.

    The files themselves stay as they are, and so do their objects. One in a form that is not known here is compiled.
    """
    added, absent, left_out = {}, defaultdict[str, list[str]](list), []
    for name in names:
        lines = [line.strip() for line in tree.read(f"{FOLDER}/{name}").splitlines()]
        first, *rest = [line for line in lines if line and not line.startswith("//")] or [""]
        found = [one for line in rest if (one := _INSTANCE.fullmatch(line))]
        if not (included := _INCLUDE.fullmatch(first)) or len(found) < len(rest) or not _head(tree, included[1]):
            continue
        kept = [one[0] for one in found if any(need.include(included[1], re.findall(r"\w+", one[1])) for need in needs)]
        if len(kept) < len(rest):
            left_out.append(f"{FOLDER}/{name}")
            absent[included[1]] += [line for line in rest if line not in kept]
            if kept:
                added[f"tuner-part-{name}"] = "\n".join([f'#include "{included[1]}"', *kept, ""])
    for header, lines in absent.items():
        stub = {"header": header, "function": _FUNCTIONS[header], "head": _head(tree, header), "message": ABSENT}
        added[f"tuner-absent-{header.removesuffix('h')}"] = templates.render("absent.j2", lines=lines, **stub)
    if not left_out:
        return {}
    project = tree.read("CMakeLists.txt") + templates.render("left-out.cmake.j2", files=left_out)
    return {f"{GPU_FOLDER}/{name}": text for name, text in added.items()} | {"CMakeLists.txt": project}


def _head(tree: Tree, header: str) -> str | None:
    """Of the template that the header's instances are made from, up to its body."""
    if header not in _FUNCTIONS:
        return None
    pattern = rf"^template ?<[^>]*>\s*void {_FUNCTIONS[header]}\([^()]*\)(?=\s*\{{)"
    found = re.findall(pattern, tree.read(f"{GPU_FOLDER}/{header}"), re.MULTILINE)
    return found[0] if len(found) == 1 else None
