"""What can be done about each category of kernels."""

import re
from collections.abc import Iterator

from profiler import kernels
from profiler.phases import GENERATION, PROMPT
from profiler.rules import DEFAULT_UBATCH, NEAR_THE_LIMIT, ON_VULKAN, Category, Finding, Rule

_SEARCHES = {
    kernels.MMVQ: "searches this kernel's launch for each matrix",
    kernels.MMQ: "searches the tile sizes, and tries other kernels",
    kernels.BLAS: "weighs BLAS against MMQ, for quantized weights. Quantize any others",
    kernels.QUANTIZE: "tries kernels that quantize their own input",
}
_SEARCHING_ON = "--find-mode full --budget 1h"
_SMALLER_CACHE, _MORE_LAYERS = "-ctk q8_0 -ctv q8_0", "-ngl all"


def _findings(category: Category) -> Iterator[Finding]:
    kind, text, at_stake = "category", f"It takes {category.share:.0%} of the kernels' time.", category.ns
    advice, action = _remedy(category)
    if category.name == kernels.ATTENTION and _without_flash(category):
        text += " Flash attention is off."
    if category.share_of_limit:
        text += f" It reads the weights at {category.share_of_limit:.0%} of the bandwidth limit."
        at_stake = round(category.ns * max(1 - category.share_of_limit, 0))
        if category.share_of_limit >= NEAR_THE_LIMIT:
            kind, advice, action = (
                "bandwidth",
                "Tuning can gain little. A smaller quantization reads fewer bytes.",
                None,
            )
    yield Finding(kind, text, advice, action, at_stake)


def _remedy(category: Category) -> tuple[str, str | None]:
    tuned = any(re.search(r"\btuner::", name) for name in category.functions)
    if tuned and category.name in kernels.MATMULS:
        return category.tuned_by("searches on from the tuned kernels", _SEARCHING_ON)
    if category.name in _SEARCHES:
        return category.tuned_by(_SEARCHES[category.name])
    if category.name == kernels.ATTENTION:
        return _for_attention(category, tuned)
    if category.name == kernels.MOE and category.phase == PROMPT and category.tokens >= DEFAULT_UBATCH:
        flag = f"-b {4 * category.tokens} -ub {2 * category.tokens}"
        return f"Routing is paid for each step, so `{flag}` spreads it over more tokens.", flag
    if category.name == kernels.COPY:
        advice = f"If part of the model is on the CPU: `{_MORE_LAYERS}`, a lower `-ncmoe`, and no `-nkvo`."
        return advice, _MORE_LAYERS
    if category.name in (kernels.RECURRENT, kernels.OTHER):
        return "No setting changes these kernels. The list of kernels names them.", None
    if ON_VULKAN in category.tuning or tuned:
        return "No setting changes these small kernels. A newer llama.cpp may fuse them.", None
    return category.tuned_by("tries to fuse these small kernels with their neighbours")


def _for_attention(category: Category, tuned: bool) -> tuple[str, str | None]:
    if _without_flash(category):
        return "Run with `-fa on`.", "-fa on"
    advice, action = category.tuned_by("searches its kernels", _SEARCHING_ON if tuned else "")
    if category.phase != GENERATION:
        return f"It grows with the context. {advice}", action
    smaller = f"`{_SMALLER_CACHE}` halves an F16 cache that it reads."
    return f"It grows with the context. {advice} {smaller}", _SMALLER_CACHE if tuned else action


def _without_flash(category: Category) -> bool:
    """A router's softmax has the same name, but is no large part of the time."""
    return all(name.lower().startswith("soft_max") for name in category.functions)


RULE = Rule(Category, _findings)
