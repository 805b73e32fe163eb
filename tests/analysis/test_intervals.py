"""Intervals hold the simulator's figure, which the model's own misses."""

import numpy as np
import pytest
from scipy import stats

import distridge as dr

# The output is normal, with the variances 1, 4 and 0.25 from its inputs. A line cannot follow the last part.
VARIANCES = np.array([1, 4, 0.25])
LAW = stats.norm(0, VARIANCES.sum() ** 0.5)


def line(seed, rows=80, inputs=dr.Normal(), roughness=0.5):  # noqa: B008
    x = np.random.default_rng(seed).normal(size=(rows, 3))
    rough = stats.norm.ppf(37 * stats.norm.cdf(x[:, 2]) % 1)
    runs = dr.Samples(x, x[:, 0] + 2 * x[:, 1] + roughness * rough, inputs=inputs)
    return dr.fit(runs, dim=1, degree=1, smoothing=0, validate=True)


def intervals(model):
    found, how = model.sensitivities(samples=2**10, extrapolate=True), {"samples": 2**12, "extrapolate": True}
    return np.array(
        [
            model.mean_interval(**how),
            model.std_interval(**how),
            model.quantile_interval(0.9, **how),
            model.exceedance_interval(LAW.ppf(0.9), **how),
            *found.intervals["total"],
        ]
    )


@pytest.mark.parametrize(
    ("inputs", "fits", "least"),
    [(dr.Normal(), 12, 0.75), *(pytest.param(own, 60, 0.85, marks=pytest.mark.slow) for own in (dr.Normal(), None))],
)
def test_intervals_hold_the_truth_and_are_not_needlessly_wide(inputs, fits, least):
    truth = np.array([0, LAW.std(), LAW.ppf(0.9), 0.1, *VARIANCES / VARIANCES.sum()])
    low, high = np.moveaxis([intervals(line(seed, inputs=inputs)) for seed in range(fits)], -1, 0)
    assert ((low <= truth) & (truth <= high)).mean(axis=0).min() >= least
    scatter = ((low + high) / 2).std(axis=0)
    assert ((high - low).mean(axis=0) < 2.5 * 4 * scatter)[:-1].all()
    # The third input's share is all in the model's error.
    assert high[:, -1].mean() < 2 * truth[-1]


def test_intervals_narrow_with_the_level_and_with_the_error():
    rough, exact = line(0), line(0, roughness=0)
    assert np.ptp(rough.mean_interval(0.5)) < np.ptp(rough.mean_interval()) / 2
    assert np.ptp(exact.mean_interval()) < 1e-3
    thresholds = 5**0.5 * np.array([1, 4.5])
    (low, high), truth = exact.exceedance_interval(thresholds), stats.norm.sf([1, 4.5])
    assert ((0.9 * truth < low) & (low < truth) & (truth < high) & (high < 1.1 * truth)).all()


def test_an_error_makes_a_far_tail_likelier_than_the_model_has_it():
    model, threshold = line(1, rows=400), LAW.isf(1e-5)
    low, high = model.exceedance_interval(threshold)
    assert low < model.exceedance(threshold) < 1e-5 < high < 1e-2
    assert high - model.exceedance(threshold) > model.exceedance(threshold) - low


def test_what_cannot_be_bounded(exact):
    model = line(0)
    assert model.quantile_interval([0.5, 0.99], over="runs")[1].tolist() == [pytest.approx(0, abs=1), np.inf]
    for ask, message in [
        (lambda: model.mean_interval(95), "level"),
        (lambda: model.quantile_interval(1), "strictly between"),
        (exact(lambda x: x[:, 0], {"a": dr.Normal()}).std_interval, "validate=True"),
    ]:
        with pytest.raises(dr.DistridgeError, match=message):
            ask()
