"""Our verdict on a config, against the compiler's."""

import random
from pathlib import Path

import pytest
import stored
from static_asserts import require_the_rules_to_match_the_header
from stored import H100, PROMPT, TOKEN

from tuner.build.candidates import Builder
from tuner.core.ops.attention import Attention
from tuner.core.ops.delta import Delta
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.target import Target
from tuner.support import paths
from tuner.support.errors import TunerError
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers import vulkan_attention
from tuner.targets.solvers.delta import IN_PLACE
from tuner.targets.solvers.mmq import MMQ
from tuner.targets.solvers.mmvq import CALLS_PER_BLOCK, MMVQ, STAGED
from tuner.targets.spaces import space

INSTINCT = Target("hip", "gfx942", 304)
Q8, EXPERTS = Matmul("q8_0", 4096, 4096), Matmul("q4_K", 768, 2048, "mul_mat_id", experts=8, experts_used=2)

# Each is just inside a limit, or just outside.
LEGAL = [
    (H100, MMVQ, TOKEN, {"nwarps": 2, "threads_per_row": 64, "slices": 16, "split_k": 16}),
    (H100, MMVQ, Q8, {"nwarps": 3, "threads_per_row": 4, "rows_per_thread": 4, "slices": 4}),
    (H100, MMVQ, Q8.at(8), {"nwarps": 32, "threads_per_row": 1024, "rows_per_thread": 8}),
    (H100, STAGED, TOKEN, {"nwarps": 6, "threads_per_row": 64, "stages": 16}),
    (H100, MMQ, PROMPT, {"nwarps": 8, "tile_rows": 32, "tile_columns": 8, "stream_k": 1}),
    (INSTINCT, MMVQ, TOKEN, {"nwarps": 1, "threads_per_row": 64}),
]
ILLEGAL = [
    (H100, MMVQ, TOKEN, {"nwarps": 1, "threads_per_row": 64}, "row groups must fill"),
    (H100, MMVQ, TOKEN, {"threads_per_row": 4, "rows_per_thread": 5}, "each row needs a thread"),
    (H100, MMVQ, Q8, {"slices": 8}, "slices must divide"),
    (H100, MMVQ, TOKEN.at(2), {"split_k": 2}, "k is only split"),
    (H100, MMVQ, EXPERTS, {"split_k": 2}, "k is only split"),
    (H100, STAGED, TOKEN, {"nwarps": 3, "threads_per_row": 64}, "row groups must fill"),
    (H100, MMQ, PROMPT, {"fuse_gate": 1, "stream_k": 1}, "all of k in one block"),
    (H100, MMQ, PROMPT, {"nwarps": 16, "tile_columns": 8}, "zero-sized"),
    (H100, IN_PLACE, Delta(64, 4, 2), {"threads": 64, "lanes": 32, "prefetch": 0}, "divide a head evenly"),
    (H100, IN_PLACE, Delta(64, 4, 2), {"threads": 512, "lanes": 4, "prefetch": 0}, "divide a head evenly"),
    (INSTINCT, MMQ, PROMPT, {"nwarps": 2, "tile_rows": 32}, "multiple of the physical warp size"),
]


def fault(solver, config, problem, target, tree=None):
    return solver.fault(dict(config), problem, BACKENDS[target.backend].warp_size(target.arch), tree)


def compiled(tree, target, kernels):
    backend = BACKENDS[target.backend]
    try:
        builder = Builder(tree, backend, backend.toolchain([target.arch]).kernels, backend.warp_size(target.arch))
    except TunerError as error:
        pytest.skip(str(error))
    unit = Path(f"unit{builder.compiler.source_suffix}")
    unit.write_text(builder.maker.source(kernels))
    return builder.compiler.shared_library([unit], Path("unit.so"), builder.maker.includes)


@pytest.mark.parametrize(("target", "solvers"), [(H100, (MMVQ, STAGED)), (H100, (MMQ,)), (INSTINCT, (MMVQ,))])
def test_what_we_allow_compiles(tree, target, solvers):
    cases = [(s, p, stored.config(s, **values)) for t, s, p, values in LEGAL if t == target and s in solvers]
    assert [fault(s, config, p, target, tree) for s, p, config in cases] == [None] * len(cases)
    result = compiled(tree, target, [s.kernel(p, config) for s, p, config in cases])
    assert result.ok, result.output


@pytest.mark.parametrize(("target", "solver", "problem", "values", "complaint"), ILLEGAL)
def test_what_we_refuse_does_not_compile(tree, target, solver, problem, values, complaint):
    config = stored.config(solver, **values)
    why = fault(solver, config, problem, target)
    assert why == fault(solver, config, problem, target, tree)
    assert any(f"{name}={value}" in why for name, value in values.items())
    result = compiled(tree, target, [solver.kernel(problem, config)])
    assert (result.ok, complaint in result.output) == (False, True), result.output


def test_a_block_of_more_threads_than_a_device_launches_is_refused():
    config = stored.config(MMVQ, nwarps=17)
    assert fault(MMVQ, config, TOKEN, H100) is None
    assert "1088 threads" in fault(MMVQ, config, TOKEN, INSTINCT)


def test_the_facts_for_an_import_are_the_trees_and_the_search_spaces(tree):
    assert {name: weights.calls_per_block for name, weights in tree.mmvq_types.items()} == CALLS_PER_BLOCK
    for found in space.installed().values():
        for name, arch in found.architectures.items():
            # A Vulkan config names its own subgroup size.
            assert found.backend in ("cpu", "vulkan") or BACKENDS[found.backend].warp_size(name) == arch.warp_size


@pytest.mark.parametrize("solver", [vulkan_attention.SCALAR, vulkan_attention.COOPMAT])
def test_vulkans_attention_refuses_just_what_its_header_does(tree, solver):
    problem, rng = Attention("f16", "f16", 128, 32, 8), random.Random(0)
    drawn = ({name: rng.choice(values) for name, values in solver.domain.items()} for _ in range(80))
    require_the_rules_to_match_the_header(solver, problem, drawn, tree)


def test_a_new_static_assert_needs_a_rule():
    sources = [*(paths.NATIVE / "kernels").iterdir(), *(paths.PATCHES / "templates").iterdir()]
    counts = {path.name: count for path in sources if (count := path.read_text("utf-8").count("static_assert("))}
    attention = {"tuner-attend.cuh": 2, "tuner-flash.cuh": 1, "tuner-attention-tiles.h": 3}
    assert counts == attention | {
        "tuner-delta.cuh": 1,
        "tuner-gpu.cuh": 1,
        "tuner-matmul-tiles.h": 7,
        "tuner-mmq.cuh": 2,
        "tuner-mmvq-kernel.cuh": 7,
        "tuner-own-matmuls.h": 3,
    }
