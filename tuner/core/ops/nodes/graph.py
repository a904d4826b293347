"""A program as the ggml nodes that a model has, so that stock runs and fuses them as it does there."""

from dataclasses import dataclass
from typing import Any

from tuner.core.graph import Graph, Tensor
from tuner.core.ops.nodes import reference
from tuner.core.ops.nodes.program import ACTIVATIONS, INDICES, Item, Operand, Program

_OPS = {
    "norm": "RMS_NORM",
    "copy": "CONT",
    "conv": "SSM_CONV",
    "gather": "GET_ROWS",
    "dot": "MUL_MAT",
    "hadamard": "MUL_MAT",
}
_AS_THEY_ARE = "w", "table", *INDICES
_FLOAT = 4
SPARE_ROWS = 2
"""Of a cache, which must stay as they are."""


def memory_of(index: int) -> str:
    return f"item {index}"


def matrix_of(item: Item) -> str:
    return f"Hadamard matrix {item.columns}"


def token_stride(item: Item) -> int:
    """In floats."""
    whole_rows = max(item.strides[1], 1)
    return -(-item.extent // whole_rows) * whole_rows


@dataclass(frozen=True)
class Call:
    program: Program
    tokens: int

    def add_to(self, graph: Graph, call: int) -> None:
        made: dict[tuple[Operand, bool], int] = {}
        wanted = [self._operands(index) for index in range(len(self.program))]
        for index, item in enumerate(self.program):
            sources = [made[operand] for operand in wanted[index]]
            own = self._node(graph, index, sources) if item.operands else graph.add(self._input(index))
            # A model has the views of a node right behind it.
            for view, flat in dict.fromkeys(one for operands in wanted for one in operands if one[0].item == index):
                same = item.op in _AS_THEY_ARE or (view == item.whole(index) and flat == self._is_flat(index))
                made[view, flat] = own if same else graph.add(self._view(own, view, flat))
        # The hook learns the number of tokens from the next matmul. This one has no rows, and is never launched.
        sources = [graph.add(Tensor([1, rows], "tokens")) for rows in (self.tokens, 0)]
        graph.add(Tensor([0, self.tokens], "tokens", "MUL_MAT", sources[::-1]))

    def _is_flat(self, index: int) -> bool:
        """Whether it has its one row for each token as [token][column], and not as [token][1][column]."""
        item = self.program[index]
        if item.rows > 1 or item.op in ("rope", "conv"):
            return False
        # Upstream fuses a convolution with these only if no view lies in between.
        source = item.operands[0].item if item.op in (*ACTIVATIONS, "add") else None
        return source is None or self.program[source].shape != item.shape or self._is_flat(source)

    def _operands(self, index: int) -> list[tuple[Operand, bool]]:
        item = self.program[index]
        return [
            (one, one.rows == 1 and (self._is_flat(index) or item.op in ("copy", "store"))) for one in item.operands
        ]

    def _shaped(self, shape: tuple[int, int], flat: bool, strides: tuple[int, int, int]) -> dict[str, Any]:
        kept = (0, 2) if flat else (0, 1, 2)
        return {"shape": [(*shape, self.tokens)[at] for at in kept], "strides": [_FLOAT * strides[at] for at in kept]}

    def _input(self, index: int) -> Tensor:
        item, memory = self.program[index], memory_of(index)
        if item.op in INDICES:
            return Tensor([item.columns * self.tokens], memory, type=INDICES[item.op])
        if item.op == "w":
            return Tensor(item.shape, memory, weights=True)
        return Tensor(memory=memory, **self._shaped(item.shape, item.rows == 1, (*item.strides, token_stride(item))))

    def _view(self, node: int, view: Operand, flat: bool) -> Tensor:
        item = self.program[view.item]
        within = (view.column_stride, view.row_stride) if item.operands else item.strides
        layout = self._shaped(view.shape, flat, (*within, token_stride(item)))
        return Tensor(op="VIEW", sources=[node], offset=_FLOAT * view.offset, inside=node, **layout)

    def _node(self, graph: Graph, index: int, sources: list[int]) -> int:
        item, memory = self.program[index], memory_of(index)
        shape = [item.columns, self.tokens] if self._is_flat(index) else [*item.shape, self.tokens]
        if kind := item.cache_type:
            cache = graph.add(Tensor(shape := [item.columns, self.tokens + SPARE_ROWS], memory, type=kind))
            return graph.add(Tensor(shape, op="SET_ROWS", sources=[*sources, cache], type=kind, inside=cache))
        if item.op == "store":
            cache = graph.add(Tensor(shape, memory))
            return graph.add(Tensor(shape, op="CPY", sources=[*sources, cache], inside=cache))
        if item.op == "hadamard":
            sources = [*sources, graph.add(Tensor([item.columns] * 2, matrix_of(item)))]
        op, parameters = _OPS.get(item.op, item.op.upper()), reference.parameters(item)
        ordered = sources[::-1] if op == "MUL_MAT" else sources
        return graph.add(Tensor(shape, memory, op, ordered, parameters=parameters, kept=item.kept))
