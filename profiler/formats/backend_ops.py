"""`test-backend-ops perf`, as one dispatch of each case."""

from collections.abc import Iterator

import pandas as pd

from profiler import backend_ops, ops
from profiler.source import Log

NAME = "test-backend-ops"
SIGNATURE = backend_ops.SIGN


def read(log: Log) -> Iterator[pd.DataFrame]:
    cases = list(backend_ops.read(log.lines()))
    backends, devices = {case.backend for case in cases}, {case.device for case in cases}
    log.device |= {"cases": True, "device": devices.pop() if len(devices) == 1 else None}
    names = [f"{case.op}[{case.parameters}]" + (f" on {case.backend}" if len(backends) > 1 else "") for case in cases]
    rows = pd.DataFrame({"name": list(map(ops.without_parentheses, names)), "duration_ns": [c.ns for c in cases]})
    yield rows.assign(kind=ops.OP, calls=1)
