"""The diffs for llama.cpp's own tables, from given values: what they change, and what they leave."""

import dataclasses
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import doubles
import pytest

from tuner.build.candidates import Builder, Compiled
from tuner.commands.upstream import run, space
from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.source.hooks import GPU_FOLDER
from tuner.llamacpp.source.tree import Tree
from tuner.support import process
from tuner.support.errors import InputError
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.spaces import space as spaces
from tuner.targets.upstream_tables import architectures, mmq, mmvq, spread
from tuner.targets.upstream_tables.table import Entry

DENSE = Matmul("q4_K", 4096, 4096)
VECTOR = (("nwarps", 3), ("rows_per_block", 4))
TILES = (("nwarps", 2), ("occupancy", 1), ("tile_rows", 32), ("stream_k", 0))
GPUS = [
    arch for found in spaces.installed().values() if found.backend in ("cuda", "hip") for arch in found.architectures
]


def kernels(tree, arch, vector=VECTOR, problem=DENSE):
    known = architectures.named(arch)
    return [
        mmvq.table(tree, known).kernel(problem, vector),
        mmq.table(tree, known, 32).kernel(problem.at(32), TILES),
    ]


def copied(tree, folder):
    for part in ("ggml/include", "ggml/src"):
        others = shutil.ignore_patterns("ggml-[!c]*[!h]", "ggml-cpu", "ggml-cann", "template-instances")
        shutil.copytree(tree.root / part, folder / part, ignore=others)
    return Tree(folder)


def applied(tree, patch):
    subprocess.run(["git", "apply"], input=patch, cwd=tree.root, check=True)


def lines(patch, sign):
    return [line[1:] for line in patch.decode().splitlines() if line.startswith(sign) and line[1:2] != sign]


@pytest.fixture
def copy(tree, tmp_path):
    return copied(tree, tmp_path / "copy")


def test_the_diff_is_small_has_no_hooks_and_can_be_tuned_again(copy):
    first = run.diff(copy, kernels(copy, "sm_90"))
    assert b"tuner" not in first.lower()
    assert len(lines(first, "+")) < 50
    applied(copy, first)

    again = Tree(copy.root)
    second = run.diff(again, kernels(again, "sm_90", problem=Matmul("q6_K", 4096, 4096)))
    applied(again, second)
    assert again.read(f"{GPU_FOLDER}/mmvq.cu").count("return MMVQ_PARAMETERS_HOPPER") == 2
    assert re.findall(r"CASE\((\w+), +64, 1, +32, +32,", again.read(f"{GPU_FOLDER}/mmq-config-hopper.cuh")) == [
        "GGML_TYPE_Q4_K",
        "GGML_TYPE_Q6_K",
    ]


def test_a_row_of_an_architectures_own_table_changes_in_place(tree):
    patch = run.diff(tree, kernels(tree, "gfx1201")[1:])
    [before], [after] = lines(patch, "-"), lines(patch, "+")
    assert after == before.replace("128, 2,  64,  32", " 64, 1,  32,  32")
    assert before.startswith("    CASE(GGML_TYPE_Q4_K,") and before.endswith("false, false);")


