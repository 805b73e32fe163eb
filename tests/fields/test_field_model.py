"""Fitting a curve or a field, and what its model answers."""

import dask.array
import numpy as np
import pytest
from curves import INPUTS, QUICK, T, height, points, runs, slopes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import distridge as dr
from distridge.models.search import SearchLearner

NEW = points(300, 1)
ALONE, VARIANCE = np.array([T**2 / 3, 4 * T**4 / 3, 0 * T]).T, T**2 / 3 + 4 * T**4 / 3 + T**6 / 9


def wave(x, noise=0.0):
    t = np.linspace(0, 1, 40)
    values = (1 + 0.3 * x[:, 2:3]) * np.cos(8 * np.exp(0.2 * x[:, :1] - 0.15 * x[:, 1:2]) * t)
    return values + noise * np.random.default_rng(len(x)).normal(size=values.shape)


def error_and_cover(model, x, values):
    (low, high), seen = model.predict_interval(x), np.isfinite(values)
    return np.sqrt(np.mean((model.predict(x) - values)[seen] ** 2)), np.mean(((low <= values) & (values <= high))[seen])


def test_an_exact_curve_gets_its_rank_its_values_and_its_gradient(model):
    assert (model.terms, model.shape, model.unit, model.report.passes) == (3, (21,), "m", 3)
    np.testing.assert_allclose(model.predict(NEW), height(NEW), atol=1e-6)
    np.testing.assert_allclose(model.gradient(NEW), slopes(NEW), atol=1e-5)
    assert (model.predict(NEW)[:, 0] == 5).all()
    assert not model.predict_std(NEW)[:, 0].any()


def test_one_row_named_inputs_and_lazy_rows_keep_the_shape(model):
    np.testing.assert_allclose(model.predict(dict(zip(INPUTS, NEW[0], strict=True))), height(NEW)[0], atol=1e-6)
    assert model.gradient(NEW[0]).shape == (21, 3)
    assert model.predict(NEW[:0]).shape == (0, 21)
    lazy = model.predict_interval(dask.array.from_array(NEW, chunks=(100, 3)))[1]
    np.testing.assert_allclose(lazy.compute(), model.predict_interval(NEW)[1])


def test_moments_and_quantiles_match_their_closed_forms(model):
    found = model.distribution()
    np.testing.assert_allclose(found.mean(), 5, atol=1e-3)
    np.testing.assert_allclose(found.std(), np.sqrt(VARIANCE), atol=1e-3)
    direct = height(points(200_000, 2))
    np.testing.assert_allclose(found.quantile([0.1, 0.9]), np.quantile(direct, [0.1, 0.9], axis=0), atol=0.015)
    np.testing.assert_allclose(found.exceedance(5.5), np.mean(direct > 5.5, axis=0), atol=0.005)
    for (low, high), truth in [(found.mean_interval(), 5), (found.std_interval(), np.sqrt(VARIANCE))]:
        assert ((low <= truth) & (truth <= high) & (high - low < 0.1)).all()
    low, high = found.exceedance_interval(5.5)
    assert ((low <= found.exceedance(5.5)) & (found.exceedance(5.5) <= high) & (high - low < 0.03)).all()
    with pytest.raises(dr.DistridgeError, match="Raise samples"):
        found.quantile(1e-7)


def test_far_tails_that_lie_apart_are_each_measured():
    x, angle = np.random.default_rng(0).normal(size=(40, 2)), np.linspace(0, 6, 12)
    ring = dr.Samples(x, {"ring": x @ [np.cos(angle), np.sin(angle)]}, inputs=dr.Normal())
    found, threshold = dr.fit(ring, dim=1, degree=1, smoothing=0).distribution(), np.linspace(3.5, 5.9, 12)
    truth = stats.norm.sf(threshold)
    assert np.abs(np.log(found.exceedance(threshold) / truth)).max() < np.log(2.5)
    assert np.abs(np.log((1 - found.exceedance(-threshold)) / truth)).max() < np.log(2.5)
    low, high = found.exceedance_interval(threshold)
    assert ((truth / 20 < low) & (low < truth) & (truth < high) & (high < 20 * truth)).all()


def test_a_corner_is_found_beside_points_that_cannot_reach_the_threshold(model):
    # At the end, 9 − height is about 2(1 − a) + 3(1 − b).
    chance = model.exceedance(8.999)
    assert not chance[:-1].any()
    assert chance[-1] == pytest.approx(0.001**2 / 48, rel=0.5)


def test_indices_along_the_curve_and_overall_match_their_closed_forms(model):
    found, total = model.sensitivities(second_order=True), ALONE + np.outer(T**6 / 9, [1, 1, 0])
    np.testing.assert_allclose(found.along.first_order[1:], ALONE[1:] / VARIANCE[1:, None], atol=0.01)
    np.testing.assert_allclose(found.along.total[1:], total[1:] / VARIANCE[1:, None], atol=0.01)
    np.testing.assert_allclose(found.along.second_order["a", "b"][1:], T[1:] ** 6 / 9 / VARIANCE[1:], atol=0.01)
    np.testing.assert_allclose(found.total, total.sum(axis=0) / VARIANCE.sum(), atol=0.01)
    assert not found.along.total[0].any()
    assert found.to_xarray().total_along.dims == ("time", "input")


