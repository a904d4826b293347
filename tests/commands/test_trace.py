"""`tuner trace` on a HIP program, with a double for the runtime and the real tracer between them."""

import csv
import dataclasses
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import doubles
import foreign
import pytest
import sessions

from profiler import Unavailable, formats
from profiler.tracing.spool import Spool
from profiler.tracing.tools import Ncu
from tuner.build import tracer
from tuner.commands import analyze, trace
from tuner.support import paths
from tuner.support.errors import InputError, TunerError
from tuner.targets.backends.compiler import Compiler, host_compiler
from tuner.targets.backends.registry import BACKENDS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the doubles are built for Linux")

MMVQ = "void mul_mat_vec_q<(ggml_type)12, 1>(void const*, float*)"
GEMM = 'Cijk_Alik_Bljk,"HHS"'
# Kind, name, grid, block, registers, shared and scratch bytes, and nanoseconds, for the program's step `each`.
EACH = [
    ("copy", "memcpy HtoD", *[None] * 9, 1000),
    ("kernel", MMVQ, 4096, 2, 1, 32, 4, 1, 29, 612, 0, 40_000),
    ("kernel", MMVQ, 8, 1, 1, 64, 1, 1, 29, 512, 0, 40_000),
    ("kernel", GEMM, 3, 2, 1, 256, 1, 1, 128, 32768, 16, 900_000),
    ("kernel", GEMM, 4, 2, 1, 256, 1, 1, 128, 32768, 16, 900_000),
    ("copy", "memcpy DtoD", *[None] * 9, 2000),
    ("set", "memset", *[None] * 9, 3000),
]
OUTPUT, TELEMETRY, COUNTERS = (Path(f"a trace.{end}") for end in ("csv.gz", "telemetry.csv", "counters.csv.gz"))
INSTRUCTIONS = Path("a trace.instructions.csv.gz")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    root = doubles.build_runtime(tmp_path_factory.mktemp("rocm"))
    (root / "include").symlink_to(doubles.real_tracer().includes[0])
    compiler = host_compiler()
    link = (str(root / "lib/libamdhip64.so.7"), "-ldl")
    compiler = dataclasses.replace(compiler, flags=(*compiler.flags, f"-I{root / 'include'}"), link_flags=link)
    source = [doubles.FOLDER / "hip-program.cpp"]
    for result in compiler.executable(source, root / "program"), compiler.shared_library(source, root / "plugin", []):
        assert result.ok, result.output
    return root


@pytest.fixture
def program(installed, monkeypatch):
    doubles.plug_in(monkeypatch, installed, doubles.RX_9070, TUNER_CACHE=str(installed / "a cache"))
    return str(installed / "program")


def record(*words, counters=False, own=True, instructions=False):
    return trace.record(words, OUTPUT, None, None, counters=counters, own=own, quiet=False, instructions=instructions)


def rows(path=OUTPUT):
    table = formats.read(Path(path)).rows().astype(object)
    return table.where(table.notna(), None)


def described(table):
    return [(kind, name, *shape, end - start) for kind, name, start, end, *shape in table.iloc[:, :13].to_numpy()]


def test_every_kind_of_dispatch_is_recorded_with_its_shape_and_device_times(cli, program):
    result = cli("trace", "--json", "--own-tracer", "-o", OUTPUT, "--", program, "each", "say", "pause")
    assert (result.returncode, result.stderr) == (0, "graphs are off\n")
    shown, table = json.loads(result.stdout), rows()
    assert (shown["dispatches"], shown["dropped"], shown["counters"]) == (7, 0, None)
    assert described(table) == EACH
    assert list(table["start_ns"][1:]) == list(table["end_ns"][:-1])
    assert list(table["stream"]) == [0, 0, 1, 0, 0, 0, 0]
    facts = formats.read(OUTPUT).device
    assert (facts["device"], facts["arch"], facts["compute_units"]) == ("AMD Radeon RX 9070", "gfx1201", 56)

    with Path(shown["telemetry"]).open() as file:
        samples = list(csv.DictReader(file))
    assert min(abs(int(sample["time_ns"]) - table["start_ns"][0]) for sample in samples) < 5e9
    assert all(float(sample["host_memory_bytes"]) > 0 and not sample["watts"] for sample in samples)
    assert any(warning.startswith("No telemetry from the GPU") for warning in shown["warnings"])


