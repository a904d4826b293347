"""Which format a file is in, or why it is in none."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from profiler.files import Text, Unreadable
from profiler.notation import delimiter_of
from profiler.source import DRESSING, MAX_LINE, Log, Source
from profiler.sqlite import Database, Tables
from profiler.table import Table, has, key

MAX_LINES_ABOVE = 10_000
_MAX_TITLE = 200
_NO_KERNELS = {
    ("domain", "function"): "rocprofv3's trace of API calls. Use its kernel_trace.csv, from --kernel-trace",
    ("agenttype", "simdcount"): "rocprofv3's table of agents. Use the kernel_trace.csv beside it",
    ("direction", "starttimestamp"): "rocprofv3's trace of memory copies. Use its kernel_trace.csv",
    ("numcalls", "name"): "nsys's summary of API calls. Use its report cuda_gpu_trace or cuda_gpu_kern_sum",
    ("timens", "utilisation"): "the telemetry of a trace. Use the .csv.gz beside it",
    ("nprompt", "avgts"): "llama-bench's results, two of which `tuner compare` takes",
    ("opname", "opparams"): "the CSV of test-backend-ops, which has no times. Use what it prints without --output",
}
_EXPORTS = (
    "Export a profiler's own file first: `nsys export --type sqlite`, `ncu --import FILE --csv --page raw`, or "
    "Perfetto's `traceconv json`."
)


class Unrecognised(Unreadable):
    """It is text, and in no format that is known."""


class Format(Protocol):
    NAME: str
    SIGNATURE: Sequence[str] | re.Pattern[str] | Tables
    """What tells the format, and so what `read` is given. The columns of a header, as regular expressions for
    `table.key`, give a `Table`. A pattern that is found in a line gives a `Log`, and tables give a `Database`."""

    def read(self, source: Any) -> Iterator[pd.DataFrame]:
        """Blocks of rows with `name` and any other columns of a `Trace`. `end_ns` may stand for `duration_ns`."""


def of_database(database: Database, readers: Sequence[Format]) -> Format:
    signatures = [(reader, reader.SIGNATURE) for reader in readers if isinstance(reader.SIGNATURE, Tables)]
    for reader, tables in signatures:
        if all(map(database.columns, tables)):
            return reader
    known = ", ".join(reader.NAME for reader, _ in signatures)
    raise Unreadable(f"{database.path} is a database, but of no known profiler ({known}).")


def of_text(path: Path, line: str, text: Text, readers: Sequence[Format]) -> tuple[Format, Source]:
    """`line` is the first, and `text` has the others."""
    logs = [(reader, reader.SIGNATURE) for reader in readers if isinstance(reader.SIGNATURE, re.Pattern)]
    headers = [(reader, reader.SIGNATURE) for reader in readers if isinstance(reader.SIGNATURE, Sequence)]
    # Where two signatures fit, the longer one says more.
    headers.sort(key=lambda header: -len(header[1]))
    above: list[str] = []
    nearest = other = ""
    while line and len(above) < MAX_LINES_ABOVE:
        plain = DRESSING.sub("", line).strip()
        for reader, pattern in logs:
            if pattern.search(plain):
                return reader, Log(path, text, [*above, line])
        if len(line) == MAX_LINE:
            break
        # A program's table of results may stand above the log that is wanted, but no other table is looked for.
        delimiter = delimiter_of(line)
        if not other and (titles := _titles(line, delimiter)):
            keys = [key(title) for title in titles]
            for reader, columns in headers:
                lacking = [pattern for pattern in columns if not has(keys, pattern)]
                if not lacking:
                    return reader, Table(path, text, above, titles, delimiter)
                if len(lacking) == 1 < len(columns) - 1 and not nearest:
                    column = re.split(r"[\\|(]", lacking[0])[0]
                    nearest = f" Line {len(above) + 1} is like the header of {reader.NAME}, but has no `{column}`."
            other = next((what for columns, what in _NO_KERNELS.items() if set(columns) <= set(keys)), "")
        above.append(line)
        line = text.readline(MAX_LINE)
    if other:
        raise Unreadable(f"{path} holds no kernels: it is {other}.")
    if not line and not "".join(above).strip():
        raise Unreadable(f"{path} is empty.")
    if any("\0" in each for each in [*above, line]):
        raise Unreadable(f"{path} is not text in UTF-8, or in UTF-16 with a byte order mark. {_EXPORTS}")
    known = ", ".join(sorted((reader.NAME for reader in readers), key=str.lower))
    raise Unrecognised(f"{path} has no header of a kernel trace in a known format ({known}).{nearest}")


def _titles(line: str, delimiter: str) -> list[str]:
    if max(map(len, line.split(delimiter))) >= _MAX_TITLE or "\0" in line or line.count('"') % 2:
        return []
    return [title.strip() for title in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
