import numpy as np
import pytest
from ridges import PLAIN, angle, changed, only, oscillating, oscillating_on_grid, planted, rms

import distridge as dr


@pytest.mark.parametrize("gradients", [True, False])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_noisy_ridge_gets_its_true_dimension(dim, gradients):
    samples, truth = planted(3600, dim=dim, noise=0.05, gradients=gradients)
    model, new = dr.fit(changed(samples, slice(600)), profile="polynomial"), changed(samples, slice(600, None))
    assert (model.dim, model.degree) == (dim, 3)
    assert angle(model.directions, truth) < 0.05
    assert model.report.validation_rmse == pytest.approx(rms(model.predict(new.x) - new.f), rel=0.15)
    low, high = model.predict_interval(new.x)
    assert 0.92 < np.mean((low < new.f) & (new.f < high)) < 0.98
    (chosen,) = (candidate for candidate in model.report.candidates if candidate.chosen)
    assert (chosen.dim, chosen.degree) == (dim, 3)


@pytest.mark.parametrize("gradients", [True, False])
def test_the_default_fit_is_exact_on_an_exact_ridge(gradients):
    samples, _ = planted(300, gradients=gradients)
    model = dr.fit(changed(samples, slice(200)))
    assert (model.dim, model.degree) == (2, 3)
    assert rms(model.predict(samples.x) - samples.f) < 1e-8


def test_gradients_allow_fewer_runs_than_inputs():
    samples, _ = planted(220, inputs=60)
    assert rms(dr.fit(changed(samples, slice(20))).predict(samples.x) - samples.f) < 1e-6


@pytest.mark.parametrize(
    "samples", [oscillating_on_grid(), oscillating(np.random.default_rng(0).normal(size=(300, 2)))]
)
def test_the_default_fit_is_not_misled_by_oscillation(samples):
    assert angle(dr.fit(samples, dim=1).directions, [1, 0]) < 0.05


@pytest.mark.slow
def test_slightly_wrong_gradients_do_not_spoil_the_fit(solar):
    runs = changed(solar, slice(200), grad=solar.grad[:200] * [1.02, 1, 1, 1, 1])
    errors = [rms(dr.fit(s, profile="polynomial").predict(solar.x) - solar.f) for s in (runs, changed(runs, grad=None))]
    assert errors[0] < 1.3 * errors[1]


@pytest.mark.parametrize("profile", ["polynomial", "gp"])
def test_fifty_runs_of_drag(naca, profile):
    drag = only(naca, "Drag")
    model = dr.fit(changed(drag, slice(50)), profile=profile)
    # The best peer method reaches 0.22 with its settings tuned on the test rows.
    assert rms(model.predict(drag.x[50:]) - drag.f[50:]) < 0.2 * drag.f.std()


def test_noise_is_called_noise_even_when_rows_repeat():
    generator = np.random.default_rng(0)
    x, f = generator.normal(size=(40, 3)), generator.normal(size=40)
    model = dr.fit(dr.Samples(np.tile(x, (4, 1)), np.tile(f, 4)))
    assert model.report.validation_rmse > 0.8 * f.std()
    assert "No low-dimensional ridge fits" in str(model)


def test_a_function_of_all_directions_is_called_so():
    x = np.random.default_rng(0).normal(size=(200, 8))
    assert "No low-dimensional ridge fits" in str(dr.fit(dr.Samples(x, (x**2).sum(axis=1), 2 * x)))


def test_given_settings_are_validated_only_on_request():
    samples, _ = planted(noise=0.1)
    model = dr.fit(samples, dim=2, degree=3, **PLAIN)
    with pytest.raises(dr.DistridgeError, match="validate=True"):
        model.predict_interval(samples.x)
    validated = dr.fit(samples, dim=2, degree=3, validate=True, **PLAIN)
    assert validated.report.validation_rmse == pytest.approx(0.1, rel=0.15)
    np.testing.assert_allclose(validated.directions, model.directions)


def test_process_deviations_grow_away_from_the_runs():
    samples, _ = planted(1040, 5)
    model, new = dr.fit(changed(samples, slice(40)), profile="gp"), changed(samples, slice(40, None))
    assert (model.dim, model.degree) == (2, None)
    assert rms(model.predict(new.x) - new.f) < 0.02 * samples.f.std()
    assert np.median(model.predict_std(3 * new.x)) > 10 * np.median(model.predict_std(new.x))


