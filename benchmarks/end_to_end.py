"""The tuned build against an unpatched one, as llama-bench sees them.

Each case is tuned from an empty database. Then the builds take turns, so that drift cancels out of the ratios.

    python benchmarks/end_to_end.py --unpatched llama.cpp/build/bin --out results [--bundle FILE] [CASE ...]

A round's figure is the median of three repetitions, since the first of a prompt is slow. The "empty table" is the
tuned build with GGML_TUNER=off, which shows the noise. Generation reads lower after prompt tests than alone.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.llamacpp.model import resolve
from tuner.support import process

Speeds = dict[str, list[float]]
"""Tokens per second by test, one figure per round."""


@dataclass(frozen=True)
class Case:
    stand_in: str
    tuner_flags: str = ""
    bench_flags: str = "-p 512 -n 128"
    untuned: str | None = None
    """Another stand-in, to run on this one's tuned build."""


CASES = {
    "8b": Case(
        "llama3-8b-q4_k_m", bench_flags="-p 1,2,3,5,8,17,33,100,300,511,512,513 -n 128", untuned="llama3.2-3b-iq4_xs"
    ),
    "8b-tg": Case("llama3-8b-q4_k_m", "--batch 1", "-p 0 -n 128"),
    "8b-ub2048": Case("llama3-8b-q4_k_m", "--ubatch 2048 --batch 2048", "-ub 2048 -p 2048 -n 0"),
    "7b": Case("llama2-7b-q4_0", "--batch 1", "-p 0 -n 128"),
    "3b": Case("llama3.2-3b-iq4_xs", "--batch 1", "-p 0 -n 128"),
    "12b": Case("mistral-nemo-12b-q5_k_m", "--batch 1", "-p 0 -n 128"),
    "1b": Case("llama3.2-1b-q8_0", "--batch 1", "-p 0 -n 128"),
    "moe": Case("qwen3-30b-a3b-q4_k_m"),
}


def tune(case: Case, folder: Path, bundle: str | None, database: Path | None = None) -> dict[str, Any]:
    """From an empty database, or else from this one and the shipped records."""
    folder.mkdir(parents=True)
    command: list[str | Path] = [sys.executable, "-m", "tuner", "run", "--json", "--model", f"synth:{case.stand_in}"]
    command += ["--db", database] if database else ["--no-system", "--db", folder / "tuning.db"]
    command += ["-o", folder, *(["--bundle", bundle] if bundle else []), *case.tuner_flags.split()]
    started = time.monotonic()
    run = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return {**json.loads(run.stdout), "seconds": time.monotonic() - started}


def in_turn(
    builds: dict[str, tuple[Path, dict[str, str]]], stand_in: str, flags: str, rounds: int
) -> dict[str, Speeds]:
    model = resolve.resolve(f"synth:{stand_in}").file().path
    speeds: dict[str, Speeds] = {build: {} for build in builds}
    for turn in range(rounds):
        for build, (binaries, switch) in list(builds.items())[:: -1 if turn % 2 else 1]:
            command = [str(binaries / "llama-bench"), "-m", str(model), *flags.split(), "-r", "3", "-o", "json"]
            env = {**os.environ, **process.library_path([binaries]), **switch}
            for test in json.loads(
                subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True).stdout
            ):
                name = f"tg{test['n_gen']}" if test["n_gen"] else f"pp{test['n_prompt']}"
                name += f" at depth {test['n_depth']}" if test["n_depth"] else ""
                speeds[build].setdefault(name, []).append(statistics.median(test["samples_ts"]))
    return speeds


def ratio_text(own: list[float], unpatched: list[float]) -> str:
    ratios = [mine / theirs for mine, theirs in zip(own, unpatched, strict=True)]
    return f"{statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f})"


def speed_rows(title: str, speeds: dict[str, Speeds]) -> list[str]:
    def over_unpatched(build: str, test: str) -> str:
        return ratio_text(speeds[build][test], speeds["unpatched"][test]) if test in speeds.get(build, {}) else ""

    return [
        f"| {title} | {test} | {statistics.median(unpatched):,.0f} | {statistics.median(speeds['tuned'][test]):,.0f} "
        f"| {over_unpatched('tuned', test)} | {over_unpatched('empty table', test)} |"
        for test, unpatched in speeds["unpatched"].items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--unpatched", type=Path, required=True, help="the bin folder of a build of the same source")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the builds, databases and results")
    parser.add_argument("--bundle")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--untuned-rounds", type=int, default=9, help="for the model that was not tuned")
    options = parser.parse_args()

    rows = ["| Case | Test | Unpatched t/s | Tuned t/s | Tuned | Empty table |", "|---|---|--:|--:|--:|--:|"]
    runs = ["| Case | Card | Whole run | Verified trials | Logits NMSE |", "|---|---|--:|--:|--:|"]
    for name in options.cases:
        case = CASES[name]
        result = tune(case, options.out / name, options.bundle)
        tuned = Path(result["binaries"])
        builds: dict[str, tuple[Path, dict[str, str]]] = {
            "unpatched": (options.unpatched.resolve(), {}),
            "tuned": (tuned, {}),
        }
        with_empty = builds | {"empty table": (tuned, {"GGML_TUNER": "off"})}
        result["llama_bench"] = in_turn(
            with_empty if case.untuned else builds, case.stand_in, case.bench_flags, options.rounds
        )
        rows += speed_rows(name, result["llama_bench"])
        if case.untuned:
            result["deep"] = in_turn(builds, case.stand_in, "-p 0 -n 128 -d 4096", options.rounds)
            rows += speed_rows(name, result["deep"])
            result["untuned"] = in_turn(builds, case.untuned, "-p 512 -n 128", options.untuned_rounds)
            rows += speed_rows(f"{case.untuned} on the {name} build", result["untuned"])
        (options.out / f"{name}.json").write_text(json.dumps(result, indent=1))
        figures = f"{result['seconds']:.0f} s | {result['trials']['ok']:,} | {result['logits']['nmse']:.1e}"
        runs.append(f"| {name} | {result['device']} | {figures} |")
    print(*rows, "", *runs, sep="\n")


if __name__ == "__main__":
    main()
