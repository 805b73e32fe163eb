import json
from dataclasses import replace

import numpy as np
import pytest
from goals import blank_history, rehearse
from scipy import special, stats

import distridge as dr
from distridge.adaptive.reading import read_history
from distridge.adaptive.reliability import Reliability

# The rows of a campaign depend on the order in which its runs end.
IN_ORDER = {"scheduler": "synchronous", "isolate": False}


def normal(count):
    return {f"x{number}": dr.Normal(0, 1) for number in range(count)}


def axes(inputs, count):
    return np.linalg.qr(np.random.default_rng(inputs).normal(size=(inputs, count)))[0].T


def rehearsed(function, inputs, event, budget, gradient=False):
    proposer = Reliability(event)
    return proposer.result(rehearse(proposer, function, inputs, budget, 4, gradient))


def assert_confirmed(found, truth, within):
    assert found.status == "confirmed"
    assert found.probability == pytest.approx(truth, rel=within)
    # Intervals hold the truth only 95% of the time, but hardly ever miss by their own width.
    low, high = found.interval
    assert 2 * low - high < truth < 2 * high - low
    assert high / low < 1 + 6 * within


def total(x):
    return x[0] + x[1]


def test_a_campaign_finds_both_sides_and_gives_the_same_answer_again(tmp_path):
    calls = []

    def simulator(x):
        calls.append(x)
        return {"size": (x[0] - 0.2) ** 2, "other": x[0]}

    options = {"event": "size > 9", "budget": 26, "batch": 4, "version": 1, **IN_ORDER}
    found = dr.reliability(tmp_path / "runs.zarr", simulator, inputs=normal(1), **options)
    sides = special.ndtr([-2.8, -3.2])
    assert_confirmed(found, sides.sum(), 0.03)
    assert [region.share for region in found.regions] == pytest.approx(sides / sides.sum(), abs=0.02)
    assert found.regions[0].inputs["x0"] < -2.8 < 3.2 < found.regions[1].x[0]
    history = read_history(tmp_path / "runs.zarr")
    assert set(history.reasons) == {"design", "far", "boundary", "importance"}
    assert list(found.regions[1].rows) == np.flatnonzero(history.x[:, 0] > 3.2).tolist()
    again = dr.reliability(tmp_path / "runs.zarr", simulator, **options)
    assert json.dumps(again.to_dict(), allow_nan=False) == json.dumps(found.to_dict())
    assert len(calls) == found.runs == 26
    assert "Region 2" in str(found)
    assert "no trace in any run is not counted" in str(found)


@pytest.mark.parametrize(("event", "status", "truth"), [("f > 2", "never met", 0), ("f >= 1", "always met", 1)])
def test_an_output_that_never_varies_gives_no_confident_answer(event, status, truth):
    found = rehearsed(lambda x: 1.0, normal(2), event, 20)
    assert (found.status, found.probability, found.converged) == (status, truth, False)
    assert np.ptp(found.interval) == pytest.approx(1 - 0.025 ** (1 / 20))


def test_too_small_a_budget_is_said_even_where_the_surrogate_is_sure():
    found = rehearsed(total, normal(2), "f > 4", 9)
    assert found.status is dr.ReliabilityStatus.BUDGET_TOO_SMALL
    assert "larger budget" in str(found)
    assert found.interval[0] < special.ndtr(-(8**0.5)) / 1.5 < special.ndtr(-(8**0.5)) * 1.5 < found.interval[1]


def test_plain_draws_confirm_a_common_event():
    x = np.random.default_rng(0).normal(size=(200, 1))
    found = dr.conclude(dr.Samples(x, x[:, 0], inputs=normal(1)), event="f > 0")
    assert found.converged
    assert found.interval == pytest.approx(tuple(stats.binomtest(int(np.sum(x > 0)), 200).proportion_ci()))


def test_a_failure_marker_does_not_meet_the_event():
    x = np.random.default_rng(0).normal(size=(12, 1))
    found = dr.conclude(dr.Samples(x, np.append(x[:-1, 0], -9999), inputs=normal(1)), event="f < -5")
    assert (found.met, found.failed) == (0, 1)


def test_free_workers_do_not_use_up_the_budget_before_a_run_ends():
    proposer, history = Reliability("f > 3"), blank_history(normal(2))
    while len((proposal := proposer.propose(history, 16, 100 - len(history))).x):
        x, pending = np.vstack([history.x, proposal.x]), np.zeros(len(history) + len(proposal.x), bool)
        reasons, none = np.append(history.reasons, proposal.reasons), np.full((len(x), 1), np.nan)
        history = replace(history, x=x, f=none, done=pending, failed=pending, reasons=reasons, scores=none[:, 0])
    assert 32 <= len(np.unique(history.x, axis=0)) == len(history) < 60


@pytest.mark.parametrize(("options", "message"), [({"event": "f"}, "event must be"), ({"event": "g > 1"}, "'g'")])
def test_a_bad_event_is_refused(tmp_path, options, message):
    with pytest.raises(dr.DistridgeError, match=message):
        dr.reliability(tmp_path / "runs.zarr", total, inputs=normal(2), budget=20, isolate=False, **options)


