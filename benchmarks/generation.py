"""Token generation: the tuned build against an unpatched one, as llama-bench sees them.

Each stand-in is tuned from an empty database. Then the builds take turns, so that drift cancels out of the ratios.

    python benchmarks/generation.py --unpatched llama.cpp/build/bin --out results [--bundle FILE] [STAND_IN ...]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tuner import process
from tuner.model import resolve

STAND_INS = ["llama3-8b-q4_k_m", "llama2-7b-q4_0", "llama3.2-3b-iq4_xs"]


def tune(name: str, folder: Path, arguments: list[str]) -> dict[str, Any]:
    folder.mkdir(parents=True)
    command: list[str | Path] = [sys.executable, "-m", "tuner", "run", "--json", "--model", f"synth:{name}"]
    started = time.monotonic()
    run = subprocess.run(
        [*command, "--db", folder / "tuning.db", "-o", folder, *arguments], stdout=subprocess.PIPE, check=True
    )
    return {**json.loads(run.stdout), "seconds": time.monotonic() - started}


def tokens_per_second(binaries: Path, model: Path, env: dict[str, str]) -> float:
    command: list[str | Path] = [binaries / "llama-bench", "-m", model, "-p", "0", "-n", "128", "-r", "3", "-o", "json"]
    env = {**os.environ, **process.library_path([binaries]), **env}
    [test] = json.loads(subprocess.run(command, env=env, capture_output=True, check=True, timeout=600).stdout)
    return float(statistics.median(test["samples_ts"]))


def row(result: dict[str, Any]) -> str:
    speeds = result["llama_bench"]

    def over_unpatched(arm: str) -> str:
        ratios = [own / theirs for own, theirs in zip(speeds[arm], speeds["unpatched"], strict=True)]
        return f"{statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f})"

    cells = [
        result["model"].removeprefix("synth:"),
        *(f"{statistics.median(speeds[arm]):.0f}" for arm in ("unpatched", "tuned")),
        *map(over_unpatched, ("tuned", "empty table")),
        f"{result['logits']['nmse']:.1e}",
        f"{result['trials']['ok']:,}",
        f"{result['seconds']:.0f} s",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stand_ins", nargs="*", default=STAND_INS)
    parser.add_argument("--unpatched", type=Path, required=True, help="the bin folder of a build of the same source")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the builds, databases and results")
    parser.add_argument("--bundle")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    results = []
    for name in options.stand_ins:
        result = tune(name, options.out / name, ["--bundle", options.bundle] if options.bundle else [])
        tuned, model = Path(result["binaries"]), resolve.resolve(f"synth:{name}").file().path
        turns = {
            "unpatched": (options.unpatched.resolve(), {}),
            "tuned": (tuned, {}),
            "empty table": (tuned, {"GGML_TUNER": "off"}),
        }
        result["llama_bench"] = {arm: [] for arm in turns}
        for _ in range(options.rounds):
            for arm, (binaries, env) in turns.items():
                result["llama_bench"][arm].append(tokens_per_second(binaries, model, env))
        (options.out / f"{name}.json").write_text(json.dumps(result, indent=1))
        results.append(result)

    print(f"{results[0]['device']}, llama-bench tg128, median and range of {options.rounds} rounds\n")
    print("| Stand-in | Unpatched t/s | Tuned t/s | Tuned | Empty table | Logits NMSE | Verified trials | Whole run |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    print("\n".join(map(row, results)))


if __name__ == "__main__":
    main()
