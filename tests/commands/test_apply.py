"""`tuner apply` on copies of the real llama.cpp. Its records are made up, and none of their kernels runs here."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import stored
import trees
from stored import CPU, H100, PROMPT, TOKEN
from trees import edit, record_for, snapshot
from typer.testing import CliRunner

from tuner import database
from tuner.build import dependencies
from tuner.cli import application
from tuner.commands.db import transfer
from tuner.commands.db.selection import Selection
from tuner.core.records import Measurement, Outcome, Replay, Trial
from tuner.core.target import Target
from tuner.database import shipped
from tuner.llamacpp.source import applied, changes, hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support import paths
from tuner.support.errors import InputError, TunerError
from tuner.targets.backends.compiler import LIBRARY_SUFFIX, host_compiler
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import MMVQ
from tuner.targets.solvers.rows import ROWS

RADEON, INSTINCT = Target("hip", "gfx1201", 64), Target("hip", "gfx942", 304)
ROOT = Path("my llama.cpp")
DISPATCH = ROOT / "ggml/src/ggml-cuda/ggml-cuda.cu"
CPU_SOURCE = ROOT / "ggml/src/ggml-cpu/ggml-cpu.c"
GPU_ENTRIES = ROOT / hooks.FOLDER / "tuner-entries-gpu.cuh"

pytestmark = pytest.mark.usefixtures("nothing_shipped")


@pytest.fixture(autouse=True)
def one_compiler(monkeypatch):
    """Whatever is installed here, so that the warnings are the same everywhere."""
    toolchain = BACKENDS["cpu"].toolchain([])
    kernels = dataclasses.replace(toolchain.kernels, version=stored.MADE_BY.compiler)
    for backend in BACKENDS.values():
        monkeypatch.setattr(backend, "toolchain", lambda archs: dataclasses.replace(toolchain, kernels=kernels))


@pytest.fixture(scope="module")
def records(tree):
    return [
        record_for(tree, TOKEN, stored.entry(MMVQ, 8.0)),
        record_for(tree, PROMPT, stored.entry(MMQ, 7.0)),
        record_for(tree, TOKEN, stored.entry(ROWS, 8.0), CPU),
    ]


@pytest.fixture
def clean(tree, records):
    """Only the files that apply reads."""
    trees.copy_for_apply(tree, ROOT)
    stored.database_of("t.db", *records)
    return snapshot(ROOT)


def apply(*words, db="t.db"):
    arguments = ["apply", "--llama-cpp", str(ROOT), "--db", db, *words]
    result = CliRunner().invoke(application("apply"), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in words else result.stdout


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_twice_is_harmless_and_revert_is_exact(clean, line_end):
    for name in filter(clean.get, clean):
        edit(ROOT / name, b"\n", line_end)
    before = snapshot(ROOT)
    assert "files would change" in apply("--check")
    assert snapshot(ROOT) == before

    result = apply("--json")
    assert (len(result["applied"]), result["skipped"], result["warnings"]) == (3, [], [])
    after = snapshot(ROOT)
    assert {name for name in before if after[name] != before[name]} == set(map(Path, hooks.edited()))
    assert all(after[Path(name)].count(b"\n") == after[Path(name)].count(line_end) for name in hooks.edited())
    assert ("Nothing needs changing" in apply(), snapshot(ROOT)) == (True, after)
    apply("--revert")
    assert snapshot(ROOT) == before
    assert apply("--revert", "--json")["files"] == []


def test_the_patch_gives_the_same_tree_and_reverts_too(clean):
    apply("--patch", "p.patch")
    assert snapshot(ROOT) == clean
    subprocess.run(["git", "apply", Path("p.patch").resolve()], cwd=ROOT, check=True, capture_output=True)
    assert apply("--check", "--json")["files"] == []
    apply("--revert")
    assert snapshot(ROOT) == clean


def test_revert_keeps_the_users_later_edits(clean):
    apply()
    edit(DISPATCH, b"#include <vector>", b"#include <vector> // mine")
    (ROOT / hooks.FOLDER / "notes.txt").write_text("mine")
    apply("--revert")
    assert DISPATCH.read_bytes() == clean[DISPATCH.relative_to(ROOT)].replace(b"<vector>\n", b"<vector> // mine\n")
    assert [path.name for path in (ROOT / hooks.FOLDER).iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(("path", "old"), [(GPU_ENTRIES, b"nwarps"), (DISPATCH, b"ggml_tuner_gpu_graphs_stale")])
@pytest.mark.parametrize("words", [(), ("--revert",)])
def test_an_edit_to_the_tuners_own_lines_is_never_overwritten(clean, path, old, words):
    apply()
    edit(path, old, old + b"/* mine */")
    edited = snapshot(ROOT)
    with pytest.raises(InputError, match=path.name):
        apply(*words)
    assert snapshot(ROOT) == edited


@pytest.mark.parametrize("missing", ["an anchor", "a file", "a landmark"])
def test_an_unrecognised_tree_is_left_byte_identical(clean, missing):
    if missing == "an anchor":
        edit(ROOT / "ggml/src/ggml-cuda/mmvq.cu", b"\nvoid ggml_cuda_mul_mat_vec_q(", b"\nvoid renamed(")
    else:
        (ROOT / ("ggml/src/ggml-cuda/mmq.cu" if missing == "a file" else "include/llama.h")).unlink()
    before = snapshot(ROOT)
    with pytest.raises(InputError, match=r"cannot be hooked|has no"):
        apply()
    assert snapshot(ROOT) == before


def test_a_failure_halfway_leaves_the_tree_as_it_was(clean, monkeypatch):
    put = changes._put

    def fail_late(source, path):
        if path.name == "llama.cpp" and source.suffix != ".old":
            raise PermissionError(13, "Permission denied")
        put(source, path)

    monkeypatch.setattr(changes, "_put", fail_late)
    with pytest.raises(PermissionError):
        apply()
    assert snapshot(ROOT) == clean


def test_a_note_that_names_files_outside_the_tree_is_refused(clean):
    (ROOT / hooks.FOLDER).mkdir()
    (ROOT / applied.MANIFEST).write_text(json.dumps({"added": {"../t.db": "0"}}))
    with pytest.raises(InputError, match="is damaged"):
        apply("--revert")


def test_a_dropped_record_leaves_the_tree_with_the_next_apply(clean, records):
    apply()
    [unit] = (ROOT / hooks.GPU_FOLDER).glob("tuner_*.cu")
    with database.opened(Path("t.db")) as db:
        db.withdrawals.add(H100, PROMPT, *records[1].best.choice, "wrong")
    assert not set(apply("--json")["files"]) & set(hooks.edited())
    assert ("mmq" in GPU_ENTRIES.read_text(), unit.exists()) == (False, False)


def test_only_what_may_serve_reaches_the_source(clean, records):
    def at(rows, **changed):
        return dataclasses.replace(records[0], problem=dataclasses.replace(TOKEN, rows=rows), **changed)

    hostile = dataclasses.replace(records[0].best, config=(('x"; evil(); //', 1),))
    others = [
        at(1001, replay=Replay.FAILED),
        at(1002, provenance=stored.MADE_BY),
        at(1003, entries=(hostile, records[0].stock)),
        at(1004),
        dataclasses.replace(records[0], problem=dataclasses.replace(TOKEN, type="evil")),
        at(1005, replay=Replay.PENDING, provenance=dataclasses.replace(records[0].provenance, compiler="evil 1.0")),
    ]
    with database.opened(Path("t.db")) as db:
        db.records.put(*others)
        wrong = Trial(others[3].problem, *others[3].best.choice, Measurement(Outcome.WRONG))
        db.trials.add(H100, others[3].provenance, wrong)
    result = apply("--json")
    assert [item["reason"].split()[0] for item in result["skipped"]] == [
        "invalid:",
        "failed",
        "made",
        "invalid:",
        "failed",
    ]
    assert [item["verified"] for item in result["applied"]] == [True, False, True, True]
    assert ["static check only" in result["warnings"][0], "made with evil 1.0" in result["warnings"][1]] == [True, True]
    assert not [path for path, text in snapshot(ROOT).items() if text and path not in clean and b"evil" in text]
    assert "Left out cuda-sm_90-132 mul_mat-q4_K-1005x" in apply("--verified-only")
    assert "1005" not in GPU_ENTRIES.read_text()


def test_nothing_to_apply_is_a_failure_with_its_reasons(clean):
    stored.database_of("stale.db", stored.record())
    with pytest.raises(TunerError, match=r"1 left out: made with other kernel sources.*--find-mode fast"):
        apply(db="stale.db")
    assert snapshot(ROOT) == clean


def test_shipped_records_are_applied_for_the_users_targets_or_on_request(clean, tree, monkeypatch):
    radeon = record_for(tree, TOKEN, stored.entry(MMVQ, 8.0), Target("hip", "gfx1201", 63))
    more = record_for(tree, TOKEN.at(2), stored.entry(MMVQ, 8.0))
    transfer.export(stored.database_of("shipped.db", radeon, more), Path("system"), Selection())
    monkeypatch.setattr(shipped, "FOLDER", Path("system").resolve())
    assert [item["target"] for item in apply("--json")["applied"]] == [str(CPU), *[str(H100)] * 3]
    assert [item["target"] for item in apply("--json", "--target", "rdna4")["applied"]] == [str(radeon.target)]
    assert [item["target"] for item in apply("--json", "--no-system")["applied"]] == [str(CPU), *[str(H100)] * 2]
    with pytest.raises(TunerError, match="no record to apply"):
        apply("--target", "rdna4", "--no-system")


def test_git_clean_leaves_hooks_that_revert_takes_out_and_apply_renews(clean):
    edit(ROOT / "ggml/src/CMakeLists.txt", b"\n", b"\r\n")
    with (ROOT / "ggml/src/CMakeLists.txt").open("a") as file:
        file.write("# mine, with no line end")
    before = snapshot(ROOT)
    subprocess.run("git init -q && git add .", shell=True, cwd=ROOT, check=True)

    def cleaned():
        subprocess.run(["git", "clean", "-fdq"], cwd=ROOT, check=True)
        assert b"ggml_tuner" in DISPATCH.read_bytes() and not (ROOT / applied.MANIFEST).exists()

    def files():
        return {path: content for path, content in snapshot(ROOT).items() if path.parts[0] != ".git"}

    apply()
    tuned = files()
    cleaned()
    apply()
    assert files() == tuned
    cleaned()
    apply("--revert")
    assert files() == before


@pytest.mark.parametrize("edited", [None, DISPATCH, ROOT / hooks.GPU_FOLDER / "tuner-hook-gpu.cu"])
def test_without_the_tuners_folder_its_units_go_too_unless_something_was_edited(clean, edited):
    apply()
    shutil.rmtree(ROOT / hooks.FOLDER)
    if edited:
        edit(edited, b"ggml_tuner_gpu_matmul", b"/* mine */ ggml_tuner_gpu_matmul")
        before = snapshot(ROOT)
        with pytest.raises(InputError, match=edited.name):
            apply("--revert")
        assert snapshot(ROOT) == before
    else:
        apply("--revert")
        assert snapshot(ROOT) == clean


@pytest.mark.parametrize("words", [(), ("--revert",)])
def test_a_patch_replaces_only_a_patch_of_ours(clean, words):
    apply("--patch", "forth.patch")
    apply()
    apply("--revert", "--patch", "back.patch")
    theirs = changes.as_patch([changes.Change("src/llama.cpp", "a\n", "b\n")])
    Path("theirs.patch").write_bytes(theirs)
    Path("extended.patch").write_bytes(Path("forth.patch").read_bytes() + theirs)
    for path in (*stored.precious_files(""), Path("t.db"), Path("theirs.patch"), Path("extended.patch"), DISPATCH):
        before = path.read_bytes()
        with pytest.raises(InputError, match="is not a patch that the tuner wrote"):
            apply(*words, "--patch", str(path))
        assert path.read_bytes() == before
    for name in ("forth.patch", "back.patch"):
        assert apply(*words, "--target", "cpu", "--patch", name, "--json")["patch"] == name


def test_a_config_that_cannot_be_built_stays_out_of_the_tree(clean, tree):
    stored.database_of("t.db", record_for(tree, TOKEN, stored.entry(MMVQ, 8.0, nwarps=1, threads_per_row=64)))
    [skipped] = apply("--json")["skipped"]
    assert "threads_per_row=64 does not divide the 32 threads" in skipped["reason"]
    assert "mmvq" not in GPU_ENTRIES.read_text()


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("", r"No target was named, .* there for hip-gfx1201-63 \(1\); --target chooses"),
        ("--target sm90", r"No record is for --target sm90\. There are records for .*hip-gfx1201-63 \(1\)"),
        ("--target gfx942", "Stock serves every problem of hip-gfx942-303"),
        ("--no-system", "The database is empty, and --no-system"),
    ],
)
def test_having_no_record_is_blamed_on_its_cause(clean, tree, monkeypatch, words, why):
    radeon = record_for(tree, TOKEN, stored.entry(MMVQ, 8.0), Target("hip", "gfx1201", 63))
    stock = dataclasses.replace(radeon, target=Target("hip", "gfx942", 303), entries=(radeon.stock,))
    transfer.export(stored.database_of("shipped.db", radeon, stock), Path("system"), Selection())
    monkeypatch.setattr(shipped, "FOLDER", Path("system").resolve())
    with pytest.raises(TunerError, match=why):
        apply(*words.split(), db=str(stored.database_of("empty.db")))


def test_several_targets_share_one_tree(clean, tree):
    entry = stored.entry(MMVQ, 8.0)
    stored.database_of("t.db", *(record_for(tree, TOKEN, entry, target) for target in (RADEON, INSTINCT)))
    apply()
    text = GPU_ENTRIES.read_text()
    assert all(f'{{ "{target}",' in text for target in (H100, RADEON, INSTINCT))
    assert (text.count("warp_size = 32;"), text.count("warp_size = 64;")) == (2, 1)
    definitions = [line for line in text.splitlines() if line.startswith(("struct ", "static "))]
    assert len(set(definitions)) == len(definitions)

    stored.database_of("t.db", record_for(tree, TOKEN, entry, Target("hip", "gfx9999", 8)))
    with pytest.raises(InputError, match="No search space knows hip-gfx9999-8"):
        apply()


def ask_the_table(tmp_path, function):
    (tmp_path / BACKENDS["cpu"].entries_file).touch()
    library = tmp_path / f"two-cards{LIBRARY_SUFFIX}"
    source = Path(__file__).parents[1] / "two-cards.cpp"
    built = host_compiler().shared_library([source], library, [paths.NATIVE / "table", tmp_path])
    assert built.ok, built.output
    script = f"import ctypes, sys; ctypes.CDLL(sys.argv[1]).{function}()"
    return subprocess.run([sys.executable, "-c", script, library], capture_output=True, text=True, check=True)


def test_a_winner_reaches_no_other_shape_nor_a_card_that_only_poses_as_its_own(tmp_path):
    assert ask_the_table(tmp_path, "neighbours").stdout.split() == ["second", *["stock"] * 7]


def test_a_backend_that_is_unloaded_takes_only_its_own_records_along(tmp_path):
    assert ask_the_table(tmp_path, "unloading").stdout.split() == ["first", "second", "first", "stock"]


def test_each_card_gets_its_own_records_until_tensors_are_split(tmp_path):
    done = ask_the_table(tmp_path, "before_and_after_a_split")
    assert done.stdout.split() == ["first", "second", "stock", "stock", "stock", "stock"]
    assert done.stderr.count("the GPUs run stock kernels") == 1


def test_only_a_change_to_the_kernel_source_changes_its_hash(clean, tree):
    def sources():
        return [dependencies.fingerprint(Tree.at(ROOT), BACKENDS[name]) for name in ("cpu", "cuda")]

    before = sources()
    assert before == [dependencies.fingerprint(tree, BACKENDS[name]) for name in ("cpu", "cuda")]
    apply()
    edit(ROOT / "src/llama.cpp", b"#include <algorithm>", b"#include <algorithm> // unrelated")
    assert sources() == before
    edit(ROOT / "ggml/src/ggml-cuda/vecdotq.cuh", b"#pragma once", b"#pragma once // changed")
    assert [now == then for now, then in zip(sources(), before, strict=True)] == [True, False]


def test_cmake_builds_stock_with_a_warning_while_the_kernel_source_differs(tree, records):
    for name in ("cmake", "ggml", "include", "src", "vendor"):
        shutil.copytree(tree.root / name, ROOT / name)
    for name in ("CMakeLists.txt", "LICENSE"):
        shutil.copy(tree.root / name, ROOT)
    edit(CPU_SOURCE, b"\n", b"\r\n")
    stored.database_of("t.db", *records)
    apply()
    parts = (f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TOOLS", "EXAMPLES", "TESTS", "APP"))
    assert "tuner: building stock" not in trees.configure(
        ROOT, "build", *parts, "-DGGML_OPENMP=OFF", "-DGGML_CCACHE=OFF"
    )

    def build():
        log = trees.run_cmake("--build", "build", "--target", "ggml-tuner")
        [table] = Path("build").rglob("tuner-table.cpp.o*")
        return b"rows(mapping=" in table.read_bytes(), "tuner: building stock cpu kernels" in log

    assert build() == (True, False)
    edit(CPU_SOURCE, b"#include <assert.h>", b"#include <assert.h> // changed")
    assert build() == (False, True)
    stored.database_of("t.db", record_for(Tree.at(ROOT), TOKEN, stored.entry(ROWS, 8.0), CPU))
    apply()
    assert build() == (True, False)
