import numpy as np
import pytest
from ridges import PLAIN, angle, changed, oscillating_on_grid, planted, rms

import distridge as dr


def test_published_solar_cell_eigenvector(solar):
    subspace = dr.active_subspace(solar)
    np.testing.assert_allclose(subspace.eigenvectors[:, 0], [0.7674, -0.4228, 0.4730, -0.0906, 0.0207], atol=5e-5)
    assert subspace.dim == 1
    low, high = np.moveaxis(subspace.eigenvector_intervals[:, 0], -1, 0)
    assert np.all((low < subspace.eigenvectors[:, 0]) & (subspace.eigenvectors[:, 0] < high) & (high - low < 0.02))


def test_published_quadrature_figure():
    subspace = dr.active_subspace(oscillating_on_grid())
    np.testing.assert_allclose(subspace.eigenvalues, [526.43, 25], atol=0.005)
    assert angle(subspace.eigenvectors[:, 0], [0, 1]) < 0.25


def test_published_scramjet_direction(public_data):
    table = np.loadtxt(public_data / "HyShotII30.txt", delimiter=",")[:50]
    subspace = dr.active_subspace(dr.Samples(table[:, :7], table[:, 7], inputs=dr.Uniform(-1, 1)))
    assert subspace.method == "linear"
    published = [0.6506, 0.5565, -0.0002, 0.3685, -0.3566, -0.0196, 0.0607]
    np.testing.assert_allclose(subspace.eigenvectors[:, 0], published, atol=5e-5)


def test_physical_gradients_follow_the_chain_rule():
    inputs = {"a": dr.Uniform(2, 10), "b": dr.LogUniform(1, np.e**4), "c": dr.Normal(0, 3), "d": dr.LogNormal(0, 0.5)}
    x = np.random.default_rng(0).uniform(2, 9, (50, 4))
    a, b, c, d = x.T
    grad = np.column_stack([np.ones(50), 1 / b, -np.ones(50), 1 / d])
    samples = dr.Samples(x, a + np.log(b) - c + np.log(d), grad, inputs=inputs)
    subspace, normalised = dr.active_subspace(samples), np.array([4, 2, -3, 0.5])
    np.testing.assert_allclose(subspace.eigenvectors[:, 0] * subspace.eigenvalues[0] ** 0.5, normalised)
    np.testing.assert_allclose(dr.fit(samples, dim=1, degree=1, **PLAIN).gradient(x), grad)


def test_intervals_cover_the_truth():
    truth, covered, trusted = np.array([100, 10, 1, 0.1, 0.1, 0.1]), [], []
    for trial in range(200):
        x = np.random.default_rng(trial).standard_normal((200, 6))
        samples = dr.Samples(x, x**2 @ truth**0.5 / 2, x * truth**0.5, inputs=dr.Normal())
        subspace = dr.active_subspace(samples, seed=trial, check_gradients=False)
        low, high = subspace.eigenvalue_intervals.T
        covered.append((low <= truth) & (truth <= high))
        trusted.append(subspace.reliable)
    assert np.all(np.mean(covered, axis=0) >= 0.88)
    assert np.mean(covered, axis=0)[0] < 0.995
    assert np.mean(trusted, axis=0)[:3].min() > 0.95


def test_eigenvalues_that_few_rows_bias_are_marked():
    x = np.random.default_rng(0).standard_normal((40, 30))
    scale = np.append(30, np.ones(29))
    subspace = dr.active_subspace(dr.Samples(x, x**2 @ scale / 2, x * scale, inputs=dr.Normal()))
    assert subspace.reliable.tolist() == [True] + [False] * 29
    assert subspace.dim == 1
    assert subspace.subspace_error[0] < 0.1 < 0.5 < subspace.subspace_error[5]


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_suggested_dimension(dim):
    assert dr.active_subspace(planted(dim=dim)[0], bootstrap=0).dim == dim