def test_child_processes_and_plug_ins_are_traced(program, installed):
    # Python has no HIP runtime until the plug-in brings one.
    load = "import ctypes as c, sys; c.CDLL(sys.argv[1]).steps((c.c_char_p * 2)(b'each'))"
    record("sh", "-c", '"$0" each && "$1" -c "$2" "$3"', program, sys.executable, load, str(installed / "plugin"))
    assert sorted(described(rows()), key=str) == sorted(EACH * 2, key=str)


def test_a_long_run_loses_nothing_and_its_clock_does_not_drift(program):
    result, table = record(program, "many=60000"), rows()
    assert (result["dispatches"], result["dropped"]) == (60_000, 0)
    assert table["end_ns"].max() - table["start_ns"].min() == pytest.approx(60_000 * 40_000, abs=1000)


def test_what_does_not_fit_behind_a_slow_device_is_dropped_and_counted(program, monkeypatch):
    monkeypatch.setenv("DOUBLE_BEHIND", "1")
    result = record(program, "many=20000")
    assert (result["dispatches"], result["dropped"]) == (1 << 14, 20_000 - (1 << 14))
    assert "dropped 3,616 dispatches" in formats.read(OUTPUT).warnings[0]


def test_a_captured_launch_is_no_dispatch_and_a_backward_clock_is_no_negative_time(program):
    warnings = " ".join(record(program, "graph", "backwards")["warnings"])
    assert [(row[1], row[-1]) for row in described(rows())] == [("graph", 5000), ("'=tick", 0)]
    assert "launched graphs" in warnings and "ran backwards" in warnings


def test_a_crash_keeps_what_was_written_and_says_so(cli, program):
    result = cli("trace", "--own-tracer", "--counters", "-o", OUTPUT, program, "each", "pause", "pause", "crash")
    assert result.returncode == 1
    assert all(words in result.stdout for words in ("7 dispatches", "status 3", "may be missing", "No counters"))
    assert described(rows()) == EACH


