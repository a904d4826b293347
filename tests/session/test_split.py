"""Which cards a server line is tuned on. tests/emulated/vulkan has a whole run on two."""

import shlex

import pytest

from tuner.session import serving, split
from tuner.session.options import Options
from tuner.session.session import Request
from tuner.support.errors import InputError
from tuner.targets.backends.interface import Device
from tuner.targets.backends.registry import BACKENDS


def card(index, name, arch, gigabytes, **more):
    return Device("cuda", index, name, arch, 82, gigabytes << 30, 0, "", "CUDA0", {"PIN": str(index)}, **more)


@pytest.fixture(autouse=True)
def cards(monkeypatch):
    present = {
        "cuda": [card(0, "3090", "sm_86", 24), card(1, "3090", "sm_86", 24), card(2, "5090", "sm_120", 32)],
        "hip": [Device("hip", 0, "9070", "gfx1201", 64, 16 << 30, 0, "", "ROCm0")],
        "vulkan": [],
    }
    for name, devices in present.items():
        monkeypatch.setattr(BACKENDS[name], "devices", lambda own=devices: own)
    return present


def runs(line, **more):
    return split.by_card(serving.followed(Options(model="synth:tiny", llama_flags=shlex.split(line), **more))[0])


@pytest.mark.parametrize(
    ("line", "tuned", "flags"),
    [
        ("-sm layer", {"CUDA0", "CUDA2"}, "-dev CUDA0,CUDA1,CUDA2"),
        ("-ts 3/1", {"CUDA0"}, "-dev CUDA0,CUDA1 -ts 3,1"),
        ("-ts 0,0.4,0.6 -mg 1", {"CUDA1", "CUDA2"}, "-dev CUDA1,CUDA2 -ts 0.4,0.6"),
        ("-dev cuda2,CUDA1 --tensor-split=2,1,", {"CUDA1", "CUDA2"}, "-dev CUDA2,CUDA1 -ts 2,1"),
    ],
)
def test_each_kind_of_card_is_tuned_once_with_the_model_on_all(line, tuned, flags):
    found = runs(line, budget_seconds=600)
    assert sorted(one.chosen()[0].ggml_name for one in found) == sorted(tuned)
    assert {(" ".join(Request.of(one).placement.flags), len(one.chosen()[0].pin)) for one in found} == {(flags, 0)}
    assert sum(one.budget_seconds for one in found) == 600


@pytest.mark.parametrize(
    ("line", "index"),
    [
        *(("", 2), ("-sm none", 2), ("-mg 1", 2), ("-sm none -mg 1", 1), ("-dev CUDA0", 0), ("-ts 0,1", 1)),
        ("-dev CUDA2,CUDA0 -sm none -mg 1", 0),
    ],
)
def test_a_line_for_one_card_selects_it(line, index):
    [one] = runs(line)
    assert (one.chosen()[0].pin, Request.of(one).placement.flags) == ({"PIN": str(index)}, ())


def test_a_line_may_name_another_backend_or_no_device():
    assert [runs(line)[0].chosen()[0].backend for line in ("-dev ROCm0", "-dev none")] == ["hip", "cpu"]


def test_the_environment_counts_unless_the_line_says_otherwise(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_TENSOR_SPLIT", "1,2")
    assert [runs(line)[0].shares for line in ("", "-ts 5,1")] == [(1, 2), (5, 1)]


def test_an_integrated_gpu_gets_no_layers_beside_others(cards):
    cards["cuda"][1] = card(1, "GB10", "sm_121", 128, integrated=True)
    assert Request.of(runs("-sm layer")[0]).placement.devices == ("CUDA0", "CUDA2")


@pytest.mark.parametrize(
    ("line", "more", "words"),
    [
        ("-dev CUDA3", {}, r"'CUDA3', and here there is CUDA0 \(3090\)"),
        ("-dev CUDA0,ROCm0", {}, "two backends"),
        ("-sm none -mg 3", {}, "no -mg 3"),
        ("-ts 1,1", {"device": 0}, "Give one"),
        ("-sm layer", {"arch": "ampere"}, "not the device present, 5090"),
    ],
)
def test_what_cannot_be_followed_is_refused(line, more, words):
    with pytest.raises(InputError, match=words):
        runs(line, **more)
