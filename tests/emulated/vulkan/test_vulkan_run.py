"""From a GGUF to a delivered and an applied llama.cpp, on lavapipe and its real timestamps."""

import dataclasses
import json
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import faulty
import pytest
import samples
import trees
from emulated.vulkan import lavapipe

from tuner.accept import together
from tuner.build import base, tuned
from tuner.build.own_code import OwnCode
from tuner.commands.self_test import steps
from tuner.core.ops.attention import problem as attention
from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.model import standins
from tuner.llamacpp.source import hooks
from tuner.llamacpp.source.tree import Tree
from tuner.measure.trials import TrialRunner
from tuner.measure.workload import Job
from tuner.search.limits import Limits
from tuner.session import run, start
from tuner.support import paths
from tuner.support.errors import InputError
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.backends.interface import TargetKernels
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers.vulkan_own import OWN_COOPMAT, OWN_MATVEC

VULKAN = BACKENDS["vulkan"]
TARGET = "vulkan-software_lavapipe_cm1-1"
DISPATCH = "ggml/src/ggml-vulkan/ggml-vulkan.cpp"
ON_LAVAPIPE = {"GGML_VK_VISIBLE_DEVICES": "0"}
BATCH = 3
SPACE = lavapipe.FOLDER / "software.yaml"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("vulkan")


@pytest.fixture(scope="module")
def first(folder, cli):
    where = "--db", folder / "tuning.db", "-o", folder / "tuned", "--cmake", lavapipe.lean()
    return cli.json("run", "--backend", "vulkan", "--batch", BATCH, "--trials", 3, *where, "--", "-c", 512)


def compiled(name, tree, folder, *libraries):
    built, program = start.build(lavapipe.options()).base, folder / Path(name).stem
    includes = f"-I{tree.root}/include", f"-I{tree.root}/ggml/include"
    links = f"-L{built.bin}", *libraries, "-Wl,--allow-shlib-undefined"
    subprocess.run([host_compiler().program, lavapipe.FOLDER / name, *includes, *links, "-o", program], check=True)
    return program


@pytest.fixture(scope="module")
def program(folder, tree):
    return compiled("steps.cpp", tree, folder, "-lllama")


def on(binaries):
    return ON_LAVAPIPE | {"LD_LIBRARY_PATH": f"{binaries}:{os.environ['LD_LIBRARY_PATH']}"}


def hits(program, binaries, model):
    env = os.environ | on(binaries) | {"GGML_TUNER_LOG": "1"}
    done = subprocess.run([program, model, str(BATCH)], env=env, capture_output=True, text=True, check=True)
    return set(re.findall(rf"^tuner: hit {TARGET} \S+ (.+)$", done.stderr, re.MULTILINE))


def test_the_toy_model_is_tuned_and_the_delivered_build_runs_the_records(first, program, tiny):
    assert (first["target"], first["trials"]["wrong"], first["trials"]["failed"]) == (TARGET, 0, 0)
    assert first["accepted"] and first["logits"]["nmse"] <= first["logits"]["bound"]
    assert hits(program, first["binaries"], tiny) == {one["kernel"] for one in first["accepted"]}
    matmuls = [one for one in first["accepted"] if one["op"] != "attention"]
    assert matmuls and all(any(launch["name"].startswith("tuned_") for launch in one["launches"]) for one in matmuls)
    tried = {(one["solver"], one["outcome"]) for one in first["history"] if one["key"].startswith("attention")}
    assert ("scalar_attention", "ok") in tried
    times = first["breakdown"][f"pp{BATCH}"]
    assert {"MMVQ", "attention", "norm", "RoPE"} <= set(times["stock"]) and "other" not in times["tuned"]
    assert first["bandwidth_bytes_per_second"] > 0


def test_only_the_leaders_are_compiled_again_for_the_tracer(first, folder):
    with closing(sqlite3.connect(folder / "tuning.db")) as database:
        traced = database.execute("SELECT count(*) FROM trials WHERE profile LIKE '%launches%' GROUP BY problem")
        assert max(count for [count] in traced) <= 2 < first["trials"]["ok"] / len(first["problems"])


