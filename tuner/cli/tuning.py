"""Tuning one model, and what prepares for it."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.shared import (
    ARCH,
    BACKEND,
    MODEL,
    Arch,
    Backend,
    Batch,
    Cmake,
    DeviceNumber,
    Json,
    LlamaCpp,
    SpaceFile,
    System,
    Tools,
    Ubatch,
    show,
    tools,
)
from tuner.commands import doctor as doctoring
from tuner.commands import every_backend
from tuner.commands import plan as planning
from tuner.commands import prepare as preparing
from tuner.commands import run as running
from tuner.commands.reports import text
from tuner.commands.self_test import steps as self_testing
from tuner.commands.upstream import markdown
from tuner.commands.upstream import run as upstreaming
from tuner.llamacpp.model import standins
from tuner.llamacpp.model import synth as synthesis
from tuner.measure.tracing import CountersFor
from tuner.search.limits import FindMode
from tuner.session.options import Options
from tuner.support import duration
from tuner.support.errors import InputError, TunerError

app = typer.Typer()
ServerLine = Annotated[
    list[str] | None, typer.Argument(help="After `--`: your llama-server command line, like -m model.gguf -ngl 20.")
]


@app.command()
def run(
    llama_flags: ServerLine = None,
    arch: Arch = None,
    backend: Annotated[str | None, typer.Option(help=f"{BACKEND} `all` tunes each, and compares them.")] = None,
    model: Annotated[
        list[str] | None, typer.Option(help=f"{MODEL} Default: synth:tiny. Repeatable with --upstream.")
    ] = None,
    llama_cpp: LlamaCpp = None,
    budget: Annotated[
        str | None, typer.Option(help="End within this time, like 20m or 8h. Building llama.cpp comes on top.")
    ] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="Search until each problem has this many trials.")] = None,
    find_mode: Annotated[
        FindMode,
        typer.Option(
            help="fast: only verify the records. quick: try the likeliest configs on the misses. "
            "hybrid: search the misses. full: search again."
        ),
    ] = FindMode.HYBRID,
    counters: Annotated[
        CountersFor, typer.Option(help="Which candidates get hardware counters. `all` is many times slower.")
    ] = CountersFor.FINALISTS,
    min_gain: Annotated[float, typer.Option(min=0, max=1000, help="The least gain to accept, in percent.")] = 5,
    batch: Batch = None,
    ubatch: Ubatch = None,
    max_workspace: Annotated[int, typer.Option(min=0, help="The most extra device memory for a solver, in MiB.")] = 512,
    db: Annotated[Path | None, typer.Option(help="The database. Default: one in your user data folder.")] = None,
    system: System = True,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the tuned build.")] = Path("tuned"),
    device: DeviceNumber = None,
    bundle: Annotated[Path | None, typer.Option(help="A base that `tuner prepare` has built.")] = None,
    space: SpaceFile = None,
    cmake: Cmake = None,
    tool: Tools = None,
    upstream: Annotated[
        bool, typer.Option("--upstream", help="Tune only llama.cpp's own tables, and write a diff for a pull request.")
    ] = False,
    max_loss: Annotated[
        float | None, typer.Option(min=0, max=50, help="With --upstream: the most that a shape may lose. Default: 1%.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Tune a model, and build a llama.cpp with the result."""
    if not upstream and (max_loss is not None or len(model or ()) > 1):
        raise InputError("--max-loss and a second --model apply only with --upstream. A campaign tunes several models.")
    options = Options(
        model=model[0] if model else None,
        arch=arch,
        backend=backend,
        device=device,
        space=space,
        llama_cpp=llama_cpp,
        bundle=bundle,
        cmake=cmake or (),
        tools=tools(tool),
        llama_flags=llama_flags or (),
        database=db,
        system=system,
        output=output,
        trials=trials,
        budget_seconds=None if budget is None else duration.seconds(budget),
        find_mode=find_mode,
        counters=counters,
        min_gain=min_gain / 100,
        batches=batch,
        ubatch=ubatch,
        max_workspace_mb=max_workspace,
    )
    try:
        if upstream:
            tables = upstreaming.run(options, model or (), None if max_loss is None else max_loss / 100)
            show(tables, as_json, markdown.show_tuning)
            raise typer.Exit(0 if tables.ok else 1)
        if backend == every_backend.ALL:
            show(every_backend.run(options), as_json, text.every_backend)
            return
        result = running.run(options)
    except KeyboardInterrupt:
        raise TunerError(
            "Interrupted. Finished builds and trials are kept; the same command goes on from there."
        ) from None
    show(result, as_json, text.run)


@app.command()
def plan(
    llama_flags: ServerLine = None,
    model: Annotated[str | None, typer.Option(help=MODEL)] = None,
    arch: Arch = None,
    backend: Backend = None,
    llama_cpp: LlamaCpp = None,
    space: SpaceFile = None,
    batch: Batch = None,
    ubatch: Ubatch = None,
    compile_kernels: Annotated[
        bool, typer.Option("--compile", help="Compile some candidates, and show their resources and occupancy.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what would be tuned, and what is at stake. Needs no GPU."""
    options = Options(
        model=model,
        arch=arch,
        backend=backend,
        llama_cpp=llama_cpp,
        space=space,
        llama_flags=llama_flags or (),
        batches=batch,
        ubatch=ubatch,
    )
    show(planning.plan(options, compile_kernels), as_json, text.plan)


@app.command()
def prepare(
    output: Annotated[Path, typer.Option("--output", "-o", help="The bundle to write.")],
    arch: Annotated[str | None, typer.Option(help=ARCH)] = None,
    backend: Annotated[str | None, typer.Option(help="With vulkan, one bundle serves every card.")] = None,
    llama_cpp: LlamaCpp = None,
    cmake: Cmake = None,
    tool: Tools = None,
    as_json: Json = False,
) -> None:
    """Build llama.cpp here, for `run --bundle` on another machine. Needs no GPU."""
    show(preparing.prepare(arch, output, llama_cpp, cmake or (), tools(tool), backend), as_json, text.prepare)


@app.command()
def synth(
    name: Annotated[str, typer.Argument(help=f"One of: {', '.join(standins.STAND_INS)}.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The GGUF file to write.")],
    as_json: Json = False,
) -> None:
    """Write a stand-in: a real model's shapes and types, with random weights."""
    synthesis.write(name.removeprefix("synth:"), output)
    show({"path": str(output), "bytes": output.stat().st_size}, as_json, text.synth)


@app.command()
def doctor(
    llama_cpp: LlamaCpp = None,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Also run one right and one wrong kernel, and write a report.")
    ] = False,
    arch: Arch = None,
    backend: Backend = None,
    device: DeviceNumber = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The report to write. Default: tuner-self-test.json.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the devices and toolchains, and how to get what is missing."""
    if not self_test and (arch, backend, device, output) != (None,) * 4:
        raise InputError("--arch, --backend, --device and -o apply only with --self-test.")
    result = doctoring.examine(llama_cpp)
    if self_test:
        options = Options(arch=arch, backend=backend, device=device, llama_cpp=llama_cpp)
        result = self_testing.run(result, options, output or Path("tuner-self-test.json"))
    show(result, as_json, text.doctor)
    raise typer.Exit(0 if result["ok"] else 1)
