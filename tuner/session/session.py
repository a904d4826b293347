"""An open device with its database, and a model that has been seen to run on it."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tuner.build.base import Base
from tuner.build.candidates import Builder
from tuner.database.target_store import TargetStore
from tuner.llamacpp import placement
from tuner.llamacpp.batches import Batches
from tuner.llamacpp.model import resolve, substitute
from tuner.llamacpp.placement import Placement
from tuner.measure import workload
from tuner.measure.profiles import Profiler
from tuner.measure.runner import Runner
from tuner.measure.served import ServedModel
from tuner.measure.tracing import TracingWorker
from tuner.measure.trials import TrialRunner
from tuner.measure.worker.supervisor import Worker
from tuner.search.limits import FindMode
from tuner.search.searcher import Searcher
from tuner.session.options import Options
from tuner.support import output, paths, progress
from tuner.targets.backends.interface import Backend, Device
from tuner.targets.spaces.space import Space


@dataclass(frozen=True)
class Request:
    """A model, and how it is served."""

    model: resolve.Model
    placement: Placement
    batches: Batches
    brief: bool = False

    @classmethod
    def of(cls, options: Options) -> "Request":
        model = resolve.resolve(options.model or "synth:tiny")
        placed = dataclasses.replace(placement.parse(options.llama_flags, options.ubatch), drafted=options.drafted)
        if options.split:
            placed = placed.split_over([device.unpinned.ggml_name for device in options.split], options.shares)
        batches = Batches.of(options.batches, placed)
        if options.find_mode != FindMode.QUICK:
            return cls(model, placed, batches)
        # The ranges of the main sizes then reach down as far as they gain.
        return cls(model, placed, Batches(batches.main, listed=True), brief=True)

    def served_on(self, backend: Backend, placed: Placement) -> Placement:
        """Only attention and the fusions tell a step of several sequences from a piece of a prompt."""
        spare = backend.attends and not self.batches.listed
        return placed.with_spare_slots(free=not self.model.stateful) if spare else placed


@dataclass(frozen=True)
class MeasuredModel:
    model: resolve.Model
    workload: workload.Workload
    warnings: list[str]
    seconds: float = dataclasses.field(default=0, kw_only=True)
    """What measuring the workload took."""


@dataclass(frozen=True)
class Session:
    """It puts the stages together. None of them sees it."""

    device: Device
    space: Space
    base: Base
    runner: Runner
    store: TargetStore
    tracing: TracingWorker
    start_seconds: float = 0
    """What a new worker process takes to reach the device."""
    compile_seconds: float = 0
    """What building llama.cpp and the harness took."""

    @property
    def builder(self) -> Builder:
        return self.runner.builder

    @property
    def worker(self) -> Worker:
        return self.runner.worker

    @property
    def warnings(self) -> list[str]:
        return self.tracing.warnings

    @property
    def trials(self) -> TrialRunner:
        return TrialRunner(self.runner, self.store, self.space.architectures[self.device.arch], self.tracing)

    @property
    def profiler(self) -> Profiler:
        return Profiler(self.tracing, self.runner, self.store)

    @property
    def searcher(self) -> Searcher:
        return Searcher(self.trials, self.profiler, self.space, self.device.arch)

    @contextmanager
    def measured(
        self, request: Request, known: workload.Workload | None = None, ahead: workload.Ahead | None = None
    ) -> Iterator[MeasuredModel]:
        """`known` is the workload, if it has been measured before."""
        tree = self.base.sdk
        warnings = self.builder.backend.limits(tree)
        request.model.check_whole(tree)
        with ExitStack() as stack:
            file = request.model.file()
            if any(tensor.type_id not in tree.type_names for tensor in file.tensors):
                warnings.append(
                    "This llama.cpp cannot load the model. It was tuned on a copy with F16 noise for the unknown types."
                )
                scratch = stack.enter_context(output.scratch_folder(paths.cache("models")))
                file = substitute.without_unknown_types(file, tree.type_names, scratch)
            started = time.monotonic()
            load = known or self._measure(request, file.path, ahead)
            load = dataclasses.replace(load, served=ServedModel(file.path, load.served.placement), brief=request.brief)
            yield MeasuredModel(request.model, load, warnings, seconds=time.monotonic() - started)

    def _measure(self, request: Request, file: Path, ahead: workload.Ahead | None) -> workload.Workload:
        with progress.task("Measuring the workload"):
            backend, worker = self.builder.backend, self.worker
            placed = backend.placed(request.placement, file, self.base.bin, worker.setup.env, worker.stop)
            served = ServedModel(file, request.served_on(backend, placed))
            return workload.measure(self.runner, self.space, request.model, served, request.batches, ahead)
