"""What the CUDA 12 that CUDACXX names can show for the cards that CUDA 13 has dropped. Nothing here runs."""

import dataclasses

import pytest
import samples
from compiling import table_files

from tuner.build import fitness
from tuner.build.candidates import Builder, Compiled
from tuner.core.ops.delta import Delta
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.ops.nodes import Nodes
from tuner.core.target import Target
from tuner.llamacpp.source import hooks
from tuner.targets.backends.libraries import upstream_includes
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import MMVQ
from tuner.targets.spaces import space as spaces

CUDA = BACKENDS["cuda"]
GATED = Matmul("q4_K", 14336, 4096, glu="SWIGLU", operands=("gate",))
MATMULS = GATED, Matmul("q4_K", 4096, 4096).at(4), Matmul("q4_0", 4096, 4096).at(512), samples.FOLDED[0]
ATTENTION = samples.HEADS[0].at(4096), dataclasses.replace(samples.HEADS[0], tokens=4).at(4096)
PROBLEMS = *MATMULS, *ATTENTION, Nodes(samples.PROGRAMS[0]), Delta(128, 32, 16)

pytestmark = pytest.mark.parametrize("arch", ["sm_60", "sm_61", "sm_70"])


def builder(tree, arch):
    return Builder(tree, CUDA, CUDA.toolchain([arch]).kernels, 32)


def test_each_solver_has_a_first_trial_that_compiles_and_would_be_launched(tree, arch):
    space, pairs = spaces.select(arch)[0], []
    for problem in PROBLEMS:
        for solver in space.solvers_for(problem, tree):
            grid, first = (
                space.legal(solver, problem, tree, arch, 28),
                map(solver.config, space.solvers[solver.name].first),
            )
            pairs += [(problem, solver.kernel(problem, c)) for c in first if grid.code(c) is not None][-1:]
    assert {kernel.solver.name for _, kernel in pairs} == set(space.solvers)
    built = builder(tree, arch).build(kernel for _, kernel in pairs)
    assert [result for result in built.values() if not isinstance(result, Compiled)] == []
    unfit = {
        kernel.name: fitness.assess(kernel, built[kernel].resources, problem, space.architectures[arch], tree)[1]
        for problem, kernel in pairs
        if kernel.solver in (MMVQ, MMQ)
    }
    assert unfit == dict.fromkeys(unfit)


def test_every_weight_type_compiles(tree, arch):
    config = MMVQ.config(spaces.select(arch)[0].solvers["mmvq"].first[-1])
    kernels = [MMVQ.kernel(Matmul(name, 1, 256), config) for name in [*tree.mmvq_types, *MMVQ.floats]]
    assert [result for result in builder(tree, arch).build(kernels).values() if not isinstance(result, Compiled)] == []


def test_the_hook_compiles_with_a_table(tree, arch, tmp_path):
    cuda, config = builder(tree, arch), MMVQ.config(spaces.select(arch)[0].solvers["mmvq"].first[0])
    files = table_files(cuda, Target("cuda", arch, 28), {GATED: MMVQ.kernel(GATED, config)})
    for name in set(files) - set(hooks.edited()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(files[name])
    # It calls into ggml-cuda, so it links only as part of that.
    compiler = dataclasses.replace(cuda.compiler, link_flags=())
    hook = tmp_path / "ggml/src/ggml-cuda/tuner-hook-gpu.cu"
    result = compiler.shared_library([hook], tmp_path / "hook.so", upstream_includes(tree))
    assert (result.ok, "tuned_mul_mat_vec_q" in result.output, arch in result.output) == (True,) * 3, result.output
