"""What `Solver` promises, of every registered solver."""

import itertools
import math

import numpy as np
import pytest
import samples

from tuner.build import dependencies
from tuner.core.config import config_text
from tuner.core.problem import ops
from tuner.targets.backends.registry import BACKENDS
from tuner.targets.solvers import SOLVERS, read_config
from tuner.targets.solvers.solver import KERNELS
from tuner.targets.spaces import space as spaces

COMPUTE_UNITS = 64


@pytest.fixture(params=SOLVERS)
def solver(request):
    assert SOLVERS[request.param].name == request.param
    return SOLVERS[request.param]


@pytest.fixture
def problems(solver, tree):
    return samples.problems(tree, lambda problem: solver.serves(problem, tree))


def searched_in(solver):
    found = [space for space in spaces.installed().values() if solver.name in space.solvers]
    assert found, f"No search space has {solver.name}."
    return found


def lowest(solver):
    return {name: min(values) for name, values in solver.domain.items()}


def test_its_op_and_backends_are_registered(solver):
    assert solver.op in ops()
    assert solver.backends and all(solver in BACKENDS[name].solvers for name in solver.backends)


def test_its_files_can_share_a_folder_with_every_other_solvers(solver):
    files = {path.name: path for path in solver.files()}
    assert files[solver.header.name] == solver.header
    assert all(files.get(path.name, path) == path for other in SOLVERS.values() for path in other.files())


def test_its_files_are_all_of_our_kernels_headers_that_it_includes(solver, tree):
    included = dependencies.of(tree, BACKENDS[solver.backends[0]], [solver]).ours
    assert {path for path in included if path.parent == KERNELS} <= set(solver.files())


def test_a_config_has_one_spelling(solver):
    config = solver.config(lowest(solver))
    assert [name for name, _ in config] == list(solver.domain)
    assert read_config(solver.name, config_text(config[::-1])) == solver.valid_config(config) == config
    assert solver.config(lowest(solver) | dict.fromkeys(solver.extras, 0)) == config


def test_a_config_outside_its_domain_is_refused(solver):
    config = solver.config(lowest(solver))
    name = config[0][0]
    for bad in (config[1:], (*config, config[0]), (*config, ("other", 1)), ((name, -(10**9)), *config[1:])):
        with pytest.raises(ValueError, match=solver.name):
            solver.valid_config(bad)


def test_it_gives_the_facts_that_it_names(solver, problems, tree):
    assert all(solver.facts(problem, tree).keys() == set(solver.fact_names) for problem in problems)


def test_what_a_space_allows_it_allows_and_each_first_config_is_legal_somewhere(solver, problems, tree):
    for space in searched_in(solver):
        arch, architecture = next(iter(space.architectures.items()))
        first = [solver.config(values) for values in space.solvers[solver.name].first]
        unused = set(first)
        for problem in problems:
            grid = space.legal(solver, problem, tree, arch, COMPUTE_UNITS)
            legal = [config for config in first if grid.code(config) is not None]
            unused -= set(legal)
            for config in [*legal, *map(grid.config, grid.codes[:: len(grid) // 5 + 1])]:
                assert solver.fault(dict(config), problem, architecture.warp_size, tree) is None, (arch, config)
        assert not unused, space.family


def test_a_kernels_name_stands_for_its_code(solver, problems, tree):
    space, code = searched_in(solver)[0], {}
    arch, architecture = next(iter(space.architectures.items()))
    for problem in problems:
        grid = space.legal(solver, problem, tree, arch, COMPUTE_UNITS)
        for config in map(grid.config, [*grid.codes[:1], *grid.codes[-1:]]):
            kernel = solver.kernel(problem, config)
            text = solver.render(kernel, tree, architecture.warp_size)
            assert kernel.symbol in text and code.setdefault(kernel.name, text) == text
            needs = solver.block_needs(kernel, problem, tree, architecture.warp_size)
            assert needs is None or (needs.waves > 0 and needs.shared_bytes >= 0)
    assert len(code) > 1


def test_a_problem_is_its_own_nearest_relative(solver, problems):
    for one, other in itertools.product(problems, repeat=2):
        if one.kind == other.kind:
            assert solver.distance(one, one) == 0 <= solver.distance(one, other) < math.inf
            assert solver.distance(one, other) == pytest.approx(solver.distance(other, one))


def test_a_preference_weighs_every_config(solver, problems, tree):
    space = searched_in(solver)[0]
    arch, architecture = next(iter(space.architectures.items()))
    for problem in problems:
        if preference := solver.filling(problem, architecture.warp_size, COMPUTE_UNITS):
            grid = space.legal(solver, problem, tree, arch, COMPUTE_UNITS)
            weights = preference(grid.columns(grid.codes))
            assert weights.shape == grid.codes.shape and np.isfinite(weights).all()
