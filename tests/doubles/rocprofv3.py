"""Stands in for rocprofv3 over the double of the runtime. A kernel fetches a KiB for each of its blocks."""

import csv
import os
import subprocess
import sys
from pathlib import Path

options, command = sys.argv[1 : sys.argv.index("--")], sys.argv[sys.argv.index("--") + 1 :]
folder = Path(options[options.index("--output-directory") + 1], "host")
folder.mkdir()
(log := folder / "launches").touch()
status = subprocess.run(command, env={**os.environ, "DOUBLE_LAUNCHES": str(log)}).returncode

counters = options[1 : options.index("--output-format")] if options[0] == "--pmc" else []
titles = ["Dispatch_Id", "Agent_Id", "Queue_Id", "Kernel_Name", "Grid_Size", "Workgroup_Size"]
titles += ["Start_Timestamp", "End_Timestamp", *["Counter_Name", "Counter_Value"] * bool(counters)]
rows, now = [titles], 10**15
for number, line in enumerate(log.read_text().splitlines()):
    name, blocks, threads, nanoseconds = line.split()
    row = [number, "Agent 1", 1, f"{name}.kd", int(blocks) * int(threads), threads, now, now := now + int(nanoseconds)]
    values = {"FETCH_SIZE": int(blocks), "OccupancyPercent": 50, "L2CacheHit": 25, "MemUnitStalled": 10}
    rows += [[*row, name, values[name] * ("DOUBLE_ZEROS" not in os.environ)] for name in counters] or [row]
with (folder / f"1_{'counter_collection' if counters else 'kernel_trace'}.csv").open("w", newline="") as file:
    csv.writer(file).writerows(rows)
sys.exit(status)
