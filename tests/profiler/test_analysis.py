import gzip
import itertools
import json
import re
from pathlib import Path

import pytest
import traces
from traces import BLAS, MMQ, MMVQ, QUANTIZE, TUNED, UPLOAD, Kernel, generation, prompt, trace

from profiler import formats, kernels, timeline
from tuner.commands import analyze
from tuner.commands.analyze import Known
from tuner.llamacpp.model import resolve
from tuner.support import paths
from tuner.support.errors import InputError


def analysed(dispatches, head=traces.H100, gap_ns=0, **known):
    return analyze.analyze(trace("trace.csv", dispatches, head=head, gap_ns=gap_ns), Known(**known))


NAMES = {
    "MMVQ": [
        *(MMVQ.name, TUNED.name, "mul_mat_vec_q", "mul_mat_vec_q.kd", "void mul_mat_vec_q_moe<(ggml_type)12, 2>(int)"),
        *("void tuner::join_splits<true>(tuner::mmvq_args, int)", "_ZL13mul_mat_vec_qIL9ggml_type12ELi1EEvPKv"),
        "_ZN5tunerL19tuned_mul_mat_vec_qI29tuner_0123456789abcdef_configEEvNS_9mmvq_argsE",
        "tuned_mul_mat_vec_own",
    ],
    "MMQ": [
        MMQ.name,
        "void mul_mat_q_stream_k_fixup<(ggml_type)12, 128, false>(int const*)",
        *("mul_mat_q_few<12>", "tuned_matmul_own"),
        "void tuner::tuned_mul_mat_mma<tuner_0123456789abcdef_config>(tuner::mma_args)",
        *("void tuner::tuned_mul_mat_int8<c>(tuner::int8_args)", "void tuner::quantize_columns<false>(args)"),
        *("tuner::convert_columns(float const*)", "void tuner::join_parts<true>(tuner::mma_args, int)"),
    ],
    "BLAS": [
        *(kernel.name for kernel in BLAS),
        "tuner::rescale_input(float const*)",
        "tuner::rescale_output(float*)",
        "Cijk_Alik_Bljk_HHS_BH.kd",
    ],
    "attention": [
        traces.ATTENTION.name,
        "flash_attn_stream_k_fixup_uniform<128>",
        "soft_max_f32<true, 512>",
        *(f"tuner::{name}<1>" for name in ("tuned_attention", "tuned_flash_attention", "join_attention")),
        "void tuner::find_mask_ends<16>(tuner_strided, int, int, int*)",
    ],
    "fused": ["void tuner::tuned_nodes<tuner_0123456789abcdef_config>(tuner_nodes_call)"],
    "MoE": ["topk_moe_cuda<128, true>", "mm_ids_helper<8>", "k_argsort_f32_i32<1>"],
    "RoPE": [traces.ROPE.name, "rope_neox<true>", "rms_norm_mul_rope_f32<128>"],
    "norm": [traces.NORM.name, "l2_norm_f32<32>"],
    "quantize": [
        QUANTIZE.name,
        "tuner::quantize_input(float const*, block_q8_1*, int)",
        "quantize_mmq_q8_1<1>",
        "tuner::normalize_input<1>",
    ],
    "element-wise": ["void k_bin_bcast<&(op_mul(float, float)), float>(float const*)", "tuner::finish_sums(int)"],
    "copy": ["__amd_rocclr_copyBuffer.kd", "[CUDA memcpy Host-to-Device]", "k_set_rows<float, long, __half>"],
    "recurrent": [
        "ssm_scan_f32<128>",
        "gated_delta_net_cuda<128, false>",
        "void tuner::tuned_gated_delta_net<c>(tuner_delta_call)",
        "gated_linear_attn_f32<64>",
        "gdn_single<2>",
    ],
    "other": ["<script>", "tuner::read_weights(int4 const*)"],
}


@pytest.mark.parametrize("category", kernels.CATEGORIES)
def test_a_kernels_name_tells_its_category(category):
    assert {name: kernels.category(name) for name in NAMES[category]} == dict.fromkeys(NAMES[category], category)


def test_each_of_the_tuners_own_kernels_has_a_listed_category():
    sources = "".join(path.read_text() for path in (paths.NATIVE / "kernels").iterdir())
    ours = set(re.findall(r"__global__ void __launch_bounds__\([^)]*\)\s+(\w+)\(", sources))
    listed = {kernels.function(name).removeprefix("tuner::") for names in NAMES.values() for name in names}
    assert "tuned_mul_mat_vec_q" in ours
    assert ours <= listed


