"""A user's llama.cpp tree, and their own CMake."""

import shutil
import subprocess
from pathlib import Path

import cmake
import ninja
import stored

from tuner.backends import BACKENDS
from tuner.build import generated


def snapshot(root):
    return {path.relative_to(root): path.is_file() and path.read_bytes() for path in root.rglob("*")}


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def record_for(tree, problem, entry, target=stored.H100):
    return stored.record(
        problem, entry, target=target, kernel_source=generated.kernel_source(tree, BACKENDS[target.backend])
    )


def run_cmake(*words):
    """Gives all that it printed."""
    program = Path(cmake.CMAKE_BIN_DIR, "cmake")
    done = subprocess.run([program, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def configure(source, build, *options):
    generator = "-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja', path=ninja.BIN_DIR)}"
    return run_cmake("-S", source, "-B", build, *generator, *options)
