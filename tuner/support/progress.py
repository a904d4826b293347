"""What the user sees while they wait, on stderr: a bar on a terminal, an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from tuner.support import duration

_LOG_EVERY_SECONDS = 20
# Less than this tells only how long it took to begin.
_LEAST_DONE = 0.01

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_listeners: list[Callable[[str], None]] = []


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(message: str) -> None:
    _console.print(printable(message))
    _log(message)


def _log(message: str) -> None:
    for listener in _listeners:
        listener(printable(message))


@contextmanager
def copied_to(listener: Callable[[str], None], only: bool = False) -> Iterator[None]:
    """Hands the listener the lines that a log gets. With `only`, stderr gets nothing meanwhile."""
    _listeners.append(listener)
    quiet, _console.quiet = _console.quiet, only
    try:
        yield
    finally:
        _console.quiet = quiet
        _listeners.remove(listener)


@contextmanager
def task(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the fraction done."""
    started = logged = time.monotonic()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_console, transient=True, disable=not _console.is_terminal) as bars:
        bar = bars.add_task(title, total=1)

        def update(done: float) -> None:
            nonlocal logged
            bars.update(bar, completed=done)
            now = time.monotonic()
            if now - logged > _LOG_EVERY_SECONDS and _LEAST_DONE <= done < 1:
                logged = now
                left = duration.spelled((now - started) * (1 - done) / done)
                (_log if _console.is_terminal else say)(f"{title}: {done:.0%}, about {left} left")

        yield update
    say(f"{title}: {time.monotonic() - started:.0f} s")
