"""Ten times the rows cost no more than about ten times as much, in logs, databases and lists of instructions."""

import sqlite3
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
from traces import MMVQ, saved

from profiler import formats, llama_bench

pytestmark = pytest.mark.timed
# Counting allocations is slow, and with few rows the time to start would hide a growth.
WEIGHED_ROWS, TIMED_ROWS, MOST_GROWTH = 200, 2000, 13
NAME = MMVQ.name
OPS = "".join(f"MUL_MAT_VEC q4_0 m={rows} n=1 k=64: 1 x 2 us\n" for rows in (64, 128))
# What stands above the rows, a row, and what stands below.
TEXTS = {
    "ncu raw": ("ID,Kernel Name,Stream,gpu__time_duration.sum\n,,,ns\n", f'{{n}},"{NAME}",7,1500\n', ""),
    "ncu text": (
        "",
        f"{NAME} (64, 1, 1)x(32, 4, 1), Context 1, Stream 7, Device 0, CC 9.0\nDuration us 1.50\n\n",
        "",
    ),
    "ncu source": (
        '"Address","Source","# Samples","Instructions Executed","stall_long_sb"\n',
        '"0x{n:x}","FADD R{n}, R4, R5","9","1","7"\n',
        "",
    ),
    "nsys text summary": (
        "Time (%)  Total Time (ns)  Instances  Avg (ns)  StdDev (ns)  Name\n",
        "{share:.1f}  1,500  1  1,500.0  0.0  k<{n}>(int)\n",
        "",
    ),
    "rocprofv3 thread trace": ("Vaddr,Instruction,Hitcount,Latency,Stall\n", "{n},s_nop {n},1,9,7\n", ""),
    "tuner instructions": (
        "name,address,instruction,source,executed,cost,stall,reason,unit\n",
        "k,0x{n:x},s_nop {n},a.cu:{n},1,9,7,,cycles\n",
        "# end of {n} rows\n",
    ),
    "Vulkan perf logger": ("", f"Vulkan Timings:\n{OPS}Total time: 4 us.\n", ""),
    "test-backend-ops": ("", "ADD(ne={n}): 900 runs - 1.50 us/run - 8 kB/run - 5.46 GB/s\n", ""),
    "Trace Event JSON": ("[", '{{"ph": "X", "cat": "kernel", "name": "k", "ts": {n}, "dur": 0.5}},', '{{"ph": "M"}}]'),
    "llama-batched-bench": ("| PP | TG | B | S_PP t/s | S_TG t/s |\n", "| 128 | {n} | 1 | 2000.00 | 80.00 |\n", ""),
}
# The tables, and where a start and an end go.
DATABASES = {
    "nsys SQLite": (
        "CREATE TABLE StringIds AS SELECT 1 AS id, 'k' AS value;"
        "CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (demangledName, start, end, deviceId DEFAULT 0)",
        "CUPTI_ACTIVITY_KIND_KERNEL (demangledName, start, end) VALUES (1, ?, ?)",
    ),
    "rocpd": (
        "CREATE TABLE rocpd_kernel_dispatch (id); CREATE TABLE kernels (name, start, end)",
        "kernels VALUES ('k', ?, ?)",
    ),
}


def written(producer, rows):
    if producer in TEXTS:
        head, row, foot = TEXTS[producer]
        body = "".join(row.format(n=n + 1, share=100 / rows) for n in range(rows))
        return saved(f"{rows}.txt", head + body + foot.format(n=rows))
    schema, values = DATABASES[producer]
    (path := Path(f"{rows}.db")).unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(schema)
        connection.executemany(f"INSERT INTO {values}", ((2000 * n, 2000 * n + 1500) for n in range(rows)))
    return path


def read(producer, path):
    """Gives the number of rows."""
    if producer == "llama-batched-bench":
        return len(llama_bench.read(path, llama_bench.program_of(path)))
    trace = formats.read(path)
    assert trace.format == producer
    return len(trace.dispatches if trace.instructions is None else trace.instructions)


def seconds(producer, path):
    started = time.process_time()
    read(producer, path)
    return time.process_time() - started


def rows_and_peak(producer, path):
    tracemalloc.start()
    try:
        return read(producer, path), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("producer", [*TEXTS, *DATABASES])
def test_a_reader_grows_with_its_file(producer):
    small, large = written(producer, WEIGHED_ROWS), written(producer, 10 * WEIGHED_ROWS)
    read(producer, small)
    (few, little), (many, much) = rows_and_peak(producer, small), rows_and_peak(producer, large)
    assert (many, much < MOST_GROWTH * little) == (10 * few, True)
    small, large = written(producer, TIMED_ROWS), written(producer, 10 * TIMED_ROWS)
    # The machine's other work may disturb a pair.
    assert any(seconds(producer, large) < MOST_GROWTH * seconds(producer, small) for _ in range(3))
