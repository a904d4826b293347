"""The kernels for a few tokens on a GPU: every type and fusion, at odd rows and columns."""

import dataclasses

import pytest
import sessions

from tuner.core.ops.matmul.problem import Matmul
from tuner.targets.solvers import int8, unpacking
from tuner.targets.solvers.mma import MMA
from tuner.targets.solvers.mmvq import MMVQ, STAGED

pytestmark = [pytest.mark.timed, sessions.needs_gpu]


def config(solver, *values, **extras):
    return solver, solver.config(dict(zip(solver.domain, values, strict=True)) | extras)


SPLIT, NARROW = config(MMA, 2, 1, 8, 2, 3, 2, 0, 0), config(MMA, 1, 3, 16, 2, 1, 1, 0, 1)
# These take more shared memory than some cards have. The first leaves a warp without work.
WHOLE, WIDE = config(MMA, 10, 1, 16, 2, 2, 1, 1, 1, look_ahead=4, evict_first=1), config(MMA, 4, 2, 24, 2, 2, 1, 1, 0)
VECTORS = [config(MMVQ, 4, 64, 2, 1, 1, 1, 0, 1, 0, 1), config(MMVQ, 8, 32, 1, 2, 1, 1, 2, 1, 1, 0)]
FUSIONS = [("none", ("bias",)), ("GEGLU", ("gate",)), ("SWIGLU_CLAMP", ("gate",))]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with sessions.opened(sessions.options("gpu", tmp_path_factory.mktemp("gpu"))) as ready:
        yield ready.session


@pytest.fixture
def configs(session):
    if MMA.name not in session.space.solvers:
        pytest.skip("this GPU has no matrix instructions")
    return [SPLIT, NARROW, *((WHOLE, WIDE) if session.space.family == "hopper" else ())]


def experts(name, k, batch, glu="none", operands=()):
    return Matmul(name, 259, k, "mul_mat_id", batch, batch, 24, 4, glu, operands)


def test_every_type_is_right_also_where_a_row_ends_inside_a_unit(session, configs):
    tree = session.builder.tree
    lengths = {name: 2304 if tree.block(name).values == 256 else 2112 for name in unpacking.ALIGNMENTS}
    problems = [Matmul(name, 1031, k).at(batch) for name, k in lengths.items() for batch in (3, 19)]
    assert not sessions.faults(session, problems, configs[::2])


def test_every_fusion_is_right_at_any_batch(session, configs):
    problems = [
        Matmul("q6_K", 4099, 2304, glu=glu, operands=operands).at(batch)
        for glu, operands in FUSIONS
        for batch in (1, 7, 49)
    ]
    assert not sessions.faults(session, problems, configs)


def test_experts_are_right_with_one_slot_each_and_with_many(session, configs):
    problems = [experts("q4_K", 768, 3, "SWIGLU", ("gate", "shared_expert"))]
    for batch in (1, 5, 301):
        problems += [
            experts("mxfp4", 704, batch, "SWIGLU_OAI", ("gate", "bias", "gate_bias")),
            experts("mxfp4", 704, batch, operands=("bias", "expert_inputs")),
            experts("q4_K", 768, batch, "SWIGLU", ("gate",)),
        ]
    assert not sessions.faults(session, problems, configs)


def test_int8_is_right_in_every_type_and_fusion(session):
    if "int8" not in session.space.solvers:
        pytest.skip("this GPU has no such matrix instructions")
    lengths = {name: 2304 if session.builder.tree.block(name).values == 256 else 2112 for name in int8.TYPES}
    problems = [Matmul(name, 1031, k).at(77) for name, k in lengths.items()]
    problems += [Matmul("q6_K", 1031, 2304, glu=glu, operands=operands).at(49) for glu, operands in FUSIONS]
    problems += [
        experts("mxfp4", 704, 301, "SWIGLU_OAI", ("gate", "bias", "gate_bias")),
        experts("q4_K", 768, 19, operands=("bias", "expert_inputs")),
    ]
    configs = [config(int8.INT8, 3, 1, 2, 8, 2, 4, 1), config(int8.INT8, 2, 2, 1, 2, 4, 1, 2)]
    assert not sessions.faults(session, problems, configs)


def test_offsets_do_not_overflow_on_the_largest_vocabulary(session, configs):
    assert not sessions.faults(session, [Matmul("q6_K", 256_000, 12_288).at(2)], configs[:1])


def test_the_vector_kernels_take_floats_and_fused_batches(session):
    problems = [Matmul(name, 8 * 129, 1056).at(batch) for name in MMVQ.floats for batch in (1, 3)]
    problems += [Matmul("q4_K", 1032, 1280, glu=glu, operands=ops).at(n) for glu, ops in FUSIONS for n in (2, 5)]
    staged = [config(STAGED, 8, 64, 2, 2, 1, 1, 0, 1, 1, 2)] if STAGED.name in session.space.solvers else []
    assert not sessions.faults(session, problems, VECTORS + staged)


def test_the_sanitizer_is_clean_on_exact_buffers(session, configs, tmp_path):
    problems = [Matmul("q6_K", 264, 768).at(3), dataclasses.replace(experts("mxfp4", 704, 5), rows=264)]
    pairs = [(problem, solver.kernel(problem, values)) for problem in problems for solver, values in configs]
    loaded = session.builder.loadables([kernel for _, kernel in pairs])
    sessions.assert_sanitized(session, tmp_path, zip((problem for problem, _ in pairs), loaded, strict=True))
