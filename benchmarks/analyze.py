"""What `tuner analyze` costs on a trace of five million dispatches, and on a fifth of it. Linux only.

    python benchmarks/analyze.py [--format rocprofv3] [--dispatches N]

Exits with 1 if the totals are wrong, the cost is above 30 s or 1.5 GB, or it grows faster than the trace.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MAX_SECONDS, MAX_BYTES, MAX_GROWTH = 30, 1.5e9, 1.25
_ROWS_AT_ONCE = 100_000
# As long as the names that a demangler gives llama.cpp's kernels: their length is most of the file.
_ARGUMENTS = (
    "(void const*, void const*, int const*, float*" + ", HIP_vector_type<unsigned int, 3u>, unsigned int" * 4 + ")"
)
_MATMUL = ["quantize_q8_1", "mul_mat_vec_q<(ggml_type)12, 1, false, false>"]
_LAYER = ["rms_norm_f32<1024>", *_MATMUL, "rope_norm<true>", "flash_attn_ext_vec<128, 1>", *_MATMUL * 3]
_FORMATS = {
    "tuner": (
        "# tuner-trace 1 {}\nkind,name,start_ns,end_ns,grid_x,grid_y,grid_z,block_x,block_y,block_z,registers,"
        "shared_bytes,scratch_bytes,device,stream\n",
        'kernel,"{1}",{2},{3},{4},1,1,32,4,1,40,384,0,0,13\n',
    ),
    "rocprofv3": (
        "Kind,Agent_Id,Queue_Id,Stream_Id,Thread_Id,Dispatch_Id,Kernel_Id,Kernel_Name,Correlation_Id,Start_Timestamp,"
        "End_Timestamp,LDS_Block_Size,Scratch_Size,VGPR_Count,Accum_VGPR_Count,SGPR_Count,Workgroup_Size_X,"
        "Workgroup_Size_Y,Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z\n",
        '"KERNEL_DISPATCH","Agent 4",1,1,834304,{0},10,"{1}",{0},{2},{3},512,0,40,0,128,32,4,1,{4},4,1\n',
    ),
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def write(path: Path, dispatches: int, producer: str) -> int:
    """Returns the sum of the durations."""
    (header, row), random = _FORMATS[producer], np.random.default_rng(0)
    names, now, total = [f"void {name}{_ARGUMENTS}" for name in _LAYER], 1_550_151_853_029_637, 0
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.write(header)
        for first in range(0, dispatches, _ROWS_AT_ONCE):
            durations = random.integers(1000, 30_000, min(_ROWS_AT_ONCE, dispatches - first))
            ends = now + np.cumsum(durations + 500)
            times = enumerate(zip((ends - durations).tolist(), ends.tolist(), strict=True), first)
            file.write("".join(row.format(n, names[n % len(names)], *span, 1024 + n % 32 * 32) for n, span in times))
            now, total = int(ends[-1]), total + int(durations.sum())
        if producer == "tuner":
            file.write(f"# end {json.dumps({'dispatches': dispatches, 'dropped': 0})}\n")
    return total


def measure(dispatches: int, producer: str) -> Cost:
    if sys.platform != "linux":
        sys.exit("This benchmark needs Linux.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.csv.gz")
        total = write(path, dispatches, producer)
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        started = time.monotonic()
        child = subprocess.Popen([sys.executable, "-m", "tuner", "analyze", "--json", path], stdout=subprocess.PIPE)
        assert child.stdout
        result = json.load(child.stdout)
        used = os.wait4(child.pid, 0)[2]
        cost = Cost(time.monotonic() - started, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
    if (result["dispatches"], result["total_ns"]) != (dispatches, total):
        sys.exit(f"Wrong totals: {result['dispatches']} and {result['total_ns']}, for {dispatches} and {total}.")
    print(f"{dispatches:,} rows: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, {cost.peak_bytes / 1e9:.2f} GB")
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=_FORMATS, default="tuner")
    parser.add_argument("--dispatches", type=int, default=5_000_000)
    options = parser.parse_args()
    start, small, large = (measure(max(options.dispatches // part, 1), options.format) for part in (10_000, 5, 1))
    growth = (large.cpu_seconds - start.cpu_seconds) / (small.cpu_seconds - start.cpu_seconds) / 5
    print(f"Apart from starting up, a dispatch of the largest trace costs {growth:.2f} times the CPU of the smaller's.")
    sys.exit(large.seconds > MAX_SECONDS or large.peak_bytes > MAX_BYTES or growth > MAX_GROWTH)


if __name__ == "__main__":
    main()