def test_shared_directions_serve_every_output():
    x = np.random.default_rng(0).uniform(-1, 1, (100, 6))
    f, grad = np.column_stack([x[:, 0] ** 2, 1e6 * x[:, 1] ** 3]), np.zeros((100, 2, 6))
    grad[:, 0, 0], grad[:, 1, 1] = 2 * x[:, 0], 3e6 * x[:, 1] ** 2
    f[:10, 1] = np.nan
    samples = dr.Samples(x, f, grad, outputs=["a", "b"])
    assert [model.dim for model in dr.fit(samples).values()] == [1, 1]
    models = dr.fit(samples, shared=True)
    assert angle(models["a"].directions, np.eye(6, 2)) < 1e-8
    np.testing.assert_allclose(np.abs(models["a"].transform(x)), np.abs(models["b"].transform(x)), atol=1e-8)
    np.testing.assert_allclose(models.predict(x[10:]), f[10:], rtol=1e-6, atol=1e-4)


def test_a_polynomial_that_strays_is_held_beyond_the_runs():
    x = np.random.default_rng(0).normal(size=(3060, 6))
    y = x.sum(axis=1)
    samples = dr.Samples(x, np.tanh(y), np.outer(np.cosh(y) ** -2, np.ones(6)), inputs=dr.Normal())
    model = dr.fit(changed(samples, slice(60)), profile="polynomial")
    assert rms(model.predict(x) - samples.f) < 0.2
    assert rms(model.predict(x[:60]) - samples.f[:60]) == pytest.approx(model.report.rmse)
    assert "held constant" in str(model)
    followed = dr.fit(changed(samples, slice(60)), degree=model.degree)
    assert np.abs(model.predict(2 * x)).max() < 1.5 < 10 < np.abs(followed.predict(2 * x)).max()


@pytest.mark.parametrize("gradients", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_skewed_inputs_give_tame_predictions_and_wider_intervals_in_their_tail(seed, gradients):
    x = np.random.default_rng(seed).lognormal(size=(4000, 5))
    a, b = np.array([[0.8, 0.5, -0.3, 0.1, 0], [0, 0.4, 0.6, -0.5, 0.4]])
    samples = dr.Samples(x, np.sin(x @ a) + x @ b / 3, np.outer(np.cos(x @ a), a) + b / 3 if gradients else None)
    model = dr.fit(changed(samples, slice(80)), profile="polynomial")
    assert rms(model.predict(x) - samples.f) < 1.1 * samples.f.std()  # Unfaded, up to 10⁷ times.
    low, high = model.predict_interval(x)
    assert np.mean((low <= samples.f) & (samples.f <= high)) > 0.88
    assert model.predict_std(20 * x[0]) > 0.3 * samples.f.std()
    assert "LogNormal" in str(model)


def test_a_polynomial_that_the_runs_determine_is_followed_far_beyond_them():
    x = np.random.default_rng(0).uniform(-1, 1, (100, 4))
    model = dr.fit(dr.Samples(x, x.sum(axis=1) ** 3))
    np.testing.assert_allclose(model.predict(10 * x), 1000 * x.sum(axis=1) ** 3, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("rows", [150, 40_000])
def test_a_fading_model_has_the_right_gradient_and_is_saved(rows, tmp_path):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, 3))
    weight = generator.uniform(0.1, 3, rows)
    samples = dr.Samples(x, 5 + 3 * np.hypot(1, x[:, :2] @ [1, 0.5]) * np.tanh(x[:, 2]), weight=weight)
    model, points = dr.fit(samples, profile="polynomial"), x[:60] * np.linspace(1, 8, 60)[:, None]
    assert np.sqrt(np.average((model.predict(x) - samples.f) ** 2, weights=weight)) == pytest.approx(
        model.report.rmse, rel=1e-2
    )
    assert np.abs(model.predict(points)).max() < 200
    differences = [(model.predict(points + h) - model.predict(points - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(model.gradient(points), np.transpose(differences), atol=1e-4)
    model.save(tmp_path / "model.zarr")
    loaded = dr.load(tmp_path / "model.zarr")
    for call in ("predict", "gradient", "predict_std"):
        np.testing.assert_allclose([getattr(loaded, call)(row) for row in points], getattr(model, call)(points), 1e-6)
