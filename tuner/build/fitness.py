"""Whether a compiled kernel is worth launching, from its compiler's report."""

from profiler.resources import Resources
from tuner.problem import Problem
from tuner.search.space import Architecture
from tuner.solvers import Kernel


def assess(
    kernel: Kernel, resources: Resources, problem: Problem, architecture: Architecture
) -> tuple[Resources, str | None]:
    """What the kernel needs on this problem, and why it must not reach the device, if it must not."""
    return resources, f"it spills {resources.scratch_bytes} bytes per thread" if resources.scratch_bytes else None
