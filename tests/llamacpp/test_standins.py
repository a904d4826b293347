"""The stand-ins of each family: their headers at full size, and llama.cpp running shrunken ones."""

import math
from collections import Counter
from dataclasses import replace

import gguf
import numpy as np
import pytest
import samples
import sessions
from gguf import GGMLQuantizationType as Type

from tuner.llamacpp.model import estimate, resolve, standins, synth, uses
from tuner.llamacpp.model.standins import blocks
from tuner.llamacpp.placement import Placement
from tuner.measure.served import ServedModel, Stepper
from tuner.measure.worker.model import Reading
from tuner.measure.worker.supervisor import Worker
from tuner.session import start


@pytest.fixture(params=samples.SHRUNKEN)
def shrunken(request, monkeypatch, tmp_path):
    name = request.param
    monkeypatch.setitem(standins.STAND_INS, name, samples.shrunken(name))
    synth.write(name, tmp_path / "shrunken.gguf")
    return name, tmp_path / "shrunken.gguf"


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    options = sessions.options("cpu", tmp_path_factory.mktemp("built"), tools=(), llama_flags=("-t", "1"))
    with Worker(start.build(options).setup) as opened:
        yield opened


# As llama.cpp reports them for the published files.
@pytest.mark.parametrize(
    ("name", "tensors", "parameters", "size"),
    [
        ("qwen3.5-9b-q4_k_m", 427, 8_953_803_264, 5_669_554_176),
        ("qwen3.6-35b-a3b-q4_k_m", 753, 35_505_251_456, 22_652_396_032),
        ("gemma4-26b-a4b-q4_k_m", 658, 25_233_142_046, 16_780_192_888),
        ("gpt-oss-20b-mxfp4", 459, 20_914_757_184, 12_096_558_336),
    ],
)
def test_a_stand_in_has_the_size_of_the_published_file(name, tensors, parameters, size):
    made = [(math.prod(shape), *gguf.GGML_QUANT_SIZES[kind]) for _, shape, kind in standins.named(name).tensors()]
    assert len(made) == tensors
    assert sum(count for count, _, _ in made) == parameters
    assert sum(count // values * block_bytes for count, values, block_bytes in made) == size


def test_the_unquantized_llama_differs_from_the_quantized_in_types_alone():
    quantized = standins.named("llama3.2-1b-q8_0").tensors()
    expected = [(name, shape, Type.BF16 if len(shape) > 1 else Type.F32) for name, shape, _ in quantized]
    assert [*standins.named("llama3.2-1b-bf16").tensors()] == expected


def test_llama_cpp_gives_logits_in_scale_and_spreads_tokens_over_the_experts(shrunken, worker):
    name, path = shrunken
    model, stepper = standins.named(name), Stepper(worker, ServedModel(path, Placement()), 64)
    at_once = stepper.logits({}, Reading(64, 64, True), {})
    one_by_one = stepper.logits({}, Reading(64, 1, True), at_once.routes)
    assert np.isfinite(at_once.logits).all()
    assert 0.7 < at_once.logits.std() < 1.4
    assert np.var(one_by_one.logits - at_once.logits) < 1e-3
    assert len(at_once.routes) == (model.layers - getattr(model, "drafts", 0) if model.experts else 0)
    for chosen in at_once.routes.values():
        tokens = Counter(chosen)
        assert len(tokens) > 0.75 * model.experts
        assert max(tokens.values()) < 0.75 * 64


@pytest.mark.parametrize("slots", [1, 2])
def test_a_context_that_is_taken_back_to_its_depth_gives_the_logits_of_one_just_filled(shrunken, worker, slots):
    served = ServedModel(shrunken[1], Placement(slots=slots, shared_cache=True, context=512, ubatch=32))
    stepper, reading = Stepper(worker, served, slots, depth=96), Reading(8, slots, True, slots > 1)
    filled = stepper.logits({}, reading).logits
    stepper.time_in_turn([{}], 40, 2)
    assert np.var(stepper.logits({}, reading).logits - filled) < 1e-3
    assert np.var(replace(stepper, depth=0).logits({}, reading).logits - filled) > 1e-2


@pytest.mark.parametrize(("slots", "full", "cells"), [(1, False, 256), (16, False, 512), (1, True, 2048)])
def test_a_sliding_window_has_a_small_cache_and_the_header_tells_its_size(shrunken, worker, slots, full, cells):
    name, path = shrunken
    placed = Placement(slots=slots, shared_cache=True, full_windows=full, context=2048, ubatch=32)
    stepper, reading = Stepper(worker, ServedModel(path, placed), 1, depth=40), Reading(2, 1, True)
    before, caches = stepper.logits({}, reading).logits, stepper.caches()
    sizes = {"gemma4-26b-a4b-q4_k_m": [cells] * 5 + [2048], "gpt-oss-20b-mxfp4": [cells, 2048]}.get(name, [])
    assert caches == {f"cache_k_l{layer}": size for layer, size in enumerate(sizes)}
    listed = estimate.window_caches(resolve.resolve(str(path)), placed)
    assert listed.items() <= caches.items() and len(listed) == 5 * (name.startswith("gemma") and not full)
    assert np.var(stepper.logits({}, reading).logits - before) < 1e-3


def test_a_written_stand_in_is_what_its_name_promised_and_can_be_replaced(shrunken):
    name, path = shrunken
    promised, written = resolve.resolve(f"synth:{name}"), resolve.resolve(str(path))
    assert [replace(tensor, offset=0) for tensor in written.tensors] == promised.tensors
    for key, value in promised.metadata.items():
        assert written.metadata[key] == (np.float32(value) if isinstance(value, float) else value)
    synth.write("tiny", path)
    assert resolve.resolve(str(path)).stand_in == "tiny"


@pytest.mark.parametrize("name", samples.SHRUNKEN)
def test_every_matrix_is_known_and_only_a_draft_head_is_idle(name, tree):
    model = resolve.resolve(f"synth:{name}")
    found = uses.of(model, tree)
    assert [use for use in found if use.idle] == [use for use in found if use.tensor.name.startswith("blk.40.")]
    problems, skipped = estimate.problems(model, tree, 1, fused=False)
    assert sum(map(len, problems.values())) + len(skipped) == len(found)


@pytest.mark.parametrize("kind", [Type.Q5_0, Type.MXFP4, Type.BF16, Type.F16, Type.F32], ids=lambda kind: kind.name)
@pytest.mark.parametrize("deviation", [0.004, 0.0186, 1.0])
def test_weights_are_centred_with_the_deviation_asked_for(kind, deviation):
    [piece] = blocks.Pool(kind, deviation, np.random.default_rng(0)).draw(20_000)
    values = gguf.dequantize(piece, kind) / deviation
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.04)


def test_a_tensor_of_several_slices_is_whole_blocks_that_do_not_repeat(monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "_SLICE_BYTES", 100_000)
    synth.write("tiny-moe", tmp_path / "sliced.gguf")
    stacks = [tensor for tensor in gguf.GGUFReader(tmp_path / "sliced.gguf").tensors if "up_exps" in tensor.name]
    experts = np.concatenate([gguf.dequantize(stack.data, stack.tensor_type) for stack in stacks])
    assert experts.std(axis=(1, 2)) * math.sqrt(512) == pytest.approx(1, abs=0.03)
    assert np.abs(np.triu(np.corrcoef(experts.reshape(len(experts), -1)), 1)).mean() < 0.01


def test_a_cached_file_is_not_taken_for_a_stand_in_with_other_settings(monkeypatch):
    name = "gpt-oss-20b-mxfp4"
    before = synth.digest(name)
    monkeypatch.setitem(standins.STAND_INS, name, replace(standins.named(name), window=64))
    assert synth.digest(name) != before
