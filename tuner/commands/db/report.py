"""The JSON of the `db` commands and of `apply`, for people."""

from collections import Counter
from collections.abc import Sequence

from tuner.core.config import STOCK, config_text
from tuner.database.exports.contents import Fault
from tuner.support.terminal import Json, line, table

_MAX_ROWS = 1000
_STATES = {"passed": "verified", "pending": "unverified", "failed": "FAILED"}


def _some(items: Sequence[Json]) -> Sequence[Json]:
    line(f"The first {_MAX_ROWS:,} of {len(items):,}; --json has them all." if len(items) > _MAX_ROWS else "")
    return items[:_MAX_ROWS]


def _where(item: Json) -> str:
    return f"{item['target']} {item['key']}"


def _choice(item: Json) -> str:
    config = config_text(tuple(item["config"].items()))
    return f"{item['solver']}({config})" if config else str(item["solver"])


def _timed(entry: Json) -> str:
    return f"{_choice(entry)} {entry['time_us']:.4g} us"


def _withdrawals(verb: str, items: Sequence[Json]) -> None:
    for item in _some(items):
        line(f"{verb} {_choice(item)} for {_where(item)}: {item['reason']}")


def _warnings(result: Json) -> None:
    for warning in result["warnings"]:
        line(f"Warning: {warning}")


def listed(result: Json) -> None:
    rows = [
        (
            *(r["target"], r["key"], r["solver"], r["layer"], (_STATES[r["replay"]] if r["solver"] != STOCK else "")),
            *(f"{r['stock_us']:.1f}", f"{r['time_us']:.1f}", f"{r['stock_us'] / r['time_us']:.2f}x"),
        )
        for r in _some(result["records"])
    ]
    if rows:
        table(["Target", "Key", "Solver", "Layer", "State"], ["Stock us", "Tuned us", "Ratio"], rows)
    line(f"Records: {len(result['records']):,}. Withdrawn configs: {len(result['withdrawn']):,}.")
    _warnings(result)


def shown(result: Json) -> None:
    for record in _some(result["records"]):
        made_by = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in record["provenance"].items())
        line(f"{_where(record)}: {record['layer']} layer, {_STATES[record['replay']]}; {made_by}")
        for entry in record["entries"]:
            evidence = "".join(f", {name} {_short(value)}" for name, value in entry["evidence"].items())
            line(f"  {_timed(entry)}, workspace {entry['workspace_bytes']:,} bytes{evidence}")
    _withdrawals("Withdrawn:", result["withdrawn"])
    for item in _some(result["decisions"]):
        line(f"SearchDecision for {_where(item)}: {item['decision']}, as {item['reason']}")
    outcomes = Counter(trial["outcome"] for trial in result["trials"])
    line(f"Trials: {', '.join(f'{count:,} {outcome}' for outcome, count in outcomes.items()) or 'none'}.")
    _warnings(result)


