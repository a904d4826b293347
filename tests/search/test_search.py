"""Search spaces, and the study that walks them."""

import itertools
import pickle
import statistics
from types import SimpleNamespace

import numpy as np
import pytest
import stored

from tuner import database
from tuner.core.ops.matmul.problem import Matmul
from tuner.core.records import Entry
from tuner.database.target_store import TargetStore
from tuner.search.shortlist import Shortlist
from tuner.search.solver_search import SolverSearch
from tuner.search.study import Study
from tuner.support.errors import InputError
from tuner.targets.solvers.buffered import BUFFERED
from tuner.targets.solvers.mmvq import MMVQ, STAGED
from tuner.targets.spaces import space
from tuner.targets.spaces.grid import MAX_ENUMERATED, Grid

SMALL = {"a": [1, 2, 3, 4], "b": [1, 2, 4, 8], "c": [0, 1]}


@pytest.mark.parametrize("family", space.installed())
@pytest.mark.parametrize(
    "problem",
    [
        Matmul("q4_K", 4096, 4096),
        Matmul("q8_0", 32, 32),
        Matmul("q8_0", 1000, 2048).at(4),
        Matmul("q4_K", 768, 2048, "mul_mat_id", 512, 512, 128, 8),
        Matmul("q6_K", 256000, 53248),
    ],
)
def test_every_built_in_space_has_candidates_for_any_shape(tree, family, problem):
    found = space.installed()[family]
    for arch, solver in itertools.product(found.architectures, found.solvers_for(problem, tree)):
        # Rows of one block cannot fill the stages, nor can registers hold the longest. Both are left to mmvq.
        too_narrow = solver in (STAGED, BUFFERED) and problem.k == 32
        too_long = solver is BUFFERED and (family, problem.k) == ("turing", 53248)
        assert (len(found.legal(solver, problem, tree, arch, 64)) == 0) == (too_narrow or too_long), solver.name


@pytest.mark.parametrize("family", ["pascal", "volta", "turing", "hopper"])
def test_the_first_trials_are_legal_on_a_common_shape(tree, family):
    found = space.installed()[family]
    grid = found.legal(MMVQ, Matmul("q4_K", 4096, 4096), tree, next(iter(found.architectures)), 132)
    assert [config for config in found.solvers["mmvq"].first if grid.code(MMVQ.config(config)) is None] == []


