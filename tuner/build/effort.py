"""How much of a llama.cpp build is done. A few dozen of its GPU files take most of the time."""

import re
from collections.abc import Iterable

_STEP = re.compile(r"\[\d+/\d+\] (.*)")
# Seconds on one server core, rounded from a CUDA build. Only their proportions count, and the first that fits.
_COSTS = {
    r"^Building .*tuner-part-.*ncols2_1\.": 30,
    r"^Building .*(tuner-part-|mmf-instance|fattn-vec-instance|ncols2_(16|32)\.)": 10,
    r"^Building .*ncols2_1\.": 100,
    r"^Building .*(mmq-instance|\b(mmv[qf]|argsort|binbcast|fattn)\.cu)": 43,
    r"^Building .*(fattn-mma-f16-instance|\b(arg|httplib)\.cpp)": 35,
    r"^Building .*fattn-tile-instance": 23,
    r"^Building .*\b(ggml-cuda|mmq|mmq-few|ssm-scan|mean|sum|cumsum|top-k|lightning-indexer|getrows)\.cu": 16,
    r"^Building .*ggml/src/.*\.c(pp)?\.o": 3,
    r"^Building .* src/": 4,
    r"^Building .* tools/": 7,
    r"^Building ": 5.5,
    r"": 0.1,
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
