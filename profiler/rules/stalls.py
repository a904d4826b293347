"""A kernel whose instructions wait much for one thing."""

from collections.abc import Iterator

from profiler import stalls
from profiler.rules import Finding, Rule, Stalls

_SEARCHES = {
    stalls.MEMORY: "tries launches that keep more loads in flight",
    stalls.SHARED: "tries other tiles, and kernels that keep more in registers",
    stalls.BARRIER: "tries fewer waves in a block, and other splits of a row",
    stalls.ARITHMETIC: "tries other kernels, such as those for the matrix cores",
    stalls.CONTROL: "tries other tiles, which unroll differently",
}


def _findings(kernel: Stalls) -> Iterator[Finding]:
    for cause, share in kernel.causes.items():
        # At the bandwidth limit, waiting for memory is all that a kernel can do.
        if share < stalls.MUCH or cause not in _SEARCHES or (cause == stalls.MEMORY and kernel.at_the_limit):
            continue
        text = f"It waits for {cause} {share:.0%} of the time, most at {kernel.places[cause]}."
        at_stake = round(kernel.ns * min(share, max(1 - (kernel.share_of_limit or 0), 0)))
        yield Finding("stalls", text, *kernel.tuned_by(_SEARCHES[cause]), at_stake)


RULE = Rule(Stalls, _findings)
