"""The delivered programs as the user starts them: without the environment that the tuner gives its worker."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tuner.build import tuned
from tuner.support import process
from tuner.support.errors import TunerError

_START_SECONDS = 120


def needed_folders(
    binaries: Path, asked: Sequence[str] | None, folders: Sequence[Path], pin: Mapping[str, str]
) -> Sequence[Path]:
    """Starts each program once. Gives the toolchain's `folders` if any finds its libraries only with those.

    One that an earlier build has left behind, and that no longer starts, is taken out.
    """
    needed: Sequence[Path] = ()
    for program in tuned.programs(binaries):
        if not (fault := _fault(program, pin)):
            continue
        if folders and not (fault := _fault(program, {**pin, **process.library_path(folders)})):
            needed = folders
        elif asked is None or program.stem in asked:
            raise TunerError(f"Nothing was delivered: {program.name} does not start. The trials are kept.\n{fault}")
        else:
            program.unlink()
    return needed


def _fault(program: Path, env: Mapping[str, str]) -> str:
    try:
        finished = process.run([program.absolute(), "--help"], env, _START_SECONDS)
    except OSError as error:
        return str(error)
    # Some of llama.cpp's programs fail after they have printed their usage.
    if finished.ok or "usage" in finished.output.lower():
        return ""
    return finished.complaint(3) or "It ended without a word, which on Windows means that a DLL is missing or too old."