def test_correlated_inputs_and_a_category_get_shapley_effects():
    inputs = dr.Inputs(
        {"a": dr.Normal(0, 1), "b": dr.Normal(0, 1), "kind": dr.Categorical(["p", "q", "r"])},
        correlation={("a", "b"): 0.8},
    )
    x = inputs_of(inputs, 60)
    values = x[:, :1] * (1 - T) + np.array([0, 3, 0])[x[:, 2:].astype(int)] * T
    model = dr.fit(runs(x, values, inputs=inputs), profile="gp", search="quick")
    np.testing.assert_allclose(model.predict({"a": 1.0, "b": 0.5, "kind": "q"}), 1 + 2 * T, atol=0.02)
    effects = model.sensitivities(samples=1024).along.shapley
    np.testing.assert_allclose(effects[[0, -1]], [[1 - 0.32, 0.32, 0], [0, 0, 1]], atol=0.04)


def inputs_of(inputs, count):
    return dr.Samples(np.zeros((1, 3)), np.zeros(1), inputs=inputs).inputs.quantile((points(count) + 1) / 2)


def test_the_shared_subspace_is_that_of_the_mean_matrix(samples, model):
    grad = slopes(samples.x)
    values = np.linalg.eigvalsh(np.einsum("npi,npj->ij", grad, grad) / grad[..., 0].size)[::-1]
    np.testing.assert_allclose(model.subspace.eigenvalues[:2], values[:2], rtol=1e-4)
    assert model.transform(NEW).shape == (300, model.dim)
    assert model.subspace.eigenvectors[1, 0] > 0.8
    from_model = dr.active_subspace(runs(samples.x, height(samples.x), np.nan * grad))
    np.testing.assert_allclose(from_model.eigenvalues[:2], values[:2], rtol=1e-4)
    spoilt = grad.copy()
    spoilt[:, 0] = np.nan
    for source, scale in [
        (runs(samples.x, height(samples.x), grad), 1),
        (runs(samples.x, height(samples.x), spoilt), 21 / 20),
    ]:
        found = dr.active_subspace(source)
        np.testing.assert_allclose(found.eigenvalues, scale * values, atol=1e-12)
        assert (found.method, found.rows_used) == ("gradients", 60)
        assert found.eigenvalue_intervals[0, 0] < 0.99 * found.eigenvalues[0]


def test_gradients_serve_the_coefficients_and_are_checked():
    x = points(14)
    model = dr.fit(runs(x[:6], height(x[:6]), slopes(x[:6])), dim=3, degree=2, gradient_weight=1, smoothing=0, terms=3)
    np.testing.assert_allclose(model.predict(NEW), height(NEW), atol=1e-6)
    spoilt = slopes(x) * np.where(np.arange(14) == 4, 1e9, 1)[:, None, None]
    model = dr.fit(runs(x, height(x), spoilt), dim=3, degree=2, gradient_weight=1, smoothing=0, keep_outliers=False)
    assert model.report.gradients_set_aside == (4,)
    np.testing.assert_allclose(model.predict(NEW), height(NEW), atol=1e-6)
    with pytest.raises(dr.DistridgeError, match="sign"):
        dr.fit(runs(x, height(x), -slopes(x)), profile="polynomial")


def test_the_error_and_the_bands_include_a_truncation_that_dominates(samples):
    model = dr.fit(samples, terms=1, **QUICK)
    error, cover = error_and_cover(model, NEW, height(NEW))
    assert error > 0.02
    assert model.report.validation_rmse == pytest.approx(error, rel=0.25)
    assert 0.9 < cover < 0.99
    np.testing.assert_allclose(
        model.pointwise_rmse, np.sqrt(np.mean((model.predict(NEW) - height(NEW)) ** 2, axis=0)), rtol=0.35, atol=1e-12
    )


def test_noise_ends_the_basis_and_widens_the_bands_with_gaps_or_without():
    x = points(80)
    noisy = height(x) + 0.05 * np.random.default_rng(0).normal(size=(80, 21))
    new = height(NEW) + 0.05 * np.random.default_rng(1).normal(size=(300, 21))
    for values in (noisy, np.where(np.random.default_rng(2).random(noisy.shape) < 0.2, np.nan, noisy)):
        model = dr.fit(runs(x, values), **QUICK)
        error, cover = error_and_cover(model, NEW, new)
        assert model.terms <= 4
        assert error < 0.06
        assert model.report.validation_rmse == pytest.approx(error, rel=0.15)
        assert 0.92 < cover < 0.985


