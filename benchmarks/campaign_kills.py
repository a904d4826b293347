"""Kills a real CPU campaign at random moments, lets it finish, and checks what is left. Exits with 1 on any fault."""

import argparse
import json
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

_GRACE_SECONDS = 2
_Trials = dict[tuple[str, str, str], tuple[object, ...]]


def trials(database: Path) -> _Trials:
    """A trial that ran again would have another time."""
    if not database.exists():
        return {}
    with closing(sqlite3.connect(database)) as sql:
        if (verdict := sql.execute("PRAGMA integrity_check").fetchone()[0]) != "ok":
            sys.exit(f"The database is damaged: {verdict}")
        if not sql.execute("SELECT 1 FROM sqlite_master WHERE name = 'trials'").fetchone():
            return {}
        rows = sql.execute("SELECT problem, solver, config, outcome, time_us, stock_us FROM trials")
        return {row[:3]: row[3:] for row in rows}


def strays(folder: Path) -> list[str]:
    """Every process of the campaign's inherits its folder, whoever its parent is by now."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while True:
        found = [p.info["name"] for p in psutil.process_iter(["name", "cwd"]) if p.info["cwd"] == str(folder)]
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=40, help="for each problem")
    parser.add_argument("--longest", type=float, default=10, help="the most seconds before a kill")
    parser.add_argument("--models", nargs="+", default=["synth:tiny", "synth:tiny-moe"])
    parser.add_argument("--min-gain", type=float, default=5, help="a gain that none reaches shortens the checks")
    arguments = parser.parse_args()
    moments = random.Random(arguments.seed)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        settings = {"models": arguments.models, "arch": "cpu", "batch": 1, "trials": arguments.trials}
        (folder / "kills.yaml").write_text(json.dumps(settings | {"min_gain": arguments.min_gain}))
        command = [sys.executable, "-m", "tuner", "campaign", "kills.yaml", "--db", "tuning.db", "--json"]
        seen: _Trials = {}
        kills: list[dict[str, object]] = []
        left_over, changed = [], set()
        while True:
            with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
                child = subprocess.Popen(command, cwd=folder, stdout=out, stderr=err)
            with suppress(subprocess.TimeoutExpired):
                child.wait(moments.uniform(0, arguments.longest) if len(kills) < arguments.kills else None)
            if killed := child.returncode is None:
                child.kill()
                child.wait()
            left_over += strays(folder)
            now = trials(folder / "tuning.db")
            changed |= {key for key, row in seen.items() if now.get(key) != row}
            seen = now
            if not killed:
                break
            kills.append({"trials": len(seen), "after": ["", *(folder / "err").read_text().splitlines()][-1]})
        if child.returncode:
            sys.exit(f"The last run failed:\n{(folder / 'err').read_text()}")
        [target] = json.loads((folder / "out").read_text())["targets"]

    result = {
        "kills": kills,
        "trials": target["trials"],
        "trials_by_problem": [problem["trials"] for problem in target["problems"]],
        "repeated_or_lost": len(changed),
        "stray_processes": left_over,
    }
    print(json.dumps(result, indent=2))
    if len(kills) < arguments.kills:
        sys.exit(f"The campaign finished after only {len(kills)} kills. Give a lower --longest, or more --trials.")
    sys.exit(bool(changed or left_over))


if __name__ == "__main__":
    main()
