"""What tracing costs on an NVIDIA GPU, and whether its times and counters are true. Exits with 1 if a target is missed.

python benchmarks/tracer.py MODEL.gguf llama.cpp/build/bin/llama-bench tuned/bin/llama-bench --out results

The overhead comes from having any of CUPTI's records on, and most of it lies between tokens, on the host. The buffers'
size and place and the clock change it by a point at most. Graphs of 96 nodes do best; one per token, or none, about
doubles it. ncu adds about a microsecond to each launch.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import pandas as pd

from profiler import formats, kernels
from tuner.support import process
from tuner.targets.backends.cuda import Cuda
from tuner.targets.backends.gpu import NO_GRAPHS

TUNER = (sys.executable, "-m", "tuner")
# Under dependent launch a kernel's span includes its wait for the one ahead, and ncu runs each kernel alone.
IN_SERIES = {"GGML_CUDA_PDL": "0"}
Check = tuple[str, str, bool]


@dataclass(frozen=True)
class LlamaBench:
    program: Path
    model: Path

    def run(self, ahead: process.Command, flags: str, env: Mapping[str, str] = {}) -> subprocess.CompletedProcess[str]:
        command = [*ahead, self.program, "-m", self.model, "-p", "0", "-o", "jsonl", *flags.split()]
        everything = {**os.environ, **process.library_path([self.program.parent]), **env}
        result = subprocess.run(command, env=everything, capture_output=True, text=True, timeout=120)
        if result.returncode:
            sys.exit(f"{process.quoted(command)} failed:\n{result.stderr[-2000:]}")
        return result

    def traced(self, file: Path, flags: str, *options: str, env: Mapping[str, str] = {}) -> tuple[float, Any]:
        result = self.run([*TUNER, "trace", "--json", "-o", file, *options, "--"], flags, env)
        return speed(result.stderr), json.loads(result.stdout)


def speed(output: str) -> float:
    line = next(line for line in output.splitlines() if "samples_ts" in line)
    return float(statistics.median(json.loads(line[line.index("{") :])["samples_ts"]))


def overhead(stock: LlamaBench, file: Path, rounds: int) -> Iterator[Check]:
    plain, traced, traces = [], [], []
    for turn in range(2 * rounds):
        if turn % 4 in (0, 3):
            plain.append(speed(stock.run([], "-n 128 -r 3").stdout))
        else:
            rate, trace = stock.traced(file, "-n 128 -r 3")
            traced.append(rate)
            traces.append(trace)
    costs = [without / within - 1 for without, within in zip(plain, traced, strict=True)]
    rates = f"{statistics.median(plain):.1f} -> {statistics.median(traced):.1f} t/s"
    cost = statistics.median(costs)
    yield "Overhead on tg128, under 3%", f"{cost:.1%} ({min(costs):.1%} to {max(costs):.1%}); {rates}", cost < 0.03
    dropped, kept = (sum(trace[name] for trace in traces) for name in ("dropped", "dispatches"))
    warnings = sorted({warning for trace in traces for warning in trace["warnings"]})
    yield "No dispatch dropped", " ".join([f"{dropped} dropped, {kept:,} kept", *warnings]), not (dropped or warnings)


def by_launch(file: Path) -> pd.DataFrame:
    """Each tool spells a template's arguments in its own way, so a launch is its function, grid and registers."""
    rows = formats.read(file).rows()
    groups = rows.groupby([rows["name"].map(kernels.function), "grid_x", "registers"])
    return groups.agg(calls=("duration_ns", "size"), ns=("duration_ns", "mean"), dram_bytes=("dram_bytes", "max"))


def truth(stock: LlamaBench, out: Path) -> Iterator[Check]:
    _, trace = stock.traced(out / "series.csv.gz", "-n 8 -r 1", "--counters", env=IN_SERIES)
    if not trace["counters"]:
        yield "Counters", " ".join(trace["warnings"]), False
        return
    largest = max(int(tensor.n_bytes) for tensor in gguf.GGUFReader(stock.model).tensors if "embd" not in tensor.name)
    moved = by_launch(Path(trace["counters"])).loc["mul_mat_vec_q"]["dram_bytes"].max()
    figure = f"{moved / largest:.3f} of them ({moved:,.0f} against {largest:,} bytes)"
    yield "DRAM bytes of the largest mmvq, within 10% of its weights", figure, abs(moved / largest - 1) <= 0.1

    ncu: list[str | Path] = [Cuda().counter_tool().program, "--clock-control", "none", "--cache-control", "none"]
    ncu += ["--csv", "--metrics", "gpu__time_duration.sum,launch__registers_per_thread", "--log-file", out / "ncu.csv"]
    stock.run([*ncu, "-k", "regex:mul_mat_vec_q|quantize_q8_1"], "-n 1 -r 1 --no-warmup", IN_SERIES | NO_GRAPHS)
    both = by_launch(out / "ncu.csv").join(by_launch(Path(trace["trace"]))["ns"].rename("traced"))
    print(both[["calls", "ns", "traced"]].rename(columns={"ns": "ncu"}).round().to_string(), end="\n\n")
    mmvq, tiny = both.loc[["mul_mat_vec_q"]], both.loc[["quantize_q8_1"]]
    longest = mmvq.iloc[int(mmvq["ns"].argmax())]
    ratio = longest["traced"] / longest["ns"]
    figure = f"{ratio:.3f} ({longest['traced'] / 1e3:.1f} against {longest['ns'] / 1e3:.1f} us)"
    yield "Time of the largest mmvq over ncu's, within 5%", figure, abs(ratio - 1) <= 0.05
    # ncu's times include the launch, which shows best on kernels that do next to nothing.
    launch = (tiny["ns"] - tiny["traced"]).median()
    ours, theirs = ((mmvq["calls"] * mmvq[column]).sum(skipna=False) for column in ("traced", "ns"))
    net = ours / (theirs - launch * mmvq["calls"].sum())
    figure = f"{net:.3f} without the {launch / 1e3:.2f} us that ncu adds to a launch; {ours / theirs:.3f} with it"
    yield "Time of a token's mmvq over ncu's, within 5%", figure, abs(net - 1) <= 0.05


def attribution(stock: Path, tuned: LlamaBench, file: Path) -> Iterator[Check]:
    tuned.traced(file, "-n 128 -r 3")
    result = subprocess.run([*TUNER, "compare", "--json", stock, file], stdout=subprocess.PIPE, timeout=120)
    file.with_name("compare.json").write_bytes(result.stdout)
    phase = json.loads(result.stdout)["phases"]["generation"]
    saved = ", ".join(f"{name} {part['saved_ns'] / 1e6:.1f}" for name, part in list(phase["categories"].items())[:4])
    figure = f"{phase['ratio']:.3f}x, mostly {phase['mostly']}; ms saved: {saved}"
    yield "`compare` attributes the gain to MMVQ", figure, phase["saved_ns"] > 0 and phase["mostly"] == kernels.MMVQ


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("stock", type=Path, help="a llama-bench")
    parser.add_argument("tuned", type=Path, help="the llama-bench that `tuner run` built for this model")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the traces")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    stock, tuned = (LlamaBench(program.resolve(), options.model) for program in (options.stock, options.tuned))
    trace, passed = options.out / "stock.csv.gz", True
    for checks in (
        overhead(stock, trace, options.rounds),
        attribution(trace, tuned, options.out / "tuned.csv.gz"),
        truth(stock, options.out),
    ):
        for target, figure, met in checks:
            print(f"{'ok    ' if met else 'MISSED'} {target}: {figure}", flush=True)
            passed &= met
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
