"""Prompt batches and experts through the whole loop, on the CPU."""

import ctypes
import sys
from pathlib import Path
from types import SimpleNamespace

import faulty
import numpy as np
import pytest
import sessions

from tuner import database
from tuner.accept import replay, size_range
from tuner.accept.finalists import Finalist
from tuner.core.config import STOCK
from tuner.core.ops.matmul import reference
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Entry, Measurement, Outcome, Provenance, Record, Trial
from tuner.core.target import Target
from tuner.llamacpp.source import hooks
from tuner.measure.worker.bench import Baseline
from tuner.targets.backends.compiler import host_compiler

pytestmark = pytest.mark.timed


@pytest.mark.skipif(sys.platform != "linux", reason="stock is slowed through LD_PRELOAD")
@pytest.mark.slow
def test_a_mixture_tunes_generation_and_a_prompt(cli, tmp_path):
    env = {"LD_PRELOAD": faulty.preloadable("slow-stock", tmp_path)}
    arguments = ["--arch", "cpu", "--model", "synth:tiny-moe", "--batch", "1,64", "--trials", 1]
    result = cli.json("run", *arguments, env=env)
    assert {(p["op"], p["batch"]) for p in result["problems"] if p["solver"]} == {
        (op, batch) for op in ("mul_mat", "mul_mat_id") for batch in (1, 64)
    }
    assert (result["trials"]["wrong"], result["trials"]["failed"], result["withdrawn"]) == (0, 0, [])
    prompts = [p for p in result["accepted"] if (p["op"], p["batch"]) == ("mul_mat", 64)]
    assert {p["batch_min"] for p in prompts} == {Matmul("q4_K", 64, 256).at(64).probes(1)[-1]}
    assert {tuple(entry["solver"] for entry in p["ranking"]) for p in prompts} == {("rows", "stock")}
    assert result["end_to_end"]["pp64"]["ci"][0] > 1


def test_a_config_that_is_wrong_inside_its_range_is_rejected(tmp_path):
    with sessions.with_faulty_solver("cpu"), sessions.opened(sessions.options("cpu", tmp_path, batches="64")) as run:
        problem = run.workload.jobs[0].problem
        kernel = faulty.CPU.kernel(problem, (("fault", faulty.CPU_FAULTS.index("wrong_at_odd_batches")),))
        trial = sessions.trial(run.session, problem, kernel)
        assert trial.result.outcome == Outcome.OK
        entries = Entry(trial.solver, trial.config, 1), Entry(STOCK, (), 2)
        assert replay.alone(run.session.runner, run.session.store.new_record(problem, *entries)).outcome == Outcome.OK
        verdict = replay.alone(run.session.runner, run.session.store.new_record(problem.over(33, 64), *entries))
        assert (verdict.outcome, verdict.detail[:16]) == (Outcome.WRONG, "at a batch of 63")


@pytest.mark.parametrize(("edge", "low"), [(25, 25), (30, 30), (32, 32), (18, 18), (3, 17)])
def test_a_range_ends_where_stock_overtakes(edge, low):
    def trial(_timeout, _method, problem, *_):
        return Measurement(Outcome.OK, "", 9 if problem.batch >= edge else 11, 10)

    stock, worker = Baseline(Measurement(Outcome.OK)), SimpleNamespace(call=trial)
    runner = SimpleNamespace(open=lambda _: stock, asked_for=lambda _: True, guarded=lambda work: work(), worker=worker)
    finalist = Finalist(Trial(Matmul("q4_K", 64, 256).at(32), "rows", (), stock.verdict), None)
    assert size_range.widest(runner, finalist, 16).sizes == range(low, 33)
    time_for_one_probe = iter([True, False]).__next__
    assert size_range.widest(runner, finalist, 16, time_for_one_probe).sizes == range(max(low, 31), 33)


@pytest.mark.parametrize("floor", [1, 8, 16, 256])
def test_a_range_is_verified_at_its_probes_and_at_its_lower_edge(floor):
    top = Matmul("q4_K", 64, 256).at(512)
    for low in range(floor + 1, 513):
        assert set(top.over(low, 512).samples) == {size for size in (*top.probes(floor), low) if low <= size < 512}


def test_ranges_are_probed_at_odd_and_at_round_sizes():
    assert Matmul("q4_K", 64, 256).at(512).probes(256) == [511, 449, 384, 321, 257]
    assert Matmul("q4_K", 64, 256).at(64).probes(1) == [63, 57, 48, 41, 32, 25, 17, *range(16, 1, -1)]
    assert Matmul("q4_K", 64, 256).at(8).probes(4) == [7, 6, 5]


def test_a_record_replaces_the_one_tuned_at_the_same_size_and_no_other(tmp_path):
    target, made_by = Target("cpu", "avx2", 2), Provenance("a CPU", "source", "compiler", "driver")

    def record(low, high):
        return Record(
            target, Matmul("q4_K", 64, 256, batch_min=low, batch_max=high), (Entry("stock", (), 1.0),), made_by
        )

    with database.opened(tmp_path / "t.db") as db:
        for low, high in [(1, 1), (65, 512), (257, 5120), (128, 512)]:
            db.records.put(record(low, high))
        assert db.records.get(target, Matmul("q4_K", 64, 256).at(512)) == record(128, 512)
        assert db.records.get(Target("cpu", "avx2", 4), Matmul("q4_K", 64, 256)) is None
        assert len(db.records.of_kind(target.backend, Matmul("q4_K", 64, 256).kind)) == 3


def test_routing_is_skewed_and_gives_a_token_no_expert_twice():
    routes = reference.routes(Matmul("q4_K", 1, 256, "mul_mat_id", 512, 512, 128, 8), np.random.default_rng(0))
    counts = np.bincount(routes.ravel())
    assert ({len(set(token)) for token in routes}, counts.max() > 4 * np.median(counts)) == ({8}, True)


@pytest.mark.skipif(sys.platform == "win32", reason="the test links against the base's shared library by its path")
def test_an_output_of_2_to_the_31_elements_falls_back_to_stock(tmp_path):
    with sessions.opened(sessions.options("cpu", tmp_path)) as run:
        base = run.session.base
    includes = [base.sdk.root / "ggml/include", *hooks.header_folders()]
    source, ggml = (Path(__file__).parents[1] / "describe.cpp"), base.link_library("ggml-base")
    built = host_compiler().shared_library([source], tmp_path / "describe.so", includes, [ggml])
    assert built.ok, built.output
    ctypes.CDLL(str(ggml))
    has_a_key = ctypes.CDLL(str(tmp_path / "describe.so")).has_a_key
    assert (has_a_key(1 << 18, (1 << 13) - 1), has_a_key(1 << 18, 1 << 13)) == (1, 0)
