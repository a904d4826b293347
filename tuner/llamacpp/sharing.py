"""The llama.cpp flags that choose GPUs, and share a model's layers out among them."""

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tuner.support.errors import InputError

_DEVICES, _SHARES, _MAIN, _MODE = FLAGS = "--device", "--tensor-split", "--main-gpu", "--split-mode"
_MOST_DEVICES = 16


@dataclass(frozen=True)
class Sharing:
    names: tuple[str, ...] = ()
    """As ggml has them, like CUDA1."""
    shares: tuple[float, ...] = ()
    main: int | None = None
    mode: str | None = None

    def with_flag(self, names: Sequence[str], value: str) -> Self:
        """`names` are those of one of FLAGS."""
        if _DEVICES in names:
            return dataclasses.replace(self, names=tuple(value.split(",")))
        if _SHARES in names:
            return dataclasses.replace(self, shares=shares_in(value))
        if _MAIN in names:
            if not re.fullmatch(r"-?[0-9]{1,9}", value):
                raise InputError(f"llama.cpp's -mg takes as its value a whole number, not {value!r}.")
            return dataclasses.replace(self, main=int(value))
        if value not in ("none", "layer"):
            raise InputError(
                f"With -sm {value} a GPU sees slices of the matrices, and those run stock. Use -sm layer or -sm none."
            )
        return dataclasses.replace(self, mode=value)

    @property
    def on_the_cpu(self) -> bool:
        return self.names == ("none",) or (self.mode == "none" and (self.main or 0) < 0)

    @property
    def names_devices(self) -> bool:
        """By name, place or share."""
        return bool(self.names or (self.main is not None if self.mode == "none" else self.shares))

    def among(self, names: Sequence[str]) -> tuple[list[str], tuple[float, ...]]:
        """Those of these devices that get layers, with their shares. Without shares, llama.cpp goes by free memory."""
        if self.mode == "none":
            if (self.main or 0) >= len(names):
                raise InputError(f"There is no -mg {self.main} among {', '.join(names)}.")
            return [names[self.main or 0]], ()
        used = {name: share for name, share in zip(names, self.shares, strict=False) if share}
        return list(used or names), tuple(used.values())


def shares_in(text: str) -> tuple[float, ...]:
    try:
        shares = tuple(map(float, re.split(r"[,/]+", text.rstrip(",/"))))
    except ValueError:
        shares = ()
    if not 0 < len(shares) <= _MOST_DEVICES or not all(0 <= share < math.inf for share in shares):
        raise InputError(f"llama.cpp's -ts takes up to {_MOST_DEVICES} proportions, like 3,1, not {text!r}.")
    return shares
