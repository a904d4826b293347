"""A campaign over three stand-ins, killed in its search and resumed. Exits with 1 on any fault.

It starts with a night's budget, so that no model is left for lack of time, and is resumed with --budget in all.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from campaign_kills import strays, trials

_MODELS = ["synth:llama2-7b-q4_0", "synth:llama3.2-3b-iq4_xs", "synth:llama3.2-1b-q8_0"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--budget", type=int, default=265, help="seconds")
    parser.add_argument("--kill-after", type=int, default=100, help="trials")
    parser.add_argument("--models", nargs="+", default=_MODELS)
    arguments = parser.parse_args()
    (folder := arguments.out.resolve()).mkdir(parents=True)
    bundle = arguments.bundle and str(arguments.bundle.resolve())
    settings = {"models": arguments.models, "batch": 1, "bundle": bundle, "db": "tuning.db", "output": "."}
    tuner = [sys.executable, "-m", "tuner"]
    command = [*tuner, "campaign", "three.yaml", "--json"]

    started = time.monotonic()
    (folder / "three.yaml").write_text(json.dumps(settings | {"budget": "8h"}))
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as child:
        while len(trials(folder / "tuning.db")) < arguments.kill_after:
            if child.poll() is not None:
                sys.exit("The campaign ended before it could be killed.")
            time.sleep(0.5)
        child.kill()
    took = time.monotonic() - started
    left_over, before = strays(folder), trials(folder / "tuning.db")
    subprocess.run([*tuner, "status", folder], stdout=sys.stderr, check=True)

    started = time.monotonic()
    (folder / "three.yaml").write_text(json.dumps(settings | {"budget": f"{arguments.budget}s"}))
    ran = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE)
    took += time.monotonic() - started
    if not ran.stdout:
        sys.exit("The resumed campaign failed.")
    after, status = trials(folder / "tuning.db"), json.loads(ran.stdout)
    [target] = status["targets"]
    result = {
        "device": target["device"],
        "budget": arguments.budget,
        "took": round(took, 1),
        "trials_at_the_kill": len(before),
        "trials": target["trials"],
        "repeated_or_lost": sum(after.get(key) != row for key, row in before.items()),
        "stray_processes": left_over + strays(folder),
        "models": {m["model"]: m["run"]["end_to_end"] if m["run"] else m["reason"] for m in target["models"]},
        "notes": status["notes"],
        "report": status["report"],
    }
    print(json.dumps(result, indent=2))
    sys.exit(bool(ran.returncode or result["repeated_or_lost"] or result["stray_processes"]))


if __name__ == "__main__":
    main()
