"""Whole steps, with their kernels in the order of llama.cpp's graphs."""

import pytest
import traces
from traces import ATTENTION, GATHER, MMQ, MMVQ, NORM, QUANTIZE, ROPE, TUNED, UPLOAD, Kernel

from tuner.commands import analyze

MMA = [Kernel("tuner::convert_columns(float const*)", 900), Kernel("void tuner::tuned_mul_mat_mma<c>(args)", 8000)]
SOFTMAX, FLOAT_MATMUL = Kernel("soft_max_f32<true, 0, 0>", 900), Kernel("mul_mat_vec_f<half, float, 1>", 900)


def stock(tokens):
    return [QUANTIZE, MMVQ if tokens <= 8 else MMQ]


def norm(rows):
    return NORM._replace(blocks=rows)


def attends(tokens, matmul):
    return [*matmul, norm(32 * tokens), ROPE, *matmul, *matmul, norm(8 * tokens), ROPE, ATTENTION, *matmul]


def without_rope(tokens, matmul):
    return [*matmul * 3, ATTENTION, *matmul]


def without_flash(tokens, matmul):
    return [*matmul, ROPE, FLOAT_MATMUL, SOFTMAX, FLOAT_MATMUL, *matmul]


def delta_net(tokens, matmul):
    mixing = [Kernel("ssm_conv_f32<true, 128, 4>", 900), GATHER, Kernel("gated_delta_net_cuda<128, false>", 30_000)]
    return [GATHER, *matmul, *mixing, norm(32 * tokens), *matmul, *matmul]


def dense(matmul):
    return matmul * 2


def experts(matmul):
    return [FLOAT_MATMUL, SOFTMAX, Kernel("k_argsort_f32_i32<1>", 9000), GATHER._replace(blocks=8), *matmul * 2]


def step(tokens, outputs, mixers=(attends,) * 3, ffn=dense, matmul=stock, crops_late=False):
    """The last layer keeps only the rows of the outputs, unless a draft head needs them all."""
    found = []
    for number, mixer in enumerate(mixers, 1):
        found += [norm(tokens), *mixer(tokens, matmul(tokens))]
        if number == len(mixers) and not crops_late:
            if not outputs:
                return found
            tokens = outputs
            found += [GATHER._replace(blocks=outputs)] * 2
        found += [norm(tokens), *ffn(matmul(tokens))]
    head = [GATHER._replace(blocks=outputs)] * crops_late + matmul(outputs)
    return [*found, norm(tokens), *(head if outputs else [])]


def analysed(dispatches, **known):
    return analyze.analyze(traces.trace("trace.csv", dispatches), analyze.Known(**known))


def counts(result):
    return {name: phase["dispatches"] for name, phase in result["phases"].items()}


def batches(result, phase):
    return {batch["tokens"]: batch["layers"] for batch in result["phases"][phase]["batches"]}


