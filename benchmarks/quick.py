"""The share of a full search's gain that a quick run of a minute has, on models that the database has not seen.

    python benchmarks/quick.py learnt.db STAND_IN [STAND_IN ...] --bundle base.tar.xz --out results

Each model gets a copy of the database, without the shipped records, and a context of 8,192 tokens. The full search
goes on from the quick run, at the same batch sizes. A gain is the geometric mean, less 1, of a run's own ratios: table
on over table off, in turn. Exits with 1 if the quick run is late or its share is short.
"""

import argparse
import shutil
import statistics
import sys
from pathlib import Path

import end_to_end

from tuner import database
from tuner.build import bundle
from tuner.core.problem import Problem

SECONDS, LEAST_SHARE = 60, 0.9
_LINE = "-- -c 8192"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("db", type=Path, help="what is learnt from")
    parser.add_argument("stand_ins", nargs="+")
    parser.add_argument("--bundle", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    bundle.unpack(options.bundle)

    with database.opened(options.db, system=False) as store:
        learnt = {record.problem.tuned_at for record in store.records.all()}
    missed = False
    for name in options.stand_ins:
        copy, base = shutil.copy(options.db, options.out / f"{name}.db"), str(options.bundle)
        case = end_to_end.Case(name, f"--no-system --find-mode quick --budget {SECONDS}s {_LINE}")
        quick = end_to_end.tune(case, options.out / f"{name}-quick", base, copy)
        known = learnt & {Problem.parse(problem["key"]).tuned_at for problem in quick["problems"]}
        sizes = ",".join({str(problem["batch"]) for problem in quick["problems"]})
        case = end_to_end.Case(name, f"--no-system --find-mode full --batch {sizes} {_LINE}")
        full = end_to_end.tune(case, options.out / f"{name}-full", base, copy)

        print(f"{name} on {full['device']}: {quick['seconds']:.0f} s and {full['seconds']:.0f} s")
        print(f"  {len(known)} of {len(quick['problems'])} problems had a record")
        pairs = zip(quick["end_to_end"].values(), full["end_to_end"].items(), strict=True)
        ratios = {test: [own["ratio"], best["ratio"]] for own, (test, best) in pairs}
        ratios["all"] = list(map(statistics.geometric_mean, zip(*ratios.values(), strict=True)))
        for test, (own, best) in ratios.items():
            print(f"  {test}: {own:.3f}x of {best:.3f}x, {(share := (own - 1) / (best - 1)):.0%}", flush=True)
        missed |= share < LEAST_SHARE or quick["seconds"] > SECONDS
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
