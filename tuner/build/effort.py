"""How much of a llama.cpp build is done. A few dozen of its GPU files take most of the time."""

import re
from collections.abc import Iterable

_STEP = re.compile(r"\[\d+/\d+\] (.*)")
# Seconds on one server core, rounded from a CUDA build. Only their proportions count, and the first that fits.
_COSTS = {
    r"^Building .*tuner-part-.*ncols2_1\.": 45,
    r"^Building .*tuner-part-": 11,
    r"^Building .*fattn-tile-instance-dkq(256|320|512|576)": 200,
    r"^Building .*fattn-(tile|mma-f16)-instance": 80,
    r"^Building .*(mmq-instance|\bmmv[qf]\.cu)": 70,
    r"^Building .*(\b(binbcast|argsort|ssm-scan|unary|sum|mmq|mmq-few|top-k)\.cu|httplib\.cpp)": 35,
    r"^Building .*(mmf|fattn-vec)-instance": 16,
    r"^Building .*\.cu\b": 8,
    r"^Building ": 5,
    r"": 0.2,
}


class Effort:
    def __init__(self, planned: Iterable[str]) -> None:
        """From the lines that Ninja prints in a dry run."""
        self._left = {step[1]: _cost(step[1]) for line in planned if (step := _STEP.match(line))}
        self._whole = sum(self._left.values())

    def after(self, line: str) -> float | None:
        """The share that is done, if the build's line says that one of the planned steps is."""
        if not (step := _STEP.match(line)) or self._left.pop(step[1].rstrip(), None) is None:
            return None
        return 1 - sum(self._left.values()) / self._whole


def _cost(step: str) -> float:
    return next(cost for pattern, cost in _COSTS.items() if re.search(pattern, step))
