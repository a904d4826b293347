"""An op's rig under the table: a kernel is seen to run on it, and is then judged or timed."""

from collections.abc import Iterable

from tuner.core.config import STOCK
from tuner.core.loadable import Loadable
from tuner.core.problem import Problem
from tuner.core.records import Measurement, Outcome
from tuner.core.rig import Judge, RigSetting
from tuner.measure.worker.table import Table
from tuner.support.errors import MachineFault

_CLOCK_RETRIES = 5


class TabledRig:
    def __init__(self, problem: Problem, setting: RigSetting, table: Table) -> None:
        self.problem, self.rig, self._table = problem, problem.rig(setting), table

    def resize(self, problem: Problem) -> None:
        self.problem = problem
        self.rig.resize(problem.sizes[-1])

    def target(self) -> str:
        self._install(None)
        with self._table.watched() as seen:
            self.rig.native.run()
        if not seen:
            raise MachineFault("This llama.cpp build does not pass its matmuls through the tuner's hooks.")
        return seen[0].target

    def verify(self, kernel: Loadable | None) -> Measurement:
        """None is stock."""
        verdict = self._run(kernel, self.rig.checks(not kernel, further_checks=bool(kernel and kernel.further_checks)))
        if verdict.outcome != Outcome.OK:
            # Only the last check leaves the rig as it is to be timed.
            self.resize(self.problem)
        return verdict

    def dispatched(self, kernel: Loadable | None) -> Measurement:
        """Whether it runs, and within its buffers. No output is looked at."""
        return self._run(kernel, [lambda damaged: damaged and f"it wrote outside the {damaged}"])

    def _run(self, kernel: Loadable | None, judges: Iterable[Judge]) -> Measurement:
        self._install(kernel)
        workspace = 0
        for judge in judges:
            with self._table.watched() as seen:
                damaged = self.rig.native.run()
            ran = [(d.target, self.problem if self.problem.serves(d.problem) else d.problem, d.kernel) for d in seen]
            key = self._table.target, self.problem
            if kernel and ran == [(*key, STOCK)]:
                return Measurement(Outcome.PRUNED, "it was not dispatched, as it does not serve this problem")
            if ran != [(*key, kernel.name if kernel else STOCK)]:
                others = ", ".join(f"{name} for {problem.key} on {target}" for target, problem, name in ran)
                return Measurement(Outcome.FAILED, f"it was not dispatched; what ran was {others or 'not hooked'}")
            if fault := judge(damaged):
                return Measurement(Outcome.WRONG, fault)
            workspace = seen[0].workspace_bytes
        return Measurement(Outcome.OK, workspace_bytes=workspace)

    def time(self, kernel: Loadable | None) -> float:
        """Microseconds for one call, with the small kernel that it waits for."""
        self._install(kernel)
        # Events can read zero or less on Windows.
        for _ in range(_CLOCK_RETRIES):
            if (seconds := self.rig.native.time()) > 0:
                return seconds * 1e6 / self.rig.calls
        raise MachineFault("The device's clock keeps giving times of zero or less. Update the driver.")

    def time_neighbour(self) -> float:
        return self.rig.native.time_neighbours() * 1e6 / self.rig.calls

    def _install(self, kernel: Loadable | None) -> None:
        self._table.install({self.problem: kernel} if kernel else {})
