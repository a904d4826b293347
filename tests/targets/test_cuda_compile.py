"""What nvcc can show without a GPU."""

import dataclasses
import math
import sys

import pytest
from compiling import first_legal, table_files

from tuner.build import tuned
from tuner.build.base import Base
from tuner.build.candidates import Builder, Compiled
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.target import Target
from tuner.database import shipped
from tuner.llamacpp.source import hooks
from tuner.support import process
from tuner.targets.backends.interface import TargetKernels
from tuner.targets.backends.libraries import upstream_includes
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers import SOLVERS
from tuner.targets.solvers.blas import BLAS
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import MMVQ, STAGED
from tuner.targets.solvers.repacked import STREAMED
from tuner.targets.spaces import space

FIRST = [MMVQ.config(values) for values in space.installed()["hopper"].solvers["mmvq"].first]


def builder(tree, toolchain):
    return Builder(tree, BACKENDS["cuda"], toolchain.kernels, 32)


def test_every_type_compiles_and_has_kernels_that_do_not_spill(tree, cuda_toolchain):
    problems = [Matmul(name, 1, 256, operands=operands) for name in tree.mmvq_types for operands in ((), ("gate",))]
    first = [MMVQ.kernel(problem, FIRST[0]) for problem in problems]
    split = [MMVQ.kernel(p, MMVQ.config(dict(FIRST[3]) | {"split_k": 2})) for p in problems if p.gated]
    built = builder(tree, cuda_toolchain).build(first + split)
    assert [result for result in built.values() if not isinstance(result, Compiled)] == []
    assert all(result.resources.registers > 0 for result in built.values())
    # ptxas sometimes trades a small spill for occupancy. The search prunes those, so each problem needs another.
    usable = {(kernel.type, kernel.traits) for kernel, result in built.items() if not result.resources.scratch_bytes}
    assert usable == {(kernel.type, kernel.traits) for kernel in first}


def test_the_oldest_and_newest_architectures_compile(tree, cuda_toolchain):
    problem, staged = Matmul("q4_K", 1, 256), space.installed()["hopper"].solvers["staged"].first[0]
    kernels = [MMVQ.kernel(problem, FIRST[3]), STAGED.kernel(problem, staged | {"look_ahead": 8, "evict_first": 1})]
    built = builder(tree, BACKENDS["cuda"].toolchain(["sm_75", "sm_120"])).build(kernels)
    assert [result for result in built.values() if not isinstance(result, Compiled)] == []


def test_the_solvers_for_batches_compile_and_mmq_reports_its_shared_memory(tree, cuda_toolchain):
    prompt = Matmul("q4_K", 4096, 4096).at(512)
    tiles = MMQ.kernel(prompt, MMQ.config(dict(zip(MMQ.domain, (4, 64, 32, 2, 2, 0), strict=True))))
    built = builder(tree, cuda_toolchain).build([tiles, BLAS.kernel(prompt, (("chunk_mb", 64),))])
    assert [result for result in built.values() if not isinstance(result, Compiled)] == []
    # 64 rows of 76 words, 32 columns of 144 bytes, and their 32 indices. ptxas rounds the probe's sixteenth up to 16.
    assert built[tiles].resources.shared_bytes == math.ceil((64 * 76 * 4 + 32 * 144 + 32 * 4) / 256) * 256


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the library is loaded by its Linux name")
def test_one_table_for_two_cards_and_the_cpu_links_and_loads(tree, cuda_toolchain, tmp_path):
    cuda, records = builder(tree, cuda_toolchain), [one for one in shipped.records().values() if one.tuned]
    hoppers = cuda.table({record.best.solver: record for record in records}.values())
    token, experts = (
        Matmul("q4_K", 4096, 4096),
        Matmul("q4_K", 768, 2048, "mul_mat_id", 1, 1, 8, 2, "none", ("repacked",)),
    )
    streamed = STREAMED.config(space.installed()["cpu"].solvers["streamed"].first[0])
    parts = [
        TargetKernels(Target("cuda", "sm_90", 132), 32, hoppers),
        TargetKernels(Target("cuda", "sm_75", 68), 32, {token: first_legal(tree, "sm_75", SOLVERS["buffered"], token)}),
        TargetKernels(Target("cpu", "avx2", 8), 1, {experts: STREAMED.kernel(experts, streamed)}),
    ]
    (library := tmp_path / "base/libggml-tuner.so").parent.mkdir()
    library.touch()
    tuned.build(Base(library.parent, library.parent, tree), cuda, parts, tmp_path / "out")
    built = tmp_path / "out/bin" / library.name
    assert all(kernel.name.encode() in built.read_bytes() for part in parts for kernel in part.kernels.values())
    script = "import ctypes, sys; sys.exit(not ctypes.CDLL(sys.argv[1]).ggml_tuner_active() & 1)"
    loaded = process.run([sys.executable, "-c", script, built])
    assert loaded.ok, loaded.output


def test_the_hook_compiles_with_a_table_as_the_patch_has_it(tree, cuda_toolchain, tmp_path):
    problem = Matmul("q4_K", 14336, 4096, glu="SWIGLU", operands=("gate",))
    cuda = builder(tree, cuda_toolchain)
    files = table_files(cuda, Target("cuda", "sm_90", 132), {problem: MMVQ.kernel(problem, FIRST[3])})
    for name in set(files) - set(hooks.edited()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(files[name])
    # It calls into ggml-cuda, so it links only as part of that.
    compiler = dataclasses.replace(cuda.compiler, link_flags=())
    hook = tmp_path / "ggml/src/ggml-cuda/tuner-hook-gpu.cu"
    result = compiler.shared_library([hook], tmp_path / "hook.so", upstream_includes(cuda.tree))
    assert (result.ok, "tuned_mul_mat_vec_q" in result.output) == (True, True), result.output
