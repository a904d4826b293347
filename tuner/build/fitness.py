"""Whether a compiled kernel is worth launching, from its compiler's report."""

import dataclasses

from profiler import occupancy
from profiler.resources import Resources
from tuner.core.problem import Problem
from tuner.llamacpp.source.tree import Tree
from tuner.targets.solvers.solver import Kernel
from tuner.targets.spaces.space import Architecture


def assess(
    kernel: Kernel, resources: Resources, problem: Problem, architecture: Architecture, tree: Tree
) -> tuple[Resources, str | None]:
    """What the kernel needs on this problem, and why it must not reach the device, if it must not."""
    spills = resources.scratch_bytes > kernel.solver.may_spill_bytes
    unfit = f"it spills {resources.scratch_bytes} bytes per thread" if spills else None
    if not (block := kernel.solver.block_needs(kernel, problem, tree, architecture.warp_size)):
        return resources, unfit

    waves, shared, limits = block.waves, resources.shared_bytes + block.shared_bytes, architecture.limits
    needs = dataclasses.replace(resources, shared_bytes=shared, waves_per_simd=None)
    if (threads := waves * architecture.warp_size) > occupancy.MAX_BLOCK_THREADS:
        return needs, f"it cannot launch: {threads} threads are more than a block can have"
    if not limits:
        return needs, unfit
    if block.opts_in and limits.shared_opt_in:
        limits = dataclasses.replace(limits, block_shared_kb=limits.shared_kb)
    needs = dataclasses.replace(
        needs,
        waves_per_simd=occupancy.waves_per_simd(needs, waves, limits),
        resident_blocks=occupancy.resident_blocks(needs, waves, limits),
    )
    if not needs.resident_blocks:
        size = f"{threads} threads with {needs.registers} registers each and {shared} bytes of shared memory"
        return needs, f"it cannot launch: a block of {size} does not fit"
    return needs, unfit
