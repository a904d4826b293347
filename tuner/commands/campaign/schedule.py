"""One target's campaign: survey the models, search their problems together, and end in time with a checked build."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tuner import database
from tuner.commands.campaign import shares, steps
from tuner.commands.campaign.file import Campaign
from tuner.commands.campaign.pool import DeviceGone, DevicePool, StepFailed
from tuner.commands.campaign.state import Journal, Track
from tuner.core.problem import Problem
from tuner.core.records import Record
from tuner.measure.workload import Job
from tuner.search.limits import Limits
from tuner.session import pace
from tuner.support import duration, progress

T = TypeVar("T")

# For the report, and for the checks' growth with the number of trials.
_SPARE_SECONDS, _SPARE_SHARE = 2.0, 0.005
_MARGIN = 1.15
_FINALIST_SECONDS, _FINALIST_SHARE = 20.0, 0.12
# Of the time that is left, for the checks that cannot be postponed, and for a first search.
_MOST_FIXED_SHARE, _LEAST_SEARCH_SHARE = 0.5, 0.15
# With this many times as long as the final checks take, they are also run early.
_ROOM_FOR_AN_EARLY_BUILD = 6
_SLICE_SECONDS, _LEAST_SLICES = 900.0, 3
_MAX_FAULTS, _FORGIVEN_AFTER_SECONDS = 3, 120.0


class Schedule:
    def __init__(self, campaign: Campaign, journal: Journal, pool: DevicePool, report: Callable[[], object]) -> None:
        self._campaign, self._journal, self._pool, self._report = campaign, journal, pool, report
        self._target, self._deadline = pool.identity.target, journal.deadline()
        if self._deadline is not None:
            self._deadline -= max(_SPARE_SECONDS, _SPARE_SHARE * (self._deadline - time.time()))
        self._jobs: list[Job] = []
        with journal.editing() as state:
            track = state.tracks.get(str(self._target))
            if not track or not track.identity.shares_trials_with(pool.identity):
                track = state.tracks[str(self._target)] = Track(identity=pool.identity)
            track.surveys = {name: track.surveys[name] for name in campaign.models if name in track.surveys}
            track.results = {name: result for name, result in track.results.items() if name in track.surveys}
            track.failed, track.left = {}, {}
        self._track = track

    def run(self) -> bool:
        """False if the target's devices were lost before the end."""
        try:
            self._each(self._survey, [name for name in self._campaign.models if name not in self._track.surveys])
            if self._track.surveys:
                self._jobs = shares.merged([survey.workload for survey in self._track.surveys.values()])
                progress.say(f"{self._target}: {len(self._jobs)} different problems in all.")
                self._tune()
        except DeviceGone as error:
            progress.say(f"{self._target} has no device left. {error}")
            with self._journal.editing():
                waiting = (name for name in self._campaign.models if name not in self._track.failed)
                self._track.left = dict.fromkeys(waiting, f"No device was left. {error}") | self._track.left
            return False
        return True

    def _tune(self) -> None:
        if self._deadline is None:
            self._search(math.inf)
        else:
            needed, left = self._final_seconds(), self._deadline - time.time()
            if self._track.final_seconds is None and left > _ROOM_FOR_AN_EARLY_BUILD * needed:
                # It leaves a build whatever happens later, and shows how much time the last checks need.
                self._search(time.time() + min(left / 4, 4 * needed))
                if self._jobs:
                    self._try_the_untried()
                    self._finish(early=True)
            self._search(self._end_of_search(self._deadline))
            self._try_the_untried()
        self._finish(early=False)

    def _final_seconds(self) -> float:
        return _MARGIN * (self._track.final_seconds or pace.final_seconds(self._track.surveys.values()))

    def _end_of_search(self, deadline: float) -> float:
        needed, left = self._final_seconds(), max(deadline - time.time(), 0)
        if needed > left:
            self._note(
                f"The final checks need about {duration.spelled(needed)}, and {duration.spelled(left)} are left."
            )
        else:
            progress.say(f"{self._target}: {duration.spelled(needed)} are set aside for the final checks.")
        tests = sum(len(survey.workload.step_seconds) for survey in self._track.surveys.values())
        end = deadline - needed - min(_FINALIST_SECONDS * tests, _FINALIST_SHARE * left)
        unsearched = self._trial_counts(self._jobs).items() <= self._track.opening.items()
        return max(end, time.time() + _LEAST_SEARCH_SHARE * left) if unsearched else end

    def _try_the_untried(self) -> None:
        """However late it is, since a model without any trial would have nothing to check."""
        workloads = (survey.workload for survey in self._track.surveys.values())
        if jobs := shares.merged([load for load in workloads if not any(self._trial_counts(load.jobs).values())]):
            self._search_in_parallel([steps.Search(jobs, Limits(trials=1))])

    def _survey(self, name: str) -> None:
        if self._track.surveys and self._deadline is not None:
            surveys = list(self._track.surveys.values())
            fixed = pace.whole_model_seconds(surveys) + pace.deliver_seconds(surveys)
            if fixed * (1 + 1 / len(surveys)) > _MOST_FIXED_SHARE * (self._deadline - time.time()):
                progress.say(f"There is no time for {self._campaign.models[name].model}.")
                with self._journal.editing():
                    self._track.left[name] = "There was no time for it. Give the campaign longer."
                return
        try:
            survey = self._pool.do(steps.Survey(self._campaign.models[name]))
        except StepFailed as error:
            self._fail(name, error)
            return
        counts = self._trial_counts(survey.workload.jobs)
        with self._journal.editing():
            self._track.surveys[name], self._track.final_seconds = survey, None
            self._track.opening, self._track.settled = counts | self._track.opening, counts | self._track.settled

    def _trial_counts(self, jobs: Sequence[Job]) -> dict[str, int]:
        made_by = self._pool.identity.provenance
        with database.reading(self._campaign.database) as store:
            return {job.problem.key: len(store.trials.of(self._target, made_by, job.problem)) for job in jobs}

    def _search(self, end: float) -> None:
        """In slices, between which the problems are dealt anew to the devices that there are by then."""
        window, faults = end - time.time(), 0
        while self._jobs and faults < _MAX_FAULTS and (started := time.time()) < end:
            hands = shares.dealt(self._jobs, max(self._pool.size(), 1))
            length = min(_SLICE_SECONDS, window / _LEAST_SLICES if len(hands) > 1 else window)
            until = end if end - started < 1.5 * length else started + length
            if timed := end < math.inf:
                progress.say(f"{self._target}: {duration.spelled(end - started)} of search to go.")
            options = self._campaign.options
            limits = Limits(options.trials, until, open_ended=timed, min_gain=options.min_gain)
            if not self._search_in_parallel([steps.Search(hand, limits) for hand in hands]):
                faults = 1 + (faults if time.time() - started < _FORGIVEN_AFTER_SECONDS else 0)

    def _search_in_parallel(self, searches: Sequence[steps.Search]) -> bool:
        try:
            self._each(self._search_once, searches)
        except StepFailed as error:
            self._note(f"The search met a fault: {error}")
            return False
        return True

    def _search_once(self, search: steps.Search) -> None:
        ended = self._pool.do(search)
        with self._journal.editing():
            self._jobs = [job for job in self._jobs if job.problem not in ended]
        for fault in filter(None, ended.values()):
            self._note(fault)

    def _finish(self, early: bool) -> None:
        """Model by model, so that a problem that they share is decided once. An early decision is not the last."""
        track, models, started = self._track, self._campaign.models, time.monotonic()
        settled, passed, postponed = dict(track.settled), {}, set[Problem]()
        pending: dict[Problem, Record] = {}
        with self._journal.editing():
            track.failed = {name: reason for name, reason in track.failed.items() if name not in track.surveys}
        for place, (name, survey) in enumerate(track.surveys.items()):
            ends = (time.time(), None) if early else self._ends(place)
            try:
                accepted = self._pool.do(steps.Accept(models[name], survey, settled, *ends, pending))
            except StepFailed as error:
                self._fail(name, error)
                continue
            settled, pending = settled | accepted.trials, pending | accepted.records
            postponed = {problem for problem in (*postponed, *survey.problems) if problem.key not in accepted.trials}
            passed[name] = models[name], survey
        if postponed:
            self._note(
                f"There was no time to confirm the best configs for {', '.join(map(str, sorted(postponed)))}. "
                "Their trials are kept for another campaign."
            )
        if passed:
            roomy = early or self._deadline is None or track.final_seconds is not None
            folder, until = self._journal.folder / str(self._target), None if early else self._deadline
            self._deliver(steps.Deliver(passed, track.opening, folder, roomy, pending, until))
        if early:
            self._report()
        with self._journal.editing():
            if early:
                track.final_seconds = time.monotonic() - started
            else:
                stored = {problem.key for name in track.results for problem in track.surveys[name].problems}
                track.settled |= {key: settled[key] for key in stored}

    def _ends(self, place: int) -> tuple[float | None, float | None]:
        """When a model must have timed its finalists, and when it must have confirmed them."""
        if self._deadline is None:
            return None, None
        surveys, now = list(self._track.surveys.values()), time.time()
        slowness = self._final_seconds() / pace.final_seconds(surveys)
        confirming, waiting = pace.confirm_seconds(surveys)[place:], surveys[place:]
        left = self._deadline - now - slowness * pace.deliver_seconds(surveys)
        spare = left - slowness * (pace.whole_model_seconds(waiting) + sum(confirming))
        least = left - slowness * pace.whole_model_seconds(waiting, at_worst=True)
        finalists = max(spare, 0) / len(waiting)
        part = confirming[0] / sum(confirming) if any(confirming) else 1
        return now + min(finalists, least - slowness * confirming[0]), now + finalists + part * (least - finalists)

    def _deliver(self, step: steps.Deliver) -> None:
        try:
            delivered = self._pool.do(step)
        except StepFailed as error:
            delivered = steps.Delivered(self._track.host, {}, dict.fromkeys(step.models, str(error)))
        files = {name: self._journal.keep_run(self._target, name, run) for name, run in delivered.results.items()}
        with self._journal.editing():
            self._track.host, self._track.results = delivered.host, files
        for name, reason in delivered.failed.items():
            self._fail(name, reason)

    def _each(self, work: Callable[[T], None], items: Sequence[T]) -> None:
        """With one device there is no thread, so that Ctrl-C reaches the work."""
        if self._pool.size() <= 1:
            for item in items:
                work(item)
        else:
            with ThreadPoolExecutor(self._pool.size()) as threads:
                for future in [threads.submit(work, item) for item in items]:
                    future.result()

    def _fail(self, name: str, reason: object) -> None:
        progress.say(f"{self._campaign.models[name].model} failed on {self._target}: {reason}")
        with self._journal.editing():
            self._track.failed[name] = str(reason)
            self._track.results.pop(name, None)

    def _note(self, text: str) -> None:
        self._journal.note(f"{self._target}: {text}")
