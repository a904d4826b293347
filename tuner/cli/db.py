"""The tuning database."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.shared import (
    Arch,
    Backend,
    Cmake,
    Database,
    DeviceNumber,
    Json,
    LlamaCpp,
    SpaceFile,
    System,
    Targets,
    show,
)
from tuner.commands.db import browse, report, transfer
from tuner.commands.db import drop as dropping
from tuner.commands.db import merge as merging
from tuner.commands.db import verify as verifying
from tuner.commands.db.selection import Selection
from tuner.session.options import Options

app = typer.Typer(name="db", help="List, share, check and withdraw records.", no_args_is_help=True)

KEY = "A problem's key, or a part of it like 4096x14336. * stands for anything."
EXPORT = "a folder of text databases, either half of one, a *.json, a *.csv, or a database"
Key = Annotated[str, typer.Argument(help=KEY)]
Sources = Annotated[list[Path], typer.Argument(help=f"Each is {EXPORT}.")]
ProblemPart = Annotated[str | None, typer.Option("--problem", help=KEY)]
WeightType = Annotated[str | None, typer.Option("--type", help="Only this weight type, like q4_K.")]
Serving = Annotated[str | None, typer.Option("--solver", help="Only what this solver serves.")]


@app.command("list")
def list_records(
    db: Database = None,
    target: Targets = None,
    problem: ProblemPart = None,
    weights: WeightType = None,
    solver: Serving = None,
    system: System = True,
    as_json: Json = False,
) -> None:
    """List the records."""
    show(browse.listed(db, Selection(target or (), problem, weights, solver), system), as_json, report.listed)


@app.command("show")
def show_record(key: Key, db: Database = None, target: Targets = None, as_json: Json = False) -> None:
    """Show a record with its evidence, withdrawals and trials."""
    show(browse.shown(db, Selection(target or (), key)), as_json, report.shown)


@app.command()
def export(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A folder, for find-db and perf-db pairs; or a *.json or *.csv.")
    ],
    db: Database = None,
    compress: Annotated[transfer.Compression | None, typer.Option(help="Compress each file.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Where the export there has the same problem, yours takes its place.")
    ] = False,
    target: Targets = None,
    problem: ProblemPart = None,
    weights: WeightType = None,
    solver: Serving = None,
    system: System = False,
    as_json: Json = False,
) -> None:
    """Write the records as text, JSON or CSV, keeping those that are there already."""
    selection = Selection(target or (), problem, weights, solver)
    show(transfer.export(db, output, selection, system, compress, replace), as_json, report.exported)


@app.command("import")
def import_records(
    sources: Sources,
    db: Database = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Let their records and withdrawals override yours.")
    ] = False,
    target: Targets = None,
    problem: ProblemPart = None,
    weights: WeightType = None,
    solver: Serving = None,
    as_json: Json = False,
) -> None:
    """Take in an export as it is."""
    selection = Selection(target or (), problem, weights, solver)
    policy = merging.Policy.REPLACE if replace else merging.Policy.KEEP
    show(merging.take_in(db, sources, selection, policy), as_json, report.taken_in)


@app.command()
def merge(
    sources: Sources,
    db: Database = None,
    target: Targets = None,
    problem: ProblemPart = None,
    weights: WeightType = None,
    solver: Serving = None,
    as_json: Json = False,
) -> None:
    """Take in an export, and keep the faster config where both sides have one."""
    selection = Selection(target or (), problem, weights, solver)
    show(merging.take_in(db, sources, selection, merging.Policy.MERGE), as_json, report.taken_in)


@app.command()
def diff(
    before: Annotated[Path, typer.Argument(help=f"It is {EXPORT}.")],
    after: Annotated[Path | None, typer.Argument(help="Likewise. Default: your database.")] = None,
    db: Database = None,
    target: Targets = None,
    problem: ProblemPart = None,
    weights: WeightType = None,
    solver: Serving = None,
    as_json: Json = False,
) -> None:
    """Show the records that differ."""
    show(browse.diff(before, after or db, Selection(target or (), problem, weights, solver)), as_json, report.diff)


@app.command()
def verify(
    source: Annotated[Path | None, typer.Argument(help="An export to check statically. Default: the database.")] = None,
    db: Database = None,
    static: Annotated[bool, typer.Option("--static", help="Leave out the replay on the device.")] = False,
    drop: Annotated[bool, typer.Option("--drop", help="Withdraw what is at fault.")] = False,
    target: Targets = None,
    problem: ProblemPart = None,
    weights: WeightType = None,
    solver: Serving = None,
    system: System = True,
    arch: Arch = None,
    backend: Backend = None,
    device: DeviceNumber = None,
    llama_cpp: LlamaCpp = None,
    bundle: Annotated[Path | None, typer.Option(help="A base that `tuner prepare` has built.")] = None,
    space: SpaceFile = None,
    cmake: Cmake = None,
    as_json: Json = False,
) -> None:
    """Check every record, and replay this device's, each in a fresh process."""
    options = Options(
        database=db,
        arch=arch,
        backend=backend,
        device=device,
        llama_cpp=llama_cpp,
        bundle=bundle,
        space=space,
        cmake=cmake or (),
    )
    result = verifying.verify(options, source, Selection(target or (), problem, weights, solver), system, static, drop)
    show(result, as_json, report.verified)
    raise typer.Exit(0 if result["ok"] else 1)


@app.command()
def drop(
    key: Key,
    db: Database = None,
    reason: Annotated[str | None, typer.Option(help="Why. It is kept, and travels with exports.")] = None,
    target: Targets = None,
    solver: Annotated[str | None, typer.Option(help="The entry to drop. Default: the one that serves.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let the dropped configs be tried again.")] = False,
    as_json: Json = False,
) -> None:
    """Withdraw one entry of one record."""
    selection = Selection(target or (), key)
    result = dropping.undo(db, selection, solver) if undo else dropping.drop(db, selection, solver, reason)
    show(result, as_json, report.dropped)


@app.command("undo")
def undo_last(db: Database = None, as_json: Json = False) -> None:
    """Take back the last import, merge, drop or `verify --drop`."""
    show(dropping.undo_last(db), as_json, report.undone)
