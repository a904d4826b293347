"""An SDK that builds llama.cpp's Vulkan backend quickly, and Mesa's software device to run it."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tuner import database
from tuner.session import start
from tuner.session.options import Options
from tuner.support import paths

FOLDER = Path(__file__).parent
REAL = Path(os.environ["LAVAPIPE_HOME"])
FILES = "glslc.sh", "lean.cmake", "card.cpp"


def _home():
    return REAL.with_name("vulkan-lean")


def lean():
    return f"-DCMAKE_PROJECT_INCLUDE={_home() / 'lean.cmake'}"


def _install(home):
    shutil.rmtree(home, ignore_errors=True)
    (home / "bin").mkdir(parents=True)
    for name in ("include", "lib", "share"):
        (home / name).symlink_to(REAL / name)
    (home / "real").symlink_to(REAL)
    shutil.copy(FOLDER / "lean.cmake", home)
    Path(shutil.copy(FOLDER / "glslc.sh", home / "bin/glslc")).chmod(0o755)
    nothing = [REAL / "bin/glslc", "-fshader-stage=compute", "-", "-o", home / "nothing.spv"]
    subprocess.run(nothing, input=b"#version 450\nvoid main() {}", check=True)
    defined = f'-DLAVAPIPE="{REAL}/lib/libvulkan_lvp.so"', f"-I{REAL}/include"
    for name in ("card", "second"):
        driver = ["c++", "-std=c++20", "-shared", "-fPIC", *defined, f"-D{name.upper()}", FOLDER / "card.cpp"]
        subprocess.run([*driver, "-o", home / f"{name}.so"], check=True)
        manifest = {"file_format_version": "1.0.1", "ICD": {"api_version": "1.4.0", "library_path": f"./{name}.so"}}
        (home / f"{name}.json").write_text(json.dumps(manifest))


def two_cards():
    return {"VK_DRIVER_FILES": f"{_home()}/card.json:{_home()}/second.json", "GGML_VK_VISIBLE_DEVICES": "0,1"}


def environment():
    home, made_from = _home(), paths.digest(*(FOLDER / name for name in FILES))
    if not (home / made_from).exists():
        _install(home)
        (home / made_from).touch()
    return {
        "VULKAN_SDK": str(home),
        "VK_DRIVER_FILES": str(home / "card.json"),
        "VK_ADD_LAYER_PATH": str(REAL / "share/vulkan/explicit_layer.d"),
        # lavapipe needs a newer libstdc++ than the system's.
        "LD_LIBRARY_PATH": str(_libraries(home)),
        "MESA_SHADER_CACHE_DIR": str(home / "pipelines"),
    }


def _libraries(home):
    (folder := home / "libraries").mkdir(exist_ok=True)
    for name in ("libvulkan.so.1", "libstdc++.so.6", "libgcc_s.so.1", "libVkLayer_khronos_validation.so"):
        if not (folder / name).exists():
            (folder / name).symlink_to(REAL / "lib" / name)
    return folder


def options(**more):
    return Options(backend="vulkan", cmake=[lean()], tools=(), **more)


@contextmanager
def session(**variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        with database.scratch() as store, start.build(options()).session(store) as opened:
            yield opened


def validating(log):
    """The variables under which the validation layer writes every message to `log`."""
    settings = {
        "DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG",
        "LOG_FILENAME": log,
        "REPORT_FLAGS": "error,warn",
        "CHECK_SHADERS_CACHING": "false",
    }
    named = {f"VK_KHRONOS_VALIDATION_{name}": value for name, value in settings.items()}
    return {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", **named}
