import csv
import gzip
import io
import re
from pathlib import Path

import pytest
from traces import SHARED, Kernel, generation, needs_samples, saved, text

from profiler import files, source, table
from tuner.commands import analyze
from tuner.support.errors import InputError

VECTOR, MATRIX = "void mul_mat_vec_q<(ggml_type)2, 1>(void const*)", "void mul_mat_q<(ggml_type)2, 64>(char const*)"
# Each holds an MMVQ of 1,500 ns on 64 blocks and an MMQ of 20,000 ns.
FORMATS = {
    "rocprof v1": f"""\
"Index","KernelName","gpu-id","grd","wgr","lds","scr","arch_vgpr","BeginNs","EndNs"
0,"mul_mat_vec_q.kd",2,8192,128,0,0,32,769537350099688,769537350101188
1,"<barrier packet>",2,0,0,0,0,0,769537350101188,769537350101288
2,"{MATRIX} [clone .kd]",2,32768,256,0,0,128,769537350102000,769537350122000
""",
    "rocprofv3": f"""\
Kind,Agent_Id,Queue_Id,Kernel_Name,Start_Timestamp,End_Timestamp,Workgroup_Size_X,Workgroup_Size_Y,Grid_Size_X,Grid_Size_Y
KERNEL_DISPATCH,Agent 1,2,"{MATRIX}",8819330200067564,8819330200087564,32,8,4096,8
KERNEL_DISPATCH,Agent 1,1,"{VECTOR}",8819330200067001,8819330200068501,32,4,2048,4
""",
    "rocprof stats": f"""\
"Name","Calls","TotalDurationNs","AverageNs","Percentage"
"{MATRIX}",1,20000,20000,93.02
"{VECTOR}",1,1500,1500,6.98
""",
    "rocprof counters": f"""\
Dispatch_Id,Grid_Size,Kernel_Name,Workgroup_Size,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp
1,8192,"{VECTOR}",128,FETCH_SIZE,1.5,1000,2500
1,8192,"{VECTOR}",128,SQ_WAVES,256.0,1000,2500
2,32768,"{MATRIX}",256,FETCH_SIZE,10.25,3000,23000
""",
    "nsys": """\
Start (ns),Duration (us),GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,StcSMem (MB),DymSMem (MB),Device,Strm,Name
136251322,1.5,64,1,1,32,4,1,32,0.000,0.000,H100 (0),13,"void mul_mat_vec_q<(ggml_type)2, (int)1>(const void *)"
136261322,20,128,1,1,32,8,1,None,None,None,H100 (0),13,"void mul_mat_q<(ggml_type)2, (int)64>(const char *)"
""",
    "nsys summary": f"""\
Time (%),Total Time (ns),Instances,Avg (ns),StdDev (ns),Name
93.0,20000,1,20000.0,0.0,"{MATRIX}"
7.0,1500,1,1500.0,0.0,"{VECTOR}"
""",
    "ncu": f"""\
"ID","Kernel Name","Block Size","Grid Size","CC","Metric Name","Metric Unit","Metric Value"
"0","{VECTOR}","(32, 4, 1)","(64, 1, 1)","9.0","gpu__time_duration.sum","us","1.50"
"0","{VECTOR}","(32, 4, 1)","(64, 1, 1)","9.0","dram__bytes_read.sum","Kbyte","2.33"
"1","{MATRIX}","(32, 8, 1)","(128, 1, 1)","9.0","gpu__time_duration.sum","ns","20,000"
""",
    "AI-COMPASS": f"""\
dispatch_id,kernel_name,grid_x,grid_y,grid_z,block_x,block_y,block_z,shared_mem,duration_us
0,"{VECTOR}",64,1,1,32,4,1,0,1.5
1,"{MATRIX}",128,1,1,32,8,1,0,20.0
""",
}


def analysed(content, name="trace.csv"):
    return analyze.analyze(content if isinstance(content, Path) else saved(name, content), analyze.Known())


def totals(result):
    return {name: (part["dispatches"], part["total_ns"]) for name, part in result["categories"].items()}


