"""What is delivered is right and no slower, and nothing is delivered or stored before it has passed."""

import dataclasses
import sys
from contextlib import nullcontext
from pathlib import Path

import faulty
import pytest
import sessions
import stored
import trees

from tuner import database
from tuner.accept import rule, whole_model
from tuner.accept.decision import Decision
from tuner.core.config import STOCK
from tuner.core.records import Entry, Record
from tuner.search.limits import Limits
from tuner.session import delivery
from tuner.support.errors import TunerError
from tuner.targets.spaces.space import SolverSpace

pytestmark = [
    pytest.mark.timed,
    pytest.mark.skipif(sys.platform != "linux", reason="stock is slowed through LD_PRELOAD"),
    pytest.mark.usefixtures("short_rounds"),
]
OUT = Path("out")


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    folder = tmp_path_factory.mktemp("delivery")
    with pytest.MonkeyPatch.context() as patch, sessions.with_faulty_solver("cpu"):
        patch.setenv("LD_PRELOAD", faulty.preloadable("slow-stock", folder))
        # With one copy of the weights, a kernel can tell a rig from a model.
        sessions.keep_weights_warm(patch, 8192)
        with sessions.opened(sessions.options("cpu", folder, llama_flags=("-t", "1"))) as run:
            yield run


@pytest.fixture
def run(ready):
    with database.opened(Path("t.db")) as store:
        yield dataclasses.replace(ready, session=sessions.with_database(ready.session, store))


def config(fault):
    return (("fault", faulty.CPU_FAULTS.index(fault)),)


def problem_of(run, rows, k=512):
    return next(job.problem for job in run.workload.jobs if (job.problem.rows, job.problem.k) == (rows, k))


def decision_for(run, faults):
    session, stock = run.session, Entry(STOCK, (), 10.0)
    entries = {problem: (Entry("faulty", config(fault), 5.0), stock) for problem, fault in faults.items()}
    return Decision(
        [Record(session.store.target, problem, both, session.store.provenance) for problem, both in entries.items()], []
    )


def model_of(run):
    problems = [job.problem for job in run.workload.jobs]
    return delivery.Model(lambda: nullcontext(run), problems, 0.05, dict.fromkeys((p.key for p in problems), 0))


def deliver(run, decision):
    return delivery.Delivery(run.session, OUT).of(decision, {"tiny": model_of(run)})["tiny"].to_json()


def serving(run):
    return {
        r.problem: faulty.CPU_FAULTS[r.best.config[0][1]]
        for r in run.session.store.database.records.all(run.session.store.target)
        if r.tuned
    }


def searched(run, faults):
    """Each problem's trials are of its own faults, which rank in the given order."""
    space = SolverSpace(trials=1, parameters={"fault": list(range(len(faulty.CPU_FAULTS)))})
    session = dataclasses.replace(
        run.session, space=run.session.space.model_copy(update={"solvers": {"faulty": space}})
    )
    for problem, names in faults.items():
        for name in names:
            assert sessions.trial(session, problem, faulty.CPU.kernel(problem, config(name))).result.cost < 0.9
    run = dataclasses.replace(run, session=session, workload=sessions.only(run, faults.__contains__))
    findings = session.searcher.search(run.workload.jobs, Limits(until=0.0))
    # Only the first is offered, so that the finalists' race cannot put another ahead of it.
    first = {p: [t for t in found if t.config == config(faults[p][0])] for p, found in findings.passed.items()}
    return run, dataclasses.replace(findings, passed=first)


@pytest.mark.parametrize("calls", ["many, so that the model is slower", "few, so that the other's gain hides it"])
@pytest.mark.slow
def test_a_kernel_that_is_faster_alone_and_slower_in_the_model_is_withdrawn(run, calls):
    small, large, once = problem_of(run, 256), problem_of(run, 1536), problem_of(run, 4096)
    slow, good = (small, large) if calls.startswith("many") else (once, small)
    run, findings = searched(run, {slow: ["slow_in_the_model"], good: ["right"]})
    decision = rule.apply(run.session.searcher, run.workload, findings, 0.05)
    assert serving(run) == {}
    result = deliver(run, decision)
    [withdrawn], [speed] = result["withdrawn"], result["end_to_end"].values()
    assert (withdrawn["key"], withdrawn["reason"][:19]) == (slow.key, "the model is slower")
    assert (serving(run), speed["ratio"] > 1) == ({good: "right"}, True)
    assert b"fault=%d)" % config("slow_in_the_model")[0][1] not in (OUT / "bin/libggml-tuner.so").read_bytes()


@pytest.mark.parametrize("fault", ["slow_in_the_model", "wrong_in_the_model"])
@pytest.mark.slow
def test_the_runner_up_of_a_withdrawn_config_serves(run, fault):
    problem = problem_of(run, 256)
    run, findings = searched(run, {problem: [fault, "right"]})
    result = deliver(run, rule.apply(run.session.searcher, run.workload, findings, 0.05))
    assert (serving(run), len(result["withdrawn"]), len(result["accepted"])) == ({problem: "right"}, 1, 1)


@pytest.mark.slow
def test_a_build_that_measures_slower_is_bisected_and_the_rest_is_delivered(run):
    slow, good = problem_of(run, 256), problem_of(run, 1536)
    result = deliver(run, decision_for(run, {slow: "slow_in_the_model", good: "right"}))
    assert serving(run) == {good: "right"}
    assert [w.problem for w in run.session.store.database.withdrawals.all()] == [slow]
    assert min(speed["ratio"] for speed in result["end_to_end"].values()) > 1


