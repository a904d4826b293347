"""Our four counters, from whichever of AMD's were collected."""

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
_ZERO = (
    "Counters read zero, and are left out. On RDNA3 and RDNA4 they do unless the card's performance level is "
    "stable_std, which lowers its clocks: collect counters under it, and take times without it."
)
_UNSIZED = (
    "The file counts read requests whose size it does not tell, so DRAM bytes are left out. Collect FETCH_SIZE, or "
    "GL2C_EA_RDREQ_256B_sum with the other sizes."
)


def derive(counters: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    derived = pd.DataFrame(index=counters.index)
    if counters.empty:
        return derived, []
    if not counters.fillna(0).any(axis=None):
        return derived, [_ZERO]
    totals, warnings = _totals(counters.astype("float64")), []
    if "hit" in totals and "miss" in totals:
        derived["cache_hit_rate"] = totals["hit"] / (totals["hit"] + totals["miss"])
    for ours, theirs in _PERCENTAGES.items():
        if theirs in totals:
            derived[ours] = totals[theirs] / 100
    read = _read_bytes(totals, any(str(name).upper().startswith("GL2C") for name in counters))
    if read is not None and read.isna().any() and "fetchsize" not in totals:
        warnings.append(_UNSIZED)
    elif read is not None and not read.any():
        warnings.append(_ZERO)
        derived = derived.loc[:, derived.any()]
    elif read is not None:
        derived["dram_bytes"] = read + _written_bytes(totals)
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
    if "fetchsize" in totals:
        return totals["fetchsize"] * 1024
    sized = {size: totals[f"rdreq{size}b"] for size in (32, 64, 96, 128, 256) if f"rdreq{size}b" in totals}
    if "rdreq" not in totals:
        return None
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