def _short(value: object) -> str:
    if isinstance(value, list):
        return " to ".join(map(_short, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value).lower()


def _conflicts(result: Json) -> None:
    for item in _some(result["conflicts"]):
        line(f"Conflict for {_where(item)}: kept {item['kept']} ({item['reason']}).")
        line(f"  ours:   {_timed(item['ours'])}\n  theirs: {_timed(item['theirs'])}")


def exported(result: Json) -> None:
    _conflicts(result)
    line(f"Records: {result['records']:,}. Withdrawn configs: {result['withdrawn']:,}. Trials: {result['trials']:,}.")
    if result["kept"]:
        line(f"Records of other problems that were there, and stay: {result['kept']:,}.")
    for name in result["files"]:
        line(f"Wrote {name}")
    _warnings(result)


def taken_in(result: Json) -> None:
    _conflicts(result)
    _withdrawals("StoredTrial, as it was verified here, though they withdrew", result["disputed"])
    if result["disputed"]:
        line("`tuner db verify` replays those, and `tuner db drop` withdraws one.")
    _withdrawals("Now withdrawn here too:", result["withdrawn"])
    _withdrawals("Refused, as it is withdrawn:", result["refused"])
    counts = ", ".join(f"{result[name]:,} {name}" for name in ("added", "updated", "unchanged"))
    line(f"Records: {counts}. New trials: {result['trials']:,}.")
    if result["added"] or result["updated"]:
        line("Next, on their device: `tuner db verify`, or `tuner run --find-mode fast --model MODEL`.")
    if any(result[name] for name in ("added", "updated", "withdrawn", "trials")):
        line("`tuner db undo` takes all this back.")
    _warnings(result)


def undone(result: Json) -> None:
    removed = ", ".join(f"{count:,} {name}" for name, count in result["removed"].items())
    line(f"Undid the {result['command']} of {result['written']}. Taken out: {removed}.")
    line(f"Records that are back: {result['restored']:,}.")
    if result["superseded"]:
        line(f"Records that are not, since newer ones have been written: {result['superseded']:,}.")


def diff(result: Json) -> None:
    for item in _some(result["differences"]):
        line(f"{item['change'].capitalize()}: {_where(item)}")
        for sign, record in (("-", item["before"]), ("+", item["after"])):
            if record:
                source = record["provenance"]["kernel_source"]
                line(f"  {sign} {record['key']} of {source}: {'; '.join(map(_timed, record['entries']))}")
        for name in ("withdrawn", "restored"):
            for w in item[name]:
                line(f"  {name} {_choice(w)}: {w['reason']}")
    line(f"Differences: {len(result['differences']):,}.")
    _warnings(result)


def verified(result: Json) -> None:
    for fault in _some(result["faults"]):
        line(f"Invalid: {Fault(**fault)}")
    bad = [item for item in result["replayed"] if item["outcome"] != "ok"]
    for item in _some(bad):
        verdict = "No verdict" if item["outcome"] == "quarantined" else item["outcome"].capitalize()
        line(f"{verdict}: {item['solver']} for {_where(item)}: {item['detail']}")
    line(f"Static check: {result['checked']:,} records, {len(result['faults']):,} faults.")
    passed = len(result["replayed"]) - len(bad)
    line(f"Replay: {passed:,} passed, {len(bad):,} did not, {result['not_replayed']:,} not run.")
    if stale := len(result["stale"]):
        line(f"{stale:,} were made with other kernel sources. `tuner run --find-mode fast` verifies them again.")
    _withdrawals("Dropped", result["withdrawn"])
    for where in result["removed"]:
        line(f"Removed the damaged record {where}")
    at_fault = result["faults"] or any(item["outcome"] != "quarantined" for item in bad)
    if at_fault and not (result["withdrawn"] or result["removed"]):
        line("In a database, `tuner db verify --drop` withdraws what is at fault.")
    _warnings(result)


def dropped(result: Json) -> None:
    _withdrawals("Dropped", result["withdrawn"])
    _withdrawals("No longer barred:", result["restored"])
    if record := result["record"]:
        line(f"It is now served by {_choice(record)}.")
        if any(entry["evidence"].get("accepted") is False for entry in record["entries"]):
            line("`tuner run --find-mode fast` puts the other solvers through the acceptance rule.")
    line("A tree or a tuned build keeps its kernels until `tuner apply` or `tuner run` renews it.")


def applied(result: Json) -> None:
    for target, count in Counter(item["target"] for item in result["applied"]).items():
        line(f"Records for {target}: {count:,}")
    for item in _some(result["skipped"]):
        line(f"Left out {_where(item)}: {item['reason']}.")
    _warnings(result)
    count, tree = len(result["files"]), result["llama_cpp"]
    if result["patch"] and not count:
        line(f"Nothing needs changing in {tree}, so {result['patch']} is empty.")
    elif result["patch"]:
        line(f"Wrote {result['patch']}, with {count} files, for `git apply` in {tree}.")
    elif not count:
        line(f"Nothing needs changing in {tree}.")
    elif result["written"]:
        line(f"Changed {count} files in {tree}. Build it with CMake as you always do.")
    else:
        line(f"{count} files would change in {tree}:\n  " + "\n  ".join(result["files"]))
