"""Our occupancy against each vendor's own, and what is pruned."""

import dataclasses
import itertools

import doubles
import pytest

from profiler import occupancy, resources
from profiler.resources import Resources
from tuner.build import fitness
from tuner.core.ops.matmul.problem import Matmul
from tuner.support import process
from tuner.support.errors import InputError
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import MMVQ
from tuner.targets.spaces import space


def architectures(backend):
    spaces = [found for found in space.installed().values() if found.backend == backend]
    return {name: architecture for found in spaces for name, architecture in found.architectures.items()}


AMD, NVIDIA = architectures("hip"), architectures("cuda")
FIRST = space.installed()["rdna4"].solvers["mmvq"].first[0]


def clang_reports(arch, cases, folder):
    """For kernels with these waves per block, bytes of LDS, and registers of each kind."""
    kernels = ['#define KERNEL(n) extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, n)))']
    for number, (waves, lds, used) in enumerate(cases):
        touch = f"__attribute__((shared)) volatile char lds[{lds}]; lds[i] = 1;" if lds else ""
        clobbers = ", ".join(f'"{register}"' for register in used)
        body = f'{touch} asm volatile("" ::: {clobbers});'
        kernels.append(f"KERNEL({waves * AMD[arch].warp_size}) void k{number}(int i) {{ {body} }}")
    (folder / "kernels.hip").write_text("\n".join(kernels))
    bare = ["-nogpuinc", "-nogpulib", "--offload-device-only", f"--offload-arch={arch}", "-O1", "-S", "-o", "out.s"]
    clang = doubles.real_toolchain("gfx1201").kernels.program
    result = process.run([clang, *bare, "-Rpass-analysis=kernel-resource-usage", folder / "kernels.hip"])
    assert result.ok, result.complaint()
    reported = resources.from_clang(result.output)
    return [reported[f"k{number}"] for number in range(len(cases))]


@pytest.mark.parametrize("arch", AMD)
def test_every_amd_id_has_the_limits_that_clang_works_with(arch, tmp_path):
    cases = [(waves, lds, ["v1"]) for waves in (1, 2, 4, 16) for lds in (0, 1100, 4608, 16128, 36864)]
    cases += [(1, 0, [f"v{count - 1}"]) for count in (25, 49, 65, 85, 97, 121, 129, 170, 256)]
    cases += [(4, 0, ["v1", f"s{last}"]) for last in (70, 80, 90, 99)]
    cases += [(1, 0, ["v61", f"a{last}"]) for last in (1, 90) if arch in space.installed()["cdna"].architectures]
    reports = clang_reports(arch, cases, tmp_path)
    ours = [occupancy.waves_per_simd(r, case[0], AMD[arch].limits) for case, r in zip(cases, reports, strict=True)]
    assert ours == [report.waves_per_simd for report in reports]


def test_dynamic_lds_counts_as_the_compiler_counts_static_lds(tree, tmp_path):
    kernel = MMVQ.kernel(
        Matmul("q4_K", 1, 256), MMVQ.config(FIRST | {"nwarps": 4, "threads_per_row": 32, "inline_quantize": 1})
    )
    q8_1_bytes = 14336 // 32 * 36
    without, static = clang_reports("gfx1201", [(4, 0, ["v31"]), (4, q8_1_bytes, ["v31"])], tmp_path)
    needs, unfit = fitness.assess(kernel, without, Matmul("q4_K", 4096, 14336), AMD["gfx1201"], tree)
    assert (needs.shared_bytes, needs.waves_per_simd, unfit) == (q8_1_bytes, static.waves_per_simd, None)
    assert needs.waves_per_simd < without.waves_per_simd


CALCULATOR = """
#include <cuda_occupancy.h>
#include <cstdio>
static void show(int major, int minor, int threads_per_sm, int kb, int reserved, int registers, int shared, int warps) {
    cudaOccDeviceProp d;
    d.computeMajor = major, d.computeMinor = minor, d.warpSize = 32, d.numSms = 1;
    d.maxThreadsPerBlock = 1024, d.maxThreadsPerMultiprocessor = threads_per_sm;
    d.regsPerBlock = d.regsPerMultiprocessor = 65536;
    d.sharedMemPerBlock = 48 << 10, d.sharedMemPerMultiprocessor = kb << 10;
    d.reservedSharedMemPerBlock = reserved, d.sharedMemPerBlockOptin = (kb << 10) - reserved;
    cudaOccFuncAttributes f;
    f.maxThreadsPerBlock = 1024, f.numRegs = registers;
    cudaOccDeviceState state;
    cudaOccResult result;
    const int error = cudaOccMaxActiveBlocksPerMultiprocessor(&result, &d, &f, &state, 32 * warps, shared);
    printf("%d\\n", error ? -error : result.activeBlocksPerMultiprocessor);
}
"""


