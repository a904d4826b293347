"""How far a tuned build's predictions are from stock's, beside how far stock's own kernels are from each other.

    python benchmarks/divergence.py tuned/bin model.gguf [--text FILE] [--context 8192 --chunks 4]

The build needs `--tool llama-perplexity`. The default text is the language reference that ships with Python.
Exits with 1 if the tuned build diverges more than stock does from itself, or if no tuned kernel ran.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

UBATCH = 512


@dataclass(frozen=True)
class Arm:
    tuned: bool
    ubatch: int

    def __str__(self) -> str:
        return f"{'Tuned' if self.tuned else 'Stock'}, {self.ubatch}"


# One token, a few and many take upstream's three families of matmul kernels.
PAIRS = {
    Arm(False, 1): [Arm(True, 1), Arm(False, 8), Arm(False, UBATCH)],
    Arm(False, UBATCH): [Arm(True, UBATCH), Arm(False, 8)],
}


def perplexity(command: list[str], arm: Arm) -> str:
    env = {**os.environ, "GGML_TUNER": "on" if arm.tuned else "off", "GGML_TUNER_LOG": str(int(arm.tuned))}
    done = subprocess.run([*command, "-ub", str(arm.ubatch)], env=env, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def figure(log: str, label: str) -> tuple[float, float]:
    found = re.search(rf"^{label} *: *(-?[\d.]+) \S+ +([\d.]+)", log, re.MULTILINE)
    assert found, log[-2000:]
    return float(found[1]), float(found[2])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binaries", type=Path)
    parser.add_argument("model")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--context", type=int, default=UBATCH, help="the tokens of a chunk")
    parser.add_argument("--chunks", type=int, default=32, help="their second halves are scored")
    options = parser.parse_args()

    worst, idle = {True: 0.0, False: 0.0}, False
    print("| Build, -ub | Against | Tokens | Mean KL divergence | Same top token | Tuned problems | Of attention |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        if not (text := options.text):
            (text := Path(scratch, "text")).write_text("\n".join(topics.values()), "utf-8")
        command = [str(options.binaries.resolve() / "llama-perplexity"), "-m", options.model, "-f", str(text)]
        command += ["-c", str(options.context), "-b", str(UBATCH), "--chunks", str(options.chunks)]
        command += ["--kl-divergence-base", str(Path(scratch, "logits"))]
        for base, arms in PAIRS.items():
            chunks = re.search(r"over (\d+) chunks", perplexity(command, base))
            assert chunks
            for arm in arms:
                log = perplexity([*command, "--kl-divergence"], arm)
                (mean, error), (same, _) = figure(log, r"Mean +KLD"), figure(log, "Same top p")
                hits, tokens = log.count("tuner: hit "), int(chunks[1]) * (options.context // 2 - 1)
                worst[arm.tuned], idle = max(worst[arm.tuned], mean), idle or (arm.tuned and not hits)
                counts = f"{hits} | {len(re.findall(r'tuner: hit [^ ]+ attention', log))}"
                print(
                    f"| {arm} | {base} | {tokens:,} | {mean:.6f} ± {error:.6f} | {same:.2f}% | {counts} |", flush=True
                )
    return int(idle or worst[True] > worst[False])


if __name__ == "__main__":
    sys.exit(main())
