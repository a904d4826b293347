"""`tuner apply` killed at each of its steps."""

import itertools
import json
import os
import shutil
from functools import cache, partial
from pathlib import Path

import pytest
import stored
import trees
from kills import killed_at, needs_fork
from stored import PROMPT, TOKEN
from trees import edit, record_for, snapshot

from tuner.build import dependencies
from tuner.commands import apply as applying
from tuner.commands.db.selection import Selection
from tuner.llamacpp.source import applied, hooks
from tuner.support.errors import InputError
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import MMVQ

ROOT, COPY = Path("llama.cpp"), Path("copy")

pytestmark = [pytest.mark.usefixtures("nothing_shipped"), needs_fork]


def apply(db, root=ROOT):
    applying.apply(root, Path(db), Selection())


def copy(source, to):
    shutil.rmtree(to, ignore_errors=True)
    shutil.copytree(source, to)


@pytest.fixture
def states(tree, monkeypatch):
    """The user's own tree, and the same with either database. From one to the other, files change, come and go."""
    monkeypatch.setattr(applying, "_unproven", lambda records: [])
    # It matters to a power cut only, and would take most of the time.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    trees.copy_for_apply(tree, ROOT)
    found = cache(partial(dependencies.of, tree))
    monkeypatch.setattr(dependencies, "of", lambda _, backend, solvers: found(backend, frozenset(solvers)))
    edit(ROOT / "src/llama.cpp", b"#include <algorithm>", b"#include <algorithm> // mine")
    stored.database_of("first.db", record_for(tree, PROMPT, stored.entry(MMQ, 7.0)))
    stored.database_of("second.db", record_for(tree, TOKEN, stored.entry(MMVQ, 8.0)))
    copy(ROOT, "own")
    for name in ("first", "second"):
        copy(ROOT, name)
        apply(f"{name}.db", Path(name))
    return {name: snapshot(Path(name)) for name in ("own", "first", "second")}


def assert_both_ways_lead_out(states):
    copy(ROOT, COPY)
    applying.revert(ROOT)
    assert snapshot(ROOT) == states["own"]
    apply("second.db", COPY)
    assert snapshot(COPY) == states["second"]


@pytest.mark.parametrize(
    ("start", "action"),
    [
        ("own", lambda: apply("first.db")),
        ("first", lambda: apply("second.db")),
        ("first", lambda: applying.revert(ROOT)),
    ],
    ids=["first", "second", "revert"],
)
@pytest.mark.slow
def test_after_a_kill_at_any_step_revert_restores_and_apply_completes(states, start, action):
    halfway, seen = 0, []
    for step in itertools.count():
        copy(start, ROOT)
        if not killed_at(step, action):
            break
        everything = snapshot(ROOT)
        left = {path: content for path, content in everything.items() if ".tuner-" not in str(path)}
        halfway += left not in states.values()
        # Most steps only write one more draft.
        if (state := (left, min(len(everything) - len(left), 3))) not in seen:
            seen.append(state)
            assert_both_ways_lead_out(states)
    assert halfway > 10


def killed_with_a_single_note(states):
    """As release 0.1 left a second apply that was killed after its first rename."""
    copy("first", ROOT)
    scratch = ROOT / "ggml/.tuner-k3_x9qzb"
    scratch.mkdir()
    (scratch / "1").write_text("a draft")
    for name, path in (("first", scratch / "0.old"), ("second", ROOT / applied.MANIFEST)):
        note = json.loads(states[name][Path(applied.MANIFEST)])
        path.write_text(json.dumps({field: note[field] for field in ("format", "inserted", "added")}, indent=1))


def test_what_an_earlier_release_left_is_cleared_too(states):
    killed_with_a_single_note(states)
    assert_both_ways_lead_out(states)


def test_an_edit_made_after_a_kill_is_not_lost_nor_is_a_folder_of_the_users(states):
    killed_with_a_single_note(states)
    entries = ROOT / hooks.FOLDER / "tuner-entries-gpu.cuh"
    edit(entries, b"Generated", b"Mine")
    with pytest.raises(InputError, match=entries.name):
        applying.revert(ROOT)
    edit(entries, b"Mine", b"Generated")
    (ROOT / "ggml/.tuner-settings").mkdir()
    (ROOT / "ggml/.tuner-settings/notes").write_text("mine")
    applying.revert(ROOT)
    assert set(snapshot(ROOT)) - set(states["own"]) == {
        Path("ggml/.tuner-settings"),
        Path("ggml/.tuner-settings/notes"),
    }
