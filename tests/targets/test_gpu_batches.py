"""Batches and experts on a GPU: every solver, at awkward shapes."""

import dataclasses

import pytest
import sessions

from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Outcome
from tuner.measure.worker.bench import Bench
from tuner.session.run import run
from tuner.targets.solvers.blas import BLAS
from tuner.targets.solvers.family import FAMILY
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import MMVQ

pytestmark = [pytest.mark.timed, sessions.needs_gpu]


def config(solver, *values):
    return solver, solver.config(dict(zip(solver.domain, values, strict=True)))


VECTORS = [config(MMVQ, 4, 64, 2, 1, 1, 1, 0, 1, 0, 1), config(MMVQ, 8, 32, 1, 2, 2, 1, 2, 1, 1, 0)]
TILED, STREAMED, FUSED = (config(MMQ, *v) for v in [(8, 128, 64, 1, 0, 0), (4, 64, 32, 2, 2, 0), (4, 64, 32, 2, 0, 1)])
# Over the 48 KiB of shared memory that a block gets without opting in.
WIDE = config(MMQ, 8, 128, 128, 1, 0, 0)
IN_CHUNKS = config(BLAS, 1)


def experts(name, rows, k, batch, glu="none", operands=()):
    return Matmul(name, rows, k, "mul_mat_id", batch, batch, 24, 4, glu, operands)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with sessions.opened(sessions.options("gpu", tmp_path_factory.mktemp("gpu"))) as ready:
        yield ready.session


def test_mmvq_serves_small_batches_and_experts(session):
    problems = [Matmul("q4_K", 1031, 1280).at(2), Matmul("q4_0", 259, 576).at(8), Matmul("q6_K", 67, 768).at(3)]
    for batch in (1, 3):
        problems += [
            experts("q8_0", 259, 96, batch),
            experts("q4_K", 259, 768, batch, operands=("bias", "expert_inputs")),
            experts("q4_K", 259, 768, batch, "SWIGLU_OAI", ("gate", "bias", "gate_bias")),
            experts("q4_K", 259, 768, batch, "SWIGLU", ("gate", "shared_expert")),
            experts("nvfp4", 259, 576, batch, "SWIGLU", ("gate", "scale", "gate_scale")),
        ]
    assert not sessions.faults(session, problems, VECTORS)


def test_mmq_is_right_with_and_without_stream_k(session):
    problems = [
        *(Matmul("q4_K", 1024, 1280).at(batch) for batch in (33, 511)),
        Matmul("q8_0", 4097, 128 * 9 + 64).at(100),
        experts("q4_K", 256, 768, 77),
        experts("q4_K", 256, 768, 77, operands=("expert_inputs",)),
    ]
    assert not sessions.faults(session, problems, [TILED, STREAMED, WIDE])


def test_a_gated_batch_is_right_fused_or_as_a_sequence(session):
    dense = Matmul("q4_K", 14336, 512, glu="SWIGLU", operands=("gate",)).at(512)
    assert not sessions.faults(session, [dense], [FUSED, STREAMED, IN_CHUNKS])
    assert not sessions.faults(
        session, [Matmul("q4_K", 768, 512, "mul_mat_id", 512, 512, 128, 8, "GEGLU", ("gate",))], [FUSED, TILED]
    )


def test_blas_is_right_for_every_type_also_on_outliers(session):
    problems = [Matmul(name, 515, 2304).at(37) for name in session.builder.tree.mmvq_types]
    assert not sessions.faults(session, problems, [IN_CHUNKS])


def test_the_outliers_are_beyond_a_solver_that_keeps_sums_in_float16(session):
    # MMQ has the sum of each 32 inputs in float16 for this type.
    problem = Matmul("q4_K", 1024, 1280).at(33)
    [kernel] = session.builder.loadables([MMQ.kernel(problem, TILED[1])])
    verdict = session.worker.call(60, Bench.verify_alone, problem, dataclasses.replace(kernel, further_checks=True))
    assert (verdict.outcome, verdict.detail[:13]) == (Outcome.WRONG, "with outliers")


def test_upstreams_families_are_right_wherever_they_agree_to_run(session):
    problems = [Matmul("q4_K", 1024, 2048).at(batch) for batch in (2, 7)] + [experts("q4_K", 256, 2048, 5)]
    assert not sessions.faults(session, problems, [config(FAMILY, 0), config(FAMILY, 2)])
    assert all(
        "does not serve" in line for line in sessions.faults(session, problems, [config(FAMILY, 1)]).splitlines()
    )


def test_offsets_do_not_overflow_on_the_largest_vocabulary(session):
    huge = Matmul("q4_K", 256_000, 12_288)
    assert not sessions.faults(session, [huge], VECTORS[:1])
    assert not sessions.faults(session, [huge.at(33)], [TILED, config(BLAS, 4096)])


def test_a_partly_offloaded_mixture_tunes_what_is_on_the_device(tmp_path):
    flags = ["-ngl", "2", "-ot", r"blk\.1\.attn_q\.=CPU", "-c", "512", "-ctk", "q8_0", "-ctv", "q8_0", "-t", "4"]
    result = run(sessions.options("gpu", tmp_path, model="synth:tiny-moe", llama_flags=flags, trials=6)).to_json()
    skipped = {item["tensor"] for item in result["skipped"] if "CPU" in item["reason"]}
    assert {"blk.0.ffn_up_exps.weight", "blk.1.attn_q.weight"} <= skipped
    assert "blk.1.ffn_up_exps.weight" not in skipped
    assert "mul_mat_id" in {problem["op"] for problem in result["problems"]}
    assert result["trials"]["ok"] >= 6 * len(result["problems"])
    assert result["trials"]["wrong"] == result["trials"]["failed"] == 0
