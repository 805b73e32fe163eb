"""The default model."""

import numpy as np
import pytest
from designs import bumps
from ridges import changed, planted, rms

import distridge as dr

BOX = dr.Uniform(-1, 1)
X = np.random.default_rng(0).uniform(-1, 1, (2000, 6))
RUNS = dr.Samples(X[:70], bumps(X[:70]), inputs=BOX)


@pytest.fixture(scope="module")
def model():
    return dr.fit(RUNS)


def test_a_blend_beats_its_ridge_which_explains_it(model):
    ridge = model.ridge
    assert rms(model.predict(X) - bumps(X)) < 0.7 * rms(ridge.predict(X) - bumps(X))
    assert ridge.ridge is ridge is not model
    assert (model.dim, model.degree) == (ridge.dim, ridge.degree)
    np.testing.assert_array_equal(model.transform(X), ridge.transform(X))
    assert sum(member.weight for member in model.report.members) == pytest.approx(1)
    assert "Best ridge" in str(model)
    same = model.inverse_transform(model.transform(X[0]), 5)
    np.testing.assert_allclose(ridge.predict(same), ridge.predict(X[0]), atol=1e-5)


@pytest.mark.slow
def test_the_estimator_and_the_report_take_a_blend(model, tmp_path):
    estimator = dr.RidgeRegressor(profile="auto", inputs=BOX).fit(RUNS.x, RUNS.f)
    np.testing.assert_allclose(estimator.predict(X), model.predict(X), atol=1e-6)
    page = dr.write_report(RUNS, tmp_path / "page.html", model=model).read_text(encoding="utf-8")
    assert "The best ridge uses" in page
    assert "other runs" not in page


def test_folds_run_as_tasks_on_a_cluster(client):
    from distributed import get_task_stream

    with get_task_stream(client) as stream:
        there = dr.fit(RUNS, search="quick", scheduler=client)
    assert len({task["worker"] for task in stream.data if "distridge-fit" in str(task["key"])}) == 2
    np.testing.assert_allclose(there.predict(X), dr.fit(RUNS, search="quick").predict(X), atol=1e-4)
    assert dr.fit(planted(60)[0], scheduler=client).report.validation_rmse < 1e-8


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_ridge_that_is_as_good_is_the_model(noise):
    model = dr.fit(planted(400, noise=noise, gradients=False)[0], search="quick")
    assert model.ridge is model
    assert (model.dim, model.degree) == (2, 3)


def decades(rows, seed):
    x = np.random.default_rng(seed).normal(size=(rows, 4))
    return dr.Samples(x, np.exp(1.5 * x[:, 0] + np.sin(x[:, 1]) + 0.2 * np.abs(x[:, 2])), inputs=dr.Normal())


@pytest.mark.parametrize(
    "options", [{"search": "quick"}, {"search": "quick", "log_output": True}, {"dim": 3, "log_output": True}]
)
def test_a_positive_output_stays_positive_and_its_intervals_hold_at_the_top(options):
    model, new = dr.fit(decades(150, 0), **options), decades(4000, 1)
    low, high = model.predict_interval(new.x)
    assert min(low.min(), model.predict(3 * new.x).min(), model.quantile(0.001)) > 0
    assert np.median(np.abs(model.predict(new.x) / new.f - 1)) < 0.1
    top = model.predict(new.x) > np.quantile(new.f, 0.9)
    assert np.mean(((low <= new.f) & (new.f <= high))[top]) > 0.85


def test_a_margin_that_no_run_exhausts_can_still_fail():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(100, 3))
    model = dr.fit(dr.Samples(x, 3.5 - x[:, 0] + 0.01 * generator.normal(size=100), inputs=dr.Normal()), search="quick")
    assert 1 - model.exceedance(0) == pytest.approx(2.33e-4, rel=0.3)


def test_a_log_scale_needs_a_positive_output():
    with pytest.raises(dr.DistridgeError, match="above 0"):
        dr.fit(changed(RUNS, f=RUNS.f - 1), log_output=True)


def test_fewer_runs_than_inputs_without_gradients():
    x = np.random.default_rng(0).normal(size=(1050, 70))
    f = 3 * x[:, 4] - 2 * x[:, 50] + np.tanh(x[:, 9])
    runs = dr.Samples(x[:50], f[:50], inputs=dr.Normal())
    assert rms(dr.fit(runs, search="quick").predict(x) - f) < 0.2 * f.std()
    assert np.abs(dr.active_subspace(runs, bootstrap=10).eigenvectors[[4, 50], 0]) == pytest.approx(
        [0.82, 0.55], abs=0.05
    )


def test_a_processs_settings_are_used():
    given = dr.fit(RUNS, profile="gp", dim=6, smoothing=0.3)
    assert (given.report.smoothing, given.degree, given.kind) == (0.3, None, "Gaussian process")
    assert given.report.rmse > 5 * dr.fit(RUNS, profile="gp", dim=6, smoothing=1e-8).report.rmse
    assert dr.fit(RUNS, profile="gp", dim=6, max_iterations=1).report.status == "iteration limit"


@pytest.mark.parametrize("rows", [900, 60_000])
def test_past_the_exact_process_every_row_still_lowers_the_error(rows, monkeypatch, tmp_path):
    for module in ("gp.learner", "search"):
        monkeypatch.setattr(f"distridge.models.{module}.MAX_OBSERVATIONS", 250)
    monkeypatch.setattr("distridge.models.gp.learner.SETTINGS_ROWS", 150)
    monkeypatch.setattr("distridge.models.gp.last_layer.MAX_CENTRES", 250)
    monkeypatch.setattr("distridge.models.gp.last_layer.MIN_CENTRES", 250)
    monkeypatch.setattr("distridge.training.data.SAMPLE_ROWS", 250)
    generator = np.random.default_rng(1)
    x, noise = generator.uniform(-1, 1, (rows + 2000, 4)), 0.1 * generator.normal(size=rows + 2000)
    f = np.sin(3 * x[:, 0]) * np.cos(2 * x[:, 1]) + x[:, 2] ** 3
    dr.Samples(x[2000:], (f + noise)[2000:], inputs=BOX).to_zarr(tmp_path / "runs")
    model = dr.fit(tmp_path / "runs", profile="gp", search="quick")
    few = dr.fit(dr.Samples(x[2000:2250], (f + noise)[2000:2250], inputs=BOX), profile="gp", search="quick")
    assert rms(model.predict(x[:2000]) - f[:2000]) < (0.7 if rows < 1000 else 0.25) * rms(
        few.predict(x[:2000]) - f[:2000]
    )
    assert model.report.validation_rmse == pytest.approx(rms((model.predict(x) - f - noise)[:2000]), rel=0.1)
    low, high = model.predict_interval(x[:2000])
    assert 0.9 < np.mean((low <= (f + noise)[:2000]) & ((f + noise)[:2000] <= high)) < 0.99
    assert model.report.passes <= 4


def test_a_rotated_ridge_and_a_ripple_in_each_input_are_both_found():
    x = np.random.default_rng(1).uniform(-1, 1, (1130, 12))
    y = x @ np.linalg.qr(np.random.default_rng(2).normal(size=(12, 3)))[0]
    ripple = 0.1 * (x**2).sum(axis=1)
    f = np.sin(2 * y[:, 0]) + y[:, 1] * y[:, 2] + ripple
    model = dr.fit(dr.Samples(x[:130], f[:130], inputs=BOX), profile="gp")
    assert rms(model.predict(x[130:]) - f[130:]) < 0.3 * ripple.std()
