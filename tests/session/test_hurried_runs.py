"""Runs that have little time: `--find-mode quick` and `--budget`."""

import sys
import time
from types import SimpleNamespace

import faulty
import pytest
import sessions

from tuner import database
from tuner.accept.decision import Decision
from tuner.accept.logits import Reference
from tuner.core.ops.matmul.problem import Matmul
from tuner.measure.worker.bench import Baseline
from tuner.measure.workload import Job, Workload
from tuner.search import solver_search
from tuner.search.limits import FindMode
from tuner.session import pace
from tuner.session.budget import Budget
from tuner.session.run import run
from tuner.session.session import MeasuredModel
from tuner.targets.backends.libraries import LibraryMaker
from tuner.targets.backends.registry import BACKENDS

SIZES, MINOR = (1, 2, 4, 8, 16, 512), (2, 8, 16)


def model():
    jobs = [
        Job(Matmul("q4_K", rows, 4096).at(size), 1, Baseline(None, pass_seconds=0.01), 0.5)
        for size in SIZES
        for rows in (64, 128)
    ]
    return MeasuredModel(None, Workload(jobs, [], None, dict.fromkeys(SIZES, 0.05), MINOR), [], seconds=7)


def shared_out(seconds):
    budget = Budget.of(seconds, time.monotonic(), SimpleNamespace(start_seconds=1))
    return budget, *budget.shared_out(model(), 1)


def test_without_a_budget_nothing_has_a_limit():
    budget, kept, times = shared_out(None)
    assert ({budget.end, times.search, times.finalists, times.rounds}, kept) == ({None}, model())
    assert times.in_time(10**9)


@pytest.mark.parametrize(("seconds", "left_out"), [(3600, ()), (235, (16,)), (60, MINOR)])
def test_the_checks_are_given_their_time_and_the_sizes_in_between_go_first(seconds, left_out):
    budget, kept, times = shared_out(seconds)
    assert (
        set(kept.workload.step_seconds)
        == {job.problem.batch for job in kept.workload.jobs}
        == set(SIZES) - set(left_out)
    )
    assert time.monotonic() < times.search and times.rounds < budget.end
    if left_out != MINOR:
        assert budget.end - times.search > pace.final_seconds([pace.Surveyed(kept.workload, 6, 1)])
    assert any("run stock" in remark for remark in budget.remarks(Decision([], []))) == bool(left_out)


@pytest.fixture
def slow_stock(tmp_path, monkeypatch, short_rounds):
    if sys.platform != "linux":
        pytest.skip("stock is altered through LD_PRELOAD")
    monkeypatch.setenv("LD_PRELOAD", faulty.preloadable("slow-stock", tmp_path))
    sessions.keep_weights_warm(monkeypatch)


def records(folder):
    with database.reading(folder / "tuning.db") as store:
        return store.records.all(system=False)


@pytest.mark.timed
@pytest.mark.slow
def test_a_quick_run_accepts_from_a_few_configs_and_a_usual_one_searches_on(slow_stock, tmp_path, monkeypatch):
    # Otherwise a quick run's ten trials are a whole search for a problem with a small share.
    monkeypatch.setattr(solver_search, "_LEAST_WEIGHT", 0.6)
    quick = run(sessions.options("cpu", tmp_path, find_mode=FindMode.QUICK))
    assert quick.accepted and quick.trials["ok"] <= 10 * len(quick.problems)
    assert all(record.hurried and record.verified for record in records(tmp_path))
    usual = run(sessions.options("cpu", tmp_path))
    assert usual.trials["reused"] >= quick.trials["ok"] and usual.trials["ok"] > quick.trials["ok"]
    assert not any(record.hurried for record in records(tmp_path))


@pytest.mark.timed
def test_a_quick_run_builds_its_table_early_and_compares_the_logits_of_the_built_files(
    slow_stock, tmp_path, monkeypatch
):
    """As on a GPU, where compilers work beside the timings."""
    monkeypatch.setattr(BACKENDS["cpu"], "compiles_while_timing", True)
    built, compared = [], []
    build_in, compare = LibraryMaker.build_in, Reference.compare
    monkeypatch.setattr(LibraryMaker, "build_in", lambda *all_: (built.append(all_[1]), build_in(*all_)))
    monkeypatch.setattr(Reference, "compare", lambda *all_: compared.append(all_[2]) or compare(*all_))
    result = run(sessions.options("cpu", tmp_path, find_mode=FindMode.QUICK, llama_flags=("-t", "1")))
    assert result.accepted and (len(built), compared, list(result.end_to_end)) == (2, [None], ["tg16"])
    assert built[0] == built[1] or result.withdrawn


@pytest.mark.timed
@pytest.mark.slow
def test_a_budget_that_is_too_short_still_checks_what_it_delivers(slow_stock, tmp_path):
    result = run(sessions.options("cpu", tmp_path, budget_seconds=0.1))
    assert len(result.accepted) == 1 and result.logits.nmse <= result.logits.bound
    # Only one problem gets a trial, so none is left waiting to be confirmed.
    assert len({trial.problem for trial in result.history}) == 1
    assert ["more than --budget" in warning for warning in result.warnings] == [True]
