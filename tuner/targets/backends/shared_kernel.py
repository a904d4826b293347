"""A kernel in a shared library. The worker imports this, so it must stay quick to import."""

import ctypes
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class SharedKernel:
    name: str
    library: Path
    symbol: str
    further_checks: bool = False

    def address(self) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(_loaded(self.library), self.symbol))


@cache
def _loaded(library: Path) -> ctypes.CDLL:
    """Never unloaded: ggml remembers kernels by their address."""
    return ctypes.CDLL(str(library))
