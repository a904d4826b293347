"""Attention, delta nets, runs of small nodes, and matmuls with a norm or siblings, as far as compilers show them."""

import dataclasses

import pytest
import samples
from compiling import built, first_legal

from tuner.core.ops.delta import Delta
from tuner.core.ops.nodes import Nodes
from tuner.targets.solvers import SOLVERS
from tuner.targets.spaces import space as spaces

LISTING = [arch for space in spaces.installed().values() if "attend" in space.solvers for arch in space.architectures]
# CUDA 13 has dropped these. tests/emulated/cuda12 compiles for them.
TOO_OLD = "sm_6", "sm_70"
# One of each kind of wave, matrix instruction and copy is compiled in every run.
USUAL = "sm_90", "gfx1201"
PACKED = samples.HEADS[1].at(4096)
WITH_EVERY_HELPER = Nodes(next(text for text in samples.PROGRAMS if "put_q4_0" in text))


@pytest.mark.parametrize(
    "arch",
    [
        pytest.param(arch, marks=() if arch in USUAL else pytest.mark.slow)
        for arch in LISTING
        if not arch.startswith(TOO_OLD)
    ],
)
def test_every_architecture_that_lists_them_gets_real_code_without_spills(tree, arch, request):
    wanted = {
        "attend": PACKED,
        "flash": dataclasses.replace(PACKED, tokens=512),
        "fattn_mma": samples.SMALL_PROMPTS[0],
        "fattn_tile": samples.SMALL_PROMPTS[0],
        "attention_family": samples.HEADS[0],
        "fused": WITH_EVERY_HELPER,
        "in_place": Delta(128, 32, 16).at(8),
        "mmvq": samples.FOLDED[0],
        "mma": samples.FOLDED[0].at(4),
    }
    listed = spaces.select(arch)[0].solvers
    kernels = [first_legal(tree, arch, SOLVERS[name], problem) for name, problem in wanted.items() if name in listed]
    for kernel, resources in built(tree, arch, kernels, request).items():
        if kernel.solver.name != "attention_family":
            assert resources.registers > 8 and resources.scratch_bytes <= kernel.solver.may_spill_bytes, kernel.name


@pytest.mark.parametrize("arch", LISTING)
def test_every_shape_has_a_first_config(tree, arch):
    space = spaces.select(arch)[0]
    for problem in samples.problems(tree, lambda problem: problem.op in ("attention", "delta", "nodes")):
        assert all(first_legal(tree, arch, solver, problem) for solver in space.solvers_for(problem, tree))
