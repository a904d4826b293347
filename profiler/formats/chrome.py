"""Trace Event JSON, for Chrome and Perfetto: from PyTorch's profiler, rocprof, or `tuner analyze --perfetto`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pandas as pd
import pydantic

from profiler import kernels
from profiler.files import Unreadable
from profiler.source import Log
from profiler.trace import BLOCK, GRID

NAME = "Trace Event JSON"
SIGNATURE = re.compile(r'"traceEvents"\s*:|"ph"\s*:\s*"')

_OPENING = re.compile(r'^[ \t]*(\{\s*"|\[\s*\{)', re.MULTILINE)
# The format has no mark for what ran on a GPU, so each tool's categories have to tell.
_KINDS = {
    **dict.fromkeys(("kernel", "kernel_dispatch"), "kernel"),
    **dict.fromkeys(("gpu_memcpy", "memcpy", "memory_copy"), "copy"),
    **dict.fromkeys(("gpu_memset", "memset"), "set"),
}
_SIZES = [*GRID, *BLOCK, "registers", "shared_bytes", "scratch_bytes"]
_COLUMNS = ["kind", "name", "start_ns", "duration_ns", "device", "stream", *_SIZES]
_CATEGORIES_NAMED = 5
_Size = pydantic.NonNegativeInt | None
_Extent = tuple[_Size, _Size, _Size]
_LATEST = 2**62 // 1000


class _Arguments(pydantic.BaseModel):
    device: str | int | None = pydantic.Field(None, validation_alias=pydantic.AliasChoices("device", "gpu-id", "agent"))
    grid: _Extent | None = None
    block: _Extent | None = None
    work_items: _Size = pydantic.Field(None, validation_alias=pydantic.AliasChoices("grd", "grid_size"))
    workgroup: _Size = pydantic.Field(None, validation_alias=pydantic.AliasChoices("wgr", "workgroup_size"))
    registers: _Size = pydantic.Field(None, validation_alias=pydantic.AliasChoices("registers", "registers per thread"))
    shared: _Size = pydantic.Field(None, validation_alias=pydantic.AliasChoices("shared_bytes", "shared memory", "lds"))
    scratch: _Size = pydantic.Field(None, validation_alias=pydantic.AliasChoices("scratch_bytes", "scr"))
    begin_ns: int | None = pydantic.Field(None, validation_alias="BeginNs", gt=-(2**63), lt=2**63)
    end_ns: int | None = pydantic.Field(None, validation_alias="EndNs", gt=-(2**63), lt=2**63)
    grid_x: _Size = None
    grid_y: _Size = None
    grid_z: _Size = None
    block_x: _Size = None
    block_y: _Size = None
    block_z: _Size = None


class _Event(pydantic.BaseModel):
    name: str
    ts: Decimal = pydantic.Field(gt=-_LATEST, lt=_LATEST)
    end_ts: Decimal | None = pydantic.Field(None, gt=-_LATEST, lt=_LATEST)
    dur: Decimal = pydantic.Field(gt=-_LATEST, lt=_LATEST)
    """In microseconds. A float would lose the nanoseconds of a time since 1970."""
    pid: str | int = 0
    tid: str | int = 0
    args: _Arguments = _Arguments.model_validate({})


class _Gpu(pydantic.BaseModel, frozen=True):
    name: str
    computeMajor: int
    computeMinor: int
    numSms: pydantic.PositiveInt


def read(log: Log) -> Iterator[pd.DataFrame]:
    document = _document(log)
    events = document.get("traceEvents") if isinstance(document, dict) else document
    if not isinstance(events, list) or not all(isinstance(event, dict) for event in events):
        raise Unreadable(f"{log.path} is JSON, but has no list of events, by itself or as `traceEvents`.")
    rows = [_row(event, kind, number, log) for number, event in _slices(events, log) if (kind := _kind(event))]
    if not rows:
        named = sorted({str(event["cat"])[:40] for event in events if "cat" in event})[:_CATEGORIES_NAMED]
        raise Unreadable(
            f"{log.path} holds no kernels: no event has the category `kernel`. It has {', '.join(named) or 'none'}."
        )
    if isinstance(document, dict):
        _describe(document.get("deviceProperties"), log)
    yield pd.DataFrame(rows, columns=_COLUMNS)


def _document(log: Log) -> Any:
    text = log.whole()
    start = opening.start(1) if (opening := _OPENING.search(text)) else 0
    try:
        document, end = json.JSONDecoder(parse_float=Decimal, strict=False).raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        raise log.fault(getattr(error, "lineno", 1), "the JSON is cut short or damaged") from None
    if more := SIGNATURE.search(text, end):
        raise log.fault(text.count("\n", 0, more.start()) + 1, "this event is outside the trace. Keep one whole trace")
    return document


def _slices(events: list[dict[str, Any]], log: Log) -> Iterator[tuple[int, dict[str, Any]]]:
    """A slice is one event with a duration, or one that begins and the next on its track that ends."""
    begun: dict[str, list[tuple[int, dict[str, Any]]]] = {}
    for number, event in enumerate(events, 1):
        if (phase := event.get("ph")) == "X":
            yield number, event
        elif phase in ("B", "E"):
            track = begun.setdefault(f"{event.get('pid')} {event.get('tid')}", [])
            if phase == "B":
                track.append((number, event))
            elif track:
                first, begin = track.pop()
                yield first, begin | {"dur": 0, "end_ts": event.get("ts", "")}
    if unended := [number for track in begun.values() for number, event in track if _kind(event)]:
        raise Unreadable(f"{log.path} is cut short: the kernel of event {min(unended):,} begins and never ends.")


def _kind(event: dict[str, Any]) -> str | None:
    launched = isinstance(arguments := event.get("args"), dict) and ("KernelName" in arguments or "grid" in arguments)
    category = str(event.get("cat"))
    return "kernel" if launched or category in kernels.CATEGORIES else _KINDS.get(category.strip().lower())


def _row(fields: dict[str, Any], kind: str, number: int, log: Log) -> tuple[object, ...]:
    try:
        event = _Event.model_validate(fields)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"][:2]))
        raise Unreadable(f"{log.path}, event {number:,}: {where} is wrong: {fault['msg'].lower()}.") from None
    a = event.args
    times = round(event.ts * 1000), round((event.dur if event.end_ts is None else event.end_ts - event.ts) * 1000)
    if a.begin_ns is not None and a.end_ns is not None:
        times = a.begin_ns, a.end_ns - a.begin_ns
    grid, block = a.grid or (a.grid_x, a.grid_y, a.grid_z), a.block or (a.block_x, a.block_y, a.block_z)
    if a.work_items and a.workgroup:
        grid, block = (-(-a.work_items // a.workgroup), None, None), (a.workgroup, None, None)
    device = str(event.pid if a.device is None else a.device)
    return kind, event.name, *times, device, str(event.tid), *grid, *block, a.registers, a.shared, a.scratch


def _describe(properties: object, log: Log) -> None:
    """PyTorch lists every GPU of the machine, and gives AMD's a compute capability too."""
    with suppress(pydantic.ValidationError):
        if len(gpus := pydantic.TypeAdapter(set[_Gpu]).validate_python(properties)) == 1:
            gpu = gpus.pop()
            log.device |= {"device": gpu.name, "compute_units": gpu.numSms}
            if "NVIDIA" in gpu.name:
                log.device["arch"] = f"sm_{gpu.computeMajor}{gpu.computeMinor}"
