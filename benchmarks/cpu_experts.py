"""What a run gains on the CPU for experts that are many times its cache, and how near they come to its bandwidth.

    python benchmarks/cpu_experts.py --out results [--layers 4] [--batch 1 128] [--trials N]

The model is the Qwen3 30B-A3B stand-in with fewer layers, and a vocabulary cut in proportion. The ratios are the run's
own: the table on and off, in turns.
"""

import argparse
import dataclasses
from pathlib import Path

from tuner import api
from tuner.llamacpp.model import standins


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 128])
    parser.add_argument("--trials", type=int)
    given = parser.parse_args()

    whole, name = standins.named("qwen3-30b-a3b-q4_k_m"), f"qwen3-{given.layers}-layers"
    vocabulary = whole.vocabulary * given.layers // whole.layers // 256 * 256
    # As a toy it needs none of llama.cpp's programs.
    standins.STAND_INS[name] = dataclasses.replace(whole, layers=given.layers, vocabulary=vocabulary, toy=True)
    places = {"db": given.out / "tuning.db", "output": given.out / "tuned"}
    result = api.run(f"synth:{name}", arch="cpu", batch=given.batch, trials=given.trials, **places)

    for test, speed in result["end_to_end"].items():
        print(f"{test}: {speed['stock']:.1f} t/s, {speed['ratio']:.3f}x ({speed['ci'][0]:.3f} to {speed['ci'][1]:.3f})")
    bandwidth = result["bandwidth_bytes_per_second"]
    print(f"Of {bandwidth / 1e9:.1f} GB/s, stock and tuned:")
    for problem in result["problems"]:
        if problem["experts"]:
            times = problem["stock_us"], problem["tuned_us"] or problem["stock_us"]
            shares = (problem["weight_bytes"] / (time - problem["neighbour_us"]) * 1e6 / bandwidth for time in times)
            print(f"  {problem['key']}:", *(f"{share:.0%}" for share in shares), problem["kernel"])


if __name__ == "__main__":
    main()
