"""What clang can show without an AMD GPU."""

import dataclasses
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import doubles
import pybind11
import pytest
from compiling import table_files

from profiler import occupancy
from tuner.build import harness
from tuner.build.candidates import Builder, Compiled
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.target import Target
from tuner.llamacpp.source import hooks
from tuner.support import paths, process
from tuner.support.errors import TunerError
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.blas import BLAS
from tuner.targets.solvers.family import FAMILY
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import MMVQ
from tuner.targets.spaces import space

GATED = Matmul("q4_K", 14336, 4096, glu="SWIGLU", operands=("gate",))
# Between them: every code path of the kernel, and from few registers to many.
VARIED = (
    {"nwarps": 16, "threads_per_row": 256, "split_k": 2, "blocks_per_cu": 2, "inline_quantize": 1},
    {"nwarps": 2, "threads_per_row": 8, "rows_per_thread": 4, "slices": 2},
    {"nwarps": 1, "threads_per_row": 16, "rows_per_thread": 2, "slices": 4, "unroll": 2},
)


def other_radeons(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def builder(tree, arch):
    warp_size = space.select(arch)[0].architectures[arch].warp_size
    return Builder(tree, BACKENDS["hip"], doubles.real_toolchain(arch).kernels, warp_size)


def configs(arch):
    first = space.select(arch)[0].solvers["mmvq"].first
    return [MMVQ.config(values) for values in [*first, *(first[0] | changes for changes in VARIED)]]


def assert_occupancy_is_the_compilers(built, arch):
    assert [result for result in built.values() if not isinstance(result, Compiled)] == []
    limits = space.select(arch)[0].architectures[arch].limits
    ours = {k.name: occupancy.waves_per_simd(r.resources, dict(k.config)["nwarps"], limits) for k, r in built.items()}
    assert ours == {kernel.name: result.resources.waves_per_simd for kernel, result in built.items()}


@pytest.mark.parametrize("arch", ["gfx1201", *other_radeons("gfx1010", "gfx1031", "gfx1100", "gfx1151", "gfx942")])
def test_the_family_compiles_and_our_occupancy_is_the_compilers(tree, arch):
    problems = GATED, Matmul("q6_K", 4096, 4096)
    built = builder(tree, arch).build([MMVQ.kernel(p, config) for p in problems for config in configs(arch)])
    assert_occupancy_is_the_compilers(built, arch)
    assert len({result.resources.waves_per_simd for result in built.values()}) > 1


@pytest.mark.parametrize("arch", ["gfx1201", *other_radeons("gfx1031", "gfx1100", "gfx942")])
def test_the_solvers_for_batches_and_experts_compile(tree, arch):
    found, prompt = space.select(arch)[0], Matmul("q4_K", 4096, 4096).at(512)
    upstream = found.solvers["mmq"].first[0]
    tiles = MMQ.kernel(prompt, MMQ.config(upstream))
    assert found.legal(MMQ, prompt, tree, arch, 64).code(tiles.config) is not None
    vector = configs(arch)[0]
    kernels = [tiles, BLAS.kernel(prompt, (("chunk_mb", 64),)), FAMILY.kernel(prompt, (("family", 0),))]
    kernels += [
        MMVQ.kernel(prompt.at(4), dict(vector) | {"look_ahead": 8}),
        MMVQ.kernel(Matmul("q4_K", 768, 2048, "mul_mat_id", 1, 1, 128, 8), vector),
    ]
    built = builder(tree, arch).build(kernels)
    assert [result for result in built.values() if not isinstance(result, Compiled)] == []
    # A tile of the input alone takes 144 bytes a column, none of which the compiler reports for the kernel itself.
    assert 144 * upstream["tile_columns"] < built[tiles].resources.shared_bytes <= 64 * 1024


@pytest.mark.skipif(sys.platform != "linux", reason="The double replaces the runtime with GNU ld's --as-needed.")
@pytest.mark.parametrize(("arch", "threads"), [("gfx1201", [96, 96, 0]), ("gfx942", [0, 0, 192])])
def test_the_host_launches_the_threads_that_were_compiled_or_declines(tree, tmp_path, arch, threads):
    hip = builder(tree, arch)
    config = dict(configs(arch)[0]) | {"nwarps": 3, "threads_per_row": 32, "split_k": 1, "inline_quantize": 1}
    kernel = MMVQ.kernel(Matmul("q4_K", 4096, 4096), config)
    unit, library = tmp_path / f"unit{hip.compiler.source_suffix}", tmp_path / "unit.so"
    unit.write_text(hip.maker.source([kernel]))
    runtime = shutil.copy(Path(doubles.__file__).with_name("hip-launch.cpp"), unit.with_stem("runtime"))
    compiler = dataclasses.replace(hip.compiler, link_flags=(*hip.compiler.link_flags, "-Wl,--as-needed"))
    result = compiler.shared_library([unit, runtime], library, hip.maker.includes)
    assert result.ok, result.complaint()

    ask = f"""import ctypes
lib = ctypes.CDLL({str(library)!r})
print([lib.threads_on(lib.{kernel.symbol}, *device) for device in [(32, 64), (32, 12), (64, 304)]])"""
    asked = process.run([sys.executable, "-c", ask])
    assert asked.output.splitlines()[-1] == str(threads)
    # The code object's notes, in MessagePack: the block that the device code was compiled for.
    assert bytes([max(threads)]) in re.findall(rb"\.max_flat_workgroup_size\xcc?(.)", library.read_bytes())


def test_every_weight_type_compiles_for_rdna4_without_spilling(tree):
    assert {"nvfp4", "mxfp4"} <= set(tree.mmvq_types)
    kernels = []
    for name, weights in tree.mmvq_types.items():
        whole_blocks = dict(configs("gfx1201")[-3]) | {"slices": min(weights.calls_per_block, 4)}
        kernels.append(MMVQ.kernel(Matmul(name, 1, 256), configs("gfx1201")[0]))
        kernels.append(MMVQ.kernel(Matmul(name, 1, 256, operands=("gate",)), MMVQ.config(whole_blocks)))
    built = builder(tree, "gfx1201").build(kernels)
    assert_occupancy_is_the_compilers(built, "gfx1201")
    assert [kernel.name for kernel, result in built.items() if result.resources.scratch_bytes] == []


@pytest.mark.parametrize("family", ["vega", "rdna1", "rdna2", "rdna3", "rdna3_5", "rdna4", "cdna"])
def test_the_first_trials_are_legal_on_a_common_shape(tree, family):
    found = space.installed()[family]
    for arch in found.architectures:
        grid = found.legal(MMVQ, Matmul("q4_K", 4096, 4096), tree, arch, 64)
        assert [values for values in found.solvers["mmvq"].first if grid.code(MMVQ.config(values)) is None] == []


def test_the_hooked_files_and_the_harness_compile_for_rdna4(tree, tmp_path):
    hip = builder(tree, "gfx1201")
    files = table_files(hip, Target("hip", "gfx1201", 64), {GATED: MMVQ.kernel(GATED, configs("gfx1201")[0])})
    shutil.copytree(tree.root / "ggml", tmp_path / "ggml")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    folders = [tmp_path / "ggml/include", tmp_path / "ggml/src"]
    hooked = [name for name in files if name.endswith(".cu")]
    pairs = set(re.findall(r"FATTN_VEC_CASES_ALL_D\(([A-Z]\w+), +(\w+)\)", files["ggml/src/ggml-cuda/fattn.cu"]))
    defined = [
        "-DGGML_HIP_GRAPHS",
        "-DGGML_HIP_NO_VMM",
        *(f"-DGGML_CUDA_FA_{keys}_{values}=1" for keys, values in pairs),
    ]
    jobs = {name: [*hip.compiler.flags, *defined, "-x", "hip"] for name in hooked}
    # The hooks add only host code to upstream's files, whose kernels take minutes.
    for name in hooked:
        jobs[name] += [] if "tuner" in name else ["--offload-host-only", "-fsyntax-only"]
    # On Windows, ROCm's clang compiles the harness too.
    ours = [paths.NATIVE / "harness", *hooks.header_folders()]
    others = [tree.root / "include", harness.python_headers(), pybind11.get_include()]
    (tmp_path / "harness.cpp").write_text(harness.source())
    jobs["harness.cpp"] = ["-std=c++17", "-fsyntax-only", *(f"-I{folder}" for folder in ours + others)]

    def compiled(name):
        output = tmp_path / f"{paths.digest(str(name))}.o"
        command = [hip.compiler.program, *jobs[name], *(f"-I{folder}" for folder in folders), "-c", tmp_path / name]
        return process.run([*command, "-o", output], hip.compiler.env, timeout=1800)

    with ThreadPoolExecutor(process.usable_cores()) as pool:
        results = dict(zip(jobs, pool.map(compiled, jobs), strict=True))
    assert {name: result.complaint() for name, result in results.items() if not result.ok} == {}
    assert "tuned_mul_mat_vec_q" in results["ggml/src/ggml-cuda/tuner-hook-gpu.cu"].output


def test_the_table_library_of_a_tuned_build_links(tree, tmp_path):
    hip = builder(tree, "gfx1201")
    tiles = MMQ.config(space.installed()["rdna4"].solvers["mmq"].first[2] | {"stream_k": 1})
    table = {GATED: MMVQ.kernel(GATED, configs("gfx1201")[0]), GATED.at(64): MMQ.kernel(GATED, tiles)}
    files = table_files(hip, Target("hip", "gfx1201", 64), table)
    hip.maker.compile_table(files, tmp_path / "libggml-tuner.so")
    content = (tmp_path / "libggml-tuner.so").read_bytes()
    assert (b"amdgcn-amd-amdhsa--gfx1201" in content, b"hip-gfx1201-64" in content) == (True, True)


def test_an_id_that_the_compiler_does_not_know():
    doubles.real_toolchain("gfx1201")
    with pytest.raises(TunerError, match="Install a ROCm that knows this GPU"):
        BACKENDS["hip"].toolchain(["gfx1999"])
