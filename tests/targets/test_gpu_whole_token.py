"""Attention, delta nets, the runs of small nodes, and matmuls with a norm or siblings, on a GPU."""

import dataclasses
import random

import faulty
import numpy as np
import pytest
import samples
import sessions

from tuner.core.ops.attention import Attention
from tuner.core.ops.nodes import Nodes
from tuner.core.records import Outcome
from tuner.measure.worker.model import Reading
from tuner.targets.solvers import SOLVERS

pytestmark = [pytest.mark.timed, sessions.needs_gpu]

PROMPTS = [dataclasses.replace(one, tokens=tokens).at(1280) for one in samples.SMALL_ATTENTION for tokens in (9, 301)]
RUNS = [Nodes(text).at(tokens) for text in samples.PROGRAMS for tokens in (1, 5)]
WANTED = {
    "attend": samples.SMALL_ATTENTION,
    "flash": [*samples.SMALL_ATTENTION, *PROMPTS],
    "fattn_mma": samples.SMALL_PROMPTS,
    "fattn_tile": samples.SMALL_PROMPTS,
    "fused": RUNS,
    "in_place": samples.SMALL_DELTAS,
    "mmvq": samples.FOLDED,
    "mma": samples.FOLDED,
}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    backend = sessions.backend_of("gpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "solvers", (*backend.solvers, faulty.ATTENTION))
        with sessions.opened(sessions.options("gpu", tmp_path_factory.mktemp("gpu"))) as ready:
            yield ready.session


def drawn(session, name):
    """A legal kernel for each of the solver's problems."""
    if name not in session.space.solvers:
        pytest.skip(f"{name} is not for this GPU")
    solver, rng = SOLVERS[name], random.Random(0)
    grids = {problem: session.searcher.legal(solver, problem) for problem in WANTED[name]}
    kernels = [solver.kernel(problem, grid.config(rng.choice(grid.codes))) for problem, grid in grids.items()]
    return list(zip(grids, session.builder.loadables(kernels), strict=True))


@pytest.mark.parametrize("name", WANTED)
def test_legal_configs_are_right_and_stay_within_their_buffers(session, name, tmp_path):
    sessions.assert_sanitized(session, tmp_path, drawn(session, name))


def test_stocks_attention_waits_for_queries_that_a_fused_kernel_writes(tmp_path):
    # With three heads to a group, stock takes its vector kernel, which loads the queries early.
    with sessions.opened(sessions.options("gpu", tmp_path, model="synth:llama3.2-3b-iq4_xs")) as run:
        [stepper] = run.workload.steppers(run.session.worker)
        runs = [job.problem for job in run.workload.jobs if isinstance(job.problem, Nodes)]
        kernels = [SOLVERS["fused"].kernel(problem, {"threads": 256, "values": 1}) for problem in runs]
        contents = dict(zip(runs, run.session.builder.loadables(kernels), strict=True))
        first, *others = (stepper.logits(contents, Reading(128, 1, False)).logits for _ in range(12))
    assert runs and all(np.array_equal(first, other) for other in others)


def test_faulty_attention_is_rejected(session):
    problem = Attention("f16", "f16", 128, 32, 8, tokens=2).at(32768)
    kernels = [faulty.ATTENTION.kernel(problem, (("fault", at),)) for at in range(len(faulty.ATTENTION_FAULTS))]
    session.builder.build(kernels)
    outcomes = [sessions.trial(session, problem, kernel).result.outcome for kernel in kernels]
    assert outcomes == [Outcome.OK, *[Outcome.WRONG] * 3]
