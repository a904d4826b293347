"""A kernel that moves data as fast as the memory can."""

from collections.abc import Iterator

from profiler.rules import Finding, Launch, Rule


def _findings(launch: Launch) -> Iterator[Finding]:
    if launch.at_the_limit:
        text = f"It moves data at {launch.share_of_limit:.0%} of the bandwidth limit."
        at_stake = round(launch.ns * max(1 - (launch.share_of_limit or 0), 0))
        yield Finding("bandwidth", text, "Only fewer bytes help, as from a smaller quantization.", None, at_stake)


RULE = Rule(Launch, _findings)
