"""The check of a model's logits: what it sees, what it lets pass, and what it catches."""

import os
from types import SimpleNamespace

import faulty
import gguf
import ggufs
import numpy as np
import pytest
import sessions

from tuner.accept import logits, together
from tuner.accept.logits import Reference
from tuner.llamacpp.model import synth
from tuner.llamacpp.placement import Placement
from tuner.measure.served import ServedModel, Stepper
from tuner.measure.worker.model import Output, Reading

# docs/benchmarks.md runs the GPU's tests on a stand-in of full size.
EXPERTS = os.environ.get("TUNER_TEST_EXPERTS", "synth:tiny-moe")


class NoisyModel:
    """Stands in for a trained model: each set of kernels adds noise of its own, and ties in routing may flip."""

    batch, seconds, depth = 1, 1e-3, 0
    steps_in, served = Stepper.steps_in, SimpleNamespace(placement=Placement())

    def __init__(self, noise, seed=0, offset=0, flips=0):
        self.noise, self.offset, self.flips, self.rng = noise, offset, flips, np.random.default_rng(seed)
        self.exact = self.rng.standard_normal((128, 256))

    def logits(self, contents, reading, routes=None):
        sizes = self.noise * self.rng.lognormal(0, 0.3, (128, 1)) + contents.get("always", 0)
        if routes is None:
            sizes += (self.rng.random((128, 1)) < self.flips) + contents.get("as served", 0)
        rows = self.offset + self.exact + np.sqrt(sizes) * self.rng.standard_normal(self.exact.shape)
        return Output(rows.astype(np.float32), {"router": [0]} if self.flips else {})

    def agrees(self, contents):
        return Reference(self).compare(self, contents).agree


@pytest.mark.parametrize("flips", [0, 0.02, 0.5])
@pytest.mark.parametrize("noise", [1e-4, 5e-4, 3e-3])
def test_kernels_as_noisy_as_stocks_pass_and_those_that_double_the_error_do_not(noise, flips):
    models = [NoisyModel(noise, seed, flips=flips) for seed in range(30)]
    assert all(model.agrees({}) for model in models)
    assert not any(model.agrees({"always": max(2 * noise, 1e-3)}) for model in models)


def test_a_large_mean_of_the_logits_hides_no_error():
    assert not NoisyModel(1e-4, offset=100).agrees({"always": 0.01})


@pytest.mark.parametrize("error", [0.5, np.nan, np.inf])
def test_an_error_that_shows_only_while_the_routers_are_not_watched_is_caught(error):
    assert not NoisyModel(1e-4, flips=0.02).agrees({"as served": error})


class RacingModel(NoisyModel):
    """Its noise is the same in every run, but for one token now and then."""

    def logits(self, contents, reading, routes=None):
        steady = NoisyModel(self.noise, flips=self.flips)
        steady.rng = np.random.default_rng([reading.batch, len(contents)])
        output = steady.logits({}, reading, routes)
        if contents.get("races") and (routes is None or not self.flips):
            output.logits[self.rng.integers(128)] += 0.1 * self.rng.standard_normal(256)
        return output


@pytest.mark.parametrize("flips", [0, 0.02])
def test_a_race_that_the_mean_hides_is_caught(flips):
    model = RacingModel(1e-4, flips=flips)
    steady, racing = (Reference(model).compare(model, {"races": races}) for races in (False, True))
    assert steady.agree and racing.nmse < racing.bound and not racing.agree
    assert "from one run to the next" in together.differing(racing)


class SlidingModel(RacingModel):
    """At depth, its first run after the routers were watched has a context that is filled anew."""

    depth, fresh = 4096, False

    def logits(self, contents, reading, routes=None):
        output = super().logits(contents, reading, routes)
        if self.fresh and routes is None:
            output.logits[:] += 1e-3 * self.exact
        self.fresh = routes is not None
        return output


@pytest.mark.parametrize("races", [False, True])
def test_a_window_that_is_restored_to_other_cells_is_no_race_and_hides_none(races):
    model = SlidingModel(1e-4, flips=0.02)
    assert model.agrees({"races": races}) != races


def test_the_closest_of_several_is_never_one_that_passes_beside_one_that_does_not():
    good, nan = logits.Logits(9e-4, 1e-3), logits.Logits(np.nan, 1e-3)
    assert logits.closest([good, nan]) is logits.closest([nan, good]) is nan


