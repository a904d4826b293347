"""Figures as people read them. What is unknown is blank."""

import math
from collections.abc import Mapping, Sequence

_SIZES_NAMED = 4


def duration(ns: float | None) -> str:
    if ns is None:
        return ""
    factor, unit = next(((f, unit) for f, unit in ((1e9, "s"), (1e6, "ms"), (1e3, "us")) if abs(ns) >= f), (1, "ns"))
    return f"{significant(ns / factor)} {unit}"


def size(count: float | None) -> str:
    if count is None:
        return ""
    factor, unit = next(((f, unit) for f, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count >= f), (1, "B"))
    return f"{significant(count / factor)} {unit}"


def significant(value: float) -> str:
    """At least three digits, and no exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(abs(value))), 0) if value else 0}f}"


def rate(bytes_per_second: float | None) -> str:
    return "" if bytes_per_second is None else f"{significant(bytes_per_second / 1e9)} GB/s"


def percent(share: float | None, digits: int = 0) -> str:
    return "" if share is None else f"{share:.{digits}%}"


def count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def interval(ci: Sequence[float] | None) -> str:
    return "" if ci is None else f"{ci[0]:.3f} to {ci[1]:.3f}" if ci[1] < 1000 else "unbounded"


def extent(sizes: Sequence[int | None] | None) -> str:
    """Of a grid or a block, without the ones at its end."""
    return "x".join(str(each) for each in sizes or () if each).removesuffix("x1").removesuffix("x1")


def config(values: Mapping[str, int]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def attribution(saved_ns: int, category: str, its_saved_ns: int) -> str:
    whole, part = f"{'gain' if saved_ns > 0 else 'loss'} of {duration(abs(saved_ns))}", duration(abs(its_saved_ns))
    return f"The {whole} comes most from {category}, which takes {part} {'less' if saved_ns > 0 else 'more'}."


def steps(batches: Sequence[Mapping[str, int]]) -> str:
    """The end of a sentence about a phase. `batches` are by their time."""
    sizes = [f"{tokens:,}" for tokens in sorted(batch["tokens"] for batch in batches[:_SIZES_NAMED])]
    if not sizes:
        return ""
    more = " and other numbers of" if len(batches) > _SIZES_NAMED else ""
    return f", in steps of {', '.join(sizes)}{more} token{'s' if sizes != ['1'] else ''}"


def at_stake(found: Mapping[str, int]) -> str:
    if found["at_stake_ns"] == found["ns"]:
        return f"{duration(found['ns'])} at stake"
    return f"{duration(found['at_stake_ns'])} of its {duration(found['ns'])} at stake"
