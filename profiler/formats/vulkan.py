"""What llama.cpp's Vulkan backend prints under GGML_VK_PERF_LOGGER=1: for each graph, the time of each kind of op."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from profiler import ops, phases
from profiler.phases import Step
from profiler.source import Log

NAME = "Vulkan perf logger"
SIGNATURE = re.compile(r"Vulkan Timings:$")

_NUMBER = r"\d{1,15}(?:\.\d+)?(?:e[-+]\d\d)?"
_OP = re.compile(rf"([A-Z].*): (\d{{1,15}}) x ({_NUMBER}) us(?: = ({_NUMBER}) us)?(?: \(\S+ GFLOPS/s\))?")
_TOTAL = re.compile(rf"Total time: ({_NUMBER}) us\.")
_ON_ALL_TOKENS = re.compile(r"MUL_MAT(?:_VEC)? (?:\w+ )?m=(\d{1,9}) n=(\d{1,9}) k=\d+(?! batch|\d)")
_ATTENDS = re.compile(r"(?:^|, )(?:FLASH_ATTN_EXT|SOFT_MAX)\b")
_MIXES = re.compile(r"GATED_DELTA_NET|SSM_SCAN|RWKV_WKV|GATED_LINEAR_ATTN")
# Six digits are printed, and older releases round each op's mean down to a nanosecond.
_ROUNDING = 2e-5


class _Op(NamedTuple):
    name: str
    calls: int
    duration_ns: float


def read(log: Log) -> Iterator[pd.DataFrame]:
    log.device["backend"] = "vulkan"
    names: dict[str, str] = {}
    graphs = [[op._replace(name=names.setdefault(op.name, op.name)) for op in graph] for graph in _graphs(log) if graph]
    steps = list(map(_step, graphs))
    lengths = list(map(len, graphs))
    rows = pd.DataFrame([op for graph in graphs for op in graph], columns=_Op._fields)
    rows["layer"] = rows["calls"].where(rows["name"].isin(set(filter(_ATTENDS.search, names))), 0)
    rows["phase"] = np.repeat([phases.PHASES.index(phase) for phase in phases.of(steps)], lengths)
    rows["tokens"] = np.repeat([step.tokens or 0 for step in steps], lengths)
    yield rows.assign(kind=ops.OP, name=rows["name"].map({name: ops.without_parentheses(name) for name in names}))


def _graphs(log: Log) -> Iterator[list[_Op]]:
    graph: list[_Op] | None = None
    begun = 0
    for number, line in log.lines():
        if SIGNATURE.search(line):
            if graph is not None:
                break
            graph, begun = [], number
        elif op := _OP.fullmatch(line):
            if graph is None:
                raise log.fault(number, "this op has no `Vulkan Timings:` above it, so the start of its graph is cut")
            graph.append(_Op(op[1], int(op[2]), 1000 * (float(op[4]) if op[4] else int(op[2]) * float(op[3]))))
        elif graph is not None and (total := _TOTAL.fullmatch(line)):
            summed, printed = sum(op.duration_ns for op in graph), 1000 * float(total[1])
            if abs(summed - printed) > _ROUNDING * printed + sum(op.calls for op in graph):
                raise log.fault(
                    number, f"the ops above take {summed / 1000:.6g} us, not this total, so one is cut or damaged"
                )
            yield graph
            graph = None
    if graph is not None:
        raise log.fault(begun, "these timings have no `Total time`, so they are cut short, or from a llama.cpp too old")


def _step(graph: list[_Op]) -> Step:
    """The output matrix has the most rows, and is called once. It runs on the outputs, and others on all tokens."""
    calls: Counter[tuple[int, int]] = Counter()
    for op in graph:
        for rows, columns in _ON_ALL_TOKENS.findall(op.name):
            calls[int(rows), int(columns)] += op.calls
    layers = sum(op.calls for op in graph if _ATTENDS.search(op.name) or _MIXES.search(op.name))
    widths = {columns for _, columns in calls}
    if not widths:
        return Step(None)
    largest = max(rows for rows, _ in calls)
    [(outputs, times), *others] = [(columns, n) for (rows, columns), n in calls.items() if rows == largest]
    if len(widths) == 1:
        # Where the host computes part of each layer, a graph is only a piece of a step.
        return Step(outputs, outputs if times == 1 < layers else None, layers)
    # With GGML_VK_PERF_LOGGER_FREQUENCY, steps of several sizes are summed.
    if len(widths) > 2 or others or times > 1 or outputs == max(widths):
        return Step(None)
    return Step(max(widths), outputs, layers)
