"""Problems of every registered op, as the stand-in models dispatch them."""

import dataclasses
from functools import cache

from tuner.llamacpp.model import estimate, resolve

MODELS = (
    "synth:tiny",
    "synth:tiny-moe",
    "synth:llama3-8b-q4_k_m",
    "synth:qwen3.6-35b-a3b-q4_k_m",
    "synth:gpt-oss-20b-mxfp4",
)


@cache
def _expected(tree):
    return sorted(
        {
            problem.at(size)
            for model in map(resolve.resolve, MODELS)
            for fused in (False, True)
            for problem in estimate.problems(model, tree, 1, fused)[0]
            for size in (1, 2, 4, 16, 64, 512)
        }
    )


def problems(tree, wanted):
    # No estimate knows what the CPU repacks.
    repacked = (dataclasses.replace(one, operands=(*one.operands, "repacked")) for one in _expected(tree))
    found = list(filter(wanted, _expected(tree))) or list(filter(wanted, repacked))
    assert found, "Add a stand-in that dispatches such a problem to MODELS."
    return found
