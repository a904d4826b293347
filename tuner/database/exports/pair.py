"""One target's records as a find-db (who is how fast) and a perf-db (with which config)."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Container, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from tuner.core.config import STOCK, Config, config_text
from tuner.core.problem import OPS, Problem
from tuner.core.records import Entry, Provenance, Record, Replay, Withdrawal
from tuner.core.target import Target
from tuner.database.exports import files, miopen, validity
from tuner.database.exports.contents import FORMAT, MALFORMED, Contents, check_format
from tuner.support.errors import InputError
from tuner.targets.solvers import read_config

FIND, PERF = ".fdb.txt", ".pdb.txt"
KIND = files.kind("a text export", re.compile(r"\s*((mul_mat(_id)?|attention|delta|nodes)-\w+-\S+=|$)").match)
# Whole files that an export is putting in place. If it is killed between two halves, these are the ones that count.
PENDING = ".tuner-pending"
BLANK = "the line is blank"
# The perf-db's item for what MIOpen's grammar has no place for. It comes last, so a line that has it is whole.
_NOTES = "tuner"
_ALGORITHMS = "candidate", "accepted"
_BEYOND_ASCII = re.compile(r"[^ -~]+")

_Lines = dict[str, tuple[int, dict[str, str]]]


def one_item(value: object) -> str:
    """JSON on one line, and without the character that ends an item or, in some spreadsheets, a cell."""
    text = to_json(value).decode().replace(";", "\\u003b")
    if text.isascii() and text.isprintable():
        return text
    return _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)


def texts(records: Iterable[Record], withdrawals: Iterable[Withdrawal]) -> tuple[str, str]:
    find, configs = [], {}
    notes: dict[str, dict[str, Any]] = defaultdict(lambda: {"format": FORMAT})
    for record in records:
        key, entries = record.problem.key, record.entries
        times = [(e.solver, f"{float(e.time_us)!r},{e.workspace_bytes},{_ALGORITHMS[e.accepted]}") for e in entries]
        find.append(miopen.Line(key, times))
        configs[key] = [(entry.solver, config_text(entry.config)) for entry in entries if entry.solver != STOCK]
        notes[key].update(record.provenance.to_json(), evidence={e.solver: e.evidence for e in entries if e.evidence})
    for w in withdrawals:
        notes[w.problem.key].setdefault("withdrawn", []).append([w.solver, config_text(w.config), w.reason])
    perf = (miopen.Line(key, [*configs.get(key, ()), (_NOTES, one_item(notes[key]))]) for key in sorted(notes))
    return miopen.text(sorted(find)), miopen.text(perf)


def read_folder(folder: Path, only: Container[str] | None = None) -> Contents:
    """`only` names the files as they are called uncompressed."""
    named: dict[str, Path] = {}
    pending = {files.plain_name(path) for path in (folder / PENDING).glob("*")}
    for path in sorted(folder.glob("*")):
        name = files.plain_name(path)
        if not name.endswith((FIND, PERF)) or files.is_a_macs(path) or (only is not None and name not in only):
            continue
        if named.setdefault(name, path) != path and name not in pending:
            raise InputError(f"{folder} has both {named[name].name} and {path.name}. Name the one to read.")
    one_of_each = {_stem(path): path for path in named.values()}
    return sum(map(read, one_of_each.values()), Contents())


def read(path: Path) -> Contents:
    """From either half's name."""
    find_path, perf_path = _half(path, FIND), _half(path, PERF)
    found = Contents()
    path = {files.plain_name(half): half for half in (find_path, perf_path)}.get(files.plain_name(path), path)
    lines = {half: _lines(half, found) for half in dict.fromkeys([find_path, perf_path, path]) if half.exists()}
    if (own := lines.get(path)) and not any(key.partition("-")[0] in OPS for key in own):
        raise InputError(f"{path} holds no llama.cpp problems: its {len(own)} records are another library's.")
    for half in (find_path, perf_path):
        if half not in lines:
            raise InputError(f"{half} is missing. A find-db and its perf-db go together.")
    try:
        target = Target.parse(find_path.name.partition(".")[0])
    except ValueError:
        raise InputError(f"{path} must be named after its target, like cuda-sm_90-132{FIND}.") from None

    find, perf = lines[find_path], lines[perf_path]
    for key, (number, configs) in perf.items():
        where = perf_path
        try:
            problem, notes = Problem.parse(key), _notes(configs, perf_path)
            for solver, config, reason in notes.get("withdrawn", ()):
                withdrawal = Withdrawal(target, problem.tuned_at, solver, read_config(solver, config), reason)
                found.withdrawals.append(validity.note(withdrawal))
            if not (configs or "evidence" in notes or key in find):
                continue
            if key not in find or (find[key][1].keys() ^ configs.keys()) != {STOCK}:
                raise ValueError("its half in the find-db is missing, or has other solvers")
            chosen = {solver: read_config(solver, text) for solver, text in configs.items()}
            for solver, config in chosen.items():
                validity.solver_of(target, solver, config)
            named = notes["device"], notes["kernel_source"], notes["compiler"], notes["driver"]
            made_by = Provenance(*named, notes.get("own_code", ""))
            where, (number, times) = find_path, find[key]
            entries = tuple(
                _entry(solver, chosen.get(solver, ()), values, notes["evidence"].get(solver, {}))
                for solver, values in times.items()
            )
            found.records.append(validity.record(Record(target, problem, entries, made_by, Replay.PENDING)))
        except MALFORMED as error:
            found.leave_out(where, error, number)
    for key, (number, _) in find.items():
        if key not in perf:
            found.leave_out(find_path, "its half in the perf-db is missing", number)
    return found


def _stem(path: Path) -> str:
    return files.plain_name(path).removesuffix(FIND).removesuffix(PERF)


def _half(path: Path, kind: str) -> Path:
    """Compressed like `path`, unless it is only there in another form."""
    name = _stem(path) + kind
    alike = path.with_name(name + path.name.removeprefix(files.plain_name(path)))
    places = *files.forms(path.parent / PENDING / name), alike, *files.forms(path.with_name(name))
    return next((half for half in places if half.exists()), alike)


def _lines(path: Path, found: Contents) -> _Lines:
    lines: _Lines = {}
    text = files.read(path)
    blank = cache(lambda: {n for n, raw in enumerate(io.StringIO(text, newline=None), 1) if not raw.strip()})
    for number, line in miopen.parse(text):
        if not line:
            found.leave_out(path, BLANK if number in blank() else "the line is cut, or is not text", number)
        elif line.key in lines or len(items := dict(line.items)) < len(line.items):
            found.leave_out(path, "its key, or a solver in it, comes twice", number)
        else:
            lines[line.key] = number, items
    return lines


def _notes(configs: dict[str, str], path: Path) -> dict[str, Any]:
    try:
        notes: dict[str, Any] = from_json(configs.pop(_NOTES))
    except (KeyError, ValueError):
        raise ValueError(f"the line is cut, or its `{_NOTES}` item is damaged") from None
    check_format(notes["format"], path)
    return notes


def _entry(solver: str, config: Config, values: str, evidence: dict[str, Any]) -> Entry:
    parts = values.split(",")
    if len(parts) != 3 or parts[2] not in _ALGORITHMS:
        raise ValueError(f"{solver} needs a time, a workspace, and `accepted` or `candidate`")
    if parts[2] == "candidate":
        evidence["accepted"] = False
    return Entry(solver, config, float(parts[0]), int(parts[1]), evidence)
