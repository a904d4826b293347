"""The default source, and placing the hooks in a tree."""

import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tuner.llamacpp.source import changes, default, hooks
from tuner.llamacpp.source.tree import Tree
from tuner.support.errors import InputError, TunerError

COMMON = "ggml/src/ggml-cuda/common.cuh"


@pytest.fixture
def copy(tree, tmp_path):
    types = "ggml/include/ggml.h", "ggml/src/ggml.c", "ggml/src/ggml-common.h"
    for name in (*hooks.edited(), COMMON, "ggml/src/ggml-cuda/mmq.cuh", *types):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(tree.root / name, tmp_path / name)
    return Tree(tmp_path)


def edit(tree, name, old, new):
    path = tree.root / name
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def git_apply(tree, patch, *flags):
    subprocess.run(["git", "apply", *flags], input=patch, cwd=tree.root, check=True, capture_output=True)


def test_the_hooks_only_add_a_few_lines_to_upstreams_files(tree):
    files, added = hooks.hooked_files(tree), []
    for name in hooks.edited():
        before, after = tree.read(name).splitlines(), files[name].splitlines()
        remaining = iter(after)
        assert all(line in remaining for line in before)
        added.append(len(after) - len(before))
    assert sorted(added) == [1, 2, 2, 2, 2, 2, 2, 3, 9]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_the_patch_applies_and_reverts_exactly(copy, line_end):
    for name in hooks.edited():
        edit(copy, name, b"\n", line_end)
    before = {name: copy.read(name) for name in hooks.edited()}
    files = hooks.hooked_files(copy)
    patch = changes.as_patch(changes.between(copy, files))

    git_apply(copy, patch)
    assert {name: copy.read(name) for name in files} == files
    assert all(files[name].count("\n") == files[name].count(line_end.decode()) for name in hooks.edited())
    with pytest.raises(InputError, match="already hooked"):
        hooks.hooked_files(copy)
    git_apply(copy, patch, "-R")
    assert {name: copy.read(name) for name in hooks.edited()} == before


def test_a_missing_anchor_is_named(copy):
    edit(copy, "ggml/src/ggml-cuda/ggml-cuda.cu", b"static void ggml_cuda_mul_mat_id(", b"static void renamed(")
    with pytest.raises(InputError, match=r"ggml-cuda\.cu has 0 places like .*ggml_cuda_mul_mat_id"):
        hooks.hooked_files(copy)


def test_an_unknown_fusion_field_switches_fused_tuning_off(tree, copy):
    header = f"{hooks.FOLDER}/tuner-upstream.h"
    assert "tuner_fusion_known = true" in hooks.hooked_files(tree)[header]
    edit(copy, COMMON, b"    ggml_tensor * shared_dst = nullptr;", b"    ggml_tensor * shared_dst = nullptr, * norm{};")
    assert hooks.unknown_fusion_fields(copy) == ["norm"]
    assert "tuner_fusion_known = false" in hooks.hooked_files(copy)[header]


def test_the_trees_types_are_read_from_its_source(tree):
    q4_k = tree.mmvq_types["q4_K"]
    assert (q4_k.vec_dot, q4_k.block, q4_k.block_size, q4_k.calls_per_block) == (
        "vec_dot_q4_K_q8_1",
        "block_q4_K",
        256,
        16,
    )
    assert len(tree.mmvq_types) == tree.read("ggml/src/ggml-cuda/mmvq.cu").count("return vec_dot_")
    assert (tree.type_names[12], tree.type_names[42]) == ("q4_K", "q2_0")


def test_a_download_with_another_checksum_is_not_unpacked(tmp_path):
    (tmp_path / "source.tar.gz").write_bytes(b"something else")
    with pytest.raises(TunerError, match="checksum"):
        default.unpack(tmp_path / "source.tar.gz", tmp_path)


def test_pip_only_fetches_the_source_and_neither_unpacks_nor_runs_it(tmp_path, monkeypatch):
    name = f"llama_cpp_python-{default.VERSION}"
    (tmp_path / name).mkdir()
    (tmp_path / name / "setup.py").write_text("raise SystemExit('it ran')")
    (index := tmp_path / "index").mkdir()
    served = Path(shutil.make_archive(str(index / name), "gztar", tmp_path, name))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=index)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": f"http://127.0.0.1:{server.server_port}/"}
        for variable, value in settings.items():
            monkeypatch.setenv(f"PIP_{variable}", value)
        try:
            assert default.download(tmp_path).read_bytes() == served.read_bytes()
            served.unlink()
            with pytest.raises(TunerError, match="pip could not download"):
                default.download(index)
        finally:
            server.shutdown()
