"""A device that waits for the host."""

from collections.abc import Iterator

from profiler.rules import Finding, Gaps, Rule

_ADVICE = (
    "Leave GGML_CUDA_DISABLE_GRAPHS unset, and give `-ngl all` if layers run on the CPU. A tracer widens these gaps, "
    "most of all one that turns graphs off."
)


def _findings(gaps: Gaps) -> Iterator[Finding]:
    text = f"The device waits for the host {gaps.ns / (gaps.ns + gaps.busy_ns):.0%} of the time."
    yield Finding("idle", text, _ADVICE, "-ngl all")


RULE = Rule(Gaps, _findings)