@pytest.mark.parametrize(("in_prompt", "in_generation"), [([MMQ], [QUANTIZE, MMVQ]), (BLAS, [TUNED])])
@pytest.mark.parametrize("layers", [1, 40])
def test_phases_come_from_the_kernels_and_not_from_a_share_of_the_rows(in_prompt, in_generation, layers):
    first, second = prompt(3, in_prompt), generation(layers, in_generation)
    phases = analysed([UPLOAD, *first, *second, *first])["phases"]
    assert {name: (phase["dispatches"], phase["layers"]) for name, phase in phases.items()} == {
        "setup": (1, 0),
        "prompt": (2 * len(first), 6),
        "generation": (len(second), layers),
    }


def test_another_programs_trace_has_no_phases_and_no_advice_about_llama_cpp():
    result = analysed([Kernel("ampere_sgemm_128x64_nn", 9000), Kernel("softmax_warp_forward", 1000)] * 3)
    assert result["phases"] == {}
    assert all("no command of the tuner applies" in found["advice"] for found in result["bottlenecks"])


def test_a_kernel_that_starts_early_is_not_charged_for_its_wait():
    result = analysed(generation(4, [QUANTIZE, MMVQ._replace(early_ns=900)]))
    mmvq, quantize = result["categories"]["MMVQ"], result["categories"]["quantize"]
    assert (mmvq["total_ns"], mmvq["busy_ns"], quantize["busy_ns"]) == (12 * 10_900, 12 * 10_000, 12 * 1000)
    assert result["busy_ns"] == result["span_ns"]


def test_the_sample_of_a_counter_pass_has_no_timeline_and_no_phases():
    result = analysed(generation(1), head={"sampled": True})
    assert (result["busy_ns"], result["phases"]) == (None, {})
    assert any("is a sample" in warning for warning in result["warnings"])


def test_the_activity_chart_sums_to_the_busy_time_without_the_upload():
    read = formats.read(trace("trace.csv", [UPLOAD, *prompt(1), *generation(5)], gap_ns=500))
    shares = timeline.activity(read, timeline.attributed(read), 50)
    assert shares["MMQ"].sum() * shares.index[1] == pytest.approx(3 * MMQ.ns)
    assert shares["copy"].sum() * shares.index[1] == pytest.approx(traces.GATHER.ns)
    assert shares.sum(axis="columns").max() == pytest.approx(1)


@pytest.mark.parametrize(
    ("arch", "kernel", "expected"),
    [
        ("sm_90", MMVQ, (1, None)),
        ("sm_90", MMVQ._replace(registers=128), (0.25, "registers")),
        ("HOPPER", MMVQ._replace(shared_bytes=100_000), (0.125, "shared memory")),
        ("sm_90", MMVQ._replace(threads=32), (0.5, "block size")),
        ("gfx1201", MMVQ._replace(registers=256, threads=256), (0.25, "registers")),
    ],
)
def test_occupancy_and_what_limits_it(arch, kernel, expected):
    [launch] = analysed([kernel], head={}, arch=arch)["launches"]
    assert (launch["occupancy"], launch["occupancy_limiter"]) == expected


def test_without_a_device_nothing_about_it_is_guessed():
    result = analysed(generation(2, [MMVQ._replace(blocks=2)]), head={})
    assert not any({"occupancy", "share_of_limit"} & launch.keys() for launch in result["launches"])
    assert {found["kind"] for found in result["bottlenecks"]} == {"category"}


def test_too_few_blocks_are_diagnosed_as_grid_starvation():
    def starved(blocks):
        found = analysed(generation(2, [MMVQ._replace(blocks=blocks)]), head={}, compute_units=304)["bottlenecks"]
        return [item for item in found if item["kind"] == "grid starvation"]

    [found] = starved(128)
    assert "mul_mat_vec_q" in found["subject"]
    assert "split-k" in found["advice"]
    assert found["action"] == "tuner run --model MODEL.gguf --batch 1"
    assert found["at_stake_ns"] == round(found["ns"] * (304 - 128) / 304)
    assert not starved(304)


def test_low_occupancy_and_spills_are_named_unless_the_search_chose_them():
    def kinds(kernel):
        found = analysed(generation(2, [kernel._replace(shared_bytes=150_000, scratch_bytes=64)]))["bottlenecks"]
        return {item["kind"] for item in found} - {"category"}

    assert (kinds(MMVQ), kinds(TUNED)) == ({"occupancy", "spills"}, set())


def test_bottlenecks_are_ranked_and_leave_out_the_loading_of_the_model():
    found = analysed([UPLOAD, *prompt(1), *generation(50)], gap_ns=1000)["bottlenecks"]
    assert [item["subject"] for item in found[:3]] == [
        "MMVQ in generation",
        "MMQ in prompt",
        "Gaps between kernels in generation",
    ]
    assert "tuner run" in found[0]["advice"]
    assert not any("copy" in item["subject"] for item in found)


