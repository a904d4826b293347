"""Results for people: on the terminal, as one HTML page, and as Markdown for a pull request."""

from collections.abc import Sequence
from pathlib import Path

from tuner.reports import markdown, pages
from tuner.reports.runs import parsed
from tuner.terminal import Json

PAGE, TABLE, RESULT = "report.html", "report.md", "run.json"


def write(runs: Sequence[Json], folder: Path, remarks: Sequence[str] = ()) -> Path:
    """Writes the page and the table of runs, each as `tuner run --json` prints it. `remarks` head the page."""
    read = [parsed(run, "The result") for run in runs]
    table = markdown.of(read)
    folder.mkdir(parents=True, exist_ok=True)
    pages.runs(read, remarks, table, folder / PAGE)
    (folder / TABLE).write_text(table, encoding="utf-8")
    return folder / PAGE
