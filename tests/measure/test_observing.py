"""Tracing, counters and telemetry in the loop: real llama.cpp on the CPU, whose matmuls also launch on a double."""

import dataclasses
import json
import statistics
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import doubles
import faulty
import psutil
import pytest
import sessions

from profiler import Unavailable, stalls
from profiler.telemetry.sensor import Reading
from profiler.tracing.dispatch import Dispatch, Launch
from profiler.tracing.tools import Rocprofv3
from tuner import database
from tuner.commands.run import run
from tuner.core.config import STOCK
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Measurement, Outcome, Trial
from tuner.core.target import Target
from tuner.measure import disturbance, profiles
from tuner.measure.tracing import CountersFor
from tuner.measure.worker.bench import Baseline, Bench
from tuner.measure.workload import Job
from tuner.search.limits import Limits
from tuner.search.solver_search import SolverSearch
from tuner.search.steering import Steering
from tuner.search.study import Study
from tuner.session import start
from tuner.session.session import Request
from tuner.support import paths
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers import SOLVERS
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import MMVQ
from tuner.targets.solvers.rows import ROWS
from tuner.targets.spaces import space

pytestmark = pytest.mark.timed
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the hooks are altered through LD_PRELOAD")
WATTS = 120


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Gives the CPU backend HIP's instruments."""
    folder, recipe = tmp_path_factory.mktemp("observed"), doubles.real_tracer()
    runtime = doubles.build_runtime(folder) / "lib/libamdhip64.so.7"
    hooks = host_compiler().shared_library(
        [doubles.FOLDER / "launching-hooks.cpp"], folder / "hooks.so", [paths.NATIVE / "table"]
    )
    assert hooks.ok, hooks.output
    sensor = SimpleNamespace(read=lambda: Reading(watts=WATTS))
    tool = Rocprofv3(doubles.rocprofv3(folder / "bin"))
    means = {"tracer": lambda: recipe, "vendor_tracer": list, "counter_tool": lambda: tool, "sensor": lambda _: sensor}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_PRELOAD", f"{folder / 'hooks.so'} {faulty.preloadable('slow-stock', folder)}")
        patch.setenv("DOUBLE_RUNTIME", str(runtime))
        sessions.keep_weights_warm(patch)
        patch.setattr(type(BACKENDS["cpu"]), "instruments", SimpleNamespace(direct_launches={}, **means))
        yield sensor


@linux_only
def test_a_run_stores_launches_and_counters_and_reports_time_and_energy(machine, short_rounds, tmp_path):
    result = run(sessions.options("cpu", tmp_path, trials=2)).to_json()
    assert result == json.loads((tmp_path / "tuned/run.json").read_text())
    assert "MMVQ" in (tmp_path / "tuned/report.html").read_text()
    assert result["accepted"] and not [warning for warning in result["warnings"] if warning.startswith(("No", "Some"))]
    for problem in result["accepted"]:
        assert [(x["name"], x["grid_x"], x["registers"], x["duration_ns"]) for x in problem["launches"]] == [
            ("quantize_q8_1", 1, 16, 1000),
            ("tuner::tuned_mul_mat_vec_q<1>", problem["rows"], 40, 4000),
        ]
        shares = {"cache_hit_rate": 0.25, "achieved_occupancy": 0.5, "stall_memory": 0.1}
        assert problem["counters"] == {"dram_bytes": (1 + problem["rows"]) * 1024, **shares}
    with database.opened(tmp_path / "tuning.db") as store:
        profiles = [kept.trial.profile for kept in store.trials.all()]
    assert all(profile["launches"] for profile in profiles)
    assert sum("counters" in profile for profile in profiles) < len(profiles)

    [(test, speed)] = result["end_to_end"].items()
    stock, tuned = (result["breakdown"][test][side] for side in ("stock", "tuned"))
    assert stock["quantize"] == tuned["quantize"] == stock["MMVQ"] / 9
    assert stock["MMVQ"] - tuned["MMVQ"] == 5000 * sum(problem["calls"] for problem in result["accepted"])
    assert speed["joules_per_token"]["tuned"] < speed["joules_per_token"]["stock"]


@pytest.fixture(scope="module")
def built(machine, tmp_path_factory):
    options = sessions.options("cpu", tmp_path_factory.mktemp("built"), counters=CountersFor.ALL)
    return start.build(options, Request.of(options))


