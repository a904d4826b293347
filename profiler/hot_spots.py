"""Where in a kernel the time goes: by class of instruction, by line of source, and by instruction."""

import re
from functools import cache
from typing import Any

import pandas as pd

from profiler import kernels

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
_PREDICATE = re.compile(r"@!?U?P\w+\s+")


def of(instructions: pd.DataFrame, unit: str) -> list[Json]:
    """For each kernel that has a cost, the costliest first."""
    rows = instructions[instructions["cost"] > 0]
    rows = rows.assign(kind=rows["instruction"].map(class_of), source=rows["source"].replace("", None))
    found = [
        {
            "kernel": kernels.short(str(name)),
            "unit": unit,
            **_sums(part, part),
            "classes": _by(part, "kind"),
            "lines": _by(part, "source"),
            "instructions": _instructions(part),
        }
        for name, part in rows.groupby("name")
    ]
    return sorted(found, key=lambda kernel: -kernel["cost"])


@cache
def class_of(instruction: str) -> str:
    bare = _PREDICATE.sub("", instruction.strip())
    return next(name for name, pattern in _CLASSES.items() if re.match(pattern, bare))


def _sums(part: pd.DataFrame, whole: pd.DataFrame) -> Json:
    cost = int(part["cost"].sum())
    return {"cost": cost, "stall": int(part["stall"].sum()), "share": cost / int(whole["cost"].sum())}


def _by(rows: pd.DataFrame, column: str) -> list[Json]:
    sums = rows.groupby(column)[["cost", "stall"]].sum().sort_values("cost", ascending=False, kind="stable")
    return [{"name": name, **_sums(sums.loc[[name]], rows)} for name in sums.index[:LISTED]]


def _instructions(rows: pd.DataFrame) -> list[Json]:
    return [
        {
            "name": " ".join(row["instruction"].split()),
            **{name: None if pd.isna(row[name]) else str(row[name]) for name in ("address", "source", "reason")},
            "executed": int(row["executed"]),
            **_sums(rows[rows.index == place], rows),
        }
        for place, row in rows.nlargest(LISTED, "cost").iterrows()
    ]
