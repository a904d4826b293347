"""How Windows starts a program, and which DLLs it gives it."""

import json

import pytest
import wine

from tuner.support import windows_shells

RUNTIME = '__declspec(dllexport) const char * whose(void) {{ return "{}"; }}'
PROGRAM = "#include <stdio.h>\nconst char * whose(void);\nint main(void) { return puts(whose()) < 0; }"


def compiled(source, output, *options):
    output.parent.mkdir(parents=True, exist_ok=True)
    output.with_suffix(".c").write_text(source)
    wine.on_linux(wine.GCC, output.with_suffix(".c"), "-o", output, *options)
    output.with_suffix(".c").unlink()
    return output


@pytest.fixture(scope="module")
def sdk(folder):
    return compiled(RUNTIME.format("the SDK's"), folder / "ROCm/bin/amdhip64_7.dll", "-shared")


def test_a_hip_program_gets_the_sdks_runtime_and_not_the_drivers(folder, sdk):
    program, env = compiled(PROGRAM, folder / "bin/llama-cli.exe", sdk), {"WINEPATH": wine.windows(sdk.parent)}
    drivers = compiled(RUNTIME.format("the driver's"), wine.C / "windows/system32" / sdk.name, "-shared")
    code = """import sys, pathlib
from tuner.build import base
from tuner.targets.backends.hip_install import Installation
root, binaries = map(pathlib.Path, sys.argv[1:])
base.add_libraries(Installation(root).shadowed(), binaries)"""
    try:
        before = wine.succeed(program, env=env)
        wine.python("-c", code, sdk.parents[1], program.parent)
        assert (before.strip(), wine.succeed(program, env=env).strip()) == ("the driver's", "the SDK's")
    finally:
        drivers.unlink()


def test_a_program_that_lacks_a_dll_is_found_out_before_it_is_delivered(folder, sdk):
    program = compiled(PROGRAM, folder / "lacking/llama-server.exe", sdk)
    code = """import sys, pathlib
from tuner.session import starting
binaries, *folders = map(pathlib.Path, sys.argv[1:])
print(len(starting.needed_folders(binaries, None, folders, {})))"""
    assert wine.python("-c", code, program.parent, sdk.parent).strip() == "1"
    assert (
        "llama-server.exe does not start"
        in wine.run(wine.VENV / "Scripts/python.exe", "-c", code, program.parent).stderr
    )


def test_cmd_hands_a_printed_command_its_words_and_variables(folder):
    words = ["-ot", r"blk\.(1|2)\.ffn=CPU", "a&b", "C:\\my models\\", ""]
    code = (
        "import json, os, sys; print(json.dumps([os.environ['HIP_VISIBLE_DEVICES'], os.environ['PATH'], sys.argv[1:]]))"
    )
    command = [wine.windows(wine.PYTHON / "python.exe"), "-c", code, *words]
    (folder / "line.bat").write_text(
        "@echo off\n" + windows_shells.cmd(command, {"HIP_VISIBLE_DEVICES": "1"}, [r"C:\a b"])
    )
    device, path, given = json.loads(wine.succeed("cmd", "/c", "line.bat", cwd=folder))
    assert (device, path.split(";")[0], "system32" in path, given) == ("1", r"C:\a b", True, words)
