"""What one default run gains with several sequences, and at every size of prompt, as llama.cpp's own programs see it.

    python benchmarks/serving.py --out results [--bundle FILE] [CASE ...]

Each case is tuned from an empty database or, with --db, from that one and the shipped records. Stock is the same build
with GGML_TUNER=off, and the two take turns. Exits with 1 if a figure is below its target.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import end_to_end

from tuner.commands.upstream.speeds import RESOLUTION
from tuner.llamacpp.model import resolve
from tuner.support import process

_PROMPT_TOKENS, _NEW_TOKENS = 64, 48


@dataclass(frozen=True)
class Case:
    stand_in: str
    sequences: Mapping[int, float]
    prompts: Mapping[int, float]
    """Each with its target, which is 1 for one that must only not be slower."""
    repetitions: int = 7
    """Of a prompt. The first ones run before llama.cpp has a CUDA graph, and a short one shows the host's stalls."""


_SMALL_PROMPTS = dict.fromkeys((3, 17, 100), 1.0)
CASES = {
    "8b": Case(
        "llama3-8b-q4_k_m",
        {1: 1.75, 2: 1.45, 4: 1.45, 8: 1.3, 16: 1.4, 32: 1.4, 64: 1.4},
        dict.fromkeys((*range(1, 41), 48, 64, 100, 128, 300), 1.2) | {512: 1},
    ),
    "hybrid": Case("qwen3.5-9b-q4_k_m", {1: 1.65, 4: 1.35}, _SMALL_PROMPTS | {512: 1.8}),
    "hybrid-experts": Case("qwen3.6-35b-a3b-q4_k_m", {1: 1.6, 4: 1.35}, _SMALL_PROMPTS | {512: 1.6}),
    "gpt-oss": Case("gpt-oss-20b-mxfp4", {1: 1.6, 4: 1.35}, _SMALL_PROMPTS | {512: 1.6}),
    "gemma": Case("gemma4-26b-a4b-q4_k_m", {1: 1, 4: 1}, _SMALL_PROMPTS | {512: 1}),
    "bf16": Case("llama3.2-1b-bf16", {1: 1, 4: 1}, _SMALL_PROMPTS | {512: 1}, repetitions=41),
}


def speeds(case: Case, binaries: Path, switch: str) -> dict[str, float]:
    """Tokens per second, by test."""
    model = resolve.resolve(f"synth:{case.stand_in}").file().path
    env = {**os.environ, **process.library_path([binaries]), "GGML_TUNER": switch}

    def lines(program: str, *flags: object) -> list[dict[str, Any]]:
        command = [str(word) for word in (binaries / program, "-m", model, *flags)]
        output = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
        return [json.loads(line) for line in output.splitlines() if line.startswith("{")]

    lengths = "-npp", _PROMPT_TOKENS, "-ntg", _NEW_TOKENS, "-c", 256 * max(case.sequences)
    slots = lines("llama-batched-bench", *lengths, "-npl", _listed([1, *case.sequences]), "--output-format", "jsonl")
    prompts = lines("llama-bench", "-p", _listed([*case.prompts]), "-n", 0, "-r", case.repetitions, "-o", "jsonl")
    # The first count of sequences is there twice, and warms the device.
    return {f"tg@{row['pl']}": row["speed_tg"] for row in slots} | {
        f"pp{row['n_prompt']}": statistics.median(row["samples_ts"]) for row in prompts
    }


def off_and_on(case: Case, binaries: Path, count: int) -> dict[str, list[dict[str, float]]]:
    """Stock's speeds in each round, and the tuned build's."""
    rounds: dict[str, list[dict[str, float]]] = {"off": [], "on": []}
    for turn in range(count):
        for switch in list(rounds)[:: -1 if turn % 2 else 1]:
            rounds[switch].append(speeds(case, binaries, switch))
    return rounds


def print_against(targets: Mapping[str, float], rounds: Mapping[str, Sequence[Mapping[str, float]]]) -> bool:
    """Says whether any is missed."""
    missed = False
    print("| Test | Stock t/s | Tuned over stock | Target |\n|---|--:|--:|--:|")
    for test, target in targets.items():
        stock, tuned = ([taken[test] for taken in rounds[switch]] for switch in ("off", "on"))
        ratio = statistics.median(own / theirs for own, theirs in zip(tuned, stock, strict=True))
        missed |= (short := ratio < (target if target > 1 else 1 - RESOLUTION))
        figures = f"{statistics.median(stock):,.0f} | {end_to_end.ratio_text(tuned, stock)} | {target:g}"
        print(f"| {test} | {figures}{', missed' if short else ''} |", flush=True)
    return missed


def _listed(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--out", type=Path, required=True, help="a folder for the builds, databases and results")
    parser.add_argument("--bundle", help="one with llama-bench and llama-batched-bench")
    parser.add_argument("--db", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    missed = False
    for name in options.cases:
        case, folder = CASES[name], options.out / name
        tools = "" if options.bundle else "--tool llama-bench --tool llama-batched-bench"
        result = end_to_end.tune(end_to_end.Case(case.stand_in, tools), folder, options.bundle, options.db)
        print(f"{name} on {result['device']}: {result['seconds']:.0f} s, {result['trials']['ok']:,} verified trials")
        rounds = off_and_on(case, Path(result["binaries"]), options.rounds)
        (folder / "serving.json").write_text(json.dumps(rounds))

        targets = {f"tg@{n}": t for n, t in case.sequences.items()} | {f"pp{n}": t for n, t in case.prompts.items()}
        missed |= print_against(targets, rounds)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
