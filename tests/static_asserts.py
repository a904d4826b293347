"""A Vulkan solver's rules, against its header's static asserts."""

import re
from pathlib import Path

from tuner.llamacpp.source import hooks
from tuner.support import process
from tuner.targets.backends import libraries
from tuner.targets.backends.compiler import host_compiler
from tuner.targets.solvers.solver import KERNELS


def require_the_rules_to_match_the_header(solver, problem, configs, tree):
    kernels = {solver.kernel(problem, solver.config(values)) for values in configs}
    Path("unit.cpp").write_text(libraries.unit(tree, 32, kernels))
    includes = (f"-I{folder}" for folder in (KERNELS, *hooks.header_folders()))
    output = process.run([host_compiler().program, "-std=c++17", "-fsyntax-only", *includes, "unit.cpp"]).output
    refused = {kernel.symbol for kernel in kernels if solver.fault(dict(kernel.config), problem, 32, tree)}
    assert 0 < len(refused) < len(kernels) and set(re.findall(r"<(tuner_\w+)_config>", output)) == refused, output
