"""Analyses, comparisons and reports, on the terminal."""

from collections.abc import Callable

from profiler.comparison import unpaired
from tuner.commands.reports import figures as f
from tuner.support.terminal import Json, line, table

_LISTED = 10
_KERNELS_LISTED = 3
_NAME_WIDTH = 60


def analysis(result: Json) -> None:
    device = " ".join(filter(None, [result["device"], result["arch"]]))
    facts = [f"{result['dispatches']:,} dispatches"]
    facts += [
        f"{f.duration(result[name])} {what}"
        for name, what in (("total_ns", "in sum"), ("busy_ns", "busy"), ("span_ns", "from first to last"))
        if result[name] is not None
    ]
    line(f"{result['file']} ({result['format']}{f', {device}' if device else ''}): {', '.join(facts)}.")
    phases = result["phases"] if len(result["phases"]) > 1 else {}
    _filled(
        ["Category"],
        ["Dispatches", "Sum", "Busy", "Share", *(f"Of {phase}" for phase in phases)],
        [
            [
                *(name, f.count(part["dispatches"]), f.duration(part["total_ns"]), f.duration(part["busy_ns"])),
                f.percent(part["share"], 1),
                *(f.percent(phase["categories"].get(name, {}).get("share"), 1) for phase in phases.values()),
            ]
            for name, part in result["categories"].items()
        ],
    )
    for name, phase in result["phases"].items():
        time = phase["total_ns"] if phase["busy_ns"] is None else phase["busy_ns"]
        times = f" in {f.duration(time)}" if time else ""
        gaps = f", and {f.duration(phase['idle_ns'])} of gaps" if phase["idle_ns"] else ""
        line(f"{name.capitalize()}: {phase['dispatches']:,} dispatches{times}{gaps}{f.steps(phase['batches'])}.")
    _launches(result["launches"][:_LISTED])
    _filled(
        ["Weights read in generation"],
        ["Each step", "In", "Rate", "Of the limit"],
        [
            [
                *(rate["weights"], f.size(rate["bytes_per_step"]), f.duration(rate["ns_per_step"])),
                *(f.rate(rate["bytes_per_second"]), f.percent(rate["share_of_limit"])),
            ]
            for rate in result["bandwidth"]
        ],
    )
    for kernel in result["hot_spots"][:_KERNELS_LISTED]:
        _hot_spots(kernel)
    for rank, found in enumerate(result["bottlenecks"][:_LISTED], 1):
        subject = _cut(found["subject"], 2 * _NAME_WIDTH)
        line(f"{rank}. {subject}, {f.at_stake(found)}. {found['finding']}\n   {found['advice']}")
    _closing(result)


def _launches(launches: list[Json]) -> None:
    columns: dict[str, Callable[[Json], str]] = {
        "Dispatches": lambda launch: f.count(launch["dispatches"]),
        "Mean": lambda launch: f.duration(launch["total_ns"] and launch["total_ns"] / launch["dispatches"]),
        "Share": lambda launch: f.percent(launch["share"], 1),
        "Grid": lambda launch: f.extent(launch["grid"]),
        "Block": lambda launch: f.extent(launch["block"]),
        "Regs": lambda launch: f.count(launch["registers"]),
        "Occupancy": lambda launch: f.percent(launch.get("occupancy")),
        "Achieved": lambda launch: f.percent(launch.get("achieved_occupancy")),
        "DRAM": lambda launch: f.size(launch.get("dram_bytes")),
        "Of the limit": lambda launch: f.percent(launch.get("share_of_limit")),
        "L2 hits": lambda launch: f.percent(launch.get("cache_hit_rate")),
    }
    rows = [[_cut(launch["name"]), *(cell(launch) for cell in columns.values())] for launch in launches]
    _filled(["Launch"], list(columns), rows)


def _hot_spots(kernel: Json) -> None:
    unit = kernel["unit"]
    line(f"{_cut(kernel['kernel'], 2 * _NAME_WIDTH)}: {kernel['cost']:,} {unit}, {kernel['stall']:,} of them stalled.")
    causes = [[c["name"], _cut(c["most_at"]), f.percent(c["share"], 1), f.count(c["stall"])] for c in kernel["causes"]]
    _filled(["Waits for", "Most at"], ["Share", unit.capitalize()], causes)
    for title, field in (("Class", "classes"), ("Line", "lines"), ("Instruction", "instructions")):
        rows = [
            [
                *(_cut(spot["name"]), f.percent(spot["share"], 1), f.count(spot["cost"]), f.count(spot["stall"])),
                *(spot.get("reason") or "", _cut(spot.get("source") or "")),
            ]
            for spot in kernel[field][:_LISTED]
        ]
        _filled([title], ["Share", unit.capitalize(), "Stalled", "Mostly by", "Line"], rows)


def comparison(result: Json) -> None:
    line(f"Before: {result['before']['file']}. After: {result['after']['file']}.")
    if "tests" in result:
        _tests(result)
    for name, phase in result.get("phases", {}).items():
        _phase(name, phase)
    _closing(result)
    changes = result.get("tests") or result["phases"].values()
    if result["regression"]:
        line("There is a regression.")
    elif any(change["verdict"] == unpaired.INCOMPARABLE for change in changes):
        line("No regression was shown, but what is not comparable may hide one.")
    else:
        line("No regression was shown.")


def _tests(result: Json) -> None:
    rows = [
        [
            *(test["model"], f"{test['test']} {test['settings']}".strip()),
            *(f.significant(test["before"]), f.significant(test["after"]), *_change(test)),
        ]
        for test in result["tests"]
    ]
    speeds = [f"{side} {result['unit']}" for side in ("Before", "After")]
    _filled(["Model", "Test"], [*speeds, "Speed-up", "95% interval", "Verdict"], rows)
    for test in result["unmatched"]:
        line(f"Only {test['only_in']}: {test['test']} of {test['model']} {test['settings']}".strip() + ".")


def _phase(name: str, phase: Json) -> None:
    def row(title: str, change: Json) -> list[str]:
        times = (f.duration(change[time]) for time in ("before_ns", "after_ns", "saved_ns"))
        return [_cut(title), *times, *_change(change)]

    titles = ["Before", "After", "Saved", "Speed-up", "95% interval", "Verdict"]
    categories = [row(*category) for category in phase["categories"].items()]
    _filled([name.capitalize()], titles, [row("Total", phase), *categories])
    _filled(["Kernel"], titles, [row(kernel["name"], kernel) for kernel in phase["kernels"][:_LISTED]])
    if phase["idle_ns"]:
        line(f"Gaps between kernels: {' -> '.join(map(f.duration, phase['idle_ns']))}.")
    if mostly := phase["mostly"]:
        line(f.attribution(phase["saved_ns"], mostly, phase["categories"][mostly]["saved_ns"]))


def _change(change: Json) -> list[str]:
    return [f.ratio(change["ratio"]), f.interval(change["ci"]), change["verdict"]]


def _filled(left: list[str], right: list[str], rows: list[list[str]]) -> None:
    """A table without its blank columns."""
    filled = [place for place in range(len(left), len(left) + len(right)) if any(row[place] for row in rows)]
    if rows:
        titles = [right[place - len(left)] for place in filled]
        table(left, titles, [[*row[: len(left)], *(row[place] for place in filled)] for row in rows])


def _cut(name: str, width: int = _NAME_WIDTH) -> str:
    return name if len(name) <= width else name[: width - 3] + "..."


def _closing(result: Json) -> None:
    for warning in result["warnings"]:
        line(f"Warning: {warning}")
    for path in result["written"]:
        line(f"Wrote {path}.")
