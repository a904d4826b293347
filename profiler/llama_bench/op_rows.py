"""`test-backend-ops perf`. An op stands for the model, and its parameters for the test."""

from collections.abc import Iterator, Sequence

from profiler import backend_ops
from profiler.llama_bench.result import Model, Result

SIGN = backend_ops.SIGN
# Half of the last digit that is printed.
_LEAST_NS = 5


def read(lines: Sequence[str]) -> Iterator[Result]:
    for case in backend_ops.read(enumerate(map(str.strip, lines), 1)):
        platform = {name: value for name, value in (("backends", case.backend), ("gpu_info", case.device)) if value}
        speed = 1e9 / max(case.ns, _LEAST_NS)
        yield Result(Model(case.op, None, None, None), case.parameters, platform, speed, 0, 1, None, None)
