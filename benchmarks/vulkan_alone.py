"""What our own Vulkan shaders gain on the 8B's and the 35B's matrices, each timed alone, and their spaces' spread.

    python benchmarks/vulkan_alone.py --bundle vulkan.tar.xz [--seconds 55] [SOLVER ...]

It needs no model, and only searches: a figure is the best trial's, which has been verified but not confirmed.
"""

import argparse
import dataclasses
import time
from pathlib import Path

from vulkan import print_spreads

from tuner import database
from tuner.core.ops.matmul.problem import Matmul
from tuner.measure.workload import Job
from tuner.search.limits import Limits
from tuner.session import start
from tuner.session.options import Options

SIZES = {
    Matmul("q4_K", 14336, 4096): (1, 4, 8, 16, 32, 512),
    Matmul("q4_K", 4096, 4096): (1, 4, 16, 512),
    Matmul("q6_K", 4096, 14336): (1, 4, 16, 512),
    Matmul("q4_K", 1024, 4096): (1, 16, 512),
    Matmul("q8_0", 8192, 2048): (1, 16, 512),
    Matmul("q4_K", 512, 2048, "mul_mat_id", 1, 1, 256, 8): (1, 16, 512),
    Matmul("q5_K", 2048, 512, "mul_mat_id", 1, 1, 256, 8, "none", ("expert_inputs",)): (1, 512),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("solvers", nargs="*", default=["own_matvec", "own_coopmat"])
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--seconds", type=float, default=55, help="for the search")
    options = parser.parse_args()

    built = start.build(Options(backend="vulkan", bundle=options.bundle))
    with database.scratch() as store, built.session(store) as whole:
        solvers = {name: whole.space.solvers[name] for name in options.solvers}
        session = dataclasses.replace(whole, space=whole.space.model_copy(update={"solvers": solvers}))
        problems = [problem.at(size) for problem, sizes in SIZES.items() for size in sizes]
        jobs = [Job(problem, 1, session.runner.open(problem, roughly=True), 1 / len(SIZES)) for problem in problems]
        found = session.searcher.search(jobs, Limits(until=time.monotonic() + options.seconds))
    print(f"{session.device.name}, as {session.store.target}: {found.counts['ok']} of {found.counts.total()} right")
    print("| Problem | Solver | Stock us | Best us |\n|---|---|--:|--:|")
    for best, *_ in filter(None, found.passed.values()):
        print(f"| {best.problem} | {best.solver} | {best.result.stock_us:.1f} | {best.result.time_us:.1f} |")
    trials = (trial for passed in found.passed.values() for trial in passed)
    print_spreads({"key": one.problem.key, "solver": one.solver, **vars(one.result)} for one in trials)


if __name__ == "__main__":
    main()
