"""Lengths of time, as people type them."""

import re

from tuner.errors import InputError

_PART = r"(\d+(?:\.\d+)?)\s*(?:(d)(?:ays?)?|(h)(?:ours?|rs?)?|(m)(?:in(?:ute)?s?)?|(s)(?:ec(?:ond)?s?)?)\s*"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def seconds(text: str) -> float:
    plain = text.strip().lower()
    total = sum(float(number) * _SECONDS["".join(unit)] for number, *unit in re.findall(_PART, plain))
    if not re.fullmatch(f"(?:{_PART})+", plain) or total <= 0:
        raise InputError(f"{text!r} is not a length of time. Write it like 90s, 20m, 8h or 1h30m.")
    return total