def test_a_tree_with_windows_line_ends_keeps_them(copy):
    for path in (copy.root / GPU_FOLDER).glob("mm*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    applied(copy, run.diff(copy, kernels(copy, "sm_90")))
    for name in ("mmvq.cu", "mmq.cuh", "mmq-config-hopper.cuh"):
        text = copy.read(f"{GPU_FOLDER}/{name}")
        assert "hopper" in text.lower() and text.count("\n") == text.count("\r\n")


def test_a_tree_with_other_tables_is_refused(copy):
    path = copy.root / GPU_FOLDER / "mmvq.cu"
    path.write_text(path.read_text().replace("calc_rows_per_block(ggml_type type, ", "calc_rows_per_block("))
    with pytest.raises(InputError, match=r"cannot be edited: mmvq\.cu has no place like .*calc_rows_per_block"):
        space.load(spaces.installed()["hopper"], copy, "sm_90", None)


def test_every_gpu_has_a_space_and_a_users_file_is_checked(tree, tmp_path):
    for arch in GPUS:
        own = space.load(spaces.select(arch)[0], tree, arch, None)
        for problem in (DENSE, DENSE.at(512)):
            [table] = own.solvers_for(problem, tree)
            assert 4 <= len(own.legal(table, problem, tree, arch, 64)) <= own.solvers[table.name].trials

    file = tmp_path / "mine.yaml"
    file.write_text("solvers: {mmvq_table: {trials: 2, parameters: {nwarps: [4], rows_per_block: [2, 3]}}}")
    with pytest.raises(InputError, match="mmvq_table has no rows_per_block=3"):
        space.load(spaces.installed()["hopper"], tree, "sm_90", file)


def as_llama_cpp_sees(arch):
    """Its compute capability, and the macros of its device code."""
    if arch.startswith("sm_"):
        return f"{arch[3:]}0", {"__CUDA_ARCH__": f"{arch[3:]}0"}
    family = {"101": "RDNA1", "103": "RDNA2", "110": "RDNA3_0", "115": "RDNA3_5", "120": "RDNA4"}.get(arch[3:6], "CDNA")
    macros = ("GCN", "__gfx906__") if arch == "gfx906" else (family,)
    return f"GGML_CUDA_CC_OFFSET_AMD + 0x{arch[3:]}", {"__CUDA_ARCH__": "1300", **dict.fromkeys(macros, "")}


def test_host_and_device_agree_and_only_the_one_entry_of_the_one_architecture_changes(tree, tmp_path):
    """The compiler evaluates the table functions of each architecture's diff, as each architecture would."""
    tuned = list({architectures.named(arch).device: arch for arch in GPUS}.values())
    texts = {"stock": tree.read(f"{GPU_FOLDER}/mmvq.cu")}
    for arch in tuned:
        [kernel, _] = kernels(tree, arch)
        [texts[arch]] = kernel.solver.edit([kernel]).values()

    source = ['#include "ggml.h"', "#include <cstdio>", "#define __host__", "#define __device__"]
    source += re.findall(r"(?m)^#define GGML_CUDA_CC_.*", tree.read(f"{GPU_FOLDER}/common.cuh"))
    source.append("#define ggml_cuda_highest_compiled_arch(cc) (cc)")
    body = []
    for name, text in texts.items():
        on_device = re.search(r"(?ms)^static constexpr __device__ \w+ get_device_table_id.*?^\}", text)[0]
        wanted = (
            r"enum mmvq_param|static __host__ \w+ get_device_table_id|static [^\n]*(?:calc_nwarps|mmvq_two|calc_rows)"
        )
        source += [f"namespace {name} {{", *re.findall(rf"(?ms)^(?:{wanted}).*?^\}};?", text)]
        source.append(
            "int value(int type, int n, bool small, int table) { auto id = mmvq_parameter_table_id(table);"
            " int warps = calc_nwarps(ggml_type(type), n, id, small);"
            " return 100 * warps + calc_rows_per_block(ggml_type(type), n, id, small, warps); }"
        )
        for arch in [*GPUS, "sm_52", "sm_72"]:
            cc, macros = as_llama_cpp_sees(arch)
            source += [f"#define {macro} {value}" for macro, value in macros.items()]
            source += [on_device.replace("get_device_table_id", f"on_{arch}"), *(f"#undef {m}" for m in macros)]
            body.append(
                f'if ({name}::on_{arch}() != {name}::get_device_table_id({cc})) puts("{name} splits {arch}");'
                f' compare("{name} {arch}", {name}::value, {name}::on_{arch}(), stock::on_{arch}());'
            )
        source.append("}")
    source.append(
        "void compare(const char * who, int (*value)(int, int, bool, int), int own, int before) {"
        " for (int t = 0; t < GGML_TYPE_COUNT; ++t) for (int n = 1; n <= 8; ++n) for (int s = 0; s < 2; ++s)"
        ' if (value(t, n, s, own) != stock::value(t, n, s, before)) printf("%s %d %d %d %d\\n",'
        " who, t == GGML_TYPE_Q4_K, n, s, value(t, n, s, own)); }"
    )
    (tmp_path / "tables.cpp").write_text("\n".join([*source, "int main() {", *body, "}"]))
    built = process.run([host_compiler().program, f"-I{tree.root}/ggml/include", "tables.cpp", "-o", "tables"])
    assert built.ok, built.complaint()
    assert set(process.run([tmp_path / "tables"]).output.splitlines()) == {
        f"{name} {arch} 1 1 0 304" for name in tuned for arch in architectures.named(name).ids
    }


def code_objects(tree, folder, archs):
    """Of both kernels for Q4_K, from the files as they are in the tree. Other types would only take longer."""
    folder.mkdir()
    whole = tree.read(f"{GPU_FOLDER}/mmvq.cu")
    one_type = re.sub(r"(?<=mul_mat_vec_q_switch_ncols_dst<)GGML_TYPE_\w+", "GGML_TYPE_Q4_K", whole)
    (folder / "unit.hip").write_text(
        re.sub(r"(?<=constexpr int c_ncols_dst = )\d+", "1", one_type)
        + "auto tiles = launch_mul_mat_q<GGML_TYPE_Q4_K, 32, false, GGML_PREC_Q8, false>;"
    )

    def compiled(arch):
        compiler, output = doubles.real_toolchain(arch).kernels, folder / f"{arch}.o"
        includes = [f"-I{tree.root / part}" for part in ("ggml/include", "ggml/src", GPU_FOLDER)]
        alone = ["--offload-device-only", "--no-gpu-bundle-output", "-cuid=same"]
        result = process.run(
            [compiler.program, *compiler.flags, *includes, *alone, "-c", folder / "unit.hip", "-o", output],
            compiler.env,
        )
        assert result.ok, result.complaint()
        return output.read_bytes()

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compiled, archs))