MODELS = {
    "dense": {},
    "hybrid": {"mixers": (delta_net, delta_net, attends, delta_net)},
    "recurrent": {"mixers": (delta_net,) * 3},
    "experts": {"ffn": experts},
    "experts without flash attention": {"ffn": experts, "mixers": (without_flash,) * 3},
    "sliding window, with RoPE in those layers only": {"mixers": (without_rope, attends, without_rope)},
    "with a draft head": {"mixers": (delta_net, attends) * 2, "crops_late": True},
    "one tuned kernel for every size": {"matmul": lambda tokens: MMA},
    "tuned vector kernels": {"matmul": lambda tokens: [TUNED] if tokens <= 8 else MMA},
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("slots", [1, 32])
def test_every_dispatch_is_in_the_phase_of_its_step(model, slots):
    def steps(*sizes):
        return [kernel for size in sizes for kernel in step(*size, **MODELS[model])]

    long, short, generated = steps((512, 0), (512, 0), (40, 1)), steps((4, 1)), steps(*[(slots, slots)] * 3, (1, 1))
    result = analysed([UPLOAD, *long, *generated, *short, *generated])
    assert counts(result) == {"setup": 1, "prompt": len(long + short), "generation": 2 * len(generated)}


@pytest.mark.parametrize("slots", [1, 4])
def test_a_tuned_build_that_has_folded_its_norms_into_matmuls_keeps_its_phases(slots):
    def folded(tokens):
        layer = [*MMA, Kernel("void tuner::tuned_nodes<c>(args)", 900, lines=tokens), ATTENTION, *MMA]
        return [*(layer + MMA * 2) * 2, *layer, *[GATHER._replace(blocks=tokens)] * 2, *MMA * 2, norm(tokens), *MMA]

    result = analysed([*step(48, slots), *folded(slots) * 3])
    assert (batches(result, "prompt"), batches(result, "generation")) == ({48: 3}, {slots: 9})


def test_a_phase_has_the_sizes_of_its_steps():
    result = analysed(step(512, 0) + step(512, 0) + step(40, 1) + step(4, 4) * 5 + step(1, 1))
    assert (batches(result, "prompt"), batches(result, "generation")) == ({512: 6, 40: 3}, {4: 15, 1: 3})


@pytest.mark.parametrize(("size", "phase"), [((512, 1), "prompt"), ((2, 1), "prompt"), ((64, 64), "generation")])
def test_a_trace_may_have_one_phase(size, phase):
    assert counts(analysed(step(*size) * 2)) == {phase: 2 * len(step(*size))}


def test_layers_that_run_on_the_outputs_alone_belong_to_their_step():
    def shared_cache(tokens):
        layers = [norm(tokens), *attends(tokens, [MMQ]), norm(tokens), MMQ, MMQ] * 2
        trailing = [norm(1), MMVQ, ROPE, ATTENTION, MMVQ, norm(1), MMVQ, MMVQ] * 2
        return [*layers, GATHER, *trailing, GATHER, norm(1), MMVQ]

    prompt, generated = shared_cache(40), shared_cache(1) * 2
    assert counts(analysed(prompt + generated)) == {"prompt": len(prompt), "generation": len(generated)}


@pytest.mark.parametrize("depth", [1, 2])
def test_a_draft_model_that_catches_up_is_generating(depth):
    def draft(*size):
        return step(*size, mixers=(attends,) * depth)

    prompt = step(300, 1) + draft(300, 1)
    drafted = (draft(1, 1) * 3 + step(4, 4) + draft(2, 1)) * 2
    assert counts(analysed((prompt + drafted) * 2)) == {"prompt": 2 * len(prompt), "generation": 2 * len(drafted)}


def test_a_step_that_the_trace_cuts_is_like_the_others_of_its_size():
    dispatches = (step(4, 4) * 3)[4:-20]
    assert counts(analysed(dispatches)) == {"generation": len(dispatches)}


def test_a_device_with_the_first_layers_takes_its_phases_from_the_one_with_the_last():
    first = [kernel for tokens in (40, 4, 4) for kernel in [norm(tokens), *attends(tokens, stock(tokens))] * 3]
    last = step(40, 1) + step(4, 4) * 2
    lines = [f'"{k.name}",{k.blocks},1,{n},{n + 1},{int(n >= len(first))}' for n, k in enumerate(first + last)]
    header = "Kernel_Name,Grid_Size_X,Workgroup_Size_X,Start_Timestamp,End_Timestamp,Agent_Id"
    result = analyze.analyze(traces.saved("two.csv", "\n".join([header, *lines, ""])), analyze.Known())
    assert (batches(result, "prompt"), batches(result, "generation")) == ({40: 6}, {4: 12})


@pytest.mark.parametrize("dispatches", [[k for k in step(4, 4) if k.name != GATHER.name], step(512, 512)])
def test_a_phase_that_cannot_be_told_is_unknown_and_no_advice_rests_on_it(dispatches):
    result = analysed([k._replace(ns=900_000) if k == ATTENTION else k for k in dispatches])
    assert list(result["phases"]) == ["unknown"]
    assert "phase is unknown" in result["warnings"][0]
    [attention] = [found for found in result["bottlenecks"] if found["subject"].startswith("attention")]
    assert attention["action"].startswith("tuner run") and "-ctk" not in attention["advice"]


def test_kernels_names_alone_tell_no_phase():
    result = analysed([k._replace(blocks="") for k in step(512, 1) + step(1, 1)])
    assert (result["phases"], "cannot be told apart" in result["warnings"][0]) == ({}, True)
    assert result["bottlenecks"][0]["action"] == "tuner run --model MODEL.gguf"


def test_other_numbers_of_slots_are_not_comparable():
    files = [traces.trace(f"{slots}.csv", step(slots, slots) * 5) for slots in (1, 4)]
    result = analyze.compare(*files, 0.03)
    assert result["phases"]["generation"]["verdict"] == "not comparable"
    assert "1 tokens against 4" in result["warnings"][0]


def actions(dispatches, **known):
    return {found["subject"]: found["action"] for found in analysed(dispatches, **known)["bottlenecks"]}


def test_the_tuning_line_has_the_model_and_the_sizes_of_the_steps_that_take_the_time():
    dispatches = step(1024, 0) + step(700, 1) + step(4, 4) * 9 + step(3, 3) * 5 + step(1, 1)
    found = actions(dispatches, model="synth:llama2-7b-q4_0")
    assert found["MMVQ in generation"] == "tuner run --model synth:llama2-7b-q4_0 --batch 3,4"
    assert found["MMQ in prompt"] == "tuner run --model synth:llama2-7b-q4_0 --batch 1024 --ubatch 1024"


def test_a_flag_is_advised_only_in_the_phase_where_it_helps():
    def slow(kernels):
        return [k._replace(ns=900_000) if k == ATTENTION or "argsort" in k.name else k for k in kernels]

    dispatches, line = slow(step(512, 1, ffn=experts) + step(1, 1, ffn=experts)), "tuner run --model MODEL.gguf --batch"
    found, advice = actions(dispatches), {one["subject"]: one["advice"] for one in analysed(dispatches)["bottlenecks"]}
    assert [found[f"attention in {phase}"] for phase in ("prompt", "generation")] == [f"{line} 512", f"{line} 1"]
    assert ["-ctk q8_0" in advice[f"attention in {phase}"] for phase in ("prompt", "generation")] == [False, True]
    assert [found[f"MoE in {phase}"] for phase in ("prompt", "generation")] == ["-b 2048 -ub 1024", f"{line} 1"]
    assert actions(step(1, 1, mixers=(delta_net,) * 2))["recurrent in generation"] is None
