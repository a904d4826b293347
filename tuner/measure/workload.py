"""The problems that a model really dispatches, and how much of its time they take."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tuner.core.config import STOCK
from tuner.core.problem import Problem, served_parts
from tuner.core.records import Outcome
from tuner.core.target import Target
from tuner.llamacpp.batches import Batches, floor
from tuner.llamacpp.model import estimate, uses
from tuner.llamacpp.model.estimate import Skipped
from tuner.llamacpp.model.resolve import Model
from tuner.llamacpp.source.tree import Tree
from tuner.measure.runner import NoRoom, Runner
from tuner.measure.served import ServedModel, Stepper, test_name
from tuner.measure.worker.bench import Baseline
from tuner.measure.worker.supervisor import Died, Worker
from tuner.measure.worker.table import Dispatch
from tuner.support.errors import TunerError
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.spaces.space import Space

MINOR_WEIGHT = 0.1
# In a longer step, the host launches kernels faster than the device runs them.
_LAUNCHES_COUNT_BELOW_SECONDS = 0.04

Ahead = Callable[[Sequence[Problem]], Container[Problem]]
"""Is told the likely problems before stock is timed on them. It gives those for which a rough time will do."""


@dataclass(frozen=True)
class Job:
    problem: Problem
    calls: int
    """Per step."""
    baseline: Baseline
    share: float
    """Of a step's time at this batch size, predicted from the problem's time alone."""
    weight: float = 1
    """The share of the usual effort that its batch size gets."""
    floor: int = 1
    """Its record's range ends above this."""


@dataclass(frozen=True)
class Workload:
    jobs: list[Job]
    """By batch size, and then with the largest share first."""
    skipped: list[Skipped]
    served: ServedModel
    step_seconds: dict[int, float]
    minor: tuple[int, ...] = ()
    """The batch sizes that lie between those of most steps."""
    cpu_batches: tuple[int, ...] = ()
    """On a GPU, the main sizes at which the CPU multiplies experts."""
    brief: bool = False
    """For a quick run: the whole model is checked on the built files only, and nothing is measured for the report."""

    def weight(self, batch: int) -> float:
        return MINOR_WEIGHT if batch in self.minor else 1

    def test(self, batch: int) -> str:
        return test_name(batch, self.served.placement)

    def tunable_share(self, batch: int) -> float:
        return sum(job.share for job in self.jobs if job.problem.batch == batch)

    def depth_in(self, seconds: float, most: int) -> int:
        """The largest power of two of tokens, up to `most`, that stock reads in so long. At least 256."""
        rate = max(batch / step for batch, step in self.step_seconds.items())
        return 1 << max(int(min(rate * seconds, most)).bit_length() - 1, 8)

    def steppers(self, worker: Worker) -> list[Stepper]:
        return [
            Stepper(worker, self.served, batch, seconds, direct=batch > 1 and seconds > _LAUNCHES_COUNT_BELOW_SECONDS)
            for batch, seconds in self.step_seconds.items()
        ]


def _dispatched(runner: Runner, served: ServedModel, batches: Sequence[int]) -> tuple[list[Dispatch], dict[int, float]]:
    """What passes the hooks, and the seconds that a step of each batch size takes."""
    dispatches, step_seconds, backend = [], {}, runner.builder.backend
    try:
        for batch in batches:
            stepper = Stepper(runner.worker, served, batch)
            # A prompt also has matmuls of one token, for its last logits. They are generation's to tune.
            dispatches += [seen for seen in stepper.dispatches({}) if seen.problem.batch == batch]
            [[step_seconds[batch]]] = stepper.time_in_turn([{}], 9 if served.placement.sequences(batch) else 1, 1)
    except Died as error:
        raise TunerError(f"Stock llama.cpp fails on this model: {error}") from None
    if all(dispatch.target != runner.worker.setup.target for dispatch in dispatches):
        raise TunerError(
            f"Nothing can be tuned: none of the model's matmuls reach the {backend.device_kind}'s tunable kernels. "
            + backend.nothing_reached
        )
    return dispatches, step_seconds


