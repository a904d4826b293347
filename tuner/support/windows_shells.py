"""A command line for each of Windows' shells. In PowerShell, cmd's `set` succeeds and sets no environment variable."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

Shell = Callable[[Sequence[str], Mapping[str, str], Sequence[Path]], str]
"""From the words, the variables to set, and the folders to put ahead of PATH."""


def cmd(words: Sequence[str], env: Mapping[str, str], folders: Sequence[Path]) -> str:
    settings = {**env, **({"PATH": ";".join([*map(str, folders), "%PATH%"])} if folders else {})}
    # The program reads backslashes in pairs where they lead up to a quote, and cmd keeps count of the quotes.
    escaped = (re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') for word in words)
    typed = (w if re.fullmatch(r'[^\s"&|<>^()]+', w) else f'"{e}"' for w, e in zip(words, escaped, strict=True))
    return "".join(f'set "{name}={value}" && ' for name, value in settings.items()) + " ".join(typed)


def powershell(words: Sequence[str], env: Mapping[str, str], folders: Sequence[Path]) -> str:
    settings = {name: _literal(value) for name, value in env.items()}
    if folders:
        settings["PATH"] = f"{_literal(''.join(f'{folder};' for folder in folders))} + $env:PATH"
    typed = " ".join(word if re.fullmatch(r"-[\w-]*|[\w\\/][\w\\/.:=-]*", word) else _literal(word) for word in words)
    call = "& " if typed.startswith("'") else ""
    return "".join(f"$env:{name} = {value}; " for name, value in settings.items()) + call + typed


def _literal(text: str) -> str:
    """Typographic quotes end a string too."""
    return "'{}'".format(re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text))


def ours() -> Shell:
    """The one that this process was started from."""
    shells = {"cmd.exe": cmd, "powershell.exe": powershell, "pwsh.exe": powershell}
    with suppress(psutil.Error, OSError):
        return next(filter(None, (shells.get(parent.name().lower()) for parent in psutil.Process().parents())), cmd)
    return cmd
