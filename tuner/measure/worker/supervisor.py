"""Runs the bench in a process of its own, so that a crash or a hang costs one call."""

import contextlib
import os
import pickle
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Concatenate, ParamSpec, Self, TypeVar

from profiler.tracing.native import Tracer
from tuner.build.lean import Lacking
from tuner.core.rig import Timer
from tuner.llamacpp.source import instances
from tuner.measure.worker.bench import Bench
from tuner.support import paths, process
from tuner.support.errors import InputError, MachineFault, TunerError

P = ParamSpec("P")
R = TypeVar("R")

SET_UP_SECONDS = 900.0
# A call has hung when it takes this many times as long as stock would, and these seconds besides.
_PATIENCE, _GRACE_SECONDS = 50, 10.0
RESET_SECONDS = 30.0
_KILLED_BY_THE_SYSTEM = -9
# Vulkan's logger waits after every op.
_NOT_INHERITED = "GGML_TUNER", "GGML_VK_PERF_LOGGER"
_OUT_OF_MEMORY = re.compile(
    r"out of memory|bad_alloc|cannot allocate memory|ERROR_OUT_OF_RESOURCES|ErrorOutOf(Device|Host)Memory",
    re.IGNORECASE,
)
_DEVICE_LOST = re.compile(
    r"launch timed out|GPU Hang|device ?(?:is |was )?(?:lost|removed)|no \w+-capable device|ECC error"
    # Under CUDA, a launch failure is the kernel's own fault. That under ROCm it is a reset rests on one user's report.
    r"|HW Exception by GPU|ROCm error: unspecified launch failure",
    re.IGNORECASE,
)


def timeout_for(expected_seconds: float) -> float:
    return _GRACE_SECONDS + _PATIENCE * expected_seconds


class Died(TunerError):
    """The worker crashed or hung."""


class DeviceLost(MachineFault):
    """The driver reset the device, or can no longer reach it."""


@dataclass(frozen=True)
class Setup:
    harness: Path
    library_folders: Sequence[Path]
    """The llama.cpp build to load, first."""
    pin: Mapping[str, str]
    device: str
    threads: int
    cache_bytes: int
    timer: Timer
    target: str = ""
    python: Sequence[str] = (sys.executable,)
    """The interpreter, after any tool that it is to run under."""
    tracing: tuple[Tracer, Path] | None = None
    """A tracer to load, and a folder for it to write in."""

    @property
    def env(self) -> dict[str, str]:
        traced = self.tracing[0].settings if self.tracing else {}
        return {**process.library_path(self.library_folders), **self.pin, **traced}


class Worker:
    """Starts on the first call, and again on the first call after it has died."""

    _resetting_until = 0.0
    """After any worker's death the driver may be resetting the device, and a start that fails is tried again."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._child: _Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def call(
        self, timeout: float, method: Callable[Concatenate[Bench, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        assert not kwargs
        while not (self._child and self._child.alive):
            try:
                self._start()
            except MachineFault:
                if time.monotonic() > Worker._resetting_until:
                    raise
                time.sleep(1)
        try:
            self._child.send(method.__name__, args)
            result: R = self._child.receive(timeout + self.setup.timer.loading_seconds)
        except (Died, DeviceLost):
            Worker._resetting_until = time.monotonic() + RESET_SECONDS
            raise
        return result

    def finish(self) -> None:
        """Lets the process end by itself, so that whatever it runs under can write its summary."""
        if self._child and self._child.alive:
            self._child.finish()

    def stop(self) -> None:
        if self._child:
            self._child.kill()

    def _start(self) -> None:
        self._child = _Child(self.setup)
        try:
            self._child.receive(SET_UP_SECONDS)
        except TunerError as error:
            self.stop()
            raise MachineFault(f"This llama.cpp build cannot use the device; see `tuner doctor`. {error}") from None


class _Child:
    """One process. Its first reply says whether it has the device."""

    def __init__(self, setup: Setup) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        # numpy's idle threads spin, which would disturb the CPU's timings.
        env = {**inherited, **setup.env, "OPENBLAS_NUM_THREADS": "1"}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(paths.PACKAGE.parent), env.get("PYTHONPATH")]))
        # Windows takes no relative folder for DLLs.
        arguments = [setup.harness, *(folder.absolute() for folder in setup.library_folders)]
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._process = subprocess.Popen(
            [*setup.python, "-P", "-m", "tuner.measure.worker", *map(str, arguments)],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        process.tie(self._process.pid)
        assert self._process.stdin
        self._requests = self._process.stdin
        self._replies: queue.Queue[Any] = queue.Queue()
        threading.Thread(target=_forward, args=(self._process.stdout, self._replies), daemon=True).start()
        self.send("start", (setup.tracing, setup.device, setup.threads, setup.cache_bytes, setup.timer, setup.target))

    @property
    def alive(self) -> bool:
        return not self._log.closed

    def finish(self) -> None:
        self._requests.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(SET_UP_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self._process.poll() is None:
            process.kill_tree(self._process.pid)
            self._process.wait()
        with contextlib.suppress(OSError):
            self._requests.close()
        self._log.close()

    def send(self, name: str, arguments: tuple[object, ...]) -> None:
        self._logged = self._log.seek(0, os.SEEK_END)
        with contextlib.suppress(OSError):
            pickle.dump((name, arguments), self._requests)
            self._requests.flush()

    def receive(self, timeout: float) -> Any:
        try:
            reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            self.kill()
            raise Died(f"it hung: no answer in {timeout:.0f} s") from None
        if not isinstance(reply, BaseException):
            return reply

        self._log.seek(self._logged)
        log = process.Finished(False, self._log.read().decode(errors="replace"))
        if isinstance(reply, MemoryError):
            raise reply
        # Vulkan's errors are exceptions, which the worker survives. Its device does not.
        if type(reply) is TunerError and (_DEVICE_LOST.search(str(reply)) or _OUT_OF_MEMORY.search(str(reply))):
            self.kill()
            raise _fault_of(process.Finished(False, str(reply)), None)
        if isinstance(reply, TunerError):
            details = f"\n{log.complaint(3)}" if log.output and isinstance(reply, InputError) else ""
            raise type(reply)(f"{reply}{details}")
        # A tool that the worker runs under may outlive it, or may have written among its replies.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(RESET_SECONDS)
        status = self._process.returncode
        self.kill()
        raise _fault_of(log, status)


def _fault_of(log: process.Finished, status: int | None) -> Exception:
    if instances.ABSENT in log.output:
        return Lacking()
    if _DEVICE_LOST.search(log.output):
        return DeviceLost(f"The device was lost: {log.complaint(1)}")
    if status == _KILLED_BY_THE_SYSTEM or _OUT_OF_MEMORY.search(log.output):
        return MachineFault("The machine ran out of memory. Close other programs and run the same command again.")
    return Died(f"it crashed with status {status}. {log.complaint(2)}".strip())


def _forward(stream: IO[bytes], replies: "queue.Queue[Any]") -> None:
    with stream:
        try:
            while True:
                replies.put(pickle.load(stream))
        # Text from a tool that the worker runs under can make unpickling fail in any way.
        except Exception:
            replies.put(EOFError())
