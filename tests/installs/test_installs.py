"""An applied tree keeps its records in every way that llama.cpp is installed. `.ci/installs` runs these."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import stored
import trees

from tuner.commands import apply
from tuner.commands.db.selection import Selection
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.target import Target
from tuner.llamacpp.source import default
from tuner.support import paths
from tuner.support.tar import tarfile
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.solvers.rows import ROWS

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it is for AVX2")

TARGET, PROBLEM = Target("cpu", "avx2", 1), Matmul("q8_0", 512, 512)
HIT = f"tuner: hit {TARGET} {PROBLEM.key} rows("
# Nothing here is timed.
QUICK = "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_C_FLAGS_RELEASE=-O0", "-DCMAKE_CXX_FLAGS_RELEASE=-O0"
OPTIONS = *QUICK, "-DGGML_OPENMP=OFF", "-DGGML_NATIVE=OFF", "-DGGML_AVX2=ON", "-DCMAKE_INSTALL_LIBDIR=lib"
LIBRARIES_ONLY = [f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TOOLS", "EXAMPLES", "TESTS", "APP")]
WITH_PYTHON = """
import sys, llama_cpp as l
l.llama_backend_init()
options = l.llama_context_default_params()
options.n_threads = options.n_threads_batch = 1
model = l.llama_model_load_from_file(sys.argv[1].encode(), l.llama_model_default_params())
context = l.llama_init_from_model(model, options)
sys.exit(l.llama_decode(context, l.llama_batch_get_one((l.llama_token * 1)(1), 1)))
"""


@pytest.fixture(autouse=True)
def shared_objects(tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))
    monkeypatch.setenv("CCACHE_NOHASHDIR", "1")


def applied(tree, root):
    database = stored.database_of("t.db", trees.record_for(tree, PROBLEM, stored.entry(ROWS, 8.0), TARGET))
    assert len(apply.apply(root, database, Selection(), system=False)["applied"]) == 1


def run(*command, **env):
    done = subprocess.run(list(map(str, command)), env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr


def installed(tree, *options):
    """Neither the source nor the build is left to fall back on."""
    applied(tree, Path(shutil.copytree(tree.root, "source")))
    trees.configure("source", "build", *OPTIONS, *LIBRARIES_ONLY, *options)
    trees.run_cmake("--build", "build")
    trees.run_cmake("--install", "build", "--prefix", "prefix")
    for folder in ("source", "build"):
        shutil.rmtree(folder)
    assert not list(Path("prefix").rglob("*tuner*"))


def program(*libraries):
    main = Path(__file__).with_name("main.cpp")
    run(host_compiler().program, main, "-Iprefix/include", "-Lprefix/lib", *(f"-l{name}" for name in libraries))
    return "./a.out"


def test_a_static_build(tree, tiny):
    installed(tree, "-DBUILD_SHARED_LIBS=OFF")
    assert HIT in run(program("llama", "ggml", "ggml-cpu", "ggml-base"), tiny, GGML_TUNER_LOG="1")


def test_a_build_whose_backends_are_modules(tree, tiny):
    installed(tree, "-DBUILD_SHARED_LIBS=ON", "-DGGML_BACKEND_DL=ON")
    [module] = Path("prefix").rglob("libggml-cpu.so")
    command = program("llama", "ggml", "ggml-base"), tiny, module.parent
    assert HIT in run(*command, GGML_TUNER_LOG="1", LD_LIBRARY_PATH="prefix/lib")


def test_llama_cpp_python_in_a_fresh_environment(tree, tiny):
    package = f"llama_cpp_python-{default.VERSION}"
    if not (archive := paths.cache("source") / f"{package}.tar.gz").exists():
        shutil.move(default.download(Path.cwd()), archive)
    with tarfile.open(archive) as tar:
        tar.extractall(filter="data")
    applied(tree, Path(package, "vendor/llama.cpp"))
    run(sys.executable, "-m", "venv", "fresh")
    options = " ".join([*OPTIONS, "-DLLAVA_BUILD=OFF", "-DLLAMA_BUILD_COMMON=OFF"])
    run("fresh/bin/python", "-m", "pip", "install", f"./{package}", "-Cbuild-dir=build", CMAKE_ARGS=options)
    shutil.rmtree(package)
    assert HIT in run("fresh/bin/python", "-I", "-c", WITH_PYTHON, tiny, GGML_TUNER_LOG="1")