def measure(
    runner: Runner, space: Space, model: Model, served: ServedModel, batches: Batches, ahead: Ahead | None = None
) -> Workload:
    tree, backend = runner.builder.tree, runner.builder.backend
    sizes = batches.covering(backend.rungs)
    minor = tuple(size for size in sizes if size not in batches.main)
    dispatches, steps = _dispatched(runner, served, sizes)
    contexts = {batch: Stepper(runner.worker, served, batch).room() for batch in sizes}
    caches = Stepper(runner.worker, served, 1).caches() if backend.attends else {}
    reasons: dict[str, str] = {}
    timed: list[tuple[Dispatch, Baseline]] = []
    tuned_as: dict[Problem, list[tuple[Problem, Baseline]]] = {}
    wanted = on_their_rungs(list(_tunable(dispatches, space, tree)), sizes, minor)
    rooms = {one.problem: room_for(one.calls, contexts[one.problem.batch], caches) for one in wanted}
    deepest = {problem: problem.within(room) for problem, room in rooms.items()}
    known = ahead([deepest[one.problem] for one in wanted if one.target == runner.worker.setup.target]) if ahead else ()
    for dispatch in wanted:
        problem, roughly = dispatch.problem, deepest[dispatch.problem] in known
        result = _baseline(runner, space, dispatch, roughly)
        if isinstance(result, str):
            reasons = dict.fromkeys(_tensors([dispatch]), result) | reasons
        else:
            timed.append((dispatch, result))
            deep = _deepest(runner, problem, rooms[problem], roughly) or (problem, result)
            nearer = ((one, runner.open(one)) for one in deep[0].nearer(served.placement.sequences(problem.batch)))
            tuned_as[problem] = [*(one for one in nearer if one[1].verdict.outcome == Outcome.OK), deep]

    jobs = []
    for batch, step_seconds in steps.items():
        here = [(dispatch, baseline) for dispatch, baseline in timed if dispatch.problem.batch == batch]
        seconds = [d.calls.total() * max((b.verdict.time_us or 0) - b.neighbour_us, 0) / 1e6 for d, b in here]
        # A problem can take longer alone than in the model, where kernels overlap; still, shares cannot pass the whole.
        whole = max(step_seconds, sum(seconds))
        weight = MINOR_WEIGHT if batch in minor else 1
        for (dispatch, _), own in zip(here, seconds, strict=True):
            depths, lowest = tuned_as[dispatch.problem], floor(batch, sizes, dispatch.problem.rung_step)
            share, calls = own / whole / len(depths), dispatch.calls.total()
            jobs += [Job(problem, calls, baseline, share, weight, lowest) for problem, baseline in depths]

    tuned = _tensors(dispatch for dispatch, _ in timed)
    skipped = [
        Skipped(use.tensor.name, reasons.get(use.tensor.name) or estimate.obstacle(use, tree) or backend.not_reached)
        for use in uses.of(model, tree)
        if use.tensor.name not in tuned
    ]
    if not jobs:
        raise TunerError(f"Nothing can be tuned. {estimate.summary(skipped)}")
    jobs.sort(key=lambda job: (job.problem.batch, -job.share))
    left = {one.problem.batch for one in dispatches if one.problem.op == "mul_mat_id" and _on_the_cpu(one)}
    return Workload(jobs, skipped, served, steps, minor, () if backend.last_resort else tuple(sorted(left - {*minor})))


def room_for(tensors: Iterable[str], context: int, caches: Mapping[str, int]) -> int:
    """The most cells that a call on one of these can see. A view's name begins with its tensor's."""
    return min(context, max(caches.get(name.partition(" ")[0], context) for name in tensors))


def _on_the_cpu(dispatch: Dispatch) -> bool:
    return BACKENDS[Target.parse(dispatch.target).backend].last_resort


def _tunable(dispatches: Sequence[Dispatch], space: Space, tree: Tree) -> Iterator[Dispatch]:
    for target in dict.fromkeys(dispatch.target for dispatch in dispatches):
        own = (one for one in dispatches if one.target == target and one.calls.total() >= one.problem.least_calls)
        calls = served_parts(
            {one.problem: one.calls.elements() for one in own}, lambda p: bool(space.solvers_for(p, tree))
        )
        yield from (Dispatch(target, problem, STOCK, 0, Counter(tensors)) for problem, tensors in calls.items())


def on_their_rungs(dispatches: Sequence[Dispatch], sizes: Sequence[int], minor: Collection[int]) -> list[Dispatch]:
    """Without those that a record for a larger batch is to reach."""
    kept: list[Dispatch] = []
    above: dict[tuple[str, str], int] = {}
    for one in sorted(dispatches, key=lambda one: -one.problem.batch):
        problem, series = one.problem, (one.target, one.problem.series)
        reached = series in above and floor(above[series], sizes, problem.rung_step) < problem.batch
        if not (problem.batch in minor and reached):
            kept.append(one)
            above[series] = problem.batch
    return kept[::-1]


def _deepest(runner: Runner, problem: Problem, context: int, roughly: bool) -> tuple[Problem, Baseline] | None:
    """At the full context or, where the device has no room for that, a part of it. None if that changes nothing."""
    while (deep := problem.within(context)) != problem:
        with suppress(NoRoom):
            if (baseline := runner.open(deep, roughly)).verdict.outcome == Outcome.OK:
                return deep, baseline
        context = deep.sizes[-1] // 2
    return None


def _baseline(runner: Runner, space: Space, dispatch: Dispatch, roughly: bool) -> Baseline | str:
    """Or why the problem is skipped."""
    if dispatch.target != runner.worker.setup.target:
        return "it stays on the CPU" if _on_the_cpu(dispatch) else "it is on another device"
    if not space.solvers_for(dispatch.problem, runner.builder.tree):
        return estimate.no_solver(dispatch.problem)
    try:
        baseline = runner.open(dispatch.problem, roughly)
    except NoRoom as error:
        return str(error)
    return baseline if baseline.verdict.outcome == Outcome.OK else f"outside the model, {baseline.verdict.detail}"


def _tensors(dispatches: Iterable[Dispatch]) -> set[str]:
    """The hook names a copy from the host as DEVICE#name#N."""
    names = set()
    for dispatch in dispatches:
        names |= dispatch.problem.tensors([name.split("#")[1] if "#" in name else name for name in dispatch.calls])
    return names
