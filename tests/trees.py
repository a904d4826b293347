"""A user's llama.cpp tree, and their own CMake."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import cmake
import stored

from tuner.build import base, dependencies
from tuner.llamacpp.source import hooks
from tuner.support import process
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.backends.registry import BACKENDS


def copy_for_apply(tree, root, backends=("cpu", "cuda", "hip")):
    names = {"CMakeLists.txt", "include/llama.h", "ggml/include/ggml.h", "ggml/src/ggml.c", *hooks.edited(backends)}
    for backend in map(BACKENDS.get, backends):
        names.update(dependencies.of(tree, backend, backend.solvers).upstream)
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tree.root / name, root / name)


def snapshot(root):
    return {path.relative_to(root): path.is_file() and path.read_bytes() for path in root.rglob("*")}


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def record_for(tree, problem, entry, target=stored.H100):
    return stored.record(
        problem, entry, target=target, kernel_source=dependencies.fingerprint(tree, BACKENDS[target.backend])
    )


def run_cmake(*words):
    """Gives all that it printed."""
    program = Path(cmake.CMAKE_BIN_DIR, "cmake")
    done = subprocess.run([program, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def decode(binaries, tree, model, target, switch="on"):
    """What the table logs when a user's program runs the model on these libraries."""
    driver, includes = Path("driver.so").resolve(), [tree.root / "include", tree.root / "ggml" / "include"]
    built = host_compiler().shared_library([Path(__file__).with_name("decode.cpp")], driver, includes)
    assert built.ok, built.output
    script = (
        "import ctypes, sys; ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL); "
        "sys.exit(ctypes.CDLL(sys.argv[2]).decode(sys.argv[3].encode(), int(sys.argv[4])))"
    )
    command = [sys.executable, "-c", script, binaries / "libllama.so", driver, model, target.rpartition("-")[2]]
    env = {"GGML_TUNER_LOG": "1", "GGML_TUNER": switch}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr


def build_as_the_base(recipe, source, build):
    """With the base's options and folder names, ccache has all that the base has compiled. Gives the log."""
    build = Path(build).resolve()
    if not build.exists():
        configure(source, build, *recipe.options())
    log = ""
    for targets, variables in recipe.steps(build, recipe.environment(build.parent)):
        with mock.patch.dict(os.environ, variables):
            log += run_cmake("--build", build, "--parallel", str(process.usable_cores()), "--target", *targets)
    return log


def configure(source, build, *options):
    generator = "-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={base._ninja()}"
    return run_cmake("-S", source, "-B", build, *generator, *options)
