from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distridge.models.gp.kernels import Quadratic, Radial
from distridge.models.gp.likelihood import Noise, Observations, Prior
from distridge.models.gp.parameters import AdditiveKernel, Bends, Lengths, LowRank, MetricKernel, Scales
from distridge.models.warps import Warp
from distridge.numerics.descent import minimise
from distridge.numerics.legendre import legendre_terms
from distridge.numerics.symmetric import cholesky, solve_lower
from distridge.reductions.rows import Rows

seeds = st.integers(0, 10_000)


def problem(seed, sloped, projected, noise, missing=0.0):
    generator = np.random.default_rng(seed)
    x, grad = generator.normal(size=(2, 8, 3))
    rows = Rows(x, generator.normal(size=8), grad, generator.uniform(1, 2, 8))
    if missing:
        rows = replace(rows, has_grad=np.random.default_rng(seed).random((8, 3)) > missing)
    turn = np.linalg.qr(generator.normal(size=(3, 3)))[0]

    def scales():
        return Scales(generator.uniform(0.1, 1, 3), 0.5, 1.0)

    kernels = {
        "radial": MetricKernel(
            Radial, [Lengths(scales()), Lengths(scales(), turn), LowRank((3, 2), 0.3)], is_unit=True
        ),
        "quadratic": MetricKernel(Quadratic, [Lengths(scales(), turn)]),
        "additive": AdditiveKernel.of(scales(), Warp.around(x)),
    }
    output = Bends(Warp.of_output(rows.f.min(), rows.f.max()), 0.5, 8)
    prior = Prior(kernels, noise, None if projected else Bends(Warp.around(x), 0.3, 4), output)
    vector = 0.3 * generator.normal(size=prior.count)
    return prior, Observations(rows, sloped, turn[:, :2] if projected else np.eye(3)), vector


@given(
    seeds,
    st.sampled_from([0, 3, 8]),
    st.booleans(),
    st.sampled_from([Noise(), Noise(None, 2.0), Noise(0.01)]),
    st.sampled_from([0, 0.3]),
)
def test_the_likelihoods_derivative_matches_differences(seed, sloped, projected, noise, missing):
    prior, observations, vector = problem(seed, sloped, projected, noise, missing)
    steps = 1e-5 * np.eye(len(vector))
    expected = [
        (prior.cost(observations, vector + h)[0] - prior.cost(observations, vector - h)[0]) / 2e-5 for h in steps
    ]
    np.testing.assert_allclose(prior.cost(observations, vector)[1], expected, rtol=1e-3, atol=1e-3)


@given(seeds, st.booleans())
def test_a_process_without_noise_interpolates_values_and_gradients(seed, projected):
    prior, observations, vector = problem(seed, 5, projected, Noise(0.0, 1.0))
    process = prior.posterior(observations, prior.named(vector))
    rows, directions = observations.rows, observations.directions
    np.testing.assert_allclose(process.predict(rows.x), rows.f, atol=1e-4)
    np.testing.assert_allclose((process.gradient(rows.x) - rows.grad)[:5] @ directions, 0, atol=1e-4)
    assert process.uncertainty(rows.x).max() < 1e-2 * np.median(process.uncertainty(rows.x + 1))


@given(st.floats(-6, 6))
def test_a_warp_keeps_its_interval_and_has_an_inverse(bend):
    warp, x = Warp(np.array([3.0]), np.array([2.0]), np.array([bend])), np.linspace(1, 5, 9)[:, None]
    warped, slopes = warp(x)
    np.testing.assert_allclose(warped[[0, -1], 0], [1, 5], atol=1e-6)
    np.testing.assert_allclose(warp.inverse(warped), (x, 1 / slopes), rtol=1e-6)
    # However steep it is at an end, a point just beyond stays near.
    assert np.abs(warp(np.array([[0.9], [5.1]]))[0] - 3).max() < 3.5


def test_the_warp_of_a_positive_range_is_its_logarithm():
    f = np.geomspace(1e-3, 50, 7)
    warped = Warp.of_output(1e-3, 50, 0.0)(f[:, None])[0][:, 0]
    np.testing.assert_allclose(np.diff(warped), np.ptp(f) / 6)


def test_legendres_terms_are_orthonormal_and_have_the_right_derivatives():
    nodes, weights = np.polynomial.legendre.leggauss(20)
    x, ranges = 3 + 2 * nodes[:, None], (np.array([3.0]), np.array([2.0]))
    terms = legendre_terms(x, *ranges, 8, 3)[:, :, 0]
    np.testing.assert_allclose(terms[0].T * weights @ terms[0] / 2, np.eye(9), atol=1e-12)
    ahead, behind = (legendre_terms(x + h, *ranges, 8, 2)[:, :, 0] for h in (1e-6, -1e-6))
    np.testing.assert_allclose(terms[1:], (ahead - behind) / 2e-6, atol=1e-5)


def test_descent_keeps_out_of_where_the_function_is_infinite():
    def barrier(point):
        if point[0] >= 1:
            return np.inf, point
        return -5 * point[0] - np.log1p(-point[0]) + point[1] ** 2, np.array([1 / (1 - point[0]) - 5, 2 * point[1]])

    found = minimise(barrier, np.array([0.0, 3.0]), 1e-10, 100)
    assert found.converged
    assert found.point == pytest.approx([0.8, 0], abs=1e-4)
    assert not minimise(barrier, np.array([0.0, 3.0]), 1e-10, 2).converged


@pytest.mark.parametrize("size", [20, 200])
def test_factorisations_agree_with_numpys(size):
    root = np.random.default_rng(0).normal(size=(size, 2 * size))
    matrix = root @ root.T
    factor, expected = cholesky(matrix.copy()), np.linalg.cholesky(matrix)
    np.testing.assert_allclose(np.tril(factor), expected, atol=1e-10)
    np.testing.assert_allclose(expected @ solve_lower(factor, root), root, atol=1e-10)
    np.testing.assert_allclose(expected.T @ solve_lower(factor, root, transposed=True), root, atol=1e-10)
    assert cholesky(-matrix) is None
