"""How close to its budget a real CPU campaign ends, by the clock outside it. Exits with 1 if it is over 5% late."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="+")
    shares = []
    for seconds in parser.parse_args().seconds:
        with tempfile.TemporaryDirectory() as folder:
            # With two batch sizes, the search space outlasts the budget.
            settings = {"models": ["synth:tiny", "synth:tiny-moe"], "arch": "cpu", "batch": [1, 4], "db": "tuning.db"}
            file = Path(folder, "deadline.yaml")
            file.write_text(json.dumps(settings | {"budget": f"{seconds}s"}))
            started = time.monotonic()
            ran = subprocess.run([sys.executable, "-m", "tuner", "campaign", file, "--json"], stdout=subprocess.PIPE)
            took = time.monotonic() - started
        [target] = json.loads(ran.stdout)["targets"]
        shares.append(took / seconds)
        done = [model["state"] for model in target["models"]]
        print(json.dumps({"budget": seconds, "took": round(took, 1), "models": done, "trials": target["trials"]}))
    sys.exit(max(shares) > 1.05)


if __name__ == "__main__":
    main()
