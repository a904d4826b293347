"""A launch whose resources leave room for few waves."""

from collections.abc import Iterator

from profiler.rules import Finding, Launch, Rule

_LOW = 0.25


def _findings(launch: Launch) -> Iterator[Finding]:
    if launch.could_gain and launch.occupancy and launch.occupancy < _LOW:
        text = f"Occupancy is held to {launch.occupancy:.0%} by its {launch.occupancy_limiter}."
        yield Finding("occupancy", text, *launch.tuned_by("tries other tiles and block sizes"))


RULE = Rule(Launch, _findings)
