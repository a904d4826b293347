"""Child processes that never outlive their caller."""

import atexit
import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from tuner.support import reaper, windows_shells

_FAULT = re.compile(r"\berror\b|undefined reference", re.IGNORECASE)
_POLL_SECONDS = 0.2
_EXIT_SECONDS = 30
_LOWEST_PRIORITY = 19

Command = Sequence[str | Path]

_tying = threading.Lock()
_thread = threading.local()
_sharing_cores = 1

if sys.platform == "win32":
    import msvcrt

    # Children inherit this. One that crashes or lacks a DLL would otherwise wait behind a dialog box.
    msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)


@dataclass(frozen=True)
class Finished:
    ok: bool
    output: str

    def complaint(self, lines: int = 6) -> str:
        """The lines of the output that most likely say what went wrong."""
        everything = [line.rstrip()[:300] for line in self.output.splitlines() if line.strip()]
        first = next((i for i, line in enumerate(everything) if _FAULT.search(line)), None)
        return "\n".join(everything[-lines:] if first is None else everything[first : first + lines])


class Pool(ThreadPoolExecutor):
    """Threads whose commands can be called off, so that none of them disturbs the timings that follow."""

    def __init__(self, threads: int, yielding: bool = False) -> None:
        """With `yielding`, its commands get only the time that others leave."""
        super().__init__(threads, initializer=setattr, initargs=(_thread, "pool", self))
        self.called_off, self.yielding = False, yielding
        self.followed: list[subprocess.Popen[str]] = []
        # A killed compiler leaves its temporary files behind.
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.env = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), self._scratch.name)

    def call_off(self) -> None:
        self.called_off = True
        for child in self.followed:
            if child.poll() is None:
                kill_tree(child.pid)
        self.shutdown(cancel_futures=True)
        self._scratch.cleanup()


def physical_cores() -> int:
    """Of the usable ones."""
    return min(psutil.cpu_count(logical=False) or 1, usable_cores())


def usable_cores() -> int:
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    return max(cores // _sharing_cores, 1)


def share_cores(processes: int) -> None:
    """For one of several tuners on a machine, whose compilers would otherwise starve each other's timings."""
    global _sharing_cores
    _sharing_cores = processes


def kill_tree(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        # There a virtual environment's Python is a child of the one that was started, and holds its DLLs until it ends.
        holding = root.children(recursive=True) if sys.platform == "win32" else []
        reaper.kill(root)
        psutil.wait_procs(holding, _EXIT_SECONDS)


def tie(pid: int) -> None:
    """The process and its descendants die when this one does, however it ends."""
    with _tying, contextlib.suppress(OSError):
        pipe = _reaper().stdin
        assert pipe
        pipe.write(b"%d\n" % pid)


@cache
def _reaper() -> "subprocess.Popen[bytes]":
    # Apart from our process group, so that a signal to the group does not end it before its work.
    child = subprocess.Popen(
        [sys.executable, "-P", reaper.__file__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    atexit.register(child.communicate)
    return child


def _own_pool() -> Pool | None:
    return getattr(_thread, "pool", None)


def _start(command: Command, env: Mapping[str, str]) -> "subprocess.Popen[str]":
    pool = _own_pool()
    child = subprocess.Popen(
        command,
        env={**os.environ, **(pool.env if pool else {}), **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    tie(child.pid)
    if pool and pool.yielding:
        _lower_priority(child.pid)
    return child


def _lower_priority(pid: int) -> None:
    """What it starts from now on inherits that. What it has started by now does not."""
    with contextlib.suppress(psutil.NoSuchProcess):
        (own := psutil.Process(pid)).nice(getattr(psutil, "IDLE_PRIORITY_CLASS", _LOWEST_PRIORITY))
        for child in own.children():
            _lower_priority(child.pid)


def run(command: Command, env: Mapping[str, str] = {}, timeout: float = 600) -> Finished:
    pool, end = _own_pool(), time.monotonic() + timeout
    with _start(command, env) as child:
        try:
            while time.monotonic() < end:
                if pool and pool.called_off:
                    raise CancelledError
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, _ = child.communicate(timeout=_POLL_SECONDS)
                    return Finished(child.returncode == 0, output)
        finally:
            if child.poll() is None:
                kill_tree(child.pid)
    return Finished(False, f"error: {Path(command[0]).name} did not finish in {timeout:.0f} s")


def follow(command: Command, env: Mapping[str, str], on_line: Callable[[str], None]) -> Finished:
    """Runs a command of unknown length, and hands over its output as it comes."""
    lines = []
    with _start(command, env) as child:
        assert child.stdout
        try:
            if pool := _own_pool():
                pool.followed.append(child)
                if pool.called_off:
                    raise CancelledError
            for line in child.stdout:
                lines.append(line)
                on_line(line)
            child.wait()
        finally:
            if child.poll() is None:
                kill_tree(child.pid)
    return Finished(child.returncode == 0, "".join(lines))


def library_path(folders: Sequence[Path]) -> dict[str, str]:
    """The environment in which a child finds its shared libraries in `folders` before anywhere else."""
    name = {"win32": "PATH", "darwin": "DYLD_LIBRARY_PATH"}.get(sys.platform, "LD_LIBRARY_PATH")
    return {name: os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))}


def quoted(command: Command, env: Mapping[str, str] = {}, libraries: Sequence[Path] = ()) -> str:
    """The command as the user would type it, with `libraries` ahead of where it looks for those."""
    words = [str(word) for word in command]
    if sys.platform == "win32":
        return windows_shells.ours()(words, env, libraries)
    else:  # noqa: RET505 (mypy follows a platform test only through else)
        settings = {**env, **(library_path(libraries) if libraries else {})}
        return "".join(f"{name}={shlex.quote(value)} " for name, value in settings.items()) + shlex.join(words)
