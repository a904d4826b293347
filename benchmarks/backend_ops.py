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
from pathlib import Path

from tuner import process

OPS = "MUL_MAT,MUL_MAT_ID,MUL_MAT_ADD,MUL_MAT_FUSION,MUL_MAT_ID_FUSION,MUL_MAT_ID_SHARED"


def main() -> int:
    result = json.loads(Path(sys.argv[1]).read_bytes())
    binaries, accepted = Path(result["binaries"]), result["accepted"]
    # GGML_TUNER_FORCE=N picks the Nth of the kernels that can serve a case, so N goes round all of an op and type.
    groups = Counter((type_name, op) for type_name, op, _ in {(p["type"], p["op"], p["kernel"]) for p in accepted})
    on_cpu = result["target"].startswith("cpu")
    dispatches: Counter[str] = Counter()
    failed = False
    for turn in range(max(groups.values())):
        types = "|".join({name for (name, _), count in groups.items() if count > turn})
        command = [binaries / "test-backend-ops", "-o", OPS, "-p", f"type(_a)?=({types}),"]
        command += ["-b", "CPU"] if on_cpu else ["-j", str(max(process.usable_cores() // 2, 1))]
        env = {**os.environ, **process.library_path([binaries]), "GGML_TUNER_FORCE": str(turn), "GGML_TUNER_LOG": "1"}
        run = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
        passed = ", ".join(re.findall(r"\d+/\d+ tests passed", run.stdout))
        print(f"turn {turn} ({types}): {passed}, exit status {run.returncode}")
        print(*(line for line in run.stdout.splitlines() if "FAIL" in line), sep="\n", end="")
        failed |= run.returncode != 0
        for count, kernel in re.findall(r"^tuner: (\d+) dispatches of (.+)$", run.stderr, re.MULTILINE):
            dispatches[kernel] += int(count)

    for problem in accepted:
        print(f"{dispatches[problem['kernel']]:6} dispatches of {problem['kernel']}")
    return int(failed or not all(dispatches[problem["kernel"]] for problem in accepted))


if __name__ == "__main__":
    sys.exit(main())