def broken(run, where, fault, wanted):
    solver, names = (faulty.CPU, faulty.CPU_FAULTS) if where == "cpu" else (faulty.GPU, faulty.GPU_FAULTS)
    problems = [job.problem for job in run.workload.jobs if wanted(job.problem)]
    kernels = [solver.kernel(problem, {"fault": names.index(fault)}) for problem in problems]
    assert kernels
    return dict(zip(problems, run.session.builder.loadables(kernels), strict=True))


@pytest.fixture(scope="module", params=sessions.BOTH)
def experts(request, tmp_path_factory):
    where, folder = request.param, tmp_path_factory.mktemp("experts")
    model, flags = ("synth:tiny-moe", ("-t", "1")) if where == "cpu" else (EXPERTS, ())
    with (
        sessions.with_faulty_solver(where),
        sessions.opened(sessions.options(where, folder, model=model, llama_flags=flags)) as run,
    ):
        [stepper] = run.workload.steppers(run.session.worker)
        yield where, run, stepper, Reference(stepper)


def test_imposed_experts_are_the_ones_that_run_at_any_batch_size(experts):
    stepper = experts[2]
    own = stepper.logits({}, Reading(32, 1, True), {})
    others = {router: [expert ^ 1 for expert in chosen] for router, chosen in own.routes.items()}
    one_by_one, at_once = (stepper.logits({}, Reading(32, batch, True), others) for batch in (1, 32))
    assert own.routes
    assert one_by_one.routes == at_once.routes == others
    assert np.var(one_by_one.logits - own.logits) > 10 * np.var(one_by_one.logits - at_once.logits)


def test_right_kernels_pass_on_an_expert_model(experts):
    where, run, stepper, reference = experts
    compared = reference.compare(stepper, broken(run, where, "right", lambda problem: True))
    print(compared)
    assert compared.agree


@pytest.mark.parametrize("fault", ["wrong_mapping", "skips_a_block", "writes_nothing", "crashes"])
def test_a_faulty_kernel_for_the_experts_is_caught_by_the_model_alone(experts, fault):
    where, run, stepper, reference = experts
    reason = together.fault(stepper, reference, broken(run, where, fault, lambda problem: problem.experts))
    print(fault, reason)
    assert ("crashed" if fault == "crashes" else "logits differ") in reason


def test_a_flipped_tie_trips_a_plain_comparison_and_not_this_one(tmp_path, monkeypatch):
    # With one expert for each token, a flip changes all that the layer adds.
    monkeypatch.setattr(synth, "_RESIDUAL_GAIN", 1.0)
    synth.write("tiny-moe", model := tmp_path / "top-1.gguf")
    gguf.GGUFReader(model, "r+").fields["qwen3moe.expert_used_count"].parts[-1][0] = 1
    options = sessions.options("cpu", tmp_path, "512", model=str(model), llama_flags=("-t", "1"))
    with sessions.with_faulty_solver("cpu"), sessions.opened(options) as run:
        [stepper], contents = (
            run.workload.steppers(run.session.worker),
            broken(run, "cpu", "nudged", lambda problem: True),
        )
        stock, nudged = (stepper.logits(table, Reading(512, 512, True), {}) for table in ({}, contents))
        assert stock.routes != nudged.routes
        assert np.var(nudged.logits - stock.logits) / np.var(stock.logits) > logits.MAX_NMSE
        assert 0 < Reference(stepper).compare(stepper, contents).nmse < logits.MAX_NMSE


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    options = sessions.options("cpu", tmp_path_factory.mktemp("dense"), "128", llama_flags=("-t", "1"))
    with sessions.with_faulty_solver("cpu"), sessions.opened(options) as run:
        yield run


def test_one_wrong_token_of_a_micro_batch_is_caught(dense):
    [stepper] = dense.workload.steppers(dense.session.worker)
    contents = broken(dense, "cpu", "wrong_for_one_token", lambda problem: problem.rows == 1536)
    assert not Reference(stepper).compare(stepper, contents).agree


def test_a_model_with_a_tokenizer_reads_text(dense, tiny, tmp_path):
    def repeated_tokens(model):
        # In a stand-in, a token's logits are mostly its embedding's.
        rows = (
            Stepper(dense.session.worker, ServedModel(model, Placement()), 128)
            .logits({}, Reading(128, 128, True))
            .logits
        )
        return int((np.triu(np.corrcoef(rows), 1) > 0.7).any(axis=0).sum())

    assert repeated_tokens(tiny) < 10 < 90 < repeated_tokens(ggufs.with_tokenizer(tiny, tmp_path / "text.gguf"))
