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

from tuner import paths, process
from tuner.errors import InputError, MachineFault, TunerError
from tuner.worker.bench import Bench

P = ParamSpec("P")
R = TypeVar("R")

SET_UP_SECONDS = 900.0
# A call has hung when it takes this many times as long as stock would, and these seconds besides.
_PATIENCE, _GRACE_SECONDS = 50, 10.0
RESET_SECONDS = 30.0
_KILLED_BY_THE_SYSTEM = -9
_OUT_OF_MEMORY = re.compile(r"out of memory|bad_alloc|cannot allocate memory|ERROR_OUT_OF_RESOURCES", re.IGNORECASE)
_DEVICE_LOST = re.compile(
    r"launch timed out|GPU Hang|device (?:is |was )?(?:lost|removed)|no \w+-capable device|ECC error"
    # Under CUDA, a launch failure is the kernel's own fault.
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
    target: str = ""
    python: Sequence[str] = (sys.executable,)
    """The interpreter, after any memory checker that it is to run under."""

    @property
    def env(self) -> dict[str, str]:
        return {**process.library_path(self.library_folders), **self.pin}


class Worker:
    """Starts on the first call, and again on the first call after it has died."""

    _resetting_until = 0.0
    """After any worker's death the driver may be resetting the device, and a start that fails is tried again."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def call(
        self, timeout: float, method: Callable[Concatenate[Bench, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        assert not kwargs
        while not self._child:
            try:
                self._start()
            except MachineFault:
                if time.monotonic() > Worker._resetting_until:
                    raise
                time.sleep(1)
        try:
            result: R = self._exchange(method.__name__, args, timeout)
        except (Died, DeviceLost):
            Worker._resetting_until = time.monotonic() + RESET_SECONDS
            raise
        return result

    def finish(self) -> None:
        """Lets the process end by itself, so that whatever it runs under can write its summary."""
        if self._child and self._child.stdin:
            self._child.stdin.close()
            self._child.wait(SET_UP_SECONDS)
        self.stop()

    def stop(self) -> None:
        if self._child:
            process.kill_tree(self._child.pid)
            self._child.wait()
            assert self._child.stdin
            with contextlib.suppress(OSError):
                self._child.stdin.close()
            self._log.close()
            self._child = None

    def _start(self) -> None:
        setup = self.setup
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GGML_TUNER")}
        # numpy's idle threads spin, which would disturb the CPU's timings.
        env = {**inherited, **setup.env, "OPENBLAS_NUM_THREADS": "1"}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(paths.PACKAGE.parent), env.get("PYTHONPATH")]))
        arguments = [setup.harness, *setup.library_folders]
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._child = subprocess.Popen(
            [*setup.python, "-P", "-m", "tuner.worker", *map(str, arguments)],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        process.tie(self._child.pid)
        self._replies: queue.Queue[Any] = queue.Queue()
        threading.Thread(target=_forward, args=(self._child.stdout, self._replies), daemon=True).start()
        try:
            self._exchange("start", (setup.device, setup.threads, setup.cache_bytes, setup.target), SET_UP_SECONDS)
        except TunerError as error:
            self.stop()
            raise MachineFault(f"This llama.cpp build cannot use the device; see `tuner doctor`. {error}") from None

    def _exchange(self, name: str, arguments: tuple[object, ...], timeout: float) -> Any:
        assert self._child and self._child.stdin
        logged = self._log.seek(0, os.SEEK_END)
        try:
            with contextlib.suppress(OSError):
                pickle.dump((name, arguments), self._child.stdin)
                self._child.stdin.flush()
            reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            self.stop()
            raise Died(f"it hung: no answer in {timeout:.0f} s") from None
        if not isinstance(reply, BaseException):
            return reply

        self._log.seek(logged)
        log = process.Finished(False, self._log.read().decode(errors="replace"))
        if isinstance(reply, MemoryError):
            raise reply
        if isinstance(reply, TunerError):
            details = f"\n{log.complaint(3)}" if log.output and isinstance(reply, InputError) else ""
            raise type(reply)(f"{reply}{details}")
        status = self._child.wait()
        self.stop()
        if _DEVICE_LOST.search(log.output):
            raise DeviceLost(f"The device was lost: {log.complaint(1)}")
        if status == _KILLED_BY_THE_SYSTEM or _OUT_OF_MEMORY.search(log.output):
            raise MachineFault("The machine ran out of memory. Close other programs and run the same command again.")
        raise Died(f"it crashed with status {status}. {log.complaint(2)}".strip())


def _forward(stream: IO[bytes], replies: "queue.Queue[Any]") -> None:
    with stream:
        try:
            while True:
                replies.put(pickle.load(stream))
        except (EOFError, pickle.UnpicklingError):
            replies.put(EOFError())
