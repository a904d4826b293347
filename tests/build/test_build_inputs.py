"""A record says what it was made from and for, and nothing may make that untrue."""

import dataclasses
import shutil
from pathlib import Path

import pytest
import trees

from tuner.build import dependencies
from tuner.build.own_code import OwnCode
from tuner.database import shipped
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths
from tuner.support.errors import InputError
from tuner.targets.backends import cmake_options
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.blas import BLAS
from tuner.targets.solvers.mmvq import MMVQ

GPU = "ggml/src/ggml-cuda"
STALE_BY = {
    **{f"{GPU}/{name}": {"cuda", "hip"} for name in ("mmq-few.cu", "quantize.cu", "convert.cu", "mmid.cu", "mma.cuh")},
    "ggml/src/ggml-vulkan/vulkan-shaders/mul_mm.comp": {"vulkan"},
    f"{GPU}/vendors/hip.h": {"hip"},
    f"{GPU}/vendors/cuda.h": {"cuda"},
    **{f"ggml/src/ggml-cpu/{name}": {"cpu"} for name in ("quants.c", "arch/x86/quants.c", "llamafile/sgemm.cpp")},
    "ggml/src/ggml-common.h": {"cuda", "hip", "cpu"},
    # Its header is included, but nothing that it defines is called.
    f"{GPU}/unary.cu": set(),
    f"{GPU}/rope.cu": set(),
    "src/llama.cpp": set(),
}


def fingerprints(root):
    return {name: dependencies.fingerprint(Tree.at(root), backend) for name, backend in BACKENDS.items()}


def test_a_change_to_what_the_kernels_include_or_call_voids_trials_and_no_other(tree):
    root = Path("tree")
    trees.copy_for_apply(tree, root, BACKENDS)
    shutil.copytree(tree.root / "ggml/src", root / "ggml/src", dirs_exist_ok=True)
    before, stale_by = fingerprints(root), {}
    assert before == fingerprints(tree.root)
    for name in STALE_BY:
        (root / name).write_bytes((root / name).read_bytes() + b"\nint changed;\n")
        after = fingerprints(root)
        before, stale_by[name] = after, {backend for backend in after if after[backend] != before[backend]}
    assert stale_by == STALE_BY


def test_a_file_that_upstream_begins_to_call_is_followed(tree):
    root = Path("tree")
    trees.copy_for_apply(tree, root)
    (root / GPU / "new.cuh").write_text("void launch_new();\n")
    (root / GPU / "new.cu").write_text("void launch_new() {}\n")
    trees.edit(root / GPU / "quantize.cu", b'#include "quantize.cuh"', b'#include "new.cuh"\nauto f = launch_new;')
    assert f"{GPU}/new.cu" in dependencies.of(Tree.at(root), BACKENDS["cuda"], [BLAS]).upstream


def test_each_solver_has_its_own_files_and_the_services_if_it_calls_them(tree, tmp_path):
    def ours(solver):
        return {path.name for path in dependencies.of(tree, BACKENDS["cuda"], [solver]).ours}

    (tmp_path / "alone.cuh").write_text('#include "tuner-gpu.cuh"\n')
    alone = dataclasses.replace(BLAS, header=tmp_path / "alone.cuh")
    assert ours(BLAS) - ours(alone) >= {"tuner-services.cuh", "tuner-blas.cuh", "tuner-dequantize.cuh"}
    assert "tuner-wide.cuh" in ours(MMVQ) - ours(BLAS)
    assert (paths.PATCHES / "hooks/tuner-hook-gpu.cu").name in ours(alone)


def test_the_shipped_records_are_not_stale(tree):
    code = OwnCode(tree, BACKENDS["cuda"])
    assert shipped.records()
    assert [record.problem.key for record in shipped.records().values() if code.stale(record)] == []


OWN = "-DCMAKE_CXX_COMPILER=/bin/sh", "-DGGML_CUDA=ON", "-DCMAKE_CUDA_COMPILER=/opt/cuda/bin/nvcc"


def check(option, arch, device_here=True):
    cmake_options.check([option])
    cmake_options.check_against([option], OWN, [arch], device_here)


@pytest.mark.parametrize(
    ("option", "arch", "cause"),
    [
        ("-DCMAKE_CUDA_ARCHITECTURES=80", "sm_90", "does not compile for sm_90"),
        ("-DCMAKE_CUDA_ARCHITECTURES:STRING=75-virtual;86-real", "sm_89", "does not compile for sm_89"),
        ("-DCMAKE_CUDA_ARCHITECTURES=all-major", "sm_89", "does not compile for sm_89"),
        ("-DCMAKE_CUDA_ARCHITECTURES=190", "sm_90", "does not compile for sm_90"),
        ("-DGPU_TARGETS=gfx1100", "gfx1201", "does not compile for gfx1201"),
        ("-DAMDGPU_TARGETS=gfx90a", "gfx908", "does not compile for gfx908"),
        ("-DCMAKE_HIP_ARCHITECTURES=gfx1030", "gfx1031", "does not compile for gfx1031"),
        ("-DCMAKE_CUDA_FLAGS=-O3 -arch=sm_75", "sm_90", "names an architecture"),
        ("-DCMAKE_HIP_FLAGS=--offload-arch=gfx1100", "gfx1201", "names an architecture"),
        ("-DCMAKE_CUDA_COMPILER=/opt/other/bin/nvcc", "sm_90", "CUDACXX"),
        ("-DCMAKE_BUILD_TYPE=Debug", "cpu", "stock is slow"),
        ("-DGGML_CUDA=OFF", "sm_90", "leaves out the backend"),
    ],
)
def test_an_option_that_would_belie_the_record_is_refused(option, arch, cause):
    with pytest.raises(InputError, match=cause):
        check(option, arch)


@pytest.mark.parametrize(
    ("option", "arch"),
    [
        ("-DCMAKE_CUDA_ARCHITECTURES=86;90-real", "sm_90"),
        ("-DCMAKE_CUDA_ARCHITECTURES=120a-real", "sm_120"),
        ("-DCMAKE_CUDA_ARCHITECTURES=native", "sm_89"),
        ("-DGPU_TARGETS=gfx1100;gfx90a:xnack-", "gfx90a"),
        ("-DCMAKE_CXX_FLAGS=-march=native", "cpu"),
        ("-DCMAKE_CXX_COMPILER=sh", "cpu"),
        ("-DGGML_CUDA_FA_ALL_QUANTS=ON", "sm_90"),
    ],
)
def test_an_option_that_agrees_with_the_record_is_taken(option, arch):
    assert check(option, arch) is None


def test_a_bundle_cannot_be_for_whatever_card_is_here(cli):
    with pytest.raises(InputError, match="does not compile for sm_90"):
        check("-DCMAKE_CUDA_ARCHITECTURES=native", "sm_90", device_here=False)


def test_prepare_refuses_another_architecture_before_it_builds(cli, cuda_toolchain):
    done = cli("prepare", "--arch", "hopper", "-o", "b.tar.xz", "--cmake", "-DCMAKE_CUDA_ARCHITECTURES=80", timeout=120)
    assert (done.returncode, "does not compile for sm_90" in done.stderr) == (2, True), done.stderr
