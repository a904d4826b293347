import gzip
import subprocess
from pathlib import Path

import pytest
from traces import ATTENTION, MMVQ, generation, saved, trace

from profiler import hot_spots, table
from profiler.tracing.tools import Ncu
from profiler.tracing.writer import write_instructions
from tuner.commands import analyze
from tuner.commands.reports import profiles
from tuner.support.errors import InputError

ATT = """\
CodeObj,Vaddr,Instruction,Hitcount,Latency,Stall,Idle,Source
2,256,"; _Z4idlev",0,0,0,0,"idle()"
2,256,"s_endpgm",0,0,0,0,""
2,512,"; _Z13mul_mat_vec_qPKv",0,0,0,0,"mul_mat_vec_q(void const*)"
2,512,"global_load_b32 v1, v0, s[2:3]",8,100,60,4,"vecdotq.cuh:10"
2,520,"s_waitcnt vmcnt(0)",8,800,800,0,"vecdotq.cuh:10"
2,524,"v_dot4_i32_iu8 v2, v1, v3, v2",8,100,0,9,"<b>.cu:20"
"""
COUNTS = '"# Samples","Instructions Executed","stall_long_sb","stall_selected","stall_wait","stall_wait (Not Issued)"'
# The source has Windows' line ends, and one instruction is listed under two lines.
NCU = f"""\
"File Path","/src/mmvq.cu"
"Function Name","mul_mat_vec_q(void const*)"
"Line No","Source","Address","Source",{COUNTS}
"10","sum += x[i];\r","-","-","900","16","800","40","60","5"
"","","0x7f00","      LDG.E R1, [R2.64]","100","8","0","40","60","5"
"","","...","...","-","-","-","-","-","-"
"","","0x7f20","@!P0  IDP.4A.S8.S8 R4, R1, R3, R4","800","8","800","0","0","0"
"20","y[i] = sum;\r","-","-","900","16","800","100","0","0"
"","","0x7f20","@!P0  IDP.4A.S8.S8 R4, R1, R3, R4","800","8","800","0","0","0"
"","","0x7f30","      FADD R4, R4, R5","100","8","0","100","0","0"
"""


def spots(content):
    [kernel] = analyze.analyze(saved("spots.csv", content), analyze.Known())["hot_spots"]
    return kernel


def costs(parts):
    return {part["name"]: (part["cost"], part["stall"]) for part in parts}


