"""A record goes stale with the code that it runs, and with no other."""

import dataclasses
import re
import shutil
from pathlib import Path

import pytest
import stored
import trees

from tuner import database
from tuner.build.own_code import OwnCode
from tuner.build.slices import declarations, reach, tokens
from tuner.build.slices.conditions import Facts
from tuner.commands import apply
from tuner.commands.db.selection import Selection
from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.tree import Tree
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.blas import BLAS
from tuner.targets.solvers.mmvq import MMVQ

GPU = "ggml/src/ggml-cuda"
SOLVERS = {"cuda": ("staged", "mma", "mmq", "blas", "family", "stock"), "hip": ("mmvq", "mmq")}
TYPES = "q4_K", "q5_K", "q8_0"


def codes(root, solvers=SOLVERS):
    found = {}
    for backend, names in solvers.items():
        code = OwnCode(Tree.at(root), BACKENDS[backend])
        for name in names:
            batch = 1 if name in ("staged", "mmvq") else 16
            found |= {(backend, name, kind): code.of(Matmul(kind, 512, 512).at(batch), name) for kind in TYPES}
    assert all(found.values())
    return found


def those(backend, solvers, *types):
    return {(backend, solver, kind) for solver in solvers.split() for kind in types or TYPES}


def insert(path, after, text):
    """At the start of the first body behind `after`."""
    whole = path.read_text()
    at = whole.index("{", whole.index(after)) + 1
    path.write_text(whole[:at] + text + whole[at:])


@pytest.fixture
def root(tree):
    trees.copy_for_apply(tree, Path("tree"))
    return Path("tree")


def changed(tree, root, solvers=SOLVERS):
    before, after = codes(tree.root, solvers), codes(root, solvers)
    return {key for key in before if before[key] != after[key]}


def test_comments_and_layout_keep_every_record(tree, root):
    for path in (root / "ggml").rglob("*.cu*"):
        text = path.read_text().replace(") {\n    ", ")\n{\t").replace(";\n", "; // the remark's \" {\n")
        path.write_bytes(f"/* #if 0 \n */\n{text}".replace("\n", "\r\n").encode())
    assert changed(tree, root) == set()


def test_an_edit_for_amd_keeps_nvidias_records(tree, root):
    insert(root / GPU / "mmq-config-rdna2.cuh", "get_config_rdna2(", "if (J == 3) return {};")
    insert(root / GPU / "mmvq.cu", "if (table_id == MMVQ_PARAMETERS_RDNA4)", "return 2;")
    insert(root / GPU / "mmvq.cu", "get_mmvq_mmid_max_batch_rdna3(", "return 2;")
    insert(root / GPU / "mmvq.cu", "bool ggml_cuda_should_use_mmvq(", "if (GGML_CUDA_CC_IS_RDNA4(cc)) return false;")
    insert(root / GPU / "common.cuh", "int ggml_cuda_dp4a(", "\n#ifdef GGML_USE_HIP\n c += 0;\n#endif\n")
    assert changed(tree, root) == those("hip", "mmvq mmq")


def test_an_edit_for_nvidia_keeps_amds_records(tree, root):
    insert(root / GPU / "mmq-config-ampere.cuh", "get_config_ampere(", "if (J == 3) return {};")
    assert changed(tree, root) == those("cuda", "mmq family stock")


@pytest.mark.parametrize(
    ("file", "function", "expected"),
    [
        (
            "vecdotq.cuh",
            "float vec_dot_q4_K_q8_1_impl_vmmq(",
            those("cuda", "staged family stock", "q4_K") | those("hip", "mmvq", "q4_K"),
        ),
        ("vecdotq.cuh", "float vec_dot_q2_K_q8_1(", set()),
        (
            "mmq-load-tiles.cuh",
            "void ggml_cuda_mmq_load_tiles_q5_K(",
            those("cuda", "mmq family stock", "q5_K") | those("hip", "mmq", "q5_K"),
        ),
        ("mmvq.cu", "void mul_mat_vec_q(", those("cuda", "family stock")),
        ("quantize.cu", "void quantize_mmq_q8_1(", those("cuda", "mmq family stock") | those("hip", "mmq")),
    ],
)
def test_a_change_stales_exactly_the_records_that_run_it(tree, root, file, function, expected):
    insert(root / GPU / file, function, "__syncthreads();")
    assert changed(tree, root) == expected