def steps_of_the_7b(count, bytes_per_ns):
    """Every Q4_0 matrix at one rate, with the gate fused."""

    def matmul(rows, k, matrices=1, type_id=2, bits=4.5):
        name = f"void mul_mat_vec_q<(ggml_type){type_id}, 1, true, false, false>(void const*)"
        return Kernel(name, round(rows * k * matrices * bits / 8 / bytes_per_ns), rows)

    square = matmul(4096, 4096)
    layer = [traces.NORM, square, traces.ROPE, square, traces.ROPE, square, traces.ATTENTION, square, traces.NORM]
    layer += [matmul(11008, 4096, 2), matmul(4096, 11008)]
    return [*layer * 32, traces.NORM, matmul(32000, 4096, 1, 14, 6.5625)] * count


def test_the_models_shapes_give_the_share_of_the_bandwidth_limit():
    result = analysed(steps_of_the_7b(3, 1500), model="synth:llama2-7b-q4_0")
    assert [rate["weights"] for rate in result["bandwidth"]] == [
        *("all", "q4_0, 4096 rows", "q4_0, 11008 rows", "q6_K, 32000 rows")
    ]
    assert [rate["share_of_limit"] for rate in result["bandwidth"]] == pytest.approx([0.5] * 4, rel=1e-3)
    assert not result["warnings"]
    assert result["bottlenecks"][0]["at_stake_ns"] == pytest.approx(result["bottlenecks"][0]["ns"] / 2, rel=1e-3)


def test_steps_of_several_sizes_give_no_rate():
    several = [k._replace(blocks=4) if k == traces.NORM else k for k in steps_of_the_7b(1, 1500)]
    result = analysed(
        [*steps_of_the_7b(1, 1500), *several[:-1], traces.GATHER._replace(blocks=4), MMVQ], model="synth:llama2-7b-q4_0"
    )
    assert (result["bandwidth"], "several sizes" in result["warnings"][0]) == ([], True)


def test_at_the_limit_the_advice_is_not_to_tune_and_above_it_there_is_a_warning():
    result = analysed(steps_of_the_7b(1, 1500), model="synth:llama2-7b-q4_0", gigabytes_per_second=1000)
    assert result["bottlenecks"][0]["kind"] == "bandwidth"
    assert "above the memory's peak" in result["warnings"][0]


def test_another_models_shapes_are_not_used():
    result = analysed(steps_of_the_7b(1, 1500), model="synth:llama3-8b-q4_k_m")
    assert result["bandwidth"] == []
    assert "do not fit" in result["warnings"][0]


def test_a_step_reads_only_the_experts_in_use():
    weights = analyze._weights(resolve.resolve("synth:qwen3-30b-a3b-q4_k_m"))
    assert 1.7e9 < sum(matrix.bytes_per_step for matrix in weights.matrices) < 2.1e9


def test_the_perfetto_timeline_has_every_dispatch_and_no_overlap_on_a_track():
    dispatches = [UPLOAD, *prompt(1), *generation(3, [QUANTIZE, MMVQ._replace(early_ns=900)]), Kernel('a"b\\', 5)]
    analyze.analyze(trace("trace.csv", dispatches), Known(), events=Path("events.json.gz"))
    events = json.loads(gzip.decompress(Path("events.json.gz").read_bytes()))["traceEvents"]
    slices = sorted((e["tid"], round(e["ts"] * 1000), round(e["dur"] * 1000), e["name"]) for e in events if "dur" in e)
    assert [name for track, *_, name in slices if track == 0] == ["setup", "prompt", "generation"]
    assert sorted(ns for track, _, ns, _ in slices if track) == sorted(k.ns + k.early_ns for k in dispatches)
    assert all(a[1] + a[2] <= b[1] for a, b in itertools.pairwise(slices) if a[0] == b[0])
    assert 'a"b\\' in {name for *_, name in slices}


def test_nothing_is_written_over_the_trace_or_without_a_timeline():
    path = traces.saved("stats.csv", "Name,Calls,TotalDurationNs\nmul_mat_q,2,100\n")
    with pytest.raises(InputError, match="would be overwritten"):
        analyze.analyze(path, Known(), page=path.absolute())
    with pytest.raises(InputError, match="no timeline"):
        analyze.analyze(path, Known(), events=Path("events.json"))
    assert [file.name for file in Path().iterdir()] == ["stats.csv"]


def test_the_command_prints_names_as_text_and_exits_with_2_on_bad_input(cli):
    path = trace("trace.csv.gz", [*generation(2), Kernel("[red]\x1b[2J", 9_000_000)])
    shown = cli("analyze", path)
    assert (shown.returncode, "[red]\\x1b[2J" in shown.stdout, "\x1b" in shown.stdout) == (0, True, False)
    assert cli.json("analyze", path)["categories"]["MMVQ"]["total_ns"] == 6 * MMVQ.ns
    path.write_bytes(path.read_bytes()[:-20])
    refused = cli("analyze", path, "--json")
    assert (refused.returncode, refused.stdout, "Traceback" in refused.stderr) == (2, "", False)
