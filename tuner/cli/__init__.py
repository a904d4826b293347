"""The command line. Each module here holds one group of commands, and no logic."""

import sys

import typer

from tuner import progress
from tuner.cli import analysis, apply, campaign, db, studies, trace, tuning
from tuner.errors import TunerError

app = typer.Typer(
    help="Tunes llama.cpp's quantized matmul kernels for your device and your model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(tuning.app)
app.add_typer(trace.app)
app.add_typer(analysis.app)
app.add_typer(apply.app)
app.add_typer(db.app)
app.add_typer(campaign.app)
app.add_typer(studies.app)


def main() -> None:
    try:
        app(prog_name="tuner")
    except TunerError as error:
        progress.say(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        progress.say(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
        sys.exit(1)