MIXED = dr.Inputs(
    normal(2) | {"count": dr.Integer(0, 4), "material": dr.Categorical(["steel", "wood"]), "gravity": dr.Fixed(9.8)},
    correlation={("x0", "x1"): 0.5},
)
MIXED_TRUTH = special.ndtr((0.3 * np.arange(5) + [[0], [1]] - 7) / 3**0.5).mean()
SHARES = dr.Inputs({name: dr.Uniform(0, 1) for name in "abc"}, shares=[["a", "b", "c"]])
CASES = {
    "mixed": (lambda x: total(x) + 0.3 * x[2] + x[3], MIXED, "f > 7", 40, MIXED_TRUTH),
    "shares": (lambda x: x[0], SHARES, "f > 0.95", 30, 0.05**2),
    "dice": (np.sum, {name: dr.Integer(1, 6) for name in "abcd"}, "f >= 23", 36, 5 / 6**4),
    "skewed": (lambda x: np.exp(3 * total(x)), normal(2), "f < 1e-6", 30, special.ndtr(np.log(1e-6) / 18**0.5)),
    "common": (total, normal(2), "f > -1", 28, special.ndtr(0.5**0.5)),
    "exponential": (np.sum, dict.fromkeys(normal(12), stats.expon()), "f > 27", 60, stats.gamma(12).sf(27)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_input_and_output(name):
    *arguments, truth = CASES[name]
    found = rehearsed(*arguments)
    assert_confirmed(found, truth, 0.05)
    assert len(found.regions) == 1


@pytest.mark.slow
def test_three_regions_among_many_inputs_without_gradients():
    directions, levels = axes(16, 3), np.array([3.5, 3.6, 3.4])
    found = rehearsed(lambda x: np.min((levels - directions @ x) * [1, 1, 2]), normal(16), "f < 0", 320)
    assert_confirmed(found, 1 - special.ndtr(levels).prod(), 0.15)
    assert [np.argmax(directions @ region.x) for region in found.regions] == [2, 0, 1]


@pytest.mark.slow
def test_gradients_show_curvature_in_every_direction():
    def bowl(x):
        return x[0] + 0.05 * x[1:] @ x[1:], np.append(1, 0.1 * x[1:])

    truth = stats.chi2(19).expect(lambda squares: special.ndtr(0.05 * squares - 4.5))
    assert_confirmed(rehearsed(bowl, normal(20), "f > 4.5", 40, gradient=True), truth, 0.08)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "event"), [(lambda x: float(total(x) > 3.5), "f >= 1"), (lambda x: max(0, total(x) - 3.5), "f > 0")]
)
def test_an_output_that_ties_the_threshold(function, event):
    found, truth = rehearsed(function, normal(2), event, 70), special.ndtr(-3.5 / 2**0.5)
    assert truth / 4 < found.interval[0] < truth < found.interval[1] < 4 * truth


@pytest.mark.slow
def test_noise_counts_as_part_of_the_output():
    generator = np.random.default_rng(0)
    found = rehearsed(lambda x: x[0] + generator.normal(0, 0.6), normal(1), "f > 2", 200)
    # Without the noise it would be half of this.
    truth = special.ndtr(-2 / 1.36**0.5)
    assert found.probability == pytest.approx(truth, rel=0.3)
    assert found.interval[0] < truth < found.interval[1]


@pytest.mark.slow
def test_runs_that_fail_at_random_do_no_harm_and_those_in_the_event_are_reported():
    generator, truth = np.random.default_rng(0), special.ndtr(-(8**0.5))
    found = rehearsed(lambda x: np.nan if generator.random() < 0.15 else total(x), normal(2), "f > 4", 50)
    assert found.failed
    assert_confirmed(found, truth, 0.05)
    found = rehearsed(lambda x: np.nan if total(x) > 3.8 else total(x), normal(2), "f > 4", 40)
    assert found.status == "runs failed"
    assert found.interval[0] < truth / 10 < truth < found.interval[1]


@pytest.mark.slow
def test_an_impossible_event():
    found = rehearsed(total, {"a": dr.Uniform(0, 1), "b": dr.Uniform(0, 1)}, "f > 2.5", 20)
    assert (found.status, found.regions, found.interval[0]) == ("never met", (), 0)
    assert found.probability < 1e-12 < 0.01 < found.interval[1]


@pytest.mark.slow
def test_a_store_with_runs_takes_a_larger_budget_and_another_event(tmp_path):
    path = tmp_path / "runs.zarr"
    dr.sample(path, normal(2), 20)
    dr.evaluate(path, total)
    assert dr.reliability(path, total, event="f > 4", budget=24, batch=2, **IN_ORDER).status == "budget too small"
    assert_confirmed(
        dr.reliability(path, total, event="f > 4", budget=44, batch=2, **IN_ORDER), special.ndtr(-(8**0.5)), 0.05
    )
    found = dr.reliability(path, total, event="f < -5", budget=66, batch=3, **IN_ORDER)
    assert_confirmed(found, special.ndtr(-5 / 2**0.5), 0.05)
    assert found.runs == dr.status(path).done == 66
