"""`tuner analyze` and `tuner compare` on files: the profiler, with what the tuner knows of devices and models."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf

from profiler import analysis, bandwidth, formats, llama_bench, perfetto, timeline
from profiler.comparison import benches, traces
from profiler.files import Unreadable
from profiler.trace import Trace
from tuner.errors import InputError
from tuner.model import estimate, resolve
from tuner.reports import pages
from tuner.search import space as spaces

_TIMELINE_SLOTS = 160


@dataclass(frozen=True)
class Known:
    """What the user adds to a trace, or puts in place of what it says."""

    arch: str | None = None
    compute_units: int | None = None
    gigabytes_per_second: float | None = None
    model: str | None = None


def analyze(file: Path, known: Known, page: Path | None = None, events: Path | None = None) -> dict[str, Any]:
    _check_outputs([file], [page, events])
    if known.arch:
        spaces.select(known.arch)
    weights = _weights(resolve.resolve(known.model)) if known.model else None
    with _users_file():
        trace = formats.read(file)
    rows = timeline.attributed(trace)
    if events and "busy_ns" not in rows:
        raise InputError(f"{file} has no timeline, which --perfetto needs. `tuner trace` records one.")
    hardware, warnings = _hardware(trace, known)
    result = {"file": file.name, **analysis.analyze(trace, rows, hardware, weights)}
    result["warnings"] += warnings
    if page:
        pages.analysis(result, timeline.activity(trace, rows, _TIMELINE_SLOTS) if "busy_ns" in rows else None, page)
    if events:
        packed = events.suffix == ".gz"
        with gzip.open(events, "wt", 1, "utf-8") if packed else events.open("w", encoding="utf-8") as output:
            perfetto.write(trace, rows, output)
    return result | {"written": [str(path) for path in (page, events) if path]}


def compare(
    before: Path, after: Path, threshold: float, repetitions: int | None = None, page: Path | None = None
) -> dict[str, Any]:
    _check_outputs([before, after], [page])
    if not math.isfinite(threshold):
        raise InputError("--threshold must be a number.")
    with _users_file():
        kinds = [llama_bench.recognises(path) for path in (before, after)]
        if all(kinds):
            result = _benches(before, after, threshold, repetitions)
        elif any(kinds):
            bench, other = (before, after) if kinds[0] else (after, before)
            formats.read(other)
            raise InputError(f"{bench} is llama-bench's results and {other} is a trace. Give two of a kind.")
        else:
            result = _traces(before, after, threshold)
    for name, path in (("before", before), ("after", after)):
        result[name] = {"file": path.name if before.name != after.name else str(path), **result.get(name, {})}
    result["threshold"] = threshold
    if page:
        pages.comparison(result, page)
    return result | {"written": [str(page)] if page else []}


def _benches(before: Path, after: Path, threshold: float, repetitions: int | None) -> dict[str, Any]:
    first, second = llama_bench.read(before), llama_bench.read(after)
    if not (result := benches.compare(first, second, threshold, repetitions))["tests"]:
        a, b = (f"{results[0].test} of {results[0].model}" for results in (first, second))
        raise InputError(f"The two have no test of one model in common: {before} begins with {a}, {after} with {b}.")
    return {"kind": "llama-bench", **result}


def _traces(before: Path, after: Path, threshold: float) -> dict[str, Any]:
    sides = []
    for path in (before, after):
        sides.append(traces.Side.of(formats.read(path)))
        if not sides[-1].by_time:
            raise InputError(f"{path} has no times to compare. Use the kernel trace, not the counters.")
    first, second = sides
    return {"kind": "traces", "before": first.facts, "after": second.facts, **traces.compare(first, second, threshold)}


@contextmanager
def _users_file() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise InputError(str(error)) from None


def _check_outputs(inputs: list[Path], outputs: list[Path | None]) -> None:
    taken = [path.resolve() for path in inputs]
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise InputError(f"{output} is given twice, and would be overwritten. Name another file to write.")
        if output.is_dir() or not output.parent.is_dir():
            raise InputError(f"{output} cannot be written: name a file in a folder that exists.")
        taken.append(output.resolve())


def _hardware(trace: Trace, known: Known) -> tuple[analysis.Hardware, list[str]]:
    if known.gigabytes_per_second is not None and not 0 < known.gigabytes_per_second < math.inf:
        raise InputError("--bandwidth must be above 0, in GB/s.")
    every = {exact: arch for space in spaces.built_in().values() for exact, arch in space.architectures.items()}
    recorded, warnings = str(trace.device.get("arch", "")), []
    ids = spaces.select(known.arch)[1] if known.arch else [recorded]
    exact = recorded if recorded in ids else ids[-1]
    if recorded and recorded != exact:
        warnings.append(f"The trace was recorded on {recorded}, and occupancy is for {exact}.")
    elif not recorded and known.arch and len({every[each].limits for each in ids}) > 1:
        warnings.append(f"The GPUs of {known.arch} differ. Occupancy is for {exact}; --arch takes an exact id too.")
    peak = known.gigabytes_per_second * 1e9 if known.gigabytes_per_second else trace.device.get("peak_bytes_per_second")
    warp_size, limits = (found.warp_size, found.limits) if (found := every.get(exact)) else (None, None)
    units = known.compute_units or trace.device.get("compute_units")
    return analysis.Hardware(exact or None, warp_size, limits, units or None, peak or None), warnings


def _weights(model: resolve.Model) -> bandwidth.Weights:
    used = model.metadata.get(f"{model.architecture}.expert_used_count")
    matrices = []
    for tensor in estimate.matrices(model.tensors):
        if tensor.type_id not in gguf.GGML_QUANT_SIZES:
            raise InputError(f"The size of {tensor.name} is not known, as its type is number {tensor.type_id}.")
        kind = gguf.GGMLQuantizationType(tensor.type_id)
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        k, rows, experts, *_ = (*tensor.shape, 1)
        read = used if experts > 1 and isinstance(used, int) and "_exps" in tensor.name else experts
        if block > 1:
            name = kind.name.lower().replace("_k", "_K")
            matrices.append(bandwidth.Matrix(tensor.type_id, name, rows, k // block * block_bytes * rows * read))
    layers = sum(tensor.name.endswith(".attn_output.weight") for tensor in model.tensors)
    return bandwidth.Weights(model.name, layers, matrices)
