"""The kernel for prompts, as far as compilers can show it. tests/emulated/radeon runs its logic."""

import pytest
import samples
from compiling import built, first_legal

from tuner.core.ops.matmul.problem import Matmul
from tuner.targets.solvers.int8 import INT8, TYPES
from tuner.targets.spaces import space as spaces

GATED = Matmul("q4_K", 14336, 4096, glu="SWIGLU", operands=("gate",)).at(512)
ROUTED = Matmul("mxfp4", 2880, 2880, "mul_mat_id", experts=32, experts_used=4).at(512)
LISTING = [arch for space in spaces.installed().values() if "int8" in space.solvers for arch in space.architectures]


def test_nvidias_cards_list_it_from_ampere_on():
    assert {"sm_80", "sm_86", "sm_89", "sm_90", "sm_120"} <= set(LISTING)
    assert not [arch for arch in LISTING if arch.startswith(("sm_6", "sm_7", "gfx"))]


@pytest.mark.parametrize("arch", LISTING)
def test_every_prompt_has_a_first_config(tree, arch):
    space = spaces.select(arch)[0]
    problems = samples.problems(tree, lambda problem: INT8 in space.solvers_for(problem, tree))
    problems += [Matmul(name, 4096, 4096).at(batch) for name in TYPES for batch in (17, 32, 128, 2048)]
    assert all(first_legal(tree, arch, INT8, problem) for problem in problems)


@pytest.mark.parametrize("arch", [pytest.param(a, marks=() if a == "sm_89" else pytest.mark.slow) for a in LISTING])
def test_every_architecture_that_lists_it_gets_real_code_without_spills(tree, arch, request):
    problems = GATED, ROUTED, *(Matmul(name, 4096, 4096).at(512) for name in TYPES)
    kernels = [first_legal(tree, arch, INT8, problem) for problem in problems]
    for kernel, resources in built(tree, arch, kernels, request).items():
        assert (resources.registers > 64, resources.scratch_bytes) == (True, 0), kernel.name
