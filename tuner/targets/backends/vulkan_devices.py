"""Vulkan's devices, as llama.cpp would pick and classify them."""

import json
import os
import re
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.support import process
from tuner.support.errors import InputError
from tuner.targets.backends.interface import Device

VISIBLE = "GGML_VK_VISIBLE_DEVICES"
OTHER, SOFTWARE, NVIDIA = "vulkan_other", "vulkan_software", "vulkan_nvidia"

_AMD, _NVIDIA, _INTEL = 0x1002, 0x10DE, 0x8086
_INTEGRATED, _CPU = 1, 4
# Of two drivers for one card, llama.cpp takes the earlier: RADV, AMDVLK, AMD's own, ANV, Intel's own, NVIDIA's, NVK.
_DRIVERS = 3, 2, 1, 6, 5, 4, 24
_PROBE_SECONDS = 60

_Properties = Mapping[str, Any]


def devices() -> list[Device]:
    listed = _probe()[1]
    return [_device(index, place, listed[place]) for index, place in enumerate(_visible(listed))]


def notes() -> list[str]:
    fault, listed = _probe()
    if fault:
        remedy = (
            "It comes with the display driver."
            if sys.platform == "win32"
            else "Install libvulkan1, and mesa-vulkan-drivers or NVIDIA's driver."
        )
        return [f"Vulkan's loader {fault}. {remedy}"]
    found = [f"{one['deviceName']} has no Vulkan 1.2: update its driver." for one in listed if not one["new_enough"]]
    if os.environ.get(VISIBLE):
        found.append(f"{VISIBLE}={os.environ[VISIBLE]} limits what is visible.")
    elif listed and all(one["deviceType"] == _CPU for one in listed):
        found.append("Vulkan has only a software device, which is tuned only with --backend vulkan.")
    return found


def _probe() -> tuple[str, list[_Properties]]:
    script = Path(__file__).with_name("vulkan_probe.py")
    result = process.run([sys.executable, "-I", "-S", script], timeout=_PROBE_SECONDS)
    for line in result.output.splitlines():
        if line.startswith('{"fault"'):
            answer = json.loads(line)
            return answer["fault"], answer.get("devices", [])
    return f"crashed or hung while listing devices ({result.complaint(1) or 'no message'})", []


def _visible(listed: Sequence[_Properties]) -> list[int]:
    """Places in the loader's list. A software device counts only where there is no GPU."""
    if listed and (named := os.environ.get(VISIBLE)) is not None:
        places = named.replace(",", " ").split()
        if not all(re.fullmatch(r"[0-9]+", place) and int(place) < len(listed) for place in places):
            raise InputError(f"{VISIBLE} is {named!r}, and Vulkan's devices are numbered 0 to {len(listed) - 1}.")
        return list(map(int, places))

    def rank(place: int) -> int:
        return [*_DRIVERS, driver := listed[place]["driverID"]].index(driver)

    usable = [place for place, one in enumerate(listed) if one["new_enough"]]
    gpus = sorted((place for place in usable if listed[place]["deviceType"] != _CPU), key=rank, reverse=True)
    return sorted({listed[place]["deviceUUID"]: place for place in gpus}.values()) or usable


def _device(index: int, place: int, own: _Properties) -> Device:
    on_the_bus = "{pciDomain:04x}:{pciBus:02x}:{pciDevice:02x}.0".format_map(own) if "pciBus" in own else ""
    return Device(
        backend="vulkan",
        index=index,
        name=own["deviceName"],
        arch=_family(own),
        compute_units=own.get("shaderSMCount") or own.get("activeComputeUnitCount") or 1,
        memory_bytes=own["memory"],
        cache_bytes=0,
        driver=f"{own['driverName']} {own['driverInfo']}",
        ggml_name="Vulkan0",
        pin={VISIBLE: str(place)},
        integrated=own["deviceType"] == _INTEGRATED,
        address=f"GPU-{uuid.UUID(own['deviceUUID'])}" if own["vendorID"] == _NVIDIA else on_the_bus,
        software=own["deviceType"] == _CPU,
        facts=_facts(own),
    )


def _family(own: _Properties) -> str:
    if own["deviceType"] == _CPU:
        return SOFTWARE
    if own["vendorID"] != _AMD:
        return {_NVIDIA: NVIDIA, _INTEL: "vulkan_intel"}.get(own["vendorID"], OTHER)
    mixed_dot = own.get("integerDotProduct4x8BitPackedMixedSignednessAccelerated")
    # GCN has no waves of 32, and the first RDNA has 20 waves to a SIMD.
    if own.get("minSubgroupSize") != 32 or own.get("wavefrontsPerSimd", 20) == 20 or mixed_dot is None:
        return OTHER
    return f"vulkan_rdna{4 if 'VK_EXT_shader_float8' in own['extensions'] else 3 if mixed_dot else 2}"


def _facts(own: _Properties) -> dict[str, int]:
    accelerated = any(value for name, value in own.items() if name.startswith("integerDotProduct"))
    return {
        "min_subgroup": own.get("minSubgroupSize", own["subgroupSize"]),
        "max_subgroup": own.get("maxSubgroupSize", own["subgroupSize"]),
        "max_threads": own["maxComputeWorkGroupInvocations"],
        "max_subgroups": own.get("maxComputeWorkgroupSubgroups", own["maxComputeWorkGroupInvocations"]),
        "workgroup_bytes": own["maxComputeSharedMemorySize"],
        "integer_dot": int(accelerated and "GGML_VK_DISABLE_INTEGER_DOT_PRODUCT" not in os.environ),
    }
