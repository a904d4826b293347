"""A driver reset, played by a CPU kernel that dies with the words of AMD's runtime."""

import dataclasses
import sys

import doubles
import pytest
import sessions

from profiler.resources import Resources
from tuner import database
from tuner.accept import replay
from tuner.build.candidates import Compiled
from tuner.core.config import STOCK
from tuner.core.records import Entry, Outcome
from tuner.measure.worker import supervisor
from tuner.measure.worker.bench import Bench
from tuner.session import start
from tuner.support.errors import MachineFault
from tuner.targets.backends.shared_kernel import SharedKernel

# In place of Python: while the file counts above zero, the device is still away.
RESETTING_DEVICE = """
import os, pathlib, sys
away = pathlib.Path(sys.argv[1])
if starts := int(away.read_text()):
    away.write_text(str(starts - 1))
    sys.exit("ggml_cuda_init: failed to initialize ROCm: no ROCm-capable device is detected")
os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
"""


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    with sessions.opened(sessions.options("cpu", tmp_path_factory.mktemp("loss"))) as run:
        yield run.session, run.workload.jobs[-1].problem


@pytest.fixture
def problem(ready):
    return ready[1]


@pytest.fixture
def away(tmp_path):
    (tmp_path / "away").write_text("0")
    return tmp_path / "away"


@pytest.fixture
def session(ready, problem, away, monkeypatch):
    session = ready[0]
    monkeypatch.setattr(session.builder.backend, "solvers", (*session.builder.backend.solvers, doubles.RESETTING))
    monkeypatch.setattr(supervisor.Worker, "_resetting_until", 0.0)
    builder = dataclasses.replace(session.builder)
    builder.build([kernel(problem, ending) for ending in doubles.ENDINGS])
    setup = dataclasses.replace(session.worker.setup, python=(sys.executable, "-c", RESETTING_DEVICE, str(away)))
    with supervisor.Worker(setup) as worker:
        yield sessions.with_runner(session, builder=builder, worker=worker)


def kernel(problem, ending):
    return doubles.RESETTING.kernel(problem, (("ending", doubles.ENDINGS.index(ending)),))


def outcome(session, problem, ending):
    return sessions.trial(session, problem, kernel(problem, ending)).result.outcome


def stored(session, problem):
    trials = session.store.trials(problem)
    return {doubles.ENDINGS[trial.config[0][1]]: trial for trial in trials}


def test_after_a_reset_the_config_is_set_aside_and_stock_is_verified_before_the_next(
    session, problem, away, monkeypatch
):
    assert outcome(session, problem, "hang") == Outcome.QUARANTINED
    assert stored(session, problem)["hang"].result.outcome == Outcome.QUARANTINED
    away.write_text("2")
    calls, call = [], session.worker.call
    monkeypatch.setattr(session.worker, "call", lambda *words: calls.append(words[1]) or call(*words))
    assert outcome(session, problem, "none") == Outcome.OK
    assert (calls, away.read_text()) == ([Bench.open, Bench.trial], "0")


def test_the_third_reset_stops_the_run_and_a_kernels_own_fault_is_none(session, problem):
    outcomes = [outcome(session, problem, ending) for ending in ("launch_failure", "page_fault", "watchdog")]
    assert outcomes == [Outcome.QUARANTINED, Outcome.FAILED, Outcome.QUARANTINED]
    with pytest.raises(MachineFault, match="3 times"):
        outcome(session, problem, "hang")


def test_replays_side_by_side_blame_only_the_kernels_at_fault(session, problem):
    endings = "none", "page_fault", "hang", "none"
    stock = Entry(STOCK, (), 1)
    tuned = (Entry("resetting", kernel(problem, ending).config, 1) for ending in endings)
    verdicts = replay.side_by_side(session.runner, [session.store.new_record(problem, own, stock) for own in tuned])
    assert [verdict.outcome for verdict in verdicts] == [Outcome.OK, Outcome.FAILED, Outcome.QUARANTINED, Outcome.OK]


def test_a_device_that_stays_away_ends_the_wait(session, problem, away, monkeypatch):
    monkeypatch.setattr(supervisor, "RESET_SECONDS", 2)
    outcome(session, problem, "hang")
    away.write_text("100")
    with pytest.raises(MachineFault, match="no ROCm-capable device"):
        outcome(session, problem, "none")
    assert int(away.read_text()) > 90


def test_without_a_reset_a_missing_device_is_reported_at_once(session, problem, away):
    away.write_text("1")
    with pytest.raises(MachineFault, match="cannot use the device"):
        session.runner.open(problem)


def test_a_build_that_lacks_the_gpus_backend_is_diagnosed_and_nothing_is_recorded(tmp_path):
    built = start.build(sessions.options("cpu", tmp_path, tools=()))
    built = dataclasses.replace(built, setup=dataclasses.replace(built.setup, device="ROCm0"))
    with database.opened(tmp_path / "tuning.db", False) as store:
        with pytest.raises(MachineFault, match=r"tuner doctor.*finds no device ROCm0"), built.session(store):
            pass
        assert (store.trials.all(), store.contents().records) == ([], [])


@pytest.mark.parametrize("ending", ["no_memory", "no_resources"])
def test_running_out_of_memory_is_no_verdict(session, problem, ending):
    with pytest.raises(MachineFault, match="ran out of memory"):
        outcome(session, problem, ending)
    assert ending not in stored(session, problem)


def test_a_kernel_that_spills_never_reaches_the_device_and_its_resources_are_kept(session, problem, away, tmp_path):
    away.write_text("1")
    resources = Resources(256, 64, 48, waves_per_simd=5)
    built = Compiled(SharedKernel("spills", tmp_path / "none", "none"), resources)
    assert session.trials.run(problem, kernel(problem, "page_fault"), built).result.outcome == Outcome.PRUNED
    assert (stored(session, problem)["page_fault"].resources, away.read_text()) == (resources, "1")
