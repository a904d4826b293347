"""What `Problem` promises, of every registered op."""

import json
import pickle
import re
from types import SimpleNamespace

import pydantic
import pytest
import samples

from tuner.core.problem import OPS, Problem
from tuner.support import paths

pytestmark = pytest.mark.parametrize("name", OPS)


@pytest.fixture
def problems(name, tree):
    single = samples.problems(tree, lambda problem: problem.op == name)
    return [*single, *(problem.over(problem.sizes.step, problem.sizes[-1] + problem.sizes.step) for problem in single)]


def test_a_key_gives_back_its_problem(name, problems):
    assert all(type(problem) is OPS[name] and problem.key.startswith(f"{name}-") for problem in problems)
    assert [Problem.parse(problem.key) for problem in problems] == problems


def test_a_damaged_key_is_no_problem(name, problems):
    key = problems[0].key
    for damaged in (name, f"{key}\n", f'{key}"', f"{key}-", key.rpartition("-")[0], key.replace("-", '-"', 1)):
        with pytest.raises(ValueError, match="is not a problem key"):
            Problem.parse(damaged)


def test_the_table_tells_problems_apart_and_has_room_for_them(name, problems):
    room = int(re.search(r"TUNER_KEY_NUMBERS (\d+)", (paths.NATIVE / "table/tuner-abi.h").read_text())[1])
    assert len({problem.table_key for problem in problems}) == len(set(problems))
    for problem in problems:
        key = problem.table_key
        assert (key.op, key.type, key.low, key.high) == (name, problem.type, problem.sizes[0], problem.sizes[-1])
        assert len(key.numbers) <= room


def test_a_range_changes_nothing_but_the_sizes(problems):
    for problem in problems:
        step = problem.sizes.step
        ranged = problem.over(3 * step, 40 * step)
        assert (ranged.tuned_at, ranged.kind) == (problem.at(40 * step), problem.kind)
        assert ranged.sizes == range(3 * step, 41 * step, step)
        assert ranged.series == problem.series == problem.at(1).key
        assert ranged.over(problem.sizes[0], problem.sizes[-1]) == problem
        assert problem.runs_at(problem.batch)


def test_probes_go_down_from_the_size_that_was_tuned(problems):
    for problem in problems:
        sizes = [problem.sizes[-1], *problem.probes(1), 0]
        assert sizes == sorted(set(sizes), reverse=True)


def test_what_a_model_dispatches_is_possible_and_an_empty_range_is_not(problems, tree):
    nothing = SimpleNamespace(types=(), glu_names=())
    for problem in problems:
        assert (problem.is_possible(), problem.over(2, 1).is_possible()) == (True, False)
        assert (problem.lacking_in(tree), problem.lacking_in(nothing)) == (None, f"type {problem.type}")


def test_its_cost_grows_along_its_axis(problems):
    for problem in problems:
        small, large = problem.at(1), problem.at(512)
        assert 0 < small.operations < large.operations and 0 < small.values <= large.values


def test_it_reaches_the_worker_a_campaigns_state_and_the_exports(name, problems):
    state = pydantic.TypeAdapter(list[Problem])
    assert pickle.loads(pickle.dumps(problems)) == state.validate_json(state.dump_json(problems)) == problems
    for problem in problems:
        assert json.loads(json.dumps(problem.to_json()))["key"] == problem.key
        assert all(isinstance(getattr(problem, column), int | str) for column in OPS[name].columns)


def test_its_c_description_has_its_name_and_its_call(name):
    op = OPS[name]
    description = "".join(path.read_text("utf-8") for path in op.native.glob("tuner-*.h"))
    assert f'"{name}"' in description and f"struct {op.c_call} {{" in description
    assert (op.native / "rig-binding.h").is_file()
