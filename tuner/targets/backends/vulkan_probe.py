"""A script that asks Vulkan's loader for its devices, and prints JSON. A driver that crashes takes only it down.

The structs' layouts are those of vulkan_core.h on a 64-bit machine.
"""

import ctypes
import json
import struct
import sys
from typing import Any, NamedTuple

_VULKAN_1_2 = 1 << 22 | 2 << 12
_MOST = 1024


class Properties(NamedTuple):
    struct_type: int
    extension: str
    """Empty for Vulkan 1.2's own."""
    fields: dict[str, tuple[int, str]]


PROPERTIES = {
    "VkPhysicalDeviceProperties2": Properties(
        1000059001,
        "",
        {
            "properties.apiVersion": (16, "I"),
            "properties.vendorID": (24, "I"),
            "properties.deviceType": (32, "I"),
            "properties.deviceName": (36, "256s"),
            "properties.limits.maxComputeSharedMemorySize": (528, "I"),
            "properties.limits.maxComputeWorkGroupInvocations": (544, "I"),
        },
    ),
    "VkPhysicalDeviceVulkan11Properties": Properties(50, "", {"deviceUUID": (16, "16s"), "subgroupSize": (64, "I")}),
    "VkPhysicalDeviceDriverProperties": Properties(
        1000196000, "", {"driverID": (16, "I"), "driverName": (20, "256s"), "driverInfo": (276, "256s")}
    ),
    "VkPhysicalDeviceSubgroupSizeControlProperties": Properties(
        1000225000,
        "VK_EXT_subgroup_size_control",
        {"minSubgroupSize": (16, "I"), "maxSubgroupSize": (20, "I"), "maxComputeWorkgroupSubgroups": (24, "I")},
    ),
    "VkPhysicalDeviceShaderIntegerDotProductProperties": Properties(
        1000280001,
        "VK_KHR_shader_integer_dot_product",
        {
            "integerDotProduct4x8BitPackedSignedAccelerated": (32, "I"),
            "integerDotProduct4x8BitPackedMixedSignednessAccelerated": (36, "I"),
        },
    ),
    "VkPhysicalDeviceShaderCorePropertiesAMD": Properties(
        1000185000, "VK_AMD_shader_core_properties", {"wavefrontsPerSimd": (32, "I")}
    ),
    "VkPhysicalDeviceShaderCoreProperties2AMD": Properties(
        1000227000, "VK_AMD_shader_core_properties2", {"activeComputeUnitCount": (20, "I")}
    ),
    "VkPhysicalDeviceShaderSMBuiltinsPropertiesNV": Properties(
        1000154001, "VK_NV_shader_sm_builtins", {"shaderSMCount": (16, "I")}
    ),
    "VkPhysicalDevicePCIBusInfoPropertiesEXT": Properties(
        1000212000, "VK_EXT_pci_bus_info", {"pciDomain": (16, "I"), "pciBus": (20, "I"), "pciDevice": (24, "I")}
    ),
}


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


def _extensions(loader: ctypes.CDLL, device: ctypes.c_void_p) -> list[str]:
    count, raw = ctypes.c_uint32(_MOST), ctypes.create_string_buffer(260 * _MOST)
    loader.vkEnumerateDeviceExtensionProperties(device, None, ctypes.byref(count), raw)
    return [_text(name) for name, _ in struct.iter_unpack("256sI", raw.raw[: 260 * count.value])]


def _memory(loader: ctypes.CDLL, device: ctypes.c_void_p) -> int:
    """The largest heap that is the device's own."""
    loader.vkGetPhysicalDeviceMemoryProperties(device, raw := ctypes.create_string_buffer(520))
    heaps = list(struct.iter_unpack("QI4x", raw.raw[264:]))[: struct.unpack_from("I", raw, 260)[0]]
    return max((size for size, flags in heaps if flags & 1), default=0)


def _described(loader: ctypes.CDLL, device: ctypes.c_void_p) -> dict[str, Any]:
    extensions = _extensions(loader, device)
    asked = [one for one in PROPERTIES.values() if one.extension in ("", *extensions)]
    chain = [ctypes.create_string_buffer(_MOST) for _ in asked]
    for one, raw, following in zip(asked, chain, [*map(ctypes.addressof, chain[1:]), 0], strict=True):
        struct.pack_into("IP", raw, 0, one.struct_type, following)
    loader.vkGetPhysicalDeviceProperties2(device, chain[0])
    found = {
        name.rpartition(".")[2]: struct.unpack_from(form, raw, at)[0]
        for one, raw in zip(asked, chain, strict=True)
        for name, (at, form) in one.fields.items()
    }
    texts = {name: _text(found[name]) for name in ("deviceName", "driverName", "driverInfo")}
    rest = {"deviceUUID": found["deviceUUID"].hex(), "extensions": extensions, "memory": _memory(loader, device)}
    return found | texts | rest | {"new_enough": found["apiVersion"] >= _VULKAN_1_2}


def main() -> dict[str, Any]:
    try:
        loader = ctypes.CDLL("vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1")
    except OSError:
        return {"fault": "is not installed"}
    application = ctypes.create_string_buffer(struct.pack("IPPIPII", 0, 0, 0, 0, 0, 0, _VULKAN_1_2))
    info, instance = struct.pack("IPIPIPIP", 1, 0, 0, ctypes.addressof(application), 0, 0, 0, 0), ctypes.c_void_p()
    if error := loader.vkCreateInstance(info, None, ctypes.byref(instance)):
        return {"fault": f"finds no driver (error {error})"}
    count, handles = ctypes.c_uint32(_MOST), (ctypes.c_void_p * _MOST)()
    if error := loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles):
        return {"fault": f"lists no device (error {error})"}
    return {"fault": "", "devices": [_described(loader, ctypes.c_void_p(one)) for one in handles[: count.value]]}


if __name__ == "__main__":
    print(f"\n{json.dumps(main())}", flush=True)
