"""A tensor of a stand-in, and what it is filled with."""

from dataclasses import dataclass

from gguf import GGMLQuantizationType as Type


@dataclass(frozen=True)
class Noise:
    deviation: float
    residual: bool = False
    """It gives what a layer adds to the residual stream, so it is turned down."""


@dataclass(frozen=True)
class Fixed:
    values: float | tuple[float, ...] = 1.0


@dataclass(frozen=True)
class Router:
    """A row for each expert."""


@dataclass(frozen=True)
class Part:
    name: str
    shape: tuple[int, ...]
    """With k first."""
    fill: Noise | Fixed | Router
    kind: Type = Type.F32


def norm(name: str, size: int, gain: float = 1.0) -> Part:
    return Part(f"{name}.weight", (size,), Fixed(gain))
