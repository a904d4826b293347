"""Records that meet a device: the find modes, staleness, and the replay of `db verify`."""

import dataclasses
import sys
from pathlib import Path

import faulty
import labs
import pytest
import stored

from tuner import api, database, start
from tuner.curate import browse, merge, transfer, verify
from tuner.curate.selection import Selection
from tuner.errors import TunerError
from tuner.options import FindMode
from tuner.problem import Problem
from tuner.records import Entry, Outcome, Record, Replay
from tuner.search import loop
from tuner.solvers import MMVQ, ROWS, STOCK

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="stock is slowed through LD_PRELOAD"),
    pytest.mark.usefixtures("nothing_shipped"),
]
# Threads that wait for each other are slow on a busy machine.
ONE_THREAD = "-t", "1"
# Outside the search space, so that only a record can bring it up.
UNUSUAL = stored.entry(ROWS, 5.0, chunk_rows=24, tile_columns=1)


def broken(fault, where="cpu", **evidence):
    faults = faulty.CPU_FAULTS if where == "cpu" else faulty.GPU_FAULTS
    return Entry("faulty", (("fault", faults.index(fault)),), 1.0, 0, evidence)


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    with pytest.MonkeyPatch.context() as patch, labs.with_faulty_solver("cpu"):
        patch.setenv("LD_PRELOAD", faulty.preloadable("slow-stock", folder))
        with start.ready(labs.options("cpu", folder, llama_flags=ONE_THREAD)) as run:
            yield run


@pytest.fixture
def lab(ready):
    with database.opened(Path("t.db")) as store:
        yield dataclasses.replace(ready.lab, database=store)


@pytest.fixture
def load(ready):
    return labs.only(ready, lambda problem: (problem.type, problem.rows, problem.k) == ("q8_0", 256, 512))


def plant(lab, load, *entries, replay=Replay.PENDING, target=None, **made_by):
    provenance = dataclasses.replace(lab.provenance, **made_by)
    entries = *entries, Entry(STOCK, (), 10.0)
    lab.database.put(Record(target or lab.target, load.jobs[0].problem, entries, provenance, replay))


def tried(lab, load):
    return [(t.solver, t.config) for t in lab.database.trials(lab.target, lab.provenance, load.jobs[0].problem)]


def search(lab, load, mode, trials=3):
    space = lab.space.overridden({"solvers": {"rows": {"trials": trials}}}, "the test")
    return loop.search(dataclasses.replace(lab, space=space), load.jobs, loop.Limits(mode=mode))


@pytest.mark.parametrize("changed", [{}, {"kernel_source": "older"}, {"compiler": "older"}])
def test_fast_mode_tries_an_imported_or_stale_record_and_searches_nothing(lab, load, changed):
    plant(lab, load, UNUSUAL, replay=Replay.PASSED if changed else Replay.PENDING, **changed)
    problem = load.jobs[0].problem
    [[passed]] = search(lab, load, FindMode.FAST).passed.values()
    assert tried(lab, load) == [(passed.solver, passed.config)] == [UNUSUAL.choice]
    assert lab.current_record(problem) is None
    assert ("other kernel sources" in lab.database.decisions(lab.target, problem)[0].reason) == bool(changed)


def test_hybrid_searches_only_the_misses_and_full_searches_again(lab, load):
    plant(lab, load, UNUSUAL)
    search(lab, load, FindMode.HYBRID)
    assert tried(lab, load) == [UNUSUAL.choice]
    assert search(lab, load, FindMode.FULL).counts[Outcome.OK] == 3


def test_a_stale_record_is_the_first_trial_of_a_new_search(lab, load):
    plant(lab, load, UNUSUAL, replay=Replay.PASSED, kernel_source="older")
    search(lab, load, FindMode.HYBRID)
    assert (tried(lab, load)[0], len(tried(lab, load)) > 1) == (UNUSUAL.choice, True)


def test_a_neighbours_record_only_seeds(lab, load):
    seed = stored.entry(ROWS, 5.0, chunk_rows=4, tile_columns=1, prefetch_rows=8)
    plant(lab, load, seed, target=dataclasses.replace(lab.target, compute_units=lab.target.compute_units + 1))
    with pytest.raises(TunerError, match="There is no record"):
        search(lab, load, FindMode.FAST)
    search(lab, load, FindMode.HYBRID)
    assert (seed.choice in tried(lab, load), len(tried(lab, load))) == (True, 3)