def test_resident_blocks_are_those_of_nvidias_calculator(cuda_toolchain, tmp_path):
    calls, ours = [], []
    for arch, registers, shared, warps in itertools.product(NVIDIA, (24, 41, 72), (0, 4700, 50000), (1, 4, 32)):
        limits, (major, minor) = NVIDIA[arch].limits, divmod(int(arch.removeprefix("sm_")), 10)
        device = major, minor, limits.waves * 128, limits.shared_kb, limits.reserved_shared_bytes
        calls.append(f"show{(*device, registers, shared, warps)};")
        ours.append(occupancy.resident_blocks(Resources(registers, shared, 0), warps, limits))
    (tmp_path / "calculator.cpp").write_text(f"{CALCULATOR}int main() {{ {' '.join(calls)} }}")
    include = cuda_toolchain.kernels.program.parent.parent / "include"
    built = process.run([host_compiler().program, f"-I{include}", "calculator.cpp", "-o", "calculator"])
    assert built.ok, built.output
    assert ours == list(map(int, process.run([tmp_path / "calculator"]).output.split()))


@pytest.mark.parametrize(
    ("arch", "config", "reported", "words"),
    [
        ("gfx1201", {}, Resources(40, 0, 16), "spills 16 bytes"),
        ("sm_90", {}, Resources(40, 0, 16), "spills 16 bytes"),
        ("gfx942", {"nwarps": 32}, Resources(40, 0, 0), "2048 threads"),
        ("sm_90", {"nwarps": 32}, Resources(72, 0, 0), "72 registers"),
        ("gfx1031", {"nwarps": 32}, Resources(129, 0, 0), "129 registers"),
        ("gfx1201", {"inline_quantize": 1}, Resources(40, 0, 0), "73728 bytes of shared memory"),
    ],
)
def test_what_spills_or_cannot_launch_is_pruned(tree, arch, config, reported, words):
    problem = Matmul("q4_K", 4096, 65536)
    kernel = MMVQ.kernel(problem, MMVQ.config(FIRST | config))
    assert words in fitness.assess(kernel, reported, problem, (AMD | NVIDIA)[arch], tree)[1]


@pytest.mark.parametrize(
    ("arch", "most_kb"), [("sm_75", 64), ("sm_86", 99), ("sm_90", 227), ("gfx1201", 64), ("gfx942", 64)]
)
def test_mmq_gets_all_the_shared_memory_that_a_block_may_ask_for(tree, arch, most_kb):
    problem = Matmul("q4_K", 4096, 4096).at(512)
    kernel = MMQ.kernel(problem, MMQ.config(space.installed()["turing"].solvers["mmq"].first[0]))

    def unfit(shared_bytes):
        return fitness.assess(kernel, Resources(128, shared_bytes, 0), problem, (AMD | NVIDIA)[arch], tree)[1]

    assert unfit(most_kb * 1024) is None
    assert "does not fit" in unfit(most_kb * 1024 + 1)


def test_splitting_k_divides_the_dynamic_shared_memory_in_whole_blocks(tree):
    problem = Matmul("q4_K", 64, 43 * 256)
    kernel = MMVQ.kernel(problem, MMVQ.config(FIRST | {"inline_quantize": 1, "split_k": 2}))
    assert (
        fitness.assess(kernel, Resources(40, 64, 0), problem, AMD["gfx1201"], tree)[0].shared_bytes == 64 + 22 * 8 * 36
    )


@pytest.mark.parametrize(("change", "words"), [({"register_granule": 0}, "at least 1"), ({"wavs": 3}, "wavs")])
def test_bad_limits_in_a_space_are_named(tmp_path, change, words):
    limits = dataclasses.asdict(AMD["gfx1201"].limits) | change
    (tmp_path / "mine.yaml").write_text(
        f"extends: rdna4\narchitectures: {{gfx1250: {{warp_size: 32, limits: {limits}}}}}"
    )
    with pytest.raises(InputError, match=words):
        space.load(tmp_path / "mine.yaml")
