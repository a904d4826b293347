"""Every Vulkan solver on lavapipe, under the real hooks and checks, and under the validation layer.

Problems of awkward sizes and legal configs are drawn from VULKAN_SEED, VULKAN_DRAWS times for each weight type.
"""

import dataclasses
import itertools
import os
import random
from functools import partial

import pytest
import samples
from emulated.vulkan import lavapipe
from static_asserts import require_the_rules_to_match_the_header

from tuner.accept import gain
from tuner.build import generated
from tuner.core.ops.attention import Attention
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Outcome
from tuner.measure.worker import supervisor
from tuner.measure.worker.bench import Bench
from tuner.support.errors import TunerError
from tuner.targets.backends.interface import TargetKernels
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers import vulkan_attention
from tuner.targets.solvers.attention import AttentionSolver
from tuner.targets.solvers.matmul import PLAIN_TEMPLATE, MatmulSolver
from tuner.targets.solvers.vulkan import COOPMAT, COOPMAT2, MATVEC, TILES
from tuner.targets.solvers.vulkan_own import OWN_COOPMAT, OWN_MATVEC, own_shader

SEED, DRAWS = os.environ.get("VULKAN_SEED", "0"), int(os.environ.get("VULKAN_DRAWS", "1"))
VULKAN = BACKENDS["vulkan"]
SCALAR, INTEGERS = {"GGML_VK_DISABLE_COOPMAT": 1, "GGML_VK_DISABLE_COOPMAT2": 1}, {"CARD_INTEGER_DOT": 1}
COMMON = "q4_0", "q8_0", "q4_K", "q5_K", "q6_K", "iq4_xs", "mxfp4"
RARER = "q4_1", "q5_0", "q5_1", "q2_K", "q3_K", "iq3_s"
OWN = OWN_MATVEC, OWN_COOPMAT
UNPACKED = 2 * (*COMMON, "q5_0", "iq4_nl")
WITHOUT_INTEGERS = "f16", "iq4_nl", "iq2_xs"


def dense(batch):
    return Matmul("", 0, 0).at(batch)


def routed(batch, *operands):
    return Matmul("", 0, 0, "mul_mat_id", batch, batch, 6, 2, "none", operands)


FEW = dense(1), dense(2), dense(5), dense(9), dense(16), routed(1), routed(3, "expert_inputs"), routed(11)
MANY = dense(3), dense(9), dense(33), dense(70), dense(131), routed(9), routed(41), routed(77, "expert_inputs")


def verdict(session, problem, kernel):
    [loadable] = session.builder.loadables([kernel])
    return session.runner.guarded(partial(session.worker.call, 300, Bench.verify_alone, problem, loadable))


def require_right(session, pairs):
    session.builder.build(kernel for _, kernel in pairs)
    found = [(problem, kernel, verdict(session, problem, kernel)) for problem, kernel in pairs]
    session.worker.finish()
    faults = [f"{p.key}, {k.name}: {v.detail}" for p, k, v in found if v.outcome not in (Outcome.OK, Outcome.PRUNED)]
    assert not faults, "\n".join(faults)
    # The space's constraints only estimate the limits that the hook enforces.
    declined = [(p.key, k.name) for p, k, v in found if v.outcome == Outcome.PRUNED]
    assert len(declined) <= len(found) // 5, declined


