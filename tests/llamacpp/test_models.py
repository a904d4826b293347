"""Reading models, writing stand-ins, and the plan that a header gives."""

import math

import gguf
import ggufs
import numpy as np
import pytest

from tuner.llamacpp.model import header, standins, substitute
from tuner.support.errors import InputError


def test_the_header_agrees_with_the_gguf_package(tiny):
    theirs = gguf.GGUFReader(tiny)
    [shard] = header.read(tiny).shards
    assert [(t.name, t.shape, t.type_id, shard.data_start + t.offset) for t in shard.tensors] == [
        (t.name, tuple(t.shape), t.tensor_type, t.data_offset) for t in theirs.tensors
    ]


def test_any_shard_names_the_set_and_a_missing_one_is_named(tiny, tmp_path):
    shards = ggufs.split(tiny, tmp_path, 15)
    whole = header.read(shards[-1])
    assert (whole.path, [t.name for t in whole.tensors]) == (shards[0], [t.name for t in header.read(tiny).tensors])
    shards[1].unlink()
    with pytest.raises(InputError, match=r"00002-of-00003\.gguf does not exist"):
        header.read(shards[0])


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("llama3-8b-q4_k_m", 8_030_261_248),
        ("llama2-7b-q4_0", 6_738_415_616),
        ("qwen3-30b-a3b-q4_k_m", 30_532_122_624),
        ("llama3.2-3b-iq4_xs", 3_212_749_824),
        ("llama3.2-1b-q8_0", 1_235_814_400),
        ("mistral-nemo-12b-q5_k_m", 12_247_782_400),
    ],
)
def test_a_stand_in_has_the_real_models_parameter_count(name, parameters):
    assert sum(math.prod(shape) for _, shape, _ in standins.named(name).tensors()) == parameters


def test_stand_in_weights_are_centred_and_keep_activations_in_scale(tiny):
    for tensor in gguf.GGUFReader(tiny).tensors:
        if "attn_q" in tensor.name or tensor.name == "output.weight":
            values = gguf.dequantize(tensor.data, tensor.tensor_type) * math.sqrt(tensor.shape[0])
            assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.03)


def test_the_plan_for_a_gpu_has_the_fusions(cli):
    plan = cli.json("plan", "--arch", "Hopper", "--model", "synth:llama3-8b-q4_k_m")
    [attention, *dense] = sorted((p for p in plan["problems"] if p["batch"] == 1), key=lambda p: p["op"])
    assert (attention["heads"], attention["kv_heads"], attention["calls"], attention["rows"]) == (32, 8, 32, 0)
    assert {
        (p["type"], p["rows"], p["k"], *p["operands"], *(other["type"] for other in p.get("siblings", ()))): p["calls"]
        for p in dense
    } == {
        ("q4_K", 14336, 4096, "gate", "norm"): 32,
        ("q4_K", 4096, 14336, "bias"): 16,
        ("q6_K", 4096, 14336, "bias"): 16,
        ("q4_K", 4096, 4096, "norm", "q4_K", "q4_K"): 16,
        ("q4_K", 4096, 4096, "norm", "q4_K", "q6_K"): 16,
        ("q4_K", 4096, 4096, "bias"): 32,
        ("q6_K", 128256, 4096): 1,
    }
    assert all(p["candidates"] > 1000 and p["op"] == "mul_mat" for p in dense)
    assert (plan["stand_in"], plan["skipped"]) == (True, [])


def test_the_plan_has_prompt_and_expert_problems_with_their_solvers(cli):
    plan = cli.json("plan", "--arch", "rdna4", "--model", "synth:qwen3-30b-a3b-q4_k_m", "--batch", "1,4,512")
    solvers = {
        (p["op"], p["batch"]): set(p["solvers"])
        for p in plan["problems"]
        if (p["type"], p["k"]) == ("q4_K", 768) or (p["rows"], p["k"]) == (2048, 4096)
    }
    assert solvers == {
        ("mul_mat", 1): {"mmvq", "mma"},
        ("mul_mat", 4): {"mmvq", "mma", "mmq"},
        ("mul_mat", 512): {"mmq", "blas"},
        ("mul_mat_id", 1): {"mmvq", "mma"},
        ("mul_mat_id", 4): {"mmvq", "mma", "mmq", "family"},
        ("mul_mat_id", 512): {"mma", "mmq"},
    }
    assert {(p["experts"], p["experts_used"]) for p in plan["problems"]} == {(0, 0), (128, 8)}


def test_a_forks_type_is_skipped_by_name_and_the_rest_is_planned(cli, tiny, tmp_path):
    forked = ggufs.with_type(tiny, tmp_path / "fork.gguf", "blk.1.attn_q.weight", 100)
    plan = cli.json("plan", "--arch", "sm_90", "--model", forked)
    assert plan["skipped"] == [
        {"tensor": "blk.1.attn_q.weight", "reason": "this llama.cpp does not know its type, number 100"}
    ]
    queries = (p for p in plan["problems"] if (p["type"], p["rows"], p["k"], p["batch"]) == ("q8_0", 512, 512, 1))
    assert sum(p["calls"] for p in queries if "bias" not in p["operands"]) == 3


def test_a_substitute_keeps_every_known_tensors_bytes(tiny, tmp_path):
    forked = ggufs.with_type(tiny, tmp_path / "fork.gguf", "blk.1.attn_q.weight", 100)
    (tmp_path / "copy").mkdir()
    copy = substitute.without_unknown_types(header.read(forked), range(50), tmp_path / "copy")
    for before, after in zip(gguf.GGUFReader(tiny).tensors, gguf.GGUFReader(copy.path).tensors, strict=True):
        if before.name == "blk.1.attn_q.weight":
            assert (after.tensor_type.name, tuple(after.shape)) == ("F32", tuple(before.shape))
        else:
            assert np.array_equal(before.data, after.data)


def test_a_tensors_name_cannot_steer_the_terminal(cli, tiny, tmp_path):
    forked = ggufs.with_type(tiny, tmp_path / "fork.gguf", "blk.1.attn_q.weight", 100)
    forked.write_bytes(forked.read_bytes().replace(b"blk.1.attn_q.weight", b"\x1b[2J[bold]_q.weight"))
    shown = cli("plan", "--arch", "cpu", "--model", forked).stdout
    assert r"\x1b[2J[bold]_q.weight" in shown
    assert "\x1b" not in shown