def with_semicolons(content, delimiter=";"):
    """As a German spreadsheet saves it, decimal commas and padded rows included."""
    rows, out = list(csv.reader(io.StringIO(content))), io.StringIO()
    width = max(map(len, rows))
    cells = [[c.translate({46: 44, 44: 46}) if re.fullmatch(r"[\d.,]+", c) else c for c in row] for row in rows]
    csv.writer(out, delimiter=delimiter).writerows(row + [""] * (width - len(row)) for row in cells)
    return out.getvalue()


RESAVED = {
    "as it is": lambda content: content,
    "BOM and CRLF": lambda content: "\ufeff" + content.replace("\n", "\r\n"),
    "semicolons": with_semicolons,
    "PowerShell": lambda content: content.replace("\n", "\r\n").encode("utf-16"),
    "PowerShell, in gzip": lambda content: gzip.compress(content.replace("\n", "\r\n").encode("utf-16")),
    "a log line in a code page": lambda content: f"Gerät 0\n{content}".encode("cp1252"),
    "tabs and decimal commas": lambda content: with_semicolons(content, "\t"),
    "quoted decimal commas": lambda content: with_semicolons(content, ","),
    "log lines above": lambda content: f'#TYPE System.Object\nggml_cuda_init: found 1 "device", ok\n\n{content}\n\n',
    "fenced": "```\n{}```\n".format,
    "no last line end": str.rstrip,
}


@pytest.mark.parametrize("resave", RESAVED)
@pytest.mark.parametrize("producer", FORMATS)
def test_every_format_gives_the_same_totals_however_it_was_saved(producer, resave):
    result = analysed(RESAVED[resave](FORMATS[producer]), "trace.csv.gz" if resave == "as it is" else "trace.csv")
    assert totals(result) == {"MMQ": (1, 20_000), "MMVQ": (1, 1500)}
    grid = result["launches"][1]["grid"]
    assert grid == (None if producer in ("rocprof stats", "nsys summary") else [64, 1, 1])


@pytest.mark.parametrize("resave", RESAVED)
def test_our_own_trace_keeps_its_device_when_it_is_saved_again(resave):
    content = text(generation(2))
    result = analysed(RESAVED[resave](content))
    assert (totals(result), result["arch"], result["compute_units"]) == (totals(analysed(content)), "sm_90", 132)


@pytest.mark.parametrize("producer", ["nsys summary", "rocprof stats"])
def test_points_may_group_thousands_where_commas_are_decimal(producer):
    content = with_semicolons(FORMATS[producer]).replace(";20000;", ";20.000;").replace(";1500;", ";1.500;")
    assert totals(analysed(content)) == {"MMQ": (1, 20_000), "MMVQ": (1, 1500)}


def test_overlapping_queues_are_busy_for_the_union_of_their_times():
    result = analysed(FORMATS["rocprofv3"])
    assert (result["total_ns"], result["busy_ns"]) == (21_500, 8819330200087564 - 8819330200067001)


def test_a_file_without_timestamps_has_no_busy_time():
    result = analysed(FORMATS["AI-COMPASS"])
    assert result["busy_ns"] is result["idle_ns"] is result["span_ns"] is None


def test_totals_do_not_depend_on_where_the_blocks_end(monkeypatch):
    content = text(generation(20))
    whole = analysed(content)
    monkeypatch.setattr(table, "_BLOCK", 5000)
    assert analysed(content) == whole


@pytest.mark.parametrize("chunk", [1, 7])
def test_a_chunk_may_end_inside_a_character_or_a_line_end(monkeypatch, chunk):
    content = text([Kernel("größe_𝛑", 100)] * 3)
    whole = analysed(content)
    monkeypatch.setattr(files, "_CHUNK", chunk)
    assert analysed(RESAVED["PowerShell"](content)) == analysed(RESAVED["BOM and CRLF"](content)) == whole


