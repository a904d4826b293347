"""Building llama.cpp in a user's environment."""

import os
from pathlib import Path

from tuner.backends import BACKENDS
from tuner.build import base

# ggml's own CMake files set up the compiler for the whole project, so one small file shows what they chose.
ONE_FILE = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.14)\nproject(one C CXX)\n"
    "add_subdirectory(ggml)\nadd_library(llama STATIC one.c)\n",
    "one.c": "int one;\n",
}


def test_a_ccache_that_is_not_on_the_path_does_not_stop_the_build(tree, tmp_path, monkeypatch):
    (hidden := tmp_path / "prefix/bin").mkdir(parents=True)
    (hidden / "ccache").touch(0o755)
    (visible := tmp_path / "path").mkdir()
    programs = {file.name: file for folder in reversed(os.get_exec_path()) for file in Path(folder).glob("*")}
    for name in programs.keys() - {"ccache", "sccache"}:
        (visible / name).symlink_to(programs[name])
    monkeypatch.setenv("PATH", str(visible))
    monkeypatch.setenv("CMAKE_PREFIX_PATH", str(hidden.parent))

    base.compile_tree(base.Recipe(tree, BACKENDS["cpu"].toolchain(["cpu"])), ONE_FILE, tmp_path / "home")

    assert (tmp_path / "home/build/libllama.a").exists()
