"""`tuner plan --compile`, which needs no GPU."""

import re

import doubles
import pytest

from tuner.commands.reports import text
from tuner.targets.spaces import space


def names(value):
    if isinstance(value, dict):
        return {*value, *(name for item in value.values() for name in names(item))}
    return {name for item in value for name in names(item)} if isinstance(value, list) else set()


@pytest.mark.parametrize("arch", ["rdna4", "hopper"])
@pytest.mark.slow
def test_each_kernel_has_its_resources_and_nothing_has_a_time(cli, request, capsys, arch):
    doubles.real_toolchain("gfx1201") if arch == "rdna4" else request.getfixturevalue("cuda_toolchain")
    result = cli.json("plan", "--arch", arch, "--model", "synth:llama2-7b-q4_0", "--batch", 1, "--compile")
    kernels = result["kernels"]
    assert {kernel["problem"] for kernel in kernels} == {problem["key"] for problem in result["problems"]}
    assert len(kernels) == sum(min(size, 8) for problem in result["problems"] for size in problem["solvers"].values())
    assert kernels[0]["config"] in space.installed()[arch].solvers["mmvq"].first
    # It only chooses among upstream's kernels.
    assert {kernel["solver"] for kernel in kernels if kernel["registers"] is None} == {"attention_family"}
    for kernel in (kernel for kernel in kernels if kernel["solver"] != "attention_family"):
        assert kernel["registers"] > 0
        assert 1 <= kernel["waves_per_simd"] <= 16
        assert bool(kernel["pruned"]) == (kernel["scratch_bytes"] > 0 or kernel["resident_blocks"] == 0)
    quantizing = [kernel for kernel in kernels if kernel["config"].get("inline_quantize")]
    assert min(kernel["shared_bytes"] * kernel["config"].get("split_k", 1) for kernel in quantizing) >= 4096 // 32 * 36
    assert [name for name in names(kernels) if re.search(r"time|_[mun]?s$|speed|ratio|gain|second", name)] == []

    text.plan(result)
    assert "Waves/SIMD" in capsys.readouterr().out


def test_without_a_toolchain_only_compiling_is_refused(cli, tmp_path):
    arguments, env = ("--arch", "rdna4", "--model", "synth:tiny"), {"ROCM_PATH": str(tmp_path)}
    result = cli.json("plan", *arguments, env=env)
    assert (result["arch"], "kernels" in result) == ("gfx1201", False)
    refused = cli("plan", *arguments, "--compile", env=env)
    assert (refused.returncode, "has no HIP headers" in refused.stderr) == (1, True)