@pytest.mark.parametrize("block", [1 << 20, 60])
def test_a_thread_trace_gives_cycles_by_class_and_line(block, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK", block)
    kernel = spots(ATT)
    assert [kernel[name] for name in ("kernel", "unit", "cost", "stall")] == ["mul_mat_vec_q", "cycles", 1000, 860]
    assert costs(kernel["classes"]) == {"wait for memory": (800, 800), "global memory": (100, 60), "integer": (100, 0)}
    assert costs(kernel["lines"]) == {"vecdotq.cuh:10": (900, 860), "<b>.cu:20": (100, 0)}


def test_the_source_page_counts_each_instruction_once_and_names_its_stall():
    kernel = spots(NCU)
    assert costs(kernel["lines"]) == {"mmvq.cu:10": (900, 860), "mmvq.cu:20": (100, 0)}
    assert kernel["instructions"][0] == {
        **{"name": "@!P0 IDP.4A.S8.S8 R4, R1, R3, R4", "address": "0x7f20", "source": "mmvq.cu:10"},
        **{"reason": "long_sb", "executed": 8, "cost": 800, "stall": 800, "share": 0.8},
    }


def causes(kernel):
    return {cause["name"]: (cause["stall"], cause["most_at"]) for cause in kernel["causes"]}


def test_every_stall_counts_for_its_own_cause():
    assert causes(spots(ATT)) == {"memory": (860, "vecdotq.cuh:10")}
    mixed = spots(NCU.replace('"100","8","0","40","60"', '"100","8","30","10","60"'))
    assert causes(mixed) == {"memory": (830, "mmvq.cu:10"), "arithmetic": (60, "mmvq.cu:10")}


# As ncu spells the trace's MMVQ.
PROFILED = NCU.replace("mul_mat_vec_q", "void mul_mat_vec_q<12, 1, 0, 0, 0>")


def findings(content, kernels=(MMVQ,), **known):
    file = trace("trace.csv", generation(32, kernels))
    result = analyze.analyze(file, analyze.Known(instructions=saved("spots.csv", content), **known))
    return [found for found in result["bottlenecks"] if found["kind"] == "stalls"], result["warnings"]


def test_beside_a_trace_stalls_name_the_time_at_stake_and_an_action():
    [found], _ = findings(PROFILED)
    assert found["finding"] == "It waits for memory 80% of the time, most at mmvq.cu:10."
    assert (found["at_stake_ns"], found["action"]) == (96 * 8000, "tuner run --model MODEL.gguf --batch 1")
    [found], _ = findings(NCU.replace("mul_mat_vec_q(void const*)", ATTENTION.name))
    assert (found["at_stake_ns"], found["action"]) == (32 * 3200, "tuner run --model MODEL.gguf --batch 1")


def test_waiting_for_memory_is_no_finding_at_the_bandwidth_limit():
    model = {"model": "synth:llama3-8b-q4_k_m"}
    assert [len(findings(PROFILED, [MMVQ._replace(ns=ns)] * 2, **model)[0]) for ns in (8500, 20_000)] == [0, 1]


@pytest.mark.parametrize(("moved", "at_stake"), [(900, []), (500, [5000]), (100, [8000])])
def test_the_counters_bound_what_a_wait_for_memory_puts_at_stake(moved, at_stake):
    header = "ID,Kernel Name,Stream,dram__bytes.sum,gpu__time_duration.sum\n,,,byte,ns"
    content = f'{header}\n0,"{MMVQ.name}",7,{moved},10000\n'
    known = analyze.Known(gigabytes_per_second=0.1, instructions=saved("spots.csv", PROFILED))
    found = analyze.analyze(saved("raw.csv", content), known)["bottlenecks"]
    assert [each["at_stake_ns"] for each in found if each["kind"] == "stalls"] == at_stake


def test_another_kernel_or_a_few_samples_give_no_finding():
    found, warnings = findings(PROFILED.replace("<12,", "<14,"))
    assert (found, warnings) == ([], ["None of the kernels whose instructions were profiled is in the trace."])
    assert findings(PROFILED.replace('00"', '"'))[0] == []
    with pytest.raises(InputError, match=r"a\.csv has no instructions"):
        analyze.analyze(file := trace("a.csv", [MMVQ]), analyze.Known(instructions=file))


@pytest.mark.parametrize("has_lines", [True, False])
def test_ncu_gives_every_instruction_and_the_lines_that_it_has(has_lines, monkeypatch):
    rows = [line.removeprefix('"","",') for line in NCU.split("\n") if "0x" in line]
    unnumbered = '"0x7f40","EXIT","7","8","0","7","0","0"'
    pages = {
        "sass": "\n".join(['"Kernel Name","_Z1kv",', f'"Address","Source",{COUNTS}', *rows, unnumbered, ""]),
        "cuda,sass": NCU if has_lines else "==WARNING== No lineinfo available\n",
    }
    monkeypatch.setattr(subprocess, "run", lambda words, **_: saved(words[-1], pages[words[-5]]))
    profiled = Ncu(Path("ncu")).instructions(lambda words: saved(f"{words[-3]}.ncu-rep", ""), Path())
    write_instructions(path := Path("own.csv.gz"), profiled.rows, profiled.unit)
    content = gzip.decompress(path.read_bytes())
    kernel = spots(content)
    assert [kernel[name] for name in ("kernel", "unit", "cost", "stall")] == ["k", "samples", 1007, 860]
    assert (len(kernel["lines"]), "-lineinfo" in " ".join(profiled.warnings)) == (2 * has_lines, not has_lines)
    assert (kernel["instructions"][0]["name"][:4], b',"@' in content) == ("@!P0", False)
    with pytest.raises(InputError, match="cut short"):
        spots(content[: content.index(b"# end")])


def test_a_source_page_of_instructions_alone_has_no_lines():
    kernel = spots(
        f'"Kernel Name","k(int)",\n"Address","Source",{COUNTS}\n"0x10","BAR.SYNC 0","9","1","0","2","7","0"\n'
    )
    assert (costs(kernel["classes"]), kernel["lines"]) == ({"barrier": (9, 7)}, [])


@pytest.mark.parametrize(
    "content",
    [ATT[:-20], NCU[:-3], NCU[: NCU.index("y[i]")], NCU[: NCU.index("0x7f30")]],
    ids=["att", "row", "line", "ahead of the address"],
)
def test_a_cut_file_is_an_error(content):
    with pytest.raises(InputError, match="cut short"):
        spots(content)


def test_instructions_have_classes_on_both_vendors():
    expected = {
        "matrix": ["IMMA.16832.S8.S8 R4", "HGMMA.64x128x16.F32 R24", "v_wmma_i32_16x16x16_iu8 v[0:7]"],
        "shared memory": ["LDSM.16.M88.4 R4", "ds_read_b128 v[0:3]"],
        "scratch memory": ["@P1 STL [R1], R4", "scratch_load_b32 v0"],
        "global memory": ["LDGSTS.E.128 [R3]", "buffer_load_dword v0"],
        "wait for shared or scalar memory": ["s_waitcnt lgkmcnt(0)", "s_wait_dscnt 0x0"],
        "between lanes": ["SHFL.BFLY PT, R3", "REDUX UR4, R0", "v_permlanex16_b32 v1"],
        "conversion": ["I2FP.F32.S32 R0", "v_cvt_f32_i32_e32 v0"],
        "floating point": ["HFMA2 R0", "v_fma_f32 v0"],
    }
    assert {name: set(map(hot_spots.class_of, each)) for name, each in expected.items()} == {n: {n} for n in expected}


def test_they_are_shown_as_text(capsys):
    profiles.analysis(analyze.analyze(saved("spots.csv", ATT), analyze.Known(), Path("page.html")))
    assert "1,000 cycles, 860 of them stalled" in capsys.readouterr().out
    page = Path("page.html").read_text(encoding="utf-8")
    assert ("&lt;b&gt;.cu:20" in page, "<b>.cu" in page) == (True, False)
