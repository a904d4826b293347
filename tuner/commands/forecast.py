"""Whether a run is worth it: where a step's time goes, how fast it could be at most, and what the run costs."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.core.problem import Problem, served_parts
from tuner.llamacpp.model import estimate
from tuner.llamacpp.model.footprint import OFFLOADED_BATCH, Footprint
from tuner.measure.workload import room_for
from tuner.session.session import Request
from tuner.support import process
from tuner.targets.backends.interface import Backend
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.cards import Card
from tuner.targets.spaces.space import Space

# A step waits for memory below about this many operations per byte of weights, and for arithmetic above.
_OPERATIONS_PER_BYTE = 100
# Of the final checks. A prompt is run a few times only.
_GENERATED_STEPS, _PROMPT_STEPS = 1500, 30


def dispatched(
    request: Request, footprint: Footprint, space: Space
) -> tuple[dict[Problem, tuple[int, float]], list[estimate.Skipped]]:
    """The problems that a run would tune, each with its calls and its share of a step's matmuls on the device."""
    tree, backend = footprint.tree, BACKENDS[space.backend]
    found: dict[Problem, tuple[int, float]] = {}
    skipped, placed = [], request.served_on(backend, request.placement)
    attending, caches = placed if backend.attends else None, estimate.window_caches(request.model, placed)
    for size in request.batches.covering(backend.rungs):
        kept = footprint.on_cpu if size < OFFLOADED_BATCH else ()
        whole, left_out = estimate.problems(request.model, tree, size, backend.fuses, kept, attending)
        context = (placed.context or request.model.count("context_length")) // (
            placed.sequences(size) or 1 if placed.shared_cache else placed.slots
        )
        calls = served_parts(whole, lambda problem: bool(space.solvers_for(problem, tree)))
        skipped += left_out
        for problem, share in sorted(_shares(calls, footprint.read(size)).items(), key=lambda item: -item[1]):
            if space.solvers_for(problem, tree):
                deep = problem.within(room_for(calls[problem], context, caches))
                depths = *deep.nearer(placed.sequences(size)), deep
                found |= dict.fromkeys(depths, (len(calls[problem]), share / len(depths)))
            else:
                tensors = sorted(problem.tensors(calls[problem]))
                skipped += [estimate.Skipped(tensor, estimate.no_solver(problem)) for tensor in tensors]
    return found, list(dict.fromkeys(skipped))


def _shares(calls: Mapping[Problem, Sequence[str]], read: Mapping[str, float]) -> dict[Problem, float]:
    """Of the time that these problems of one step take together."""
    costs = {
        problem: max(
            sum(read.get(tensor, 0) for tensor in problem.tensors(named)),
            len(named) * problem.operations / _OPERATIONS_PER_BYTE,
        )
        for problem, named in calls.items()
    }
    return {problem: cost / sum(costs.values()) for problem, cost in costs.items()}


def trial_seconds(backend: Backend) -> float:
    return backend.costs.trial + backend.costs.trial_on_one_core / process.usable_cores()


def check_seconds(backend: Backend, batches: int, calls: Mapping[Problem, int]) -> float:
    steps = (count * p.operations * (_GENERATED_STEPS if p.batch == 1 else _PROMPT_STEPS) for p, count in calls.items())
    return batches * backend.costs.test + sum(steps) * backend.costs.operation_on_one_core / process.usable_cores()


def limits(footprint: Footprint, card: Card | None) -> dict[str, Any]:
    read = footprint.read(1)
    beside = round(sum(size for name, size in read.items() if name in footprint.on_cpu))
    own = round(sum(read.values())) - beside
    weights, host = footprint.weight_bytes
    bandwidth = card.bytes_per_second if card else None
    return {
        "card": card and card.name,
        "bytes_per_token": {"device": own, "cpu": beside},
        "bandwidth_bytes_per_second": bandwidth,
        "ceiling_tokens_per_second": bandwidth / own if bandwidth and own else None,
        "memory_bytes": {
            "weights": weights,
            "cache": footprint.cache_bytes,
            "cpu": host,
            "available": card and card.memory_bytes,
        },
    }
