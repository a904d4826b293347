"""Whether `tuner analyze` gives every step of a known run its phase, with one slot and with four.

    python benchmarks/phases.py llama.cpp/build/bin/llama-batched-bench --out results [STAND_IN ...]

Exits with 1 if a step is missing, or has another phase or size.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from tuner.llamacpp.model import resolve

STAND_INS = "qwen3.5-9b-q4_k_m", "qwen3.6-35b-a3b-q4_k_m", "gemma4-26b-a4b-q4_k_m", "gpt-oss-20b-mxfp4"
_PROMPT_TOKENS, _NEW_TOKENS, _SLOTS = 100, 24, (1, 4)
# llama-batched-bench begins with one such prompt.
_WARMING_TOKENS = 16


def tuner(*words: object) -> Any:
    command = [sys.executable, "-m", "tuner", str(words[0]), "--json", *map(str, words[1:])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def steps(program: Path, stand_in: str, trace: Path) -> dict[tuple[str, int], float]:
    """By phase and tokens. A step passes as many layers as the one that warms the device."""
    model, slots = resolve.resolve(f"synth:{stand_in}").file().path, ",".join(map(str, _SLOTS))
    lengths = "-npp", _PROMPT_TOKENS, "-ntg", _NEW_TOKENS, "-npl", slots, "-c", 2048
    tuner("trace", "-o", trace, "--", program, "-m", model, *lengths)
    phases = tuner("analyze", trace)["phases"]
    layers = {
        (name, one["tokens"]): one["layers"] for name, phase in phases.items() for one in phase.get("batches", ())
    }
    return {
        key: count / layers.get(("prompt", _WARMING_TOKENS), 1) for key, count in layers.items() if key[0] != "setup"
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("stand_ins", nargs="*", default=STAND_INS)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the traces")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    wanted = {("prompt", tokens): 1 for tokens in (_WARMING_TOKENS, *(slots * _PROMPT_TOKENS for slots in _SLOTS))}
    wanted |= {("generation", slots): _NEW_TOKENS for slots in _SLOTS}
    wrong = False
    for name in options.stand_ins:
        found = steps(options.program, name, options.out / f"{name}.csv.gz")
        print(f"{name}: {'right' if found == wanted else f'WRONG: {found}'}", flush=True)
        wrong |= found != wanted
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
