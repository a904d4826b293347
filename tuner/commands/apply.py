"""Records into the user's own llama.cpp tree, and out again."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tuner import database
from tuner.build import generated
from tuner.build.own_code import OwnCode
from tuner.commands.db import replay
from tuner.commands.db.selection import Selection, existing, inventory
from tuner.core.records import Layer, Record, Replay
from tuner.core.target import Target
from tuner.database.exports import validity
from tuner.database.exports.contents import warnings
from tuner.database.exports.document import key_json
from tuner.llamacpp.source import changes, hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support.errors import InputError, TunerError
from tuner.targets.backends.interface import TargetKernels
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.spaces import space as spaces

_STALE = "made with other kernel sources; `tuner run --llama-cpp DIR --find-mode fast` verifies it for this tree"


def apply(
    llama_cpp: Path,
    db: Path | None,
    selection: Selection,
    *,
    space_file: Path | None = None,
    system: bool = True,
    verified_only: bool = False,
    check: bool = False,
    patch: Path | None = None,
) -> dict[str, Any]:
    """The tree ends with these records and no others, whatever was applied before."""
    if patch:
        changes.PATCH.check(patch)
    tree = Tree.at(llama_cpp)
    hooks.hooked_files(tree)
    code_of = cache(lambda backend: OwnCode(tree, BACKENDS[backend]))
    with database.reading(existing(db)) as store:
        stored = store.contents(system)
        contents = selection.of(stored)
        targets = _targets(contents.records, named=bool(selection.targets))
        wanted = [record for record in contents.records if record.tuned and record.target in targets]
        wanted.sort(key=lambda record: (str(record.target), record.problem.key))
        reasons = [_unfit(store, r, code_of(r.target.backend), verified_only) for r in wanted]
    fit = [record for record, why in zip(wanted, reasons, strict=True) if not why]
    skipped = [key_json(r.target, r.problem) | {"reason": why} for r, why in zip(wanted, reasons, strict=True) if why]
    limits = list(dict.fromkeys(limit for target in targets for limit in BACKENDS[target.backend].limits(tree)))
    if not fit:
        why = _left_out(skipped) or _none_wanted(stored.records, selection, targets, system)
        said = [f"There is no record to apply, so nothing was changed. {why}", *limits, *warnings(contents.faults)]
        if tree.applied.added:
            said.append("The tree still has the records applied earlier; --revert takes them out.")
        raise TunerError(" ".join(said))

    tables = []
    for target in dict.fromkeys(record.target for record in fit):
        own = [record for record in fit if record.target == target]
        kernels = {r.problem: validity.solver_of(target, *r.best.choice).kernel(r.problem, r.best.config) for r in own}
        tables.append(TargetKernels(target, _warp_size(target, space_file), kernels))
    if older := sum(record.provenance.kernel_source != code_of(record.target.backend).whole for record in fit):
        limits.append(
            f"{older} of the records were timed against other sources than these. The code that they run is the same; "
            "`tuner run --find-mode fast` checks that stock has not overtaken them."
        )
    return _made(tree, generated.files(tree, tables), check, patch) | {
        "applied": [key_json(r.target, r.problem) | {"solver": r.best.solver, "verified": r.verified} for r in fit],
        "skipped": skipped,
        "warnings": [*selection.unmatched(stored.records), *limits, *_unproven(fit), *warnings(contents.faults)],
    }


def revert(llama_cpp: Path, *, check: bool = False, patch: Path | None = None) -> dict[str, Any]:
    if patch:
        changes.PATCH.check(patch)
    tree = Tree.at(llama_cpp)
    result, notes = _made(tree, {}, check, patch), []
    if result["written"] and (folder := tree.root / hooks.FOLDER).exists():
        notes.append(f"{folder} stays, since it has files that the tuner did not note as its own.")
    return result | {"applied": [], "skipped": [], "warnings": notes}


def _made(tree: Tree, files: Mapping[str, str], check: bool, patch: Path | None) -> dict[str, Any]:
    found = changes.between(tree, files)
    if patch and not check:
        changes.PATCH.write(patch, changes.as_patch(found))
    elif not check:
        changes.make(tree, found)
    return {
        "llama_cpp": str(tree.root),
        "files": [change.name for change in found],
        "written": not (check or patch),
        "patch": str(patch) if patch and not check else None,
    }


def _targets(records: Sequence[Record], named: bool) -> set[Target]:
    """Unasked, shipped records for a card that is neither here nor in the user's layer would only slow the build."""
    every = {record.target for record in records}
    own = {record.target for record in records if named or record.layer == Layer.USER}
    return own | {t for t in every - own if any(replay.may_be(t, device) for device in BACKENDS[t.backend].devices())}


def _unfit(store: database.Database, record: Record, code: OwnCode, verified_only: bool) -> str | None:
    tree = code.tree
    if fault := validity.entry_fault(record, record.best, tree):
        return f"invalid: {fault}"
    if not validity.solver_of(record.target, *record.best.choice).serves(record.problem, tree):
        return f"{record.best.solver} is unsupported for it in this llama.cpp"
    if record.replay == Replay.FAILED or record.best.choice in store.trials.refuted(record):
        return "failed its verification; `tuner db drop` lets the next solver serve"
    if code.stale(record):
        return _STALE
    return "not verified on this machine" if verified_only and not record.verified else None


def _left_out(skipped: Sequence[Mapping[str, str]]) -> str:
    reasons = [item["reason"] for item in skipped]
    return " ".join(f"{reasons.count(why)} left out: {why}." for why in list(dict.fromkeys(reasons))[:5])


def _none_wanted(records: Sequence[Record], selection: Selection, targets: set[Target], system: bool) -> str:
    tuned = [record for record in records if record.tuned]
    others = f" Records that beat stock are there for {inventory(tuned)}; --target chooses." if tuned else ""
    if targets:
        names = ", ".join(sorted(map(str, targets)))
        return f"Stock serves every problem of {names}; `tuner db list` shows the records and withdrawals.{others}"
    if not records:
        return f"The database is empty{'' if system else ', and --no-system leaves out the shipped records'}."
    if selection.targets:
        return " ".join(selection.unmatched(records))
    return f"No target was named, and none that has records is a device of this machine.{others}"


def _warp_size(target: Target, space_file: Path | None) -> int:
    """This also keeps an architecture that nobody knows out of the source."""
    known = [*([spaces.load(space_file)] if space_file else []), *spaces.installed().values()]
    arch = BACKENDS[target.backend].arch_of(target)
    for space in known:
        if space.backend == target.backend and arch in space.architectures:
            return space.architectures[arch].warp_size
    raise InputError(f"No search space knows {target}. Give one with --space, or choose others with --target.")


def _unproven(records: Sequence[Record]) -> list[str]:
    found = []
    if count := sum(not record.verified for record in records):
        found.append(
            f"{count} of the records passed the static check only, and have not run on this machine. "
            "On their device, `tuner db verify` replays them."
        )
    for target in dict.fromkeys(record.target for record in records):
        backend = BACKENDS[target.backend]
        # The tree may be built elsewhere, so a missing toolchain is no fault.
        with suppress(TunerError):
            here = backend.toolchain([backend.arch_of(target)]).kernels.version
            if others := {record.provenance.compiler for record in records if record.target == target} - {here}:
                found.append(
                    f"Records of {target} were made with {', '.join(sorted(others))}, and this machine has {here}. "
                    "`tuner run --find-mode fast` verifies them with it."
                )
    return found