def test_ctrl_c_stops_a_server_and_leaves_a_whole_trace(cli, program):
    command = [*cli.command, "trace", "--own-tracer", "-o", OUTPUT, program, "each", "serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as tuner:
        assert tuner.stdout.readline() == "listening\n"
        os.killpg(tuner.pid, signal.SIGINT)
        assert "7 dispatches" in tuner.communicate(timeout=60)[0]
    assert (tuner.returncode, described(rows())) == (0, EACH)


@pytest.mark.parametrize(("step", "cause"), [("say", "ran nothing on the GPU"), ("crash", "status 3")])
def test_with_no_dispatch_an_earlier_trace_stays(program, step, cause):
    record(program, "each")
    earlier = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(TunerError, match=f"Nothing was traced.*{cause}"):
        record(program, step)
    assert {path: path.read_bytes() for path in Path().iterdir()} == earlier


def test_wrong_usage_is_refused_before_anything_runs(program, monkeypatch):
    with pytest.raises(InputError, match="not a program"):
        record("./missing")
    for output in ("model.gguf", "missing/trace.csv.gz"):
        with pytest.raises(InputError, match=r"ends in \.csv\.gz, in a folder that exists"):
            trace.record([program], Path(output), None, None, counters=False, own=True, quiet=False)
    monkeypatch.setenv("DOUBLE_GPUS", "")
    with pytest.raises(InputError, match="No GPU was found"):
        record(program)


@pytest.fixture
def rocprofv3(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(doubles.rocprofv3(tmp_path / "bin").parent), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("arch", "occupancy", "stalls"),
    [("gfx942", 0.5, 0.1), ("gfx1031", 0.5, None), ("gfx1201", 0.5, None), ("gfx1200", None, None)],
)
def test_rocprofv3_traces_where_it_is_installed_and_counts_each_launch_once(
    program, rocprofv3, monkeypatch, arch, occupancy, stalls
):
    monkeypatch.setenv("DOUBLE_GPUS", f"AMD Radeon,{arch},28,0,16304")
    result = record(program, "many=3", "each", counters=True, own=False)
    assert (result["tracer"], result["dispatches"]) == ("rocprofv3", 5)
    assert [(row[1], row[2], row[-1]) for row in described(rows())] == [(MMVQ, 4096, 40_000)] * 4 + [(MMVQ, 8, 40_000)]
    assert formats.read(Path(result["counters"])).device["sampled"]
    assert rows(result["counters"]).iloc[:, -4:].to_numpy().tolist() == [
        [4096 * 1024, 0.25, occupancy, stalls],
        [8 * 1024, 0.25, occupancy, stalls],
    ]
    assert [warning[:20] for warning in result["warnings"][1:]] == ["Occupancy reads zero"] * (not occupancy)


def test_counters_that_read_zero_give_the_cause_and_no_figure(program, rocprofv3, monkeypatch):
    monkeypatch.setenv("DOUBLE_ZEROS", "1")
    result = record(program, "each", counters=True)
    assert (result["dispatches"], result["counters"], COUNTERS.exists()) == (7, None, False)
    assert "stable_std" in result["warnings"][-1]


@pytest.mark.parametrize("path", [OUTPUT, TELEMETRY, COUNTERS, INSTRUCTIONS], ids=str)
def test_no_output_replaces_another_kind_of_file_and_the_command_does_not_run(program, tiny, path):
    for content in foreign.contents(tiny, gzip.compress(b"item,cost\n"), b"time_ns,unix_time,mine\n"):
        foreign.assert_refused(
            path, content, "trace", "--counters", "--instructions", "-o", OUTPUT, "--", "touch", "ran"
        )


def test_a_second_trace_replaces_the_first_and_deletes_nothing(program, rocprofv3):
    (part := Path(f"{OUTPUT}.part")).write_text("mine")
    record(program, "many=3", counters=True)
    first = [path.read_bytes() for path in (OUTPUT, TELEMETRY, COUNTERS)]
    record(program, "each", "pause", counters=True)
    assert all(path.read_bytes() not in first for path in (OUTPUT, TELEMETRY, COUNTERS))
    counted = COUNTERS.read_bytes()
    result = record(program, "many=2")
    assert (len(rows()), result["counters"], COUNTERS.read_bytes(), part.read_text()) == (2, None, counted, "mine")
    assert result["warnings"][-1] == f"{COUNTERS} is from an earlier trace."
    foreign.assert_refused(COUNTERS, counted, "trace", "-o", COUNTERS, "--", program, "each")


def test_a_thread_trace_becomes_a_finding_and_leaves_the_viewer_its_folder(cli, program, rocprofv3):
    Path("a trace.viewer").mkdir()
    result = cli("trace", "--own-tracer", "--instructions", "-o", OUTPUT, "--", program, "many=3")
    assert f"Next: tuner analyze '{OUTPUT}' --instructions '{INSTRUCTIONS}'" in result.stdout
    assert "Dispatches without instructions: 1." in result.stdout
    assert (len(list(Path("a trace.viewer.2").rglob("code.json"))), list(Path("a trace.viewer").iterdir())) == (2, [])
    found = analyze.analyze(OUTPUT, analyze.Known(instructions=INSTRUCTIONS))["bottlenecks"]
    assert [(each["finding"], each["at_stake_ns"]) for each in found if each["kind"] == "stalls"] == [
        ("It waits for barriers 75% of the time, most at a.cu:2.", 90_000)
    ]


def test_without_the_decoder_the_trace_stays_and_the_cause_is_named(program, rocprofv3, monkeypatch):
    INSTRUCTIONS.write_bytes(gzip.compress(b"name,address,instruction,cost,unit\n"))
    monkeypatch.setenv("DOUBLE_ZEROS", "1")
    result = record(program, "each", instructions=True)
    assert (result["dispatches"], result["instructions"], result["viewer"]) == (7, None, None)
    assert "rocprof-trace-decoder" in result["warnings"][-2] and "from an earlier trace" in result["warnings"][-1]
    assert set(Path().glob("*trace*")) == {OUTPUT, TELEMETRY, INSTRUCTIONS}


@pytest.mark.parametrize(
    ("method", "arguments"),
    [(Ncu.count, ["sm_90", False]), (Ncu.instructions, [Path()])],
    ids=["counters", "instructions"],
)
def test_ncu_leaves_the_clocks_alone_and_a_refusal_names_the_permission(method, arguments):
    def refuse(words):
        assert words[words.index("--clock-control") + 1] == "none"
        Path(words[-1]).write_text(
            "==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n"
        )

    with pytest.raises(Unavailable, match="only administrators"):
        method(Ncu(Path("ncu")), refuse, *arguments)


@pytest.mark.parametrize(("arch", "part"), [("sm_90", "dram__bytes_{}.sum"), ("sm_120", "dram__bytes_op_{}.sum")])
def test_ncu_is_asked_for_dram_bytes_by_a_name_that_the_card_knows(arch, part):
    known = {"dram__bytes.sum": 4096, part.format("read"): 3072, part.format("write"): 1024}

    def profile(words):
        asked = [name for name in words[words.index("--metrics") + 1].split(",") if name.startswith("dram")]
        lines = [f'"0","k","{name}","byte","{known.get(name, "n/a")}"\n' for name in asked]
        Path(words[-1]).write_text('"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"\n' + "".join(lines))

    assert Ncu(Path("ncu")).count(profile, arch, False).dispatches[0].counters.dram_bytes == 4096


def test_the_cuda_tracer_builds_and_exports_what_the_driver_calls(cuda_toolchain):
    try:
        recipe = BACKENDS["cuda"].tracer()
    except Unavailable as error:
        pytest.skip(str(error))
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", tracer.build(recipe).library], text=True).split()
    assert {"InitializeInjection", "tuner_trace_start", "tuner_trace_flush"} <= set(symbols)


@pytest.mark.timed
@sessions.needs_gpu
def test_on_a_gpu_a_run_has_launches_and_a_breakdown(cli, tmp_path):
    bundle = ["--bundle", sessions.GPU_BUNDLE] * bool(sessions.GPU_BUNDLE)
    result = cli.json("run", *bundle, "--batch", 1, "--trials", 4, "--db", "tuning.db")
    [sides] = result["breakdown"].values()
    assert sides["stock"]["MMVQ"] > 0 and sides["tuned"]["MMVQ"] > 0
    assert all(problem["launches"] for problem in result["accepted"])


def test_on_windows_the_launcher_puts_the_dll_into_a_program_and_its_plug_ins(tmp_path):
    mingw, wine = shutil.which("x86_64-w64-mingw32-g++-posix"), shutil.which("wine")
    if not mingw or not wine:
        pytest.skip("mingw-w64 or wine was not found; on Debian 12, .ci/hip-toolchain installs them")
    (folder := tmp_path / "Program Files").mkdir()
    flags = ("-std=c++17", "-Wall", "-Werror", "-static", f"-isystem{doubles.real_tracer().includes[0]}")
    plain = Compiler(Path(mingw), "mingw", flags)
    linked = dataclasses.replace(plain, link_flags=(str(folder / "amdhip64_7.dll"),))
    for result in (
        plain.shared_library([doubles.FOLDER / "hip-runtime.cpp"], folder / "amdhip64_7.dll", []),
        linked.executable([doubles.FOLDER / "hip-program.cpp"], folder / "program.exe"),
        linked.shared_library([doubles.FOLDER / "hip-program.cpp"], folder / "ggml-hip.dll", []),
        plain.shared_library([paths.NATIVE / "tracer/hip.cpp"], folder / "tuner-tracer.dll", []),
        plain.executable([paths.NATIVE / "tracer/launcher.cpp"], folder / "launcher.exe"),
    ):
        assert result.ok, result.output

    spool = Spool(tmp_path / "spool é")
    spool.folder.mkdir()
    # A new prefix would otherwise ask for .NET and a browser engine.
    env = {
        **os.environ,
        "WINEPREFIX": str(tmp_path / "wine"),
        "WINEDLLOVERRIDES": "mscoree,mshtml=",
        "WINEDEBUG": "-all",
    }
    env |= {"TUNER_TRACE_SPOOL": f"Z:{spool.folder}", "LC_ALL": "C.UTF-8"}
    names = [f"Z:{folder / name}".replace("/", "\\") for name in ("launcher.exe", "tuner-tracer.dll", "program.exe")]
    command = [wine, *names, "each", "plugin=ggml-hip.dll", "each", "no such step"]
    status = subprocess.run(command, env=env, timeout=600).returncode
    subprocess.run(["wineserver", "--wait"], env=env, timeout=600)
    shutil.rmtree(tmp_path / "wine")
    assert status == 7
    dispatches = [dispatch for batch in spool.take() for dispatch in batch]
    assert [(*d.launch[:-2], d.end_ns - d.start_ns) for d in dispatches] == EACH * 2
    assert (spool.dropped, spool.warnings, spool.unfinished) == (0, [], set())
