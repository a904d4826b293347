"""`tuner doctor --self-test`."""

import json
import shutil

import doubles
import pytest

from tuner.build.candidates import Builder
from tuner.commands.self_test import steps
from tuner.core.ops.matmul.self_test import PROBLEM
from tuner.session.options import Options
from tuner.support import paths
from tuner.targets import hardware
from tuner.targets.backends import hip_install
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.mmvq import MMVQ
from tuner.targets.spaces import space

HEALTHY = {"ok": True, "checks": []}


def gpu_library(tree, backend, toolchain, family, folder):
    kernel = MMVQ.kernel(PROBLEM, MMVQ.config(space.installed()[family].solvers["mmvq"].first[0]))
    return steps._compile(Builder(tree, BACKENDS[backend], toolchain.kernels, 32), kernel, folder, {})


def test_on_the_device_here_the_right_kernel_passes_and_the_wrong_one_is_caught(cli, tmp_path):
    result = cli.json("doctor", "--self-test", env={"HIP_SECRET": "hunter2", "HIP_CLANG_PATH": ""})
    report = (tmp_path / "tuner-self-test.json").read_text()
    assert json.loads(report)["self_test"]["right"] == result["self_test"]["right"]
    assert str(tmp_path) in json.dumps(result) and tmp_path.name not in report and str(paths.cache()) not in report
    right, wrong = result["self_test"]["right"], result["self_test"]["wrong"]
    assert (result["ok"], right["outcome"], wrong["outcome"]) == (True, "ok", "wrong")
    assert "outputs are off" in wrong["detail"]
    assert min(right["time_us"], wrong["time_us"]) > 0
    assert ("HIP_CLANG_PATH" in report, "hunter2" in report) == (True, False)


def test_it_fails_if_the_wrong_kernel_is_not_caught(tmp_path, monkeypatch):
    sources = shutil.copytree(paths.NATIVE / "self_test", tmp_path / "sources")
    header = sources / "tuner-self-test-cpu.h"
    header.write_text(header.read_text().replace("dot<1>", "dot<0>"))
    monkeypatch.setattr(steps, "_SOURCES", sources)
    result = steps.run(HEALTHY, Options(arch="cpu"), tmp_path / "report.json")
    assert (result["ok"], [check["status"] for check in result["checks"]]) == (False, ["ok", "ok", "problem"])


def test_the_report_is_written_when_the_toolchain_fails(tmp_path, monkeypatch):
    doubles.plug_in(monkeypatch, doubles.build_runtime(tmp_path / "rocm"), doubles.RX_9070)
    steps.run(HEALTHY, Options(), tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["ok"], report["self_test"]["device"]["arch"]) == (False, "gfx1201")
    assert "no HIP headers" in report["checks"][-1]["detail"]


def test_it_compiles_for_nvidia(tree, cuda_toolchain, tmp_path):
    assert b"self_test_wrong" in gpu_library(tree, "cuda", cuda_toolchain, "hopper", tmp_path).read_bytes()


def test_for_amd_it_loads_into_the_real_runtime_and_passes_on_its_error(tree, tmp_path):
    library = gpu_library(tree, "hip", doubles.real_toolchain("gfx1201"), "rdna4", tmp_path)
    if "hipErrorNoDevice" not in " ".join(BACKENDS["hip"].notes()):
        pytest.skip("needs a HIP runtime that loads, and no AMD GPU")
    runtime = next(path for rocm in hip_install.installations() for path in rocm.runtimes())
    result = steps._launch(library, "right", hardware.choose("cpu", None)[0], 0, (runtime.parent,))
    assert result["outcome"] == "failed"
    assert "from cudaGetDeviceProperties" in result["detail"], result


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--device", "0"], "only with --self-test"),
        (["--self-test", "--arch", "rdna9"], "Unknown architecture"),
        (["--self-test", "-o", "missing/report.json"], "cannot be written"),
    ],
)
def test_bad_options(cli, tmp_path, arguments, words):
    result = cli("doctor", *arguments)
    assert (result.returncode, words in result.stderr, list(tmp_path.iterdir())) == (2, True, []), result.stderr
