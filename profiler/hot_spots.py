"""Where in a kernel the time goes: by cause of stall, class of instruction, line of source, and instruction."""

import re
from functools import cache
from typing import Any

import pandas as pd

from profiler import kernels, stalls

LISTED = 20
Json = dict[str, Any]
# NVIDIA's mnemonics are in capitals, and AMD's are not. The first that matches wins.
_CLASSES = {
    "matrix": r"[A-Z]G?MMA|UTC\w*MMA|v_(?:wmma|swmmac|s?mfma)",
    "barrier": r"BAR|MEMBAR|WARPSYNC|SYNCS|s_barrier",
    "wait for shared or scalar memory": r"s_wait_(?:ds|km)cnt|s_waitcnt lgkmcnt\(\d+\)$",
    "wait for memory": r"s_wait(?!_alu)|L?D?G?DEPBAR",
    "shared memory": r"LDS|STS|ATOMS|ds_",
    "scratch memory": r"LDL|STL|scratch_",
    "constant memory": r"U?LDC|s_(?:buffer_)?load",
    "global memory": r"LD|ST|ATOM|RED(?!UX)|UTMA|UBLKCP|TEX|TLD|(?:global|buffer|flat|tbuffer|image)_",
    "between lanes": r"SHFL|VOTE|REDUX|MATCH|v_(?:permlane|readlane|readfirstlane|writelane)|v_\w+_dpp",
    "control": r"BR[AX]|BSSY|BSYNC|CALL|RET|EXIT|JMP|NOP|YIELD|s_(?:c?branch|endpgm|nop|[a-z]+pc|delay|wait_alu|sleep)",
    "conversion": r"[IF]2[IF]|FRND|v_cvt",
    "scalar": r"U[A-Z]|S2U?R|s_",
    "floating point": r"[FHD](?:ADD|MUL|FMA|MNMX|SET|SEL|CHK)|MUFU|v_\w*_b?f(?:16|32|64)",
    "integer": r"",
}
_SUMMED = ["executed", "cost", "stall"]
_PREDICATE = re.compile(r"@!?U?P\w+\s+")


def of(instructions: pd.DataFrame, unit: str) -> list[Json]:
    """For each kernel that has a cost, the costliest first."""
    rows = instructions.astype({"source": object, "reason": object}).fillna({"source": "", "reason": ""})
    rows["name"], rows["kind"] = rows["name"].map(kernels.short), rows["instruction"].map(class_of)
    rows["cause"] = [stalls.cause(*told, unit) for told in zip(rows["reason"], rows["kind"], strict=True)]
    found = [
        {
            "kernel": name,
            "unit": unit,
            **_sums(part[_SUMMED].sum(), whole),
            "causes": _causes(part[part["stall"] > 0], whole),
            "classes": _by(part, "kind", whole),
            "lines": _by(part[part["source"] != ""], "source", whole),
            "instructions": _instructions(part, whole),
        }
        for name, part in rows.groupby("name")
        if (whole := int(part["cost"].sum()))
    ]
    return sorted(found, key=lambda kernel: -kernel["cost"])


@cache
def class_of(instruction: str) -> str:
    bare = _PREDICATE.sub("", instruction.strip())
    return next(name for name, pattern in _CLASSES.items() if re.match(pattern, bare))


def _sums(sums: pd.Series, whole: int) -> Json:
    return {"cost": int(sums["cost"]), "stall": int(sums["stall"]), "share": int(sums["cost"]) / whole}


def _costliest(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    sums = rows.groupby(by, as_index=False)[_SUMMED].sum()
    return sums[sums["cost"] > 0].nlargest(LISTED, "cost")


def _by(rows: pd.DataFrame, column: str, whole: int) -> list[Json]:
    return [{"name": sums[column], **_sums(sums, whole)} for _, sums in _costliest(rows, [column]).iterrows()]


def _causes(stalled: pd.DataFrame, whole: int) -> list[Json]:
    """Each with the line that stalls most, or else the instruction."""
    places = stalled["source"].mask(stalled["source"] == "", stalled["instruction"])
    sums = stalled["stall"].groupby([stalled["cause"], places]).sum()
    return [
        {"name": cause, "stall": int(stall), "share": int(stall) / whole, "most_at": _plain(sums[str(cause)].idxmax())}
        for cause, stall in sums.groupby(level=0).sum().nlargest(LISTED).items()
    ]


def _instructions(rows: pd.DataFrame, whole: int) -> list[Json]:
    reasons = rows.sort_values("stall", kind="stable").groupby("address")["reason"].last()
    return [
        {
            "name": _plain(sums["instruction"]),
            "address": sums["address"],
            "source": sums["source"] or None,
            "reason": reasons[sums["address"]] or None,
            "executed": int(sums["executed"]),
            **_sums(sums, whole),
        }
        for _, sums in _costliest(rows, ["address", "instruction", "source"]).iterrows()
    ]


def _plain(instruction: object) -> str:
    return " ".join(str(instruction).split())
