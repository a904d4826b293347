"""The user's model in a worker: placed the same way for stock and tuned, and run one batch size at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from profiler.tracing.native import Traced
from tuner.llamacpp.placement import Placement
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.model import Output, Reading, Routes
from tuner.measure.worker.supervisor import SET_UP_SECONDS, Worker, timeout_for
from tuner.measure.worker.table import Contents, Dispatch

UNTIMED_STEPS = 3


def test_name(batch: int, placement: Placement) -> str:
    """As llama-bench would say, and tg@4 for generation with four tokens to a step."""
    return "tg" if batch == 1 else f"tg@{batch}" if placement.sequences(batch) else f"pp{batch}"


@dataclass(frozen=True)
class ServedModel:
    path: Path
    placement: Placement


@dataclass(frozen=True)
class Stepper:
    """A step is one batch through the whole model: a turn of the slots that generate, or a piece of a prompt."""

    worker: Worker
    served: ServedModel
    batch: int
    seconds: float = SET_UP_SECONDS
    """What a step takes with stock, once that is known."""
    depth: int = 0
    """The tokens that each sequence holds before the first step."""
    direct: bool = False
    """Whether a step is timed as the host launches it, without the wait for a graph of it."""

    @property
    def test(self) -> str:
        return test_name(self.batch, self.served.placement)

    def room(self) -> int:
        """The tokens that each of its sequences can hold."""
        return self._loaded().call(SET_UP_SECONDS, Bench.room, self.batch)

    def caches(self) -> dict[str, int]:
        """The cells of each layer's, by the name of its keys. Empty unless the model has a sliding window."""
        return self._loaded().call(SET_UP_SECONDS, Bench.caches)

    def dispatches(self, contents: Contents) -> list[Dispatch]:
        return self._loaded().call(self._timeout(1), Bench.dispatches, contents, self.batch, self.depth)

    def logits(self, contents: Contents, reading: Reading, routes: Routes | None = None) -> Output:
        timeout = self._timeout(reading.tokens // min(reading.batch, self.batch))
        return self._loaded().call(timeout, Bench.logits, contents, reading, routes, self.depth)

    def time_in_turn(self, tables: Sequence[Contents], steps: int, rounds: int) -> list[list[float]]:
        timeout = self._timeout(len(tables) * rounds * (steps + UNTIMED_STEPS))
        timing = tables, self.batch, steps, rounds, self.depth, self.direct
        return self._loaded().call(timeout, Bench.time_steps, *timing)

    def trace(self, contents: Contents, steps: int) -> Traced:
        return self._loaded().call(self._timeout(steps), Bench.trace_steps, contents, self.batch, steps, self.depth)

    def steps_in(self, seconds: float, most: int) -> int:
        return min(max(int(seconds / self.seconds), 1), most)

    def _loaded(self) -> Worker:
        self.worker.call(SET_UP_SECONDS, Bench.load, self.served.path, self.served.placement)
        return self.worker

    def _timeout(self, steps: int) -> float:
        filling = SET_UP_SECONDS if self.depth else 0
        return timeout_for((steps + UNTIMED_STEPS) * self.seconds) + filling
