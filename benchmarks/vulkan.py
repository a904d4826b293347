"""What a run gains over stock Vulkan, with cooperative matrix 2 and without it, and the spread of each space.

    python benchmarks/vulkan.py --bundle vulkan.tar.xz --out results [--matrices 1] [--quick] [--db FILE] [STAND_IN ...]

Radeons have only the first version of cooperative matrices. Without --db, each run starts from an empty database. The
figures are table on over table off, in turn: the run's own at the sizes that it tuned, and llama-bench's between them.
Exits with 1 if one is below its target.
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

_FEW = 2, 4, 8, 16, 32
_QUICK = f"--find-mode quick --batch 1,{','.join(map(str, _FEW))},512 -- -c 8192"
_BETWEEN, _ROUNDS = "-p 3,6,12,24,100,300 -n 64", 2


def print_spreads(history: Iterable[Mapping[str, Any]]) -> None:
    gains: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in (trial for trial in history if trial["outcome"] == "ok"):
        gains[trial["solver"]][trial["key"]].append(trial["stock_us"] / trial["time_us"])
    print("| Solver | Problems | Trials | Over stock: worst | Median | Best |\n|---|--:|--:|--:|--:|--:|")
    for solver, problems in sorted(gains.items()):
        means = (statistics.geometric_mean(map(pick, problems.values())) for pick in (min, statistics.median, max))
        counts = f"{len(problems)} | {sum(map(len, problems.values()))}"
        print(f"| {solver} | {counts} | {' | '.join(f'{mean:.2f}x' for mean in means)} |", flush=True)


def falls_short(speeds: Mapping[str, Mapping[str, Any]]) -> bool:
    ratios = {test: speed["ratio"] for test, speed in speeds.items()}
    print("| Test | Stock t/s | Tuned over stock |\n|---|--:|--:|")
    for test, speed in speeds.items():
        low, high = speed["ci"]
        print(f"| {test} | {speed['stock']:,.0f} | {ratios[test]:.3f}x ({low:.3f} to {high:.3f}) |")
    mean = statistics.geometric_mean(ratios[f"pp{batch}"] for batch in _FEW)
    print(f"| pp2 to pp32, geometric mean | | {mean:.3f}x |", flush=True)
    [generation] = (ratio for test, ratio in ratios.items() if test.startswith("tg"))
    return generation < 1.1 or mean < 1.3 or ratios["pp512"] < 1.2 or min(ratios.values()) < 1


def slower_between(stand_in: str, binaries: Path) -> bool:
    builds = {switch: (binaries, {"GGML_TUNER": switch}) for switch in ("off", "on")}
    speeds = end_to_end.in_turn(builds, stand_in, _BETWEEN, _ROUNDS)
    for test, stock in speeds["off"].items():
        ratio = end_to_end.ratio_text(speeds["on"][test], stock)
        print(f"| {test}, by llama-bench | {statistics.median(stock):,.0f} | {ratio} |", flush=True)
    return any(sum(speeds["on"][test]) < sum(stock) for test, stock in speeds["off"].items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stand_ins", nargs="*", default=["llama3-8b-q4_k_m", "qwen3.6-35b-a3b-q4_k_m"])
    parser.add_argument("--bundle", help="one for Vulkan")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--matrices", type=int, choices=(1, 2), help="only this version")
    parser.add_argument("--quick", action="store_true", help="try only the likeliest configs, at the sizes that count")
    parser.add_argument("--db", type=Path)
    options = parser.parse_args()

    missed, flags = False, f"--backend vulkan {_QUICK if options.quick else ''}"
    for version in [options.matrices] if options.matrices else (1, 2):
        with mock.patch.dict(os.environ, {"GGML_VK_DISABLE_COOPMAT2": "1"} if version == 1 else {}):
            for name in options.stand_ins:
                folder = options.out / f"{name}-{version}"
                result = end_to_end.tune(end_to_end.Case(name, flags), folder, options.bundle, options.db)
                print(f"{name} on {result['device']}, as {result['target']}: {result['seconds']:.0f} s")
                print_spreads(result["history"])
                missed |= falls_short(result["end_to_end"]) | slower_between(name, Path(result["binaries"]))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
