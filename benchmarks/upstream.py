"""A diff from `tuner run --upstream`, as built, against the same tree without it, as llama-bench sees them.

    python benchmarks/upstream.py BEFORE/bin AFTER/bin [STAND_IN ...]

Exits with 1 unless the first stand-in gains as much as the best edit by hand did on an H100, and none is slower.
"""

import argparse
import statistics
import sys
from pathlib import Path

from end_to_end import CASES, in_turn, ratio_text

from tuner.commands.upstream.speeds import RESOLUTION

BY_HAND = 1.15


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)
    parser.add_argument("stand_ins", nargs="*", default=list(dict.fromkeys(case.stand_in for case in CASES.values())))
    parser.add_argument("--flags", default="-p 0 -n 128", help="for llama-bench")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print("| Stand-in | Test | Before t/s | After t/s | Ratio |\n|---|---|--:|--:|--:|")
    gains = {}
    for stand_in in options.stand_ins:
        speeds = in_turn(
            {"before": (options.before.resolve(), {}), "after": (options.after.resolve(), {})},
            stand_in,
            options.flags,
            options.rounds,
        )
        for test, before in speeds["before"].items():
            after = speeds["after"][test]
            gains[stand_in, test] = statistics.median(new / old for new, old in zip(after, before, strict=True))
            rates = f"{statistics.median(before):,.0f} | {statistics.median(after):,.0f}"
            print(f"| {stand_in} | {test} | {rates} | {ratio_text(after, before)} |", flush=True)
    return int(gains.get((options.stand_ins[0], "tg128"), 0) < BY_HAND or min(gains.values()) < 1 - RESOLUTION)


if __name__ == "__main__":
    sys.exit(main())