def test_a_cut_or_corrupt_gzip_is_an_error():
    packed = gzip.compress(text(generation(300), noise=0.1).encode())
    middle = len(packed) // 2
    flipped = packed[:middle] + bytes([packed[middle] ^ 0x10]) + packed[middle + 1 :]
    for damaged in (packed[:5], packed[:middle], packed[:-1], packed[:-8] + bytes(8), flipped):
        with pytest.raises(InputError, match="corrupt gzip"):
            analysed(damaged)


OWN = text(generation(2))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "no header of a kernel trace"),
        (OWN.encode("utf-16-le"), "not text in UTF-8, or in UTF-16 with a byte order mark"),
        (OWN.partition("# end")[0], "cut short"),
        (OWN.replace(OWN.splitlines()[4] + "\n", ""), "recorded with 20 dispatches, and now has 19"),
        (OWN.replace("tuner-trace 1", "tuner-trace 99"), "newer tuner"),
        (
            FORMATS["rocprof v1"].replace("769537350099688", "7.69537E+14"),
            "line 2: BeginNs .* rounded by a spreadsheet",
        ),
        (FORMATS["rocprof v1"].replace("769537350122000", "soon"), "line 4: EndNs 'soon' is not a whole number"),
        (FORMATS["rocprof v1"][:-25], "line 4: .* cut short"),
        (FORMATS["rocprof v1"] + "\0" * 100, "NUL"),
        (FORMATS["rocprof v1"] + "x" * (table._BLOCK + source.MAX_LINE), "limit"),
        (FORMATS["rocprofv3"].partition("\n")[0], "holds no kernels"),
        ("Name,Calls,TotalDurationNs\nhipMemcpy,2,100\n", "holds no kernels: .* API calls"),
        ("Domain,Function,Start_Timestamp,End_Timestamp\nHIP,hipMalloc,1,2\n", "holds no kernels: .* API calls"),
        (FORMATS["ncu"].replace('"us"', '"fortnight"'), "line 2: the unit 'fortnight'"),
    ],
    ids=lambda value: value if isinstance(value, str) and 0 < len(value) < 60 else "",
)
def test_a_bad_file_is_refused_with_the_cause(content, cause):
    with pytest.raises(InputError, match=rf"trace\.csv.*{cause}"):
        analysed(content)


def test_dropped_dispatches_are_a_warning():
    assert "dropped 7 dispatches" in analysed(text(generation(1), dropped=7))["warnings"][0]


def test_dram_bytes_are_read_under_the_names_of_an_rtx_50():
    metrics = [("gpu__time_duration.sum", "ns", "1500"), ("dram__bytes_read.sum", "", "n/a")]
    metrics += [("dram__bytes_op_read.sum", "byte", "2048"), ("dram__bytes_op_write.sum", "byte", "512")]
    rows = ["ID,Kernel Name,Metric Name,Metric Unit,Metric Value", *(f"0,mul_mat_vec_q,{','.join(m)}" for m in metrics)]
    [launch] = analysed("\n".join([*rows, ""]))["launches"]
    assert launch["dram_bytes"] == 2560


def counters(**values):
    header = "Dispatch_Id,Grid_Size,Kernel_Name,Workgroup_Size,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp"
    return "\n".join([header, *(f"1,8192,mul_mat_vec_q,128,{name},{n},0,1000" for name, n in values.items()), ""])


def test_counters_that_read_zero_on_rdna_are_a_warning_and_no_rate():
    result = analysed(counters(GL2C_EA_RDREQ_sum=0, GL2C_HIT_sum=0, GL2C_MISS_sum=0))
    assert "stable_std" in result["warnings"][0]
    assert not {"dram_bytes", "bytes_per_second", "cache_hit_rate"} & result["launches"][0].keys()


