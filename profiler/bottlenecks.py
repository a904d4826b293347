"""What takes the time, why, and what to do about it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from profiler import kernels, timeline, usage

Json = Mapping[str, Any]

_WORTH_NAMING = 0.05
_NEAR_THE_LIMIT = 0.85
_LOW_OCCUPANCY = 0.25
# A shorter kernel is all latency, and would gain nothing from a wider launch.
_LONG_ENOUGH_NS = 5_000
_TUNE = "tuner run --model MODEL.gguf"
_FUSED = (
    "No setting changes these small kernels. A newer llama.cpp may fuse them; `tuner compare` of two traces shows that."
)
_ADVICE = {
    kernels.MMVQ: f"`{_TUNE} --batch 1` searches this kernel's launch for each matrix.",
    kernels.MMQ: f"`{_TUNE} --batch 512` searches the tile sizes, and tries BLAS. A larger `-ub` may help too.",
    kernels.BLAS: f"For quantized weights, `{_TUNE}` weighs BLAS against MMQ. Quantize any others.",
    kernels.ATTENTION: "It grows with the context. `-ctk q8_0 -ctv q8_0` halves the cache that it reads.",
    kernels.MOE: "Routing is paid for each batch, so a larger `-ub` spreads it over more tokens.",
    kernels.QUANTIZE: f"`{_TUNE}` tries kernels that quantize their own input.",
    kernels.COPY: "Keep more of the model on the device: raise `-ngl`, lower `-ncmoe`, and leave out `-nkvo`.",
    kernels.OTHER: "The tuner has no setting for these kernels. The list of kernels names them.",
}
_FOREIGN = "The trace has none of llama.cpp's kernels, so no command of the tuner applies."
_IDLE = (
    "Leave GGML_CUDA_DISABLE_GRAPHS unset, and raise `-ngl` if layers run on the CPU. A tracer widens these gaps, "
    "most of all one that turns graphs off."
)


def ranked(used: pd.DataFrame, launches: Sequence[Json], rates: Sequence[Json], units: int | None) -> list[Json]:
    """By time. `share` is of the device's time, busy or waiting, once the model is loaded."""
    if "own_ns" not in used:
        return []
    used = usage.working(used)
    whole = sum(int(used[name].sum()) for name in ("own_ns", "idle_ns") if name in used)
    found = []
    for phase, part in used.groupby("phase"):
        # A short phase matters too: how long each one runs is the user's choice.
        least = max(_WORTH_NAMING * part["own_ns"].sum(), 1)
        found += [item for item in _of_phase(str(phase), part, rates) if item["ns"] >= least]
    found += [
        item for launch in launches for item in _of_launch(launch, units) if (launch["share"] or 0) >= _WORTH_NAMING
    ]
    if not used["function"].str.contains("mul_mat_|flash_attn_|rms_norm_f32").any():
        found = [{**item, "advice": _FOREIGN} for item in found]
    return [{**item, "share": item["ns"] / whole} for item in sorted(found, key=lambda item: -item["ns"])]


def _finding(kind: str, subject: str, ns: int, finding: str, advice: str) -> Json:
    return {"kind": kind, "subject": subject, "ns": ns, "finding": finding, "advice": advice}


def _of_phase(phase: str, used: pd.DataFrame, rates: Sequence[Json]) -> Iterator[Json]:
    where, busy = "" if phase == usage.WHOLE else f" in {phase}", int(used["own_ns"].sum())
    for category, part in used.groupby("category"):
        kind, ns, functions = "category", int(part["own_ns"].sum()), part["function"]
        finding, advice = f"It takes {ns / max(busy, 1):.0%} of the kernels' time.", _ADVICE.get(str(category), _FUSED)
        if functions.str.contains(r"\btuner::").any() and category in kernels.MATMULS:
            advice = f"It runs tuned kernels. `{_TUNE} --find-mode full --budget 1h` searches on."
        if category == kernels.ATTENTION and functions.str.fullmatch("soft_max_f32.*").all():
            finding, advice = f"{finding} Flash attention is off.", "Run with `-fa on`."
        if category == kernels.MMVQ and phase == timeline.GENERATION and rates and rates[0]["share_of_limit"]:
            finding += f" It reads the weights at {rates[0]['share_of_limit']:.0%} of the bandwidth limit."
            if rates[0]["share_of_limit"] >= _NEAR_THE_LIMIT:
                kind, advice = "bandwidth", "Tuning can gain little. A smaller quantization reads fewer bytes."
        yield _finding(kind, f"{category}{where}", ns, finding, advice)
    if "idle_ns" in used and (idle := int(used["idle_ns"].sum())):
        finding = f"The device waits for the host {idle / (idle + busy):.0%} of the time."
        yield _finding("idle", f"Gaps between kernels{where}", idle, finding, _IDLE)


def _of_launch(launch: Json, units: int | None) -> Iterator[Json]:
    ns = launch["total_ns"] if launch["busy_ns"] is None else launch["busy_ns"]
    tunable, blocks = launch["category"] in (kernels.MMVQ, kernels.MMQ), math.prod(launch["grid"] or [0])
    subject = launch["name"] + f" on {blocks:,} blocks" * bool(blocks)

    def finding(kind: str, text: str, search: str) -> Json:
        advice = f"`{_TUNE}` {search}." if tunable else "The tuner does not change this kernel; its source has to."
        return _finding(kind, subject, ns, text, advice)

    if launch.get("share_of_limit", 0) >= _NEAR_THE_LIMIT:
        text = f"It moves data at {launch['share_of_limit']:.0%} of the bandwidth limit."
        yield _finding("bandwidth", subject, ns, text, "Only fewer bytes help, as from a smaller quantization.")
        return
    # The search has timed the alternatives to this launch, and found them slower.
    if "tuned_" in launch["name"]:
        return
    if units and 0 < blocks < units and ns >= _LONG_ENOUGH_NS * launch["dispatches"]:
        text = f"So few blocks cannot fill {units:,} compute units."
        yield finding("grid starvation", text, "tries wider launches and split-k")
    if 0 < launch.get("occupancy", 0) < _LOW_OCCUPANCY:
        text = f"Occupancy is held to {launch['occupancy']:.0%} by its {launch['occupancy_limiter']}."
        yield finding("occupancy", text, "tries other tiles and block sizes")
    if launch["scratch_bytes"]:
        text = f"Each thread keeps {launch['scratch_bytes']:,} bytes in scratch memory, not in registers."
        yield finding("spills", text, "prunes the configs that spill")
