"""Deliberately broken kernels, as solvers that go through the same build and checks as any other."""

from pathlib import Path

from tuner.llamacpp.source import default
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.solvers.attention import ATTEND, AttentionSolver
from tuner.targets.solvers.delta import InPlace
from tuner.targets.solvers.matmul import PLAIN_TEMPLATE, GpuMatmulSolver, MatmulSolver

FOLDER = Path(__file__).parent
_COMMON = (
    *("right", "wrong_mapping", "skips_a_block", "writes_nothing", "writes_past_the_end"),
    *("crashes", "hangs", "does_not_compile"),
)
CPU_FAULTS = (
    *(*_COMMON, "right_only_after_another", "wrong_in_the_model", "wrong_at_odd_batches"),
    *("slow_in_the_model", "slow_once_built_in", "wrong_once_built_in", "does_not_compile_built_in"),
    *("wrong_for_one_token", "nudged"),
)
GPU_FAULTS = (*_COMMON, "reads_past_the_weights")
ATTENTION_FAULTS = "right", "drops_the_last_block", "wrong_mask_edge", "wrong_merge"
DELTA_FAULTS = "right", "takes_sequences_in_turn", "ignores_the_slots", "shares_keys_with_neighbours"


class FaultyMmvq(GpuMatmulSolver):
    def compiled_in(self, problem):
        return problem.type, {"gated": problem.gated, "routed": problem.experts > 0}


CPU = MatmulSolver("faulty", FOLDER / "faulty-rows.h", FOLDER / "faulty-rows.j2", {"fault": range(len(CPU_FAULTS))})
GPU = FaultyMmvq("faulty", FOLDER / "faulty-mmvq.cuh", FOLDER / "faulty-mmvq.j2", {"fault": range(len(GPU_FAULTS))})
ATTENTION = AttentionSolver(
    "faulty_attention",
    FOLDER / "faulty-attention.cuh",
    ATTEND.template,
    {"fault": range(len(ATTENTION_FAULTS))},
    further_checks=True,
)
DELTA = InPlace("faulty_delta", FOLDER / "faulty-delta.cuh", PLAIN_TEMPLATE, {"fault": range(len(DELTA_FAULTS))})
DAWDLING = MatmulSolver(
    "dawdling",
    FOLDER / "dawdling-rows.h",
    FOLDER / "dawdling-rows.j2",
    {"milliseconds": range(100)},
    extras={"hurry": (0, 1)},
)


def preloadable(name, folder):
    library = folder / f"{name}.so"
    assert (
        host_compiler().shared_library([FOLDER / f"{name}.cpp"], library, [default.tree(None).root / "ggml/include"]).ok
    )
    return str(library)