@pytest.mark.parametrize(("method", "within"), [("auto", 0.1), ("quadratic", 0.1), ("local", 0.25), ("ridge", 0.02)])
def test_estimates_from_values(method, within):
    samples, truth = planted(600, 6, noise=0.01, gradients=False)
    subspace = dr.active_subspace(samples, method=method, bootstrap=20)
    assert angle(subspace.eigenvectors[:, :2], truth) < within
    low, high = subspace.eigenvalue_intervals[0]
    assert low < subspace.eigenvalues[0] < high < 2 * low


def test_an_even_function_of_many_inputs_from_values():
    x = np.random.default_rng(0).standard_normal((3000, 50))
    subspace = dr.active_subspace(dr.Samples(x, x[:, :4].sum(axis=1) ** 2), bootstrap=0)
    assert angle(subspace.eigenvectors[:, 0], np.arange(50) < 4) < 0.3


def decaying(rows, inputs, seed=0):
    generator = np.random.default_rng(seed)
    x, basis = generator.standard_normal((rows, inputs)), np.linalg.qr(generator.standard_normal((inputs, 60)))[0]
    curvature = 0.5 ** np.arange(60.0)
    y = x @ basis + 1
    return dr.Samples(x, y**2 @ curvature / 2, (y * curvature) @ basis.T, inputs=dr.Normal())


def test_wide_eigenpairs_agree_with_a_dense_solve(tmp_path):
    samples = decaying(300, 1500)
    samples.to_zarr(tmp_path / "runs")
    subspace = dr.active_subspace(tmp_path / "runs", rank=8)
    _, singular, vectors = np.linalg.svd(samples.grad / 300**0.5, full_matrices=False)
    np.testing.assert_allclose(subspace.eigenvalues, singular[:8] ** 2, rtol=1e-6)
    np.testing.assert_allclose(np.abs(np.diag(vectors[:8] @ subspace.eigenvectors)), 1, atol=1e-6)
    assert subspace.trace == pytest.approx(np.sum(singular**2))
    assert np.all(subspace.eigenvalue_intervals[:, 0] < subspace.eigenvalues)


@pytest.mark.parametrize("failed", [0, 20])
def test_wide_eigenvalues_follow_weights_units_and_failures(failed):
    clean, generator = decaying(200, 1100), np.random.default_rng(0)
    weight, units = generator.uniform(size=200), 10 ** generator.uniform(-3, 3, 1100)
    f = np.where(np.arange(200) < failed, np.nan, clean.f)
    inputs = [dr.Normal(0, unit) for unit in units]
    subspace = dr.active_subspace(dr.Samples(clean.x * units, f, clean.grad / units, weight, inputs), rank=5)
    weighted = (clean.grad * np.sqrt(weight / weight[failed:].sum())[:, None])[failed:]
    squares = np.linalg.svd(weighted, compute_uv=False) ** 2
    np.testing.assert_allclose(subspace.eigenvalues, squares[:5], rtol=1e-5)
    assert subspace.trace == pytest.approx(squares.sum())


def test_wide_gradients_are_checked():
    samples = decaying(600, 1500)
    with pytest.raises(dr.DistridgeError, match="sign looks reversed"):
        dr.active_subspace(changed(samples, grad=-samples.grad))


@pytest.mark.parametrize("settings", [{"dim": 4, "degree": 2, **PLAIN}, {"degree": 2}])
def test_wide_fit_predicts_new_rows(settings):
    samples = decaying(600, 1500)
    model = dr.fit(changed(samples, slice(300)), **settings)
    assert model.directions.shape == (1500, model.dim)
    assert rms(model.predict(samples.x[300:]) - samples.f[300:]) < 0.1 * samples.f.std()


def test_wide_validation_is_not_flattered_by_held_out_gradients():
    # Here each gradient gives away its own row's value, and nothing about any other row.
    x = np.random.default_rng(0).standard_normal((60, 1200)) * np.linspace(0.5, 2, 60)[:, None]
    model = dr.fit(dr.Samples(x, (x**2).sum(axis=1), 2 * x, inputs=dr.Normal()), degree=2)
    assert "No low-dimensional ridge fits" in str(model)
