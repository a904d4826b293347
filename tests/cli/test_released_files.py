"""What users stored with the release 78ee612 opens whole, and its commands, options and JSON fields are still there.

That release wrote fixtures/released, by tuning synth:tiny against a slowed stock in the folder `HOME`, importing a few
shipped records and dropping one. `printed` has what it then gave for those files. Two things were made up and put
through its code: the search's one decision, and the figures in `printed/upstream.json`.
"""

import dataclasses
import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import doubles
import pytest
import stored
import trees
import typer.main
from typer.testing import CliRunner

from tuner import api, database
from tuner.cli import application
from tuner.commands import reports
from tuner.commands.campaign import state
from tuner.commands.reports import text
from tuner.commands.upstream import markdown
from tuner.commands.upstream.results import TableTuning
from tuner.database import schema
from tuner.llamacpp.source import applied, changes
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.solvers.rows import ROWS

RELEASED = Path(__file__).parents[1] / "fixtures" / "released"
HOME = "/home/user/tuning/"
EXPORTS = ["shared", "shared.json", "shared.csv"]

pytestmark = pytest.mark.usefixtures("nothing_shipped")


def printed(name, folder=Path()):
    return json.loads((folder / "printed" / f"{name}.json").read_bytes())


@pytest.fixture(autouse=True)
def users_folder(own_folders):
    shutil.copytree(RELEASED, Path(), dirs_exist_ok=True)
    Path("run").rename("tuned")
    for path in Path().rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(HOME.encode(), f"{Path.cwd().as_posix()}/".encode()))
    Path("trace.csv.gz").write_bytes(gzip.compress(Path("trace.csv").read_bytes()))
    with closing(sqlite3.connect("tuning.db")) as sql:
        sql.executescript(Path("tuning.sql").read_text("utf-8"))


def tuner(command):
    done = CliRunner().invoke(application(), [*command.split(), "--json"], catch_exceptions=False)
    return json.loads(done.stdout)


