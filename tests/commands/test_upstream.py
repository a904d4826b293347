"""`run --upstream` and `compare` of two trees, on the CPU, where a double stands for llama.cpp's tables."""

import dataclasses
import json
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import doubles
import faulty
import pytest
import sessions
from typer.testing import CliRunner

from profiler.comparison import Ratio
from tuner.build import base
from tuner.cli import application
from tuner.commands.upstream import builds, compare, markdown, run, space, speeds
from tuner.commands.upstream.results import Comparison
from tuner.core.ops.matmul.problem import Matmul
from tuner.session import start
from tuner.session.options import Options
from tuner.support import paths
from tuner.targets.spaces.space import SolverSpace
from tuner.targets.upstream_tables import architectures, spread
from tuner.targets.upstream_tables.table import Table

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timed,
    pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD"),
]

MATMUL = "ggml/src/ggml-cpu/ggml-cpu.c"
NARROW = Matmul("", 128, 256)
ODD = Matmul("", 257, 512)
CACHE_BYTES = 1 << 13


def cpu_table(tree):
    return Table(
        name="double",
        header=doubles.FOLDER / "table-rows.h",
        template=doubles.FOLDER / "table-rows.j2",
        domain={"value": (0, 1)},
        reaches=lambda problem: problem.batch_max == 1,
        traits=lambda problem: {},
        source=None,
        edit=lambda kernels: {"README.md": f"{tree.read('README.md')}{kernels[0].name}\n"},
        describe=lambda entry: f"double {entry.type}",
    )


@pytest.fixture(scope="module")
def tuned(tree, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_PRELOAD", faulty.preloadable("slow-stock", folder))
        patch.setenv("XDG_DATA_HOME", str(folder / "data"))
        patch.setattr(architectures, "named", lambda arch: None)
        patch.setattr(
            architectures, "spaces", lambda _: {"double": SolverSpace(trials=2, parameters={"value": [0, 1]})}
        )
        patch.setattr(space, "tables", lambda tree_, arch, warp_size: [cpu_table(tree)])
        sessions.keep_weights_warm(patch, CACHE_BYTES)
        patch.setattr(spread, "SHAPES", (NARROW, ODD))
        patch.setattr(run, "diff", lambda _, kernels, diff=run.diff: diff(tree, kernels))
        words = ["run", "--upstream", "--json", "--arch", "cpu", "--batch", "1", "--tool", "none"]
        words += ["--model", "synth:tiny", "--model", str(tiny), "-o", str(folder / "out"), "--", "-t", "1"]
        done = CliRunner().invoke(application(), words, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout), folder


def test_a_value_that_loses_or_is_wrong_on_one_shape_of_the_spread_is_refused_with_that_shape(tuned):
    result, _ = tuned
    refused = {one["values"]["value"]: one for one in result["refused"] if one["entry"] == "double q6_K"}
    assert refused[0]["cause"] == "q6_K 128x256" and "slower" in refused[0]["reason"]
    assert refused[1]["cause"] == "q6_K 257x512" and "never written" in refused[1]["reason"]
    text = Path(result["text"]).read_text("utf-8")
    assert "| double q6_K | value=0 | `q6_K 128x256` | `it is slower: 0." in text


def test_of_the_values_that_lose_nowhere_the_fastest_is_chosen(tuned):
    result, _ = tuned
    [chosen] = result["chosen"]
    assert (chosen["entry"], chosen["values"]) == ("double q8_0", {"value": 1})
    assert {shape["problem"] for shape in chosen["shapes"]} >= {"q8_0 1536x512", "q8_0 128x256", "q8_0 257x512"}
    assert [one["model"] for one in result["predicted"] if one["ratio"] > 1] == ["synth:tiny", "tiny.gguf"]


def test_only_the_diff_as_built_is_called_a_speed_up_and_equal_builds_show_no_change(tuned):
    """The double's diff changes no code, whatever its trials have promised."""
    result, _ = tuned
    assert b"+double.q8_0(value=1)\n" in Path(result["patch"]).read_bytes()
    built = result["as_built"]
    assert (built["verdict"], built["wrong"], built["logits"][0]["nmse"]) == ("no significant change", [], 0)
    assert built["verified"]["A"] == built["verified"]["B"] >= 5
    [speed, _] = built["speeds"]
    assert speed["ci"][0] <= speed["ratio"] <= speed["ci"][1] and speed["test"].startswith("tg")
    assert "**No significant change.**" in Path(result["text"]).read_text("utf-8")


def test_no_record_is_made(tuned):
    _, folder = tuned
    assert not (folder / "data").exists()
    with sqlite3.connect(folder / "out" / run.TRIALS) as sql:
        trials, records = (sql.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in ("trials", "records"))
    assert trials > 6 and records == 0


@pytest.mark.usefixtures("tuned")
def test_a_tree_that_skips_weights_is_reported_as_wrong_and_not_timed(cli, tree, tiny):
    # Where the run above built its second tree, so that only this file is compiled.
    second = paths.cache("source") / f"patched-{paths.digest(str(tree.root))}"
    skipping = tree.read(MATMUL).replace("vec_dot(ne00, &tmp[(ir0", "vec_dot(ne00 / 2, &tmp[(ir0")
    base.copy_tree(tree, {MATMUL: skipping}, second)
    try:
        done = cli(
            "compare", tree.root, second, "--arch", "cpu", "--model", tiny, "--batch", 1, "--ops", "none", "--json"
        )
    finally:
        shutil.rmtree(second)
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["speeds"]) == (1, "wrong", [])
    assert {fault["build"] for fault in result["wrong"]} == {"B"}
    assert "q6_K 512x1536" in {fault["problem"] for fault in result["wrong"]}
    text = markdown.comparison(Comparison.model_validate(result))
    assert "**Wrong.**" in text and "outputs are off" in text and "faster" not in text


