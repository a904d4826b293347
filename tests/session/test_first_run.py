"""A run on a card that has not been seen before."""

import dataclasses
import json
import sys
from contextlib import contextmanager
from pathlib import Path

import faulty
import pytest
import sessions
import yaml

from tuner import database
from tuner.build import base, lean
from tuner.core.records import Outcome
from tuner.database import shipped
from tuner.llamacpp.source import instances
from tuner.session import self_test
from tuner.session.run import run
from tuner.support import paths
from tuner.support.errors import TunerError
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.spaces.space import SolverSpace

REPORT = Path("tuned/tuner-self-test.json")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the stub is put in through LD_PRELOAD")
def test_a_model_that_calls_what_is_not_built_yet_is_tuned_on_the_whole_base(tmp_path, monkeypatch, capsys):
    stub = tmp_path / "absent.so"
    assert host_compiler().shared_library([Path(faulty.__file__).with_name("absent-stock.cpp")], stub, []).ok

    @contextmanager
    def with_a_stub(recipe, backend, needs):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(stub))
            patch.setenv("ABSENT", instances.ABSENT)
            yield base.build(recipe, backend)

    monkeypatch.setattr(lean, "build", with_a_stub)
    sessions.keep_weights_warm(monkeypatch)
    result = run(sessions.options("cpu", tmp_path, llama_flags=("-t", "1"), trials=1))
    assert "not built yet" in capsys.readouterr().err
    assert {one.outcome for one in result.history} == {Outcome.OK}


def faulty_space(*faults):
    numbers = [faulty.CPU_FAULTS.index(fault) for fault in faults]
    return {"trials": 9, "parameters": {"fault": numbers}, "first": [{"fault": number} for number in numbers]}


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, sessions.with_faulty_solver("cpu"):
        sessions.keep_weights_warm(patch)
        with sessions.opened(sessions.options("cpu", tmp_path_factory.mktemp("first"), llama_flags=("-t", "1"))) as one:
            yield one


@pytest.fixture
def check(ready):
    """Runs the self-test on one problem, with these faults as the only solver's configs."""
    with database.opened(Path("t.db")) as store:

        def outcomes(*faults):
            space = ready.session.space.model_copy(update={"solvers": {"faulty": SolverSpace(**faulty_space(*faults))}})
            session = dataclasses.replace(sessions.with_database(ready.session, store), space=space)
            tests = self_test.run(session, ready.workload.jobs[:1])
            return [(test.verdict, test.ran_now, [trial.result.outcome for trial in test.trials]) for test in tests]

        yield outcomes


def test_one_bad_config_does_not_fail_a_solver_and_one_that_has_passed_is_not_tested_again(check):
    assert check("skips_a_block", "right", "crashes") == [("passed", True, [Outcome.WRONG, Outcome.OK])]
    assert check("crashes") == []


def test_two_fail_it_and_the_next_run_knows_that_without_a_trial(check):
    faults, outcomes = ("crashes", "skips_a_block", "right"), [Outcome.FAILED, Outcome.WRONG]
    assert [check(*faults), check(*faults)] == [[("failed", True, outcomes)], [("failed", False, outcomes)]]


def test_a_card_with_shipped_records_is_not_tested(check, ready, monkeypatch):
    monkeypatch.setattr(shipped, "records", lambda: {(ready.session.store.target, None): None})
    assert check("crashes") == []


@pytest.mark.timed
@pytest.mark.skipif(sys.platform != "linux", reason="stock is slowed through LD_PRELOAD")
def test_a_solver_that_fails_is_dropped_and_the_run_goes_on(tmp_path, short_rounds, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", faulty.preloadable("slow-stock", tmp_path))
    sessions.keep_weights_warm(monkeypatch)
    solvers = {"faulty": faulty_space("does_not_compile", "wrong_mapping", "crashes")}
    # With one problem, the faults come in this order.
    for name in ("faulty", "rows"):
        solvers[name] = solvers.get(name, {}) | {"when": "rows == 4096"}
    (space := Path("space.yaml")).write_text(yaml.safe_dump({"extends": "cpu", "solvers": solvers}))
    with sessions.with_faulty_solver("cpu"):
        result = run(sessions.options("cpu", tmp_path, space=space, trials=3, llama_flags=("-t", "1")))
    assert [one.outcome for one in result.history if one.solver == "faulty"] == ["failed", "wrong"]
    assert (result.trials["ok"], result.trials["reused"]) == (3, 0)
    assert any("faulty failed its self-test" in warning for warning in result.warnings)

    report = json.loads(text := REPORT.read_text())
    verdicts = {name: found["verdict"] for name, found in report["self_test"]["solvers"].items()}
    assert (report["ok"], verdicts) == (False, {"rows": "passed", "faulty": "failed"})
    assert (report["self_test"]["target"], report["run"]["trials"]) == (result.target, result.trials)
    assert str(faulty.FOLDER) in result.history[1].detail and ".../faulty-rows.h" in text
    assert not [folder for folder in (faulty.FOLDER.parent, paths.cache(), tmp_path) if str(folder) in text]


def test_a_run_that_fails_before_it_has_a_build_leaves_the_file_too(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(tmp_path / "my tools" / "c++"))
    with pytest.raises(TunerError, match="my tools"):
        run(sessions.options("cpu", tmp_path))
    report = json.loads(text := REPORT.read_text())
    assert (report["ok"], report["self_test"]["device"]["arch"], "my tools" in text) == (False, "cpu", False)
    assert report["error"][0].startswith("No C++ compiler was found")
