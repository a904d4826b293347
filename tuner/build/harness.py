"""The harness is built where it runs, for that Python and that llama.cpp."""

import sys
import sysconfig
import tempfile
from pathlib import Path

import pybind11

from tuner import paths
from tuner.backends.compiler import Compiler
from tuner.build.base import Base
from tuner.errors import TunerError

_HOOK_HEADERS = paths.PATCHES / "hooks"


def python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").is_file():
        raise TunerError(f"Python's headers are not in {folder}. Install them (on Debian and Ubuntu: python3-dev).")
    return folder


def build(base: Base, compiler: Compiler) -> Path:
    upstream = [base.sdk.root / folder for folder in ("include", "ggml/include", "ggml/src")]
    ours = [paths.NATIVE / "harness", paths.NATIVE / "table", _HOOK_HEADERS]
    libraries = [base.link_library(name) for name in ("llama", "ggml", "ggml-base", "ggml-tuner")]
    sources = sorted(path for folder in ours + upstream for path in folder.iterdir() if path.suffix in (".h", ".cpp"))
    names = [library.resolve().name for library in libraries]
    module = f"tuner_harness{sysconfig.get_config_var('EXT_SUFFIX')}"
    harness = paths.cache("harness", paths.digest(*sources, names, compiler.version, pybind11.__version__)) / module
    if harness.exists():
        return harness

    if sys.platform == "win32":
        libraries.append(Path(sys.base_prefix, "libs", f"python{sysconfig.get_config_var('py_version_nodot')}.lib"))
    includes = [*ours, *upstream, python_headers(), Path(pybind11.get_include())]
    with tempfile.TemporaryDirectory(dir=harness.parent) as scratch:
        result = compiler.shared_library([ours[0] / "harness.cpp"], Path(scratch, module), includes, libraries)
        if not result.ok:
            raise TunerError(f"The harness does not compile against this llama.cpp:\n{result.complaint()}")
        Path(scratch, module).replace(harness)
    return harness
