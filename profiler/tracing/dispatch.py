"""One row of a trace. Tuples, since a trace has millions."""

import functools
from typing import NamedTuple

import pycxxfilt


class Launch(NamedTuple):
    """None is what the tracer cannot tell."""

    kind: str
    """kernel, copy or set."""
    name: str
    grid_x: int | None
    """In blocks."""
    grid_y: int | None
    grid_z: int | None
    block_x: int | None
    block_y: int | None
    block_z: int | None
    registers: int | None
    shared_bytes: int | None
    scratch_bytes: int | None
    device: int | str | None
    stream: int | str | None


class Counters(NamedTuple):
    dram_bytes: int | None = None
    cache_hit_rate: float | None = None
    """Of L2. This and the next two are fractions."""
    achieved_occupancy: float | None = None
    stall_memory: float | None = None


class Dispatch(NamedTuple):
    launch: Launch
    start_ns: int
    """The native tracers use the clock of time.perf_counter_ns."""
    end_ns: int
    counters: Counters | None = None


@functools.lru_cache(maxsize=4096)
def demangled(name: str) -> str:
    try:
        # A plain name like `f` would be read as a type.
        return (name.startswith(("_Z", "?")) and pycxxfilt.demangle(name.removesuffix(".kd"))) or name
    except ValueError:
        return name
