"""A kernel that has run out of registers."""

from collections.abc import Iterator

from profiler.rules import Finding, Launch, Rule


def _findings(launch: Launch) -> Iterator[Finding]:
    if launch.could_gain and launch.scratch_bytes:
        text = f"Each thread keeps {launch.scratch_bytes:,} bytes in scratch memory, not in registers."
        yield Finding("spills", text, *launch.tuned_by("prunes the configs that spill"))


RULE = Rule(Launch, _findings)