def test_a_round_begins_with_the_problem_that_counts_most_and_gives_each_only_its_own_proposals(monkeypatch):
    order, run_trial = [], TrialRunner.run
    monkeypatch.setattr(TrialRunner, "run", lambda *all_: order.append(all_[1].rows) or run_trial(*all_))
    with lavapipe.session() as session:
        shares = {Matmul("q8_0", 32, 256): 0.2, Matmul("q8_0", 64, 256): 0.7}
        jobs = [Job(problem, 1, session.runner.open(problem), share) for problem, share in shares.items()]
        session.searcher.search(jobs, Limits(trials=4))
    assert order == 2 * [64, 64, 32, 32]


def test_the_records_are_exported_verified_applied_and_seen_to_run(first, folder, program, tiny, tree, cli):
    assert cli("db", "export", "-o", "records.json", "--db", folder / "tuning.db").returncode == 0
    assert cli("db", "import", "records.json", "--db", "other.db").returncode == 0
    verified = cli(
        "db", "verify", "--db", "other.db", "--no-system", "--backend", "vulkan", "--cmake", lavapipe.lean(), "--json"
    )
    assert [one["outcome"] for one in json.loads(verified.stdout)["replayed"]] == ["ok"] * len(first["accepted"])

    mine = Path(shutil.copytree(tree.root, "llama.cpp"))
    before = trees.snapshot(mine)
    applied = cli.json("apply", "--llama-cpp", mine, "--db", "other.db", "--target", "vulkan")
    assert len(applied["applied"]) == len(first["accepted"])

    # The tree as it now is, built where the objects of an earlier build are.
    recipe = base.Recipe(tree, VULKAN.toolchain([]), (), [lavapipe.lean()])
    home = paths.cache("base", "vulkan-applied")
    base.compile_tree(recipe, {name: (mine / name).read_text() for name in applied["files"]}, home)
    assert not list(home.glob("build/bin/*tuner*"))
    assert hits(program, home / "build/bin", tiny) == {one["kernel"] for one in first["accepted"]}

    assert cli("apply", "--llama-cpp", mine, "--revert").returncode == 0
    assert trees.snapshot(mine) == before


def test_attention_has_a_record_for_a_short_context_ahead_of_that_for_the_whole(monkeypatch, tmp_path):
    monkeypatch.setattr(attention, "NEAR", 512)
    # The toy's attention is too small a part of a step for a busy CPU to show what leaving it out costs.
    monkeypatch.setattr(together, "costly", lambda *_: {})
    places = {"database": tmp_path / "tuning.db", "output": tmp_path / "tuned"}
    result = run.run(lavapipe.options(space=SPACE, batches="1", trials=3, llama_flags=("-c", "2048"), **places))
    near, deep = sorted((one for one in result.problems if one.problem.op == "attention"), key=lambda one: one.problem)
    assert (near.problem.sizes[-1], deep.problem.sizes[-1]) == (512, 2048)
    assert (near.solver, deep.solver, result.withdrawn) == ("scalar_attention", "scalar_attention", [])


def test_layers_with_a_window_are_tuned_at_the_size_of_their_cache(monkeypatch, tmp_path):
    name, places = "gemma4-26b-a4b-q4_k_m", {"database": tmp_path / "tuning.db", "output": tmp_path / "tuned"}
    monkeypatch.setitem(standins.STAND_INS, name, samples.shrunken(name))
    line = {"model": f"synth:{name}", "batches": "1", "llama_flags": ("-c", "2048", "-ub", "64")}
    with start.opened(dataclasses.replace(lavapipe.options(), **line, **places)) as (_, model):
        attending = [job.problem for job in model.workload.jobs if job.problem.op == "attention"]
    assert {problem.head_size: problem.depth_max for problem in attending} == {256: 256, 512: 2048}


