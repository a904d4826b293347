"""What a run of small nodes does to one token, read from the text that tuner-nodes-describe.h writes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

# As in tuner-nodes.h.
MOST_ITEMS = 48
_MOST_VALUES, _MOST_TAPS = 1 << 24, 8

INDICES = {"index": "i32", "cell": "i64", "position": "i32"}
INPUTS = ("x", "w", "table", *INDICES)
ACTIVATIONS = ("silu", "sigmoid", "gelu", "tanh", "softplus")
CACHE_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0")
PLAIN, NEOX, SECTIONED, INTERLEAVED = 0, 2, 8, 40

_NUMBER = r"(?:0|[1-9]\d{0,8})"
_ITEM = re.compile(
    rf"([a-z][a-z0-9_]*)((?:\.{_NUMBER}){{2,8}})((?:/{_NUMBER}(?:(?:\.{_NUMBER}){{5}})?)*)(/out)?", re.ASCII
)


@dataclass(frozen=True)
class Operand:
    """A view of an item's values, which are numbered row by row."""

    item: int
    offset: int
    columns: int
    rows: int
    column_stride: int
    row_stride: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.columns, self.rows

    @property
    def end(self) -> int:
        return self.offset + (self.columns - 1) * self.column_stride + (self.rows - 1) * self.row_stride + 1


@dataclass(frozen=True)
class Item:
    op: str
    columns: int
    rows: int
    numbers: tuple[int, ...] = ()
    """An input's strides, or RoPE's rotated values, mode and sections."""
    operands: tuple[Operand, ...] = ()
    kept: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.columns, self.rows

    @property
    def count(self) -> int:
        return self.columns * self.rows

    @property
    def cache_type(self) -> str | None:
        """Of the cache that it writes a row of."""
        return self.op.removeprefix("put_") if self.op.startswith("put_") else None

    @property
    def strides(self) -> tuple[int, int]:
        """In memory."""
        return (self.numbers[0], self.numbers[1]) if self.op == "x" and self.numbers else (1, self.columns)

    @property
    def extent(self) -> int:
        return Operand(0, 0, self.columns, self.rows, *self.strides).end

    def whole(self, index: int) -> Operand:
        return Operand(index, 0, self.columns, self.rows, 1, self.columns)


Program = tuple[Item, ...]


@lru_cache(maxsize=1024)
def parse(text: str) -> Program | None:
    """None unless every item fits its operands, since source is generated from it."""
    items: list[Item] = []
    for part in text.split("+", MOST_ITEMS):
        if len(items) == MOST_ITEMS or not (found := _ITEM.fullmatch(part)):
            return None
        columns, rows, *numbers = map(int, found[2].split(".")[1:])
        views = [list(map(int, operand.split("."))) for operand in found[3].split("/")[1:]]
        if any(view[0] >= len(items) or (len(view) > 1 and items[view[0]].op in INPUTS) for view in views):
            return None
        operands = tuple(Operand(*view) if len(view) > 1 else items[view[0]].whole(view[0]) for view in views)
        items.append(Item(found[1], columns, rows, tuple(numbers), operands, bool(found[4])))
        if not _fits(items[-1], items):
            return None
    return tuple(items) if items[-1].kept else None


def _kind(item: Item) -> str:
    """What it can be to another as an operand."""
    return item.op if item.op in INPUTS else "" if item.cache_type or item.op == "store" else "x"


def _fits(item: Item, items: Sequence[Item]) -> bool:
    sizes = item.count, *(size for one in item.operands for size in (one.columns * one.rows, one.end))
    if not (min(sizes) > 0 and max(*sizes, item.extent) <= _MOST_VALUES if len(item.numbers) != 1 else False):
        return False
    if any(one.end > items[one.item].count for one in item.operands):
        return False
    kinds, shapes = [_kind(items[one.item]) for one in item.operands], [one.shape for one in item.operands]
    if item.op == "rope":
        return _rope_fits(item, kinds, shapes)
    if item.op in INPUTS:
        return not (item.operands or item.kept) and len(item.numbers) in ((0, 2) if item.op == "x" else (0,))
    return not item.numbers and (item.kept or bool(_kind(item))) and _operands_fit(item, kinds, shapes)


def _operands_fit(item: Item, kinds: list[str], shapes: list[tuple[int, int]]) -> bool:
    columns, rows = item.shape
    match item.op, kinds:
        case op, ["x"] if op in ("norm", "scale", *ACTIVATIONS):
            return shapes[0] == item.shape
        case "hadamard", ["x"]:
            return shapes[0] == item.shape and columns in (32, 64, 128, 256, 512)
        case "add" | "mul", ["x", "x" | "w"]:
            return shapes[0] == item.shape and shapes[1][0] in (1, columns) and shapes[1][1] in (1, rows)
        case "copy" | "store", ["x"]:
            return shapes[0][0] * shapes[0][1] == item.count
        case "gather", ["table", "index"]:
            return shapes == [(columns, 1), (1, 1)] and rows == 1
        case "concat", ["x", "x"]:
            return shapes[0][0] + shapes[1][0] == columns and shapes[0][1] == shapes[1][1] == rows
        case "conv", ["x", "w"]:
            return shapes[0] == shapes[1] and (shapes[0][1], 1) == item.shape and shapes[0][0] <= _MOST_TAPS
        case "dot", ["x", "w"]:
            return shapes == [(shapes[0][0], 1), (shapes[0][0], columns)] and rows == 1
        case _, ["x", "cell"] if item.cache_type in CACHE_TYPES:
            return shapes == [(columns, 1), (1, 1)] and rows == 1 and (item.op[4] != "q" or columns % 32 == 0)
    return False


def _rope_fits(item: Item, kinds: list[str], shapes: list[tuple[int, int]]) -> bool:
    if len(item.numbers) < 2 or kinds not in (["x", "position"], ["x", "position", "w"]):
        return False
    rotated, mode, *sections = item.numbers
    several = mode in (SECTIONED, INTERLEAVED) and len(sections) == 4 and sum(sections) > 0
    return (
        (several or (mode in (PLAIN, NEOX) and not sections))
        and 0 < rotated <= item.columns
        and rotated % 2 == item.columns % 2 == 0
        and shapes[:2] == [item.shape, (4 if several else 1, 1)]
        and all(own[0] >= rotated // 2 and own[1] == 1 for own in shapes[2:])
    )


def sources_of(program: Program, index: int) -> list[Item]:
    """The item, and all that it is computed from."""
    found = [index]
    for one in found:
        found += [operand.item for operand in program[one].operands if operand.item not in found]
    return [program[one] for one in dict.fromkeys(found)]
