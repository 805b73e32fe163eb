import numpy as np
import pytest

import distridge as dr

T = np.linspace(0, 1, 12)
SHAPES = np.array([np.ones(12), T, np.sin(5 * T)])


@pytest.fixture(scope="session")
def linear():
    """Exact models of two numbers and a curve in three correlated normal inputs, with their matrices."""
    inputs = dr.Inputs(
        {"a": dr.Normal(1, 2), "b": dr.Normal(-3, 0.5), "c": dr.Normal()},
        correlation={("a", "b"): 0.6},
        units={"a": "m"},
    )
    mean, covariance = np.array([1, -3, 0]), np.array([[4, 0.6, 0], [0.6, 0.25, 0], [0, 0, 1]])
    x = np.random.default_rng(0).multivariate_normal(mean, covariance, 60)
    matrices = {"sum": np.array([1.0, 2, 0]), "gap": np.array([0, 1.0, -1]), "curve": SHAPES}
    outputs = {"sum": "kg", "gap": None, "curve": dr.Output("V", {"time": T})}
    runs = dr.Samples(x, {name: x @ matrix for name, matrix in matrices.items()}, inputs=inputs, outputs=outputs)
    models = dr.fit(runs, dim=1, degree=1)

    def exact(matrix, observed, noise):
        precision = np.linalg.inv(covariance) + matrix / noise**2 @ matrix.T
        spread = np.linalg.inv(precision)
        return spread @ (np.linalg.solve(covariance, mean) + matrix / noise**2 @ observed), spread

    return models, matrices, exact


@pytest.fixture(scope="session")
def assert_gaussian():
    def check(posterior, mean, covariance):
        white = (posterior.x - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        allowed = 4.5 / np.sqrt(posterior.ess.min())
        np.testing.assert_allclose(white.mean(axis=0), 0, atol=allowed)
        np.testing.assert_allclose(np.cov(white.T), np.eye(len(mean)), atol=1.5 * allowed)
        assert posterior.status == "converged"

    return check
