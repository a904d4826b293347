"""Every solver of the AMD spaces, as each card's code, under the real hooks and the real checks.

Each weight type gets a problem of awkward sizes and a legal config, drawn from RADEON_SEED.
"""

import dataclasses
import itertools
import os
import random

import faulty
import pytest
import samples
from emulated.radeon import cards, rocm

from tuner.core.ops.attention import Attention
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.ops.nodes import Nodes
from tuner.core.records import Outcome
from tuner.measure.worker.bench import Bench
from tuner.measure.worker.supervisor import SET_UP_SECONDS, Worker
from tuner.targets.solvers import int8, unpacking
from tuner.targets.solvers.attention import ATTEND
from tuner.targets.solvers.blas import BLAS
from tuner.targets.solvers.delta import IN_PLACE
from tuner.targets.solvers.family import FAMILY
from tuner.targets.solvers.fattn import FATTN_MMA, FATTN_TILE
from tuner.targets.solvers.fused import FUSED
from tuner.targets.solvers.matmul import PLAIN_TEMPLATE, MatmulSolver
from tuner.targets.solvers.mma import MMA
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import MMVQ

SEED = os.environ.get("RADEON_SEED", "0")
REAL_COMPUTE_UNITS = 64
MOST_DRAWS = 8
# Upstream's attention kernels, among which the last one picks, are not in the lean build.
OTHER_OPS = "attend", "fused", "in_place", "attention_family", "fattn_tile"


def dense(batch, glu="none", *operands):
    return Matmul("", 0, 0, glu=glu, operands=operands).at(batch)


def routed(batch, glu="none", *operands):
    return Matmul("", 0, 0, "mul_mat_id", batch, batch, 6, 2, glu, operands)


KINDS = {
    MMVQ: [
        *(dense(1), dense(1), dense(1, "none", "bias"), dense(1, "SWIGLU", "gate"), dense(3), dense(8)),
        *(dense(1, "SWIGLU_OAI", "gate", "bias", "gate_bias"), dense(2, "GEGLU", "gate"), dense(5, "none", "bias")),
        *(routed(1), routed(3, "SWIGLU", "gate"), routed(2, "none", "bias", "expert_inputs")),
    ],
    MMA: [
        *(dense(1), dense(7, "none", "bias"), dense(19), dense(49), dense(3, "GEGLU", "gate")),
        *(dense(33, "SWIGLU", "gate"), routed(1), routed(5, "SWIGLU_OAI", "gate", "bias", "gate_bias")),
        *(routed(61, "none", "bias", "expert_inputs"), routed(70, "SWIGLU", "gate")),
    ],
    MMQ: [
        *(dense(9), dense(33), dense(70), dense(131), dense(20, "none", "bias"), dense(37, "SWIGLU", "gate")),
        *(routed(41), routed(77, "none", "expert_inputs"), routed(23, "GEGLU", "gate")),
    ],
    BLAS: [dense(9), dense(37), dense(20, "none", "bias"), dense(11, "SWIGLU", "gate")],
}


