"""What `test-backend-ops perf` prints: the mean time of each case."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from profiler.files import Fault

SIGN = re.compile(r"\d runs - +[\d.,]+ us/run")
_CASE = re.compile(r"\b([A-Z][A-Z0-9_]*)\((\w+=\S*|)\):")
_TIME = re.compile(r"\d runs - +(\d{1,12}[.,]\d\d) us/run - .*/run - .*(?:FLOPS|GB/s)")
_BEGUN = re.compile(r"[A-Z][A-Z0-9_]*\(\w+=")
_BACKEND = re.compile(r"Backend \d+/\d+: (\S+)")
_DEVICE = re.compile(r"Device description: (.+)")
_END = re.compile(r"\d+/\d+ backends passed")


class Case(NamedTuple):
    op: str
    parameters: str
    ns: float
    backend: str | None
    device: str | None


def read(lines: Iterable[tuple[int, str]]) -> Iterator[Case]:
    """A backend's log lines may stand between a case and its time."""
    backend = device = waiting = None
    running, number = False, 0
    for number, line in lines:
        if case := _CASE.search(line):
            if waiting:
                raise Fault(number, "the case ahead of this one has no time. Was it `test-backend-ops perf`?")
            waiting = case
        elif _BEGUN.match(line):
            raise Fault(number, "this case is cut short")
        if time := _TIME.search(line):
            if not waiting:
                raise Fault(number, "this time has no case ahead of it")
            yield Case(waiting[1], waiting[2], 1000 * float(time[1].replace(",", ".")), backend, device)
            waiting = None
        elif "not supported" in line or "skipping" in line:
            waiting = None
        elif found := _BACKEND.match(line):
            backend, device, running = found[1], None, True
        elif found := _DEVICE.match(line):
            device = found[1]
        elif _END.match(line):
            running = False
    if waiting:
        raise Fault(number, "the file is cut short: its last case has no time")
    if running:
        raise Fault(number, "the run is cut short, with no `backends passed`. To read its cases, keep only their lines")