@pytest.mark.parametrize("quantizes", [0, 1])
def test_our_matrix_vector_shader_does_the_work_of_the_nodes_that_are_fused_with_it(quantizes, tree, tmp_path):
    config = OWN_MATVEC.config(
        {"threads": 64, "lanes": 8, "thread_rows": 2, "subgroup_size": 8, "quantizes": quantizes}
    )
    problems = Matmul("q8_0", 36, 256, "mul_mat", 1, 3), Matmul("q8_0", 36, 256, "mul_mat_id", 1, 3, 5, 3)
    with lavapipe.session() as session:
        kernels = {problem: OWN_MATVEC.kernel(problem, config) for problem in problems}
        tiled = Matmul("q4_K", 64, 512).at(64)
        grid = session.space.legal(OWN_COOPMAT, tiled, tree, session.device.arch, 1)
        kernels[tiled] = OWN_COOPMAT.kernel(tiled, *grid.sample(1))
        tuned.build(session.base, session.builder, [TargetKernels(session.store.target, 8, kernels)], tmp_path)
    assert (tmp_path / tuned.PATCH).read_text().count("static const uint32_t tuner_spirv_") == len(kernels)
    program = compiled("fusions.cpp", tree, tmp_path, "-lggml", "-lggml-base")
    env = os.environ | on(tmp_path / "bin") | {"CARD_INTEGER_DOT": "1", "GGML_TUNER_LOG": "1"}
    done = subprocess.run([program], env=env, capture_output=True, text=True, check=True)
    errors = {run: float(nmse) for run, nmse in map(str.split, done.stdout.splitlines())}
    assert len(errors) == 14 and all(nmse < 1e-4 for nmse in errors.values()), errors
    assert done.stderr.count(f"tuner: hit {TARGET}") == 4 and f"tuner: miss {TARGET}" not in done.stderr


def test_layers_on_two_kinds_of_card_are_tuned_on_each_and_served_by_one_build(program, tiny, cli):
    options = "--backend", "vulkan", "--batch", 1, "--trials", 3, "--db", "two.db", "--cmake", lavapipe.lean()
    line = "-m", tiny, "-c", 512, "-ts", "1,1"
    last = cli.json("run", *options, "--space", SPACE, "--tool", "none", "--", *line, env=lavapipe.two_cards())
    runs = {one["target"]: one for one in [*last["other_devices"], last]}
    assert runs.keys() == {TARGET, "vulkan-software_d10_cm1-1"} and all(one["accepted"] for one in runs.values())
    assert [any("another device" in item["reason"] for item in one["skipped"]) for one in runs.values()] == [
        True,
        False,
    ]

    # This program splits the layers by free memory, which is the same on both.
    env = os.environ | on(last["binaries"]) | lavapipe.two_cards() | {"GGML_TUNER_LOG": "1"}
    done = subprocess.run([program, tiny, "1"], env=env, capture_output=True, text=True, check=True)
    served = set(re.findall(r"^tuner: hit (\S+) \S+ (.+)$", done.stderr, re.MULTILINE))
    assert served == {(target, one["kernel"]) for target, run in runs.items() for one in run["accepted"]}


def test_experts_that_stay_on_the_cpu_are_tuned_in_the_same_run_and_build(tmp_path, cli):
    slowing = Path(faulty.__file__).with_name("slow-experts.cpp")
    slow = tmp_path / "slow.so"
    assert host_compiler().shared_library([slowing], slow, []).ok
    options = "--backend", "vulkan", "--batch", 1, "--trials", 3, "--db", "both.db", "--cmake", lavapipe.lean()
    line = "-c", 512, "-t", 1, "-cmoe"
    gpu = cli.json("run", "--model", "synth:tiny-moe", *options, "--", *line, env={"LD_PRELOAD": str(slow)})
    [cpu] = gpu["other_devices"]
    assert gpu["target"] == TARGET and re.fullmatch(r"cpu-\w+-1", cpu["target"])
    assert cpu["accepted"] and all(one["experts"] for one in cpu["problems"])
    assert not [item for item in gpu["skipped"] if "_exps" in item["tensor"]]
    [library] = Path(gpu["binaries"]).glob("libggml-tuner.so")
    assert all(one["kernel"].encode() in library.read_bytes() for run in (cpu, gpu) for one in run["accepted"])


