"""What this machine has, and what is missing, with the fix."""

import platform
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tuner import database
from tuner.build import base, harness
from tuner.llamacpp.source import hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths
from tuner.support.errors import TunerError
from tuner.targets import hardware
from tuner.targets.backends import cmake_options
from tuner.targets.backends.interface import Backend, Device
from tuner.targets.backends.registry import BACKENDS, by_preference
from tuner.targets.spaces import space as spaces


@dataclass(frozen=True)
class Check:
    name: str
    status: str
    """ok; note, for what this machine can do without; or problem."""
    detail: str


def examine(llama_cpp: Path | None) -> dict[str, Any]:
    tree = Tree.at(llama_cpp) if llama_cpp else None
    found = {backend: backend.devices() for backend in by_preference()}
    everything = [device for present in found.values() for device in present]
    # An integrated GPU beside the card that will be tuned needs neither a toolchain nor a search space.
    chosen, checks = hardware.preferred(hardware.usual()), []
    for backend, present in found.items():
        checks += [_device(device, device == chosen) for device in present]
        remarks = [*([] if present else [f"No {backend.device_kind} was found."]), *backend.notes()]
        if remarks:
            checks.append(Check(f"{backend.name} device", "note", " ".join(remarks)))
        needed = backend.last_resort or chosen in present
        checks.append(_attempt(f"{backend.name} toolchain", partial(_toolchain, backend, present), needed))
    checks.append(_attempt("Python headers", lambda: str(harness.python_headers())))
    checks.append(_attempt("database", _database))
    checks.append(Check("cache", "ok", str(paths.cache())))
    if tree:
        checks.append(_attempt("llama.cpp", partial(_hooked, tree)))
        checks.append(_attempt("llama.cpp for Vulkan", partial(_hooked, tree, "vulkan"), chosen.backend == "vulkan"))
        checks += [_cpu_features(cache) for cache in sorted(tree.root.glob("*/CMakeCache.txt"))]
    ok = all(check.status != "problem" for check in checks)
    shown = ("backend", "index", "name", "arch", "compute_units", "integrated")
    devices = [{name: getattr(device, name) for name in shown} | {"default": device == chosen} for device in everything]
    return {"ok": ok, "devices": devices, "checks": [asdict(check) for check in checks]}


def _attempt(name: str, probe: Callable[[], str], needed: bool = True) -> Check:
    try:
        return Check(name, "ok", probe())
    except TunerError as error:
        return Check(name, "problem" if needed else "note", str(error))


def _device(device: Device, chosen: bool) -> Check:
    family = next((space.family for space in spaces.installed().values() if device.arch in space.architectures), None)
    size = f"{device.compute_units} compute units, {device.memory_bytes / 2**30:.1f} GiB, {device.driver}"
    option = f"--backend {device.backend}" if BACKENDS[device.backend].any_vendor else f"--arch {family}"
    advice = option if family else "It has no search space: write one, and give it with --space."
    detail = f"{device.name} ({device.arch}{', integrated' if device.integrated else ''}), {size}. {advice}"
    status = "ok" if family else "problem" if chosen else "note"
    return Check(f"{device.backend} device {device.index}", status, detail + (" (the default)" if chosen else ""))


def _toolchain(backend: Backend, present: list[Device]) -> str:
    known = [
        arch for space in spaces.installed().values() if space.backend == backend.name for arch in space.architectures
    ]
    arch = hardware.preferred(present).arch if present else known[0]
    compiler = backend.toolchain([arch]).kernels
    return f"{compiler.version} at {compiler.program}"


def _hooked(tree: Tree, *backends: str) -> str:
    return f"{len(hooks.hooked_files(tree, backends))} files would be hooked or added"


def _database() -> str:
    database.check(paths.default_database())
    return str(paths.default_database())


def _cpu_features(cache: Path) -> Check:
    """Of one of the user's own builds."""
    values = dict(re.findall(r"^GGML_(\w+):BOOL=(\w*)", cache.read_text("utf-8", "replace"), re.MULTILINE))
    off = [name for name in base.X86_FEATURES if name in values and not cmake_options.is_on(values[name])]
    chosen_for_the_cpu = any(cmake_options.is_on(values.get(name, "")) for name in ("NATIVE", "CPU_ALL_VARIANTS"))
    name = f"build in {cache.parent.name}"
    if not off or chosen_for_the_cpu or platform.machine().lower() not in ("x86_64", "amd64"):
        return Check(name, "ok", "The CPU's vector instructions are on.")
    fix = " ".join(f"-DGGML_{feature}=ON" for feature in off)
    return Check(
        name, "problem", f"{', '.join(off)} are off, which slows every layer on the CPU. Configure with {fix}."
    )
