"""Which runs of nodes the GPU hook gives to one kernel. That takes only ggml, and no GPU."""

import ctypes
import sys
from pathlib import Path

import doubles
import pytest

from tuner.llamacpp.source import hooks
from tuner.session import start
from tuner.session.options import Options
from tuner.targets.backends.compiler import host_compiler

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the library is loaded by its Linux name")


@pytest.fixture(scope="module")
def run_length(tree, tmp_path_factory):
    folder, base = tmp_path_factory.mktemp("runs"), start.build(Options(arch="cpu", tools=())).base
    for name, text in hooks.hooked_files(tree).items():
        (folder / Path(name).name).write_text(text)
    source, ggml = Path(doubles.__file__).with_name("fused-runs.cpp"), base.link_library("ggml-base")
    includes = [folder, tree.root / "ggml/include", tree.root / "ggml/src"]
    made = host_compiler().shared_library([source], folder / "runs.so", includes, [ggml])
    assert made.ok, made.complaint()
    ctypes.CDLL(str(ggml))
    return ctypes.CDLL(str(folder / "runs.so")).run_length


@pytest.mark.parametrize(
    ("graph", "tokens", "nodes"),
    [
        *(("gate", tokens, 3) for tokens in (2, 300)),
        ("experts, gate", 300, 3),
        ("experts, gate, bias", 300, 5),
        ("experts, bias", 300, 2),
        ("bias", 64, 2),
        ("bias, in place", 4, 2),
    ],
)
def test_a_closed_run_is_taken_whole(run_length, graph, tokens, nodes):
    assert run_length(graph.encode(), tokens) == nodes


@pytest.mark.parametrize(
    ("graph", "tokens"),
    [
        *(
            (f"{run}, {other}", 4)
            for run in ("gate", "bias", "experts, gate, bias")
            for other in ("read again", "kept")
        ),
        *((f"gate, {unlike}", 4) for unlike in ("other type", "other input", "other limit", "reglu")),
        ("bias", 65),
        ("bias, repeated", 4),
        ("bias, overlapping", 4),
        ("experts, bias, in place", 4),
        ("experts, gate, over the ids", 4),
    ],
)
def test_any_other_is_left_to_its_nodes(run_length, graph, tokens):
    assert run_length(graph.encode(), tokens) == 0
