"""A built tracer from native/tracer, and the two ways into a process: around a command, or loaded by Python."""

import ctypes
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from profiler.tracing.dispatch import Dispatch
from profiler.tracing.spool import Spool

LAYERS, LAYER = "VK_INSTANCE_LAYERS", "VK_LAYER_TUNER_tracer"
"""A tracer that is loaded by this variable is a Vulkan layer of this name, with its manifest beside it."""


@dataclass(frozen=True)
class Tracer:
    library: Path
    loaded_by: str | Path
    """The environment variable that loads the library into a program, or else a launcher that does."""
    folders: Sequence[Path]
    """Where its own libraries are."""
    env: Mapping[str, str]
    """What a traced process needs, however the library gets there, unless the user has set it."""

    @property
    def settings(self) -> dict[str, str]:
        own = {name: os.environ.get(name, value) for name, value in self.env.items()}
        if self.loaded_by != LAYERS:
            return own
        # Where the first is set, the loader does not read the second.
        searched = "VK_LAYER_PATH" if os.environ.get("VK_LAYER_PATH") else "VK_ADD_LAYER_PATH"
        return own | _appended(LAYERS, LAYER) | _appended(searched, self.library.parent)

    def around(self, command: Sequence[str], spool: Path) -> tuple[list[str], dict[str, str]]:
        """The command that runs `command` traced, and what to add to its environment."""
        env = {**self.settings, "TUNER_TRACE_SPOOL": str(spool)}
        if sys.platform == "win32":
            env |= _appended("PATH", *self.folders)
        if isinstance(self.loaded_by, Path):
            return [str(self.loaded_by), str(self.library), *command], env
        if self.loaded_by == LAYERS:
            return list(command), env
        if self.loaded_by != "LD_PRELOAD":
            env[self.loaded_by] = str(self.library)
        elif " " in str(self.library):
            # The loader splits this variable at spaces, and not its search path.
            env |= _appended("LD_PRELOAD", self.library.name) | _appended("LD_LIBRARY_PATH", self.library.parent)
        else:
            env |= _appended("LD_PRELOAD", self.library)
        return list(command), env


def _appended(variable: str, *items: str | Path) -> dict[str, str]:
    return {variable: os.pathsep.join(filter(None, [os.environ.get(variable), *map(str, items)]))}


@dataclass(frozen=True)
class Traced:
    dispatches: list[Dispatch]
    """In the order in which they started."""
    dropped: int
    warnings: list[str]
    """All of this process so far."""


class Session:
    """Traces this process until it ends. Make it before ggml is loaded: an interposer must precede the runtime."""

    def __init__(self, tracer: Tracer, folder: Path) -> None:
        if sys.platform == "win32":
            for libraries in tracer.folders:
                os.add_dll_directory(str(libraries))
        self._spool = Spool(folder)
        self._native = ctypes.CDLL(str(tracer.library), ctypes.RTLD_GLOBAL)
        self._native.tuner_trace_start(str(folder).encode())

    def take(self) -> Traced:
        """What has run since the last call. The device must be idle."""
        self._native.tuner_trace_flush()
        spool, before = self._spool, self._spool.dropped
        dispatches = sorted((d for batch in spool.take() for d in batch), key=lambda dispatch: dispatch.start_ns)
        return Traced(dispatches, spool.dropped - before, spool.warnings)
