"""Text for the public: without the folders and the serial numbers that tell whose machine it is from."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_HIDDEN = "..."
# A folder's name may have spaces, so this would rather take in some words between two paths than leave part of one.
_FOLDERS = re.compile(r'(?:(?<![\w.])|(?<=-[IL]))(?:[A-Za-z]:)?[\\/]+(?:[^\\/\n"]*[^\\/\s"=,;][\\/]+)+')
_SYSTEM = re.compile(r"(?i)/(usr|opt|lib|dev|sys|proc)/[\w./+-]*|[a-z]:[\\/]+(Program Files|Windows)[\w .()\\/+-]*")
_SERIAL = re.compile(r"\b(GPU|MIG)-[0-9a-f-]{16,}")


def text(given: str) -> str:
    """Of a path, only the last name stays, unless it lies among the system's programs."""
    for root in (Path.cwd(), Path.home()):
        if root.name:
            spelled = r"[\\/]+".join(map(re.escape, re.split(r"[\\/]", str(root))))
            given = re.sub(rf"{spelled}(?![\w-])", f"/{_HIDDEN}", given, flags=re.IGNORECASE)
    shortened = _FOLDERS.sub(lambda found: found[0] if _SYSTEM.fullmatch(found[0]) else f"{_HIDDEN}/", given)
    return _SERIAL.sub(rf"\1-{_HIDDEN}", shortened.replace(f"/{_HIDDEN}", _HIDDEN))


def value(given: Any) -> Any:
    """Every text in what is to become JSON."""
    if isinstance(given, Mapping):
        return {name: value(item) for name, item in given.items()}
    if isinstance(given, list | tuple):
        return list(map(value, given))
    return text(given) if isinstance(given, str) else given