def test_a_diff_for_rdna4_compiles_for_gfx1201_and_leaves_the_code_for_gfx1100(copy, tmp_path):
    doubles.real_toolchain("gfx1201")
    before = code_objects(copy, tmp_path / "before", ["gfx1201", "gfx1100"])
    applied(copy, run.diff(copy, kernels(copy, "gfx1201")))
    after = code_objects(copy, tmp_path / "after", ["gfx1201", "gfx1100"])
    assert all(b"mul_mat_vec_q" in code and b"mul_mat_qI" in code for code in after)
    assert (after[0] != before[0], after[1] == before[1]) == (True, True)


def test_the_candidates_compile_for_rdna4(tree):
    # There is no built backend to link them to.
    compiler = dataclasses.replace(doubles.real_toolchain("gfx1201").kernels, link_flags=("-nostdlib",))
    both = kernels(tree, "gfx1201")
    builder = space.with_tables(Builder(tree, BACKENDS["hip"], compiler, 32), [k.solver for k in both], [])
    assert [result for result in builder.build(both).values() if not isinstance(result, Compiled)] == []


def test_an_entry_is_held_to_every_kind_of_shape_and_batch_that_reaches_it(tree):
    vector, tiles = (kernel.solver for kernel in kernels(tree, "sm_90"))
    one_token = spread.served_by(Entry.serving(vector, DENSE), [DENSE], tree)
    assert one_token[0] == DENSE and {problem.batch_max for problem in one_token} == {1}
    assert any(p.experts and p.k == 512 for p in one_token) and any(p.rows > 200_000 for p in one_token)
    assert any(p.rows % 2 for p in one_token) and all(p.k % 256 == 0 for p in one_token)

    # Upstream takes 113 to 128 tokens to its widest tile, and again up to 512; experts see only a part of the tokens.
    prompts = spread.served_by(Entry.serving(tiles, DENSE.at(512)), [DENSE.at(512)], tree)
    assert {p.batch_max for p in prompts if not p.experts} == {113, 512}
    assert any(p.experts and p.batch_max > 512 for p in prompts) and all(p.rows % 128 == 0 for p in prompts)
