import numpy as np
import pytest
from scipy import stats

import distridge as dr

PLAIN = {"dim": 1, "degree": 1, "gradient_weight": 0, "smoothing": 0}


def test_a_sum_of_uniform_inputs_is_triangular(fitted):
    model, exact = fitted(lambda x: x.sum(axis=1), dr.Uniform(0, 1), 1, 1, count=2), stats.triang(0.5, 0, 2)
    assert (model.mean(), model.std()) == pytest.approx((exact.mean(), exact.std()), rel=1e-4)
    assert model.quantile([0.05, 0.5, 0.99]) == pytest.approx(exact.ppf([0.05, 0.5, 0.99]), abs=3e-3)
    assert model.exceedance([-1, 0.5, 1.8, 3]) == pytest.approx(exact.sf([-1, 0.5, 1.8, 3]), abs=5e-4)
    assert isinstance(model.quantile(0.5), float)
    assert isinstance(model.exceedance(1), float)


def test_every_kind_of_input_has_its_own_density(fitted):
    inputs = {
        "a": dr.LogUniform(1, np.e**2),
        "b": dr.LogNormal(1, 0.5),
        "c": stats.gamma(3, scale=2),
        "d": dr.Normal(5, 2),
    }
    model = fitted(lambda x: np.log(x[:, :2]).sum(axis=1) + x[:, 2:].sum(axis=1), inputs, 1, 1)
    assert model.mean() == pytest.approx(1 + 1 + 6 + 5, rel=1e-4)
    assert model.std() ** 2 == pytest.approx(1 / 3 + 0.25 + 12 + 4, rel=2e-3)


def test_the_declared_density_counts_and_not_where_the_runs_lay():
    x = np.random.default_rng(0).uniform(0, 0.2, (50, 2))
    assert dr.fit(dr.Samples(x, x.sum(axis=1), inputs=dr.Uniform(0, 1)), **PLAIN).mean(
        extrapolate=True
    ) == pytest.approx(1, rel=1e-4)


def test_undeclared_inputs_keep_the_correlation_and_weights_of_the_runs():
    generator = np.random.default_rng(0)
    x = np.c_[generator.exponential(size=(200, 1)) + generator.normal(0, 0.1, (200, 2)), np.full(200, 7.0)]
    f, weight = x.sum(axis=1), generator.integers(1, 4, 200)
    model, repeated = dr.fit(dr.Samples(x, f, weight=weight), **PLAIN), np.repeat(f, weight)
    assert (model.mean(), model.std()) == pytest.approx((repeated.mean(), repeated.std()))
    assert model.exceedance(9) == pytest.approx(np.mean(repeated > 9))
    assert model.quantile(0.9) == pytest.approx(np.quantile(repeated, 0.9, method="inverted_cdf"))


def test_thousands_of_inputs(wide):
    models, direction = wide
    fourth = 3 / 9 - 2 / 15 * np.sum(direction**4)
    assert models["f"].mean() == pytest.approx(1 / 6, rel=1e-3)
    assert models["f"].std() ** 2 == pytest.approx(1 / 3 + (fourth - 1 / 9) / 4, rel=2e-3)


def test_the_seed_decides_and_bad_arguments_are_refused(fitted):
    model = fitted(lambda x: x.sum(axis=1) ** 2, dr.Normal(), 1, 2, count=3)
    assert model.mean(samples=100) == model.mean(samples=100) != model.mean(samples=100, seed=1)
    with pytest.raises(dr.DistridgeError, match="between 0 and 1"):
        model.quantile(95)
    with pytest.raises(dr.DistridgeError, match="threshold"):
        model.exceedance(np.nan)
    with pytest.raises(dr.DistridgeError, match="at most"):
        model.mean(samples=10**12)
