"""Builds the base on a machine that needs no GPU, and packs it for one that has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tuner.build import base, bundle
from tuner.llamacpp.source import default
from tuner.support import progress
from tuner.support.errors import InputError
from tuner.targets import hardware
from tuner.targets.backends import cmake_options
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.spaces import space as spaces


def prepare(
    arch: str | None,
    output: Path,
    llama_cpp: Path | None,
    cmake: Sequence[str],
    tools: Sequence[str] | None,
    backend_name: str | None = None,
) -> dict[str, Any]:
    if not (arch or (backend_name and hardware.backend_named(backend_name).any_vendor)):
        raise InputError("Give --arch for the machine that will run it, or --backend vulkan.")
    # What this machine lacks says nothing of that one.
    space, archs = spaces.select(arch) if arch and not backend_name else hardware.select(arch, None, backend_name)
    if BACKENDS[space.backend].any_vendor:
        archs = [
            exact for one in spaces.installed().values() if one.backend == space.backend for exact in one.architectures
        ]
    cmake_options.check(cmake)
    bundle.KIND.check(output)
    backend, tree = BACKENDS[space.backend], default.tree(llama_cpp)
    recipe = base.Recipe(tree, backend.toolchain(archs), base.tools_to_build(tools, backend), cmake, portable=True)
    cmake_options.check_against(cmake, recipe.toolchain.options, archs, device_here=False)
    built = base.build(recipe, backend)
    with progress.task("Packing the bundle"):
        bundle.write(built, archs, output)
    return {"bundle": str(output), "archs": archs, "bytes": output.stat().st_size}