def drawn(session, solver, types, kinds, wanted):
    rng, tree = random.Random(f"{SEED} {solver.name} {wanted}"), session.builder.tree
    for name, kind in zip(DRAWS * types, itertools.cycle(rng.sample(kinds, len(kinds)))):
        step = max(tree.block(name).values, 32)
        k = step * rng.randint(512 // step, 2304 // step)
        problem = dataclasses.replace(kind, type=name, rows=rng.choice([7, 67, 131, 256, 259]), k=k)
        if not solver.serves(problem, tree):
            problem = dataclasses.replace(problem, rows=problem.rows // 4 * 4)
        # A card with more compute units may split k on all of these.
        grid = session.space.legal(solver, problem, tree, session.device.arch, 64)
        columns = grid.columns(grid.codes)
        codes = [code for at, code in enumerate(grid.codes) if all(columns[p][at] == v for p, v in wanted.items())]
        yield problem, solver.kernel(problem, grid.config(rng.choice(codes)))


@pytest.mark.parametrize(
    ("solver", "types", "kinds", "wanted", "variables"),
    [
        pytest.param(MATVEC, (*COMMON, *RARER, *WITHOUT_INTEGERS, "bf16"), FEW, {}, {}, id="matvec"),
        pytest.param(MATVEC, COMMON + RARER[:-1], FEW, {"integer": 1}, INTEGERS, id="matvec-integer"),
        pytest.param(TILES, (*COMMON, *WITHOUT_INTEGERS, "bf16"), MANY, {}, SCALAR, id="tiles"),
        pytest.param(TILES, COMMON + RARER, MANY, {"integer": 1}, INTEGERS, id="tiles-integer"),
        pytest.param(COOPMAT, COMMON + WITHOUT_INTEGERS, MANY, {}, {}, id="coopmat"),
        pytest.param(OWN_MATVEC, UNPACKED, FEW, {"quantizes": 0}, INTEGERS, id="own-matvec"),
        pytest.param(OWN_MATVEC, UNPACKED, FEW[:3] + FEW[5:], {"quantizes": 1}, INTEGERS, id="own-matvec-quantizing"),
        pytest.param(OWN_COOPMAT, 2 * UNPACKED, MANY, {}, {}, id="own-coopmat"),
    ],
)
def test_random_legal_configs_are_right_and_valid(solver, types, kinds, wanted, variables, tmp_path):
    with lavapipe.session(**variables, **lavapipe.validating(log := tmp_path / "validation.log")) as session:
        require_right(session, list(drawn(session, solver, types, kinds, wanted)))
    assert log.read_text() == ""


def test_whole_tiles_are_stored_directly_beside_ragged_ones(tmp_path):
    """With 131 rows the columns are not aligned, and no tile may be."""
    sizes = {"tile_rows": 64, "tile_columns": 32, "warp_rows": 32, "warp_columns": 16, "subgroup_size": 8, "tile_k": 64}
    plain = dict.fromkeys(OWN_COOPMAT.domain, 1) | sizes
    changes = {}, {"unpack_ahead": 0}, {"split_k": 2}, {"k_groups": 2}, {"buffers": 2, "look_ahead": 2}
    problems = Matmul("q4_K", 132, 768).at(70), Matmul("q8_0", 131, 576).at(64)
    pairs = [(p, OWN_COOPMAT.kernel(p, OWN_COOPMAT.config(plain | change))) for p in problems for change in changes]
    with lavapipe.session(**lavapipe.validating(log := tmp_path / "validation.log")) as session:
        assert [verdict(session, *pair).outcome for pair in pairs] == len(pairs) * [Outcome.OK]
        session.worker.finish()
    assert log.read_text() == ""


ATTENTION = (
    *samples.SMALL_ATTENTION,
    Attention("f16", "f16", 128, 4, 4).at(1024),
    Attention("f16", "f16", 64, 4, 2, tokens=7, sinks=True).at(768),
    Attention("f16", "f16", 96, 2, 1, tokens=19, sequences=2).at(512),
    # Upstream first reads the mask of so many tokens, and turns their cache into float16.
    Attention("q8_0", "q8_0", 64, 2, 1, tokens=67, sinks=True).at(2048),
)


@pytest.mark.parametrize("variables", [{}, INTEGERS], ids=["floats", "integers"])
def test_random_legal_configs_of_attention_are_right_and_valid(variables, tmp_path):
    rng, solver = random.Random(f"{SEED} {variables}"), vulkan_attention.SCALAR
    problems = DRAWS * [one for one in ATTENTION if one.type != "f16" or not variables]
    with lavapipe.session(**variables, **lavapipe.validating(log := tmp_path / "validation.log")) as session:
        grids = [session.space.legal(solver, one, session.builder.tree, session.device.arch, 64) for one in problems]
        pairs = [(p, solver.kernel(p, g.config(rng.choice(g.codes)))) for p, g in zip(problems, grids, strict=True)]
        require_right(session, pairs)
    assert log.read_text() == ""


@pytest.mark.parametrize("name", ["q8_0", "q6_K", "mxfp4"])
def test_our_shaders_decline_weights_that_end_within_a_word(name):
    problem = Matmul(name, 7, 768 if name == "q6_K" else 96)
    values = {"threads": 64, "lanes": 4, "thread_rows": 1, "subgroup_size": 8, "quantizes": 1}
    kernel, whole = OWN_MATVEC.kernel(problem, OWN_MATVEC.config(values)), dataclasses.replace(problem, rows=12)
    with lavapipe.session(**INTEGERS) as session:
        assert [OWN_MATVEC.serves(one, session.builder.tree) for one in (problem, whole)] == [False, True]
        assert [verdict(session, one, kernel).outcome for one in (problem, whole)] == [Outcome.PRUNED, Outcome.OK]


@pytest.mark.parametrize("solver", OWN)
def test_our_shaders_rules_refuse_just_what_their_header_does(solver, tree):
    problem, rng = Matmul("q4_K", 64, 512).at(16), random.Random(0)
    configs = [{name: rng.choice(values) for name, values in solver.domain.items()} for _ in range(80)]
    if solver is OWN_COOPMAT:
        one_subgroup = dict.fromkeys(("tile_rows", "tile_columns", "warp_rows", "warp_columns", "subgroup_size"), 16)
        configs += [configs[0] | one_subgroup | {"k_groups": 1, "tile_k": depth} for depth in (128, 256)]
    require_the_rules_to_match_the_header(solver, problem, configs, tree)


def test_our_shaders_are_declined_without_their_instructions():
    problem = Matmul("q4_K", 64, 512).at(16)
    with lavapipe.session() as session:
        grids = {s: session.space.legal(s, problem, session.builder.tree, session.device.arch, 64) for s in OWN}
    kernels = [solver.kernel(problem, *grid.sample(1)) for solver, grid in grids.items()]
    served = []
    for variables in ({}, SCALAR, SCALAR | INTEGERS):
        with lavapipe.session(**variables) as session:
            served.append([verdict(session, problem, kernel).outcome for kernel in kernels])
    assert served == [[Outcome.PRUNED, Outcome.OK], 2 * [Outcome.PRUNED], [Outcome.OK, Outcome.PRUNED]]


def test_a_shader_that_glslc_refuses_costs_only_its_own_kernels_and_gets_into_no_tree(tmp_path, monkeypatch):
    (shader := tmp_path / "newer.comp").write_text("#version 450\n#extension GL_EXT_to_come : require\n")
    monkeypatch.setattr(VULKAN, "solvers", (*VULKAN.solvers, solver := own_shader("newer", shader)))
    problem = Matmul("q8_0", 8, 256)
    refused = solver.kernel(problem, (("threads", 8), ("tile_rows", 1)))
    with lavapipe.session() as session:
        built = session.builder.build([refused, VULKAN.read_kernel])
    assert "GL_EXT_to_come" in built[refused].complaint and built[VULKAN.read_kernel].loadable
    with pytest.raises(TunerError, match="too old for newer"):
        generated.files(session.builder.tree, [TargetKernels(session.store.target, 8, {problem: refused})])


def test_a_rehearsal_compiles_each_pipeline_once_and_leaves_it_right(tmp_path):
    with lavapipe.session(**lavapipe.validating(log := tmp_path / "validation.log")) as session:
        attention, scalar = ATTENTION[-3], vulkan_attention.SCALAR
        [config] = session.space.legal(scalar, attention, session.builder.tree, session.device.arch, 64).sample(1)
        # Stock runs meanwhile, and this SDK has left out its shaders for many tokens' experts.
        pairs = [*drawn(session, MATVEC, COMMON[:4], FEW[:6], {}), *drawn(session, COOPMAT, COMMON[:2], MANY[:5], {})]
        loadables = session.builder.loadables([kernel for _, kernel in pairs])
        matmuls = {problem: [loadable] * 2 for (problem, _), loadable in zip(pairs, loadables, strict=True)}
        assert [session.worker.call(300, Bench.rehearse, matmuls, 3) for _ in range(2)] == [len(pairs), 0]
        pairs.append((attention, scalar.kernel(attention, config)))
        assert session.worker.call(300, Bench.rehearse, {attention: session.builder.loadables([pairs[-1][1]])}, 3) == 1
        assert {verdict(session, *pair).outcome for pair in pairs} == {Outcome.OK}
        session.worker.finish()
    assert log.read_text() == ""


def test_attention_that_is_wrong_is_rejected_and_what_the_device_cannot_run_is_declined(tmp_path, monkeypatch):
    header = lavapipe.FOLDER / "unsound-attention.h"
    solver = AttentionSolver("unsound_attention", header, PLAIN_TEMPLATE, {"plan": range(8)})
    monkeypatch.setattr(VULKAN, "solvers", (*VULKAN.solvers, solver))
    problem = Attention("f16", "f16", 128, 8, 2).at(768)
    with lavapipe.session(**lavapipe.validating(log := tmp_path / "validation.log")) as session:
        found = [verdict(session, problem, solver.kernel(problem, (("plan", plan),))).outcome for plan in range(8)]
    assert found == [Outcome.OK, *2 * [Outcome.WRONG], *5 * [Outcome.PRUNED]]
    assert log.read_text() == ""


def test_what_is_wrong_is_rejected_and_what_passes_a_limit_never_reaches_the_driver(tmp_path, monkeypatch):
    solver = MatmulSolver("unsound", lavapipe.FOLDER / "unsound.h", PLAIN_TEMPLATE, {"plan": range(8)})
    monkeypatch.setattr(VULKAN, "solvers", (*VULKAN.solvers, solver))
    problem = Matmul("q4_K", 67, 1024).at(32)
    with lavapipe.session(**SCALAR, **lavapipe.validating(log := tmp_path / "validation.log")) as session:
        found = [verdict(session, problem, solver.kernel(problem, (("plan", plan),))).outcome for plan in range(8)]
    assert found == [Outcome.OK, Outcome.WRONG, *6 * [Outcome.PRUNED]]
    assert log.read_text() == ""


def test_faulty_shaders_are_rejected(monkeypatch):
    solver = own_shader("faulty", lavapipe.FOLDER / "faulty.comp")
    monkeypatch.setattr(VULKAN, "solvers", (*VULKAN.solvers, solver))
    problem = Matmul("q8_0", 67, 2048).at(2)
    kernels = [solver.kernel(problem, (("threads", 64), ("tile_rows", fault))) for fault in (1, 2, 3, 4, 64)]
    with lavapipe.session() as session:
        found = [verdict(session, problem, kernel).outcome for kernel in kernels]
    assert found == [Outcome.OK, *3 * [Outcome.WRONG], Outcome.PRUNED]


def test_the_validation_layer_does_report(tmp_path, monkeypatch):
    """This shader has an input that the pipeline's layout lacks."""
    shader = tmp_path / "unbound.comp"
    shader.write_text((lavapipe.FOLDER / "faulty.comp").read_text().replace("binding = 1", "set = 0, binding = 40"))
    monkeypatch.setattr(VULKAN, "solvers", (*VULKAN.solvers, solver := own_shader("unbound", shader)))
    problem = Matmul("q8_0", 8, 256)
    with lavapipe.session(**lavapipe.validating(log := tmp_path / "validation.log")) as session:
        found = verdict(session, problem, solver.kernel(problem, (("threads", 8), ("tile_rows", 1))))
    assert found.outcome != Outcome.OK and "VUID-VkComputePipelineCreateInfo-layout" in log.read_text()


def test_a_shader_that_the_device_lacks_is_declined():
    problem = Matmul("q4_K", 64, 512).at(32)
    warps = {"tile_rows": 32, "tile_columns": 32, "warp_rows": 16, "warp_columns": 16, "subgroup_size": 8, "split_k": 1}
    threads = {"row_steps": 1, "thread_rows": 2, "thread_columns": 2}
    workgroup = {"threads": 128, "tile_rows": 32, "tile_columns": 32, "tile_k": 32, "narrow_tails": 0, "split_k": 1}
    kernels = [
        TILES.kernel(problem, TILES.config(warps | threads | {"integer": 0})),
        TILES.kernel(problem, TILES.config(warps | threads | {"integer": 1})),
        COOPMAT.kernel(problem, COOPMAT.config(warps | {"narrow_input": 0})),
        COOPMAT2.kernel(problem, COOPMAT2.config(workgroup)),
    ]
    served = {}
    for variables in ({}, SCALAR, SCALAR | INTEGERS):
        with lavapipe.session(**variables) as session:
            found = [verdict(session, problem, kernel).outcome for kernel in kernels]
            assert set(found) == {Outcome.OK, Outcome.PRUNED}
            served[str(session.store.target), len(variables)] = [
                at for at, one in enumerate(found) if one == Outcome.OK
            ]
    # Where stock multiplies integers, no kernel may narrow the input to float16.
    assert served == {
        ("vulkan-software_lavapipe_cm1-1", 0): [2],
        ("vulkan-software_lavapipe_cm0-1", 2): [0],
        ("vulkan-software_lavapipe_cm0-1", 3): [1],
    }


def test_a_problem_can_be_timed_after_a_config_has_declined_it():
    problem, solver = Attention("f16", "f16", 64, 4, 2).at(512), vulkan_attention.COOPMAT2
    config = solver.config({"threads": 128, "tile_rows": 32, "tile_cells": 32, "blocks_per_cu": 2})
    with lavapipe.session() as session:
        [declining] = session.builder.loadables([solver.kernel(problem, config)])
        session.runner.open(problem)
        assert session.worker.call(300, Bench.trial, problem, declining, 1).outcome == Outcome.PRUNED
        assert gain.measure(session.runner, problem, None, 0.05).stock_us > 0


def test_small_kernels_are_timed_in_one_submission_so_that_the_device_never_waits_for_the_host(tmp_path):
    problem = Matmul("q8_0", 64, 256)
    with lavapipe.session(CARD_LOG=(log := tmp_path / "events")) as session:
        # A card's cache takes hundreds of calls to outrun, and upstream submits after 100 nodes.
        session.worker.stop()
        session.worker.setup = dataclasses.replace(session.worker.setup, cache_bytes=1 << 20)
        session.runner.open(problem, roughly=True)
        log.unlink()
        session.worker.call(300, Bench.time_in_turn, problem, [None], 1)
    ahead, timed, _ = log.read_text().split("T")
    assert len(ahead) > 2 and timed == "S"


def test_a_lost_device_is_not_the_configs_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor.Worker, "_resetting_until", 0.0)
    problem = Matmul("q8_0", 64, 256)
    kernel = MATVEC.kernel(problem, MATVEC.config({"tile_rows": 2, "subgroups": 2, "subgroup_size": 8, "integer": 0}))
    with lavapipe.session(CARD_LOSS=(loss := tmp_path / "loss")) as session:
        loss.touch()
        assert [verdict(session, problem, kernel).outcome for _ in range(2)] == [Outcome.QUARANTINED, Outcome.OK]
