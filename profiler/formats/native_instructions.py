"""What `tuner trace --instructions` writes."""

import re
from collections.abc import Iterator

import pandas as pd

from profiler.files import Unreadable
from profiler.table import Table
from profiler.trace import INSTRUCTION

NAME = "tuner instructions"
SIGNATURE = (*INSTRUCTION, "unit")

_WHOLE = ("executed", "cost", "stall")
_END = re.compile(r'"?# end of (\d+) rows')


def read(table: Table) -> Iterator[pd.DataFrame]:
    text, whole = {name: name for name in SIGNATURE if name not in _WHOLE}, {name: name for name in _WHOLE}
    blocks = list(table.read(text, whole, {}, ["name", "address", "instruction", "unit", *whole], verbatim=text))
    count, end = sum(map(len, blocks)), next(filter(None, map(_END.match, table.below)), None)
    if not end:
        raise Unreadable(f"{table.path} is cut short: it has no closing `# end` line. Record it again.")
    if int(end[1]) != count:
        raise Unreadable(f"{table.path} was recorded with {int(end[1]):,} rows, and now has {count:,}.")
    if count:
        rows = pd.concat(blocks)
        rows[list(text)] = rows[list(text)].map(lambda cell: " ".join(cell.split()), na_action="ignore")
        table.device["cost_unit"] = rows["unit"].iloc[0].lower()
        table.instructions.append(rows[INSTRUCTION])
        yield pd.DataFrame({"name": rows["name"].unique()})
