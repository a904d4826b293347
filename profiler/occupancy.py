"""How much of a kernel fits on a GPU at once.

A unit is what a block's waves share: an NVIDIA multiprocessor, a CDNA compute unit or an RDNA workgroup processor.
"""

import dataclasses
import math
from dataclasses import dataclass

from profiler.resources import Resources

MAX_BLOCK_THREADS = 1024
_SIMDS_PER_UNIT = 4


@dataclass(frozen=True)
class Limits:
    waves: int
    """Per SIMD."""
    registers: int
    """Per lane of a SIMD."""
    register_granule: int
    blocks: int
    """Per unit."""
    shared_kb: int
    """Per unit."""
    block_shared_kb: int
    """The most that a block gets without opting in."""
    shared_opt_in: bool = False
    """A kernel may opt in to all that a unit has."""
    shared_granule: int = 1
    reserved_shared_bytes: int = 0
    """What the driver adds to each block."""
    scalar_registers: int = 0
    """Per SIMD, where waves compete for them."""
    blocks_are_barriers: bool = False
    """Then `blocks` does not limit blocks of one wave, which need none."""
    separate_accumulators: bool = False
    """Matrix accumulators have a register file of their own, as large as the other."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if getattr(self, field.name) < (least := 1 if field.default else 0):
                raise ValueError(f"{field.name} must be at least {least}")


def waves_per_simd(kernel: Resources, block_waves: int, limits: Limits) -> int:
    """Occupancy as AMD's compiler defines it, which is a ceiling: it does not round down to whole blocks.

    The compiler knows only the largest block size, and takes the better of that and a single wave.
    """
    in_unit = max(size * _blocks_but_for_registers(kernel, size, limits) for size in (1, block_waves))
    return min(math.ceil(in_unit / _SIMDS_PER_UNIT), _waves_by_registers(kernel, limits))


def resident_blocks(kernel: Resources, block_waves: int, limits: Limits) -> int:
    """How many whole blocks a unit holds. With none, the kernel cannot launch."""
    if kernel.shared_bytes > limits.block_shared_kb * 1024:
        return 0
    by_registers = _waves_by_registers(kernel, limits) * _SIMDS_PER_UNIT // block_waves
    return min(by_registers, _blocks_but_for_registers(kernel, block_waves, limits))


def of_launch(kernel: Resources, block_waves: int, limits: Limits) -> tuple[float, str | None]:
    """The share of a unit's waves that a kernel can fill, and what keeps it from more.

    The kernel is known to have run, so it has opted in to whatever shared memory it took.
    """
    most = limits.waves * _SIMDS_PER_UNIT
    blocks = {
        "block size": _blocks_but_for_registers(dataclasses.replace(kernel, shared_bytes=0), block_waves, limits),
        "registers": _waves_by_registers(kernel, limits) * _SIMDS_PER_UNIT // block_waves,
        "shared memory": _blocks_but_for_registers(kernel, block_waves, limits),
    }
    limiter = min(blocks, key=blocks.__getitem__)
    share = blocks[limiter] * block_waves / most
    return share, limiter if share < 1 else None


def _waves_by_registers(kernel: Resources, limits: Limits) -> int:
    if limits.separate_accumulators or not kernel.accumulators:
        registers = max(kernel.registers, kernel.accumulators, 1)
    else:
        registers = _round_up(kernel.registers, 4) + kernel.accumulators
    waves = min(limits.waves, limits.registers // _round_up(registers, limits.register_granule))
    if limits.scalar_registers and kernel.scalar_registers:
        return min(waves, limits.scalar_registers // kernel.scalar_registers)
    return waves


def _blocks_but_for_registers(kernel: Resources, block_waves: int, limits: Limits) -> int:
    shared = _round_up(kernel.shared_bytes + limits.reserved_shared_bytes, limits.shared_granule)
    blocks = min(limits.waves * _SIMDS_PER_UNIT // block_waves, limits.shared_kb * 1024 // max(shared, 1))
    return blocks if limits.blocks_are_barriers and block_waves == 1 else min(blocks, limits.blocks)


def _round_up(value: int, granule: int) -> int:
    return -(-value // granule) * granule
