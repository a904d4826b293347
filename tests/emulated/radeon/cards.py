"""The cards that the double plays, and a worker on one of them."""

import dataclasses
from contextlib import contextmanager

from emulated.radeon import rocm

from tuner.build import fitness, harness
from tuner.build.candidates import Builder, Compiled
from tuner.core.records import Measurement, Outcome
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import SET_UP_SECONDS, Died, Setup, Worker
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.backends.timers import GraphEvents
from tuner.targets.spaces import space as spaces

HIP = BACKENDS["hip"]
LEAN = (f"-DCMAKE_PROJECT_INCLUDE={rocm.FOLDER / 'lean.cmake'}",)
# These are the hardware's, and are not taken from the search spaces that they test.
LANES = {"gfx1201": 32, "gfx1100": 32, "gfx1031": 32, "gfx942": 64, "gfx906": 64}
# So few that a capped grid takes several turns over a small matrix.
_MULTIPROCESSORS = 3


def playing(arch):
    return {"RADEON_CARD": f"{arch},{LANES[arch]},{_MULTIPROCESSORS}"}


class BriefEvents(GraphEvents):
    """The same events round less work."""

    def calls_per_pass(self, cold_calls, call_bytes, call_operations):
        return 1

    def bandwidth_bytes(self, cache_bytes):
        return 1 << 18


@dataclasses.dataclass(frozen=True)
class Card:
    arch: str
    space: spaces.Space
    builder: Builder
    worker: Worker

    def fits(self, problem, kernel, built):
        """Whether the card could launch it. One that spills is only slow."""
        assert isinstance(built, Compiled), f"{kernel.name}: {built.complaint}"
        architecture, tree = self.space.architectures[self.arch], self.builder.tree
        return (
            not built.resources
            or fitness.assess(kernel, built.resources, problem, architecture, tree)[0].resident_blocks != 0
        )

    def verdict(self, problem, loadable):
        """Between bands that show a stray write, and then in buffers that end where a stray read faults."""
        try:
            banded = self.worker.call(SET_UP_SECONDS, Bench.verify_alone, problem, loadable)
            if banded.outcome != Outcome.OK:
                return banded
            return self.worker.call(SET_UP_SECONDS, Bench.verify_alone, problem, loadable, 0)
        except Died as error:
            return Measurement(Outcome.FAILED, str(error))


@contextmanager
def opened(arch, base):
    toolchain, space = HIP.toolchain([arch]), spaces.select(arch)[0]
    builder = Builder(base.sdk, HIP, toolchain.kernels, space.architectures[arch].warp_size)
    folders = [base.bin, *toolchain.library_folders]
    setup = Setup(harness.build(base, toolchain.host), folders, playing(arch), "ROCm0", 1, 0, HIP.timer)
    with Worker(setup) as worker:
        worker.setup = dataclasses.replace(setup, target=str(worker.call(SET_UP_SECONDS, Bench.find_target)))
        yield Card(arch, space, builder, worker)
