"""One target's records as a find-db (who is how fast) and a perf-db (with which config)."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.exports import files, miopen
from tuner.exports.contents import FORMAT, MALFORMED, Contents, Fault
from tuner.problem import Problem, Target
from tuner.records import Entry, Provenance, Record, Replay, Withdrawal
from tuner.solvers import STOCK, config_text, parse_config

FIND, PERF = ".fdb.txt", ".pdb.txt"
# The perf-db's item for what MIOpen's grammar has no place for. Readers skip an id that they do not know.
_NOTES = "tuner"
_ALGORITHMS = "candidate", "accepted"
_UNKNOWN = vars(Provenance("", "", "", ""))
_MAX_FAULTS = 100_000
_compact = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode

_Lines = dict[str, tuple[int, dict[str, str]]]


def texts(records: Iterable[Record], withdrawals: Iterable[Withdrawal]) -> tuple[str, str]:
    find, configs = [], {}
    notes: dict[str, dict[str, Any]] = defaultdict(lambda: {"format": FORMAT})
    for record in records:
        key, entries = record.problem.key, record.entries
        times = [(e.solver, f"{float(e.time_us)!r},{e.workspace_bytes},{_ALGORITHMS[e.accepted]}") for e in entries]
        find.append(miopen.Line(key, times))
        configs[key] = [(entry.solver, config_text(entry.config)) for entry in entries if entry.solver != STOCK]
        notes[key].update(vars(record.provenance), evidence={e.solver: e.evidence for e in entries if e.evidence})
    for w in withdrawals:
        notes[w.problem.key].setdefault("withdrawn", []).append([w.solver, config_text(w.config), w.reason])
    perf = (
        miopen.Line(key, [*configs.get(key, ()), (_NOTES, _compact(notes[key]).replace(";", "\\u003b"))])
        for key in sorted(notes)
    )
    return miopen.text(sorted(find)), miopen.text(perf)


def halves(path: Path) -> tuple[Path, Path]:
    """From either one's name. They need not be compressed alike."""
    stem = files.plain_name(path).removesuffix(FIND).removesuffix(PERF)
    find, perf = (
        next((p for p in [path, *sorted(path.parent.iterdir())] if files.plain_name(p) == stem + kind), None)
        or path.with_name(stem + kind)
        for kind in (FIND, PERF)
    )
    return find, perf


def read(path: Path) -> Contents:
    find_path, perf_path = halves(path)
    found = Contents()
    find, perf = (_lines(half, found.faults) if half.exists() else {} for half in (find_path, perf_path))
    if (find or perf) and not any(key.startswith("mul_mat") for key in (*find, *perf)):
        raise InputError(f"{path} holds no llama.cpp problems: its {len(find or perf)} records are another library's.")
    for half in (find_path, perf_path):
        if not half.exists():
            raise InputError(f"{half} is missing. A find-db and its perf-db go together.")
    try:
        target = Target.parse(find_path.name.partition(".")[0])
    except ValueError:
        raise InputError(f"{path} must be named after its target, like cuda-sm_90-132{FIND}.") from None

    for key in {**find, **perf}:
        number, configs = perf.get(key, (0, {}))
        where = str(perf_path)
        try:
            problem, notes = Problem.parse(key), _notes(configs, perf_path)
            found.withdrawals.extend(_withdrawals(target, problem, notes))
            if key in find:
                where, (number, times) = str(find_path), find[key]
                found.records.append(_record(target, problem, times, configs, notes))
            elif configs or "evidence" in notes:
                raise ValueError("the find-db lacks its other half")
        except MALFORMED as error:
            found.faults.append(Fault(where if number else str(find_path), f"{key}: {error}", number or find[key][0]))
    return found


def _lines(path: Path, faults: list[Fault]) -> _Lines:
    lines: _Lines = {}
    for number, line in miopen.parse(files.read(path)):
        if not line:
            faults.append(Fault(str(path), "the line is blank, cut or not text", number))
        elif line.key in lines or len(items := dict(line.items)) < len(line.items):
            faults.append(Fault(str(path), f"{line.key}: the key, or a solver in it, comes twice", number))
        else:
            lines[line.key] = number, items
        if len(faults) > _MAX_FAULTS:
            raise InputError(f"{path} is not a text database: more than {_MAX_FAULTS:,} lines are damaged.")
    return lines


def _notes(configs: dict[str, str], path: Path) -> dict[str, Any]:
    notes: dict[str, Any] = json.loads(configs.pop(_NOTES, "{}"))
    if notes.get("format", FORMAT) > FORMAT:
        raise InputError(
            f"{path} has format {notes['format']}, and this tuner reads up to {FORMAT}. Upgrade the tuner."
        )
    return notes


def _withdrawals(target: Target, problem: Problem, notes: dict[str, Any]) -> Iterator[Withdrawal]:
    for solver, config, reason in notes.get("withdrawn", ()):
        yield Withdrawal(target, problem.tuned_at, solver, parse_config(config), reason)


def _record(
    target: Target, problem: Problem, times: dict[str, str], configs: dict[str, str], notes: dict[str, Any]
) -> Record:
    if alone := (times.keys() ^ configs.keys()) - {STOCK}:
        raise ValueError(f"the {'perf' if min(alone) in times else 'find'}-db lacks the other half of {min(alone)}")
    entries = []
    for solver, values in times.items():
        time_us, workspace_bytes, algorithm = values.split(",")
        evidence = notes.get("evidence", {}).get(solver, {})
        if algorithm not in _ALGORITHMS:
            raise ValueError(f"{solver} is neither {' nor '.join(_ALGORITHMS)}")
        if algorithm == "candidate":
            evidence["accepted"] = False
        config = parse_config(configs.get(solver, ""))
        entries.append(Entry(solver, config, float(time_us), int(workspace_bytes), evidence))
    made_by = Provenance(*(notes.get(name, "") for name in _UNKNOWN))
    return Record(target, problem, tuple(entries), made_by, Replay.PENDING)
