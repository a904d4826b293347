"""What the GPU hook finds in real models' graphs. They are built by llama.cpp on the CPU."""

import dataclasses
import subprocess
import sys
from collections import Counter
from pathlib import Path

import doubles
import pytest

from tuner.core.ops.nodes import Nodes
from tuner.core.problem import Problem
from tuner.llamacpp.model import standins, synth
from tuner.llamacpp.source import hooks
from tuner.session import start
from tuner.session.options import Options
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.solvers.fused import FUSED

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the program takes the place of a function of ggml's")

FAMILIES = {
    "llama": "llama3-8b-q4_k_m",
    "hybrid": "qwen3.5-9b-q4_k_m",
    "hybrid experts": "qwen3.6-35b-a3b-q4_k_m",
    "gemma": "gemma4-26b-a4b-q4_k_m",
    "gpt-oss": "gpt-oss-20b-mxfp4",
}


@pytest.fixture(scope="module")
def walk(tree, tmp_path_factory):
    folder, base = tmp_path_factory.mktemp("walk"), start.build(Options(arch="cpu", tools=())).base
    for name, text in hooks.hooked_files(tree).items():
        (folder / Path(name).name).write_text(text)
    includes = [
        f"-I{part}" for part in (folder, *(tree.root / name for name in ("include", "ggml/include", "ggml/src")))
    ]
    linking = [base.link_library("llama"), base.link_library("ggml-base"), f"-Wl,-rpath,{base.bin}", "-rdynamic"]
    source = Path(doubles.__file__).with_name("graph-walk.cpp")
    subprocess.run([host_compiler().program, "-w", *includes, source, *linking, "-o", folder / "walk"], check=True)

    def lines(family, *words):
        if not (model := folder / f"{family}.gguf").exists():
            real = standins.named(FAMILIES[family])
            small = dataclasses.replace(
                real, layers=6, width=512, hidden=256, vocabulary=256, experts=min(real.experts, 16)
            )
            with pytest.MonkeyPatch.context() as patch:
                patch.setitem(standins.STAND_INS, "small", small)
                synth.write("small", model)
        return subprocess.check_output([folder / "walk", model, *map(str, words)], text=True).splitlines()

    return lines


def runs(lines):
    return [Problem.parse(line) for line in lines if line.startswith("nodes-")]


def test_a_llama_layer_is_four_matmuls_one_run_and_attention(walk):
    lines = walk("llama", 1, 1, "f16")
    assert {"norm blk.1.attn_q.weight blk.1.attn_v.weight blk.1.attn_k.weight", "norm blk.1.ffn_up.weight"} <= {*lines}
    assert Counter(" ".join(run.ops) for run in runs(lines))["rope rope put_f16 put_f16"] == 6
    assert lines.count("attention-f16-f16-d128-h32.8-t1.1-none-n256.256") == 6


@pytest.mark.parametrize("family", FAMILIES)
def test_slots_have_the_programs_of_one_token_and_each_can_be_generated(walk, family):
    one, several = (runs(walk(family, count, count, "q8_0")) for count in (1, 3))
    ropes = [[run.text for run in found if "rope" in run.ops] for found in (one, several)]
    assert ropes[0] and ropes[0] == ropes[1]
    assert all(run.is_possible() and FUSED.serves(run) for run in [*one, *several])
    assert {run.batch for run in several} == {3}


@pytest.mark.parametrize(("family", "nets"), [("hybrid", 5), ("hybrid experts", 4)])
@pytest.mark.parametrize("sequences", [1, 3])
def test_a_delta_net_takes_its_states_from_the_cache_and_no_run_gathers_them(walk, family, nets, sequences):
    lines = walk(family, sequences, sequences, "f16")
    assert lines.count(f"delta-f32-d128-h32.16-b{sequences}.{sequences}") == nets
    assert not any("gather.524288" in line for line in lines)


@pytest.mark.parametrize("watched", ["state_predelta-1", "new_state-1"])
def test_a_delta_net_whose_states_are_read_elsewhere_is_left_to_stock(walk, watched):
    assert sum(line.startswith("delta-") for line in walk("hybrid", 1, 1, "f16", watched)) == 4


def test_several_tokens_of_a_sequence_are_left_to_stocks_delta_net(walk):
    assert not any(line.startswith("delta-") for line in walk("hybrid", 4, 2, "f16"))


def test_a_prompt_has_no_siblings_and_no_folded_norm(walk):
    assert not [line for line in walk("llama", 33, 1, "f16") if line.startswith(("norm", "plain"))]


def test_a_norm_that_is_read_elsewhere_is_not_folded(walk):
    lines = walk("llama", 1, 1, "f16", "attn_norm-1")
    assert "plain blk.1.attn_q.weight blk.1.attn_v.weight blk.1.attn_k.weight" in lines
    assert "norm blk.1.ffn_up.weight" not in walk("llama", 1, 1, "f16", "ffn_norm-1")


def test_a_result_that_is_read_elsewhere_makes_another_problem_which_writes_it(walk):
    usual, watched = (set(runs(walk("hybrid", 1, 1, "f16", *tensor))) for tensor in ((), ("a_softplus-0",)))
    [other] = watched - usual
    assert isinstance(other, Nodes) and [item.kept for item in other.program if item.op == "softplus"] == [True]
    assert not any(item.kept for run in usual for item in run.program if item.op == "softplus")


@pytest.mark.parametrize("tokens", [1, 4])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_run_leaves_the_next_layers_norm_to_its_matmuls(walk, family, tokens):
    assert {line.split()[0] for line in walk(family, tokens, tokens, "f16") if "attn_q.weight" in line} == {"norm"}
