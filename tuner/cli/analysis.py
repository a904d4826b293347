"""Reading traces and results."""

from pathlib import Path
from typing import Annotated

import typer

from tuner import analyze as analyzing
from tuner.cli.shared import ARCH, MODEL, Json, show
from tuner.reports import profiles, saved

app = typer.Typer()
Html = Annotated[Path | None, typer.Option(help="Also write this HTML file.")]


@app.command()
def analyze(
    file: Annotated[Path, typer.Argument(help="A CSV from `tuner trace`, rocprof, nsys or ncu; plain or gzip.")],
    arch: Annotated[str | None, typer.Option(help=f"For occupancy. {ARCH} Default: the trace's.")] = None,
    compute_units: Annotated[int | None, typer.Option(min=1, help="The device's. Default: the trace's.")] = None,
    bandwidth: Annotated[float | None, typer.Option(help="The memory's limit in GB/s. Default: the trace's.")] = None,
    model: Annotated[str | None, typer.Option(help=f"The model that ran, for its shapes. {MODEL}")] = None,
    html: Html = None,
    perfetto: Annotated[Path | None, typer.Option(help="Also write a timeline, as .json or .json.gz.")] = None,
    as_json: Json = False,
) -> None:
    """Show where a trace's time goes, and what limits it."""
    known = analyzing.Known(arch, compute_units, bandwidth, model)
    show(analyzing.analyze(file, known, html, perfetto), as_json, profiles.analysis)


@app.command()
def compare(
    before: Annotated[Path, typer.Argument(help="A trace, or llama-bench's output.")],
    after: Annotated[Path, typer.Argument(help="Another of the same kind.")],
    threshold: Annotated[float, typer.Option(min=0, max=1000, help="The least change that counts, in percent.")] = 3,
    repetitions: Annotated[
        int | None, typer.Option(min=1, help="llama-bench's -r, which CSV and Markdown do not tell. Default: 5.")
    ] = None,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Show whether a change helped. Exits with 1 on a regression."""
    result = analyzing.compare(before, after, threshold / 100, repetitions, html)
    show(result, as_json, profiles.comparison)
    raise typer.Exit(1 if result["regression"] else 0)


@app.command()
def report(
    runs: Annotated[
        list[Path] | None, typer.Argument(help="Output folders of runs or campaigns, or runs' JSON. Default: tuned.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The folder to write to. Default: the run's, or this one."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write the report of a run, or of several side by side."""
    show(saved.report(runs or [Path("tuned")], output), as_json, profiles.report)
