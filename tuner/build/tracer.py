"""The native tracer is built where it runs, against that machine's headers."""

import dataclasses
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from profiler import Unavailable
from profiler.tracing.native import LAYER, LAYERS, Tracer
from tuner.support import output, paths, process
from tuner.targets.backends.compiler import LIBRARY_SUFFIX
from tuner.targets.backends.interface import TracerRecipe

_SOURCES = paths.NATIVE / "tracer"


def build(recipe: TracerRecipe) -> Tracer:
    compiler, folders = recipe.compiler, recipe.library_folders
    if sys.platform != "win32":
        run_path = (word for folder in folders for word in ("-Xlinker", f"-rpath={folder}"))
        compiler = dataclasses.replace(compiler, link_flags=(*compiler.link_flags, "-pthread", "-ldl", *run_path))
    sources = *sorted(_SOURCES.iterdir()), paths.NATIVE / "table" / "tuner-spirv.h"
    folder = paths.cache("harness", f"tracer-{paths.digest(*sources, recipe)}")
    library = _built(
        folder / f"tuner-tracer{LIBRARY_SUFFIX}",
        lambda file: compiler.shared_library([_SOURCES / recipe.source], file, recipe.includes, recipe.libraries),
    )
    if recipe.variable == LAYERS and not (manifest := folder / "layer.json").exists():
        with output.whole(manifest) as draft:
            draft.write_text(json.dumps(_layer(library)), "utf-8")
    loaded_by = recipe.variable or _built(
        folder / "tuner-launcher.exe", lambda file: compiler.executable([_SOURCES / "launcher.cpp"], file)
    )
    return Tracer(library, loaded_by, folders, recipe.env)


def _layer(library: Path) -> dict[str, object]:
    layer = {
        "name": LAYER,
        "type": "GLOBAL",
        "library_path": f".{os.sep}{library.name}",
        "api_version": "1.4.0",
        "implementation_version": "1",
        "description": "Times every dispatch",
        "functions": {"vkNegotiateLoaderLayerInterfaceVersion": "tuner_trace_negotiate"},
    }
    return {"file_format_version": "1.1.0", "layer": layer}


def _built(file: Path, compile_to: Callable[[Path], process.Finished]) -> Path:
    if not file.exists():
        with output.whole(file) as draft:
            if not (result := compile_to(draft)).ok:
                raise Unavailable(f"The tracer does not compile:\n{result.complaint(3)}")
    return file
