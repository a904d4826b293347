"""The mmvq family on a GPU: every type, fusion and mapping, at awkward shapes."""

import faulty
import pytest
import sessions

from tuner.core.ops.matmul.problem import Matmul
from tuner.core.ops.matmul.shape import OPERANDS
from tuner.core.records import Outcome
from tuner.measure.worker.bench import Bench
from tuner.targets.solvers.buffered import BUFFERED
from tuner.targets.solvers.mmvq import MMVQ, STAGED

pytestmark = [pytest.mark.timed, sessions.needs_gpu]

NAMES = tuple(MMVQ.domain)
# Between them, these take every branch of the kernel.
CONFIGS = [
    dict(zip(NAMES, values, strict=True))
    for values in [
        (4, 128, 2, 1, 1, 1, 0, 1, 0, 1),
        (2, 8, 4, 1, 2, 3, 0, 0, 0, 0),
        (8, 64, 2, 2, 2, 1, 2, 2, 1, 1),
        (4, 16, 1, 4, 1, 2, 1, 1, 1, 0),
    ]
]
# With and without a barrier in the sum, and with more tiles than stages.
STAGED_CONFIGS = [
    dict(zip(STAGED.domain, values, strict=True)) | extras
    for values, extras in [
        ((8, 64, 2, 2, 1, 1, 0, 1, 1, 2), {}),
        ((4, 32, 2, 1, 2, 2, 2, 0, 0, 3), {"evict_first": 1, "look_ahead": 4}),
    ]
]
BUFFERED_CONFIGS = [
    *(config | {"held": 0} for config in STAGED_CONFIGS),
    STAGED_CONFIGS[0] | {"held": 6, "stages": 1},
    STAGED_CONFIGS[1] | {"held": 12, "stages": 2},
]
CONFIGS_OF = {MMVQ: CONFIGS, STAGED: STAGED_CONFIGS, BUFFERED: BUFFERED_CONFIGS}
FUSIONS = [
    ("none", ("bias",)),
    *((glu, ("gate",)) for glu in ("SWIGLU", "GEGLU", "SWIGLU_OAI", "SWIGLU_CLAMP")),
    ("SWIGLU_OAI", ("gate", "bias", "gate_bias")),
]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with (
        sessions.with_faulty_solver("gpu"),
        sessions.opened(sessions.options("gpu", tmp_path_factory.mktemp("gpu"))) as run,
    ):
        yield run.session


def cases(session, problems, solver=MMVQ):
    pairs = []
    for problem in problems:
        most = session.builder.tree.mmvq_types[problem.type].calls_per_block
        for config in CONFIGS_OF[solver]:
            pairs.append((problem, solver.kernel(problem, {**config, "slices": min(config["slices"], most)})))
    return list(
        zip((problem for problem, _ in pairs), session.builder.loadables([kernel for _, kernel in pairs]), strict=True)
    )


def faults(session, problems, solver=MMVQ):
    verdicts = [
        (
            str(problem),
            kernel.name,
            session.runner.guarded(lambda p=problem, k=kernel: session.worker.call(60, Bench.verify_alone, p, k)),
        )
        for problem, kernel in cases(session, problems, solver)
    ]
    assert verdicts
    return [(problem, name, verdict.detail) for problem, name, verdict in verdicts if verdict.outcome != Outcome.OK]


def test_every_type_is_right_at_an_odd_row_count_and_k(session):
    types = session.builder.tree.mmvq_types
    assert (
        faults(
            session,
            [
                Matmul(name, 259, 7 * max(weights.block_size, 128) + weights.block_size % 128)
                for name, weights in types.items()
            ],
        )
        == []
    )


def test_every_fusion_is_right(session):
    problems = [Matmul("q4_K", 1031, 2816, glu=glu, operands=operands) for glu, operands in FUSIONS]
    problems.append(Matmul("nvfp4", 259, 1088, operands=("scale",)))
    problems.append(Matmul("nvfp4", 259, 1088, glu="SWIGLU", operands=OPERANDS[:5]))
    assert faults(session, problems) == []


def test_extreme_shapes_are_right(session):
    shapes = [(1, 32), (3, 576), (51865, 384), (4097, 128 * 9 + 64), (67, 28672)]
    assert faults(session, [Matmul("q4_0", rows, k) for rows, k in shapes]) == []


def needs_the_copy_engine(session):
    if STAGED.name not in session.space.solvers:
        pytest.skip("this GPU has no bulk copy engine")


@pytest.mark.parametrize("solver", [STAGED, BUFFERED], ids=lambda solver: solver.name)
def test_staged_weights_are_right_for_every_type_and_with_a_last_tile_that_is_not_full(session, solver):
    if solver is STAGED:
        needs_the_copy_engine(session)
    problems = [Matmul(name, 3001, 2048) for name in ("q4_0", "q8_0", "q4_K", "q5_K", "q6_K", "iq4_xs")]
    problems += [Matmul(name, 8 * 401, 768) for name in session.builder.tree.mmvq_types]
    problems += [Matmul("q4_K", 4097, 1280, glu=glu, operands=operands) for glu, operands in FUSIONS]
    problems.append(
        Matmul("q4_K", 769, 2048, "mul_mat_id", experts=16, experts_used=4, glu="SWIGLU", operands=("gate",))
    )
    assert faults(session, problems, solver) == []


def test_weights_that_end_off_a_16_byte_boundary_are_not_staged(session):
    needs_the_copy_engine(session)
    refusals = faults(session, [Matmul("q6_K", 259, 768)], STAGED)
    assert ["does not serve" in detail for *_, detail in refusals] == [True] * len(STAGED_CONFIGS)


def test_the_sanitizer_is_clean_on_exact_buffers(session, tmp_path):
    problems = [
        Matmul(name, rows, 512) for name in ("q4_0", "q8_0", "q4_K", "q6_K", "iq4_xs") for rows in (4097, 51865)
    ]
    problems.append(Matmul("q4_K", 4097, 512, glu="SWIGLU", operands=("gate", "bias", "gate_bias")))
    pairs = cases(session, problems)
    staged = [Matmul("q4_K", 4097, 512), Matmul("q4_K", 51865, 512), Matmul("q6_K", 4097, 2048)]
    pairs += cases(session, staged, BUFFERED)
    if STAGED.name in session.space.solvers:
        pairs += cases(session, staged, STAGED)
    sessions.assert_sanitized(session, tmp_path, pairs)


def test_the_sanitizer_catches_an_over_read_that_outputs_cannot_show(session, tmp_path):
    problem = Matmul("q4_K", 4097, 512)
    [kernel] = session.builder.loadables(
        [faulty.GPU.kernel(problem, (("fault", faulty.GPU_FAULTS.index("reads_past_the_weights")),))]
    )
    assert session.worker.call(60, Bench.verify_alone, problem, kernel).outcome == Outcome.OK
    assert "Invalid __global__ read" in sessions.sanitized(session, tmp_path, [(problem, kernel)])[1]
