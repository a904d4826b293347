"""ggml graphs for a rig, tensor by tensor. native/harness/graph-rig.h makes them on the device."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

_NEIGHBOUR_VALUES = 1024


@dataclass(frozen=True)
class Tensor:
    shape: Sequence[int]
    memory: str = ""
    """The buffer, which is made on its first use."""
    op: str = "NONE"
    sources: Sequence[int] = ()
    """By their places in the graph. -1 leaves one out."""
    type: str = "f32"
    strides: Sequence[int] = ()
    offset: int = 0
    inside: int = -1
    """The tensor whose memory it has, in place of a buffer."""
    parameters: bytes = b""
    weights: bool = False
    kept: bool = False


class Graph(list[Tensor]):
    def add(self, tensor: Tensor) -> int:
        self.append(tensor)
        return len(self) - 1

    def add_neighbour(self) -> None:
        """In a model a kernel waits for the one ahead, and may overlap it. No fusion takes this one."""
        source = self.add(Tensor([_NEIGHBOUR_VALUES], "neighbour's input"))
        self.add(Tensor([_NEIGHBOUR_VALUES], "neighbour", "SQR", [source]))


class GraphRig:
    """A `NativeRig`."""

    def __init__(self, harness: ModuleType, device: Any, guard_bytes: int) -> None:
        self.buffers = harness.GraphRig(device, guard_bytes)
        self._results: Sequence[str] = ()
        self._checked = self._timed = self._idle = -1

    def build(self, add_call: Callable[[Graph, int], None], results: Sequence[str], kept: Collection[str] = ()) -> None:
        """Makes all buffers anew but the `kept` ones. `add_call` is given which call of a graph it adds."""
        self.buffers.keep_only(set(kept))
        self._add_call, self._results, self._timed = add_call, results, -1
        add_call(graph := Graph(), 0)
        self._checked = self.buffers.add_graph(graph)

    def repeat(self, calls: int) -> None:
        """Makes the graphs that are timed."""
        timed, idle = Graph(), Graph()
        for call in range(calls):
            idle.add_neighbour()
            timed.add_neighbour()
            self._add_call(timed, call)
        self._timed, self._idle = self.buffers.add_graph(timed), self.buffers.add_graph(idle)

    def run(self) -> str:
        return str(self.buffers.run(self._checked, self._results))

    def time(self) -> float:
        return float(self.buffers.time(self._timed))

    def time_neighbours(self) -> float:
        return float(self.buffers.time(self._idle))
