"""The command line. Each module here holds one group of commands, and no logic."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from tuner.support.errors import TunerError

# The commands of each module here. Their libraries take seconds to import, so the overview does without them.
GROUPS = {
    "tuning": {
        "run": "Tune a model, and build a llama.cpp with the result.",
        "plan": "Show what would be tuned, and what is at stake. Needs no GPU.",
        "prepare": "Build llama.cpp here, for `run --bundle` on another machine.",
        "synth": "Write a stand-in for a model, with random weights.",
        "doctor": "Show the devices and toolchains, and what is missing.",
    },
    "trace": {"trace": "Record every dispatch of a command."},
    "analysis": {
        "analyze": "Show where a trace's time goes, and what limits it.",
        "compare": "Show whether a change helped.",
        "report": "Write the report of a run, or of several side by side.",
    },
    "apply": {"apply": "Put the records into your llama.cpp tree."},
    "db": {"db": "List, share, check and withdraw records."},
    "campaign": {
        "campaign": "Tune many models within a budget.",
        "status": "Show a campaign's progress, and the time left.",
        "cache": "Show the cache's size, or clear it.",
    },
    "studies": {"studies": "Write a database's trials as Optuna studies."},
}


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tuner {import_module('importlib.metadata').version('tuner')}")
        raise typer.Exit


def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def application(command: str | None = None) -> typer.Typer:
    """With only the command's own group, or else with all."""
    app = _bare()
    for group in [name for name, commands in GROUPS.items() if command in commands] or GROUPS:
        app.add_typer(import_module(f"tuner.cli.{group}").app)
    return app


def _overview() -> typer.Typer:
    """It lists the commands, and runs none."""
    app = _bare()
    app.rich_markup_mode = None
    for commands in GROUPS.values():
        for name, summary in commands.items():
            app.command(name, short_help=summary)(_options)
    return app


def _bare() -> typer.Typer:
    app = typer.Typer(
        help="Tunes llama.cpp's kernels for your device and your model.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    # With a callback, even a lone command keeps its name.
    app.callback()(_options)
    return app


def main() -> None:
    # Or the interpreter would go through every object on its way out, which takes a second after a large import.
    atexit.register(gc.freeze)
    # Into a file or a pipe, Windows would write its code page, and fail on a name that has other letters.
    for stream in (sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        brief = sys.argv[1:2] in ([], ["--help"], ["--version"])
        (_overview() if brief else application(sys.argv[1]))(prog_name="tuner")
    except TunerError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.", 1)


def _fail(message: str, status: int) -> None:
    import_module("tuner.support.progress").say(message)
    sys.exit(status)
