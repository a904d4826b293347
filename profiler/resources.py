"""What a compiled kernel needs of the GPU, as its compiler reports it."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Resources:
    registers: int
    shared_bytes: int
    scratch_bytes: int
    """Memory per thread that stands in for registers: spills, and arrays with a run-time index."""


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