def problems(card, solver, types, rng):
    kinds, tree = itertools.cycle(rng.sample(KINDS[solver], len(KINDS[solver]))), card.builder.tree
    for name, kind in zip(types, kinds, strict=False):
        step = max(tree.block(name).values, 64)
        k = step * rng.randint(768 // step, 2304 // step)
        sized = (dataclasses.replace(kind, type=name, rows=rows, k=k) for rows in rng.sample([67, 131, 256, 259], 4))
        yield next(problem for problem in sized if solver.serves(problem, tree))


def drawn(card, solver, wanted, rng):
    """For each problem, a legal kernel that fits the card."""
    tree, found = card.builder.tree, {}
    grids = {problem: card.space.legal(solver, problem, tree, card.arch, REAL_COMPUTE_UNITS) for problem in wanted}
    for _ in range(MOST_DRAWS):
        kernels = {p: solver.kernel(p, grid.config(rng.choice(grid.codes))) for p, grid in grids.items()}
        built = card.builder.build(kernels.values())
        found |= {p: built[k].loadable for p, k in kernels.items() if card.fits(p, k, built[k])}
        grids = {problem: grid for problem, grid in grids.items() if problem not in found}
    assert list(grids) == []
    return found


def faults(card, loadables):
    assert loadables
    verdicts = [(problem, kernel, card.verdict(problem, kernel)) for problem, kernel in loadables]
    return [f"{p.key}, {kernel.name}: {verdict.detail}" for p, kernel, verdict in verdicts if verdict.outcome != "ok"]


def assert_right(card, solver, types):
    rng = random.Random(f"{SEED} {card.arch} {solver.name}")
    found = faults(card, drawn(card, solver, list(problems(card, solver, types, rng)), rng).items())
    assert not found, "\n".join(found)


def test_the_hooks_name_the_card_and_its_space_has_no_solver_that_is_not_tested_here(card):
    assert card.worker.setup.target == f"hip-{card.arch}-{3 if card.arch.startswith('gfx9') else 6}"
    with_matrix_cores = {"mma", "fattn_mma"} if card.arch in ("gfx1201", "gfx1100", "gfx942") else set()
    assert set(card.space.solvers) == {"mmvq", "mmq", "blas", "family", *with_matrix_cores, *OTHER_OPS}


def test_mmvq(card):
    assert_right(card, MMVQ, [*card.builder.tree.mmvq_types, *MMVQ.floats])


@pytest.mark.parametrize("card", ["gfx1201", "gfx1100", "gfx942"], indirect=True)
def test_mma(card):
    assert_right(card, MMA, 2 * list(unpacking.ALIGNMENTS))


@pytest.mark.parametrize("card", ["gfx1201"], indirect=True)
def test_nvidias_int8_kernel_with_its_instructions_spelled_out(card, monkeypatch):
    solver = dataclasses.replace(int8.INT8, header=rocm.FOLDER / "as-ampere.cuh", backends=("hip",))
    monkeypatch.setattr(cards.HIP, "solvers", (*cards.HIP.solvers, solver))
    monkeypatch.setitem(KINDS, solver, KINDS[MMQ])
    rng = random.Random(f"{SEED} int8")
    # These fit a Radeon's shared memory in every type.
    tiles = [(2, 1, 2, 4, 2), (1, 2, 1, 2, 4), (3, 1, 1, 6, 2), (2, 2, 1, 2, 3), (1, 1, 4, 2, 2)]
    wanted = list(problems(card, solver, int8.TYPES + int8.TYPES[::-1], rng))
    values = {p: (*rng.choice(tiles), rng.choice([1, 2, 4]), 1) for p in wanted}
    kernels = [solver.kernel(p, tuple(zip(solver.domain, own, strict=True))) for p, own in values.items()]
    assert faults(card, list(zip(values, card.builder.loadables(kernels), strict=True))) == []


def test_norms_and_siblings(card):
    rng = random.Random(f"{SEED} {card.arch} folded")
    for solver in (MMVQ, MMA) if "mma" in card.space.solvers else (MMVQ,):
        assert faults(card, drawn(card, solver, samples.FOLDED, rng).items()) == []


def test_attend(card):
    rng = random.Random(f"{SEED} {card.arch} attend")
    assert faults(card, drawn(card, ATTEND, samples.SMALL_ATTENTION, rng).items()) == []


def test_upstreams_attention_with_other_tiles(card):
    rng = random.Random(f"{SEED} {card.arch} fattn")
    for solver in (solver for solver in (FATTN_TILE, FATTN_MMA) if solver.name in card.space.solvers):
        wanted = [one for one in samples.SMALL_PROMPTS if solver in card.space.solvers_for(one, card.builder.tree)]
        assert faults(card, drawn(card, solver, wanted, rng).items()) == []


def test_fused(card):
    rng = random.Random(f"{SEED} {card.arch} fused")
    wanted = [Nodes(text).at(rng.choice([1, 3])) for text in samples.PROGRAMS]
    assert faults(card, drawn(card, FUSED, wanted, rng).items()) == []


def test_in_place(card):
    rng = random.Random(f"{SEED} {card.arch} in_place")
    assert faults(card, drawn(card, IN_PLACE, samples.SMALL_DELTAS, rng).items()) == []


def test_faulty_delta_nets_fail(card, monkeypatch):
    monkeypatch.setattr(cards.HIP, "solvers", (*cards.HIP.solvers, faulty.DELTA))
    problem = samples.SMALL_DELTAS[1]
    kernels = [faulty.DELTA.kernel(problem, (("fault", at),)) for at in range(len(faulty.DELTA_FAULTS))]
    outcomes = [card.verdict(problem, kernel).outcome for kernel in card.builder.loadables(kernels)]
    assert outcomes == [Outcome.OK, *[Outcome.WRONG] * 3]


def test_faulty_attention_fails(card, monkeypatch):
    monkeypatch.setattr(cards.HIP, "solvers", (*cards.HIP.solvers, faulty.ATTENTION))
    problem = Attention("f16", "f16", 64, 8, 2, tokens=2).at(512)
    kernels = [faulty.ATTENTION.kernel(problem, (("fault", at),)) for at in range(len(faulty.ATTENTION_FAULTS))]
    outcomes = [card.verdict(problem, kernel).outcome for kernel in card.builder.loadables(kernels)]
    assert outcomes == [Outcome.OK, *[Outcome.WRONG] * 3]


def test_mmq(card):
    assert_right(card, MMQ, sorted(card.builder.tree.mmq_types))


def test_blas(card):
    assert_right(card, BLAS, card.builder.tree.mmvq_types)


@pytest.mark.parametrize("card", ["gfx1201"], indirect=True)
def test_blas_leaves_out_the_shapes_that_upstreams_conversion_overruns(card):
    shapes = [
        Matmul(name, 131, 1984).at(9)
        for name in card.builder.tree.mmvq_types
        if card.builder.tree.block(name).values <= 64
    ]
    [kernel] = card.builder.loadables([BLAS.kernel(shapes[0], (("chunk_mb", 16),))])
    right = {problem.type: card.verdict(problem, kernel).outcome == Outcome.OK for problem in shapes}
    assert right == {problem.type: BLAS.serves(problem, card.builder.tree) for problem in shapes}


@pytest.mark.parametrize("card", ["gfx1201"], indirect=True)
def test_blas_can_be_captured_in_a_graph(card, double, monkeypatch):
    """It is when it is timed. The double refuses factors on the device then, as rocBLAS does."""
    problem = Matmul("q8_0", 64, 256).at(9)
    [kernel] = card.builder.loadables([BLAS.kernel(problem, (("chunk_mb", 16),))])
    clock = {"LD_PRELOAD": str(double / "clock.so"), "RADEON_CLOCK": "gemm=1000,=1"}
    with Worker(dataclasses.replace(card.worker.setup, pin={**card.worker.setup.pin, **clock})) as worker:
        worker.call(SET_UP_SECONDS, Bench.open, problem)
        trial = worker.call(SET_UP_SECONDS, Bench.trial, problem, kernel, 1)
    assert (trial.outcome, round(trial.time_us / 1e6)) == (Outcome.OK, 1)


def test_family(card):
    # Behind an odd number of rows, upstream's kernel for experts reads one more.
    sized = [dataclasses.replace(kind, type="q4_0", rows=130, k=768) for kind in (dense(7), routed(2))]
    kernels = card.builder.loadables([FAMILY.kernel(sized[0], (("family", family),)) for family in (0, 2)])
    assert faults(card, list(itertools.product(sized, kernels))) == []


def test_a_wrong_mapping_and_a_read_past_the_weights_fail(card, monkeypatch):
    monkeypatch.setattr(cards.HIP, "solvers", (*cards.HIP.solvers, faulty.GPU))
    problem, names = Matmul("q4_K", 128, 1024), ("right", "wrong_mapping", "reads_past_the_weights")
    kernels = [faulty.GPU.kernel(problem, (("fault", faulty.GPU_FAULTS.index(name)),)) for name in names]
    outcomes = [card.verdict(problem, kernel).outcome for kernel in card.builder.loadables(kernels)]
    assert outcomes == [Outcome.OK, Outcome.WRONG, Outcome.FAILED]


def test_a_sum_over_the_wrong_wave_size_fails(card, monkeypatch):
    solver = MatmulSolver("one_wave", rocm.FOLDER / "one-wave.cuh", PLAIN_TEMPLATE, {"lanes": (32, 64)})
    monkeypatch.setattr(cards.HIP, "solvers", (*cards.HIP.solvers, solver))
    problem, lanes = Matmul("q8_0", 67, 1024), cards.LANES[card.arch]
    kernels = card.builder.loadables([solver.kernel(problem, (("lanes", n),)) for n in (lanes, 96 - lanes)])
    assert [card.verdict(problem, kernel).outcome for kernel in kernels] == [Outcome.OK, Outcome.WRONG]


def test_a_kernel_that_was_made_for_the_other_wave_size_declines(card):
    problem, config = Matmul("q4_K", 67, 1024), card.space.solvers["mmvq"].first[0]
    mistaken = dataclasses.replace(card.builder, warp_size=96 - cards.LANES[card.arch])
    [kernel] = mistaken.loadables([MMVQ.kernel(problem, MMVQ.config(config | {"nwarps": 2, "threads_per_row": 64}))])
    assert card.verdict(problem, kernel).outcome == Outcome.PRUNED
