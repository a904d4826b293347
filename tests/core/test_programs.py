"""Runs of small nodes: their reference against ggml's unfused nodes, and what may pass for a program."""

import sys

import numpy as np
import on_the_cpu
import pytest
import samples

from tuner.core.ops.matmul import Matmul
from tuner.core.ops.nodes import Nodes, reference
from tuner.core.problem import Problem

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the libraries are loaded by their Linux names")


@needs_linux
@pytest.mark.parametrize("tokens", [1, 3])
def test_the_unfused_nodes_give_the_reference(tokens):
    problems = [Problem.parse(Nodes(text).at(tokens).key) for text in samples.PROGRAMS]
    problems += [Matmul("q4_K", 256, 1024, glu="SWIGLU", operands=("gate", "norm")).at(tokens)]
    problems += [Problem.parse(one.at(tokens).key) for one in samples.SMALL_DELTAS]
    for operands in ((), ("norm",)):
        problems += [Matmul("q4_K", 256, 1024, operands=operands, siblings=(("q6_K", 64), ("q8_0", 32))).at(tokens)]
    assert [(str(problem), fault) for problem in problems for fault in on_the_cpu.faults(problem)] == []


@pytest.mark.parametrize(
    "text",
    [
        "x.8.1",
        "x.8.1+norm.8.1/0",
        "x.8.1+norm.8.1/1/out",
        "x.8.1+norm.16.1/0/out",
        "x.0.1+norm.0.1/0/out",
        "x.8.1+silu.8.1/0+copy.8.1/1.1.8.1.1.8/out",
        "x.8.1+w.3.1+mul.8.1/0/1/out",
        "x.8.1+system.8.1/0/out",
        "x.48.1+hadamard.48.1/0/out",
        "x.8.1+position.1.1+rope.8.1.16.2/0/1/out",
        "x.8.1+position.4.1+rope.8.1.8.40.0.0.0.0/0/1/out",
        "x.48.1+cell.1.1+put_q8_0.48.1/0/1/out",
        "x.32.1+cell.1.1+put_f16.32.1/0/1/out+silu.32.1/2/out",
        "x.99999999.9+silu.99999999.9/0/out",
        'x.8.1+silu.8.1/0/out";',
        "x.8.1" + "+silu.8.1/0/out" * 48,
    ],
)
def test_a_program_that_does_not_fit_together_is_no_key(text):
    with pytest.raises(ValueError, match="is not a problem key"):
        Problem.parse(f"nodes-f32-b1.1-{text}")


@pytest.mark.parametrize("cache_type", ["f32", "f16", "q8_0", "q4_0"])
def test_one_wrong_value_is_a_fault_in_any_cache(cache_type):
    expected = np.random.default_rng(0).standard_normal((3, 256))
    got = expected.astype(np.float32)
    assert reference.fault(expected, got, cache_type, reference.TOLERANCE) is None
    got[2, 77] += 1.5
    assert reference.fault(expected, got, cache_type, reference.TOLERANCE)
