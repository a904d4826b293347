"""Measurements that would mislead: warm weights, a kernel that never ran, and a gain that the model does not see."""

import dataclasses
from types import SimpleNamespace

import faulty
import pytest
import sessions

from profiler.comparison import Ratio
from tuner.accept import finalists, together
from tuner.accept.decision import Decision
from tuner.accept.logits import Logits
from tuner.core.config import STOCK
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Entry, Outcome, Record
from tuner.measure.worker.bench import Bench
from tuner.search.limits import Limits
from tuner.session import result
from tuner.targets.solvers.rows import ROWS
from tuner.targets.spaces.space import SolverSpace

pytestmark = pytest.mark.timed


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    backend = sessions.backend_of("cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "solvers", (*backend.solvers, faulty.DAWDLING))
        with sessions.opened(sessions.options("cpu", tmp_path_factory.mktemp("measuring"))) as ready:
            yield dataclasses.replace(ready, workload=sessions.only(ready, lambda problem: problem.rows == 4096))


def searching(session, **solvers):
    spaces = {name: SolverSpace(**fields) for name, fields in solvers.items()}
    return dataclasses.replace(session, space=session.space.model_copy(update={"solvers": spaces}))


def test_the_model_orders_the_finalists_and_chooses_among_the_leaders_variants(run):
    space = {"trials": 2, "parameters": {"milliseconds": [4, 8]}, "in_model": {"hurry": [0, 1]}}
    session, [job] = searching(run.session, dawdling=space), run.workload.jobs
    slowest_first = [
        sessions.trial(session, job.problem, faulty.DAWDLING.kernel(job.problem, {"milliseconds": n})) for n in (8, 4)
    ]
    stepper = dataclasses.replace(run.workload.steppers(session.worker)[0], seconds=0.005)
    leader, *_ = finalists.rank(session.searcher, stepper, {job.problem: slowest_first}, None)[job.problem]
    assert (dict(leader.trial.config), len(session.store.trials(job.problem))) == ({"milliseconds": 4, "hurry": 1}, 3)
    assert ["takes the lead" in made.decision for made in session.store.decisions(job.problem)] == [True] * 2


def test_the_weights_rotate_over_three_caches():
    problem, cache_bytes = Matmul("q8_0", 1024, 4096), 50 << 20
    harness = SimpleNamespace(row_bytes=lambda type_name, k: k // 32 * 34)
    assert problem.rig_bytes(harness, cache_bytes) > 3 * cache_bytes > 30 * problem.rig_bytes(harness, 0)


def test_a_rate_above_the_memorys_peak_is_flagged(run):
    [job] = run.workload.jobs
    record = Record(
        run.session.store.target,
        job.problem,
        (Entry(STOCK, (), job.baseline.verdict.time_us),),
        run.session.store.provenance,
    )
    rate = job.baseline.weight_bytes / record.best.time_us * 1e6

    speed = together.EndToEnd("tg128", 1, 1, Ratio(1, 0.9, 1.1))

    def warnings(peak):
        session = dataclasses.replace(
            run.session, device=dataclasses.replace(run.session.device, peak_bytes_per_second=peak)
        )
        passed, earlier = result.PassedModel(run, Logits(0, 1), [speed], None), {job.problem.key: 0}
        return result.of(session, passed, Decision([record], []), {}, earlier, run.session.base.bin, ()).warnings

    assert warnings(rate * 1.1) == []
    assert ["faster than the memory" in warning for warning in warnings(rate / 1.6)] == [True]


def test_a_trial_fails_if_another_kernel_is_the_one_that_ran(run):
    problem = run.workload.jobs[0].problem
    [old] = run.session.builder.loadables([faulty.DAWDLING.kernel(problem, {"milliseconds": 4})])
    verdict = run.session.worker.call(60, Bench.verify_alone, problem, dataclasses.replace(old, name="the new kernel"))
    assert (verdict.outcome, "not dispatched" in verdict.detail) == (Outcome.FAILED, True)


def test_a_wider_space_keeps_the_earlier_trials(run):
    def search(chunks):
        parameters = {name: [values[0]] for name, values in ROWS.domain.items()} | {"chunk_rows": chunks}
        session = searching(run.session, rows={"trials": 9, "parameters": parameters})
        findings = session.searcher.search(run.workload.jobs, Limits())
        return findings.counts[Outcome.OK], len(findings.passed[run.workload.jobs[0].problem])

    assert (search([16, 32]), search([8, 16, 32])) == ((2, 2), (1, 3))


@pytest.mark.parametrize("tile_k", [{}, {"tile_k": "auto"}, {"tile_k": -1}])
def test_a_config_has_an_explicit_value_for_every_parameter(tile_k):
    others = {name: values[0] for name, values in ROWS.domain.items() if name != "tile_k"}
    with pytest.raises(ValueError, match="tile_k"):
        ROWS.config(others | tile_k)
