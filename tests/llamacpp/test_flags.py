"""llama.cpp's flags, and options that hold several values."""

import re

import pytest
import typer
from typer.testing import CliRunner

from tuner.cli import shared
from tuner.llamacpp import placement
from tuner.llamacpp.batches import Batches
from tuner.support.errors import InputError

TAKEN = {
    **{"-ngl": "7", "-ot": "a=CPU", "-ncmoe": "2", "-cmoe": None, "-c": "64", "-b": "64", "-ub": "64", "-fa": "off"},
    **{"-ctk": "q8_0", "-ctv": "q8_0", "-nkvo": None, "-nr": None, "-t": "3", "-fit": "off", "-fitt": "64"},
    **{"-ncffn": "2", "-kvo": None, "--repack": None, "-fitc": "64", "-np": "4", "--swa-full": None},
}


def meaning(*flags):
    return vars(placement.parse(flags)) | {"flags": None}


def test_no_flag_of_llama_cpp_is_taken_for_another(tree):
    lists = re.findall(r'\{((?:\s*"-[\w.-]+",?)+)\s*\}', tree.read("common/arg.cpp"))
    groups = [re.findall(r'"(.*?)"', names) for names in lists]
    assert {"-ts", "-tb", "-tbd", "-cb", "-bs", *TAKEN} <= {name for group in groups for name in group}
    for group in groups:
        short = next((name for name in group if name in TAKEN), None)
        for name in group:
            if short:
                value = [TAKEN[short]] if TAKEN[short] else []
                assert meaning(name, *value) == meaning(short, *value)
                continue
            for value in ([], ["8"], ["3,1"]):
                with pytest.raises(InputError, match=f"does not take the flag {re.escape(name)}\\. "):
                    placement.parse([name, *value])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-c4096", "two words: -c 4096"),
        ("-t8", "two words: -t 8"),
        ("--ctx 4096", "does not take the flag --ctx."),
        ("-c -t 8", "-c takes as its value a whole number, and has none"),
        ("-c 4k", "not '4k'"),
        ("-t 1_0", "not '1_0'"),
        ("-ot CPU", "PATTERN=BUFFER"),
        ("-cmoe 12", "'12' is neither"),
        ("--cpu-moe=0", "takes no value"),
    ],
)
def test_a_fault_in_the_flags_is_named(flags, words):
    with pytest.raises(InputError, match=re.escape(words)):
        placement.parse(flags.split())


def test_flags_are_passed_on_as_llama_cpp_takes_them():
    placed = placement.parse(["-fa", "-c=64", "--n_gpu_layers", "-1", "-t", "-1", "-fit", "false"])
    assert placed.flags == ("-fa", "on", "-c", "64", "--n_gpu_layers", "-1", "-t", "-1", "-fit", "false")
    assert (placed.flash_attention, placed.context, placed.threads, placed.fit) == (1, 64, None, False)


def test_a_comma_between_thousands_is_not_two_batch_sizes():
    with pytest.raises(InputError, match="1,024 may be one number or two"):
        Batches.of("1,024", placement.parse([], 1024))


def given(*arguments):
    app, seen = typer.Typer(), {}

    @app.command()
    def command(cmake: shared.Cmake = None, tool: shared.Tools = None, target: shared.Targets = None):
        seen.update(cmake=cmake, tool=shared.tools(tool), target=target)

    CliRunner().invoke(app, arguments, catch_exceptions=False)
    return {name: value for name, value in seen.items() if value is not None}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], {}),
        (["--cmake", "-DA=ON -DB=ON", "--cmake", "-DC=1,-DD=2"], {"cmake": ["-DA=ON", "-DB=ON", "-DC=1", "-DD=2"]}),
        (["--cmake", "-DCMAKE_CXX_FLAGS=-O2 -DX=1"], {"cmake": ["-DCMAKE_CXX_FLAGS=-O2 -DX=1"]}),
        (["--tool", "a,b", "--tool", "c d"], {"tool": ["a", "b", "c", "d"]}),
        (["--tool", "None"], {"tool": []}),
        (["--target", "hopper, rdna4"], {"target": ["hopper", "rdna4"]}),
        (["--target", ""], {"target": [""]}),
    ],
)
def test_a_repeatable_option_may_hold_several_values(arguments, expected):
    assert given(*arguments) == expected


@pytest.mark.parametrize(("given", "printed", "kept"), [((), "20,13", (20, 13)), ((1.5, 0.5), "1,0", (1.5, 0.5))])
def test_fitting_shares_the_layers_out_unless_the_user_has(monkeypatch, tmp_path, given, printed, kept):
    monkeypatch.setattr(placement.shutil, "which", lambda name, path: name)
    answer = placement.process.Finished(True, f"-c 4096 -ngl 33 -ts {printed}\n")
    monkeypatch.setattr(placement.process, "run", lambda command, env: answer)
    split = placement.parse([]).split_over(["CUDA0", "CUDA1"], given)
    assert placement.fitted(split, tmp_path / "a.gguf", tmp_path, {}, lambda: None).shares == kept
