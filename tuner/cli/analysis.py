"""Reading traces and results."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.shared import ARCH, MODEL, Arch, Batch, Cmake, DeviceNumber, Json, Ubatch, show
from tuner.commands import analyze as analyzing
from tuner.commands import report as reporting
from tuner.commands.reports import profiles
from tuner.commands.reports import text as showing
from tuner.commands.upstream import builds, markdown
from tuner.commands.upstream import compare as comparing
from tuner.session.options import Options
from tuner.support.errors import InputError

app = typer.Typer()
Html = Annotated[Path | None, typer.Option(help="Also write this HTML file.")]


@app.command()
def analyze(
    file: Annotated[Path, typer.Argument(help="From `tuner trace`, rocprof, nsys, ncu or another known profiler.")],
    arch: Annotated[str | None, typer.Option(help=f"For occupancy. {ARCH} Default: the trace's.")] = None,
    compute_units: Annotated[int | None, typer.Option(min=1, help="The device's. Default: the trace's.")] = None,
    bandwidth: Annotated[float | None, typer.Option(help="The memory's limit in GB/s. Default: the trace's.")] = None,
    model: Annotated[str | None, typer.Option(help=f"The model that ran, for its shapes. {MODEL}")] = None,
    instructions: Annotated[
        Path | None, typer.Option(help="From `tuner trace --instructions`, ncu's source page or `rocprofv3 --att`.")
    ] = None,
    html: Html = None,
    perfetto: Annotated[Path | None, typer.Option(help="Also write a timeline, as .json or .json.gz.")] = None,
    as_json: Json = False,
) -> None:
    """Show where a trace's time goes, and what limits it."""
    known = analyzing.Known(arch, compute_units, bandwidth, model, instructions)
    show(analyzing.analyze(file, known, html, perfetto), as_json, profiles.analysis)


@app.command()
def compare(
    before: Annotated[Path, typer.Argument(help="A trace, a benchmark's output, a llama.cpp tree or a bundle.")],
    after: Annotated[Path, typer.Argument(help="Another of the same kind.")],
    llama_flags: Annotated[list[str] | None, typer.Argument(help="After `--`: the flags you serve with.")] = None,
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1000, help="The least change that counts, in percent. Default: 3.")
    ] = None,
    repetitions: Annotated[
        int | None, typer.Option(min=1, help="llama-bench's -r, which CSV and Markdown do not tell. Default: 5.")
    ] = None,
    html: Html = None,
    model: Annotated[list[str] | None, typer.Option(help=f"For two trees or bundles. {MODEL} Repeatable.")] = None,
    ops: Annotated[str | None, typer.Option(help="For test-backend-ops, or `none`. Default: MUL_MAT.*")] = None,
    text: Annotated[Path | None, typer.Option(help="A text for llama-perplexity.")] = None,
    arch: Arch = None,
    device: DeviceNumber = None,
    cmake: Cmake = None,
    batch: Batch = None,
    ubatch: Ubatch = None,
    as_json: Json = False,
) -> None:
    """Show whether a change helped. Exits with 1 on a regression."""
    options = Options(
        arch=arch, device=device, cmake=cmake or (), llama_flags=llama_flags or (), batches=batch, ubatch=ubatch
    )
    if model or ops or text or options != Options() or builds.is_tree(before):
        if (threshold, repetitions, html) != (None, None, None):
            raise InputError("--threshold, --repetitions and --html do not go with the options for two builds.")
        compared = comparing.compare(before, after, model or (), options, comparing.Evidence.of(ops, text))
        show(compared, as_json, markdown.show_comparison)
        raise typer.Exit(0 if compared.ok else 1)
    result = analyzing.compare(before, after, (3 if threshold is None else threshold) / 100, repetitions, html)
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
    show(reporting.report(runs or [Path("tuned")], output), as_json, showing.report)
