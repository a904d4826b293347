"""`compare` on llama-batched-bench, test-backend-ops, and every setting of llama-bench."""

import json

import pytest
from traces import saved

from tuner.commands import analyze
from tuner.support.errors import InputError


def compared(before, after):
    return analyze.compare(saved("before", before), saved("after", after), 0.03)


def table(*speeds, ubatch=512):
    lines = [
        f"main: n_kv_max = 4096, n_batch = 2048, n_ubatch = {ubatch}, flash_attn = -1, is_pp_shared = 0",
        "|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |",
        "|-------|--------|------|--------|----------|----------|----------|----------|----------|----------|",
    ]
    row = "|   128 |     64 | {:4} |    192 |    0.064 |  2000.00 |    0.800 | {:8.2f} |    0.864 |   222.22 |".format
    return "\n".join([*lines, *(row(*each) for each in zip((1, 4), speeds, strict=True)), ""])


def jsonl(*speeds):
    fields = {"n_batch": 2048, "n_ubatch": 512, "flash_attn": -1, "pp": 128, "tg": 64, "speed_pp": 2000.0}
    return "".join(json.dumps(fields | {"pl": b, "speed_tg": s}) + "\n" for b, s in zip((1, 4), speeds, strict=True))


@pytest.mark.parametrize("form", [table, jsonl, lambda *speeds: table(*speeds).replace(".", ",")])
def test_each_count_of_sequences_has_its_prompt_and_its_generation(form):
    result = compared(table(80, 200), form(80, 100))
    assert [(test["test"], test["ratio"], test["verdict"]) for test in result["tests"]] == [
        ("pp128 before tg64, B=1", 1, "no evidence"),
        ("tg64 after pp128, B=1", 1, "no evidence"),
        ("pp128 before tg64, B=4", 1, "no evidence"),
        ("tg64 after pp128, B=4", 0.5, "no evidence"),
    ]
    assert (result["kind"], result["same_work"]) == ("llama-batched-bench", True)


def test_appended_runs_are_evidence_and_another_setting_is_named():
    before = table(80, 200) + table(81, 202) + table(80, 199)
    result = compared(before, table(80, 100) + table(81, 101) + table(79, 100))
    assert [test["verdict"] for test in result["tests"][1::2]] == ["no significant change", "slower"]
    assert compared(before, table(90, 300, ubatch=1024))["tests"][1]["differences"] == ["n_ubatch 512 -> 1024"]


def test_a_run_without_generation_has_only_prompts():
    content = table(80, 200).replace("     64 |", "      0 |").replace("80.00", "-nan")
    assert [test["test"] for test in compared(content, content)["tests"]] == [
        f"pp128 before tg0, B={b}" for b in (1, 4)
    ]


def cases(*times):
    line = "  MUL_MAT(type_a=q4_K,n={}):  900 runs - {:8.2f} us/run - 117.44 MFLOP/run - 1.00 TFLOPS\n".format
    return "".join(line(*each) for each in zip((1, 512), times, strict=True))


def test_the_cases_of_test_backend_ops_are_compared_one_by_one():
    result = compared(cases(10, 400) + cases(10.1, 401) * 2, cases(20, 200) + cases(20.1, 201) * 2)
    assert [(test["model"], test["test"], test["verdict"]) for test in result["tests"]] == [
        ("MUL_MAT", "type_a=q4_K,n=1", "slower"),
        ("MUL_MAT", "type_a=q4_K,n=512", "faster"),
    ]
    assert (result["unit"], result["regression"]) == ("runs/s", True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (table(80, 200)[:-4], "line 5: this row is cut short"),
        (table(80, 200)[:-95], "line 5: this row is cut short"),
        (jsonl(80, 200)[:-4], "line 2: this line's JSON is cut short"),
        (table(80, 200).replace("80.00", "fast"), "line 4: speed_tg 'fast' is not a number"),
        (cases(1, 2), "llama-batched-bench's results and after is test-backend-ops's results"),
    ],
    ids=range(5),
)
def test_what_cannot_be_compared_is_refused_with_the_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        compared(table(80, 200), content)


# Each of llama-bench's settings: its name in JSON, its title in a table, and its default.
SETTINGS = """\
n_batch n_batch 2048, n_ubatch n_ubatch 512, cpu_mask cpu_mask 0x0, cpu_strict cpu_strict 0, poll poll 50,
type_k type_k f16, type_v type_v f16, n_cpu_moe n_cpu_moe 0, split_mode sm layer, main_gpu main_gpu 0,
no_kv_offload nkvo 0, flash_attn fa -1, devices dev auto, tensor_split ts 0.00, tensor_buft_overrides ot none,
load_mode lm auto, lazy_mode lazy_mode auto, embeddings embd 0, no_op_offload nopo 0, no_host noh 0, repack rpk 1,
fit_target fitt 0, fit_min_ctx fitc 0"""


def test_every_setting_of_llama_bench_is_the_same_in_json_and_in_a_table():
    names, titles, defaults = zip(*map(str.split, SETTINGS.split(",")), strict=True)
    result = {"model_type": "m", "n_prompt": 0, "n_gen": 8, "avg_ts": 9, "stddev_ts": 1}
    before = json.dumps(result | dict(zip(names, defaults, strict=True)))
    assert compared(before, "| model | test | t/s |\n| m | tg8 | 9.00 ± 1.00 |\n")["same_work"]
    changed = f"| model | {' | '.join(titles)} | test | t/s |\n| m |{' 7 |' * len(titles)} tg8 | 9.00 ± 1.00 |\n"
    assert sorted(each.split()[0] for each in compared(before, changed)["tests"][0]["differences"]) == sorted(names)
