"""The system database: the records that ship in the package, as `tuner db export` wrote them."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from tuner.errors import TunerError
from tuner.exports import pair
from tuner.problem import Problem, Target
from tuner.records import Layer, Record, Replay

FOLDER = Path(__file__).with_name("system")


def records() -> Mapping[tuple[Target, Problem], Record]:
    """By target and the problem that was tuned."""
    return _read(FOLDER)


@cache
def _read(folder: Path) -> dict[tuple[Target, Problem], Record]:
    found = {}
    for path in sorted(folder.glob(f"*{pair.FIND}*")):
        contents = pair.read(path)
        if contents.faults:
            raise TunerError(f"The system database is damaged: {contents.faults[0]}. Install the tuner again.")
        for r in contents.records:
            shipped = Record(r.target, r.problem, r.entries, r.provenance, Replay.PENDING, Layer.SYSTEM)
            found[r.target, r.problem.tuned_at] = shipped
    return found
