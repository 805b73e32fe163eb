"""Plain fits whose optimum is hard to reach from a pilot."""

import numpy as np
import pytest
from ridges import PLAIN, angle, planted, rms

import distridge as dr
from distridge.numerics.hashing import row_uniforms
from distridge.reductions.survey import Pilot

ROWS = 40_000


def wavy(inputs, dim, noise, correlation=0.0, seed=0):
    generator = np.random.default_rng(seed)
    directions = np.linalg.qr(generator.standard_normal((inputs, dim)))[0]
    own, common = generator.uniform(-1, 1, (ROWS, inputs)), generator.uniform(-1, 1, (ROWS, 1))
    x = np.sqrt(1 - correlation) * own + np.sqrt(correlation) * common
    y = x @ directions
    f = np.sin(y * (1 + np.arange(dim) / 2) + np.arange(dim)).sum(axis=1) + y.sum(axis=1) ** 2 / 4
    return x, f + noise * generator.standard_normal(ROWS)


@pytest.mark.parametrize(
    ("problem", "dim"),
    [((10, 1, 0.1), 3), ((10, 1, 0.0), 3), ((12, 3, 0.05, 0.99), 3), ((10, 2, 0.01, 0.9), 4)],
    ids=["too large a dim", "without noise", "correlated", "both"],
)
def test_at_most_twelve_passes_come_within_the_noise_of_the_optimum(tmp_path, monkeypatch, problem, dim):
    x, f = wavy(*problem)
    dr.Samples(x, f).to_zarr(tmp_path / "runs")
    model = dr.fit(tmp_path / "runs", dim=dim, degree=3, **PLAIN)
    assert 2 < model.report.passes <= 12
    assert model.report.status == "converged"
    assert model.report.rmse == pytest.approx(rms(model.predict(x) - f), rel=1e-9)
    np.testing.assert_allclose(model.directions.T @ model.directions, np.eye(dim), atol=1e-12)

    monkeypatch.setattr("distridge.training.survey.SurveyPlan.pilot", lambda *_: Pilot(1, 0, False))
    optimum = dr.fit(dr.Samples(x, f), degree=3, start=model.directions, **PLAIN).report
    assert optimum.passes == 1
    assert model.report.rmse**2 <= optimum.rmse**2 * (1 + 0.5 * np.sqrt(2 / ROWS))


def test_mixing_the_inputs_changes_nothing():
    x, f = wavy(8, 2, 0.05)
    mixing = np.eye(8) * np.logspace(0, -3, 8) + 1
    plain, mixed = (dr.fit(dr.Samples(each, f), dim=2, degree=3, **PLAIN) for each in (x, x @ mixing))
    assert mixed.report.passes <= plain.report.passes + 2
    assert mixed.report.rmse == pytest.approx(plain.report.rmse, rel=1e-6)


def test_a_repeated_and_a_constant_input_get_no_weight_of_their_own():
    samples, _ = planted(ROWS, 5, noise=0.1)
    x = np.column_stack([samples.x, samples.x[:, 0], samples.x[:, 1] + 0.01 * np.cos(np.arange(ROWS)), np.ones(ROWS)])
    model = dr.fit(dr.Samples(x, samples.f), dim=2, degree=3, **PLAIN)
    assert model.report.passes <= 6
    assert np.abs(model.directions[-1]).max() < 1e-9
    assert angle(model.directions, np.eye(8)[0] - np.eye(8)[5]) == pytest.approx(np.pi / 2)
    assert model.report.rmse == pytest.approx(0.1, rel=0.02)


def test_an_input_that_varies_only_outside_the_pilot_is_learnt():
    samples, _ = planted(ROWS, 5, dim=1, noise=0.01)
    rare = np.flatnonzero(row_uniforms(np.arange(ROWS), ~0) > 0.9)[:20]
    x = np.column_stack([samples.x, samples.x[:, 0]])
    x[rare, 0] = 0
    model = dr.fit(dr.Samples(x, samples.f), dim=1, degree=3, **PLAIN)
    assert model.report.passes <= 12
    assert rms(model.predict(x[rare]) - samples.f[rare]) < 0.02
