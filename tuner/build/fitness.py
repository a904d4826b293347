"""Whether a compiled kernel is worth launching, from its compiler's report."""

import dataclasses
import math

import gguf

from profiler import occupancy
from profiler.resources import Resources
from tuner.problem import Problem
from tuner.search.space import Architecture
from tuner.solvers import MMQ, MMVQ, Kernel

# A q8_1 block.
_INPUT_BLOCK_VALUES, _INPUT_BLOCK_BYTES = 32, 36
# A type that the gguf package does not know counts with the largest size, which can only round up.
_BLOCK_SIZES = {kind.name: size for kind, (size, _) in gguf.GGML_QUANT_SIZES.items()}


def assess(
    kernel: Kernel, resources: Resources, problem: Problem, architecture: Architecture
) -> tuple[Resources, str | None]:
    """What the kernel needs on this problem, and why it must not reach the device, if it must not."""
    unfit = f"it spills {resources.scratch_bytes} bytes per thread" if resources.scratch_bytes else None
    if kernel.solver not in (MMVQ, MMQ):
        return resources, unfit

    waves, limits = dict(kernel.config)["nwarps"], architecture.limits
    shared = resources.shared_bytes + (_dynamic_shared_bytes(kernel, problem) if kernel.solver is MMVQ else 0)
    needs = dataclasses.replace(resources, shared_bytes=shared, waves_per_simd=None)
    if (threads := waves * architecture.warp_size) > occupancy.MAX_BLOCK_THREADS:
        return needs, f"it cannot launch: {threads} threads are more than a block can have"
    if not limits:
        return needs, unfit
    needs = dataclasses.replace(
        needs,
        waves_per_simd=occupancy.waves_per_simd(needs, waves, limits),
        resident_blocks=occupancy.resident_blocks(needs, waves, limits),
    )
    if not needs.resident_blocks:
        block = f"{threads} threads with {needs.registers} registers each and {shared} bytes of shared memory"
        return needs, f"it cannot launch: a block of {block} does not fit"
    return needs, unfit


def _dynamic_shared_bytes(kernel: Kernel, problem: Problem) -> int:
    """What the launch asks for, which no compiler sees. It mirrors shared_input_bytes in tuner-mmvq.cuh."""
    config, block_size = dict(kernel.config), _BLOCK_SIZES.get(problem.type.upper(), gguf.QK_K)
    values = math.ceil(problem.k / block_size / config["split_k"]) * block_size * (kernel.trait("columns") or 1)
    return config["inline_quantize"] * values // _INPUT_BLOCK_VALUES * _INPUT_BLOCK_BYTES
