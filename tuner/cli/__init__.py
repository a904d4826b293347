"""The command line. Each module here holds one group of commands, and no logic."""

import atexit
import gc
import sys
from importlib import import_module, metadata
from typing import Annotated

import typer

from tuner.support import progress, terminal
from tuner.support.errors import TunerError

_GROUPS = "tuning", "trace", "analysis", "apply", "db", "campaign", "studies"


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tuner {metadata.version('tuner')}")
        raise typer.Exit


def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def application(command: str | None = None) -> typer.Typer:
    """The database's commands are spared the libraries of the others, which take seconds to import."""
    app = typer.Typer(
        help="Tunes llama.cpp's quantized matmul kernels for your device and your model.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    # With a callback, even a lone command keeps its name.
    app.callback()(_options)
    for group in [command] if command in ("apply", "db") else _GROUPS:
        app.add_typer(import_module(f"tuner.cli.{group}").app)
    return app


def main() -> None:
    # Or the interpreter would go through every object on its way out, which takes a second after a large import.
    atexit.register(gc.freeze)
    terminal.write_utf8()
    try:
        application(*sys.argv[1:2])(prog_name="tuner")
    except TunerError as error:
        progress.say(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        progress.say(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
        sys.exit(1)
