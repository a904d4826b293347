"""NVIDIA's real binding, over a stand-in for the driver. A process loads one driver, so each case has its own."""

import ctypes.util
import dataclasses
import json
import os
import subprocess
import sys

import doubles
import pytest

from tuner.targets.backends.compiler import host_compiler
from tuner.targets.backends.registry import BACKENDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is found through LD_LIBRARY_PATH")
LISTING = """
import json
from tuner.targets.backends.cuda import CUDA
print(json.dumps([[vars(device) for device in CUDA.devices()], CUDA.notes()]))
"""


def listed(**env):
    result = subprocess.run([sys.executable, "-c", LISTING], env=os.environ | env, capture_output=True, text=True)
    assert result.stderr == ""
    return json.loads(result.stdout)


def driver(folder, version, **env):
    compiler = host_compiler()
    if version < 12000:
        compiler = dataclasses.replace(compiler, flags=(*compiler.flags, "-DBEFORE_CUDA_12"))
    built = compiler.shared_library([doubles.FOLDER / "cuda-driver.cpp"], folder / "libcuda.so.1", [])
    assert built.ok, built.output
    return {"LD_LIBRARY_PATH": str(folder), "DOUBLE_VERSION": str(version), **env}


@pytest.mark.parametrize(("version", "name"), [(12000, "CUDA 12.0"), (13020, "CUDA 13.2")])
def test_a_gpu_and_a_mig_instance(tmp_path, version, name):
    (whole, instance), notes = listed(**driver(tmp_path, version))
    address = "GPU-00112233-4455-6677-8899-aabbccddeeff"
    assert whole == {
        **{"backend": "cuda", "index": 0, "name": "NVIDIA H100", "arch": "sm_90", "compute_units": 132},
        **{"memory_bytes": 80 << 30, "cache_bytes": 50 << 20, "driver": name, "ggml_name": "CUDA0"},
        **{"integrated": False, "software": False, "facts": {}, "peak_bytes_per_second": 3352.32e9},
        **{"address": address, "pin": {"CUDA_VISIBLE_DEVICES": address}},
    }
    assert instance["address"] == "MIG-01112233-4455-6677-8899-aabbccddeeff"
    assert (instance["index"], instance["compute_units"], instance["peak_bytes_per_second"], notes) == (1, 16, None, [])


def test_a_driver_without_a_device_lists_none(tmp_path):
    assert listed(**driver(tmp_path, 13000, DOUBLE_INIT="100")) == [[], []]


def test_a_driver_before_cuda_12_is_used_or_named_as_too_old(tmp_path):
    """Which of the two depends on the binding's version."""
    devices, notes = listed(**driver(tmp_path, 11080))
    assert (len(devices), "525 or later" in "".join(notes)) in [(2, False), (0, True)]


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has NVIDIA's driver")
def test_without_a_driver_nothing_is_said():
    assert listed() == [[], []]


def test_without_the_binding_it_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    [note] = BACKENDS["cuda"].notes()
    assert BACKENDS["cuda"].devices() == [] and "cuda-bindings" in note
