"""How soon a model's gain is back after llama.cpp's kernels have changed, and how much of it.

    tuner run --bundle before.tar.xz --model synth:llama3-8b-q4_k_m --db tuning.db -o tuned
    python benchmarks/upgrade.py tuned/run.json tuning.db --bundle after.tar.xz --out results [-- LLAMA_FLAGS]

The second bundle is the rebuild, so the clock starts once it is unpacked. It stops when a default run has delivered.
Each ratio is its run's own: table on over table off, in turn. Exits with 1 if the run is late or has lost gain.
"""

import argparse
import json
import shutil
import statistics
import sys
from pathlib import Path

import end_to_end

from tuner.build import bundle
from tuner.core.target import Target

MOST_SECONDS, LEAST_SHARE = 90, 0.95


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("before", type=Path, help="the run.json of a stand-in")
    parser.add_argument("db", type=Path, help="its database, which is only read")
    parser.add_argument("llama_flags", nargs="*")
    parser.add_argument("--bundle", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_intermixed_args()
    before = json.loads(options.before.read_bytes())
    options.out.mkdir(parents=True)
    database = Path(shutil.copy(options.db, options.out))
    bundle.unpack(options.bundle, Target.parse(before["target"]).arch)

    case = end_to_end.Case(before["model"].removeprefix("synth:"), " ".join(["--", *options.llama_flags]))
    after = end_to_end.tune(case, options.out / "tuned", str(options.bundle), database)
    replayed = {one["key"] for one in after["decisions"] if "other kernel sources" in one["reason"]}
    print(f"{after['seconds']:.0f} s on {after['device']}; {len(replayed)} of {len(after['problems'])} records stale")
    ratios = {test: [run["end_to_end"][test]["ratio"] for run in (before, after)] for test in before["end_to_end"]}
    for test, (then, now) in ratios.items():
        print(f"{test}: {then:.3f}x before, {now:.3f}x after")
    then, now = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
    print(f"Of the gain, {(share := (now - 1) / (then - 1)):.0%} is back.")
    return int(not replayed or after["seconds"] > MOST_SECONDS or share < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