@contextmanager
def searchable(built, tmp_path):
    with database.opened(tmp_path / "tuning.db") as store, built.session(store, tmp_path / "telemetry.csv") as session:
        problem = Matmul("q8_0", 256, 512)
        yield session, Job(problem, 1, session.runner.open(problem), 1)


def searched(session, job):
    return session.searcher.search([job], Limits(trials=2)).passed[job.problem]


@linux_only
def test_with_counters_for_all_no_tool_enters_the_process_that_times(built, tmp_path):
    with searchable(built, tmp_path) as (session, job):
        assert [trial.profile["counters"]["dram_bytes"] for trial in searched(session, job)] == [257 * 1024] * 2
        session.worker.call(60, Bench.free_bytes)
        [worker] = [child for child in psutil.Process().children() if "tuner.measure.worker" in child.cmdline()]
        libraries = " ".join(mapped.path for mapped in worker.memory_maps())
    assert "tuner_harness" in libraries and "tuner-tracer" not in libraries
    assert f",{WATTS}," in (tmp_path / "telemetry.csv").read_text()


@linux_only
def test_a_leaders_stalls_are_read_from_its_instructions(built, tmp_path, monkeypatch):
    with searchable(built, tmp_path) as (session, job):
        leader = searched(session, job)[0]
        assert session.profiler.stalls([leader]) == [(leader, profiles.Stall(stalls.BARRIER, 0.75, "a.cu:2"))]
        monkeypatch.setenv("DOUBLE_ZEROS", "1")
        assert session.profiler.stalls([leader]) == []
    assert [warning for warning in session.warnings if "decoded no thread trace" in warning]


@linux_only
def test_a_tracer_that_fails_costs_a_warning_and_no_trial(built, tmp_path):
    broken = dataclasses.replace(built, tracer=dataclasses.replace(built.tracer, library=tmp_path / "missing.so"))
    with searchable(broken, tmp_path) as (session, job):
        assert [trial.profile for trial in searched(session, job)] == [{}, {}]
    [warning] = session.warnings
    assert "not traced" in warning and "missing.so" in warning


@linux_only
def test_without_counters_the_launches_are_kept_and_the_reason_is_given(built, tmp_path, monkeypatch):
    def missing():
        raise Unavailable("The tool was not found.")

    monkeypatch.setattr(BACKENDS["cpu"].instruments, "counter_tool", missing)
    with searchable(built, tmp_path) as (session, job):
        assert [list(trial.profile) for trial in searched(session, job)] == [["launches"]] * 2
    assert session.warnings == ["No counters: The tool was not found."]


@linux_only
def test_a_late_trace_does_not_bring_back_a_rejected_trial(built, tmp_path):
    with searchable(built, tmp_path) as (session, job):
        kernel = ROWS.kernel(job.problem, ROWS.config(session.space.solvers["rows"].first[0]))
        session.trials.overturn(sessions.trial(session, job.problem, kernel), Measurement(Outcome.WRONG, "alone"))
        session.profiler.count([])
        [kept] = session.store.database.trials.all()
    assert kept.trial.result.outcome == Outcome.WRONG


@linux_only
def test_a_throttled_trial_is_taken_again_and_then_flagged(built, machine, tmp_path, monkeypatch):
    monkeypatch.setattr(disturbance, "_SECONDS_BESIDES", 600)
    monkeypatch.setattr(machine, "read", lambda: Reading(throttled="heat"))
    with searchable(built, tmp_path) as (session, job):
        calls, call = [], session.worker.call
        monkeypatch.setattr(session.worker, "call", lambda *words: calls.append(words[1]) or call(*words))
        first = [ROWS.kernel(job.problem, ROWS.config(config)) for config in session.space.solvers["rows"].first[:2]]
        trials = [sessions.trial(session, job.problem, kernel) for kernel in first]
    assert [trial.profile for trial in trials] == [{"disturbed": "throttling, from heat"}] * 2
    # The second is not taken again, as that has not helped the first.
    assert calls.count(Bench.trial) == 1 + disturbance.RETAKES + 1
    assert "disturbed by throttling" in session.warnings[0]


def test_overlapping_time_is_the_earlier_kernels():
    def dispatch(name, start, end):
        return Dispatch(Launch("kernel", name, *[1] * 11), start, end)

    step = [dispatch("mul_mat_vec_q", 0, 100), dispatch("rms_norm_f32", 10, 110), dispatch("rope_norm", 20, 90)]
    assert profiles.by_category(step, 2) == {"MMVQ": 50, "norm": 5, "RoPE": 0}


