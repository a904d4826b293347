"""Attention's checks: they pass what is right, and reject the faults that such kernels have."""

import dataclasses
import sys

import numpy as np
import on_the_cpu
import pytest

from tuner.core.ops.attention import Attention, reference

PROBLEMS = [
    Attention("f16", "f16", 128, 8, 2).at(8192),
    Attention("f16", "f16", 64, 16, 2, tokens=3, sequences=2, sinks=True).at(768),
    Attention("f16", "f16", 80, 4, 4, tokens=40).at(512),
]
SPLITS = 4


def as_halves(values):
    return values.astype(np.float16).view(np.uint8), values.astype(np.float16).astype(np.float32)


def attended(problem, case, keys, values, mask, fault):
    """Plainly, in float32, over a cache that is split as a kernel splits it."""
    if fault == "drops the last block":
        mask[..., -32:] = -np.inf
    if fault == "sees one cell too many":
        mask[..., 1:] = np.maximum(mask[..., 1:], np.where(mask[..., :-1] == 0, 0, -np.inf))
    if fault == "sees one cell too few":
        mask[..., :-1] += np.where(mask[..., 1:] == -np.inf, -np.inf, 0)
    output = np.empty_like(case.queries)
    for sequence, head in np.ndindex(problem.sequences, problem.heads):
        own_keys, own_values = (cache[sequence][:, head // problem.group] for cache in (keys, values))
        logits = case.queries[sequence, :, head] @ own_keys.T * reference.scale_of(problem) + mask[sequence]
        parts = logits.reshape(problem.tokens, SPLITS, -1)
        peaks = np.maximum(parts.max(axis=2, keepdims=True), -1e30) * (fault != "does not subtract the peak")
        weights, top = np.exp(parts - peaks), peaks.max(axis=1, keepdims=True)
        weights = (weights * (1 if fault == "merges unscaled" else np.exp(peaks - top))).reshape(logits.shape)
        sink = np.exp(case.sinks[head] - top[:, 0]) if problem.sinks and fault != "has no sinks" else 0
        output[sequence, :, head] = weights @ own_values / (weights.sum(axis=1, keepdims=True) + sink)
    return output


def verdicts(problem, fault, seed):
    rng = np.random.default_rng(seed)
    caches = [reference.Cache.drawn(problem, problem.depth_max // 256, as_halves, rng)[1] for _ in range(2)]
    cells = [[cache.cells(at).astype(np.float32) for at in range(problem.sequences)] for cache in caches]
    for aim, ragged, windowed in (("near", True, True), ("none", True, False), ("far", False, False)):
        sight = reference.Sight.drawn(problem, ragged, windowed, rng)
        case = reference.case(problem, *caches, sight, aim, rng)
        with np.errstate(all="ignore"):
            output = attended(problem, case, *cells, sight.mask().astype(np.float32), fault)
        yield case.fault(output, 1e-3 if fault is None else reference.TOLERANCE)


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_plain_attention_gives_the_reference(problem):
    assert list(verdicts(problem, None, 0)) == [None] * 3


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
@pytest.mark.parametrize(
    "fault", ["drops the last block", "sees one cell too many", "sees one cell too few", "merges unscaled"]
)
def test_a_fault_is_rejected_on_every_draw(problem, fault):
    assert all(any(verdicts(problem, fault, seed)) for seed in range(5))


@pytest.mark.parametrize("fault", ["has no sinks", "does not subtract the peak"])
def test_sinks_and_large_logits_count(fault):
    assert any(verdicts(PROBLEMS[1], fault, 0))


@pytest.mark.skipif(sys.platform != "linux", reason="the libraries are loaded by their Linux names")
def test_ggmls_own_attention_passes_on_the_rig():
    assert [on_the_cpu.faults(problem, further_checks=True) for problem in PROBLEMS] == [[]] * len(PROBLEMS)
    # It quantizes the queries too.
    assert on_the_cpu.faults(dataclasses.replace(PROBLEMS[1], type="q8_0", value_type="q4_0")) == []


def test_a_range_is_probed_at_whole_steps_down_to_an_empty_context():
    prompt = Attention("f16", "f16", 128, 32, 8, tokens=512).at(512).within(40_000)
    assert (prompt.sizes[-1], prompt.probes(256)[-1], prompt.within(1 << 20).sizes[-1]) == (39_936, 512, 131_072)
    assert all(depth % 256 == 0 for depth in prompt.probes(256))
    assert (prompt.in_model.least_depth, prompt.over(768, 39_936).least_depth) == (0, 768)
    assert [prompt.runs_at(batch) for batch in (256, 257, 512, 513)] == [False, True, True, False]


def test_generation_with_a_long_context_is_tuned_on_a_short_one_too():
    one, four = (Attention("f16", "f16", 128, 32, 8, sequences=count) for count in (1, 4))
    assert (one.at(32768).nearer(1), four.at(8192).nearer(4)) == ([one.at(8192)], [four.at(2048)])
    assert one.at(16384).nearer(1) == one.at(131072).nearer(0) == []
    deep = one.over(512, 32768)
    others = one.over(256, 8192), one.at(256), four.over(256, 2048), deep
    assert [deep.lies_behind(other) for other in others] == [True, False, False, False]