def test_a_masked_field_keeps_its_shape_and_its_mask_and_shares_its_passes():
    x = points(40)
    field = height(x)[:, None, :] * np.linspace(1, 2, 30)[:, None]
    field[:, 0, :4] = np.nan
    samples = dr.Samples(
        x, {"mass": x[:, 0] * x[:, 1], "plate": field, "height": height(x)}, inputs=INPUTS, outputs={"mass": "kg"}
    )
    models = dr.fit(samples, **QUICK)
    np.testing.assert_allclose(models["plate"].predict(x), field, atol=1e-6)
    np.testing.assert_allclose(models.predict(x), np.asarray(samples.f), atol=1e-6)
    for result in (models["plate"].std(samples=256), models["plate"].sensitivities(samples=256).along.total[..., 0]):
        np.testing.assert_array_equal(np.isnan(result), np.isnan(field[0]))
    assert (models["mass"].unit, models["height"].report.passes) == ("kg", 4)


@given(st.integers(-12, 12), st.sampled_from([0.0, 9.5]))
@settings(max_examples=5)
def test_the_error_follows_the_unit_whatever_a_fixed_input_holds(power, fixed):
    x = points(30) * [1, 1, 0] + [0, 0, fixed]
    model = dr.fit(runs(x, 10.0**power * height(x), inputs=INPUTS | {"idle": dr.Fixed(fixed)}), **QUICK)
    assert (model.terms, model.report.validation_rmse < 1e-6 * 10.0**power) == (3, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_output": True}, "log_output=True is for outputs that are one number"),
        ({"shared": True}, "shared=True is for outputs that are one number"),
        ({"terms": 4}, "terms must be at most 3"),
        ({"terms": 0}, "terms must be a whole number"),
    ],
)
def test_settings_that_do_not_apply_are_refused(samples, options, message):
    with pytest.raises(dr.DistridgeError, match=message):
        dr.fit(samples, **options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distridge.UnreliableModelWarning")
def test_later_coefficients_gain_from_the_settings_of_earlier_ones():
    x = points(50, inputs=5)
    samples, new = runs(x, wave(x), inputs=dr.Uniform(-1, 1)), points(300, 1, 5)
    model = dr.fit(samples, profile="gp", search="quick", terms=6)
    last = (wave(x) - model.centre) @ model.basis[-1]
    cold = dr.fit(dr.Samples(x, last, inputs=dr.Uniform(-1, 1)), profile="gp", search="quick").predict(new)
    truth, continued = ((each - model.centre) @ model.basis[-1] for each in (wave(new), model.predict(new)))
    assert np.std(continued - truth) < 0.5 * np.std(cold - truth)


@pytest.mark.slow
def test_a_cluster_gives_the_same_model_of_a_store(client, tmp_path):
    x = points(50)
    runs(x, wave(x)).to_zarr(tmp_path / "runs")
    here, there = (dr.fit(tmp_path / "runs", terms=3, search="quick", scheduler=where) for where in (None, client))
    np.testing.assert_allclose(there.predict_interval(NEW), here.predict_interval(NEW), atol=1e-4)


@pytest.mark.slow
def test_the_battery_curves_are_predicted_within_their_bands(public_data):
    data = np.load(public_data / "battery_curves.npz")
    x, values = data["x"], data["voltage"]
    model = dr.fit(dr.Samples(x[:128], {"voltage": values[:128]}))
    error, cover = error_and_cover(model, x[128:], values[128:])
    assert error < 0.02 * np.sqrt(values.var(axis=0).mean())
    assert 0.9 <= cover <= 0.98
    assert 0.7 < model.report.validation_rmse / error < 1.5


def test_a_curve_that_is_a_ridge_needs_one_search(monkeypatch):
    searches, search = [], SearchLearner.prepared
    monkeypatch.setattr(SearchLearner, "prepared", lambda *given: searches.append(1) or search(*given))
    x = np.random.default_rng(0).uniform(-1, 1, (300, 6))
    decay = np.exp(-np.linspace(0, 1, 50) * (2 + x @ np.linspace(-0.3, 0.4, 6))[:, None])
    model = dr.fit(dr.Samples(x[:120], {"decay": decay[:120]}))
    assert (len(searches), model.terms > 2) == (1, True)
    np.testing.assert_allclose(model.predict(x[120:]), decay[120:], atol=1e-4)


def test_a_missing_derivative_does_not_discard_a_curves_others():
    x = points(120, inputs=4)
    grad = T[:, None] * (1 + x[:, None, :1]) * [1.0, 2, 3, 4]
    whole = dr.active_subspace(dr.Samples(x, grad={"y": grad}, inputs=dr.Uniform(-1, 1)), bootstrap=0)
    grad[np.arange(120), :, np.arange(120) % 4] = np.nan
    found = dr.active_subspace(dr.Samples(x, grad={"y": grad}, inputs=dr.Uniform(-1, 1)), bootstrap=10)
    np.testing.assert_allclose(found.eigenvalues, whole.eigenvalues, atol=0.005 * whole.trace)
    np.testing.assert_allclose(found.eigenvectors[:, 0], whole.eigenvectors[:, 0], atol=0.005)
