"""Reads what native/tracer/spool.h writes."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from profiler.tracing.dispatch import Dispatch, Launch, demangled


@dataclass
class Spool:
    folder: Path
    dropped: int = 0
    warnings: list[str] = field(default_factory=list)
    unfinished: set[str] = field(default_factory=set)
    """The processes that have begun their part of the trace and not ended it."""

    def take(self) -> Iterator[list[Dispatch]]:
        """What has been written since the last call."""
        for file in sorted(self.folder.glob("*.spool"), key=lambda file: int(file.name.split(".")[1])):
            lines = file.read_bytes().decode(errors="replace").split("\n")[:-1]
            file.unlink()
            yield list(self._dispatches(lines, process=file.name.split(".")[0]))

    def _dispatches(self, lines: list[str], process: str) -> Iterator[Dispatch]:
        launches: list[Launch] = []
        for line in lines:
            word, _, rest = line.partition(" ")
            if word.isdigit():
                start, end = rest.split(" ")
                yield Dispatch(launches[int(word)], int(start), int(end))
            elif word == "launch":
                launches.append(_launch(rest))
            elif word == "dropped":
                self.dropped += int(rest)
            elif word == "warning" and rest not in self.warnings:
                self.warnings.append(rest)
            elif word == "begin":
                self.unfinished.add(process)
            elif word == "end":
                self.unfinished.discard(process)


@functools.lru_cache(maxsize=4096)
def _launch(text: str) -> Launch:
    kind, *numbers, name = text.split(" ", 12)
    return Launch(kind, demangled(name), *(None if number == "-1" else int(number) for number in numbers))
