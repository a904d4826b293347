"""The parts of the acceptance rule that need no device: the reference, the statistics and the bisection."""

import time

import numpy as np
import pytest

from profiler.comparison import Ratio, speed_up
from tuner.accept import together
from tuner.accept.gain import Gain
from tuner.accept.logits import Logits
from tuner.accept.together import bisect
from tuner.core.ops.matmul import reference
from tuner.core.ops.matmul.problem import Matmul
from tuner.llamacpp.placement import Placement
from tuner.measure.served import ServedModel, Stepper


def unquantized(values):
    return values.view(np.uint8), values


def product(problem, exact, seed=0):
    """A case, and the terms of each row's sum by block."""
    rng = np.random.default_rng(seed)
    matrix = reference.Matrix(problem, 32, unquantized, rng)
    case = reference.case(
        problem, {"weights": matrix}, reference.Inputs.EXACT if exact else reference.Inputs.GAUSSIAN, rng
    )
    weights = matrix.bytes()[0].view(np.float32).astype(np.float64)
    return case, (weights * case.operands["input"].reshape(-1, 32)).sum(axis=2)


@pytest.mark.parametrize("exact", [True, False])
def test_the_reference_is_the_plain_product(exact):
    case, terms = product(Matmul("f32", 100, 576), exact)
    assert case.expected[0] == pytest.approx(terms.sum(axis=1))
    assert case.fault(terms.sum(axis=1).astype(np.float32)) is None


def test_one_skipped_block_in_one_long_row_is_caught_where_nmse_is_blind():
    case, terms = product(Matmul("f32", 512, 28672), exact=True)
    output = terms.sum(axis=1)
    output[77] -= np.median(np.abs(terms[77]))
    assert ((output - case.expected) ** 2).sum() / (case.expected**2).sum() < reference.MAX_NMSE / 100
    assert "row 77" in case.fault(output.astype(np.float32))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_never_passes(value):
    case, terms = product(Matmul("f32", 100, 64), exact=False)
    output = terms.sum(axis=1).astype(np.float32)
    output[5] = value
    assert "1 of 100" in case.fault(output)
    assert not Logits(value, 1e-3).agree


@pytest.mark.parametrize("block", [32, 256])
def test_exact_inputs_survive_8_bit_quantization(block):
    values = product(Matmul("f32", 1, 4096), exact=True)[0].operands["input"].reshape(-1, block)
    steps = (np.abs(values).max(axis=1, keepdims=True) / 127).astype(np.float16)
    assert np.array_equal(np.round(values / steps) * steps, values)


def test_equal_things_under_drift_and_noise_seldom_differ():
    rng = np.random.default_rng(0)
    drift = np.linspace(1, 1.5, 15)
    verdicts = [speed_up(*(drift * rng.lognormal(0, 0.2, (2, 15))), 0.95).significant for _ in range(2000)]
    assert 0.01 < np.mean(verdicts) < 0.05


def test_a_real_gain_shows_through_drift_and_an_outlier():
    before = np.linspace(10, 20, 15)
    after = before / 1.07
    after[3] *= 5
    ratio = speed_up(before, after, 0.99)
    assert (ratio.value, ratio.low) == pytest.approx((1.07, 1.07))


def test_too_few_pairs_give_no_interval():
    with pytest.raises(ValueError, match="too few"):
        speed_up([2.0] * 5, [1.0] * 5, 0.95)


@pytest.mark.parametrize(
    ("ratio", "noise", "passes"),
    [
        (Ratio(1.08, 1.07, 1.09), 0.01, True),
        (Ratio(1.04, 1.03, 1.05), 0.01, False),
        (Ratio(1.30, 0.99, 1.50), 0.01, False),
        (Ratio(1.30, 1.10, 1.50), 0.35, False),
    ],
)
def test_a_gain_must_clear_the_margin_the_interval_and_the_noise(ratio, noise, passes):
    assert Gain(ratio, noise, 1.0).passes(0.05) == passes


