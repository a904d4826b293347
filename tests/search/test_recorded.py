"""Records that meet a device: the find modes, staleness, and the replay of `db verify`."""

import dataclasses
import sys
import threading
from collections import Counter
from pathlib import Path

import faulty
import pytest
import sessions
import stored

from tuner import api, database
from tuner.commands.db import browse, merge, transfer, verify
from tuner.commands.db.selection import Selection
from tuner.core.config import STOCK
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Entry, Measurement, Outcome, Record, Replay, Trial
from tuner.search.limits import FindMode, Limits
from tuner.session import start
from tuner.support.errors import TunerError
from tuner.targets.solvers.mmvq import MMVQ
from tuner.targets.solvers.rows import ROWS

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
    with pytest.MonkeyPatch.context() as patch, sessions.with_faulty_solver("cpu"):
        patch.setenv("LD_PRELOAD", faulty.preloadable("slow-stock", folder))
        with sessions.opened(sessions.options("cpu", folder, llama_flags=ONE_THREAD)) as run:
            yield run


@pytest.fixture
def session(ready):
    with database.opened(Path("t.db")) as store:
        yield sessions.with_database(ready.session, store)


@pytest.fixture
def load(ready):
    return sessions.only(ready, lambda problem: (problem.type, problem.rows, problem.k) == ("q8_0", 256, 512))


def plant(session, load, *entries, replay=Replay.PENDING, target=None, **made_by):
    provenance = dataclasses.replace(session.store.provenance, **made_by)
    entries = *entries, Entry(STOCK, (), 10.0)
    session.store.put(Record(target or session.store.target, load.jobs[0].problem, entries, provenance, replay))


def tried(session, load):
    return [(t.solver, t.config) for t in session.store.trials(load.jobs[0].problem)]


def search(session, load, mode, trials=3):
    space = session.space.overridden({"solvers": {"rows": {"trials": trials}}}, "the test")
    return dataclasses.replace(session, space=space).searcher.search(load.jobs, Limits(mode=mode))


@pytest.mark.parametrize("changed", [{}, {"kernel_source": "older"}, {"compiler": "older"}])
def test_fast_mode_tries_an_imported_or_stale_record_and_searches_nothing(session, load, changed):
    plant(session, load, UNUSUAL, replay=Replay.PASSED if changed else Replay.PENDING, **changed)
    problem = load.jobs[0].problem
    [[passed]] = search(session, load, FindMode.FAST).passed.values()
    assert tried(session, load) == [(passed.solver, passed.config)] == [UNUSUAL.choice]
    assert session.store.current_record(problem) is None
    assert ("other kernel sources" in session.store.decisions(problem)[0].reason) == bool(changed)


def test_hybrid_searches_only_the_misses_and_full_searches_again(session, load):
    plant(session, load, UNUSUAL)
    search(session, load, FindMode.HYBRID)
    assert tried(session, load) == [UNUSUAL.choice]
    assert search(session, load, FindMode.FULL).counts[Outcome.OK] == 3


@pytest.mark.parametrize(("cost", "searched"), [(0.9, False), (0.97, True)])
def test_a_stale_record_is_searched_again_only_if_it_no_longer_gains(session, load, cost, searched):
    plant(session, load, UNUSUAL, replay=Replay.PASSED, kernel_source="older")
    session.store.add(Trial(load.jobs[0].problem, *UNUSUAL.choice, Measurement(Outcome.OK, "", 10 * cost, 10)))
    assert bool(search(session, load, FindMode.HYBRID).counts[Outcome.OK]) == searched


@pytest.mark.parametrize(("cost", "searched"), [(0.97, False), (0.9, True), (None, True)])
def test_where_stock_had_won_a_solver_is_searched_again_unless_its_best_still_loses(session, load, cost, searched):
    problem, loser = load.jobs[0].problem, dataclasses.replace(UNUSUAL, evidence={"accepted": False})
    entries = Entry(STOCK, (), 1.0), *([loser] if cost else [])
    older = dataclasses.replace(session.store.provenance, kernel_source="older")
    session.store.put(Record(session.store.target, problem, entries, older))
    if cost:
        session.store.add(Trial(problem, *UNUSUAL.choice, Measurement(Outcome.OK, "", 10 * cost, 10)))
    assert bool(search(session, load, FindMode.HYBRID).counts[Outcome.OK]) == searched


def test_what_is_compiled_ahead_is_not_compiled_again(session, load, monkeypatch, tmp_path):
    builder, units, asked = dataclasses.replace(session.builder), [], threading.Event()
    real = type(builder)._compile
    monkeypatch.setitem(vars(builder), "_folder", tmp_path)
    monkeypatch.setattr(type(builder), "_compile", lambda *both: (units.append(both[1]), asked.wait(), real(*both))[2])
    first, second, third = (
        ROWS.kernel(load.jobs[0].problem, stored.entry(ROWS, 1, chunk_rows=n).config) for n in (4, 8, 16)
    )
    with builder.ahead([first, second], 0), builder.start([second, third]) as batch:
        asked.set()
        assert set(batch.results()) == {second, third}
    assert Counter(kernel for unit in units for kernel in unit) == Counter([first, second, third])


