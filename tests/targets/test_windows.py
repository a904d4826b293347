"""What can be shown about Windows from Linux."""

import ast
import dataclasses
import re
import shutil
from pathlib import Path

import doubles
import pytest
from compiling import table_files

from tuner.build.candidates import Builder, Compiled
from tuner.commands.self_test import steps
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.target import Target
from tuner.support import paths, process, windows_shells
from tuner.targets.backends.compiler import Compiler, host_compiler, platform_flags
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.rows import ROWS
from tuner.targets.spaces import space

PROBLEM = Matmul("q8_0", 512, 512)
KERNEL = ROWS.kernel(PROBLEM, ROWS.config(space.installed()["cpu"].solvers["rows"].first[1]))
POSIX_ONLY = {
    *("fcntl", "pwd", "grp", "resource", "termios", "pty", "multiprocessing"),
    *("fork", "killpg", "setsid", "getuid", "flock", "alarm", "setitimer", "SIGALRM", "SIGKILL"),
    *("preexec_fn", "start_new_session", "pass_fds", "shell"),
}


@pytest.fixture
def mingw(tree, tmp_path, monkeypatch):
    """A builder for Windows, with a space in every path."""
    if not (program := shutil.which("x86_64-w64-mingw32-g++-posix")):
        pytest.skip("mingw-w64 was not found; on Debian 12, .ci/hip-toolchain installs it")
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "Local App Data"))
    compiler = Compiler(Path(program), "mingw", ("-std=c++17", "-O1", "-Wall", "-Werror"))
    return Builder(tree, BACKENDS["cpu"], compiler, 1)


def exports(library):
    listing = process.run(["x86_64-w64-mingw32-objdump", "-p", library]).output
    return set(re.findall(r"^\t\[ *\d+\] (\w+)$", listing, re.MULTILINE))


def test_a_candidate_is_a_dll_that_exports_its_kernel(mingw):
    [built] = mingw.build([KERNEL]).values()
    assert isinstance(built, Compiled), built
    assert exports(built.loadable.library) == {KERNEL.symbol}


def test_the_self_test_is_a_dll_too(mingw, tmp_path):
    assert {"self_test_right", "self_test_wrong"} <= exports(steps._compile(mingw, KERNEL, tmp_path, {}))


def test_the_table_exports_all_that_the_hook_and_the_harness_import(mingw, tree, tmp_path):
    root = tmp_path / "llama cpp"
    files = table_files(mingw, Target("cpu", "cpu", 8), {PROBLEM: KERNEL})
    shutil.copytree(tree.root / "ggml", root / "ggml")
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    mingw.maker.compile_table(files, root / "ggml-tuner.dll")

    # The bindings need the headers of a Python for Windows; these two hold all of it but those.
    (root / "harness.cpp").write_text('#include "model.h"\n#include "rig.h"\n')
    folders = [root / f"ggml/{name}" for name in ("include", "src", "src/ggml-cpu", "src/ggml-tuner")]
    includes = [f"-I{folder}" for folder in (*folders, tree.root / "include", paths.NATIVE / "harness", Matmul.native)]
    for source, options in {
        "harness.cpp": ["-std=c++17", "-fkeep-inline-functions"],
        # For later versions of Windows, upstream uses declarations that older mingw-w64 headers lack.
        "ggml/src/ggml-cpu/ggml-cpu.c": ["-x", "c", "-D_WIN32_WINNT=0x0601"],
    }.items():
        result = process.run([mingw.compiler.program, *options, *includes, "-c", root / source, "-o", "unit.o"])
        assert result.ok, result.complaint()
        imports = set(re.findall(r" U (ggml_tuner\w+)", process.run(["x86_64-w64-mingw32-nm", "unit.o"]).output))
        assert set() < imports <= exports(root / "ggml-tuner.dll")


def test_rocms_clang_is_told_to_use_the_c_runtimes_dll(tmp_path):
    flags, link = platform_flags(msvc_abi=True)
    clang = doubles.real_toolchain("gfx1201").kernels.program
    compiler = dataclasses.replace(host_compiler(clang), flags=("--target=x86_64-pc-windows-msvc", "-###", *flags))
    (tmp_path / "unit.cpp").touch()
    plan = (
        dataclasses.replace(compiler, link_flags=link).shared_library([Path("unit.cpp")], Path("unit.dll"), []).output
    )
    assert all(word in plan for word in ('"-D_DLL"', '"--dependent-lib=msvcrt"', '"-nodefaultlib:libcmt"')), plan


def test_cuda_13s_dlls_are_found(tmp_path, monkeypatch):
    for name in ("bin/x64/cudart64_13.dll", "include/cublas_v2.h", "bin/nvcc"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("#!/bin/sh\necho V13.0.88")
    (tmp_path / "bin/nvcc").chmod(0o755)
    monkeypatch.setenv("CUDACXX", str(tmp_path / "bin/nvcc"))
    assert tmp_path / "bin/x64" in BACKENDS["cuda"].toolchain(["sm_120"]).library_folders


def test_in_powershell_a_printed_command_sets_the_environment():
    words = [r"C:\it's mine\llama-server.exe", "-m", r"C:\m.gguf", "-ot", "(up|down)=CPU", "-ts", "1,2"]
    assert windows_shells.powershell(words, {"HIP_VISIBLE_DEVICES": "1"}, [r"C:\ROCm\bin"]) == (
        r"$env:HIP_VISIBLE_DEVICES = '1'; $env:PATH = 'C:\ROCm\bin;' + $env:PATH; "
        r"& 'C:\it''s mine\llama-server.exe' -m C:\m.gguf -ot '(up|down)=CPU' -ts '1,2'"
    )


def test_the_product_uses_nothing_that_only_posix_has():
    fields = {ast.alias: "name", ast.ImportFrom: "module", ast.Attribute: "attr", ast.keyword: "arg"}
    found = []
    for file in [*paths.PACKAGE.rglob("*.py"), *paths.PACKAGE.with_name("profiler").rglob("*.py")]:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if type(node) in fields and (name := getattr(node, fields[type(node)])) in POSIX_ONLY:
                found.append(f"{file.name} {name}")
            if isinstance(node, ast.Constant) and re.match(r"/tmp\b", str(node.value)):
                found.append(f"{file.name}:{node.lineno} {node.value}")
    # Windows ignores this one, and the same call gives it a creation flag to the same effect.
    assert found == ["process.py start_new_session"]
