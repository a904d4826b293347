"""Shares `--budget` out, so that the whole run ends in time. No check is left out: there is less to check instead."""

import dataclasses
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from tuner.accept import alone
from tuner.accept.decision import Decision
from tuner.session import pace
from tuner.session.pace import Surveyed
from tuner.session.session import MeasuredModel, Session
from tuner.support import duration, progress

_MARGIN = 1.15
# For starting Python, and for the report.
_SPARE_SECONDS = 4.5
_COUNTERS_SECONDS = 30.0
# Of the time that is left.
_MOST_FOR_CHECKS, _LEAST_FOR_THE_SEARCH, _MOST_FOR_FINALISTS = 0.7, 0.15, 0.12
_LEAST_FOR_A_QUICK_SEARCH = 0.12
_FINALIST_SECONDS = 20.0


@dataclass(frozen=True)
class Times:
    """When each stage of one model must end, on time.monotonic(). None is no limit."""

    search: float | None = None
    finalists: float | None = None
    in_time: Callable[[int], bool] = alone.always
    """Whether another problem can be confirmed, with this many replays due."""
    rounds: float | None = None


@dataclass
class Budget:
    end: float | None
    start_seconds: float
    _delivering: float = 0
    """What the models so far will need of the delivery."""
    _left_out: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, seconds: float | None, began: float, session: Session) -> Self:
        return cls(began + seconds - _SPARE_SECONDS if seconds else None, session.start_seconds)

    @property
    def has_time_for_counters(self) -> bool:
        return self.end is None or time.monotonic() + self._delivering + _COUNTERS_SECONDS < self.end

    def shared_out(self, model: MeasuredModel, share: float) -> tuple[MeasuredModel, Times]:
        """The model gets this share of what is left. Sizes between the main ones go if their checks would not fit."""
        if self.end is None:
            return model, Times()
        now = time.monotonic()
        left = share * max(self.end - self._delivering - now, 0)
        survey = Surveyed(model.workload, model.seconds, self.start_seconds)
        while survey.workload.minor and _MARGIN * pace.final_seconds([survey]) > _MOST_FOR_CHECKS * left:
            self._left_out.append(survey.workload.minor[-1])
            survey = _without(survey, self._left_out[-1])

        end, needed = now + left, _MARGIN * pace.final_seconds([survey])
        delivering = _MARGIN * pace.deliver_seconds([survey])
        self._delivering += delivering
        progress.say(f"{duration.spelled(needed)} are set aside for the final checks.")
        for_finalists = min(_FINALIST_SECONDS * len(survey.workload.step_seconds), _MOST_FOR_FINALISTS * left)
        search = max(end - needed - for_finalists, now + _LEAST_FOR_THE_SEARCH * left)
        if survey.workload.brief:
            # Its trials are few, and count for more than the finalists' order does.
            search = max(end - needed, now + _LEAST_FOR_A_QUICK_SEARCH * left)
        confirming = end - delivering - _MARGIN * pace.whole_model_seconds([survey])
        times = Times(search, end - needed, in_time_for(survey, confirming), end - delivering)
        return dataclasses.replace(model, workload=survey.workload), times

    def remarks(self, decision: Decision) -> list[str]:
        found = []
        if self._left_out:
            sizes = ", ".join(map(str, sorted(set(self._left_out))))
            found.append(f"--budget left no time for batches of {sizes}, which run stock.")
        if decision.postponed:
            found.append(f"There was no time to confirm {len(decision.postponed)} problems. Their trials are kept.")
        if self.end is not None and (late := time.monotonic() - self.end) > _SPARE_SECONDS:
            found.append(f"The checks, which are never left out, took {duration.spelled(late)} more than --budget.")
        return found


def in_time_for(survey: Surveyed, end: float) -> Callable[[int], bool]:
    """The first problem, which has the largest share, is confirmed however late it is."""
    asked = itertools.count()
    return lambda due: not next(asked) or time.monotonic() + (due + 1) * survey.replay_seconds < end


def _without(survey: Surveyed, batch: int) -> Surveyed:
    load = survey.workload
    jobs = [job for job in load.jobs if job.problem.batch != batch]
    steps = {size: seconds for size, seconds in load.step_seconds.items() if size != batch}
    minor = tuple(size for size in load.minor if size != batch)
    smaller = dataclasses.replace(load, jobs=jobs, step_seconds=steps, minor=minor)
    return Surveyed(smaller, survey.opening_seconds * (len(jobs) + 2), survey.start_seconds)
