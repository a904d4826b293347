"""Which of AMD's counters to collect, and our four from whichever were collected."""

import re

import pandas as pd

USED = re.compile(
    r"FETCH_SIZE|FetchSize|WRITE_SIZE|WriteSize|L2CacheHit|OccupancyPercent|MemUnitStalled"
    r"|(?:TCC|GL2C)_(HIT|MISS|BUBBLE|EA0?_(?:RD|WR)REQ(?:_\d+B)?)(_sum|\[\d+\])?",
    re.IGNORECASE,
)
_PERCENTAGES = {
    "cache_hit_rate": "l2cachehit",
    "achieved_occupancy": "occupancypercent",
    "stall_memory": "memunitstalled",
}
# Nearly all of its requests are of 256 bytes, for which older releases of ROCm have no counter: they are the rest.
_RDNA4_READS = tuple(f"GL2C_EA_RDREQ{size}_sum" for size in ("", "_32B", "_64B", "_128B"))
_ZERO = (
    "Counters read zero, and are left out. On RDNA3 and RDNA4 they do unless the card's performance level is "
    "stable_std, which lowers its clocks: collect counters under it, and take times without it."
)
_UNSIZED = (
    "The file counts read requests whose size it does not tell, so DRAM bytes are left out. Collect FETCH_SIZE or, on "
    f"RDNA4, {', '.join(_RDNA4_READS)}."
)
_NO_FETCHES = f"On RDNA4, FETCH_SIZE also leaves out nearly every read: collect {', '.join(_RDNA4_READS)}."
_NO_OCCUPANCY = "Occupancy reads zero, as it always does on gfx1200, and is left out."


def passes(arch: str) -> list[tuple[str, ...]]:
    """The cache has too few registers to count both its reads and its hits in one run. RDNA counts no stalls."""
    if not re.match(r"gfx1\d{3}", arch):
        return [("FETCH_SIZE", "OccupancyPercent"), ("L2CacheHit", "MemUnitStalled")]
    reads = _RDNA4_READS if arch.startswith("gfx12") else ("FETCH_SIZE",)
    return [(*reads, "OccupancyPercent"), ("GL2C_HIT_sum", "GL2C_MISS_sum")]


def derive(counters: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    derived = pd.DataFrame(index=counters.index)
    if counters.empty:
        return derived, []
    totals, warnings = _totals(counters.astype("float64")), []
    zero = [_ZERO, *([_NO_FETCHES] if "fetchsize" in totals else [])]
    if not counters.fillna(0).any(axis=None):
        return derived, zero
    if "hit" in totals and "miss" in totals:
        derived["cache_hit_rate"] = totals["hit"] / (totals["hit"] + totals["miss"])
    for ours, theirs in _PERCENTAGES.items():
        if theirs in totals:
            derived[ours] = totals[theirs] / 100
    read = _read_bytes(totals, any(str(name).upper().startswith("GL2C") for name in counters))
    if read is not None and "rdreq" in totals and (read.isna() & totals["rdreq"].notna()).any():
        warnings.append(_UNSIZED)
    elif read is not None and not read.any():
        return derived.loc[:, derived.any()], zero
    elif read is not None:
        derived["dram_bytes"] = read + _written_bytes(totals)
    # A kernel that ran had waves.
    if "achieved_occupancy" in derived and not derived["achieved_occupancy"].any():
        return derived.drop(columns="achieved_occupancy"), [*warnings, _NO_OCCUPANCY]
    return derived, warnings


def _totals(counters: pd.DataFrame) -> dict[str, pd.Series]:
    """`X_sum` already is the sum of every `X[n]`."""
    whole: dict[str, pd.Series] = {}
    instances: dict[str, pd.Series] = {}
    for name, column in counters.items():
        match = USED.fullmatch(str(name))
        assert match
        short = re.sub("ea0?_|_", "", (match[1] or match[0]).lower())
        if "[" in match[0]:
            instances[short] = instances.get(short, 0) + column
        else:
            whole[short] = column
    return instances | whole


def _read_bytes(totals: dict[str, pd.Series], rdna: bool) -> pd.Series | None:
    sized = {size: totals[f"rdreq{size}b"] for size in (32, 64, 96, 128, 256) if f"rdreq{size}b" in totals}
    fetched = totals["fetchsize"] * 1024 if "fetchsize" in totals else None
    if "rdreq" not in totals:
        return fetched
    # The generations before RDNA4 have requests of 96 bytes too.
    if rdna and sized.keys() == {32, 64, 128}:
        sized[256] = (totals["rdreq"] - sum(sized.values())).clip(lower=0)
    if fetched is not None and 256 not in sized:
        # No request is under 32 bytes, and the margin is for counts from another run.
        return fetched.mask(rdna & (fetched < 16 * totals["rdreq"]))
    # gfx942 counts its requests of 128 bytes as bubbles.
    if "bubble" in totals:
        sized.setdefault(128, totals["bubble"])
    rest = totals["rdreq"] - sum(sized.values())
    counted = rest * 0 + sum(size * count for size, count in sized.items())
    return counted.where(rest <= 0.01 * totals["rdreq"]) if rdna else counted + 64 * rest


def _written_bytes(totals: dict[str, pd.Series]) -> pd.Series | int:
    if "writesize" in totals:
        return totals["writesize"] * 1024
    return 32 * (totals["wrreq"] + totals["wrreq64b"]) if {"wrreq", "wrreq64b"} <= totals.keys() else 0
