"""The statements by which a team computes one tile of some results. What it needs of other tiles, it computes again."""

from dataclasses import dataclass, field

from tuner.core.ops.nodes.program import ACTIVATIONS, INTERLEAVED, PLAIN, Item, Operand, Program
from tuner.targets.solvers.fused.indices import Index

WARP = 32
NUMBERS = {"norm": 1, "scale": 2, "rope": 6}
"""Of the kernel's arguments, for an op's parameters."""
_STORED_AS = {"f32": "float", "f16": "half", "bf16": "nv_bfloat16", "q8_0": "block_q8_0", "q4_0": "block_q4_0"}


class Unfit(Exception):
    """With this tile, the lanes of a team would need different rows of a reduction."""


def first_number(program: Program, index: int) -> int:
    return sum(NUMBERS.get(item.op, 0) for item in program[:index])


@dataclass
class Statements:
    program: Program
    team: int
    width: int
    tiles: int
    early: list[str] = field(default_factory=list)
    """These read only weights, and need not wait for the kernel ahead."""
    late: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    _names: dict[tuple[str, int], str] = field(default_factory=dict)
    _values: dict[tuple[int, Index, Index], str] = field(default_factory=dict)

    def write(self, index: int) -> None:
        item = self.program[index]
        place = Index.of("tile", self.tiles, 0) * self.width + Index.column(self.width)
        value, kind = self._value(index, *place.split(item.columns)), item.cache_type or "f32"
        if kind.startswith("q") and self.width % WARP:
            raise Unfit
        cell = f", *a.at<int64_t>({item.operands[1].item})" if item.cache_type else ""
        put = f"tuner::put(a.at<{_STORED_AS[kind]}>({index}{cell}), {place}, {value}, live);"
        self.writes.append(f"T::once_each<{self.width}>([&](unsigned c, int i) {{ {put} }});")

    def _named(self, expression: str, width: int, early: bool = False) -> str:
        """How to refer to its value: one for each of the lane's columns or, without a width, one for the team."""
        if (expression, width) not in self._names:
            name = f"v{len(self._names)}"
            each = f"T::each<{width}>([&](unsigned c, int i) {{ return {expression}; }})"
            (self.early if early else self.late).append(f"const auto {name} = {each if width else expression};")
            self._names[expression, width] = f"{name}[i]" if width else name
        return self._names[expression, width]

    def _read(self, view: Operand, column: Index, row: Index) -> str:
        """A view with one column, or one row, is repeated."""
        column, row = column if view.columns > 1 else Index(), row if view.rows > 1 else Index()
        source = self.program[view.item]
        if view == source.whole(view.item):
            return self._value(view.item, column, row)
        place = Index(view.offset) + column * view.column_stride + row * view.row_stride
        return self._value(view.item, *place.split(source.columns))

    def _value(self, index: int, column: Index, row: Index) -> str:
        if (index, column, row) not in self._values:
            early, width = self.program[index].op == "w", max(column.width, row.width)
            self._values[index, column, row] = self._named(self._expression(index, column, row), width, early)
        return self._values[index, column, row]

    def _expression(self, index: int, column: Index, row: Index) -> str:
        item = self.program[index]
        views, number = item.operands, first_number(self.program, index)
        match item.op:
            case "x" | "w":
                return f"a.at({index})[{column * item.strides[0] + row * item.strides[1]}]"
            case "gather":
                return f"a.at({views[0].item}, *a.at<int>({views[1].item}))[{column}]"
            case "add" | "mul":
                return f" {'+' if item.op == 'add' else '*'} ".join(self._read(view, column, row) for view in views)
            case "scale":
                return f"{self._read(views[0], column, row)} * a.number[{number}] + a.number[{number + 1}]"
            case op if op in ACTIVATIONS:
                return f"{'tanhf' if op == 'tanh' else f'tuner::{op}'}({self._read(views[0], column, row)})"
            case "norm":
                squares = self._sum_of_products(views[0], row, views[0], row)
                factor = self._named(f"rsqrtf({squares} / {item.columns} + a.number[{number}])", 0)
                return f"{self._read(views[0], column, row)} * {factor}"
            case "dot":
                return self._sum_of_products(views[0], Index(), views[1], column)
            case "conv":
                taps = (Index(tap) for tap in range(views[0].columns))
                return " + ".join(" * ".join(self._read(view, tap, column) for view in views) for tap in taps)
            case "concat":
                return self._concatenated(views[0], views[1], column, row)
            case "hadamard":
                if self.team != WARP or row.width or column != Index.column(item.columns):
                    raise Unfit
                whole = self._named(self._read(views[0], column, row), item.columns).removesuffix("[i]")
                return f"{self._named(f'tuner::hadamard({whole})', 0)}[i]"
            case "rope":
                return self._rotated(item, number, column, row)
        return self._read(views[0], *(column + row * item.columns).split(views[0].columns))

    def _sum_of_products(self, one: Operand, its_row: Index, other: Operand, other_row: Index) -> str:
        if its_row.width or other_row.width:
            raise Unfit
        column = Index.column(one.columns)
        product = f"{self._read(one, column, its_row)} * {self._read(other, column, other_row)}"
        return self._named(f"T::sum<{one.columns}>([&](unsigned c, int i) {{ return {product}; }})", 0)

    def _concatenated(self, left: Operand, right: Operand, column: Index, row: Index) -> str:
        edge = left.columns
        if column.bound <= edge:
            return self._read(left, column, row)
        if column.constant >= edge:
            return self._read(right, column + Index(-edge), row)
        before = self._read(left, Index.of(f"min({column}, {edge - 1}u)", edge, column.width), row)
        behind = self._read(right, Index.of(f"(max({column}, {edge}u) - {edge})", right.columns, column.width), row)
        return f"{column} < {edge} ? {before} : {behind}"

    def _rotated(self, item: Item, number: int, column: Index, row: Index) -> str:
        rotated, mode, *sections = item.numbers
        source, positions, *divisors = item.operands
        half, width = rotated // 2, column.width
        # Columns behind the rotated ones compute a rotation too, which is not used.
        pair = Index.of(f"({column} / 2 % {half})" if mode == PLAIN else f"({column} % {half})", half, width)
        partner = f"({column} ^ 1)" if mode == PLAIN else f"(({column} + {half}) % {rotated})"
        leads = f"{column} % 2 == 0" if mode == PLAIN else f"{column} < {half}"
        own, other = self._read(source, column, row), self._read(source, Index.of(partner, item.columns, width), row)
        which = f"tuner::rotation::section<{', '.join(map(str, [int(mode == INTERLEAVED), *sections]))}>({pair})"
        position = f"a.at<int>({positions.item})[{f'{which} * gridDim.y' if sections else 0}]"
        divisor = self._read(divisors[0], pair, Index()) if divisors else "1.0f"
        operands = own, f"{leads} ? -{other} : {other}", position, pair, divisor, f"a.number + {number}"
        turned = f"tuner::rotation::of({', '.join(map(str, operands))})"
        return turned if rotated == item.columns else f"{column} < {rotated} ? {turned} : {own}"
