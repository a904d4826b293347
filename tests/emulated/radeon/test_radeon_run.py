"""`tuner run --arch rdna4`, from a GGUF to a delivered build. By the test's clock, our kernels are faster."""

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sessions
from emulated.radeon import cards, rocm
from gguf import GGMLQuantizationType as Type
from typer.testing import CliRunner

from tuner import cli
from tuner.accept import logits, together
from tuner.core.problem import Problem
from tuner.llamacpp.model import standins, synth
from tuner.llamacpp.model.standins.llama import Llama
from tuner.llamacpp.model.standins.mixes import by_role
from tuner.llamacpp.model.standins.qwen35 import Qwen35
from tuner.measure.worker import supervisor
from tuner.targets.backends.compiler import host_compiler

VOCABULARY, PROMPT = 128, 24
MODEL = Llama(2, 256, 256, 2, 1, VOCABULARY, 256, by_role(Type.Q8_0, ffn_down=Type.Q6_K), toy=True)
HYBRID = Qwen35(
    4, 256, 256, 2, 1, VOCABULARY, 256, by_role(Type.Q8_0), delta_key_heads=1, delta_value_heads=2, toy=True
)
MILLISECONDS = (
    "tuned_nodes=0.5,tuned_gated_delta_net=0.5,tuned_mul_mat_vec_q=10,tuned_mul_mat_mma=20,"
    "mul_mat_vec_q=40,mul_mat_q=60,gemm=80,=1"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def machine(folder, double):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RADEON_CARD", cards.playing("gfx1201")["RADEON_CARD"])
        patch.setenv("PYTHONPATH", str(rocm.FOLDER.parents[1]), prepend=os.pathsep)
        patch.setenv("XDG_DATA_HOME", str(folder))
        patch.setenv("WAKEPY_FAKE_SUCCESS", "1")
        # The double is slow, and compiles a kernel at its first launch.
        patch.setattr(supervisor, "_GRACE_SECONDS", supervisor.SET_UP_SECONDS)
        patch.setattr(together, "_TOKENS", together._FEW_TOKENS)
        patch.setattr(cards.HIP, "timer", cards.BriefEvents())
        sessions.keep_weights_warm(patch, 1)
        patch.setitem(standins.STAND_INS, "speck", MODEL)
        synth.write("speck", folder / "model.gguf")
        patch.setitem(standins.STAND_INS, "hybrid", HYBRID)
        synth.write("hybrid", folder / "hybrid.gguf")
        yield


def run(folder, *options, model="model.gguf"):
    words = ["run", "--json", "--arch", "rdna4", "--model", folder / model, "--cmake", *cards.LEAN, *options]
    return CliRunner().invoke(cli.application(), list(map(str, words)))


def by_the_clock(double, folder, *options, **named):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(double / "clock.so"))
        patch.setenv("RADEON_CLOCK", MILLISECONDS)
        done = run(folder, *options, **named)
    if done.exception:
        raise done.exception
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def result(machine, double, folder):
    files = "--db", folder / "tuning.db", "-o", folder / "out"
    return by_the_clock(double, folder, "--batch", f"1,{PROMPT}", "--trials", 2, *files)


def test_a_hybrids_slots_have_their_states_updated_in_place(machine, double, folder, tmp_path):
    files = "--db", tmp_path / "tuning.db", "-o", tmp_path / "out"
    result = by_the_clock(double, folder, "--batch", 3, "--trials", 1, *files, "--", "-np", 3, model="hybrid.gguf")
    assert (result["trials"]["wrong"], result["trials"]["failed"], result["withdrawn"]) == (0, 0, [])
    [net] = (p for p in result["accepted"] if p["op"] == "delta")
    assert (net["key"], net["calls"], net["solver"]) == ("delta-f32-d128-h2.1-b2.3", 3, "in_place")


def test_every_problem_is_tuned_and_no_trial_fails(result):
    assert result["target"] == "hip-gfx1201-6"
    assert (result["trials"]["wrong"], result["trials"]["failed"], result["withdrawn"]) == (0, 0, [])
    assert result["skipped"] == []
    assert {p["key"] for p in result["accepted"]} == {p["key"] for p in result["problems"]}
    solvers = {(p["batch"], p["kernel"].partition(".")[0]) for p in result["accepted"]}
    assert solvers == {(1, "mmvq"), (1, "fused"), (PROMPT, "mma"), (PROMPT, "fused")}


def test_the_tracer_sees_the_launches(result):
    seen = result["breakdown"]["tg16"]
    # A layer takes seven launches of 40 ms or, with the gate and the siblings fused, four of 10. The output takes one.
    assert [round(seen[build]["MMVQ"] / 1e7) for build in ("stock", "tuned")] == [60, 9]


def test_the_delivered_build_serves_them_and_its_logits_are_the_cpus(result, folder, tree, tmp_path):
    binaries, program = Path(result["binaries"]), tmp_path / "logits"
    includes = [f"-I{tree.root / part}" for part in ("include", "ggml/include")]
    linking = [binaries / "libllama.so", f"-Wl,-rpath,{binaries}"]
    subprocess.run(
        [host_compiler().program, "-w", *includes, rocm.FOLDER / "logits.cpp", *linking, "-o", program], check=True
    )

    def on(device):
        command = [program, folder / "model.gguf", device, str(PROMPT)]
        done = subprocess.run(command, env=os.environ | {"GGML_TUNER_LOG": "1"}, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-2000:]
        hits = set(re.findall(r"^tuner: hit \S+ (\S+) (.+)$", done.stderr.decode(), re.MULTILINE))
        return np.frombuffer(done.stdout, np.float32).reshape(-1, VOCABULARY), hits

    (ours, hits), (cpus, none) = on("gpu"), on("cpu")
    accepted = {(Problem.parse(p["key"]).tuned_at.key, p["kernel"]) for p in result["accepted"]}
    assert (hits, none) == (accepted, set())
    errors = np.var(ours - cpus, axis=1) / np.var(cpus, axis=1)
    assert len(errors) == PROMPT + 5 and 0 < errors.max() <= logits.MAX_NMSE


def test_without_the_tests_clock_nothing_is_timed_or_stored(machine, tmp_path, folder):
    done = run(folder, "--batch", 1, "--db", tmp_path / "tuning.db", "-o", tmp_path / "out")
    assert "the double has no clock" in str(done.exception)
    with closing(sqlite3.connect(tmp_path / "tuning.db")) as database:
        assert database.execute("SELECT count(*) FROM trials").fetchall() == [(0,)]
    assert not (tmp_path / "out" / "bin").exists()
