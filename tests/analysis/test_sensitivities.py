import numpy as np
import pytest

import distridge as dr


def ishigami(x):
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


@pytest.mark.parametrize(("declare", "tolerance"), [(None, 0.003), ((), 0.02), (("x1",), 0.02)])
def test_ishigami_has_its_known_sobol_indices(fitted, declare, tolerance):
    found = fitted(ishigami, dr.Uniform(-np.pi, np.pi), 3, 10, count=3, rows=3000, declare=declare).sensitivities()
    assert found.first_order == pytest.approx([0.3139, 0.4424, 0], abs=tolerance)
    assert found.total == pytest.approx([0.5576, 0.4424, 0.2437], abs=tolerance)
    assert bool(found.notes) == (declare is not None)


def test_derivative_measures_and_activity_scores_of_a_gaussian_quadratic(fitted):
    # In normalised inputs f = 3·z₁ + z₂², so C = diag(9, 4, 0).
    inputs = {"a": dr.Normal(10, 1e-3), "b": dr.LogNormal(0, 2), "idle": dr.Normal()}
    model = fitted(lambda x: 3e3 * (x[:, 0] - 10) + np.log(x[:, 1]) ** 2 / 4, inputs, 2, 2)
    found = model.sensitivities(dim=1)
    assert found.names == ("a", "b", "idle")
    assert found.derivative == pytest.approx([9, 4, 0], abs=0.01)
    assert found.activity == pytest.approx([9, 0, 0], abs=0.01)
    assert found.total == pytest.approx([9 / 11, 2 / 11, 0], abs=2e-3)
    assert found.to_xarray().total.sel(input="b") == found.total[1]
    with pytest.raises(dr.DistridgeError, match="at most"):
        model.sensitivities(dim=3)


def test_a_constant_input_has_no_effect():
    x = np.c_[np.random.default_rng(0).uniform(size=(500, 2)), np.ones(500)]
    found = dr.fit(dr.Samples(x, x @ [1, 2, 3]), dim=1, degree=1, gradient_weight=0, smoothing=0).sensitivities()
    variances = x.var(axis=0) * [1, 4, 9]
    assert found.first_order == pytest.approx(variances / variances.sum(), abs=1e-3)


def test_small_inputs_among_thousands_get_their_share(wide):
    models, direction = wide
    found, share = models["f"].sensitivities(), direction**2 / 3
    variance = 1 / 3 + (2 / 9 - 2 / 15 * np.sum(direction**4)) / 4
    first_order = share + direction**4 / 45
    assert found.first_order == pytest.approx(first_order / variance, rel=0.02)
    assert found.total == pytest.approx((first_order + share * (1 / 3 - share)) / variance, rel=0.02)
    assert "4,975 more" in repr(found)


def test_activity_scores_of_the_solar_cell_follow_the_published_eigenvector(solar):
    subspace = dr.active_subspace(solar, bootstrap=0)
    published = np.array([0.7674, -0.4228, 0.4730, -0.0906, 0.0207])
    assert subspace.activity_scores(1) / subspace.eigenvalues[0] == pytest.approx(published**2, abs=5e-3)
    assert subspace.activity_scores(5) == pytest.approx(np.mean(np.asarray(solar.grad) ** 2, axis=0))
