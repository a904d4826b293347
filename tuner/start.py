"""From the user's options to a lab that is ready to search."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tuner import database, hardware, paths, placement, progress, workload
from tuner.backends import BACKENDS
from tuner.build import base, bundle, harness, tuned
from tuner.build.candidates import Builder
from tuner.errors import InputError
from tuner.lab import Lab
from tuner.model import resolve, substitute
from tuner.served import Served
from tuner.source import default, hooks
from tuner.worker.supervisor import Setup, Worker


@dataclass(frozen=True, kw_only=True)
class Options:
    model: str | None = None
    arch: str | None = None
    device: int | None = None
    space: Path | None = None
    llama_cpp: Path | None = None
    bundle: Path | None = None
    cmake: Sequence[str] = ()
    tools: Sequence[str] | None = None
    llama_flags: Sequence[str] = ()
    database: Path | None = None
    output: Path = Path("tuned")
    trials: int | None = None
    budget_seconds: float | None = None
    min_gain: float = 0.05
    batches: str | None = None
    ubatch: int | None = None
    max_workspace_mb: int = 512


@dataclass(frozen=True)
class Ready:
    """A built base, and a model that has been seen to run on it."""

    lab: Lab
    base: base.Base
    model: resolve.Model
    workload: workload.Workload
    warnings: list[str]


@contextmanager
def ready(options: Options) -> Iterator[Ready]:
    # Everything that can be refused is refused before anything is built or written.
    model = resolve.resolve(options.model or "synth:tiny")
    placed = placement.parse(options.llama_flags, options.ubatch)
    batches = placement.batch_sizes(options.batches, placed)
    device, space = hardware.choose(options.arch, options.device, options.space)
    backend, architecture = BACKENDS[device.backend], space.architectures[device.arch]
    base.check_options(options.cmake)
    if options.bundle and (options.llama_cpp or options.cmake or options.tools is not None):
        raise InputError("A bundle is already built: give --llama-cpp, --cmake and --tool to `tuner prepare` instead.")
    database_path = options.database or paths.default_database()
    database.check(database_path)
    tuned.check_folder(options.output)
    source = bundle.unpack(options.bundle, device.arch) if options.bundle else default.tree(options.llama_cpp)
    toolchain = backend.toolchain([device.arch])
    harness.python_headers()

    no_gpu = "No GPU was found. " if backend.on_host and not options.arch else ""
    progress.say(f"{no_gpu}Tuning {model.label} on the {backend.device_kind}: {device.name}")
    tools = () if model.toy and options.tools is None else base.tools_to_build(options.tools, backend)
    built = (
        source
        if isinstance(source, base.Base)
        else base.build(base.Recipe(source, toolchain, tools, options.cmake), backend)
    )
    with progress.task("Building the harness"):
        module = harness.build(built, toolchain.host)

    threads = placed.threads or BACKENDS["cpu"].devices()[0].compute_units
    cache_bytes = max(device.cache_bytes, architecture.cache_mb << 20)
    setup = Setup(module, [built.bin, *toolchain.library_folders], device.pin, device.ggml_name, threads, cache_bytes)
    warnings = []
    if not backend.on_host and (fields := hooks.unknown_fusion_fields(built.sdk)):
        warnings.append(f"Fused matmuls run stock: this llama.cpp's fusion has unknown fields ({', '.join(fields)}).")

    with ExitStack() as stack:
        file = model.file()
        if any(tensor.type_id not in built.sdk.type_names for tensor in file.tensors):
            warnings.append(
                "This llama.cpp cannot load the model. It was tuned on a copy with F16 noise for the unknown types."
            )
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=paths.cache("models")))
            file = substitute.without_unknown_types(file, built.sdk.type_names, Path(scratch))
        with progress.task("Measuring the workload"):
            served = Served(
                file.path, placed if backend.on_host else placement.fitted(placed, file.path, built.bin, setup.env)
            )
            with Worker(setup) as worker:
                seen = workload.observe(worker, served, backend, batches)
            lab = Lab(
                seen.target,
                device,
                space,
                Builder(built.sdk, backend, toolchain.kernels, architecture.warp_size),
                stack.enter_context(Worker(dataclasses.replace(setup, target=str(seen.target)))),
                stack.enter_context(database.opened(database_path)),
                options.max_workspace_mb << 20,
            )
            load = workload.measure(lab, model, served, seen)
        yield Ready(lab, built, model, load, warnings)
