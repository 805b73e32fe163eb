"""The draws against closed forms and brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import distridge as dr
from distridge.analysis.calibration import tempering
from distridge.analysis.calibration.diagnostics import convergence
from distridge.analysis.calibration.prior import Prior
from distridge.numerics.space import InputSpace

MIXED = dr.Inputs(
    {
        "a": dr.Uniform(0, 1),
        "k": dr.LogUniform(0.1, 10),
        "n": dr.Integer(1, 5),
        "c": dr.Categorical(["p", "q", "r"]),
        "g": dr.Fixed(9.8),
        "b": dr.Normal(1, 2),
        **{share: dr.Uniform(0, 1) for share in "uvw"},
    },
    correlation={("a", "b"): 0.7, ("n", "b"): -0.3},
    shares=[tuple("uvw")],
)


def mixed(x):
    return x[:, 0] + 0.3 * np.log(x[:, 1]) + 0.5 * x[:, 2] + np.array([0, 1.5, -1])[x[:, 3].astype(int)] + 2 * x[:, 6]


@pytest.fixture(scope="module")
def mixed_model():
    x = InputSpace.of(MIXED).quantile(np.random.default_rng(0).random((100, 9)))
    return dr.fit(dr.Samples(x, mixed(x), inputs=MIXED), profile="polynomial")


def ridge(profile, degree, inputs, law):
    generator = np.random.default_rng(inputs)
    direction = generator.normal(size=inputs)
    direction /= np.linalg.norm(direction)
    x = generator.uniform(-1, 1, (2 * inputs + 60, inputs)) * (3 if law.kind == "normal" else 1)
    runs = dr.Samples(x, profile(x @ direction), inputs=law)
    return dr.fit(runs, degree=degree, start=direction[:, None], smoothing=0), direction


@settings(max_examples=3)
@given(st.floats(-8, -2), st.floats(-6, 1))
def test_a_linear_gaussian_problem_has_its_closed_form(linear, assert_gaussian, observed, log_noise):
    models, matrices, exact = linear
    posterior = dr.calibrate(models["sum"], observed=observed, noise=10**log_noise, draws=400)
    assert posterior.samples.shape == (4, 400, 3)
    assert_gaussian(posterior, *exact(matrices["sum"][:, None], [observed], 10**log_noise))


def test_the_informed_direction_is_the_measured_combination(linear):
    posterior = dr.calibrate(linear[0]["sum"], observed=-4, noise=0.1, draws=300)
    np.testing.assert_allclose(posterior.directions, np.array([[2], [1], [0]]) / 5**0.5, atol=1e-8)
    assert posterior.information == pytest.approx([(4 + 4 * 0.6 + 4 * 0.25) / 0.1**2])
    assert posterior.ranking[-1] == 2


def test_outputs_and_repeats_each_have_their_noise(linear, assert_gaussian):
    models, matrices, exact = linear
    observed, noise = {"gap": -2.5, "sum": [-4.0, np.nan, -4.5]}, {"sum": [0.2, 1, 0.6], "gap": 0.3}
    matrix = np.column_stack([matrices[name] for name in ("gap", "sum", "sum")])
    expected = exact(matrix, [-2.5, -4, -4.5], np.array([0.3, 0.2, 0.6]))
    assert_gaussian(dr.calibrate(models, observed=observed, noise=noise), *expected)


def test_repeated_curves_with_gaps_have_their_closed_form(linear, assert_gaussian):
    models, matrices, exact = linear
    noise = np.linspace(0.05, 0.5, 12)
    curves = [2, -2.8, 1] @ matrices["curve"] + noise * np.random.default_rng(1).normal(size=(2, 12))
    curves[0, 3:9] = curves[:, 0] = np.nan
    seen = np.isfinite(curves).ravel()
    expected = exact(np.tile(matrices["curve"], 2)[:, seen], curves.ravel()[seen], np.tile(noise, 2)[seen])
    assert_gaussian(dr.calibrate(models["curve"], observed=curves, noise=noise), *expected)


@pytest.mark.parametrize("validate", [True, False])
def test_the_surrogates_error_widens_the_posterior(validate):
    x, hidden = np.random.default_rng(0).normal(size=(2, 1000, 1))
    runs = dr.Samples(x, (x + 0.3 * hidden)[:, 0], inputs=dr.Normal())
    posterior = dr.calibrate(dr.fit(runs, dim=1, degree=1, validate=validate), observed=0.5, noise=0.003)
    assert posterior.x.std() == pytest.approx(0.3 / 1.09**0.5, rel=0.1)
    assert posterior.error_over_noise == pytest.approx(100, rel=0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:f. No low-dimensional ridge")
def test_an_error_in_proportion_to_the_output_is_skewed():
    x, hidden = np.random.default_rng(0).normal(size=(2, 1000, 1))
    runs = dr.Samples(x, np.exp(x + 0.4 * hidden)[:, 0], inputs=dr.Normal())
    model = dr.fit(runs, dim=1, degree=1, log_output=True, validate=True)
    found = np.quantile(dr.calibrate(model, observed=np.exp(-1), noise=1e-3).x, [0.025, 0.5, 0.975])
    np.testing.assert_allclose(found, stats.norm(-1 / 1.16, 0.4 / 1.16**0.5).ppf([0.025, 0.5, 0.975]), atol=0.13)


@pytest.mark.slow
@pytest.mark.parametrize("as_curve", [True, False])
def test_an_error_that_points_share_does_not_average_out(as_curve):
    x, hidden = np.random.default_rng(0).normal(size=(2, 500, 1))
    values = (x + 0.3 * hidden) * np.linspace(1, 2, 8)
    model = dr.fit(
        dr.Samples(x, {"y": values} if as_curve else values, inputs=dr.Normal()), dim=1, degree=1, validate=True
    )
    posterior = dr.calibrate(model, observed=0.5 * np.linspace(1, 2, 8), noise=0.01)
    assert posterior.x.std() == pytest.approx(0.3 / 1.09**0.5, rel=0.15)


@pytest.mark.slow
def test_what_the_basis_lacks_is_an_error_along_the_curve():
    t, x = np.linspace(0, 1, 200), np.random.default_rng(0).normal(size=(240, 3))
    curves = x * [1, 0.5, 0.05] @ np.cos(np.pi * np.outer([0, 1, 2], t))
    model = dr.fit(dr.Samples(x[:200], {"y": curves[:200]}, inputs=dr.Normal()), dim=1, degree=1, terms=2)
    misses = []
    for truth, curve in zip(x[200:204], curves[200:], strict=False):
        posterior = dr.calibrate(model, observed=np.where(t < 0.5, curve, np.nan), noise=1e-3, draws=250)
        misses.append((posterior.x[:, 1].mean() - truth[1]) / posterior.x[:, 1].std())
    assert np.abs(misses).max() < 5


@pytest.mark.parametrize(
    ("inputs", "law", "deviation"),
    [
        (3, dr.Normal(), 1),
        pytest.param(300, dr.Normal(), 1, marks=pytest.mark.slow),
        pytest.param(300, dr.Uniform(-1, 1), 3**-0.5, marks=pytest.mark.slow),
    ],
)
def test_two_sharp_peaks_get_their_weights(inputs, law, deviation):
    model, direction = ridge(lambda t: (t - 0.3) ** 2, 2, inputs, law)
    posterior = dr.calibrate(model, observed=0.64, noise=1e-4)
    upper, lower = stats.norm.pdf([1.1, -0.5], 0, deviation)
    along = posterior.x @ direction
    assert np.mean(along > 0.3) == pytest.approx(upper / (upper + lower), abs=0.025)
    assert np.std((along - 0.3) ** 2) == pytest.approx(1e-4, rel=0.06)
    assert posterior.status == "converged"
    assert abs(posterior.directions[:, 0] @ direction) == pytest.approx(1)


@pytest.mark.slow
def test_narrow_peaks_of_little_weight_survive():
    roots = np.array([-1.6, -0.7, 0.1, 0.6, 1.9])
    profile = np.polynomial.Polynomial.fromroots(roots)
    model, direction = ridge(profile, 5, 20, dr.Normal())
    along = dr.calibrate(model, observed=0, noise=1e-5, draws=3000).x @ direction
    weights = stats.norm.pdf(roots) / np.abs(profile.deriv()(roots))
    found = np.bincount(np.abs(along[:, None] - roots).argmin(axis=1)) / len(along)
    np.testing.assert_allclose(found, weights / weights.sum(), rtol=0.03, atol=0.004)


@pytest.mark.slow
def test_a_thin_ellipsoid_is_weighted_by_its_thickness():
    generator, axes = np.random.default_rng(0), np.array([4, 1, 0.3, 1, 2])
    x = generator.normal(size=(400_000, 5))
    values = (x - 0.3) ** 2 @ axes
    runs = dr.Samples(x[:200], values[:200], inputs=dr.Normal())
    posterior = dr.calibrate(
        dr.fit(runs, dim=5, degree=2, refine=False, smoothing=0), observed=5, noise=1e-5, draws=3000
    )
    near = x[np.abs(values - 5) < 0.15]
    np.testing.assert_allclose(posterior.x.mean(axis=0), near.mean(axis=0), atol=0.06)
    np.testing.assert_allclose(posterior.x.std(axis=0), near.std(axis=0), rtol=0.04)


@pytest.mark.slow
def test_every_kind_of_input_matches_brute_force(mixed_model):
    x = InputSpace.of(MIXED).quantile(np.random.default_rng(1).random((400_000, 9)))
    near = x[np.abs(mixed(x) - 5) < 0.05]
    posterior = dr.calibrate(mixed_model, observed=5, noise=1e-3, draws=2000)
    assert max(stats.ks_2samp(*pair).statistic for pair in zip(posterior.x.T, near.T, strict=True)) < 0.04
    mixed_model.inputs.check_levels(posterior.x)
    mixed_model.inputs.check_shares(posterior.x)
    assert "g" not in posterior.to_xarray()
    assert posterior.to_dict()["inputs"]["c"]["probabilities"]["q"] == pytest.approx(np.mean(near[:, 3] == 1), abs=0.03)


@pytest.mark.parametrize("changes", [None, {"k": dr.Uniform(1, 2), "c": "q"}])
def test_the_priors_gradients_match_differences(changes):
    prior, generator = Prior.of(InputSpace.of(MIXED), None, changes), np.random.default_rng(0)
    scores, steps = generator.normal(size=(3, 9)), 1e-7 * np.eye(9)
    differences = [(prior.normalized(scores + step) - prior.normalized(scores - step)) / 2e-7 for step in steps]
    np.testing.assert_allclose(prior.pullback(scores, np.eye(9)[None]), np.stack(differences, axis=-1), atol=1e-5)


@pytest.mark.slow
def test_a_prior_replaces_distributions_and_fixes_inputs(linear, assert_gaussian):
    known = dr.calibrate(linear[0]["gap"], observed=-2, noise=1e-4, prior={"c": -0.5}, draws=300)
    assert known.mean()["b"] == pytest.approx(-2.5, abs=1e-4)
    assert set(known.x[:, 2]) == {-0.5}
    prior = dr.Inputs({"a": dr.Normal(0, 1), "b": dr.Normal(-2, 0.5)})
    posterior = dr.calibrate(linear[0]["sum"], observed=-3, noise=2**0.5, prior=prior)
    covariance = np.array([[0.75, -0.125, 0], [-0.125, 0.1875, 0], [0, 0, 1]])
    assert_gaussian(posterior, [0.25, -1.875, 0], covariance)


@pytest.mark.slow
def test_undeclared_inputs_keep_the_range_levels_and_correlation_of_the_runs():
    generator = np.random.default_rng(0)
    first, other = generator.normal(size=(2, 400))
    x = np.column_stack([10 + first, first + 0.5 * other, generator.integers(1, 4, 400), generator.random(400)])
    posterior = dr.calibrate(dr.fit(dr.Samples(x, x[:, 0]), dim=1, degree=1), observed=11, noise=0.01)
    assert posterior.mean()["x2"] == pytest.approx(1, abs=0.15)
    assert set(posterior.x[:, 2]) == {1, 2, 3}
    assert stats.kstest(posterior.x[:, 3], "uniform").statistic < 0.08
    assert "taken from the runs" in posterior.notes[0]


@pytest.mark.slow
def test_outputs_of_different_runs_share_their_undeclared_inputs():
    x = np.linspace(0, 10, 80)[:, None]
    runs = dr.Samples(x, {"all": x[:, 0], "some": np.where(x[:, 0] > 5, 2 * x[:, 0], np.nan)})
    models = dr.fit(runs, dim=1, degree=1)
    posterior = dr.calibrate(models, observed={"all": 7, "some": 14}, noise={"all": 1, "some": 0.01}, draws=300)
    assert posterior.mean()["x1"] == pytest.approx(7, abs=0.01)


@pytest.mark.parametrize(
    ("observed", "status", "words"),
    [
        ({"sum": 20}, "outside", "deviations out in the prior"),
        ({"curve": np.cos(20 * np.linspace(0, 1, 12)) - 3 * np.linspace(0, 1, 12)}, "outside", "shape of curve"),
        ({"sum": [-4, -5, -6]}, "scattered", "scatter by 10 times"),
    ],
)
def test_a_measurement_that_does_not_fit_is_named(linear, observed, status, words):
    with pytest.warns(dr.UnreliableModelWarning, match=dr.CalibrationStatus(status).advice[:30]):
        posterior = dr.calibrate(linear[0], observed=observed, noise=0.1, draws=300)
    assert posterior.status == status
    assert words in repr(posterior)


@pytest.mark.slow
def test_a_value_beyond_bounded_inputs_is_outside():
    model, _ = ridge(lambda t: t, 1, 1, dr.Uniform(-1, 1))
    assert dr.calibrate(model, observed=1.1, noise=0.1, draws=400).status == "converged"
    with pytest.warns(dr.UnreliableModelWarning, match="outside what the model can give"):
        assert "miss the measurement by 10" in dr.calibrate(model, observed=2, noise=0.1, draws=300).notes[0]


def test_walkers_that_do_not_move_are_unconverged(linear, monkeypatch):
    monkeypatch.setattr(tempering.Mixer, "mix", lambda *arguments: True)
    with pytest.warns(dr.UnreliableModelWarning, match="Raise draws"):
        assert dr.calibrate(linear[0]["sum"], observed=-4, noise=0.1).status == "unconverged"


def test_the_diagnostics_know_an_autoregression_and_a_stray_chain():
    draws = np.random.default_rng(0).normal(size=(4, 4000, 3))
    for step in range(1, 4000):
        draws[:, step, 0] += 0.8 * draws[:, step - 1, 0]
    draws[0, :, 1] += 1
    draws[0, :, 2] *= 3
    r_hat, ess = convergence(draws)
    assert ess[0] == pytest.approx(16000 * 0.2 / 1.8, rel=0.15)
    assert r_hat[0] < 1.01 < 1.05 < r_hat[1:].min()


def test_a_seed_fixes_the_draws(linear):
    first, same, other = (dr.calibrate(linear[0]["sum"], observed=-4, noise=1, draws=301, seed=s) for s in (1, 1, 2))
    np.testing.assert_array_equal(first.samples, same.samples)
    assert first.samples.shape == (4, 301, 3)
    assert not np.isin(first.samples, other.samples).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"noise": 0}, "must be finite and above 0, got 0"),
        ({"noise": {"gap": 1}}, "Add the standard deviation of 'sum'"),
        ({"noise": [1, 2]}, "broadcast to the shape"),
        ({"observed": {"sum": np.nan}}, "must have a finite value"),
        ({"observed": {"sum": "high"}}, "must hold real numbers"),
        ({"observed": {"mass": 1}}, "names \\['mass'\\]"),
        ({"observed": {}}, "is empty"),
        ({"observed": 1.0}, "must map the names of outputs"),
        ({"observed": {"curve": [1, 2]}}, "Put NaN at the points"),
        ({"prior": {"d": 1}}, "prior names 'd'"),
        ({"prior": {"a": 1}}, "tied to others"),
        ({"prior": {"c": "red"}}, "must keep to what it can take"),
        ({"chains": 1}, "at least 2"),
        ({"draws": 10**9}, "must be at most"),
        ({"budget": 10}, "go with a simulator"),
        ({"simulator": abs}, "needs the path of a store"),
        ({"model": "model.zarr"}, "what fit or load returns"),
    ],
)
def test_bad_arguments_are_named(linear, arguments, message):
    with pytest.raises(dr.DistridgeError, match=message):
        dr.calibrate(**{"model": linear[0], "observed": {"sum": -4}, "noise": 1} | arguments)
