"""Runs as text for a pull request."""

import re
from collections.abc import Iterable, Sequence

from tuner.commands.reports import figures
from tuner.core.result import Result, Speed
from tuner.support.progress import printable


def code(text: object) -> str:
    """Names come from users' files. In a code span they can be no markup, link or mention."""
    plain = " ".join(printable(str(text)).split()).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", plain)), default=0))
    return f"{fence} {plain} {fence}" if "`" in plain else f"`{plain}`"


def of(runs: Sequence[Result]) -> str:
    if not runs:
        return "No model has a result.\n"
    speeds = [
        (
            *(_model(run), code(run.device), code(test), *map(figures.significant, (speed.stock, speed.tuned))),
            f"**{figures.ratio(speed.ratio)}**"
            if speed.verdict == "faster"
            else f"{speed.ratio:.2f}x, {speed.verdict}",
            figures.interval(speed.ci),
        )
        for run in runs
        for test, speed in _speeds(run).items()
    ]
    lines = _table(["Model", "Device", "Test"], ["Stock t/s", "Tuned t/s", "Speed-up", "95% interval"], speeds)
    lines += ["Stock and tuned took turns in one process; the speed-up is the median over those pairs.", ""]
    for run in runs:
        logits = f"NMSE {run.logits.nmse:.1e}, bound {run.logits.bound:.1e}"
        lines += [f"{_model(run)} on {code(run.target)}. Logits against stock: {logits}.", ""]
        lines += [f"Warning: {code(warning)}\n" for warning in run.warnings]
        accepted = [
            (
                *(code(p.problem), code(f"{p.solver} {figures.config(p.config)}")),
                *(f"{p.stock_us:.1f}", f"{p.tuned_us:.1f}", figures.ratio(p.ratio)),
            )
            for p in run.accepted
        ]
        if accepted:
            lines += ["<details><summary>Accepted configs, each timed alone</summary>", ""]
            lines += [*_table(["Problem", "Config"], ["Stock us", "Tuned us", "Ratio"], accepted), "</details>", ""]
    return "\n".join(lines)


def _speeds(run: Result) -> dict[str, Speed]:
    return run.end_to_end | {f"{deep.test} at a depth of {deep.depth:,}": deep.speed for deep in run.at_depth}


def _model(run: Result) -> str:
    return code(run.model) + (" (stand-in with random weights)" if run.stand_in else "")


def _table(left: list[str], right: list[str], rows: Iterable[Sequence[str]]) -> list[str]:
    rule = ["---"] * len(left) + ["--:"] * len(right)
    return [*(f"| {' | '.join(row)} |" for row in [left + right, rule, *rows]), ""]
