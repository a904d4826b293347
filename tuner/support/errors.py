"""Expected failures. Each message names the cause and the way out; the command line shows no traceback for them."""

import difflib
from collections.abc import Iterable


class TunerError(Exception):
    exit_status = 1


class InputError(TunerError):
    """Wrong usage or input."""

    exit_status = 2


class MachineFault(TunerError):
    """The machine failed, which says nothing about the config that was running."""


class NotCompiled(TunerError):
    """A part of a kernel's source could not be made. In a search, that costs only the kernel."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    names = list(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Known: {', '.join(names)}.")
