"""Results for people: on the terminal, as one HTML page, and as Markdown for a pull request."""

from collections.abc import Sequence
from pathlib import Path

from tuner.terminal import Json

PAGE = "report.html"


def write(runs: Sequence[Json], folder: Path) -> Path:
    """The page for one or more runs, each as `tuner run --json` prints it."""
    return folder / PAGE
