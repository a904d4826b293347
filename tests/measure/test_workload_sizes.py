"""Which of a model's batch sizes and depths each op is searched at."""

from collections import Counter

import pytest

from tuner.core.ops.matmul.problem import Matmul
from tuner.core.ops.nodes.problem import Nodes
from tuner.llamacpp.batches import floor
from tuner.measure import workload
from tuner.measure.worker.table import Dispatch

SIZES = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]
MINOR = [size for size in SIZES if size not in (1, 4, 512)]
NORM = Nodes("x.64.1+norm.64.1/0/out")


def searched(problem, seen):
    dispatches = [Dispatch("cuda-sm_90-132", problem.at(size), "stock", 0, Counter()) for size in seen]
    return [one.problem.batch for one in workload.on_their_rungs(dispatches, SIZES, MINOR)]


def test_a_matmul_is_searched_at_every_size():
    assert searched(Matmul("q4_K", 64, 256), SIZES) == SIZES


@pytest.mark.parametrize(
    ("seen", "wanted"), [(SIZES, [1, 4, 8, 64, 512]), (SIZES[:5], [1, 4, 8, 16]), (SIZES[5:], [64, 512]), ([2], [2])]
)
def test_a_run_of_nodes_is_searched_at_fewer_whose_ranges_reach_the_others(seen, wanted):
    assert searched(NORM, seen) == wanted
    reached = {size for batch in wanted for size in range(floor(batch, SIZES, NORM.rung_step) + 1, batch + 1)}
    assert set(seen) - {1} <= reached


@pytest.mark.parametrize(
    ("layers", "context", "room"), [("0", 8192, 768), ("01", 8192, 8192), ("0", 512, 512), ("2", 4096, 4096)]
)
def test_a_shape_is_tuned_at_the_largest_cache_of_its_layers(layers, context, room):
    views = [f"cache_k_l{layer} (view) (permuted)" for layer in layers]
    assert workload.room_for(views, context, {"cache_k_l0": 768, "cache_k_l1": 8192}) == room