def test_a_record_from_an_earlier_run_is_checked_on_the_built_files_alone(run):
    wrong, good = problem_of(run, 256), problem_of(run, 1536)
    earlier = decision_for(run, {wrong: "wrong_in_the_model", good: "right"})
    earlier.put_into(run.session.store)
    assert whole_model.Check(run.session.searcher, run.workload, 0.05).of(earlier).withdrawn == []
    [withdrawn] = deliver(run, earlier)["withdrawn"]
    assert (serving(run), withdrawn["key"], "logits" in withdrawn["reason"]) == ({good: "right"}, wrong.key, True)


@pytest.mark.parametrize("minor", [False, True])
def test_a_size_between_the_main_ones_is_checked_on_the_built_files_alone(run, minor):
    wrong, good = problem_of(run, 256), problem_of(run, 1536)
    run = dataclasses.replace(run, workload=dataclasses.replace(run.workload, minor=(wrong.batch,) * minor))
    decision = decision_for(run, {wrong: "wrong_in_the_model", good: "right"})
    checked = whole_model.Check(run.session.searcher, run.workload, 0.05).of(decision)
    assert len(checked.withdrawn) == (not minor)
    [withdrawn] = deliver(run, checked)["withdrawn"]
    assert (serving(run), withdrawn["key"], "logits" in withdrawn["reason"]) == ({good: "right"}, wrong.key, True)


@pytest.mark.parametrize(("recorded_us", "left_out"), [(0.001, False), (1e6, True)])
def test_a_current_record_is_left_out_in_turn_only_once_stock_has_caught_up(run, monkeypatch, recorded_us, left_out):
    problem, asked = problem_of(run, 256), []
    [record] = decision_for(run, {problem: "right"}).records
    best = dataclasses.replace(record.best, time_us=recorded_us)
    earlier = Decision([dataclasses.replace(record, entries=(best, record.stock))], [])
    earlier.put_into(run.session.store)
    monkeypatch.setattr(whole_model.together, "costly", lambda _, __, problems, ___: asked.extend(problems) or {})
    whole_model.Check(run.session.searcher, run.workload, 0.05).of(earlier)
    assert asked == [problem] * left_out


@pytest.mark.parametrize("fault", ["slow_once_built_in", "wrong_once_built_in"])
def test_a_fault_that_only_the_built_files_show_delivers_stock(run, fault):
    problem = problem_of(run, 256)
    result = deliver(run, decision_for(run, {problem: fault}))
    assert (serving(run), result["accepted"], result["logits"]["nmse"]) == ({}, [], 0)
    assert "no single config" in result["withdrawn"][0]["reason"]
    assert b"faulty(" not in (OUT / "bin/libggml-tuner.so").read_bytes() + (OUT / "tuned.patch").read_bytes()
    assert run.session.store.record(problem).reopened


@pytest.mark.parametrize("failure", ["the build", "its check", "Ctrl-C"])
def test_a_failed_run_leaves_the_earlier_folder_and_records(run, failure, monkeypatch):
    first, second = problem_of(run, 256), problem_of(run, 1536)
    deliver(run, decision_for(run, {first: "right"}))
    before = trees.snapshot(OUT), stored.query("t.db", "SELECT * FROM records")

    def fail(*_):
        raise KeyboardInterrupt if failure == "Ctrl-C" else TunerError("the device is gone")

    monkeypatch.setattr(delivery.together, "speed", fail)
    fault = "does_not_compile_built_in" if failure == "the build" else "right"
    with pytest.raises(KeyboardInterrupt if failure == "Ctrl-C" else TunerError):
        deliver(run, decision_for(run, {first: "right", second: fault}))
    assert (trees.snapshot(OUT), stored.query("t.db", "SELECT * FROM records")) == before


def test_a_model_that_fails_takes_its_own_records_out_of_a_shared_build(run):
    shared, own = problem_of(run, 256), problem_of(run, 1536)

    def gone():
        raise TunerError("the file is gone")

    first = model_of(dataclasses.replace(run, workload=sessions.only(run, lambda problem: problem == shared)))
    models, failed = {"first": first, "second": dataclasses.replace(model_of(run), opened=gone)}, {}
    decision = decision_for(run, {shared: "right", own: "right"})
    results = delivery.Delivery(run.session, OUT).of(decision, models, failed.__setitem__)
    assert (list(results), list(failed), serving(run)) == (["first"], ["second"], {shared: "right"})
    assert "1536" not in (OUT / "tuned.patch").read_text()


def test_what_the_user_keeps_among_the_programs_stays_and_an_earlier_builds_programs_go(run):
    deliver(run, Decision([], []))
    theirs = {"llama-3.gguf": b"GGUF", "serve.sh": b"#!/bin/sh", "logs/llama.log": b"hello", "mine": b"\x7fELF"}
    (OUT / "bin/logs").mkdir()
    for name, content in (theirs | {"llama-cli": b"\x7fELF"}).items():
        (OUT / "bin" / name).write_bytes(content)
    deliver(run, Decision([], []))
    assert {name: (OUT / "bin" / name).read_bytes() for name in theirs} == theirs
    assert not (OUT / "bin/llama-cli").exists()
    assert sorted(path.name for path in OUT.iterdir()) == ["bin", "tuned.patch"]
