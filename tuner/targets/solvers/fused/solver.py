"""The solver for runs of small nodes."""

import math
from collections.abc import Mapping
from pathlib import Path

from profiler.occupancy import MAX_BLOCK_THREADS
from tuner.core.ops.nodes import program as programs
from tuner.core.ops.nodes.problem import Nodes
from tuner.llamacpp.source.tree import Tree
from tuner.support import templates
from tuner.targets.solvers.fused.jobs import jobs_of, reduced
from tuner.targets.solvers.fused.statements import NUMBERS, first_number
from tuner.targets.solvers.matmul import GPUS
from tuner.targets.solvers.solver import KERNELS, BlockNeeds, Kernel, Solver, powers_of_two

_OTHER_PROGRAM = 4


class Fused(Solver[Nodes]):
    op = Nodes
    fact_names = "batch", "longest_row", "largest_result"

    def applies(self, problem: Nodes) -> bool:
        return bool(jobs_of(problem.program, MAX_BLOCK_THREADS, 1))

    def facts(self, problem: Nodes, tree: Tree) -> dict[str, int]:
        largest = max(item.count for item in problem.program if item.kept)
        return {
            "batch": problem.batch,
            "longest_row": max(reduced(problem.program), default=0),
            "largest_result": largest,
        }

    def compiled_in(self, problem: Nodes) -> tuple[str, Mapping[str, int]]:
        return problem.text, {}

    def render(self, kernel: Kernel, tree: Tree, warp_size: int) -> str:
        config, program = dict(kernel.config), programs.parse(kernel.type) or ()
        jobs = jobs_of(program, config["threads"], config["values"])
        return templates.render(
            self.template,
            kernel=kernel,
            threads=config["threads"],
            items=len(program),
            jobs=[(job, math.ceil(job.tiles * job.team / config["threads"])) for job in jobs],
            parameters=[
                (at, i.op, first_number(program, at), NUMBERS[i.op]) for at, i in enumerate(program) if i.op in NUMBERS
            ],
            numbers=first_number(program, len(program)),
        )

    def block_needs(self, kernel: Kernel, problem: Nodes, tree: Tree, warp_size: int) -> BlockNeeds:
        return BlockNeeds(dict(kernel.config)["threads"] // warp_size, 0, False)

    def distance(self, problem: Nodes, other: Nodes) -> float:
        return abs(math.log2(problem.values / other.values)) + (0 if problem.ops == other.ops else _OTHER_PROGRAM)


FUSED = Fused(
    name="fused",
    header=KERNELS / "tuner-fused.cuh",
    template=templates.FOLDER / "fused.j2",
    domain={"threads": powers_of_two(64, MAX_BLOCK_THREADS), "values": range(1, 17)},
    backends=GPUS,
    generators=sorted(Path(__file__).parent.glob("*.py")),
)
