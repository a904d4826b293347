"""`tuner report`: the report of runs that have ended."""

from collections.abc import Sequence
from pathlib import Path

from tuner.commands import reports
from tuner.commands.campaign import state, status
from tuner.commands.reports import RESULT, Report
from tuner.commands.reports.kinds import MAX_BYTES
from tuner.core.result import Result
from tuner.support.errors import InputError


def report(paths: Sequence[Path], output: Path | None) -> Report:
    """Each path is a run's JSON or an output folder, a campaign's too. Several would not share the folder of one."""
    beside = Path() if len(paths) > 1 else paths[0] if paths[0].is_dir() else paths[0].parent
    folder = output or beside
    if folder.is_file():
        raise InputError(f"-o takes a folder, and {folder} is a file.")
    reports.check_report(folder)
    results, remarks = [], []
    for path in paths:
        if (path / state.NAME).is_file():
            finished, said = status.for_report(path)
            results += finished
            remarks += said
        else:
            results += _read(path / RESULT if path.is_dir() else path).parts
    return reports.write(results, folder, remarks)


def _read(path: Path) -> Result:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a run's JSON.")
    return reports.read(path)
