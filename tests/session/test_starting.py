"""The delivered programs start, on the device that was tuned."""

import dataclasses
import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace as Names

import doubles
import pytest

from tuner.core.target import Target
from tuner.session import result, starting
from tuner.support.errors import TunerError
from tuner.targets import hardware
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.backends.registry import BACKENDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the doubles are built for Linux")

SERVER = """
#include <cstdio>
extern "C" int hipGetDeviceCount(int *), hipGetDevicePropertiesR0600(char *, int);
int main() {
    int count = 0;
    hipGetDeviceCount(&count);
    for (int device = 0; device < count; ++device) {
        alignas(8) char properties[1472];
        hipGetDevicePropertiesR0600(properties, device);
        printf("%s %s\\n", properties, properties + 1160);
    }
}
"""


@pytest.fixture(scope="module")
def rocm(tmp_path_factory):
    """With a server that lists the GPUs that it sees, and cannot find its runtime by itself."""
    root = doubles.build_runtime(tmp_path_factory.mktemp("my rocm"))
    (root / "server.cpp").write_text(SERVER)
    (root / "lib/libdouble.so").symlink_to("libamdhip64.so.7")
    compiler = dataclasses.replace(host_compiler(), link_flags=(f"-L{root / 'lib'}", "-ldouble"))
    assert compiler.executable([root / "server.cpp"], root / "llama-server").ok
    return root


@pytest.fixture
def binaries(rocm, tmp_path):
    (folder := tmp_path / "bin").mkdir()
    (folder / "llama-server").hardlink_to(rocm / "llama-server")
    (folder / "libggml.so.0").hardlink_to(rocm / "lib/libamdhip64.so.7")
    return folder


def test_a_program_that_does_not_start_is_not_delivered(binaries):
    with pytest.raises(TunerError, match=r"llama-server does not start(.|\n)*libdouble\.so"):
        starting.needed_folders(binaries, ["llama-server"], [Path("elsewhere")], {})
    assert starting.needed_folders(binaries, [], [], {}) == ()
    assert [path.name for path in binaries.iterdir()] == ["libggml.so.0"]


def test_the_toolchains_folders_are_named_only_where_a_program_needs_them(binaries, rocm, monkeypatch):
    assert starting.needed_folders(binaries, None, [rocm / "lib"], {}) == [rocm / "lib"]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(rocm / "lib"))
    assert starting.needed_folders(binaries, None, [rocm / "lib"], {}) == ()


@pytest.mark.parametrize(
    ("env", "arch"),
    [
        ({}, "gfx1201"),
        ({"HIP_VISIBLE_DEVICES": "1"}, "gfx1201"),
        ({"CUDA_VISIBLE_DEVICES": "1", "HSA_OVERRIDE_GFX_VERSION": "12.0.0"}, "gfx1200"),
    ],
    ids=str,
)
def test_in_another_shell_the_printed_command_gets_the_tuned_card_alone(binaries, rocm, monkeypatch, env, arch):
    doubles.plug_in(monkeypatch, rocm, doubles.RADEON_740M, doubles.RX_9070, **env)
    session = Names(device=hardware.choose("rdna4", None)[0], builder=Names(backend=BACKENDS["hip"]))
    model = Names(stand_in=None, toy=False, file=lambda: Names(path="a model.gguf"))
    run = Names(model=model, workload=Names(served=Names(placement=Names(flags=(), threads=None))))
    command = result._next_command(
        session, run, binaries, [rocm / "lib"], [Target("hip", arch, 56), Target("cpu", "avx2", 6)]
    )
    seen = subprocess.check_output(
        ["/bin/sh", "-c", command], env={"DOUBLE_GPUS": os.environ["DOUBLE_GPUS"]}, text=True
    )
    assert (seen, shlex.split(command)[-3:]) == (f"AMD Radeon RX 9070 {arch}\n", ["a model.gguf", "-t", "6"])
