"""`-o json` and `-o jsonl`."""

import json
import re
from collections.abc import Iterator, Sequence

from profiler.files import Fault
from profiler.llama_bench import result
from profiler.llama_bench.result import Result

SIGN = re.compile(r'"avg_ts"\s*:')
_OPENING = re.compile(r'\{\s*("|$)')


def read(lines: Sequence[str]) -> Iterator[Result]:
    text, at, line = "\n".join(lines), 0, 1
    while True:
        opening = _OPENING.search(text, at)
        start = opening.start() if opening else len(text)
        if stray := SIGN.search(text, at, start):
            raise Fault(line + text.count("\n", at, stray.start()), "the start of this result's JSON is missing")
        if not opening:
            return
        line += text.count("\n", at, start)
        try:
            fields, at = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            raise Fault(line, "the JSON that starts here is cut short or damaged") from None
        if "avg_ts" in fields or "model_type" in fields:
            yield result.of(fields, line)
        elif SIGN.search(text, start, at):
            # A script has wrapped the results in an object of its own.
            at = start + 1
        line += text.count("\n", start, at)
