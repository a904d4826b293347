"""Whether a run is worth it, from a header and a card's name."""

import subprocess
import sys

import pytest
import typer

from tuner import cli as commands
from tuner.commands import plan
from tuner.session.options import Options
from tuner.support.errors import InputError
from tuner.targets import cards
from tuner.targets.spaces import space as spaces

DENSE, EXPERTS = "synth:llama3-8b-q4_k_m", "synth:qwen3-30b-a3b-q4_k_m"


def planned(model, *flags, arch="4090", batches="1"):
    return plan.plan(Options(model=model, arch=arch, llama_flags=flags, batches=batches))


def calls(result, op, batch):
    return sum(p["calls"] for p in result["problems"] if (p["op"], p["batch"]) == (op, batch))


@pytest.mark.parametrize(
    ("name", "arch", "units", "gib"),
    [
        ("4090", "sm_89", 128, 24),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "sm_89", 66, 16),
        ("9070 XT", "gfx1201", 64, 16),
        ("rx9070xt", "gfx1201", 64, 16),
        ("AMD Radeon(TM) RX 7900-XTX", "gfx1100", 96, 24),
        ("RX 9060 XT 8GB", "gfx1200", 32, 8),
        ("3080 10 GB", "sm_86", 68, 10),
    ],
)
def test_a_card_is_known_as_people_spell_it(name, arch, units, gib):
    card = cards.named(name)
    assert (spaces.select(name)[1], card.compute_units, card.memory_bytes) == ([arch], units, gib << 30)


def test_every_card_has_a_space_and_a_near_name_is_no_card():
    assert all(spaces.select(card.name)[1] == [card.arch] for card in cards.every().values())
    for name in ("4091", "RTX 4090 Laptop", "XT"):
        with pytest.raises(InputError, match="Unknown architecture"):
            spaces.select(name)


def test_the_ceiling_and_the_memory_follow_from_the_models_bytes():
    result = planned(DENSE, "-c", "32768")
    assert result["bytes_per_token"] == {"device": pytest.approx(4.62e9, rel=0.002), "cpu": 0}
    assert result["ceiling_tokens_per_second"] == pytest.approx(1008 / 4.62, rel=0.002)
    # 32 layers with 8 heads of 128, as keys and values of two bytes; and the table of tokens in Q4_K.
    memory = result["memory_bytes"]
    assert (memory["cache"], memory["cpu"]) == (32 * 8 * 128 * 4 * 32768, 128256 * 4096 * 144 // 256)
    assert planned(DENSE, "-c", "32768", "-ctk", "q8_0", "-ctv", "q8_0")["memory_bytes"]["cache"] == 34 << 26
    gate_and_up = 32 * 2 * 14336 * 4096 * 144 // 256
    matmuls = [p["share"] for p in result["problems"] if (p["op"], p["batch"]) == ("mul_mat", 1)]
    assert matmuls[0] / sum(matmuls) == pytest.approx(gate_and_up / result["bytes_per_token"]["device"])
    assert (sum(p["share"] for p in result["problems"]), result["warnings"]) == (pytest.approx(1), [])


def test_experts_on_the_cpu_are_tuned_only_for_prompts():
    whole, split = (planned(EXPERTS, *flags, batches="1,512") for flags in ([], ["-ncmoe", "12"]))
    assert [calls(result, "mul_mat_id", size) for result in (whole, split) for size in (1, 512)] == [96, 96, 72, 96]
    assert sum("on the CPU" in item["reason"] for item in split["skipped"]) == 12 * 3
    assert 0 < split["bytes_per_token"]["cpu"] < split["bytes_per_token"]["device"]
    assert sum(split["bytes_per_token"].values()) == pytest.approx(whole["bytes_per_token"]["device"])


@pytest.mark.parametrize(
    ("flags", "left"),
    [(["-ngl", "0"], 0), (["-ngl", "1"], 1), (["-ngl", "11"], 41), (["-ot", r"blk\.[0-3]\.attn_v=CPU"], 129)],
)
def test_the_plan_has_only_what_the_flags_put_on_the_card(flags, left):
    # A layer has four launches, as Q and K go together with or without V.
    assert calls(planned(DENSE, *flags), "mul_mat", 1) == left


@pytest.mark.parametrize(("flags", "sliding"), [((), {1536}), (("--swa-full",), {8192, 65536})])
def test_layers_with_a_window_are_tuned_at_the_size_of_their_cache(flags, sliding):
    problems = planned("synth:gemma4-26b-a4b-q4_k_m", "-c", "65536", *flags)["problems"]
    depths = {size: {p["depth"] for p in problems if p.get("head_size") == size} for size in (256, 512)}
    assert depths == {256: sliding, 512: {8192, 65536}}


def test_a_pattern_that_is_no_regular_expression_is_refused():
    with pytest.raises(InputError, match="regular expressions"):
        planned(DENSE, "-ot", "blk.(1=CPU")


def test_the_text_says_that_a_model_does_not_fit(cli):
    shown = " ".join(cli("plan", "--arch", "RTX 4060", "--model", EXPERTS, "--batch", 1).stdout.split())
    assert all(words in shown for words in ("272 GB/s of the RTX 4060", "may not fit the card", "trials takes about"))


def test_the_overview_lists_every_command_and_imports_none():
    for group, names in commands.GROUPS.items():
        assert set(typer.main.get_command(commands.application(next(iter(names)))).commands) == set(names), group
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "tuner", "--help"], capture_output=True, text=True)
    assert (done.returncode, "Tune many models" in done.stdout) == (0, True)
    assert not {"numpy", "pydantic", "rich"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
