"""The formats that are not one CSV table."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from traces import UPLOAD, generation, prompt, saved, trace

from profiler import sqlite
from tuner.commands import analyze
from tuner.support.errors import InputError

VECTOR, MATRIX = "void mul_mat_vec_q<(ggml_type)2, 1>(void const*)", "void mul_mat_q<(ggml_type)2, 64>(char const*)"
# Each holds an MMVQ of 1,500 ns and an MMQ of 20,000 ns.
TOTALS = {"MMQ": (1, 20_000), "MMVQ": (1, 1500)}
EVENTS = [
    {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 9, "tid": 9, "ts": 1, "dur": 900},
    {"ph": "X", "cat": "kernel", "name": VECTOR, "pid": 0, "tid": 7, "ts": 2, "dur": 1.5, "args": {"grid": [64, 1, 1]}},
    {"ph": "B", "cat": "kernel", "name": MATRIX, "pid": 0, "tid": 7, "ts": 10},
    {"ph": "E", "pid": 0, "tid": 7, "ts": 30},
]
TEXTS = {
    "nsys text summary": f"""\
 ** CUDA API Summary (cuda_api_sum):

 Time (%)  Total Time (ns)  Num Calls  Avg (ns)  StdDev (ns)  Name
 --------  ---------------  ---------  --------  -----------  ----------
    100.0           70,000          2  35,000.0          1.5  cudaMalloc

 ** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):

 Time (%)  Total Time (ns)  Instances  Avg (ns)  StdDev (ns)        Name
 --------  ---------------  ---------  --------  -----------  ----------------
     93.0           20,000          1  20,000.0          0.0  {MATRIX}
      7.0            1,500          1   1,500.0          0.0  {VECTOR[:40]}…

 ** CUDA GPU MemOps Summary (by Time) (cuda_gpu_mem_time_sum):

 Time (%)  Total Time (ns)  Count  Operation
 --------  ---------------  -----  -------------
    100.0            9,000      1  [CUDA memset]
""",
    "ncu raw": f"""\
"ID","Process ID","Kernel Name","Block Size","Grid Size","CC","dram__bytes_read.sum","gpu__time_duration.sum"
"","","","","","","Kbyte","us"
"0","7","{VECTOR}","(32, 4, 1)","(64, 1, 1)","9.0","2.33","1.50"
"1","7","{MATRIX}","(32, 8, 1)","(128, 1, 1)","9.0","n/a","20"
""",
    "ncu text": f"""\
[7] llama-bench@127.0.0.1
  {VECTOR} (64, 1, 1)x(32, 4, 1), Context 1, Stream 7, Device 0, CC 9.0
  Metric Name                    Metric Unit Metric Value
  ------------------------------ ----------- ------------
  device__attribute_display_name              NVIDIA H100
  gpu__time_duration.sum                  us         1.50

  {MATRIX} (128, 1, 1)x(32, 8, 1), Context 1, Stream 7, Device 0, CC 9.0
  Metric Name                    Metric Unit Metric Value
  ------------------------------ ----------- ------------
  device__attribute_display_name              NVIDIA H100
  gpu__time_duration.sum                  ns       20,000

""",
    "Vulkan perf logger": """\
----------------
Vulkan Timings:
MUL_MAT q4_0 m=64 n=512 k=64: 1 x 20 us = 20 us (209.7 GFLOPS/s)
MUL_MAT_ADD MUL_MAT_VEC q4_0 m=128 n=1 k=64: 1 x 1.5 us
Total time: 21.5 us.
""",
    "test-backend-ops": """\
