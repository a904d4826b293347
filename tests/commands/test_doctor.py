"""`tuner doctor`, on machines that the doubles stand in for."""

import platform
import sys

import doubles
import pytest

from tuner.commands import doctor
from tuner.targets.backends.interface import Device
from tuner.targets.backends.registry import BACKENDS


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    return doubles.build_runtime(tmp_path_factory.mktemp("rocm"))


def by_name(result):
    return {check["name"]: check for check in result["checks"]}


def test_a_card_without_its_toolchain_is_a_problem(runtime, monkeypatch):
    doubles.plug_in(monkeypatch, runtime, "AMD Radeon Graphics,gfx90c,8,1,32768", doubles.RX_9070)
    result = doctor.examine(None)
    checks = by_name(result)
    assert [device["arch"] for device in result["devices"] if device["default"]] == ["gfx1201"]
    assert "56 compute units" in checks["hip device 1"]["detail"]
    assert "--arch rdna4" in checks["hip device 1"]["detail"]
    assert [name for name, check in checks.items() if check["status"] == "problem"] == ["hip toolchain"]
    assert not result["ok"]


def test_without_a_card_the_missing_toolchain_is_a_note(runtime, monkeypatch):
    doubles.plug_in(monkeypatch, runtime)
    result = doctor.examine(None)
    assert "hipErrorNoDevice" in by_name(result)["hip device"]["detail"]
    assert (result["ok"], by_name(result)["hip toolchain"]["status"]) == (True, "note")


@pytest.mark.skipif(sys.platform == "win32", reason="a shell script stands in for nvcc")
@pytest.mark.parametrize(
    ("arch", "advice"), [("sm_61", "Install CUDA 12"), ("sm_70", "Install CUDA 12"), ("sm_120", "a newer CUDA")]
)
def test_a_cuda_that_cannot_compile_for_the_card_is_a_problem(runtime, monkeypatch, tmp_path, arch, advice):
    (nvcc := tmp_path / "nvcc").write_text("#!/bin/sh\nprintf 'V13.0.88\\nsm_75\\nsm_90\\n'\n")
    nvcc.chmod(0o755)
    doubles.plug_in(monkeypatch, runtime, CUDACXX=str(nvcc))
    card = Device("cuda", 0, "GeForce", arch, 28, 1 << 33, 1 << 21, "CUDA 13.0", "CUDA0", {})
    monkeypatch.setattr(BACKENDS["cuda"], "devices", lambda: [card])
    checks = by_name(doctor.examine(None))
    assert (checks["cuda device 0"]["status"], checks["cuda toolchain"]["status"]) == ("ok", "problem")
    assert f"cannot compile for {arch}" in checks["cuda toolchain"]["detail"]
    assert advice in checks["cuda toolchain"]["detail"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's features")
@pytest.mark.parametrize(("native", "status"), [("OFF", "problem"), ("ON", "ok")])
def test_a_build_with_the_cpus_vector_instructions_off(tmp_path, native, status):
    cache = tmp_path / "CMakeCache.txt"
    cache.write_text(f"GGML_NATIVE:BOOL={native}\nGGML_AVX:BOOL=ON\nGGML_AVX2:BOOL=OFF\nGGML_FMA:BOOL=OFF\n")
    check = doctor._cpu_features(cache)
    assert (check.status, "-DGGML_AVX2=ON -DGGML_FMA=ON" in check.detail) == (status, status == "problem")
