"""A fork's own weight type, which the tuner has never heard of."""

import ctypes
import dataclasses
import json
import re
import sys
from pathlib import Path

import faulty
import fork
import pytest
import sessions
import trees

from tuner.build import base, dependencies
from tuner.build.candidates import Builder, Compiled
from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.tree import Tree
from tuner.llamacpp.source.weight_types import Block, WeightType
from tuner.session import start
from tuner.session.options import Options
from tuner.session.run import run
from tuner.support import paths
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.mmvq import MMVQ, STAGED
from tuner.targets.spaces import space

SHAPES = {(fork.TYPE, 256, 256), (fork.TYPE, 512, 256), (fork.TYPE, 256, 512)}
ON_THE_GPU = WeightType("GGML_TYPE_Q4_TWIN", "block_twin", "vec_dot_twin_q8_1", "VDR_TWIN_Q8_1_MMVQ", 64, 2)
MMVQ_CU, DOT = "ggml/src/ggml-cuda/mmvq.cu", f"{fork.FOLDER}/twin-dot.cuh"


@pytest.fixture(scope="module")
def forked(tree):
    """Always in one place, since a base is kept for its tree's path."""
    return fork.write(tree, paths.cache("tests", "fork"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fork.write_model(tmp_path_factory.mktemp("fork") / "twin.gguf")


@pytest.fixture(scope="module")
def built(forked):
    return start.build(Options(arch="cpu", llama_cpp=forked.root, cmake=[fork.QUICK_BUILD], tools=())).base


@pytest.fixture
def copy(forked):
    trees.copy_for_apply(forked, Path("copy"))
    return Path("copy")


def shapes(problems):
    return {(problem["type"], problem["rows"], problem["k"]) for problem in problems}


@pytest.mark.slow
def test_its_size_is_as_the_forks_ggml_says_and_a_bundle_keeps_its_headers(forked, built):
    ggml = ctypes.CDLL(str(next(path for path in built.bin.glob("*ggml-base.*") if path.is_file())))
    theirs = Block(ggml.ggml_blck_size(fork.TYPE_ID), ggml.ggml_type_size(fork.TYPE_ID))
    assert theirs == Block(fork.BLOCK_VALUES, fork.BLOCK_BYTES)
    for source in (forked, built.sdk):
        assert (source.type_names[fork.TYPE_ID], source.block(fork.TYPE)) == (fork.TYPE, theirs)
        assert source.mmvq_types[fork.TYPE] == ON_THE_GPU


@pytest.mark.parametrize(("arch", "solvers"), [("cpu", {"rows"}), ("hopper", {"mmvq", "staged"}), ("rdna4", {"mmvq"})])
def test_plan_lists_it(cli, forked, model, arch, solvers):
    plan = cli.json("plan", "--arch", arch, "--llama-cpp", forked.root, "--model", model, "--batch", 1)
    matmuls = [problem for problem in plan["problems"] if problem["op"] == "mul_mat"]
    assert (shapes(matmuls), plan["skipped"]) == (SHAPES, [])
    assert {name for problem in matmuls for name, count in problem["solvers"].items() if count} == solvers


@pytest.mark.slow
def test_its_vec_dot_compiles_into_the_gpu_kernels(built, cuda_toolchain):
    gated, solvers = Matmul(fork.TYPE, 512, 256, glu="SWIGLU", operands=("gate",)), space.installed()["hopper"].solvers
    kernels = [
        MMVQ.kernel(gated, solvers["mmvq"].first[0] | {"slices": 2}),
        MMVQ.kernel(Matmul(fork.TYPE, 256, 512).at(4), solvers["mmvq"].first[0] | {"slices": 2}),
        STAGED.kernel(gated, solvers["staged"].first[0] | {"slices": 2}),
    ]
    builder = Builder(built.sdk, BACKENDS["cuda"], cuda_toolchain.kernels, 32)
    assert builder.maker.source(kernels).count("vec_dot_twin_q8_1(") == len(kernels)
    results = builder.build(kernels).values()
    assert [result for result in results if not isinstance(result, Compiled)] == []
    assert all(result.resources.registers > 0 for result in results)


@pytest.mark.parametrize(
    ("old", "new", "read"),
    [
        ("return VDR_TWIN_Q8_1_MMVQ;", "return 2;", {"vdr": "2", "calls_per_block": 4}),
        ("return vec_dot_twin_q8_1;", "case GGML_TYPE_OTHER: return vec_dot_twin_q8_1;", {}),
        ("return vec_dot_twin_q8_1;", "/* return vec_dot_q4_0_q8_1; */ return vec_dot_twin_q8_1;", {}),
        ("return vec_dot_twin_q8_1;", "return vec_dot_twin_q8_1<true>;", {"vec_dot": "vec_dot_twin_q8_1<true>"}),
    ],
)
def test_other_spellings_of_its_cases_are_read(copy, old, new, read):
    trees.edit(copy / MMVQ_CU, old.encode(), new.encode())
    assert Tree.at(copy).mmvq_types[fork.TYPE] == dataclasses.replace(ON_THE_GPU, **read)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [(DOT, b"VDR 4", b"VDR twin_ratio()"), (MMVQ_CU, b"vec_dot_twin_q8_1", b"vec_dot_private_to_this_file")],
)
def test_a_vec_dot_that_no_kernel_can_call_costs_only_its_own_type(tree, copy, file, old, new):
    trees.edit(copy / file, old, new)
    assert Tree.at(copy).mmvq_types == tree.mmvq_types


@pytest.mark.parametrize(("backend", "file"), [("cpu", f"{fork.FOLDER}/twin.c"), ("cuda", DOT)])
def test_a_change_to_its_vec_dot_makes_records_stale(copy, backend, file):
    before = dependencies.fingerprint(Tree.at(copy), BACKENDS[backend])
    trees.edit(copy / file, b"-block->shift", b"1 - block->shift")
    assert dependencies.fingerprint(Tree.at(copy), BACKENDS[backend]) != before


@pytest.mark.timed
@pytest.mark.skipif(sys.platform != "linux", reason="stock is slowed through LD_PRELOAD")
@pytest.mark.usefixtures("short_rounds")
@pytest.mark.slow
def test_it_is_tuned_verified_shared_and_applied(cli, forked, model, tmp_path, monkeypatch):
    source = {"llama_cpp": forked.root, "cmake": [fork.QUICK_BUILD], "tools": ()}
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", faulty.preloadable("slow-stock", tmp_path))
        sessions.keep_weights_warm(patch)
        options = sessions.options("cpu", tmp_path, model=str(model), trials=2, llama_flags=("-t", "1"), **source)
        result = run(options).to_json()
    assert (shapes(result["accepted"]), result["skipped"], result["withdrawn"]) == (SHAPES, [], [])
    assert {trial["outcome"] for trial in result["history"]} == {"ok"}
    assert result["logits"]["nmse"] <= 1e-3
    accepted = {(problem["key"], problem["kernel"]) for problem in result["accepted"]}

    def hits(binaries):
        log = trees.decode(binaries, forked, model, result["target"])
        return set(re.findall(r"^tuner: hit \S+ (\S+) (.+)$", log, re.MULTILINE))

    def db(*words):
        done = cli("db", *words, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    assert hits(Path(result["binaries"])) == accepted

    db("export", "--db", options.database, "-o", "shared")
    db("import", "--db", "theirs.db", "shared")
    verified = db(
        "verify", "--db", "theirs.db", "--arch", "cpu", "--llama-cpp", forked.root, "--cmake", fork.QUICK_BUILD
    )
    assert [replay["outcome"] for replay in verified["replayed"]] == ["ok"] * len(SHAPES)

    base.copy_tree(forked, {}, tmp_path / "src")
    applied = cli.json("apply", "--db", "theirs.db", "--llama-cpp", "src", "--target", "cpu", "--verified-only")
    assert (len(applied["applied"]), applied["skipped"], applied["warnings"]) == (len(SHAPES), [], [])
    recipe = base.Recipe(forked, BACKENDS["cpu"].toolchain(["cpu"]), (), [fork.QUICK_BUILD])
    trees.build_as_the_base(recipe, "src", "build")
    assert hits(tmp_path / "build/bin") == accepted