def test_on_the_cpu_a_dot_product_stales_its_own_type(tree, root):
    shutil.copytree(tree.root / "ggml/src/ggml-cpu", root / "ggml/src/ggml-cpu", dirs_exist_ok=True)
    insert(root / "ggml/src/ggml-cpu/arch/x86/quants.c", "void ggml_vec_dot_q5_K_q8_K(", "*s = 0;")
    assert changed(tree, root, {"cpu": ["rows"]}) == those("cpu", "rows", "q5_K")


def test_apply_takes_the_records_whose_code_is_the_same(tree, root):
    code = OwnCode(tree, BACKENDS["cuda"])
    entries = {Matmul(kind, 512, 512): stored.entry(MMVQ, 8.0) for kind in TYPES}
    entries[Matmul("q4_K", 512, 512).at(512)] = stored.entry(BLAS, 8.0)
    with database.opened(Path("t.db")) as store:
        for problem, entry in entries.items():
            record = trees.record_for(tree, problem, entry)
            made_by = dataclasses.replace(record.provenance, own_code=code.of(problem, entry.solver))
            store.records.put(dataclasses.replace(record, provenance=made_by))
    insert(root / GPU / "vecdotq.cuh", "float vec_dot_q4_K_q8_1(", "__syncthreads();")
    result = apply.apply(root, Path("t.db"), Selection(), system=False, check=True)
    assert ([item["key"] for item in result["skipped"]], len(result["applied"])) == ([Matmul("q4_K", 512, 512).key], 3)
    assert any("3 of the records were timed against other sources" in warning for warning in result["warnings"])


def reached(source):
    facts = Facts(re.compile("OTHER|is_other").fullmatch, re.compile("is_ours").fullmatch)
    unit = reach.Unit(list(declarations.split(tokens.read(f"int aim() {{ return 7; }}\n{source}", facts))), [])
    return "return 7" in " ".join(reach.sliced([(unit, "root")], [unit], facts, {"GGML_TYPE_B"}))


@pytest.mark.parametrize(
    "body",
    [
        "if (is_other(cc) || x) { aim(); }",
        "if (!is_other(cc)) aim();",
        "if (is_other(cc)) { x(); } else if (y) { aim(); }",
        "if (x ? y : is_other(cc)) { aim(); }",
        "if (x | y == OTHER) { aim(); }",
        "if (x >= OTHER) { aim(); }",
        "if (x) if (is_ours(cc)) { return; } aim();",
        "if (is_ours(cc)) { if (x) return; } aim();",
        "if (is_ours(cc)) {\n#if X\n y(); return;\n#endif\n } aim();",
        "switch (t) { case GGML_TYPE_A: x(); case GGML_TYPE_B: aim(); }",
        "switch (t) { case GGML_TYPE_A: if (x) { break; } case GGML_TYPE_B: aim(); }",
        "switch (t) { case GGML_TYPE_B: case GGML_TYPE_A: aim(); }",
        "switch (t) { case GGML_TYPE_A: if (is_ours(cc)) { break; } x(); default: aim(); }",
        "t = GGML_TYPE_B; switch (t) { case GGML_TYPE_B: aim(); }",
        "\n#if defined(OTHER) || X\n aim();\n#endif\n",
        "\n#ifndef OTHER\n aim();\n#endif\n",
        "\n#if X\n if (is_other(cc)) {\n#else\n {\n#endif\n aim(); }",
        'auto s = "//"; aim();',
        "\n#define CALL(x) a##x()\n CALL(im);",
        "\n#define aim renamed\n renamed();",
    ],
)
def test_what_may_run_is_never_left_out(body):
    assert reached(f"void root() {{ {body} }}")


@pytest.mark.parametrize(
    "body",
    [
        "// aim();\n",
        "if (is_other(cc) && x) aim();",
        "if constexpr (t == GGML_TYPE_B) { aim(); }",
        "if (t != GGML_TYPE_B) { x(); } else { aim(); }",
        "if (is_ours(cc)) { return; } aim();",
        "switch (t) { case GGML_TYPE_A: { x(); break; } case GGML_TYPE_B: return aim(); }",
        "\n#if X\n#elif defined(OTHER)\n aim();\n#endif\n",
        "S table[] = { [GGML_TYPE_A] = { x }, [GGML_TYPE_B] = { aim }, };",
    ],
)
def test_what_cannot_run_is_left_out(body):
    assert not reached(f"void root() {{ {body} }}")
