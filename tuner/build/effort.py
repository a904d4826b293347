"""How much of a llama.cpp build's time has passed. A few dozen of its GPU files take most of it."""

import heapq
import itertools
import re
from collections.abc import Iterable

import numpy as np

_STEP = re.compile(r"\[\d+/\d+\] (.*)")
# Seconds on one server core, rounded from a CUDA build. Only their proportions count, and the first that fits.
_COSTS = {
    r"^Building .*tuner-absent-": 5,
    r"^Building .*tuner-part-.*ncols2_1\.": 30,
    r"^Building .*(tuner-part-|mmf-instance|fattn-vec-instance|ncols2_(16|32)\.)": 10,
    r"^Building .*(ncols2_1\.|mmq-instance-nvfp4)": 100,
    r"^Building .*(mmq-instance-(q[2456]_k|mxfp4)|\bmmvq\.cu)": 55,
    r"^Building .*(mmq-instance|fattn-mma-f16-instance|\b(mmvf|argsort|binbcast|fattn)\.cu)": 37,
    r"^Building .*(fattn-tile-instance-dkq(128|256|512)|\b(arg|httplib)\.cpp)": 33,
    r"^Building .*(fattn-tile-instance|mtmd-model)": 19,
    r"^Building .*\b(ggml-cuda|mmq|mmq-few|ssm-scan|mean|sum|cumsum|top-k|lightning-indexer|getrows)\.cu": 16,
    r"^Building .*\b(ops|llama-model|llama-model-loader|chat|server-(context|models|tools)|llama-bench)\.cpp": 13,
    r"^Building .*\b(main|build-info|ngram-\w+|subproc|log|trie|llguidance|file-lock|fit-params)\.cpp": 1,
    r"^Building .*ggml/src/.*\.c(pp)?\.o": 2.5,
    r"^Building .* src/": 3.7,
    r"^Building .* tools/": 6,
    r"^Building ": 5.5,
    r"": 0.1,
}


class Effort:
    def __init__(self, planned: Iterable[str], cores: int) -> None:
        """From the lines that Ninja prints in a dry run."""
        self._left = {step[1]: _cost(step[1]) for line in planned if (step := _STEP.match(line))}
        # Only finished steps are reported. Playing the build through shows how much is under way beside them.
        free, ends = [0.0] * cores, [(0.0, 0.0)]
        for cost in self._left.values():
            ends.append((free[0] + cost, cost))
            heapq.heapreplace(free, free[0] + cost)
        times, costs = zip(*sorted(ends), strict=True)
        self._times, self._finished = times, list(itertools.accumulate(costs))

    def after(self, line: str) -> float | None:
        """The share of the time that has passed, if the build's line says that one of the planned steps is done."""
        if not (step := _STEP.match(line)) or self._left.pop(step[1].rstrip(), None) is None:
            return None
        finished = self._finished[-1] - sum(self._left.values())
        return float(np.interp(finished, self._finished, self._times) / self._times[-1])


def _cost(step: str) -> float:
    return next(cost for pattern, cost in _COSTS.items() if re.search(pattern, step))