def test_a_family_or_an_exact_id_in_any_case():
    assert space.select("SM_86") == (space.installed()["ampere"], ["sm_86"])
    assert space.select(" RDNA4 ")[0].family == "rdna4"
    assert space.select("Blackwell")[1] == ["sm_100", "sm_103", "sm_120", "sm_121"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    text = "extends: Hopper\r\nsolvers:\r\n  mmvq:\r\n    parameters:\r\n      nwarps: [2, 4]\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    mine = space.select("sm_90", tmp_path / "mine.yaml")[0].solvers["mmvq"]
    assert mine.parameters == space.installed()["hopper"].solvers["mmvq"].parameters | {"nwarps": [2, 4]}


@pytest.mark.parametrize(
    ("mmvq", "words"),
    [
        ("{parameters: {nwraps: [1]}}", "Did you mean nwarps?"),
        ("{parameters: {threads_per_row: [24]}}", "has no threads_per_row=24"),
        ("{parameters: {nwarps: []}}", "at least one value"),
        ("{trails: 5}", "trails"),
        ("{constraints: ['warps > 1']}", "unknown name warps"),
        ("{constraints: ['nwarps >']}", "not an expression"),
        ("{constraints: [\"__import__('os').mkdir('ran')\"]}", "may hold only"),
        ("{constraints: ['9 ** 9 ** 9']}", "may hold only"),
        ("{constraints: ['nwarps.real']}", "may hold only"),
        ("{constraints: ['(lambda: 1)()']}", "may hold only"),
        ("{constraints: ['exit(1)']}", "unknown name exit"),
        ("{constraints: [!!python/object/apply:os.mkdir [ran]]}", "cannot be read"),
        ("{first: [{nwarps: 4}]}", "exactly these parameters"),
        ("[", "cannot be read"),
    ],
)
def test_a_bad_space_is_refused_with_the_cause(tmp_path, mmvq, words):
    (tmp_path / "mine.yaml").write_text(f"extends: hopper\nsolvers:\n  mmvq: {mmvq}\n")
    with pytest.raises(InputError) as error:
        space.load(tmp_path / "mine.yaml")
    assert words in str(error.value)
    assert not (tmp_path / "ran").exists()


def test_constraints_keep_exactly_the_legal_configs():
    grid = Grid.constrained(SMALL, ["a * b <= limit", "c == 0 or b > a", "limit > 0"], {"limit": 8})
    expected = [(a, b, c) for a, b, c in itertools.product(*SMALL.values()) if a * b <= 8 and (c == 0 or b > a)]
    assert [tuple(dict(grid.config(code)).values()) for code in grid.codes] == expected


def test_a_space_too_large_to_enumerate_is_sampled():
    grid = Grid.constrained({name: list(range(20)) for name in "abcdefgh"}, ["a < b"], {})
    columns = grid.columns(grid.codes)
    assert len(grid) == MAX_ENUMERATED
    assert (columns["a"] < columns["b"]).all()
    assert all(len(np.unique(values)) >= 19 for values in columns.values())
    assert grid.code(tuple(zip("abcdefgh", range(8), strict=True))) is not None
    assert grid.code(tuple(zip("abcdefgh", range(8, 0, -1), strict=True))) is None


def test_a_huge_product_with_few_legal_configs_is_listed_whole():
    constraints = [f"{a} == {b}" for a, b in itertools.pairwise("abcdefgh")]
    assert len(Grid.constrained({name: list(range(20)) for name in "abcdefgh"}, constraints, {})) == 20


@pytest.mark.parametrize(
    ("constraints", "words"),
    [
        (["a + b + c + d > 0"], "spans over 50,000"),
        (["a + b + c > 0"] * 100, "take over 5,000,000 steps"),
        (["a / b > 1"], "fails for"),
    ],
)
def test_constraints_that_cannot_be_checked_are_refused(constraints, words):
    with pytest.raises(InputError, match=words):
        Grid.constrained({name: list(range(20)) for name in "abcd"}, constraints, {})


@pytest.mark.parametrize(("constraints", "size"), [([], 1), (["a > 1"], 0), (["limit < 0"], 0)])
def test_a_space_of_one_config_or_none(constraints, size):
    study = Study(Grid.constrained({"a": [1], "b": [2]}, constraints, {"limit": 1}))
    assert study.ask(3) == [(("a", 1), ("b", 2))] * size
    assert study.ask(3) == []


@pytest.mark.parametrize("cost", [None, 1.0])
def test_a_study_goes_on_when_all_trials_end_alike_and_are_told_late(cost):
    grid = Grid.constrained({name: list(range(4)) for name in "abcd"}, [], {})
    study, asked, due = Study(grid, seed=0), [], []
    while batch := study.ask(30):
        for config in due:
            study.tell(config, cost)
        asked, due = asked + batch, batch
    assert sorted(asked) == sorted(map(grid.config, grid.codes))
    assert study.best == cost


def test_a_long_study_keeps_a_few_bytes_of_each_trial():
    grid = Grid.constrained({name: list(range(10)) for name in "abcd"}, [], {})
    study, sizes = Study(grid, seed=0), []
    for _ in range(6):
        for config in study.ask(200):
            study.tell(config, 1 + sum(dict(config).values()))
        sizes.append(len(pickle.dumps(study)))
    assert (study.measured, study.best) == (1200, 1)
    assert sizes[-1] - sizes[1] < 800 * 16


def test_a_small_space_is_enumerated_with_no_config_twice():
    grid = Grid.constrained(SMALL, ["a * b <= 8"], {})
    first, illegal, known = (
        (("a", 2), ("b", 2), ("c", 1)),
        (("a", 4), ("b", 8), ("c", 0)),
        (("a", 1), ("b", 1), ("c", 0)),
    )
    study = Study(grid, [illegal, known, first, first], seed=0)
    study.tell(known, 1.0)
    asked = []
    while batch := study.ask(5):
        asked += batch
        for config in batch:
            study.tell(config, None if dict(config)["c"] else float(dict(config)["a"]))
    assert asked[0] == first
    assert sorted([*asked, known]) == sorted(map(grid.config, grid.codes))


def test_preferred_configs_are_proposed_next_and_only_as_many_as_asked_for():
    study = Study(Grid.constrained({name: list(range(8)) for name in "abc"}, [], {}), seed=0)

    def next_values_of_a(count):
        configs = study.ask(count)
        for config in configs:
            study.tell(config, 1 + sum(dict(config).values()))
        return [dict(config)["a"] for config in configs]

    next_values_of_a(20)
    study.prefer(lambda columns: columns["a"], 6)
    assert min(next_values_of_a(4) + next_values_of_a(2)) >= 6
    assert min(next_values_of_a(4)) < 3
    study.prefer(lambda columns: columns["a"] > 99, 6)
    assert len(next_values_of_a(4)) == 4


def test_the_study_beats_random_search():
    grid = Grid.constrained({name: list(range(6)) for name in "abcdef"}, [], {})

    def cost(config):
        a, b, c, d, e, f = dict(config).values()
        return 1 + (a - 4) ** 2 + abs(b * c - 6) + (d - e) ** 2 + f

    def best(seed):
        study, costs = Study(grid, seed=seed), []
        for _ in range(8):
            for config in study.ask(10):
                costs.append(cost(config))
                study.tell(config, costs[-1])
        return min(costs)

    at_random = [
        min(cost(grid.config(code)) for code in np.random.default_rng(s).choice(grid.codes, 80)) for s in range(20)
    ]
    assert statistics.mean(map(best, range(5))) < statistics.mean(at_random) - 1


def test_a_search_starts_from_the_legal_records_of_neighbouring_shapes(tree, tmp_path):
    hopper, problem = space.installed()["hopper"], Matmul("q4_K", 4096, 4096)
    first = [MMVQ.config(values) for values in hopper.solvers["mmvq"].first]
    illegal = [MMVQ.config(dict(first[0]) | {"nwarps": nwarps, "unroll": 7}) for nwarps in (5, 6, 7, 9)]
    good = MMVQ.config(dict(first[0]) | {"nwarps": 16})
    with database.opened(tmp_path / "tuning.db") as store:
        for step, config in enumerate([*illegal, good], 1):
            store.records.put(stored.record(Matmul("q4_K", 4096, 4096 + 256 * step), Entry("mmvq", config, 8.0)))
        grid, own = (
            hopper.legal(MMVQ, problem, tree, "sm_90", 132),
            TargetStore(store, stored.H100, stored.MADE_BY, 0, None),
        )
        search = SolverSearch.resumed(
            SimpleNamespace(problem=problem), MMVQ, hopper.solvers["mmvq"], grid, Shortlist(own)
        )
        proposed = search.study.ask(5)
    assert proposed.index(good) < proposed.index(first[0])


def test_overrides_are_merged_as_a_file_that_extends_the_space(tmp_path):
    (tmp_path / "hopper.yaml").write_text("extends: hopper\nsolvers: {mmvq: {trials: 9, parameters: {nwarps: [2]}}}")
    hopper = space.installed()["hopper"]
    changed = hopper.overridden({"solvers": {"mmvq": {"trials": 9, "parameters": {"nwarps": [2]}}}}, "space")
    assert changed == space.load(tmp_path / "hopper.yaml") != hopper
    with pytest.raises(InputError, match=r"night\.yaml .* solvers\.mmvq: Unknown key 'trails'\. Did you mean trials"):
        hopper.overridden({"solvers": {"mmvq": {"trails": 9}}}, "night.yaml")
