"""Cards by the names that they are sold under."""

import dataclasses
import re
from dataclasses import dataclass
from functools import cache

import yaml

from tuner.support import paths

_BRANDS = re.compile(r"nvidia|geforce|tesla|amd|radeon|instinct|graphics|[gr]tx|rx|ai|pro|[\W_]")
_MEMORY = re.compile(r"\b(\d{1,3}) ?gi?b\s*$")


@dataclass(frozen=True)
class Card:
    name: str
    arch: str
    compute_units: int
    bytes_per_second: float | None
    memory_bytes: int


def named(name: str) -> Card | None:
    """With or without its brand, and its size of memory."""
    if card := every().get(_key(name)):
        return card
    sized = _MEMORY.search(name.lower())
    if sized and (card := every().get(_key(name[: sized.start()]))):
        return dataclasses.replace(card, memory_bytes=int(sized[1]) << 30)
    return None


@cache
def every() -> dict[str, Card]:
    listed = yaml.safe_load((paths.SEARCH_SPACES / "cards" / "cards.yaml").read_bytes())
    return {
        _key(name): Card(name, arch, units, speed * 1e9, memory << 30)
        for name, (arch, units, speed, memory) in listed.items()
    }


def _key(name: str) -> str:
    return _BRANDS.sub("", re.sub(r"\((r|tm)\)", "", name.lower()))
