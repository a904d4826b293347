"""Building llama.cpp in a user's environment."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tuner.build import base
from tuner.targets.backends.registry import BACKENDS

# ggml's own CMake files set up the compiler for the whole project, so one small file shows what they chose.
ONE_FILE = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.14)\nproject(one C CXX)\n"
    "add_subdirectory(ggml)\nadd_library(llama STATIC one.c)\n",
    "one.c": "int one;\n",
}


@pytest.fixture
def ccache(tmp_path, monkeypatch):
    """The only one that CMake can find, in a folder that is not on PATH. It notes each call in `calls`."""
    (program := tmp_path / "prefix/bin/ccache").parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\necho "$@" >>"{tmp_path}/calls"\nexec "$@"\n')
    program.chmod(0o755)
    (visible := tmp_path / "path").mkdir()
    programs = {file.name: file for folder in reversed(os.get_exec_path()) for file in Path(folder).glob("*")}
    for name in programs.keys() - {"ccache", "sccache"}:
        (visible / name).symlink_to(programs[name])
    monkeypatch.setenv("PATH", str(visible))
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(tmp_path / "prefix"))
    return program


def compiled(tree, source):
    """The names of the files that a build with this one.c compiles."""
    recipe = base.Recipe(tree, BACKENDS["cpu"].toolchain(["cpu"]), (), ["-DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF"])
    base.compile_tree(recipe, ONE_FILE | {"one.c": source}, Path("home").resolve())
    return re.findall(r"Building C object \S+/(\w+\.c)", Path("home/build.log").read_text())


def test_a_ccache_that_is_not_on_the_path_does_not_stop_the_build(tree, ccache):
    assert compiled(tree, "int first;\n") == ["one.c"]


def test_a_base_outlives_its_ccache_leaving_the_path_and_then_the_machine(tree, ccache):
    with pytest.MonkeyPatch.context() as in_a_shell:
        in_a_shell.setenv("PATH", str(ccache.parent), prepend=os.pathsep)
        compiled(tree, "int first;\n")

    assert compiled(tree, "int first;\n") == []
    assert compiled(tree, "int second;\n") == ["one.c"]
    assert Path("calls").read_text().count("one.c\n") == 2

    ccache.unlink()
    assert compiled(tree, "int third;\n") == ["one.c"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The second CPU is an x86-64 one.")
def test_machines_that_share_a_cache_each_get_a_base_for_their_own_cpu(tree, tmp_path, monkeypatch):
    # One compiler on two machines: the same program and flags, and another meaning of `native`.
    compiler = tmp_path / "c++"
    compiler.write_text(f'#!/bin/bash\nexec {shutil.which("c++")} "${{@/#-march=native/-march=$CPU}}"\n')
    compiler.chmod(0o755)
    project = {
        "CMakeLists.txt": ONE_FILE["CMakeLists.txt"].replace("add_library(llama STATIC one.c)", "")
        + "add_executable(llama one.cpp)\ntarget_compile_options(llama PRIVATE -march=native)\n"
        + "set_target_properties(llama PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin)\n",
        "one.cpp": "int main() {\n#ifdef __SSE4_2__\nreturn 42;\n#endif\n}\n",
    }
    monkeypatch.setattr(base.hooks, "hooked_files", lambda tree, backends: project)
    for name, value in {"CXX": compiler, "TUNER_CACHE": tmp_path / "cache", "CCACHE_DIR": tmp_path / "ccache"}.items():
        monkeypatch.setenv(name, str(value))

    def built_on(cpu):
        monkeypatch.setenv("CPU", cpu)
        program = base.build(base.Recipe(tree, BACKENDS["cpu"].toolchain(["cpu"])), BACKENDS["cpu"]).bin / "llama"
        return program, subprocess.run([program], check=False).returncode

    newer, older, again = map(built_on, ["nehalem", "x86-64", "nehalem"])

    assert (newer[1], older[1]) == (42, 0)
    assert again == newer


@pytest.mark.skipif(not shutil.which("ccache"), reason="The objects are shared through ccache.")
def test_a_build_for_this_machine_and_one_for_a_bundle_compile_their_common_files_once(tree, tmp_path, monkeypatch):
    compiler = tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\necho "$@" >>"{tmp_path}/calls"\nexec {shutil.which("cc")} "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    native = "if(GGML_NATIVE)\nset_source_files_properties(own.c PROPERTIES COMPILE_OPTIONS -mtune=native)\nendif()\n"
    project = ONE_FILE["CMakeLists.txt"].replace("one.c)", "one.c own.c)") + native
    files = ONE_FILE | {"CMakeLists.txt": project, "own.c": "int own;\n"}

    for portable in False, True:
        recipe = base.Recipe(tree, BACKENDS["cpu"].toolchain(["cpu"]), portable=portable)
        base.compile_tree(recipe, files, tmp_path / f"home-{portable}")

    objects = re.findall(r"-o \S+/(o\w+)\.c\.o\b", (tmp_path / "calls").read_text())
    assert sorted(objects) == ["one", "own", "own"]