def test_a_wrong_record_is_withdrawn_and_its_runner_up_is_tried(lab, load):
    wrong = broken("skips_a_block")
    plant(lab, load, wrong, dataclasses.replace(UNUSUAL, evidence={"accepted": False}))
    [[passed]] = search(lab, load, FindMode.FAST).passed.values()
    assert (passed.config, [w.choice for w in lab.database.withdrawals()]) == (UNUSUAL.config, [wrong.choice])


def test_a_drop_makes_a_miss_and_no_search_brings_the_config_back(lab, load):
    first = Entry("rows", ROWS.config(lab.space.solvers["rows"].first[0]), 5.0)
    plant(lab, load, first, replay=Replay.PASSED)
    lab.withdraw(load.jobs[0].problem, *first.choice, "wrong in the field")
    [passed] = search(lab, load, FindMode.HYBRID).passed.values()
    assert passed
    assert first.config not in [trial.config for trial in passed]


@pytest.mark.parametrize("where", labs.BOTH)
def test_verify_finds_a_planted_wrong_record_and_diff_shows_it_alone(where, tmp_path):
    options = labs.options(where, tmp_path, tools=None if where == "gpu" and labs.GPU_BUNDLE else ())

    def check(drop=False):
        result = verify.verify(options, None, Selection(), system=False, static_only=False, drop=drop)
        return result["ok"], [item["outcome"] for item in result["replayed"]]

    good = stored.entry(ROWS if where == "cpu" else MMVQ, 5.0)
    with labs.with_faulty_solver(where):
        with database.opened(options.database) as store, start.site(options).lab(store) as lab:
            stock = Entry(STOCK, (), 10.0)
            clean = Record(lab.target, Problem("q8_0", 256, 512), (good, stock), lab.provenance, Replay.PENDING)
            store.put(clean)
        assert check() == (True, ["ok"])
        wrong = broken("skips_a_block", where)
        planted = dataclasses.replace(clean, problem=Problem("q8_0", 512, 512), entries=(wrong, good, stock))
        stored.database_of(options.database, planted)
        transfer.export(options.database, Path("before.json"), Selection())
        assert check(drop=True) == (False, ["ok", "wrong"])
        [difference] = browse.diff(Path("before.json"), options.database, Selection())["differences"]
        assert (difference["key"], difference["after"]["entries"][0]["solver"]) == (planted.problem.key, good.solver)
        assert check() == (True, ["ok", "ok"])
    assert stored.query(options.database, "SELECT replay FROM records") == [("passed",)] * 2


def test_a_replay_covers_both_ends_of_a_range_and_marks_the_record(lab, load):
    ranged = dataclasses.replace(load.jobs[0].problem, batch_min=33, batch_max=64)
    entries = broken("wrong_at_odd_batches"), Entry(STOCK, (), 10.0)
    lab.database.put(Record(lab.target, ranged, entries, lab.provenance, Replay.PENDING))
    options = dataclasses.replace(labs.options("cpu", Path()), database=Path("t.db"))
    [replayed] = verify.verify(options, None, Selection(), system=False, static_only=False, drop=False)["replayed"]
    assert (replayed["outcome"], replayed["detail"][:16]) == ("wrong", "at a batch of 33")
    assert (lab.database.record(lab.target, ranged).replay, lab.database.withdrawals()) == (Replay.FAILED, [])


@pytest.mark.timed
def test_an_imported_stale_record_reaches_a_verified_build_through_python(lab, load, short_rounds):
    plant(lab, load, UNUSUAL, kernel_source="older")
    transfer.export(Path("t.db"), Path("out"), Selection())
    merge.take_in(Path("new.db"), [Path("out")], Selection(), merge.Policy.KEEP)
    result = api.run(arch="cpu", db="new.db", batch=[1], find_mode="fast", llama_flags=ONE_THREAD)
    [accepted] = result["accepted"]
    assert (accepted["config"], result["trials"]["ok"]) == (dict(UNUSUAL.config), 1)
    assert accepted["kernel"].encode() in Path(result["binaries"], "libggml-tuner.so").read_bytes()
    with api.open_database("new.db") as opened:
        record = opened.lookup(result["target"], accepted["key"])
    assert (record["replay"], record["provenance"]) == ("passed", vars(lab.provenance))