def test_a_record_whose_own_code_is_the_same_needs_no_trial(session, load):
    own_code = session.builder.code.of(load.jobs[0].problem, UNUSUAL.solver)
    plant(session, load, UNUSUAL, replay=Replay.PASSED, kernel_source="older", own_code=own_code)
    search(session, load, FindMode.HYBRID)
    assert (tried(session, load), session.store.current_record(load.jobs[0].problem).best) == ([], UNUSUAL)


def test_a_neighbours_record_only_seeds(session, load):
    seed = stored.entry(ROWS, 5.0, chunk_rows=4, tile_columns=1, prefetch_rows=8)
    plant(
        session,
        load,
        seed,
        target=dataclasses.replace(session.store.target, compute_units=session.store.target.compute_units + 1),
    )
    with pytest.raises(TunerError, match="There is no record"):
        search(session, load, FindMode.FAST)
    search(session, load, FindMode.HYBRID)
    assert (seed.choice in tried(session, load), len(tried(session, load))) == (True, 3)


def test_a_wrong_record_is_withdrawn_and_its_runner_up_is_tried(session, load):
    wrong = broken("skips_a_block")
    plant(session, load, wrong, dataclasses.replace(UNUSUAL, evidence={"accepted": False}))
    [[passed]] = search(session, load, FindMode.FAST).passed.values()
    assert (passed.config, [w.choice for w in session.store.database.withdrawals.all()]) == (
        UNUSUAL.config,
        [wrong.choice],
    )


def test_a_drop_makes_a_miss_and_no_search_brings_the_config_back(session, load):
    first = Entry("rows", ROWS.config(session.space.solvers["rows"].first[0]), 5.0)
    plant(session, load, first, replay=Replay.PASSED)
    session.store.withdraw(load.jobs[0].problem, *first.choice, "wrong in the field")
    [passed] = search(session, load, FindMode.HYBRID).passed.values()
    assert passed
    assert first.config not in [trial.config for trial in passed]


@pytest.mark.parametrize("where", sessions.BOTH)
def test_verify_finds_a_planted_wrong_record_and_diff_shows_it_alone(where, tmp_path):
    options = sessions.options(where, tmp_path, tools=None if where == "gpu" and sessions.GPU_BUNDLE else ())

    def check(drop=False):
        result = verify.verify(options, None, Selection(), system=False, static_only=False, drop=drop)
        return result["ok"], [item["outcome"] for item in result["replayed"]]

    good = stored.entry(ROWS if where == "cpu" else MMVQ, 5.0)
    with sessions.with_faulty_solver(where):
        with database.opened(options.database) as store, start.build(options).session(store) as session:
            stock = Entry(STOCK, (), 10.0)
            clean = Record(
                session.store.target, Matmul("q8_0", 256, 512), (good, stock), session.store.provenance, Replay.PENDING
            )
            store.records.put(clean)
        assert check() == (True, ["ok"])
        wrong = broken("skips_a_block", where)
        planted = dataclasses.replace(clean, problem=Matmul("q8_0", 512, 512), entries=(wrong, good, stock))
        stored.database_of(options.database, planted)
        transfer.export(options.database, Path("before.json"), Selection())
        assert check(drop=True) == (False, ["ok", "wrong"])
        [difference] = browse.diff(Path("before.json"), options.database, Selection())["differences"]
        assert (difference["key"], difference["after"]["entries"][0]["solver"]) == (planted.problem.key, good.solver)
        assert check() == (True, ["ok", "ok"])
    assert stored.query(options.database, "SELECT replay FROM records") == [("passed",)] * 2


def test_a_replay_covers_both_ends_of_a_range_and_marks_the_record(session, load):
    ranged = dataclasses.replace(load.jobs[0].problem, batch_min=33, batch_max=64)
    entries = broken("wrong_at_odd_batches"), Entry(STOCK, (), 10.0)
    session.store.put(Record(session.store.target, ranged, entries, session.store.provenance, Replay.PENDING))
    options = dataclasses.replace(sessions.options("cpu", Path()), database=Path("t.db"))
    [replayed] = verify.verify(options, None, Selection(), system=False, static_only=False, drop=False)["replayed"]
    assert (replayed["outcome"], replayed["detail"][:16]) == ("wrong", "at a batch of 33")
    assert (session.store.record(ranged).replay, session.store.database.withdrawals.all()) == (Replay.FAILED, [])


@pytest.mark.timed
def test_an_imported_stale_record_reaches_a_verified_build_through_python(session, load, short_rounds):
    plant(session, load, UNUSUAL, kernel_source="older")
    transfer.export(Path("t.db"), Path("out"), Selection())
    merge.take_in(Path("new.db"), [Path("out")], Selection(), merge.Policy.KEEP)
    line = ["llama-server", "-m", "synth:tiny", *ONE_THREAD, "--api-key", "s3cret"]
    result = api.run(arch="cpu", db="new.db", batch=[1], find_mode="fast", llama_flags=line)
    assert "s3cret" not in str(result)
    [accepted] = result["accepted"]
    assert (accepted["config"], result["trials"]["ok"]) == (dict(UNUSUAL.config), 1)
    assert accepted["kernel"].encode() in Path(result["binaries"], "libggml-tuner.so").read_bytes()
    with api.open_database("new.db") as opened:
        record = opened.lookup(result["target"], accepted["key"])
    made_by = dataclasses.replace(
        session.store.provenance, own_code=session.builder.code.of(load.jobs[0].problem, "rows")
    )
    assert (record["replay"], record["provenance"]) == ("passed", vars(made_by))
