"""What a run gains over stock Vulkan, with cooperative matrix 2 and without it, and the spread of each space.

    python benchmarks/vulkan.py --bundle vulkan.tar.xz --out results [--matrices 1] [--budget 6m] [STAND_IN ...]

Radeons have only the first version of cooperative matrices. Each run starts from an empty database, and is timed as in
serving.py. Exits with 1 if a figure is below its target.
"""

import argparse
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import end_to_end
import serving

_BATCHES = 2, 3, 4, 6, 8, 12, 16, 24, 32
_MEAN = "pp2 to pp32, geometric mean"
TARGETS = {"tg@1": 1.1, "pp512": 1.2, _MEAN: 1.3}


def print_spreads(history: Iterable[Mapping[str, Any]]) -> None:
    gains: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in (trial for trial in history if trial["outcome"] == "ok"):
        gains[trial["solver"]][trial["key"]].append(trial["stock_us"] / trial["time_us"])
    print("| Solver | Problems | Trials | Over stock: worst | Median | Best |\n|---|--:|--:|--:|--:|--:|")
    for solver, problems in sorted(gains.items()):
        means = (statistics.geometric_mean(map(pick, problems.values())) for pick in (min, statistics.median, max))
        counts = f"{len(problems)} | {sum(map(len, problems.values()))}"
        print(f"| {solver} | {counts} | {' | '.join(f'{mean:.2f}x' for mean in means)} |", flush=True)


def falls_short(stand_in: str, binaries: Path, rounds: int) -> bool:
    case = serving.Case(stand_in, {1: 1}, dict.fromkeys((*_BATCHES, 512), 1))
    timed = serving.off_and_on(case, binaries, rounds)
    for taken in (*timed["off"], *timed["on"]):
        taken[_MEAN] = statistics.geometric_mean(taken[f"pp{batch}"] for batch in _BATCHES)
    return serving.print_against({test: TARGETS.get(test, 1) for test in timed["off"][0]}, timed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stand_ins", nargs="*", default=["llama3-8b-q4_k_m", "qwen3.6-35b-a3b-q4_k_m"])
    parser.add_argument("--bundle", required=True, help="one for Vulkan, with llama-bench and llama-batched-bench")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--matrices", type=int, choices=(1, 2), help="only this version")
    parser.add_argument("--budget", help="for each run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    missed, flags = False, f"--backend vulkan {f'--budget {options.budget}' if options.budget else ''}"
    for version in [options.matrices] if options.matrices else (2, 1):
        with mock.patch.dict(os.environ, {"GGML_VK_DISABLE_COOPMAT2": "1"} if version == 1 else {}):
            for name in options.stand_ins:
                result = end_to_end.tune(
                    end_to_end.Case(name, flags), options.out / f"{name}-{version}", options.bundle
                )
                print(f"{name} on {result['device']}, as {result['target']}: {result['seconds']:.0f} s")
                print_spreads(result["history"])
                missed |= falls_short(name, Path(result["binaries"]), options.rounds)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
