"""From the user's options to a device with a built llama.cpp, and to a session on it."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from profiler.telemetry.monitor import PERIOD_SECONDS
from profiler.tracing.native import Tracer
from tuner import database
from tuner.build import base, bundle, harness, lean, tuned
from tuner.build.candidates import Builder
from tuner.core.problem import Problem
from tuner.core.records import Provenance
from tuner.database.target_store import TargetStore
from tuner.llamacpp import placement
from tuner.llamacpp.source import default
from tuner.measure import instruments
from tuner.measure.disturbance import Retaker
from tuner.measure.runner import Runner
from tuner.measure.tracing import CountersFor, TracingWorker
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import SET_UP_SECONDS, Setup, Worker
from tuner.session.options import Options
from tuner.session.session import MeasuredModel, Request, Session
from tuner.support import paths, process, progress
from tuner.support.errors import InputError
from tuner.targets import hardware
from tuner.targets.backends import cmake_options
from tuner.targets.backends.interface import Backend, Device
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.backends.timers import HostClock
from tuner.targets.spaces.space import Space


@dataclass(frozen=True)
class DeviceBuild:
    """A device, and a base that is built for it."""

    device: Device
    space: Space
    base: base.Base
    builder: Builder
    setup: Setup
    tracer: Tracer | None
    counters: CountersFor
    max_workspace_bytes: int
    warnings: Sequence[str]
    compile_seconds: float = 0

    @contextmanager
    def session(self, opened: database.Database, telemetry: Path | None = None) -> Iterator[Session]:
        """While it lasts, `telemetry` gets a row a second."""
        warnings, device, builder = list(self.warnings), self.device, self.builder
        tracing = TracingWorker(builder.backend.instruments, self.counters, warnings)
        retaker = Retaker(instruments.monitor(device, warnings), warnings)
        provenance = Provenance(device.name, builder.kernel_source, builder.compiler.version, device.driver)
        with Worker(self.setup) as worker, retaker.monitor.running(telemetry, round(1 / PERIOD_SECONDS)):
            started = time.monotonic()
            target = worker.call(SET_UP_SECONDS, Bench.find_target)
            seconds = time.monotonic() - started, self.compile_seconds
            builder.backend.check_target(target, device)
            worker.setup = dataclasses.replace(self.setup, target=str(target))
            store = TargetStore(opened, target, provenance, self.max_workspace_bytes, builder.code.of)
            with tracing.started(self.tracer, worker.setup):
                space = self.space.on(builder.backend.facts(target))
                yield Session(device, space, self.base, Runner(worker, builder, retaker), store, tracing, *seconds)


def build(
    options: Options, request: Request | None = None, make: Callable[[base.Recipe, Backend], base.Base] = base.build
) -> DeviceBuild:
    # Everything that can be refused is refused before anything is built or written.
    threads = placement.parse(options.llama_flags, options.ubatch).threads or process.physical_cores()
    device, space = options.chosen()
    backend, architecture = BACKENDS[device.backend], space.architectures[device.arch]
    cmake_options.check(options.cmake)
    if options.bundle and (options.llama_cpp or options.cmake or options.tools is not None):
        raise InputError("A bundle is already built: give --llama-cpp, --cmake and --tool to `tuner prepare` instead.")
    archs = sorted({device.arch, *(other.arch for other in options.split)})
    source = bundle.unpack(options.bundle, *archs) if options.bundle else default.tree(options.llama_cpp)
    toolchain = backend.toolchain(archs)
    cmake_options.check_against(options.cmake, toolchain.options, archs, device_here=True)
    harness.python_headers()

    if request:
        request.model.check_whole(source.sdk if isinstance(source, base.Base) else source)
        no_gpu = "No GPU was found. " if backend.last_resort and not (options.arch or options.backend) else ""
        progress.say(f"{no_gpu}Tuning {request.model.label} on the {backend.device_kind}: {device.name}")
    started = time.monotonic()
    toy = request and request.model.toy
    tools = () if toy and options.tools is None else base.tools_to_build(options.tools, backend)
    built = (
        source if isinstance(source, base.Base) else make(base.Recipe(source, toolchain, tools, options.cmake), backend)
    )
    own = toolchain if len(archs) == 1 else backend.toolchain([device.arch])
    builder = Builder(built.sdk, backend, own.kernels, architecture.warp_size)
    warnings: list[str] = []
    with (
        progress.task("Building the harness"),
        builder.start([backend.read_kernel]) as probe,
        ThreadPoolExecutor() as pool,
    ):
        tracer = pool.submit(instruments.tracer, device, warnings)
        module = harness.build(built, toolchain.host)
        # Where it would disturb no timing, there is time for it later.
        probe.results(0 if backend.compiles_while_timing else None)

    cache_bytes = max(device.cache_bytes, architecture.cache_mb << 20)
    folders = [built.bin, *toolchain.library_folders]
    setup = Setup(module, folders, device.pin, device.ggml_name, threads, cache_bytes, backend.timer_for(device))
    limits = options.counters, options.max_workspace_mb << 20
    return DeviceBuild(
        device, space, built, builder, setup, tracer.result(), *limits, warnings, time.monotonic() - started
    )


def on_the_host(gpu: Session, options: Options) -> DeviceBuild:
    """The CPU, in the base that was built for a GPU."""
    device, space = hardware.choose("cpu", None)
    backend, architecture, theirs = BACKENDS[device.backend], space.architectures[device.arch], gpu.worker.setup
    builder = Builder(gpu.base.sdk, backend, backend.toolchain([device.arch]).kernels, architecture.warp_size)
    timer = HostClock(theirs.timer.settling_steps, theirs.timer.loading_seconds)
    cache_bytes = max(device.cache_bytes, architecture.cache_mb << 20)
    setup = dataclasses.replace(theirs, device=device.ggml_name, cache_bytes=cache_bytes, timer=timer, target="")
    limits = CountersFor.NONE, options.max_workspace_mb << 20
    return DeviceBuild(device, space, gpu.base.whole, builder, setup, None, *limits, [])


@contextmanager
def opened(
    options: Options, in_parts: bool = False, draft: Request | None = None
) -> Iterator[tuple[Session, MeasuredModel]]:
    """With `in_parts`, the session's base may run only this model and its draft. See `Base.completing`."""
    request, path = Request.of(options), options.database or paths.default_database()
    database.check(path)
    tuned.check_folder(options.output)
    with ExitStack() as stack:

        def first_part(recipe: base.Recipe, backend: Backend) -> base.Base:
            needs = [lean.needs(one.model, one.placement, recipe.tree) for one in (request, draft) if one]
            return stack.enter_context(lean.build(recipe, backend, needs))

        built = build(options, request, first_part if in_parts else base.build)
        session = stack.enter_context(built.session(stack.enter_context(database.opened(path, options.system))))

        def ahead(problems: Sequence[Problem]) -> set[Problem]:
            stack.enter_context(session.searcher.working_ahead(problems, options.find_mode))
            return {problem for problem in problems if (record := session.store.record(problem)) and record.verified}

        yield session, stack.enter_context(session.measured(request, ahead=ahead))
