"""What a compiled kernel needs of the GPU, as its compiler reports it."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Resources:
    registers: int
    shared_bytes: int
    scratch_bytes: int
    """Memory per thread that stands in for registers: spills, and arrays with a run-time index."""
    scalar_registers: int = 0
    accumulators: int = 0
    waves_per_simd: int | None = None
    resident_blocks: int | None = None


def from_ptxas(output: str) -> dict[str, Resources]:
    """Reads `nvcc -Xptxas -v`."""
    kernels = {}
    for section in output.split("Compiling entry function '")[1:]:
        registers, shared, scratch = (
            int(match[1]) if (match := re.search(pattern, section)) else 0
            for pattern in (r"Used (\d+) registers", r"(\d+) bytes smem", r"(\d+) bytes stack frame")
        )
        kernels[section.partition("'")[0]] = Resources(registers, shared, scratch)
    return kernels


def from_clang(output: str) -> dict[str, Resources]:
    """Reads `clang -Rpass-analysis=kernel-resource-usage` for an AMD GPU."""
    kernels = {}
    for section in output.split("Function Name: ")[1:]:
        figures = {name: int(value) for name, value in re.findall(r" {2,}(\w[\w ]*?)(?: \[\S+\])?: (\d+)", section)}
        kernels[section.split()[0]] = Resources(
            registers=figures.get("VGPRs", 0),
            shared_bytes=figures.get("LDS Size", 0),
            scratch_bytes=figures.get("ScratchSize", 0),
            # Older compilers have the shorter name.
            scalar_registers=figures.get("TotalSGPRs", figures.get("SGPRs", 0)),
            accumulators=figures.get("AGPRs", 0),
            waves_per_simd=figures.get("Occupancy"),
        )
    return kernels
