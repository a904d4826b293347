"""A llama.cpp source tree, and the facts that are read out of it."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tuner.llamacpp.source import weight_types
from tuner.llamacpp.source.applied import Applied, read_text
from tuner.llamacpp.source.weight_types import Block, GgmlType, WeightType
from tuner.support.errors import InputError

_LANDMARKS = ("CMakeLists.txt", "include/llama.h", "ggml/src/ggml.c", "ggml/src/ggml-cpu/ggml-cpu.c")
_TYPES = "ggml/src/ggml.c", "ggml/include/ggml.h", "ggml/src/ggml-common.h"
_VEC_DOTS = "ggml/src/ggml-cuda/vecdotq.cuh", "ggml/src/ggml-cuda/common.cuh"
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([\w.][\w./-]*)"', re.MULTILINE)


@dataclass(frozen=True)
class Tree:
    root: Path

    @classmethod
    def at(cls, folder: Path) -> "Tree":
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give --llama-cpp the root of a llama.cpp source tree.")
        for landmark in _LANDMARKS:
            if not (folder / landmark).is_file():
                if (folder / "ggml/src/iqk").is_dir():
                    raise InputError(
                        f"{folder} is ik_llama.cpp, or derives from it. Its matmuls are its own, without the places "
                        "where tuned kernels are hooked in, so it cannot be tuned."
                    )
                raise InputError(
                    f"{folder} is not a llama.cpp source tree: it has no {landmark}. "
                    "Give --llama-cpp the root of a checkout, or leave it out for the default source."
                )
        return cls(folder.resolve())

    @cached_property
    def applied(self) -> Applied:
        return Applied.read(self.root)

    def read(self, relative: str) -> str:
        """The file as upstream and the user wrote it, without the hooks of `tuner apply`."""
        if (text := read_text(self.root / relative)) is None:
            raise InputError(f"This llama.cpp has no {relative}, so it is too old or too new to tune.")
        return self.applied.unhooked(relative, text)

    def _with_headers(self, files: Iterable[str]) -> dict[str, str]:
        """The texts of these files and of all that they include from the tree, under whatever condition."""
        texts: dict[str, str] = {}
        for name in (names := list(files)):
            if name not in texts:
                texts[name] = self.read(name)
                folders = posixpath.dirname(name), "ggml/src", "ggml/include"
                for header in _INCLUDE.findall(texts[name]):
                    places = (posixpath.normpath(f"{folder}/{header}") for folder in folders)
                    names += [at for at in places if not at.startswith("..") and (self.root / at).is_file()][:1]
        return texts

    @property
    def type_sources(self) -> list[str]:
        """The files that describe its types. A fork's own headers are among them, wherever it keeps those."""
        return list(self._with_headers([*_TYPES, *_VEC_DOTS]))

    @cached_property
    def types(self) -> dict[str, GgmlType]:
        """Every type that this tree can load, by name."""
        return weight_types.parse("\n".join(self._with_headers(_TYPES).values()))

    @cached_property
    def types_by_id(self) -> dict[int, GgmlType]:
        """By the id that a GGUF stores."""
        return {kind.id: kind for kind in self.types.values()}

    @cached_property
    def type_names(self) -> dict[int, str]:
        return {kind.id: kind.name for kind in self.types.values()}

    @cached_property
    def _names(self) -> dict[str, str]:
        return {kind.enum: kind.name for kind in self.types.values()}

    def block(self, type_name: str) -> Block:
        if not (kind := self.types.get(type_name)) or not kind.block:
            raise InputError(f"The source of this llama.cpp does not give the size of the type {type_name}.")
        return kind.block

    @cached_property
    def glu_names(self) -> set[str]:
        return set(re.findall(r"\bGGML_GLU_OP_(\w+)", self.read("ggml/include/ggml.h")))

    @cached_property
    def mmvq_types(self) -> dict[str, WeightType]:
        headers = "\n".join(self._with_headers(_VEC_DOTS).values())
        return weight_types.parse_mmvq(self.types.values(), self.read("ggml/src/ggml-cuda/mmvq.cu"), headers)

    @cached_property
    def mmq_tables(self) -> list[str]:
        """The functions that hold MMQ's tile sizes, one per architecture."""
        return sorted(set(re.findall(r"\bggml_cuda_mmq_get_config_\w+", self.read("ggml/src/ggml-cuda/mmq.cuh"))))

    @cached_property
    def mmq_types(self) -> set[str]:
        """Empty where the tree's MMQ kernel is not one that the tuner knows how to launch."""
        header = self.read("ggml/src/ggml-cuda/mmq.cuh")
        if not self.mmq_tables or "ggml_cuda_mm_id_tile_spec" not in header:
            return set()
        return {self._names[enum] for enum in re.findall(r"extern DECL_MMQ_CASE\((\w+)\)", header)}

    @cached_property
    def fusion_fields(self) -> list[str]:
        header = self.read("ggml/src/ggml-cuda/common.cuh")
        struct = re.search(r"struct ggml_cuda_mm_fusion_args_host\s*\{(.*?)\n\};", header, re.DOTALL)
        if not struct:
            raise InputError("This llama.cpp has no fused matmuls (ggml_cuda_mm_fusion_args_host), so it is too old.")
        body = re.sub(r"//.*|/\*[\s\S]*?\*/", "", struct[1])
        return re.findall(r"(\w+)\s*(?:\[\w*\]\s*)?(?:=[^;,]*|\{[^}]*\}\s*)?[;,]", body)