Backend 1/1: CUDA0
  Device description: NVIDIA H100

  MUL_MAT(type_a=q4_0,type_b=f32,m=64,n=1,k=64): ggml_backend_cuda_graph_compute: CUDA graph warmup complete
    9000 runs -     1.50 us/run -   8.19 kFLOP/run - \x1b[1;34m  5.46 GFLOPS\x1b[0m
  MUL_MAT(type_a=tq1_0,type_b=f32,m=64,n=1,k=64): not supported
  MUL_MAT(type_a=q4_0,type_b=f32,m=64,n=512,k=64):   700 runs -    20.00 us/run -   4.19 MFLOP/run - 209.72 GFLOPS
  Backend CUDA0: OK
1/1 backends passed
""",
    "Trace Event JSON": json.dumps({"schemaVersion": 1, "traceEvents": EVENTS}, indent=2) + "\n",
}
RESAVED = {
    "as it is": str,
    "PowerShell, in gzip": lambda content: gzip.compress(content.replace("\n", "\r\n").encode("utf-16")),
    "among other lines": "[0.1] ggml_cuda_init: found 1 device\n```\n{}```\n".format,
}


def analysed(content):
    return analyze.analyze(content if isinstance(content, Path) else saved("profile", content), analyze.Known())


def totals(result):
    return {name: (part["dispatches"], part["total_ns"]) for name, part in result["categories"].items()}


@pytest.mark.parametrize("resave", RESAVED)
@pytest.mark.parametrize("producer", TEXTS)
def test_every_format_gives_the_same_totals_however_it_was_saved(producer, resave):
    result = analysed(RESAVED[resave](TEXTS[producer]))
    assert (result["format"], totals(result)) == (producer, TOTALS)


@pytest.mark.parametrize(
    ("producer", "ahead_of"),
    [
        ("nsys text summary", "      7.0"),
        ("nsys text summary", "00          1   1,5"),
        ("ncu raw", '0"\n'),
        ("ncu text", "  gpu__time_duration.sum                  ns"),
        ("ncu text", ",000"),
        ("ncu text", "(128, 1, 1)"),
        ("Vulkan perf logger", "MUL_MAT_ADD"),
        ("Vulkan perf logger", "5 us.\n"),
        ("test-backend-ops", "0.00 us/run"),
        ("test-backend-ops", "n=512"),
        ("test-backend-ops", "  MUL_MAT(type_a=tq1_0"),
        ("Trace Event JSON", "\n  ]"),
    ],
)
def test_a_cut_file_is_an_error(producer, ahead_of):
    with pytest.raises(InputError, match=r"profile, line \d+.*cut short"):
        analysed(TEXTS[producer][: TEXTS[producer].rindex(ahead_of)])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXTS["nsys text summary"] * 2, "second summary"),
        (TEXTS["ncu raw"].replace('"","","","","","","Kbyte","us"\n', ""), "row of units"),
        (TEXTS["Vulkan perf logger"].replace("= 20 us", "= 2 us"), "take 3.5 us, not this total"),
        ('"backend_name","op_name","op_params"\n"CUDA0","ADD","type=f32"\n', "has no times"),
        (json.dumps({"traceEvents": EVENTS[:1]}), "holds no kernels.* cpu_op"),
        (json.dumps(EVENTS[:3]), "event 3 begins and never ends"),
        (json.dumps([EVENTS[1] | {"dur": "soon"}]), "event 1: dur is wrong"),
        (json.dumps(EVENTS) * 2, "outside the trace"),
        ("| model | test | t/s |\n", "llama-bench's results, two of which"),
        (b"NVIDIA Tegra Profiler Report\0", "nsys export --type sqlite"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_file_is_refused_with_the_cause(content, cause):
    with pytest.raises(InputError, match=f"profile.*{cause}"):
        analysed(content)


def test_the_raw_page_has_the_counters_and_the_device():
    launch = analysed(TEXTS["ncu raw"])["launches"][1]
    assert (launch["dram_bytes"], launch["grid"]) == (2330, [64, 1, 1])
    assert [analysed(TEXTS["ncu text"])[name] for name in ("device", "arch")] == ["NVIDIA H100", "sm_90"]


def test_a_list_of_cases_has_no_bottlenecks():
    result = analysed(TEXTS["test-backend-ops"])
    assert (result["device"], result["bottlenecks"]) == ("NVIDIA H100", [])


def vulkan_graph(tokens, outputs, times=1):
    ops = {
        f"MUL_MAT_VEC q4_K m=512 n={tokens} k=512": 8,
        f"MUL_MAT_ID_VEC q4_K m=256 n=8 k=512 n_expert=64 batch={tokens}": 4,
        f"MUL_MAT_VEC q6_K m=4096 n={outputs} k=512": 1,
        f"RMS_NORM_MUL RMS_NORM(512,{tokens},1,1)": 3,
        "RMS_NORM_MUL_ROPE RMS_NORM(128,4,1,1)": 2,
        "FLASH_ATTN_EXT dst(128,4,1,1),  q(128,1,4,1)": 1,
        "GATED_DELTA_NET": 1,
        "TOPK_MOE_EARLY_SOFTMAX_NORM SOFT_MAX": 2,
        "MULTI_ADD ADD": 2,
        "CONT": 1,
    }
    lines = [f"{name}: {calls * times} x 10 us = {10 * calls * times} us" for name, calls in ops.items()]
    return "\n".join(["Vulkan Timings:", *lines, f"Total time: {10 * times * sum(ops.values())} us.", ""])


def test_vulkans_graphs_have_phases_and_its_ops_categories():
    result = analysed(vulkan_graph(4, 1) + vulkan_graph(4, 4) * 2 + vulkan_graph(1, 1) + vulkan_graph(8, 1, times=5))
    steps = {name: [(b["tokens"], b["layers"]) for b in phase["batches"]] for name, phase in result["phases"].items()}
    assert steps == {"prompt": [(4, 1)], "generation": [(4, 2), (1, 1)], "unknown": []}
    assert {name: part["dispatches"] for name, part in result["phases"]["prompt"]["categories"].items()} == {
        **{"MMVQ": 13, "norm": 3, "RoPE": 2, "attention": 1, "recurrent": 1, "MoE": 2, "element-wise": 2, "copy": 1}
    }
    actions = {found["subject"]: found["action"] for found in result["bottlenecks"]}
    assert actions["MMVQ in generation"] == "tuner run --backend vulkan --model MODEL.gguf --batch 1,4"
    assert not any("tries to fuse" in found["advice"] for found in result["bottlenecks"])


def test_our_own_timeline_reads_back_as_it_was():
    first = analyze.analyze(
        trace("a.csv", [UPLOAD, *prompt(2), *generation(3)]), analyze.Known(), events=Path("a.json")
    )
    second = analysed(Path("a.json"))
    assert (second["phases"], second["span_ns"]) == (first["phases"], first["span_ns"])


def test_events_keep_their_nanoseconds_and_rocprofs_arguments():
    event = '{{"ph": "X", "cat": "kernel", "name": "k", "ts": 1700000000000000.{:03}, "dur": 0.001}}'.format
    assert analysed(f"[{event(1)}, {event(9)}]")["span_ns"] == 9
    arguments = {"KernelName": VECTOR, "grd": "8192", "wgr": "128", "BeginNs": "1000", "EndNs": "2500"}
    [launch] = analysed(json.dumps([{"ph": "X", "name": VECTOR, "ts": "1", "dur": "1", "args": arguments}]))["launches"]
    assert (launch["total_ns"], launch["grid"]) == (1500, [64, 1, 1])


def database(**tables):
    path = Path("profile #1.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        for name, (columns, *rows) in tables.items():
            connection.execute(f"CREATE TABLE {name} ({columns})")
            connection.executemany(f"INSERT INTO {name} VALUES ({','.join('?' * len(columns.split(',')))})", rows)
    return path


NSYS = {
    "StringIds": ["id, value", (1, VECTOR), (2, MATRIX)],
    "CUPTI_ACTIVITY_KIND_KERNEL": [
        "start, end, deviceId, demangledName, gridX, blockX, staticSharedMemory, dynamicSharedMemory",
        (1000, 2500, 1, 1, 64, 128, 16, 32),
        (3000, 23_000, 1, 2, 128, 256, 0, 0),
    ],
    "TARGET_INFO_GPU": ["id, name, smCount, computeMajor, computeMinor", (0, "T4", 40, 7, 5), (1, "H100", 132, 9, 0)],
}
ROCPD = {
    "rocpd_kernel_dispatch": ["id"],
    "kernels": [
        "name, start, end, agent_abs_index, grid_x, workgroup_x, lds_size",
        (VECTOR, 8819330200067001, 8819330200068501, 1, 8192, 128, 48),
        (MATRIX, 8819330200069001, 8819330200089001, 1, 32768, 256, 0),
    ],
    "rocpd_info_agent": ["absolute_index, name, product_name", (0, "EPYC", "EPYC"), (1, "gfx1201", "R9700")],
}


@pytest.mark.parametrize(("tables", "device"), [(NSYS, ["H100", "sm_90"]), (ROCPD, ["R9700", "gfx1201"])])
def test_a_database_gives_its_launches_and_device_and_stays_as_it_is(tables, device, monkeypatch):
    monkeypatch.setattr(sqlite, "_ROWS_AT_ONCE", 1)
    path = database(**tables)
    content, result = path.read_bytes(), analysed(path)
    assert (totals(result), result["span_ns"], [result["device"], result["arch"]]) == (TOTALS, 22_000, device)
    assert (result["launches"][1]["grid"], result["launches"][1]["shared_bytes"]) == ([64, 1, 1], 48)
    assert (path.read_bytes(), list(Path().iterdir())) == (content, [path])


def test_nsys_has_its_copies_and_says_that_it_lacks_the_kernels_of_graphs():
    copies, graphs = ["start, end, deviceId, copyKind", (0, 900, 1, 1)], ["start, end", (30_000, 90_000)]
    result = analysed(database(**NSYS, CUPTI_ACTIVITY_KIND_MEMCPY=copies, CUPTI_ACTIVITY_KIND_GRAPH_TRACE=graphs))
    assert totals(result) == TOTALS | {"copy": (1, 900)}
    assert "--cuda-graph-trace=node" in result["warnings"][0]


def test_times_under_counters_make_no_timeline():
    result = analysed(database(**ROCPD, rocpd_pmc_event=["id", (1,)]))
    assert (totals(result), result["busy_ns"]) == (TOTALS, None)


@pytest.mark.parametrize("lost", [1, 4096, 6000])
def test_a_cut_database_is_an_error(lost):
    with pytest.raises(InputError, match="cut, corrupt or packed database"):
        analysed(database(**NSYS).read_bytes()[:-lost])


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"trials": ["id"]}, "of no known profiler"),
        ({"StringIds": ["id, value"]}, "nsys has traced none"),
        (NSYS | {"StringIds": NSYS["StringIds"][:2]}, "row 2: this dispatch has no name"),
        (ROCPD | {"kernels": ["name, start"]}, "no column end in kernels"),
        (ROCPD | {"kernels": ["name, start, end", ("k", 1, "soon")]}, "row 1: end in kernels is not a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_database_is_refused_with_the_cause(tables, cause):
    with pytest.raises(InputError, match=cause):
        analysed(database(**tables))
