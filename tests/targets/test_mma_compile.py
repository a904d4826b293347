"""The kernels for a few tokens, as far as compilers can show them."""

import pytest
import samples
from compiling import built, first_legal

from tuner.core.ops.matmul.problem import Matmul
from tuner.targets.solvers import unpacking
from tuner.targets.solvers.buffered import BUFFERED
from tuner.targets.solvers.mma import MMA
from tuner.targets.solvers.mmvq import MMVQ, STAGED
from tuner.targets.spaces import space as spaces

GATED = Matmul("q4_K", 14336, 4096, glu="SWIGLU", operands=("gate",))
ROUTED = Matmul("mxfp4", 2880, 2880, "mul_mat_id", experts=32, experts_used=4)
LISTING = [arch for space in spaces.installed().values() if "mma" in space.solvers for arch in space.architectures]


def test_cards_without_matrix_instructions_do_not_list_it():
    assert {"sm_75", "sm_89", "sm_120", "gfx1100", "gfx1151", "gfx1201", "gfx942"} <= set(LISTING)
    assert not {"gfx1010", "gfx1030"} & set(LISTING)


@pytest.mark.parametrize("arch", LISTING)
def test_every_architecture_that_lists_it_gets_real_code_without_spills(tree, arch, request):
    kernels = [first_legal(tree, arch, MMA, problem) for problem in (GATED.at(16), ROUTED.at(4))]
    if BUFFERED.name in spaces.select(arch)[0].solvers:
        kernels.append(first_legal(tree, arch, BUFFERED, GATED))
    for kernel, resources in built(tree, arch, kernels, request).items():
        # Where the compiler knows no matrix instruction the kernel is empty. A real one holds a unit of each column.
        assert (resources.registers > 32, resources.scratch_bytes) == (True, 0), kernel.name


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_89", "sm_90", "sm_120"])
def test_nvidia_cards_stage_every_shape_of_a_token_and_look_ahead(tree, arch):
    space = spaces.select(arch)[0]
    [solver] = [solver for solver in (STAGED, BUFFERED) if solver.name in space.solvers]
    for problem in samples.problems(
        tree, lambda p: p.batch == 1 and solver.serves(p, tree) and p.rows * p.k >= 1 << 20
    ):
        assert first_legal(tree, arch, solver, problem)
    assert all(any(space.solvers[s.name].in_model["look_ahead"]) for s in (solver, MMVQ, MMA))


@pytest.mark.parametrize("arch", ["sm_90", "gfx1201"])
def test_every_type_compiles(tree, arch, request):
    kernels = [first_legal(tree, arch, MMA, Matmul(name, 512, 2048).at(8)) for name in unpacking.ALIGNMENTS]
    floats = [Matmul(name, 512, 2048, glu="GEGLU", operands=("gate",)).at(3) for name in MMVQ.floats]
    kernels += [first_legal(tree, arch, MMVQ, problem) for problem in floats]
    if arch == "sm_90":
        kernels += [first_legal(tree, arch, STAGED, problem) for problem in (GATED.at(2), floats[0].at(1))]
    assert all(resources.registers > 0 for resources in built(tree, arch, kernels, request).values())
