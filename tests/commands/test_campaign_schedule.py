"""How a campaign shares out its time, against a clock and a device that only count."""

import time
from collections import Counter
from pathlib import Path

import pytest
from campaigns import write
from test_reports import first_release, read

from tuner import database
from tuner.commands.campaign import file, schedule, shares, state, steps
from tuner.commands.campaign.pool import DeviceGone, StepFailed
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Measurement, Outcome, Provenance, Trial
from tuner.core.target import Target
from tuner.llamacpp.placement import Placement
from tuner.measure.served import ServedModel
from tuner.measure.worker.bench import Baseline
from tuner.measure.workload import Job, Workload
from tuner.session import pace


def workload(shares_by_rows, kind="q4_K"):
    baseline = Baseline(Measurement(Outcome.OK, time_us=10, stock_us=10), pass_seconds=0.001)
    jobs = [Job(Matmul(kind, rows, 512), 1, baseline, share) for rows, share in shares_by_rows.items()]
    return Workload(jobs, [], ServedModel(Path("m.gguf"), Placement()), {1: 0.004})


class DevicePool:
    """Its final checks take `pace` times what the campaign estimates, and confirming `slow` times that."""

    identity = steps.Identity(Target("cuda", "sm_90", 132), Provenance("card", "source", "compiler", "driver"))

    def __init__(self, monkeypatch):
        self.now, self.pace, self.done, self.fault = 0.0, 1.0, [], lambda step: None
        self.slow = 1
        for module in (schedule, state):
            monkeypatch.setattr(module, "time", self)

    def time(self):
        return self.now

    monotonic = time

    def size(self):
        return 1

    def do(self, step):
        self.fault(step)
        self.done.append(step)
        match step:
            case steps.Survey(model):
                self.now += 10
                return pace.Surveyed(workload({64: 0.5, 128 + int(Path(model.model).stem): 0.3}), 10, 1)
            case steps.Search(jobs, limits):
                self.now = limits.until or self.now + 1
                with database.opened(Path("tuning.db")) as store:
                    trial = Trial(jobs[0].problem, "mmvq", (), Measurement(Outcome.OK))
                    store.trials.add(self.identity.target, self.identity.provenance, trial)
                return {}
            case steps.Accept(_, survey, _, until, end):
                self.now = min(max(until, self.now), self.now + 20)
                confirmed = self.now + self.slow * self.pace * pace.confirm_seconds([survey])[0]
                in_time = end is None or confirmed <= end
                self.now = confirmed if in_time else max(end, self.now)
                self.now += self.pace * pace.whole_model_seconds([survey])
                return steps.Accepted({problem.key: 0 for problem in survey.problems if in_time}, {})
            case steps.Deliver(models):
                self.now += self.pace * pace.deliver_seconds([survey for _, survey in models.values()])
                return steps.Delivered("host", dict.fromkeys(models, *read(first_release("../m"))), {})

    def campaign(self, models=3, **settings):
        campaign = file.load(write(models=[f"{number}.gguf" for number in range(models)], **settings))
        with state.opened(campaign, self.now) as journal:
            whole = schedule.Schedule(campaign, journal, self, lambda: None).run()
        self.notes = journal.state.notes
        return whole, *journal.state.tracks.values()

    def count(self, kind):
        return Counter(map(type, self.done))[kind]


@pytest.fixture
def devices(monkeypatch):
    return DevicePool(monkeypatch)


@pytest.mark.parametrize("pace", [0.3, 1, 3])
def test_a_long_campaign_builds_early_and_learns_how_long_its_checks_take(devices, pace):
    devices.pace = pace
    _, track = devices.campaign(budget="1h")
    assert devices.now == pytest.approx(3600, rel=0.05)
    assert (devices.count(steps.Deliver), len(track.results)) == (2, 3)
    assert {len(step.jobs) for step in devices.done if isinstance(step, steps.Search)} == {4}


def test_models_that_do_not_fit_the_budget_are_left(devices):
    _, track = devices.campaign(models=20, budget="5m")
    assert devices.now < 315
    assert devices.count(steps.Search) > 0
    assert 1 < len(track.results) == 20 - len(track.left) < 20


def test_gains_that_take_too_long_to_confirm_are_postponed_and_the_deadline_is_kept(devices):
    devices.slow = 10
    _, track = devices.campaign(budget="5m")
    assert devices.now <= 300
    assert len(track.results) == 3
    assert any("no time to confirm" in note for note in devices.notes)


def test_a_budget_too_short_for_a_search_still_gets_a_trial_and_a_build(devices):
    _, track = devices.campaign(models=1, budget="5s")
    assert [step.limits.trials for step in devices.done if isinstance(step, steps.Search)] == [1]
    assert len(track.results) == 1


def test_a_lost_device_leaves_its_models_and_a_resume_has_the_rest_of_the_budget(devices):
    def lost(step):
        if devices.now > 1800:
            raise DeviceGone("It fell off the bus.")

    devices.fault = lost
    whole, track = devices.campaign(budget="1h")
    assert (whole, len(track.left), len(track.results)) == (False, 3, 3)
    devices.fault = lambda step: None
    devices.now += 10_000
    whole, track = devices.campaign(budget="1h")
    assert (whole, track.left, devices.count(steps.Survey)) == (True, {}, 3)
    assert devices.now - 10_000 == pytest.approx(3600, rel=0.05)


def test_a_search_that_keeps_failing_still_ends_in_the_final_checks(devices):
    def fails(step):
        if isinstance(step, steps.Search):
            raise StepFailed("The machine ran out of memory.")

    devices.fault = fails
    assert len(devices.campaign(budget="1h")[1].results) == 3


def test_a_time_to_stop_is_not_moved_on_by_a_resume():
    campaign = file.load(write(models="synth:tiny", until="07:30"))
    with state.opened(campaign, time.monotonic()) as journal, journal.editing() as stored:
        assert 0 < stored.seconds_left() <= 25 * 3600
        stored.stop_at -= 2 * 86400
    with state.opened(campaign, time.monotonic()) as journal:
        assert journal.deadline() < time.time()


def test_a_shared_problem_counts_for_all_its_models():
    merged = shares.merged([workload({64: 0.2, 128: 0.3}), workload({64: 0.2})])
    assert {job.problem.rows: job.share for job in merged} == pytest.approx({64: 0.2, 128: 0.15})


@pytest.mark.parametrize("devices", [1, 2, 3, 9])
def test_every_problem_is_dealt_once_and_no_device_is_left_idle(devices):
    jobs = workload({1: 0.3, 2: 0.1, 3: 0.05}).jobs + workload({4: 0.4, 5: 0.05}, "q6_K").jobs
    hands = shares.dealt(jobs, devices)
    assert sorted(job.problem.rows for hand in hands for job in hand) == [1, 2, 3, 4, 5]
    assert len(hands) == min(devices, 5)
    assert devices != 2 or [{job.problem.type for job in hand} for hand in hands] == [{"q4_K"}, {"q6_K"}]
