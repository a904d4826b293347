"""The commands that build no llama.cpp."""

import json
import shutil

import pytest
import stored
import traces
import trees
import wine

from tuner import database
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Entry
from tuner.core.target import Target
from tuner.llamacpp.source import default, hooks
from tuner.targets.solvers.rows import ROWS
from tuner.targets.spaces import space

PROBLEM, TARGET = Matmul("q8_0", 512, 512), Target("cpu", "avx2", 1)
ENTRY = Entry("rows", ROWS.config(space.installed()["cpu"].solvers["rows"].first[0]), 5.0)


@pytest.fixture(scope="module")
def db(folder, tree):
    with database.opened(path := folder / "größe.db") as store:
        store.records.put(trees.record_for(tree, PROBLEM, ENTRY, TARGET))
    return path


def test_doctor_prints_its_paths_and_its_self_test_leaves_them_out_of_the_report(folder):
    done = wine.tuner("doctor", "--self-test", cwd=folder)
    assert (done.returncode, rf"C:\users\{wine.USER}\AppData\Local\tuner" in done.stdout) == (0, True), done.stderr
    report = json.loads((folder / "tuner-self-test.json").read_bytes())
    assert [report["self_test"][kernel]["outcome"] for kernel in ("right", "wrong")] == ["ok", "wrong"]
    text = json.dumps(report, ensure_ascii=False)
    assert "mingw64" in text and not [word for word in (*wine.USER.split(), "Documents") if word in text]


def test_the_default_source_is_fetched_and_removed_where_its_paths_pass_260_characters(folder, tree):
    cache = folder / "a cache that lies rather deep"
    env, source = {"TUNER_CACHE": wine.windows(cache)}, cache / "source" / f"llama.cpp-{default.VERSION}"
    plan = wine.tuner_json("plan", "--arch", "cpu", "--model", "synth:tiny", env=env)
    assert plan["problems"] and all(problem["candidates"] for problem in plan["problems"])
    assert trees.snapshot(source) == trees.snapshot(tree.root)
    assert max(len(wine.windows(path)) for path in source.rglob("*")) > 260
    assert wine.tuner_json("cache", "--clear", env=env)["bytes"] == 0
    assert not source.exists()


def test_plan_reads_a_model_as_on_linux(folder, tiny, cli):
    model = folder / "模型 1.gguf"
    shutil.copy(tiny, model)
    plans = (
        run("plan", "--arch", "rdna4", "--batch", "1,512", "--model", model) for run in (wine.tuner_json, cli.json)
    )
    there, here = ([(one["key"], one["calls"], one["candidates"]) for one in plan["problems"]] for plan in plans)
    assert there == here != []


@pytest.mark.parametrize("name", ["für alle", "für alle.json", "für alle.csv"])
def test_records_go_through_an_export_into_another_database(folder, db, name):
    other = folder / f"{name}.db"
    wine.tuner_json("db", "export", "--db", db, "-o", name, cwd=folder)
    wine.tuner_json("db", "import", "--db", other, name, cwd=folder)
    assert stored.query(other, "SELECT target, problem FROM records") == [(str(TARGET), PROBLEM.key)]


def test_records_are_listed_merged_dropped_and_undone(folder, db):
    other = "--db", folder / "zusammengeführt.db"
    wine.tuner_json("db", "merge", *other, db)
    assert PROBLEM.key in wine.tuner("db", "list", *other).stdout
    assert wine.tuner_json("db", "verify", "--static", *other)["ok"]
    wine.tuner_json("db", "drop", *other, "--reason", "zu langsam 慢", PROBLEM.key)
    assert stored.query(other[1], "SELECT reason FROM withdrawn") == [("zu langsam 慢",)]
    wine.tuner_json("db", "drop", *other, "--undo", PROBLEM.key)
    assert stored.query(other[1], "SELECT reason FROM withdrawn") == []


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"], ids=["LF", "CRLF"])
def test_apply_writes_what_it_does_on_linux_and_revert_is_exact(folder, tree, db, cli, tmp_path, newline):
    ours, twin = folder / f"llama.cpp ü {len(newline)}", tmp_path / "twin"
    trees.copy_for_apply(tree, ours)
    for path in filter(lambda path: path.is_file(), ours.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", newline))
    before, flags = trees.snapshot(shutil.copytree(ours, twin)), ("--db", db, "--target", TARGET)
    assert len(wine.tuner_json("apply", "--llama-cpp", ours.name, *flags, cwd=folder)["applied"]) == 1
    cli.json("apply", "--llama-cpp", twin, *flags)
    assert (ours / hooks.FOLDER).is_dir() and trees.snapshot(ours) == trees.snapshot(twin)
    wine.tuner_json("apply", "--llama-cpp", ours, "--revert")
    assert trees.snapshot(ours) == before


def test_analyze_finds_what_it_does_on_linux_and_writes_its_page(folder, cli):
    trace = traces.trace(folder / "spür 1.csv.gz", traces.generation(4) * 8)
    page = folder / "seite ü.html"
    found = wine.tuner_json("analyze", trace, "--html", page)
    assert found["bottlenecks"] == cli.json("analyze", trace)["bottlenecks"] != []
    assert "spür 1" in page.read_text("utf-8")
    assert "mul_mat_vec_q" in wine.tuner("analyze", trace).stdout
