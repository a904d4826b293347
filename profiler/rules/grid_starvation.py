"""A launch with fewer blocks than the device has compute units."""

from collections.abc import Iterator

from profiler.rules import Finding, Launch, Rule

# A shorter kernel is all latency, and would gain nothing from a wider launch.
_LONG_ENOUGH_NS = 5_000


def _findings(launch: Launch) -> Iterator[Finding]:
    unfilled = 1 - launch.blocks / launch.compute_units if launch.blocks and launch.compute_units else 0
    if launch.could_gain and unfilled > 0 and launch.ns >= _LONG_ENOUGH_NS * launch.dispatches:
        text = f"So few blocks cannot fill {launch.compute_units:,} compute units."
        advice, action = launch.tuned_by("tries wider launches and split-k")
        yield Finding("grid starvation", text, advice, action, round(launch.ns * unfilled))


RULE = Rule(Launch, _findings)