def test_bisection_withdraws_a_culprit_and_one_of_a_clashing_pair():
    def fault(items, suspect):
        return "bad" if 2 in items else "clash" if {4, 6} <= set(items) else None

    assert bisect(range(8), fault) == ([0, 1, 3, 4, 5, 7], [(2, "bad"), (6, "clash")])


def test_a_failed_table_that_comes_up_again_gets_no_benefit_of_the_doubt():
    tries = []

    def slow_but_within_noise(items, suspect):
        tries.append((items, suspect))
        return "slower" if 1 in items and (suspect or len(tries) == 1) else None

    assert bisect([0, 1], slow_but_within_noise) == ([0], [(1, "slower")])
    assert tries == [([0, 1], False), ([0], True), ([0, 1], True)]


class NoisyModel:
    """Stands in for a busy machine, on which a table costs `loss` and every timing is off by some 8%."""

    batch, depth, seconds, served = 1, 0, 1e-3, ServedModel(None, Placement())
    steps_in = Stepper.steps_in

    def __init__(self, loss):
        self.loss, self.rng = loss, np.random.default_rng(0)

    def dispatches(self, contents):
        return []

    def compare(self, stepper, contents):
        return Logits(0, 1)

    def time_in_turn(self, tables, steps, rounds):
        return self.rng.lognormal(0, 0.08, (2, rounds)) * [[1], [1 + self.loss]]


@pytest.mark.parametrize(("loss", "least", "most"), [(0.08, 95, 100), (0.03, 85, 100), (0, 0, 3)])
def test_a_small_loss_in_a_quick_model_is_seen_through_noise(loss, least, most):
    model = NoisyModel(loss)
    assert least <= sum(together.fault(model, model, {}) is not None for _ in range(100)) <= most


@pytest.mark.parametrize(("loss", "least", "most"), [(0.03, 95, 100), (-0.04, 0, 3)])
def test_a_part_of_a_failed_table_must_not_read_slower(loss, least, most):
    model = NoisyModel(loss)
    assert least <= sum(together.fault(model, model, {}, suspect=True) is not None for _ in range(100)) <= most


@pytest.mark.parametrize(("loss", "withdrawn"), [(0.1, True), (-0.1, False)])
def test_without_time_for_more_rounds_the_first_few_decide(loss, withdrawn):
    model, asked = NoisyModel(0), []

    def one_round_dissents(tables, steps, rounds):
        asked.append(rounds)
        return [[1.0] * rounds, [1 - loss if len(asked) == 1 else 1 + loss] + [1 + loss] * (rounds - 1)]

    model.time_in_turn = one_round_dissents
    assert (together.fault(model, model, {}, until=time.monotonic()) is not None, sum(asked)) == (withdrawn, 9)


def test_the_reported_rates_agree_with_their_ratio_when_the_machine_drifts():
    model = NoisyModel(0)
    # The machine gets quicker within the fifth round, and the tuned build is 2% slower throughout.
    model.time_in_turn = lambda *_: [[2.0] * 5 + [1.0] * 4, [2.04] * 4 + [1.02] * 5]
    speed = together.speed(model, None)
    assert speed.tuned / speed.stock == pytest.approx(speed.ratio.value) == pytest.approx(1 / 1.02)


@pytest.mark.parametrize(("loss", "least", "most"), [(0.05, 95, 100), (-0.05, 0, 5)])
def test_a_speed_that_decides_gets_more_rounds_while_it_is_open(loss, least, most):
    model = NoisyModel(loss)
    assert least <= sum(together.speed(model, None, decides=True).ratio.value < 1 for _ in range(100)) <= most


def test_a_loss_that_the_other_kernels_gains_hide_is_found_and_the_rest_is_cleared_quickly():
    model, tables_timed = NoisyModel(0), []
    effects = {"gains": -0.3, "gains a little": -0.02, "costs": 0.05}

    def timed(tables, steps, rounds):
        tables_timed.append(len(tables))
        return [[(1 + sum(effects[name] for name in table)) * model.rng.lognormal(0, 0.003)] for table in tables]

    model.time_in_turn = timed
    assert list(together.costly(model, dict.fromkeys(effects), list(effects), None)) == ["costs"]
    assert tables_timed == [4] * 2 + [2] * 10