@pytest.mark.parametrize(
    ("sizes", "dram_bytes"),
    [({}, None), ({"32B": 0, "64B": 0, "128B": 8}, 8 * 128 + 992 * 256), ({"256B": 1000}, 256_000)],
)
def test_rdna4s_fetch_size_is_not_taken_for_all_that_was_read(sizes, dram_bytes):
    sized = {f"GL2C_EA_RDREQ_{size}_sum": count for size, count in sizes.items()}
    result = analysed(counters(FETCH_SIZE=1, GL2C_EA_RDREQ_sum=1000, **sized))
    assert result["launches"][0].get("dram_bytes") == dram_bytes
    assert any("on RDNA4" in warning for warning in result["warnings"]) == (not dram_bytes)


def test_a_counters_instances_are_not_added_to_its_sum():
    instances = {"TCC_HIT[0]": 10, "TCC_HIT[1]": 20, "TCC_MISS[0]": 5, "TCC_MISS[1]": 5}
    [launch] = analysed(counters(TCC_HIT_sum=30, FETCH_SIZE=2, **instances))["launches"]
    assert (launch["cache_hit_rate"], launch["dram_bytes"], launch["bytes_per_second"]) == (0.75, 2048, 2.048e9)


@needs_samples
def test_the_r9700_trace_sums_to_rocprofs_own_statistics():
    trace, stats = (analysed(SHARED / f"traces/rocprof_v1/joursbleu_llamacpp_results{s}.csv") for s in ("", ".stats"))
    assert (trace["dispatches"], trace["total_ns"], totals(trace)["MMQ"]) == (1963, 662_138_329, (442, 598_069_423))
    assert totals(trace) == totals(stats)
    assert list(trace["phases"]) == ["setup", "prompt"]


def own_reading(path):
    """Each dispatch's time, by the plainest reading of the file."""
    with path.open(newline="") as file:
        rows = [{name.lower(): cell for name, cell in row.items()} for row in csv.DictReader(file)]
    if "instances" in rows[0]:
        return sum(int(row["instances"]) for row in rows), sum(int(row["total time (ns)"]) for row in rows)
    if "duration (ns)" in rows[0]:
        return len(rows), sum(int(row["duration (ns)"]) for row in rows)
    if "metric name" in rows[0]:
        timed = [row for row in rows if row["metric name"] in ("Duration", "gpu__time_duration.sum")]
        assert timed[0]["metric unit"] == "us"
        return 1, round(float(timed[0]["metric value"]) * 1000)
    first = {row["dispatch_id"]: row for row in reversed(rows)}.values()
    timed = "end_timestamp" in rows[0]
    return len(first), sum(int(row["end_timestamp"]) - int(row["start_timestamp"]) for row in first) if timed else None


@needs_samples
def test_every_other_sample_is_read_rightly_or_refused_by_name():
    refused = {"amd_docs2025_hip_trace.csv": "API calls", "doplxyz_9070xt_agent_info.csv": "agents"}
    samples = [path for path in SHARED.glob("traces/*/*.csv") if path.parent.name != "rocprof_v1"]
    assert len(samples) >= 14
    for path in samples:
        if path.name in refused:
            with pytest.raises(InputError, match=f"{path.name} holds no kernels.*{refused[path.name]}"):
                analysed(path)
        else:
            result = analysed(path)
            assert (result["dispatches"], result["total_ns"]) == own_reading(path), path


@needs_samples
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # The file's requests of 64 bytes, over three dispatches. Some of the writes stay in L2.
        ("vcopy_MI100_pmc_perf.csv", (131340 + 131341 + 131341 + 131072 + 86546 + 86724) * 64 / 3),
        ("vcopy_MI300X_rocpd_pmc_perf.csv", pytest.approx(2 * 8 * 1048576, rel=0.05)),
    ],
)
def test_the_counters_of_a_vector_copy_show_its_bytes(name, expected):
    [launch] = analysed(SHARED / "traces/rocprof_compute" / name)["launches"]
    assert launch["dram_bytes"] == expected


@needs_samples
def test_a_9070_xts_requests_add_up_to_the_256_mib_that_it_read():
    launches = analysed(SHARED / "traces/rocprofv3/doplxyz_9070xt_profstd_counter_collection.csv")["launches"]
    assert launches[0]["dram_bytes"] == pytest.approx(256 << 20, abs=1024)
