"""Vulkan shaders of our own. Upstream's code dispatches them, in the place of one of its shaders."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths, templates
from tuner.targets import vulkan_sdk
from tuner.targets.solvers import vulkan
from tuner.targets.solvers.matmul import MatmulSolver
from tuner.targets.solvers.solver import KERNELS, Kernel, Preference, powers_of_two

_TEMPLATE = templates.FOLDER / "own-shader.j2"
_WEIGHTS = KERNELS / "tuner-weights.glsl"
_WORD_BYTES = 4
_FUSION_FILE = f"{vulkan.FOLDER}/vulkan-shaders/mul_mat_vec_iface.glsl"
_FUSION = re.compile(r"#define MAT_VEC_FUSION_FLAGS_(\w+) +(\w+)")
_FUSIONS = {"BIAS0": "0x1", "BIAS1": "0x2", "SCALE0": "0x4", "SCALE1": "0x8"}
_TYPES = "q4_0", "q5_0", "q8_0", "q4_K", "q5_K", "q6_K", "iq4_nl", "iq4_xs", "mxfp4"


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnShader(MatmulSolver):
    """Its `generators` are the GLSL source and what that includes."""

    plan: str = "own_shader"
    """The template in its header that plans the pipeline."""

    def applies(self, problem: Matmul) -> bool:
        return not (problem.gated or problem.experts)

    def macros(self, kernel: Kernel) -> tuple[str, ...]:
        return ()

    def render(self, kernel: Kernel, tree: Tree, warp_size: int) -> str:
        block = tree.block(kernel.type) if kernel.type else None
        return templates.render(self.template, kernel=kernel, spirv=self._name(kernel), block=block)

    def preamble(self, kernel: Kernel) -> str:
        return _compiled(vulkan_sdk.find(), self._name(kernel), self.generators[0], self.macros(kernel))

    def _name(self, kernel: Kernel) -> str:
        """Through it, a record rests on the shader."""
        return f"tuner_spirv_{paths.digest(self._code, self.macros(kernel))}"

    @cached_property
    def _code(self) -> list[list[str]]:
        return [re.sub("//.*", "", path.read_text("utf-8")).split() for path in self.generators]


@cache
def _compiled(sdk: vulkan_sdk.Sdk, name: str, shader: Path, macros: tuple[str, ...]) -> str:
    return sdk.as_c(name, shader, macros)


class Unpacking(OwnShader):
    """It is compiled for each type that tuner-weights.glsl has, and reads whole words."""

    def supported(self, problem: Matmul, tree: Tree) -> bool:
        if problem.type not in _TYPES or not super().supported(problem, tree):
            return False
        return problem.values // problem.k * tree.block(problem.type).bytes_of(problem.k) % _WORD_BYTES == 0

    def compiled_in(self, problem: Matmul) -> tuple[str, Mapping[str, int]]:
        return problem.type, {"routed": problem.experts > 0}

    def macros(self, kernel: Kernel) -> tuple[str, ...]:
        switches = {"ROUTED": kernel.trait("routed"), "QUANTIZES": dict(kernel.config).get("quantizes")}
        return kernel.type.upper(), *filter(switches.get, switches)


class OwnMatvec(Unpacking):
    def applies(self, problem: Matmul) -> bool:
        return vulkan.MATVEC.applies(problem)

    def supported(self, problem: Matmul, tree: Tree) -> bool:
        """A trial has no node fused with it, so it would not show that upstream has come to fuse others."""
        flags = (tree.root / _FUSION_FILE).exists() and dict(_FUSION.findall(tree.read(_FUSION_FILE)))
        return flags == _FUSIONS and super().supported(problem, tree)

    def fault(self, values: Mapping[str, int], problem: Matmul, warp_size: int, tree: Tree | None) -> str | None:
        if values["threads"] < max(values["lanes"], values["subgroup_size"]):
            return "a row or a subgroup has more threads than the workgroup"
        return super().fault(values, problem, warp_size, tree)

    def filling(self, problem: Matmul, warp_size: int, compute_units: int) -> Preference:
        return lambda own: np.minimum(problem.rows * own["lanes"] / own["threads"] / own["thread_rows"], compute_units)


class OwnCoopmat(Unpacking, vulkan.Tiled):
    applies = vulkan.Tiled.applies

    def rules(self, values: Mapping[str, int]) -> dict[str, bool]:
        threads = vulkan.threads_of(values) * values["k_groups"]
        return vulkan.nesting(values) | {f"{threads} threads cannot load its tiles": 8 * threads >= values["tile_k"]}


def own_shader(name: str, shader: Path) -> OwnShader:
    """For GLSL with the bindings and push constants of upstream's matrix-vector shader."""
    domain = {"threads": powers_of_two(8, 1024), "tile_rows": range(1, 65)}
    return OwnShader(name, KERNELS / "tuner-own-shader.h", _TEMPLATE, domain, ("vulkan",), generators=(shader,))


def _made_of(name: str, shader: str) -> dict[str, Any]:
    files = {"header": KERNELS / "tuner-own-matmuls.h", "generators": (KERNELS / shader, _WEIGHTS)}
    return {"name": name, "plan": name, "template": _TEMPLATE, "backends": ("vulkan",), **files}


READ_KERNEL = Kernel(own_shader("read", KERNELS / "tuner-read.comp"), "", (), (("threads", 128), ("tile_rows", 8)))

OWN_MATVEC = OwnMatvec(
    **_made_of("own_matvec", "tuner-own-matvec.comp"),
    domain={
        "threads": powers_of_two(16, 512),
        "lanes": powers_of_two(4, 512),
        "thread_rows": range(1, 9),
        "subgroup_size": vulkan.SUBGROUPS,
        "quantizes": (0, 1),
    },
    runs=(*vulkan.with_dispatch(vulkan.QUANTIZE), _FUSION_FILE),
)
OWN_COOPMAT = OwnCoopmat(
    **_made_of("own_coopmat", "tuner-own-coopmat.comp"),
    domain={
        **vulkan.WARP_TILES,
        "tile_k": powers_of_two(32, 256),
        "k_groups": powers_of_two(1, 16),
        "look_ahead": range(1, 5),
        "buffers": (1, 2),
        "unpack_ahead": (0, 1),
        "direct_store": (0, 1),
    },
    runs=vulkan.with_dispatch(*vulkan.AROUND_TILES),
)
