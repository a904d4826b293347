"""Experts on the CPU: the weights that llama.cpp repacks, and the slots that it skips."""

import dataclasses
import itertools
import subprocess
from pathlib import Path

import pytest
import sessions
from gguf import GGMLQuantizationType as Type

from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.model import standins, synth
from tuner.llamacpp.model.standins.mixes import by_role
from tuner.llamacpp.source import hooks
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.solvers.repacked import REPACKED, STREAMED
from tuner.targets.solvers.solver import KERNELS

CONFIGS = [
    dict(zip(REPACKED.domain, values, strict=True))
    for values in [(0, 16, 1, 16, 4), (1, 48, 4, 0, 2), (2, 64, 32, 1, 4), (2, 1024, 8, 4, 1)]
]
OWN_PRODUCTS = [dict(zip(STREAMED.domain, values, strict=True)) for values in [(0, 64, 4, 1, 0), (2, 112, 2, 4, 8)]]
needs_avx2 = pytest.mark.skipif("__AVX2__" not in host_compiler().native_macros(), reason="Other CPUs repack others.")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    mix = by_role(Type.Q8_0, ffn_gate=Type.Q4_K, ffn_up=Type.Q4_K, ffn_down=Type.MXFP4)
    model = dataclasses.replace(standins.named("tiny-moe"), mix=mix)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(standins, "named", lambda name: model)
        synth.write("tiny-moe", path := folder / "experts.gguf")
        sessions.keep_weights_warm(patch)
        with sessions.opened(
            sessions.options("cpu", folder, "1,32", model=str(path), llama_flags=("-t", "2"), tools=())
        ) as ready:
            yield ready


@pytest.mark.timed
@needs_avx2
def test_a_models_repacked_experts_are_problems_that_only_their_own_solvers_serve(run):
    session, routed = run.session, [job.problem for job in run.workload.jobs if job.problem.experts]
    assert {(problem.type, problem.operands, problem.batch) for problem in routed} == {
        *(("q4_K", ("repacked",), batch) for batch in (1, 32)),
        *(("mxfp4", ("expert_inputs", "repacked"), batch) for batch in (1, 32)),
    }
    serving = {(p.batch, *session.space.solvers_for(p, session.builder.tree)) for p in routed}
    assert serving == {(1, REPACKED, STREAMED), (32, REPACKED)}


@pytest.mark.timed
@needs_avx2
@pytest.mark.parametrize("kind", ["q4_0", "q4_K", "iq4_nl", "mxfp4"])
def test_every_config_is_right_at_ragged_rows_and_column_counts(run, kind):
    problems = [
        Matmul(kind, 200, 512, "mul_mat_id", batch, batch, 6, 3, operands=(*inputs, "repacked"))
        for batch, inputs in itertools.product((1, 3, 37), [(), ("expert_inputs",)])
    ]
    configs = [*((REPACKED, config) for config in CONFIGS), *((STREAMED, config) for config in OWN_PRODUCTS)]
    assert sessions.faults(run.session, problems, configs) == ""


def test_an_id_of_minus_one_gives_zeros_and_reads_no_weights(tmp_path):
    includes = [f"-I{folder}" for folder in (KERNELS, *hooks.header_folders())]
    compiler = dataclasses.replace(plain := host_compiler(), flags=(*plain.flags, *includes))
    built = compiler.executable([Path(__file__).with_name("skipped-slots.cpp")], program := tmp_path / "slots")
    assert built.ok, built.output
    assert subprocess.check_output([program], text=True).splitlines() == 2 * ["144 0 0 0 64 104 "]
