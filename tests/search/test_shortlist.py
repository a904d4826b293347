"""Which configs the database suggests for a problem that it has no record for."""

import pytest
import stored

from tuner import database
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Measurement, Outcome, Trial
from tuner.core.target import Target
from tuner.database.target_store import TargetStore
from tuner.llamacpp.model import estimate, resolve
from tuner.search import opening
from tuner.search.shortlist import Shortlist
from tuner.targets.solvers.mmvq import MMVQ
from tuner.targets.spaces import space as spaces
from tuner.targets.spaces.grid import Grid

PROBLEM = Matmul("q4_K", 4096, 4096)


@pytest.fixture
def store(tmp_path):
    with database.opened(tmp_path / "tuning.db") as opened:
        yield TargetStore(opened, stored.H100, stored.MADE_BY, 0, None)


def won(store, problem, nwarps, target=stored.H100):
    store.put(stored.record(problem, stored.entry(MMVQ, 5.0, nwarps=nwarps), target=target))


def suggested(store, allowed=range(1, 17)):
    grid = Grid.constrained({name: [value] for name, value in stored.config(MMVQ)} | {"nwarps": allowed}, [], {})
    return [dict(config)["nwarps"] for _, config in Shortlist(store).of(PROBLEM, {MMVQ: grid}, 8)]


def test_winners_are_ordered_by_gate_batch_rows_and_k(nothing_shipped, store):
    nearest_first = [
        *(Matmul("q4_K", 8192, 4096), Matmul("q4_K", 4096, 8192), Matmul("q4_K", 131072, 4096)),
        *(Matmul("q4_K", 4096, 4096, glu="SWIGLU", operands=("gate",)), PROBLEM.at(4)),
    ]
    for nwarps, problem in reversed(list(enumerate(nearest_first, 1))):
        won(store, problem, nwarps)
    won(store, Matmul("q6_K", 4096, 4096), 16)
    assert suggested(store) == [1, 2, 3, 4, 5]


def test_a_weight_type_without_records_learns_from_the_others(nothing_shipped, store):
    won(store, Matmul("q6_K", 4096, 4096), 16)
    won(store, Matmul("q4_K", 768, 2048, "mul_mat_id", 1, 1, 128, 8), 3)
    assert suggested(store) == [16]


def test_a_new_weight_type_also_gets_each_solvers_first_configs(nothing_shipped, store, tree):
    hopper, problem = spaces.installed()["hopper"], Matmul("iq4_xs", 4096, 4096)
    for k in range(1024, 8192, 1024):
        store.put(stored.record(Matmul("q4_K", 4096, k), stored.entry(MMVQ, 5.0, nwarps=4)))
    grids = {one: hopper.legal(one, problem, tree, "sm_90", 132) for one in hopper.solvers_for(problem, tree)}
    chosen = opening.likeliest(Shortlist(store), hopper, problem, grids)
    assert (len(chosen), {kernel.solver for kernel in chosen}) == (10, set(grids))


def test_every_first_choice_goes_ahead_and_then_those_of_the_largest_problems():
    kernel = MMVQ.kernel(PROBLEM, stored.config(MMVQ))
    choices = [(rank, share) for rank in range(3) for share in (0.05, 0.4)]
    ordered = sorted(choices, key=lambda choice: opening.turn(kernel, *choice))
    assert ordered == [(0, 0.4), (0, 0.05), (1, 0.4), (2, 0.4), (1, 0.05), (2, 0.05)]


def test_a_card_of_the_same_architecture_counts_more_than_another(nothing_shipped, store):
    won(store, PROBLEM, 1, Target("cuda", "sm_89", 132))
    won(store, PROBLEM, 2, Target("cuda", "sm_90", 114))
    won(store, PROBLEM, 3, Target("hip", "gfx1201", 64))
    assert suggested(store) == [2, 1]


def test_a_config_that_is_nearly_the_best_everywhere_goes_ahead_of_each_winner(nothing_shipped, store):
    for nwarps, k in enumerate((3584, 4352, 5120), 1):
        won(store, problem := Matmul("q4_K", 4096, k), nwarps)
        times = {8: 5.2, 9: 12.0, **{other: 5.0 if other == nwarps else 9.0 for other in (1, 2, 3)}}
        for tried, time_us in times.items():
            result = Measurement(Outcome.OK, time_us=time_us, stock_us=10.0)
            store.add(Trial(problem, "mmvq", stored.config(MMVQ, nwarps=tried), result))
    assert suggested(store) == [8, 2, 1, 3]


def test_a_winner_that_is_not_legal_here_is_moved_as_little_as_will_do(nothing_shipped, store):
    won(store, Matmul("q4_K", 4096, 8192), 7)
    assert suggested(store, [2, 4, 8, 16]) == [8]


def test_the_shipped_records_suggest_legal_configs_for_a_model_that_has_none(store, tree):
    hopper, model = spaces.installed()["hopper"], resolve.resolve("synth:qwen3-30b-a3b-q4_k_m")
    problems = [p for size in (1, 4, 512) for p in estimate.problems(model, tree, size, True)[0]]
    unseen = [problem for problem in problems if not store.record(problem) and problem.rows > 512]
    assert len(unseen) > 10
    for problem in unseen:
        grids = {
            solver: hopper.legal(solver, problem, tree, "sm_90", 132) for solver in hopper.solvers_for(problem, tree)
        }
        found = Shortlist(store).of(problem, grids, 6)
        assert found and all(grids[solver].code(config) is not None for solver, config in found), problem
