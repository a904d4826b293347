"""Nsight Compute's raw and details pages as it prints them: a line for each dispatch, then a line for each metric."""

import re
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from profiler.formats import ncu
from profiler.source import Log

NAME = "ncu text"
_SIZES = r"\(\d+, \d+, \d+\)"
SIGNATURE = re.compile(
    rf" (?P<grid>{_SIZES})x(?P<block>{_SIZES}), Context \d+, Stream (?P<stream>\d+), Device (?P<device>\d+), "
    r"CC (?P<capability>\d+\.\d+)$"
)
_NUMBER = re.compile(rf"(?P<metric>{'|'.join(map(re.escape, ncu.METRICS))}) +(?:(?P<unit>\S+) +)?(?P<value>\d\S*)")
_WORDS = re.compile(rf"(?P<metric>{'|'.join(ncu.WORDS)}) +(?P<unit>)(?P<value>.+)")


def read(log: Log) -> Iterator[pd.DataFrame]:
    rows, launch, metrics, number, line = {}, None, Counter[object](), 0, ""
    for number, line in log.lines():
        if found := SIGNATURE.search(line):
            launch = {"id": number, "name": line[: found.start()], **found.groupdict()}
            rows[number], metrics[number] = launch | dict.fromkeys(("metric", "unit", "value")), 0
        elif launch and (found := _WORDS.fullmatch(line) or _NUMBER.fullmatch(line)):
            rows[number] = launch | found.groupdict("")
            metrics[launch["id"]] += 1
    *earlier, last = metrics.values()
    if last < min(earlier, default=1):
        raise log.fault(number, "the file is cut short, or its last kernel has no duration or other known metric")
    if log.unfinished:
        raise log.fault(number, "the file is cut short in this line. If the line is whole, end it with a line break")
    if line.strip("-` "):
        log.warnings.append("The empty line that ends ncu's output is missing, so the file may be cut short.")
    return ncu.dispatches([pd.DataFrame.from_dict(rows, orient="index")], log)
