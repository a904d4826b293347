"""What a run gains with a long context, in generation and in prompts, from an empty cache to 65,536 tokens.

    python benchmarks/long_context.py --bundle base.tar.xz --out results [--db FILE] [f16] [q8_0]

The run times its own build at further depths: the context is filled once for each, and the table is on and off in turn.
Exits with 1 if a figure is below its target, or any depth is slower.
"""

import argparse
import dataclasses
import sys
from pathlib import Path
from unittest import mock

from tuner.accept import depths, logits, together
from tuner.commands import run
from tuner.measure.served import Stepper
from tuner.measure.tracing import CountersFor
from tuner.measure.workload import Workload
from tuner.session.options import Options

DEPTHS = 256, 1024, 4096, 16384, 32768, 65536
TARGETS = {("f16", "tg", 32768): 1.5, ("f16", "pp512", 32768): 1.6, ("q8_0", "tg", 32768): 2}
_as_in_a_run = depths.measure


def at_every_depth(
    workload: Workload, shallow: Stepper, decides: bool, until: float | None
) -> tuple[logits.Logits, list[depths.Measured]] | str:
    if isinstance(found := _as_in_a_run(workload, shallow, decides, until), str):
        return found
    compared, known = found[0], dict(found[1])
    deep = (dataclasses.replace(shallow, depth=depth) for depth in DEPTHS)
    return compared, [(one.depth, known.get(one.depth) or together.speed(one, None)) for one in deep]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("caches", nargs="*", default=["f16", "q8_0"], help="the types of the keys and values")
    parser.add_argument("--model", default="synth:llama3-8b-q4_k_m")
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--db", type=Path)
    options = parser.parse_args()

    missed = False
    for cache in options.caches:
        flags = "-c", str(max(DEPTHS) + 1024), "-ctk", cache, "-ctv", cache
        where = {"database": options.db or options.out / "tuning.db", "output": options.out / cache}
        with mock.patch.object(depths, "measure", at_every_depth):
            line = {"model": options.model, "batches": "1,512", "llama_flags": flags}
            result = run.run(Options(bundle=options.bundle, counters=CountersFor.NONE, **line, **where))
        print(f"{cache} on {result.device}")
        print("| Test | Depth | Stock t/s | Tuned over stock | Target |\n|---|--:|--:|--:|--:|")
        empty = [(test, 0, speed) for test, speed in result.end_to_end.items()]
        for test, depth, speed in (*empty, *((deep.test, deep.depth, deep.speed) for deep in result.at_depth)):
            missed |= (short := speed.ratio < (target := TARGETS.get((cache, test, depth), 1)))
            figures = f"{speed.stock:,.0f} | {speed.ratio:.3f} | {target:g}{', missed' if short else ''}"
            print(f"| {test} | {depth:,} | {figures} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
