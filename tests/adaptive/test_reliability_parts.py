import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distridge.adaptive.conditions import Condition
from distridge.adaptive.reliability.estimate import Estimate, combined
from distridge.adaptive.reliability.forecasts import Record, Sampled
from distridge.adaptive.reliability.ridge import RidgeEmulator
from distridge.adaptive.reliability.scale import Scale
from distridge.reductions.rows import Rows


def test_sampled_runs_correct_a_wrong_surrogate():
    mass, met = np.array([0.9, 0.07, 0.02, 0.01]), np.array([False, False, True, True])
    chance, density = np.array([0.0, 0.8, 0.1, 1.0]), np.array([0.1, 0.4, 0.3, 0.2])
    # Runs in exact proportion to the density give the estimator's expectation.
    cells = np.repeat(np.arange(4), (density * 100).astype(int))
    forecasts = [[0, 0, 0, mass[c] / density[c], chance[c], mass @ chance, 0, 1e-9] for c in cells]
    sampled = Record(np.array(forecasts), np.zeros(100), met[cells]).sampled()
    assert sampled.probability == pytest.approx(mass @ met)
    assert sampled.error == pytest.approx(np.std((mass / density * (met - chance))[cells]) / 10)


@pytest.mark.parametrize(("miss", "inflation"), [(0.2, 1), (3, 3)])
def test_deviations_are_inflated_by_the_latest_misses(miss, inflation):
    forecasts = np.tile([-2.0, 0, 1, 0, 0, 0, 0, 0], (200, 1))
    values = np.append(np.full(100, 50), np.tile([miss, -2 * miss], 50))
    assert Record(forecasts, values, values > 0).inflation == pytest.approx(inflation, rel=0.05)


def test_sampled_runs_overrule_a_surrogate_that_they_contradict():
    sure = Estimate(1e-3, 0.99e-3, 1.01e-3)
    assert combined(sure, Sampled(1.1e-3, 1e-4, 30)).probability == pytest.approx(1e-3, rel=0.01)
    overruled = combined(sure, Sampled(2e-3, 1e-4, 30))
    assert 1.7e-3 < overruled.low < 2e-3 < overruled.high


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([-50.0, -2.0, 0.0, 0.01, 1.0, 2.0, 3.0, 40.0, 1e6]), min_size=4).filter(np.ptp),
    st.sampled_from([-2.0, 0.0, 0.5, 1.0, 1e6]),
    st.booleans(),
    st.booleans(),
)
def test_a_scale_parts_the_values_as_the_event_does(values, threshold, is_above, is_strict):
    event, values = Condition("f", threshold, is_above, is_strict), np.array(values)
    scale = Scale.suiting(event, values, values, 0.05)
    mapped = scale(values)[0]
    assert (np.sign(event.sign * mapped) == np.where(event.holds(values), 1, -1)).all()
    assert scale.inverse(mapped) == pytest.approx(values, abs=1e-6)


def test_the_ridge_finds_a_direction_with_no_trend_and_knows_its_error():
    generator = np.random.default_rng(0)
    directions, x = np.linalg.qr(generator.normal(size=(20, 2)))[0], generator.normal(size=(400, 20))
    first, second = (x @ directions).T
    f, emulator = first + np.sqrt(1 + second**2), RidgeEmulator(None)
    errors = []
    for count in (15, 90, 110):
        posterior = emulator.update(Rows(x[:count], f[:count], number=np.arange(count)), np.arange(count))
        mean, deviation = posterior.moments(x[200:])
        misses = mean - posterior.latent(f[200:])
        errors.append(np.std(misses))
        assert np.median(np.abs(misses) / np.hypot(deviation, posterior.noise)) < 2
    assert errors[-1] < 0.05 < 0.3 < errors[0]
    assert np.linalg.norm(directions.T @ posterior.directions, axis=1) == pytest.approx(1, abs=0.01)
    assert posterior.covariance(x[200:], x[200:]).diagonal() == pytest.approx(deviation**2, rel=1e-4, abs=1e-10)
