"""Indices as sums of terms, simplified far enough to see which ones are the same for a whole team of lanes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, order=True)
class Term:
    text: str
    bound: int
    """It is below this."""
    width: int
    """Of the tile whose column `c` it depends on. 0 if it does not."""


@dataclass(frozen=True)
class Index:
    constant: int = 0
    terms: tuple[tuple[Term, int], ...] = ()
    """Each with its factor."""

    @classmethod
    def of(cls, text: str, bound: int, width: int) -> Self:
        return cls(0, ((Term(text, bound, width), 1),) if bound > 1 else ())

    @classmethod
    def column(cls, width: int) -> Self:
        return cls.of("c", width, width)

    @property
    def width(self) -> int:
        return max((term.width for term, _ in self.terms), default=0)

    @property
    def bound(self) -> int:
        return self.constant + sum((term.bound - 1) * factor for term, factor in self.terms) + 1

    def __add__(self, other: "Index") -> "Index":
        return _summed(self.constant + other.constant, [*self.terms, *other.terms])

    def __mul__(self, by: int) -> "Index":
        return _summed(self.constant * by, [(term, factor * by) for term, factor in self.terms])

    def split(self, columns: int) -> tuple["Index", "Index"]:
        """Its column and its row, in rows of this length."""
        rows = _summed(self.constant // columns, [(t, f // columns) for t, f in self.terms if f % columns == 0])
        rest = _summed(self.constant % columns, [(t, f) for t, f in self.terms if f % columns])
        if rest.bound <= columns:
            return rest, rows
        shared = _summed(rest.constant, [(term, factor) for term, factor in rest.terms if not term.width])
        own = _summed(0, [(term, factor) for term, factor in rest.terms if term.width])
        step = math.gcd(columns, shared.constant, *(factor for _, factor in shared.terms))
        # Then no tile reaches from one row into the next.
        if own.bound <= step:
            start = Index.of(f"({shared} % {columns} / {step})", columns // step, 0) * step
            return start + own, rows + shared._over(columns)
        return Index.of(f"({rest} % {columns})", columns, rest.width), rows + rest._over(columns)

    def _over(self, columns: int) -> "Index":
        return Index.of(f"({self} / {columns})", (self.bound - 1) // columns + 1, self.width)

    def __str__(self) -> str:
        parts = [term.text if factor == 1 else f"{term.text} * {factor}" for term, factor in self.terms]
        parts += [f"{self.constant}u"] if self.constant or not parts else []
        return parts[0] if len(parts) == 1 and "*" not in parts[0] else f"({' + '.join(parts)})"


def _summed(constant: int, terms: Iterable[tuple[Term, int]]) -> Index:
    factors: dict[Term, int] = {}
    for term, factor in terms:
        factors[term] = factors.get(term, 0) + factor
    return Index(constant, tuple(sorted((term, factor) for term, factor in factors.items() if factor)))