def as_far_as(old, new):
    """`new` without the fields that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict) and old:
        return {name: as_far_as(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def assert_holds(old, new):
    assert as_far_as(old, new) == old


def fields(value, inside=""):
    if isinstance(value, list):
        return {name for item in value for name in fields(item, inside)}
    if not isinstance(value, dict):
        return set()
    return {found for name in value for found in (inside + name, *fields(value[name], f"{inside}{name}."))}


def pragmas():
    with closing(sqlite3.connect("tuning.db")) as sql:
        return [sql.execute(f"PRAGMA {name}").fetchone()[0] for name in ("user_version", "journal_mode")]


def migrate():
    with database.opened(Path("tuning.db")):
        pass


@pytest.mark.parametrize("command", printed("commands", RELEASED))
def test_a_command_prints_what_it_did_for_the_same_files(command):
    old, new = printed("commands")[command], tuner(command)
    if "trace.csv" in command:
        # It has no layers to count tokens by, so it has no phases now, and no dispatch is left out as set-up.
        assert ("generation" in old["phases"], new["phases"].keys() - {"all"}) == (True, set())
        for name in {"phases", "launches", "bottlenecks", "warnings"} & old.keys():
            assert fields(old.pop(name)) <= fields(new[name]) or name == "phases"
    assert_holds(old, new)


def test_the_database_migrates_and_prints_the_same():
    assert pragmas() == [2, "wal"]
    migrate()
    assert pragmas() == [schema.FORMAT, "delete"]
    for command, output in printed("commands").items():
        if command.startswith(("db list", "db show", "db diff", "status")):
            assert_holds(output, tuner(command))


@pytest.mark.parametrize("migrated", [False, True])
def test_python_finds_the_same_records_and_trials(migrated):
    if migrated:
        migrate()
    expected = printed("api")
    with api.open_database("tuning.db") as db:
        found = [[target, key, (db.lookup(target, key) or {}).get("key")] for target, key, _ in expected["lookup"]]
        assert found == expected["lookup"]
        for name, table in ("records", db.records()), ("trials", db.trials()):
            assert_holds(expected[name], json.loads(table.to_json(orient="records")))


def contents(export):
    return {path.name: path.read_bytes() for path in export.iterdir()} if export.is_dir() else export.read_bytes()


@pytest.mark.parametrize("name", EXPORTS)
def test_the_database_and_each_export_give_the_same_export_again(name):
    before = contents(Path(name))
    tuner(f"db import {name} --db new.db")
    for db in "tuning", "new":
        tuner(f"db export --db {db}.db -o {db}-{name}")
        assert contents(Path(f"{db}-{name}")) == before
    tuner(f"db export --db tuning.db -o {name}")
    assert contents(Path(name)) == before


@pytest.mark.parametrize("name", ["finished", "unfinished"])
def test_a_campaigns_state_is_read_whole_with_its_surveys(name):
    old, read = json.loads(Path(name, state.NAME).read_bytes()), state.read(Path(name))
    assert [len(survey.problems) for track in read.tracks.values() for survey in track.surveys.values()] == [5]
    assert_holds(old, json.loads(read.model_dump_json()))


@pytest.mark.parametrize("pattern", ["tuned/run.json", "finished/*/*.json"])
def test_a_runs_json_is_written_again_as_it_was(pattern):
    [path] = Path().glob(pattern)
    assert reports.read(path).to_json() == json.loads(path.read_bytes())


@pytest.mark.parametrize("folder", ["tuned", "finished"])
def test_a_report_has_the_same_table(folder):
    tuner(f"report {folder} -o again")
    assert Path("again/report.md").read_bytes() == Path(folder, "report.md").read_bytes()


def test_a_run_has_the_same_text(capsys):
    text.run(reports.read(RELEASED / "run" / "run.json"))
    assert capsys.readouterr().out.split() == Path("printed/run.txt").read_text("utf-8").split()


def test_a_tuning_of_upstreams_tables_has_the_same_fields_and_text():
    result = TableTuning.model_validate(printed("upstream"))
    assert result.to_json() == printed("upstream")
    assert markdown.tuning(result) == Path("printed/upstream.md").read_text("utf-8")


@pytest.fixture
def unapplied(tree):
    """The files of llama.cpp/ as they were before the apply that it now holds."""
    root = Path("llama.cpp")
    trees.copy_for_apply(tree, root)
    before = trees.snapshot(root)
    subprocess.run(["git", "init", "-q", root], check=True)
    subprocess.run(["git", "-C", root, "-c", "core.autocrlf=false", "apply", "../applied.patch"], check=True)
    shutil.rmtree(root / ".git")
    assert (root / applied.MANIFEST).is_file()
    return before


def test_an_applied_tree_reverts_byte_for_byte(unapplied):
    changes.PATCH.check(Path("applied.patch"))
    assert tuner("apply --llama-cpp llama.cpp --revert")["warnings"] == []
    assert trees.snapshot(Path("llama.cpp")) == unapplied


def test_an_applied_tree_takes_a_new_apply_as_a_clean_one_does(tree, unapplied):
    stored.database_of("now.db", trees.record_for(tree, stored.TOKEN, stored.entry(ROWS, 8.0), stored.CPU))
    trees.copy_for_apply(tree, Path("clean"))
    for root in "clean", "llama.cpp":
        result = tuner(f"apply --llama-cpp {root} --db now.db")
    assert len(result["applied"]) == 1
    assert fields(result) >= set(printed("fields")["apply"])
    assert trees.snapshot(Path("llama.cpp")) == trees.snapshot(Path("clean"))
    tuner("apply --llama-cpp llama.cpp --revert")
    assert trees.snapshot(Path("llama.cpp")) == unapplied


@pytest.mark.parametrize("command", [name for name in printed("fields", RELEASED) if name not in ("apply", "trace")])
def test_a_command_whose_values_depend_on_the_machine_has_its_fields(command):
    assert set(printed("fields")[command]) - fields(tuner(command)) == set()


@pytest.mark.skipif(sys.platform != "linux", reason="the doubles are built for Linux")
def test_a_new_trace_replaces_the_old_one_and_has_its_fields(cli, monkeypatch):
    root, compiler = doubles.build_runtime(Path("rocm").absolute()), host_compiler()
    (root / "include").symlink_to(doubles.real_tracer().includes[0])
    flags, link = (*compiler.flags, f"-I{root / 'include'}"), (str(root / "lib/libamdhip64.so.7"), "-ldl")
    compiler = dataclasses.replace(compiler, flags=flags, link_flags=link)
    assert compiler.executable([doubles.FOLDER / "hip-program.cpp"], root / "program").ok
    doubles.plug_in(monkeypatch, root, doubles.RX_9070, TUNER_CACHE=str(root / "cache"))
    assert fields(cli.json("trace", "--own-tracer", root / "program", "each")) >= set(printed("fields")["trace"])


def test_a_new_run_on_the_old_files_has_the_old_fields():
    old = json.loads(Path("tuned/run.json").read_bytes())
    new = api.run(arch="cpu", space="space.yaml", db="tuning.db", batch=[1], trials=1, llama_flags=["-t", "1"])
    assert json.loads(Path("tuned/run.json").read_bytes()) == new
    assert new.keys() == old.keys() | {"at_depth"}
    for part in "problems", "history", "skipped":
        added = {"test"} if part == "problems" else set()
        assert {frozenset(item) for item in new[part]} == {frozenset(item) | added for item in old[part]}
    for part in "trials", "logits":
        assert new[part].keys() == old[part].keys()
    assert [speed.keys() for speed in new["end_to_end"].values()] == [old["end_to_end"]["tg128"].keys()]


@pytest.mark.parametrize(("name", "options"), printed("options", RELEASED).items())
def test_a_command_has_its_options(name, options):
    command = typer.main.get_command(application())
    for word in name.split()[1:]:
        command = command.commands[word]
    assert set(options) <= {option for param in command.params for option in (*param.opts, *param.secondary_opts)}
