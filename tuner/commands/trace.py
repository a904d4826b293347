"""`tuner trace`: any command's dispatches and telemetry, and counters or instructions from further runs."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from profiler import Unavailable
from profiler.files import Unreadable
from profiler.tracing.native import Tracer
from profiler.tracing.spool import Spool
from profiler.tracing.tools import CounterTool, Run
from profiler.tracing.writer import Writer, write_instructions, writing
from tuner.build import tracer
from tuner.measure import instruments
from tuner.support import process, progress
from tuner.support.errors import InputError, TunerError
from tuner.support.output import Kind, scratch_folder
from tuner.targets import hardware
from tuner.targets.backends.interface import Device, Instruments

_SUFFIX = ".csv.gz"
_POLL_SECONDS = 0.25
_TRACE = Kind.beginning("a trace from `tuner trace`", rb'# tuner-trace \d+ (?![^\n]*"sampled": true)')
_COUNTERS = Kind.beginning("a file of counters from `tuner trace`", rb'# tuner-trace \d+ [^\n]*"sampled": true')
_INSTRUCTIONS = Kind.beginning("a file of instructions from `tuner trace`", rb"name,address,instruction,[\w,]*,unit\n")
_TELEMETRY = Kind.beginning("the telemetry of a trace", rb"time_ns,unix_time,[\w,]*,disturbance\r?\n")


@dataclass
class _Command:
    words: Sequence[str]
    stdout_is_ours: bool
    status: int = 0
    interrupted: bool = False

    def run(self, words: Sequence[str], env: Mapping[str, str], meanwhile: Callable[[], None] = lambda: None) -> None:
        """Ctrl-C reaches the command too, and is how a server is stopped. Only a second one stops the tuner."""

        def interrupt(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, usual)

        usual = signal.signal(signal.SIGINT, interrupt)
        stdout = sys.stderr if self.stdout_is_ours else None
        try:
            with subprocess.Popen(words, env={**os.environ, **env}, stdout=stdout) as child:
                process.tie(child.pid)
                try:
                    while child.poll() is None:
                        meanwhile()
                        with contextlib.suppress(subprocess.TimeoutExpired):
                            child.wait(_POLL_SECONDS)
                finally:
                    if child.poll() is None:
                        process.kill_tree(child.pid)
        finally:
            signal.signal(signal.SIGINT, usual)
        self.status = child.returncode


def record(
    words: Sequence[str],
    output: Path,
    arch: str | None,
    index: int | None,
    *,
    counters: bool,
    own: bool,
    quiet: bool,
    instructions: bool = False,
    backend_name: str | None = None,
) -> dict[str, Any]:
    """With `own`, the vendor's tracer is passed over. With `quiet`, the command's output goes to stderr."""
    if not shutil.which(words[0]):
        raise InputError(f"{words[0]} is not a program that can be run. Give the command after `--`.")
    if not output.name.endswith(_SUFFIX) or not output.parent.is_dir() or output.is_dir():
        raise InputError(f"-o takes a file whose name ends in {_SUFFIX}, in a folder that exists; {output} is not one.")
    stem = output.name.removesuffix(_SUFFIX)
    telemetry, counted = output.with_name(f"{stem}.telemetry.csv"), output.with_name(f"{stem}.counters{_SUFFIX}")
    profiled = output.with_name(f"{stem}.instructions{_SUFFIX}")
    _TRACE.check(output)
    _TELEMETRY.check(telemetry)
    if counters:
        _COUNTERS.check(counted)
    if instructions:
        _INSTRUCTIONS.check(profiled)
    device, backend = _device(arch, index, backend_name)
    command, notes = _Command(words, quiet), list[str]()
    vendor, monitor = None if own else backend.vendor_tracer(), instruments.monitor(device, notes)

    with tempfile.TemporaryDirectory(prefix="tuner-") as scratch, _TRACE.replacing(output) as draft:
        samples = Path(scratch, telemetry.name)
        try:
            with writing(draft, _head(device)) as trace:
                if vendor:
                    with monitor.running(samples):
                        trace.add(vendor.trace(lambda ahead: command.run([*ahead, *words], backend.direct_launches)))
                else:
                    built = tracer.build(backend.tracer())
                    with monitor.running(samples):
                        _stream(command, built, Spool(Path(scratch)), trace)
                if disturbance := monitor.disturbance(0):
                    trace.warnings.append(f"Some times were disturbed by {disturbance}; the telemetry shows when.")
        except (Unavailable, Unreadable) as error:
            raise TunerError(f"Nothing was traced. {error}") from None
        if not trace.dispatches:
            ending = f"ended with status {command.status}" if command.status else "ran nothing on the GPU"
            hints = [*trace.warnings, "If rocprofv3 is at fault, give --own-tracer."] if vendor else trace.warnings
            raise TunerError(" ".join([f"Nothing was traced: {words[0]} {ending}.", *hints]))
        _TELEMETRY.write(telemetry, samples.read_bytes())

    status, has_counters, viewer = 0 if command.interrupted else command.status, False, None
    if counters:
        with instruments.optional("No counters", notes):
            notes += _count(command, backend, device, counted)
            has_counters = True
    if instructions:
        with instruments.optional("No instructions", notes):
            viewer = _profile(command, backend, profiled, output.with_name(f"{stem}.viewer"), notes)
    for kind, path, is_new in ((_COUNTERS, counted, has_counters), (_INSTRUCTIONS, profiled, bool(viewer))):
        if not is_new and kind.recognises(path):
            notes.append(f"{path} is from an earlier trace.")
    return {
        "trace": str(output),
        "tracer": "rocprofv3" if vendor else "tuner",
        "device": device.name,
        "dispatches": trace.dispatches,
        "dropped": trace.dropped,
        "telemetry": str(telemetry),
        "counters": str(counted) if has_counters else None,
        "instructions": str(profiled) if viewer else None,
        "viewer": str(viewer) if viewer else None,
        "command_status": status,
        "warnings": [*trace.warnings, *notes],
    }


def _device(arch: str | None, index: int | None, name: str | None) -> tuple[Device, Instruments]:
    named = bool(arch or name)
    device = hardware.choose(arch, index, None, name)[0] if named else hardware.preferred(hardware.usual(), index)
    if not (backend := instruments.of(device)):
        cause = "The CPU has no dispatches to trace" if named else "No GPU was found, so there is nothing to trace"
        raise InputError(f"{cause}. `tuner doctor` shows what is here.")
    return device, backend


def _head(device: Device) -> dict[str, object]:
    facts = ("backend", "arch", "compute_units", "peak_bytes_per_second")
    return {"device": device.name, **{name: getattr(device, name) for name in facts}}


def _stream(command: _Command, built: Tracer, spool: Spool, trace: Writer) -> None:
    def drain() -> None:
        for dispatches in spool.take():
            trace.add(dispatches)

    command.run(*built.around(command.words, spool.folder), drain)
    drain()
    trace.dropped = spool.dropped
    trace.warnings += spool.warnings
    if spool.unfinished:
        trace.warnings.append("A process did not end in the normal way, so its last dispatches may be missing.")


def _again(command: _Command, backend: Instruments, purpose: str) -> tuple[CounterTool, Run]:
    if command.interrupted or command.status:
        raise Unavailable("They need another run, and the last did not end well by itself.")
    tool = backend.counter_tool()
    progress.say(f"Running the command again for {purpose}. It is much slower now, so disregard its own timings.")
    return tool, lambda ahead: command.run([*ahead, *command.words], backend.direct_launches)


def _profile(command: _Command, backend: Instruments, path: Path, folder: Path, notes: list[str]) -> Path:
    """Gives the viewer's folder. An earlier one may hold the user's own files, so it stays."""
    tool, run = _again(command, backend, "instructions")
    with scratch_folder(path.parent) as scratch:
        (draft := scratch / folder.name).mkdir()
        profiled = tool.instructions(run, draft.resolve())
        with _INSTRUCTIONS.replacing(path) as file:
            write_instructions(file, profiled.rows, profiled.unit)
        notes += profiled.warnings
        names = itertools.chain([folder], (Path(f"{folder}.{number}") for number in itertools.count(2)))
        return draft.rename(next(name for name in names if not os.path.lexists(name)))


def _count(command: _Command, backend: Instruments, device: Device, path: Path) -> list[str]:
    tool, run = _again(command, backend, "counters")
    counted = tool.count(run, device.arch, repeats=False)
    with _COUNTERS.replacing(path) as draft, writing(draft, _head(device), counters=True) as file:
        file.add(counted.dispatches)
        file.warnings += counted.warnings
    return counted.warnings
