"""`tuner analyze` and `tuner compare` on files: the profiler, with what the tuner knows of devices and models."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from profiler import Unavailable, analysis, bandwidth, formats, llama_bench, perfetto, recognition, rules, timeline
from profiler.comparison import benches, traces
from profiler.files import Unreadable
from profiler.trace import Trace
from tuner.commands.reports import kinds, pages
from tuner.llamacpp.model import resolve, traffic
from tuner.support import process
from tuner.support.errors import InputError, TunerError
from tuner.support.output import Kind
from tuner.targets.spaces import space as spaces

_TIMELINE_SLOTS = 160
_EVENTS = Kind.beginning("a timeline from `tuner analyze`", perfetto.BEGINNING)


@dataclass(frozen=True)
class Known:
    """What the user adds to a trace, or puts in place of what it says."""

    arch: str | None = None
    compute_units: int | None = None
    gigabytes_per_second: float | None = None
    model: str | None = None
    instructions: Path | None = None


def analyze(file: Path, known: Known, page: Path | None = None, events: Path | None = None) -> dict[str, Any]:
    _check_outputs([file, known.instructions or file], [(page, kinds.ANALYSIS_PAGE), (events, _EVENTS)])
    if known.arch:
        spaces.select(known.arch)
    weights = _weights(resolve.resolve(known.model)) if known.model else None
    with _profiler_errors():
        trace = _with_instructions(_trace(file), known.instructions)
    rows = timeline.attributed(trace)
    if events and "busy_ns" not in rows:
        raise InputError(f"{file} has no timeline, which --perfetto needs. `tuner trace` records one.")
    hardware, warnings = _hardware(trace, known)
    with _profiler_errors():
        result = {"file": file.name, **analysis.analyze(trace, rows, hardware, weights, _tuning(trace, known))}
    result["warnings"] += warnings
    if page:
        pages.analysis(result, timeline.activity(trace, rows, _TIMELINE_SLOTS) if "busy_ns" in rows else None, page)
    if events:
        packed = events.suffix.lower() == ".gz"
        with (
            _EVENTS.replacing(events) as draft,
            gzip.open(draft, "wt", 1, "utf-8") if packed else draft.open("w", encoding="utf-8") as output,
        ):
            perfetto.write(trace, rows, output)
    return result | {"written": [str(path) for path in (page, events) if path]}


def compare(
    before: Path, after: Path, threshold: float, repetitions: int | None = None, page: Path | None = None
) -> dict[str, Any]:
    _check_outputs([before, after], [(page, kinds.COMPARISON_PAGE)])
    if not math.isfinite(threshold):
        raise InputError("--threshold must be a number.")
    with _profiler_errors():
        first, second = (llama_bench.program_of(path) for path in (before, after))
        if first != second:
            a, b = (
                f"{by.name}'s results" if by else _as_trace(path) for path, by in ((before, first), (after, second))
            )
            raise InputError(f"{before} is {a} and {after} is {b}. Give two of a kind.")
        result = _benches(before, after, threshold, repetitions, first) if first else _traces(before, after, threshold)
    for name, path in (("before", before), ("after", after)):
        result[name] = {"file": path.name if before.name != after.name else str(path), **result.get(name, {})}
    result["threshold"] = threshold
    if page:
        pages.comparison(result, page)
    return result | {"written": [str(page)] if page else []}


def _trace(path: Path) -> Trace:
    try:
        return formats.read(path)
    except recognition.Unrecognised:
        if program := llama_bench.program_of(path):
            raise InputError(
                f"{path} holds no kernels: it is {program.name}'s results, two of which `tuner compare` takes."
            ) from None
        raise


def _with_instructions(trace: Trace, path: Path | None) -> Trace:
    if not path:
        return trace
    if (own := formats.read(path)).instructions is None:
        raise InputError(f"{path} has no instructions. `tuner trace --instructions` records them.")
    device = {**trace.device, "cost_unit": own.device["cost_unit"]}
    return replace(trace, instructions=own.instructions, device=device, warnings=trace.warnings + own.warnings)


def _as_trace(path: Path) -> str:
    """A file that is no trace either is refused for that."""
    formats.read(path)
    return "a trace"


def _benches(
    before: Path, after: Path, threshold: float, repetitions: int | None, program: llama_bench.Program
) -> dict[str, Any]:
    first, second = llama_bench.read(before, program), llama_bench.read(after, program)
    try:
        result = benches.compare(first, second, threshold, repetitions, program)
    except benches.MixedBuilds as error:
        path = before if error.side == "before" else after
        raise InputError(f"{path} has {error}, and it is ambiguous which to compare. Keep one.") from None
    if not result["tests"]:
        a, b = (
            next(
                f"{t['test']} of {t['model']} {t['settings']}".strip()
                for t in result["unmatched"]
                if t["only_in"] == side
            )
            for side in ("before", "after")
        )
        raise InputError(f"The two have no test of one model in common: {before} begins with {a}, {after} with {b}.")
    return result


def _traces(before: Path, after: Path, threshold: float) -> dict[str, Any]:
    sides = []
    for path in (before, after):
        sides.append(traces.Side.of(formats.read(path)))
        if not sides[-1].by_time:
            raise InputError(f"{path} has no times to compare. Use the kernel trace, not the counters.")
    first, second = sides
    return {"kind": "traces", "before": first.facts, "after": second.facts, **traces.compare(first, second, threshold)}


@contextmanager
def _profiler_errors() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise InputError(str(error)) from None
    except Unavailable as error:
        raise TunerError(str(error)) from None


def _check_outputs(inputs: list[Path], outputs: list[tuple[Path | None, Kind]]) -> None:
    taken = [path.resolve() for path in inputs]
    for output, kind in outputs:
        if not output:
            continue
        if output.resolve() in taken:
            raise InputError(f"{output} is given twice, and would be overwritten. Name another file to write.")
        if output.is_dir() or not output.parent.is_dir():
            raise InputError(f"{output} cannot be written: name a file in a folder that exists.")
        kind.check(output)
        taken.append(output.resolve())


def _hardware(trace: Trace, known: Known) -> tuple[analysis.Hardware, list[str]]:
    if known.gigabytes_per_second is not None and not 0 < known.gigabytes_per_second < math.inf:
        raise InputError("--bandwidth must be above 0, in GB/s.")
    every = {exact: arch for space in spaces.installed().values() for exact, arch in space.architectures.items()}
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


def _tuning(trace: Trace, known: Known) -> str:
    backend = f" {rules.ON_VULKAN}" if trace.device.get("backend") == "vulkan" else ""
    return f"tuner run{backend} --model {process.quoted([known.model or 'MODEL.gguf'])}"


def _weights(model: resolve.Model) -> bandwidth.Weights:
    return traffic.weights(model, traffic.any_tree())