def test_a_trace_has_the_steps_and_the_pipelines_statistics(first, program, tiny, cli):
    env = on(first["binaries"]) | {"CARD_STATISTICS": "1"}
    traced = cli.json("trace", "--backend", "vulkan", "--", program, tiny, BATCH, 1, 1, 1, env=env)
    assert traced["dispatches"] > 200 and traced["dropped"] == 0
    found = cli.json("analyze", traced["trace"])
    steps = {name: [(one["tokens"], one["layers"]) for one in of["batches"]] for name, of in found["phases"].items()}
    assert steps == {"prompt": [(BATCH, 4)], "generation": [(1, 3 * 4)]}
    assert {(launch["registers"], launch["scratch_bytes"]) for launch in found["launches"]} == {(96, 12)}


def test_the_backends_own_log_is_read_with_its_totals(first, program, tiny, cli):
    env = os.environ | on(first["binaries"]) | {"GGML_VK_PERF_LOGGER": "1"}
    log = subprocess.run([program, tiny, str(BATCH), "1", "1"], env=env, capture_output=True, text=True).stderr
    Path("vulkan.log").write_text(log)
    prompt, *tokens = (1000 * float(us) for us in re.findall(r"^Total time: (\S+) us", log, re.MULTILINE))
    phases = {name: phase["total_ns"] for name, phase in cli.json("analyze", "vulkan.log")["phases"].items()}
    assert phases == pytest.approx({"prompt": prompt, "generation": sum(tokens)}, rel=1e-4)


def test_the_self_test_passes_a_right_kernel_and_rejects_a_wrong_one():
    result = steps.run({"ok": True, "checks": []}, lavapipe.options(), Path("report.json"))
    assert result["ok"] and [result["self_test"][name]["outcome"] for name in ("right", "wrong")] == ["ok", "wrong"]


@pytest.fixture
def changed(tree, tmp_path):
    def with_edit(name, old, new):
        trees.copy_for_apply(tree, root := tmp_path / str(len(list(tmp_path.iterdir()))), BACKENDS)
        trees.edit(root / name, old, new)
        return Tree(root)

    return with_edit


def test_a_tree_whose_vulkan_backend_has_moved_on_is_still_hooked_for_the_others(changed):
    moved = changed(DISPATCH, b"ggml_vk_guess_split_k(", b"ggml_vk_pick_split_k(")
    assert DISPATCH not in hooks.hooked_files(moved, ["cuda"])
    with pytest.raises(InputError, match=r"cannot be hooked.*ggml_vk_guess_split_k"):
        hooks.hooked_files(moved, ["vulkan"])


def test_our_matrix_vector_shader_is_left_out_where_upstream_fuses_more(tree, changed):
    shader, last = "ggml/src/ggml-vulkan/vulkan-shaders/mul_mat_vec_iface.glsl", b"FLAGS_SCALE1 0x8"
    newer = changed(shader, last, last + b"\n#define MAT_VEC_FUSION_FLAGS_GLU 0x10")
    assert [OWN_MATVEC.serves(Matmul("q4_K", 64, 256), one) for one in (tree, newer)] == [True, False]


def test_a_change_to_a_shader_stales_the_solvers_that_run_it(tree, changed):
    def codes(source):
        code = OwnCode(source, VULKAN)
        return {name: code.of(Matmul("q4_K", 64, 256).at(4), name) for name in ("matvec", "tiles", "coopmat")}

    shader, before = "ggml/src/ggml-vulkan/vulkan-shaders/mul_mmq_funcs.glsl", codes(tree)
    assert codes(changed(shader, b"void block_b_to_shmem", b"/* a remark */ void block_b_to_shmem")) == before
    after = codes(changed(shader, b"void block_b_to_shmem", b"precise void block_b_to_shmem"))
    assert [name for name in before if before[name] != after[name]] == ["tiles"]
