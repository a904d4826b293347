"""Recording what a program runs on the GPU."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.shared import Arch, Backend, DeviceNumber, Json, show
from tuner.commands import trace as tracing
from tuner.support import process
from tuner.support.terminal import Json as Result
from tuner.support.terminal import line

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def trace(
    command: Annotated[list[str], typer.Argument(help="After `--`: the program and its arguments.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The trace to write.")] = Path("trace.csv.gz"),
    counters: Annotated[bool, typer.Option("--counters", help="Run the command again, for counters.")] = False,
    instructions: Annotated[
        bool, typer.Option("--instructions", help="Run the command again, for each instruction's stalls.")
    ] = False,
    own_tracer: Annotated[bool, typer.Option("--own-tracer", help="Do not trace with rocprofv3.")] = False,
    arch: Arch = None,
    backend: Backend = None,
    device: DeviceNumber = None,
    as_json: Json = False,
) -> None:
    """Record every dispatch of a command, with the GPU's telemetry."""
    result = tracing.record(
        command,
        output,
        arch,
        device,
        counters=counters,
        own=own_tracer,
        quiet=as_json,
        instructions=instructions,
        backend_name=backend,
    )
    show(result, as_json, _for_people)
    raise typer.Exit(1 if result["command_status"] else 0)


def _for_people(result: Result) -> None:
    line(f"Wrote {result['trace']}: {result['dispatches']:,} dispatches, {result['dropped']:,} dropped.")
    beside = (result[name] for name in ("telemetry", "counters", "instructions", "viewer"))
    line(f"Beside it: {', '.join(filter(None, beside))}.")
    for warning in result["warnings"]:
        line(f"Warning: {warning}")
    if result["command_status"]:
        line(f"The command ended with status {result['command_status']}.")
    option = ["--instructions", result["instructions"]] if result["instructions"] else []
    line(f"Next: {process.quoted(['tuner', 'analyze', result['trace'], *option])}")
