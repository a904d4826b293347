"""Finding ROCm in each of its layouts, and what is said when it will not do."""

import doubles
import pytest

from tuner.support.errors import TunerError
from tuner.targets.backends import hip_install, hip_toolchain
from tuner.targets.backends.registry import BACKENDS

USUAL_ROOTS = hip_install._usual_roots


@pytest.fixture(autouse=True)
def no_rocm(monkeypatch):
    for name in ("ROCM_PATH", "HIP_PATH", "HIPCXX", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(hip_install, "_usual_roots", list)
    if list(hip_install.installations()):
        pytest.skip("a real ROCm is on PATH")


@pytest.fixture
def windows(monkeypatch, tmp_path):
    for module in (hip_install, hip_toolchain):
        monkeypatch.setattr(module, "on_windows", lambda: True)
    monkeypatch.setattr(hip_install, "_usual_roots", USUAL_ROOTS)
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path / "Program Files"))
    return tmp_path / "Program Files/AMD/ROCm"


def found(*archs):
    return BACKENDS["hip"].toolchain(archs or ["gfx1201"])


def test_amds_packages(tmp_path, monkeypatch):
    root = doubles.installation(tmp_path / "rocm 7")
    monkeypatch.setenv("ROCM_PATH", str(root))
    toolchain = found("gfx1200", "gfx1201")
    assert (toolchain.kernels.program, toolchain.library_folders) == (root / "lib/llvm/bin/clang++", (root / "lib",))
    assert {"-DGPU_TARGETS=gfx1200;gfx1201", f"-DCMAKE_HIP_FLAGS='--rocm-path={root}'"} <= set(toolchain.cmake_options)
    assert f"-DCMAKE_INSTALL_RPATH=$ORIGIN;{root}/lib" in toolchain.cmake_options


def test_a_distributions_packages_name_their_compiler_through_hipconfig(tmp_path, monkeypatch):
    root = doubles.installation(tmp_path / "usr", clang="lib64/rocm/llvm/bin/clang++", lib="lib64")
    (root / "bin").mkdir()
    (root / "bin/hipconfig").write_text(f"#!/bin/sh\necho {root}/lib64/rocm/llvm/bin\n")
    (root / "bin/hipconfig").chmod(0o755)
    monkeypatch.setenv("PATH", str(root / "bin"), prepend=":")
    kernels = found().kernels
    assert kernels.program == root / "lib64/rocm/llvm/bin/clang++"
    assert kernels.env["LIBRARY_PATH"].startswith(str(root / "lib64"))


def test_pips_packages(tmp_path, monkeypatch):
    root = doubles.installation(tmp_path / "built/_rocm_sdk_devel")
    (root / "lib/llvm/amdgcn/bitcode").mkdir(parents=True)
    (tmp_path / "built/rocm_sdk").mkdir()
    (tmp_path / "built/rocm_sdk/__main__.py").write_text(f"print({str(root)!r})")
    monkeypatch.syspath_prepend(tmp_path / "built")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "built"))
    assert found().kernels.env["HIP_DEVICE_LIB_PATH"] == str(root / "lib/llvm/amdgcn/bitcode")


def test_the_newest_windows_sdk_compiles_all_of_llama_cpp(windows):
    for version in ((6, 4), (7, 2), (7, 10)):
        root = doubles.installation(windows / f"{version[0]}.{version[1]}", version, "bin/clang++.exe")
    for name in ("amdhip64_7.dll", "amd_comgr0702.dll", "rocm_kpack.dll", "rocblas.dll"):
        (root / "bin" / name).touch()
    toolchain = found()
    assert [path.stem for path in toolchain.beside_programs] == ["amdhip64_7", "amd_comgr0702", "rocm_kpack"]
    assert toolchain.host.program == toolchain.kernels.program == root / "bin/clang++.exe"
    assert f"-DCMAKE_C_COMPILER={root}/bin/clang.exe" in toolchain.cmake_options
    assert root / "bin" in toolchain.library_folders


def test_a_clash_with_visual_studio_gets_one_diagnosis(windows):
    clash = "cmath: error: __device__ function cannot overload __host__ __device__ function"
    doubles.installation(windows / "7.1", clang="bin/clang++.exe", script=f"echo {clash}; exit 1")
    with pytest.raises(TunerError, match=f"(?s)cannot build a kernel for gfx1201.*Visual Studio.*{clash}"):
        found()


def test_the_override_is_never_advised_on_windows(windows, monkeypatch):
    (windows / "7.1/bin").mkdir(parents=True)
    (windows / "7.1/bin/amdhip64_7.dll").touch()
    assert "HSA_OVERRIDE" not in " ".join(BACKENDS["hip"].notes())
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert "HSA_OVERRIDE_GFX_VERSION does nothing on Windows." in BACKENDS["hip"].notes()


def test_an_old_installation_is_passed_over_for_one_that_will_do(tmp_path, monkeypatch):
    roots = [doubles.installation(tmp_path / "old", (5, 7)), doubles.installation(tmp_path / "new")]
    monkeypatch.setattr(hip_install, "_usual_roots", lambda: roots)
    assert found().kernels.version == "HIP 7.1, AMD clang version 20"


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        ({"version": (6, 2)}, "ROCM_PATH is .* HIP 6.2, too old"),
        ({"blas": False}, "no headers for hipblas or rocblas"),
        ({"clang": "bin/hipcc"}, "has no clang"),
        ({"script": "echo error: cannot find ROCm device library; exit 1"}, "HIP_DEVICE_LIB_PATH"),
    ],
)
def test_what_is_missing_is_named(tmp_path, monkeypatch, layout, words):
    monkeypatch.setenv("ROCM_PATH", str(doubles.installation(tmp_path / "rocm", **layout)))
    with pytest.raises(TunerError, match=words):
        found()


def test_hipcxx_names_the_compiler_but_not_the_wrapper(tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(doubles.installation(tmp_path / "rocm")))
    for name in ("clang", "clang++", "hipcc"):
        doubles.installation(tmp_path / "other", clang=name)
    monkeypatch.setenv("HIPCXX", str(tmp_path / "other/clang"))
    assert found().kernels.program == tmp_path / "other/clang++"
    monkeypatch.setenv("HIPCXX", str(tmp_path / "other/hipcc"))
    with pytest.raises(TunerError, match=r"HIPCXX is .* not a clang"):
        found()


def test_without_any_the_way_to_get_one_is_given():
    with pytest.raises(TunerError, match=r"ROCm was not found.*6\.3 or later"):
        found()
