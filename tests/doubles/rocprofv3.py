"""Stands in for rocprofv3 over the double of the runtime. A kernel fetches a KiB for each of its blocks.

Each generation has the counters of rocprofiler-sdk's counter_defs.yaml, with the faults that its releases have.
"""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

options, command = sys.argv[1 : sys.argv.index("--")], sys.argv[sys.argv.index("--") + 1 :]
folder = Path(options[options.index("--output-directory") + 1], "host")
folder.mkdir()
(log := folder / "launches").touch()
status = subprocess.run(command, env={**os.environ, "DOUBLE_LAUNCHES": str(log)}).returncode

if options[0] == "--att":
    # As without the decoder, or with a last launch that misses the traced compute unit.
    names = dict.fromkeys(line.split()[0] for line in log.read_text().splitlines() if "DOUBLE_ZEROS" not in os.environ)
    for number, name in enumerate([*names, None] if names else []):
        (viewer := folder / f"ui_output_agent_1_dispatch_{number}").mkdir()
        (viewer / "code.json").write_text("{}")
        code = f'1,8,"; {name}",0,0,0,0,""\n1,8,"v_nop",4,40,0,0,"a.cu:1"\n1,12,"s_barrier",4,160,150,0,"a.cu:2"\n'
        header = "CodeObj,Vaddr,Instruction,Hitcount,Latency,Stall,Idle,Source\n"
        (folder / f"stats_{viewer.name}.csv").write_text(header + code * bool(name))
    sys.exit(status)

arch = os.environ.get("DOUBLE_GPUS", ",gfx942").split(",")[1]
counters = options[1 : options.index("--output-format")] if options[0] == "--pmc" else []
titles = ["Dispatch_Id", "Agent_Id", "Queue_Id", "Kernel_Name", "Grid_Size", "Workgroup_Size"]
titles += ["Start_Timestamp", "End_Timestamp", *["Counter_Name", "Counter_Value"] * bool(counters)]
rows, now = [titles], 10**15
for number, line in enumerate(log.read_text().splitlines()):
    name, blocks, threads, nanoseconds = line.split()
    row = [number, "Agent 1", 1, f"{name}.kd", int(blocks) * int(threads), threads, now, now := now + int(nanoseconds)]
    values = {"FETCH_SIZE": int(blocks), "OccupancyPercent": 50, "L2CacheHit": 25, "MemUnitStalled": 10}
    if re.match(r"gfx1\d{3}", arch):
        values |= {"GL2C_HIT_sum": 1, "GL2C_MISS_sum": 3}
        del values["MemUnitStalled"]
    if arch.startswith("gfx12"):
        requests = {"": 4 * int(blocks) + 1, "_32B": 0, "_64B": 0, "_128B": 2}
        values |= {f"GL2C_EA_RDREQ{size}_sum": count for size, count in requests.items()} | {"FETCH_SIZE": 0.25}
    if arch == "gfx1200":
        values["OccupancyPercent"] = 0
    rows += [[*row, name, values[name] * ("DOUBLE_ZEROS" not in os.environ)] for name in counters] or [row]
with (folder / f"1_{'counter_collection' if counters else 'kernel_trace'}.csv").open("w", newline="") as file:
    csv.writer(file).writerows(rows)
sys.exit(status)
