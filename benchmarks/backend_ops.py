"""Upstream's test-backend-ops, with each accepted config forced onto every case that it can serve.

tuner run --model M --tool test-backend-ops --json > result.json
python benchmarks/backend_ops.py result.json
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tuner import process

OPS = "MUL_MAT,MUL_MAT_ID,MUL_MAT_ADD,MUL_MAT_FUSION,MUL_MAT_ID_FUSION,MUL_MAT_ID_SHARED"


def main() -> int:
    result = json.loads(Path(sys.argv[1]).read_bytes())
    binaries, accepted = Path(result["binaries"]), result["accepted"]
    # GGML_TUNER_FORCE=N picks the Nth of the kernels that can serve a case, so N goes round all of an op and type.
    groups = Counter((type_name, op) for type_name, op, _ in {(p["type"], p["op"], p["kernel"]) for p in accepted})
    on_cpu = result["target"].startswith("cpu")

    def run_turn(turn: int) -> subprocess.CompletedProcess[str]:
        types = "|".join({name for (name, _), count in groups.items() if count > turn})
        command = [
            str(binaries / "test-backend-ops"),
            "-o",
            OPS,
            "-p",
            f"type(_a)?=({types}),",
            *["-b", "CPU"] * on_cpu,
        ]
        env = {**os.environ, **process.library_path([binaries]), "GGML_TUNER_FORCE": str(turn), "GGML_TUNER_LOG": "1"}
        # Several turns share the cores for the reference, so its threads must not spin.
        return subprocess.run(command, env=env | {"OMP_WAIT_POLICY": "passive"}, capture_output=True, text=True)

    dispatches: Counter[str] = Counter()
    failed = False
    with ThreadPoolExecutor(max(process.usable_cores() // 2, 1)) as pool:
        for turn, run in enumerate(pool.map(run_turn, range(max(groups.values())))):
            passed = ", ".join(re.findall(r"\d+/\d+ tests passed", run.stdout))
            print(f"turn {turn}: {passed}, exit status {run.returncode}")
            if run.returncode:
                failed = True
                print(*[line for line in run.stdout.splitlines() if "FAIL" in line][:10], run.stderr[-500:], sep="\n")
            for count, kernel in re.findall(r"^tuner: (\d+) dispatches of (.+)$", run.stderr, re.MULTILINE):
                dispatches[kernel] += int(count)

    kernels = sorted({problem["kernel"] for problem in accepted})
    for kernel in kernels:
        print(f"{dispatches[kernel]:6} dispatches of {kernel}")
    return int(failed or not all(dispatches[kernel] for kernel in kernels))


if __name__ == "__main__":
    sys.exit(main())
