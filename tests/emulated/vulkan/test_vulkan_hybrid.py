"""Our own shaders on every matmul of a hybrid with experts, where neighbours share converted inputs and fuse."""

import dataclasses

import samples
from emulated.vulkan import lavapipe

from tuner.accept import together
from tuner.accept.logits import Reference
from tuner.llamacpp.model import standins
from tuner.session import start
from tuner.targets.solvers.vulkan_own import OWN_COOPMAT, OWN_MATVEC

NAME = "qwen3.6-35b-a3b-q4_k_m"
VECTOR = {"threads": 64, "lanes": 8, "thread_rows": 2, "subgroup_size": 8}
TILES = dict.fromkeys(("tile_columns", "warp_rows", "warp_columns"), 16) | {"tile_rows": 64, "subgroup_size": 8}
TILES |= {
    "split_k": 1,
    "tile_k": 32,
    "k_groups": 1,
    "look_ahead": 1,
    "buffers": 1,
    "unpack_ahead": 1,
    "direct_store": 1,
}


def in_turn(problems):
    """So that one input is wanted as floats, as bytes and as halves."""
    choices = [(OWN_MATVEC, VECTOR | {"quantizes": 0}), (OWN_COOPMAT, TILES), (OWN_MATVEC, VECTOR | {"quantizes": 1})]
    for at, problem in enumerate(problems):
        able = [(solver, values) for solver, values in choices if solver.applies(problem)]
        solver, values = able[at % len(able)]
        yield problem, solver.kernel(problem, solver.config(values))


def test_the_logits_agree_with_stocks_for_one_token_for_slots_and_for_a_prompt(monkeypatch, tmp_path):
    monkeypatch.setitem(standins.STAND_INS, NAME, samples.shrunken(NAME))
    monkeypatch.setenv("CARD_INTEGER_DOT", "1")
    line = {"model": f"synth:{NAME}", "batches": "1,4,12", "llama_flags": ("-c", "1024", "-np", "4", "-ub", "32")}
    places = {"database": tmp_path / "tuning.db", "output": tmp_path / "tuned"}
    with start.opened(dataclasses.replace(lavapipe.options(), **line, **places)) as (session, model):
        kernels = dict(in_turn(job.problem for job in model.workload.jobs if job.problem.op != "attention"))
        contents = dict(zip(kernels, session.builder.loadables(list(kernels.values())), strict=True))
        steppers = model.workload.steppers(session.worker)
        assert [stepper.test for stepper in steppers] == ["tg", "tg@4", "pp12"]
        for stepper in steppers:
            assert together.missed(stepper, contents, {problem: one.name for problem, one in kernels.items()}) is None
            compared = Reference(stepper).compare(stepper, contents)
            assert compared.agree and compared.nmse > 0, (stepper.test, compared)
