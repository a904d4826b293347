"""A model, as far as an op needs to know it to say what will be dispatched."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Weights:
    """A tensor that a step multiplies, of a type that can be tuned."""

    name: str
    type: str
    shape: tuple[int, ...]
    experts: int
    experts_used: int
    gives_logits: bool


@dataclass(frozen=True)
class Heads:
    """One layer's attention, under the user's flags."""

    cache: str
    """The name of its keys."""
    key_type: str
    value_type: str
    size: int
    count: int
    kv_count: int
    sinks: bool


@dataclass(frozen=True)
class ModelOutline:
    architecture: str
    tensor_names: Collection[str]
    weights: Sequence[Weights]
    heads: Sequence[Heads] = ()
    sequences: int = 1
    """Among which the step's tokens are shared out."""
