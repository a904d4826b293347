"""Kernels for cards that are not here."""

import doubles

from tuner.build import generated
from tuner.build.candidates import Builder, Compiled
from tuner.targets.backends.interface import TargetKernels
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.spaces import space as spaces


def first_legal(tree, arch, solver, problem):
    space = spaces.select(arch)[0]
    grid = space.legal(solver, problem, tree, arch, 64)
    configs = map(solver.config, space.solvers[solver.name].first)
    legal = [config for config in configs if grid.code(config) is not None]
    assert legal, f"{solver.name} has no first config for {problem} on {arch}"
    return solver.kernel(problem, legal[0])


def table_files(builder, target, kernels):
    return generated.files(builder.tree, [TargetKernels(target, builder.warp_size, kernels)])


def built(tree, arch, kernels, request):
    space = spaces.select(arch)[0]
    if space.backend == "cuda":
        request.getfixturevalue("cuda_toolchain")
    toolchain = BACKENDS["cuda"].toolchain([arch]) if space.backend == "cuda" else doubles.real_toolchain(arch)
    builder = Builder(tree, BACKENDS[space.backend], toolchain.kernels, space.architectures[arch].warp_size)
    # In one unit, as parsing upstream's headers takes most of the time.
    with builder.start(kernels, spare_cores=1 << 10) as batch:
        results = batch.results()
    assert [result for result in results.values() if not isinstance(result, Compiled)] == []
    return {kernel: result.resources for kernel, result in results.items()}