def test_a_slower_build_is_a_regression(tiny, short_rounds, tmp_path, monkeypatch):
    sessions.keep_weights_warm(monkeypatch, CACHE_BYTES)
    options = Options(arch="cpu", batches="1", tools=[], llama_flags=["-t", "1"])
    built = start.build(options)
    slowed = dataclasses.replace(built.setup, pin={"LD_PRELOAD": faulty.preloadable("slow-stock", tmp_path)})
    a, b = builds.Build("a", "", built), builds.Build("b", "", dataclasses.replace(built, setup=slowed))
    result = compare.measured(a, b, compare.requests(options, [str(tiny)]), compare.Evidence(ops=None)).to_json()
    [speed] = result["speeds"]
    assert (result["verdict"], result["ok"], speed["after"] < speed["before"]) == ("slower", False, True)


def test_a_loss_is_shown_and_names_stay_text(tuned):
    built = tuned[0]["as_built"]
    name = "a|b`<img src=x>\n@someone\x1b[2J"
    lost = built["speeds"][0] | {"model": name, "ratio": 0.9, "change": "slower"}
    text = markdown.comparison(Comparison.model_validate(built | {"speeds": [lost], "command": f"tuner {name}"}))
    assert "| `` a\\|b`<img src=x> @someone\\x1b[2J `` |" in text and "| **slower** |" in text
    assert "\x1b" not in text and "\n@someone" not in text


@pytest.mark.parametrize(
    ("ratio", "change"),
    [
        (Ratio(1.2, 1.1, 1.3), "faster"),
        (Ratio(0.97, 0.96, 0.99), "slower"),
        (Ratio(1.2, 0.99, 1.3), "no significant change"),
        (Ratio(1.004, 1.003, 1.005), "no significant change"),
    ],
)
def test_a_change_must_be_beyond_the_noise_and_the_resolution(ratio, change):
    assert speeds.Speed(1, 1, ratio).change == change


def test_the_commit_is_the_trees_own(tmp_path):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-C", tmp_path]
    (tmp_path / "inside").mkdir()
    (tmp_path / "inside" / "file").write_text("1")
    for words in (["init"], ["add", "."], ["commit", "-m", "One"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    head = subprocess.run([*git, "rev-parse", "HEAD"], capture_output=True, text=True).stdout[:10]
    assert (builds.revision(tmp_path), builds.revision(tmp_path / "inside")) == (head, "not a git checkout")
    (tmp_path / "inside" / "file").write_text("22")
    assert builds.revision(tmp_path) == f"{head} with uncommitted changes"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--upstream", "--arch", "cpu"], "knows none for cpu"),
        (["run", "--upstream", "--db", "mine.db"], "makes no records"),
        (["run", "--model", "synth:tiny", "--model", "synth:tiny-moe"], "only with --upstream"),
        (["compare", "TREE", ".", "--model", "synth:tiny"], "is not a llama.cpp source tree"),
        (["compare", "TREE", "TREE"], "at least one --model"),
        (["compare", "TREE", "TREE", "--model", "synth:tiny", "--text", __file__], "needs a real model"),
    ],
)
def test_wrong_usage_is_refused_before_anything_is_built(cli, tree, tmp_path, arguments, message):
    done = cli(*(tree.root if word == "TREE" else word for word in arguments))
    assert (done.returncode, message in done.stderr, "Building" in done.stderr) == (2, True, False), done.stderr
    assert list(tmp_path.iterdir()) == []
