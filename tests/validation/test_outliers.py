"""Diverged runs are set aside, and real extremes are not."""

import numpy as np
import pytest
from ridges import PLAIN, angle, changed, rms

import distridge as dr

DIRECTION = np.linspace(1, -0.3, 8) / 2


def smooth(rows, seed=0, inputs=8):
    x, direction = np.random.default_rng(seed).uniform(-1, 1, (rows, inputs)), np.resize(DIRECTION, inputs)
    direction *= (8 / inputs) ** 0.5
    f = np.exp(x @ direction)
    return dr.Samples(x, f.copy(), np.outer(f, direction), inputs=dr.Uniform(-1, 1))


@pytest.mark.parametrize("rows", [60, 3000, 90_000])
@pytest.mark.parametrize("garbage", [[9999.0], [-3e4, 1e30, 500], [1e300]])
def test_garbage_values_decide_nothing(rows, garbage):
    samples, new, where = smooth(rows), smooth(1000, 1), [7, 31, 44][: len(garbage)]
    samples.f[where] = garbage
    model = dr.fit(samples, dim=1)
    assert model.report.rows_set_aside == tuple(where)
    assert ", ".join(map(str, where)) in str(model)
    assert max(rms(model.predict(new.x) - new.f), model.report.validation_rmse, model.predict_std(new.x).mean()) < 1e-3


@pytest.mark.parametrize(("rows", "inputs"), [(50, 8), (20_000, 8), (400, 1500)])
def test_garbage_gradients_do_not_decide_the_subspace(rows, inputs):
    samples = smooth(rows, inputs=inputs)
    truth = samples.grad[0].copy()
    samples.grad[[3, 40]] = 300 * np.random.default_rng(1).normal(size=(2, inputs))
    subspace, model = dr.active_subspace(samples), dr.fit(samples, dim=1)
    assert max(angle(subspace.eigenvectors[:, 0], truth), angle(model.directions, truth)) < 1e-3
    assert "gradients of these rows, which were set aside: 3, 40" in str(subspace)
    assert (model.report.gradients_set_aside, model.report.rows_used) == ((3, 40), rows)
    kept = dr.active_subspace(samples, keep_outliers=True, check_gradients=False)
    assert angle(kept.eigenvectors[:, 0], truth) > 0.5


def test_a_wrong_value_of_ordinary_size_is_found_by_the_model():
    samples, new = changed(smooth(400), grad=None), smooth(1000, 1)
    row = int(np.argsort(samples.f)[150])
    samples.f[row] += 1.5
    model = dr.fit(samples, dim=1)
    assert model.report.rows_set_aside == (row,)
    assert rms(model.predict(new.x) - new.f) < 1e-3


def test_plain_least_squares_and_keep_outliers_use_every_row():
    samples = smooth(100)
    samples.f[5] = 9999
    for settings in ({"degree": 2, **PLAIN}, {"degree": 2, "keep_outliers": True, "check_gradients": False}):
        assert dr.fit(samples, dim=1, **settings).report.rows_used == 100


REAL = {
    "a long tail": lambda x: np.exp(2 * x @ DIRECTION / np.linalg.norm(DIRECTION)),
    "both tails": lambda x: (x[:, 0] + x[:, 3]) ** 5,
    "a product": lambda x: (x[:, 0] * x[:, 1]) ** 2,
    "a cliff": lambda x: x[:, 0] + 300.0 * (x[:, 5] > 2.3),
    "a ramp": lambda x: x[:, 0] + 200 * np.maximum(np.abs(x[:, 2]) - 2.5, 0),
    "a slanted cliff": lambda x: x[:, 0] - 100.0 * (x[:, 1:5].sum(axis=1) > 4.2),
    "a corner": lambda x: x[:, 0] + 100.0 * ((x[:, 1] > 1.1) & (x[:, 2] < -1.1)),
}


@pytest.mark.parametrize("kind", REAL)
def test_real_extremes_stay_in(kind):
    aside = 0
    for seed in range(10):
        x = np.random.default_rng(seed).normal(size=(600, 8))
        grad = np.transpose([(REAL[kind](x + h) - REAL[kind](x - h)) / 2e-7 for h in 1e-7 * np.eye(8)])
        aside += dr.active_subspace(dr.Samples(x, REAL[kind](x), grad), bootstrap=0, check_gradients=False).rows_skipped
    assert aside == 0


def test_many_runs_at_a_failure_marker_get_a_note_and_a_clipped_output_does_not():
    x = np.random.default_rng(0).uniform(0, 1, (200, 2))
    for f, is_noted in (np.where(x[:, 1] > 0.7, -1.0, 5 + x[:, 0]), True), (np.maximum(x[:, 0], 0.3), False):
        assert ("marks a failed run" in str(dr.fit(dr.Samples(x, f), dim=1, degree=2, smoothing=0))) == is_noted


@pytest.mark.parametrize("marker", [-9999, -1])
def test_many_runs_at_a_customary_marker_are_set_aside(marker):
    x = np.random.default_rng(0).uniform(size=(200, 5))
    f = np.where(np.arange(200) % 8 == 0, marker, 5 + x[:, 0] + x[:, 1])
    model = dr.fit(dr.Samples(x, f), dim=1, degree=1)
    assert model.report.rows_set_aside == tuple(range(0, 200, 8))
    assert model.report.validation_rmse < 1e-6


def test_an_output_that_levels_off_at_minus_one_keeps_its_runs():
    x = np.random.default_rng(0).normal(size=(200, 2))
    assert dr.active_subspace(dr.Samples(x, np.maximum(x[:, 0], -1)), bootstrap=0).rows_used == 200


def test_a_missing_derivative_does_not_turn_the_eigenvector_of_a_wide_problem():
    x = np.random.default_rng(0).normal(size=(60, 1100))
    grad = np.tile(1.0 * (np.arange(1100) < 2), (60, 1))
    grad[::2, 0] = grad[1::4, 500] = np.nan
    found = dr.active_subspace(dr.Samples(x, x[:, 0] + x[:, 1], grad, inputs=dr.Normal(0, 1)), bootstrap=0)
    assert found.eigenvalues[:2] == pytest.approx([2, 0], abs=1e-6)
