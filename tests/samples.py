"""Problems of every registered op, as the stand-in models dispatch them."""

import dataclasses
from functools import cache
from pathlib import Path

from tuner.core.ops.attention import Attention
from tuner.core.ops.delta import Delta
from tuner.core.ops.matmul import Matmul
from tuner.core.ops.nodes import Nodes
from tuner.llamacpp.model import estimate, resolve, standins

MODELS = (
    "synth:tiny",
    "synth:tiny-moe",
    "synth:llama3-8b-q4_k_m",
    "synth:qwen3.6-35b-a3b-q4_k_m",
    "synth:gpt-oss-20b-mxfp4",
)
# As the stand-ins of every family have them.
PROGRAMS = (Path(__file__).parent / "fixtures/programs.txt").read_text().split()
HEADS = [
    Attention("f16", "f16", 128, 32, 8),
    Attention("q8_0", "q8_0", 128, 32, 8),
    Attention("q8_0", "q4_0", 256, 16, 2),
    Attention("f16", "f16", 64, 64, 8, sinks=True),
    Attention("f16", "f16", 512, 16, 2),
    Attention("f16", "f16", 128, 24, 8),
    Attention("f16", "f16", 256, 16, 8),
]
# For kernels to be verified on, at awkward sizes.
SMALL_ATTENTION = [
    Attention("f16", "f16", 128, 8, 2).at(768),
    Attention("f16", "f16", 64, 16, 2, sequences=2, sinks=True).at(256),
    Attention("f16", "f16", 80, 6, 2, tokens=2).at(512),
    Attention("q8_0", "q8_0", 128, 5, 1).at(512),
    Attention("q4_0", "q5_1", 256, 2, 2, tokens=3).at(256),
    Attention("q5_0", "q4_1", 64, 4, 2, sequences=3).at(512),
]
SMALL_PROMPTS = [
    Attention("f16", "f16", 128, 4, 1, tokens=19).at(768),
    Attention("f16", "f16", 64, 16, 2, tokens=3, sequences=2, sinks=True).at(512),
    Attention("f16", "f16", 64, 6, 2, tokens=37).at(256),
    Attention("f16", "f16", 256, 2, 1, tokens=5, sequences=3).at(512),
    Attention("f16", "f16", 512, 8, 1, tokens=9).at(256),
    Attention("f16", "f16", 128, 1, 1, tokens=70, sinks=True).at(512),
]
SMALL_DELTAS = [Delta(128, 4, 2), Delta(128, 6, 2).at(3), Delta(64, 3, 3).at(7), Delta(256, 2, 1).at(2)]
FOLDED = [
    Matmul("q4_K", 131, 1280, operands=("norm",), siblings=(("q4_K", 67), ("q6_K", 67))),
    Matmul("q5_K", 256, 768, siblings=(("q4_K", 128), ("q8_0", 32), ("q8_0", 32))).at(3),
    Matmul("q8_0", 67, 4672, operands=("norm",)).at(2),
    Matmul("q4_0", 131, 1088, glu="SWIGLU", operands=("gate", "norm")).at(7),
    Matmul("bf16", 64, 832, operands=("norm",), siblings=(("bf16", 24), ("f16", 24))).at(2),
]

NARROW = {"width": 256, "hidden": 256, "heads": 4, "kv_heads": 2, "vocabulary": 1024, "context": 512}
DELTA = {"delta_key_heads": 2, "delta_value_heads": 4}
SHRUNKEN = {
    "llama3.2-1b-bf16": {"layers": 2},
    "qwen3.5-9b-q4_k_m": {"layers": 4, **DELTA},
    "qwen3.6-35b-a3b-q4_k_m": {"layers": 5, "experts": 32, **DELTA},
    "gemma4-26b-a4b-q4_k_m": {
        "layers": 6,
        "experts": 32,
        "full_kv_heads": 1,
        "hidden": 96,
        "dense_hidden": 160,
        "window": 16,
    },
    "gpt-oss-20b-mxfp4": {"layers": 2, "experts": 16, "window": 16},
}


def shrunken(name):
    return dataclasses.replace(standins.named(name), **NARROW | SHRUNKEN[name])


def _others():
    for size in (1, 2, 4, 8, 16, 64, 512):
        yield from (Nodes(text).at(size) for text in PROGRAMS if size in (1, 4, 512))
        yield Delta(128, 32, 16).at(size)
        yield from (dataclasses.replace(heads, tokens=size).at(4096) for heads in HEADS)


@cache
def _expected(tree):
    return sorted(
        {*_others()}
        | {
            problem.at(size)
            for model in map(resolve.resolve, MODELS)
            for fused in (False, True)
            for problem in estimate.problems(model, tree, 1, fused)[0]
            for size in (1, 2, 4, 16, 64, 512)
        }
    )


def problems(tree, wanted):
    # No estimate knows what the CPU repacks.
    repacked = (
        dataclasses.replace(one, operands=(*one.operands, "repacked"))
        for one in _expected(tree)
        if one.op == "mul_mat_id"
    )
    found = list(filter(wanted, _expected(tree))) or list(filter(wanted, repacked))
    assert found, "Add a stand-in that dispatches such a problem to MODELS."
    return found
