import subprocess

from emulated.vulkan import lavapipe

from tuner.targets.backends import vulkan_probe
from tuner.targets.backends.registry import BACKENDS


def test_the_probes_layouts_are_the_headers(tmp_path):
    lines = ["#include <vulkan/vulkan.hpp>"]
    for name, one in vulkan_probe.PROPERTIES.items():
        lines.append(
            f"static_assert(int(vk::{name[2:]}::structureType) == {one.struct_type} && sizeof({name}) <= 1024);"
        )
        lines += [f"static_assert(offsetof({name}, {field}) == {at});" for field, (at, _) in one.fields.items()]
    (source := tmp_path / "layouts.cpp").write_text("\n".join(lines))
    subprocess.run(["c++", "-std=c++17", "-fsyntax-only", f"-I{lavapipe.REAL}/include", source], check=True)
    [device] = BACKENDS["vulkan"].devices()
    assert device.software and device.memory_bytes > 1 << 30 and device.facts["max_threads"] == 1024
