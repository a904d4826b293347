"""The vendors' profilers, which start the program themselves and write their files when it ends."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from profiler import Unavailable, amd_counters, formats
from profiler.files import Unreadable
from profiler.trace import COUNTERS, Trace
from profiler.tracing.dispatch import Counters, Dispatch, Launch, demangled

Run = Callable[[Sequence[str]], object]
"""Runs the program to its end, with these words ahead of it."""

_NCU_METRICS = (
    "gpu__time_duration.sum",
    # Its two parts have other names on RTX 50 cards than on the rest.
    "dram__bytes.sum",
    "lts__t_sector_hit_rate.pct",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    "smsp__warp_issue_stalled_long_scoreboard_per_warp_active.pct",
    "launch__registers_per_thread",
    "launch__shared_mem_per_block_static",
    "launch__shared_mem_per_block_dynamic",
)
# By default it locks the clocks, which are the user's to set.
_NCU_OPTIONS = ("--clock-control", "none", "--target-processes", "all")
_NCU_FIRSTS = ("--kernel-name-base", "mangled", "--kernel-id", ":::1")
_NO_PERMISSION = (
    "The driver lets only administrators read counters. Run as one, or allow it as NVIDIA's page on "
    "ERR_NVGPUCTRPERM describes."
)
_NO_THREAD_TRACE = "rocprofv3 decoded no thread trace. That takes ROCm 7, and AMD's rocprof-trace-decoder in its lib."


@dataclass(frozen=True)
class Counted:
    dispatches: list[Dispatch]
    """In the order of their launch. They ran one at a time, so they are laid end to end."""
    warnings: list[str]


@dataclass(frozen=True)
class Profiled:
    rows: pd.DataFrame
    """As `Trace.instructions`."""
    unit: str
    warnings: list[str]


class CounterTool(Protocol):
    def count(self, run: Run, arch: str, repeats: bool) -> Counted:
        """Without `repeats`, only the first of each launch. Raises Unavailable if nothing is counted."""

    def instructions(self, run: Run, folder: Path) -> Profiled:
        """Of each kernel's first dispatch, or Unavailable. Leaves the files for the vendor's viewer in `folder`."""


@dataclass(frozen=True)
class Ncu:
    program: Path

    def count(self, run: Run, arch: str, repeats: bool) -> Counted:
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            log = Path(folder, "ncu.csv")
            words = [str(self.program), *_NCU_OPTIONS, "--csv"]
            words += ["--print-units", "base", "--print-kernel-base", "mangled", "--metrics", ",".join(_NCU_METRICS)]
            if not repeats:
                words += ["--filter-mode", "per-launch-config", *_NCU_FIRSTS]
            run([*words, "--log-file", str(log)])
            try:
                return _counted([formats.read(log)], repeats)
            except Unreadable:
                raise _refusal("ncu counted no kernel.", log) from None

    def instructions(self, run: Run, folder: Path) -> Profiled:
        log = folder / "ncu.log"
        words = [str(self.program), *_NCU_OPTIONS, *_NCU_FIRSTS, "--section", "SourceCounters"]
        run([*words, "--import-source", "yes", "--export", str(folder / "kernels"), "--log-file", str(log)])
        if not (report := next(folder.glob("kernels.ncu-rep*"), None)):
            raise _refusal("ncu profiled no kernel.", log)
        # The view by line has only the code that was built with line numbers.
        rows = self._source_page(report, "sass")
        try:
            lines = self._source_page(report, "cuda,sass").groupby("address")["source"].first()
        except Unavailable:
            lines = pd.Series()
        return _profiled([rows.assign(source=rows["address"].map(lines))], "samples", [], "-lineinfo")

    def _source_page(self, report: Path, view: str) -> pd.DataFrame:
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            page = Path(folder, "source.csv")
            words = [str(self.program), "--import", str(report), "--csv", "--page", "source", "--print-source", view]
            subprocess.run([*words, "--print-kernel-base", "mangled", "--log-file", str(page)], capture_output=True)
            try:
                return _instructions(page)
            except Unreadable as error:
                raise _refusal(f"ncu gave no source page. {error}", page) from None


@dataclass(frozen=True)
class Rocprofv3:
    program: Path

    def trace(self, run: Run) -> Iterator[Dispatch]:
        for trace in self._traces(run, ["--kernel-trace"], "kernel_trace"):
            launches, rows = _launches(trace), trace.dispatches
            for launch, start, duration in zip(rows["launch"], rows["start_ns"], rows["duration_ns"], strict=True):
                yield Dispatch(launches[launch], start, start + duration)

    def count(self, run: Run, arch: str, repeats: bool) -> Counted:
        passes, warnings = [], []
        for names in amd_counters.passes(arch):
            try:
                passes.append(_counted(self._traces(run, ["--pmc", *names], "counter_collection"), repeats))
            except (Unavailable, Unreadable) as error:
                warnings.append(f"rocprofv3 gave no {' or '.join(names)}. {error}")
        if not passes:
            raise Unavailable(warnings[0])
        merged = passes[0].dispatches
        for other in passes[1:]:
            if [d.launch.name for d in merged] == [d.launch.name for d in other.dispatches]:
                merged = list(map(_joined, merged, other.dispatches))
            else:
                warnings.append("The program ran other kernels the second time, so some counters are left out.")
        return Counted(merged, list(dict.fromkeys([*warnings, *(w for done in passes for w in done.warnings)])))

    def instructions(self, run: Run, folder: Path) -> Profiled:
        run([str(self.program), "--att", "--output-directory", str(folder), "--"])
        blocks, warnings = [], []
        for file in sorted(folder.rglob("stats_*.csv")):
            try:
                blocks.append(_instructions(file))
            except Unreadable as error:
                warnings.append(str(error).replace(str(file), file.name))
        if not blocks:
            raise Unavailable(" ".join([_NO_THREAD_TRACE, *warnings[:1]]))
        # Only one compute unit is traced, and a small launch may miss it.
        lacking = [f"Dispatches without instructions: {len(warnings):,}. {warnings[0]}"] if warnings else []
        return _profiled(blocks, "cycles", lacking, "-g")

    def _traces(self, run: Run, options: Sequence[str], kind: str) -> list[Trace]:
        """One for each process."""
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            run([str(self.program), *options, "--output-format", "csv", "--output-directory", folder, "--"])
            return [formats.read(file) for file in sorted(Path(folder).rglob(f"*{kind}.csv*"))]


def _refusal(what: str, log: Path) -> Unavailable:
    said = log.read_text("utf-8", "replace") if log.exists() else ""
    faults = [line for line in said.splitlines() if line.startswith(("==ERROR==", "==WARNING=="))]
    return Unavailable(_NO_PERMISSION if "ERR_NVGPUCTRPERM" in said else " ".join([what, *faults[:2]]))


def _instructions(path: Path) -> pd.DataFrame:
    if (rows := formats.read(path).instructions) is None:
        raise Unreadable(f"{path} has no instructions.")
    return rows


def _profiled(blocks: Sequence[pd.DataFrame], unit: str, warnings: list[str], flag: str) -> Profiled:
    rows = pd.concat(blocks, ignore_index=True)
    rows = rows[(rows["executed"] > 0) | (rows["cost"] > 0)]
    if not any(rows["source"].dropna()):
        warnings = [*warnings, f"The instructions have no lines of source. Build the kernels with {flag} for those."]
    return Profiled(rows.assign(name=rows["name"].map(demangled)), unit, warnings)


def _counted(traces: Sequence[Trace], repeats: bool) -> Counted:
    dispatches, now = [], 0
    for trace in traces:
        launches = _launches(trace)
        rows = trace.dispatches if repeats else trace.dispatches.drop_duplicates("launch")
        for launch, duration, dram, *shares in _rows(rows.reindex(columns=["launch", "duration_ns", *COUNTERS])):
            start, now = now, now + int(duration or 0)
            dispatches.append(Dispatch(launches[launch], start, now, Counters(_whole(dram), *shares)))
    warnings = [warning for trace in traces for warning in trace.warnings]
    if all(dispatch.counters == Counters() for dispatch in dispatches):
        raise Unavailable(" ".join(warnings) or "No counter was read.")
    return Counted(dispatches, warnings)


def _joined(first: Dispatch, second: Dispatch) -> Dispatch:
    assert first.counters and second.counters
    known = {name: value for name, value in second.counters._asdict().items() if value is not None}
    return first._replace(counters=first.counters._replace(**known))


def _launches(trace: Trace) -> list[Launch]:
    return [
        Launch._make([kind, demangled(name), *map(_whole, sizes), device, stream])
        for kind, name, *sizes, device, stream in _rows(trace.launches)
    ]


def _rows(table: pd.DataFrame) -> Iterator[list[Any]]:
    for row in table.itertuples(index=False):
        yield [None if pd.isna(value) else value for value in row]


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)