def steered(tree, solver, problem, workgroups, stock_us=100.0):
    """The decisions and the next proposals, on an MI300X on which stock has launched so many workgroups."""
    grid = space.installed()["cdna"].legal(solver, problem, tree, "gfx942", 304)
    verdict = Measurement(Outcome.OK, time_us=stock_us, stock_us=stock_us)
    job = Job(problem, 1, Baseline(verdict, weight_bytes=5_000_000), 1)
    search, decisions = SolverSearch(job, solver, None, Study(grid, seed=0), 0, quota=100), []
    store = SimpleNamespace(target=Target("hip", "gfx942", 304), note=lambda *words: decisions.append(words[1:]))
    launches = [
        {"grid_x": blocks, "grid_y": 1, "grid_z": 1, "duration_ns": ns} for blocks, ns in ((2, 1), (workgroups, 9))
    ]
    Steering(store, 5e12, 64).widen_the_starved(
        [search], [Trial(problem, STOCK, (), verdict, profile={"launches": launches})]
    )
    return decisions, [dict(config) for config in search.study.ask(12)]


def test_a_starved_grid_is_diagnosed_and_wider_launches_go_first(tree):
    def filling(configs):
        tiles = (256 / (c["nwarps"] * 64 / c["threads_per_row"] * c["rows_per_thread"]) for c in configs)
        return [tile * config["split_k"] for tile, config in zip(tiles, configs, strict=True)]

    problem = Matmul("q4_K", 256, 16384)
    [(decision, reason)], wide = steered(tree, MMVQ, problem, 128)
    assert "wider" in decision and reason == "grid starvation: stock launches 128 workgroups on 304 compute units"
    nothing, usual = steered(tree, MMVQ, problem, 304)
    assert nothing == [] and min(filling(wide)) > statistics.median(filling(usual))
    assert steered(tree, MMVQ, problem, 128, stock_us=1.05)[0] == []


def test_each_remedy_names_a_cause_and_the_solvers_own_parameters():
    causes = {stalls.MEMORY, stalls.SHARED, stalls.BARRIER, stalls.ARITHMETIC, stalls.CONTROL}
    remedies = [(solver, *remedy) for solver in SOLVERS.values() for remedy in solver.remedies.items()]
    assert remedies and all(cause in causes and ways.keys() <= solver.domain.keys() for solver, cause, ways in remedies)


@pytest.mark.parametrize(("share", "stock_us", "steers"), [(0.6, 100, True), (0.2, 100, False), (0.6, 2.1, False)])
def test_what_the_leader_waits_for_steers_the_next_trials_unless_it_is_at_the_limit(tree, share, stock_us, steers):
    problem, decisions = Matmul("q4_K", 4096, 4096), []
    grid = space.installed()["cdna"].legal(MMVQ, problem, tree, "gfx942", 304)
    job = Job(problem, 1, Baseline(Measurement(Outcome.OK, time_us=stock_us), weight_bytes=5_000_000), 1)
    search = SolverSearch(job, MMVQ, None, Study(grid, seed=0), 0, quota=100)
    timed = Measurement(Outcome.OK, time_us=stock_us / 2, stock_us=stock_us)
    leader = Trial(problem, "mmvq", grid.sample(1)[0], timed, profile={"launches": [{"name": "k", "duration_ns": 9}]})
    search.tell(leader)
    store = SimpleNamespace(trials=lambda _: [leader], note=lambda *words: decisions.append(words[1:]))
    steering, stall = Steering(store, 5e12, 64), profiles.Stall(stalls.BARRIER, share, "a.cu:2")
    steering.relieve_the_stalled([search], [(trial, stall) for trial in steering.worth_examining([search])])

    def threads(configs):
        return [dict(config)["nwarps"] * dict(config)["threads_per_row"] for config in configs]

    assert (max(threads(search.study.ask(12))) < statistics.median(threads(grid.sample(200)))) == steers
    reason = "mmvq waits for barriers 60% of the time, most at a.cu:2"
    assert decisions == [("configs with a smaller nwarps and a smaller threads_per_row go first", reason)] * steers


def test_a_starved_batch_tries_stream_k_first(tree):
    decisions, configs = steered(tree, MMQ, Matmul("q4_K", 256, 16384).at(64), 4)
    assert decisions and all(config["stream_k"] for config in configs)
