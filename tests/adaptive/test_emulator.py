import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import distridge as dr
from distridge.adaptive.emulators.emulator import Emulator
from distridge.adaptive.optimization.acquisition import Factor, log_chance, log_improvement
from distridge.models.gp.kernels import Additive, Quadratic, Radial, Sites
from distridge.numerics.space import InputSpace
from distridge.reductions.rows import Rows

STEP = 1e-5


def slope_along(function, x, direction):
    return (function(x + STEP * direction) - function(x - STEP * direction)) / (2 * STEP)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), sloped=st.integers(0, 4))
def test_the_kernels_gradients_match_differences(seed, sloped):
    generator = np.random.default_rng(seed)
    root, x, direction = generator.normal(size=(3, 3)), generator.uniform(-1, 1, (5, 3)), generator.normal(size=3)
    sites = Sites(generator.uniform(-1, 1, (6, 3)), sloped, np.linalg.qr(root)[0][:, : 2 * bool(sloped)])
    weights, additive = (
        generator.normal(size=(5, sites.size)),
        Additive(generator.random((3, 4)), np.zeros(3), np.ones(3)),
    )
    for kernel in (Radial(root @ root.T, 0.6, 0.4), Quadratic(root @ root.T, 0.3, 0.2), additive):
        expected = np.vecdot(slope_along(lambda at, k=kernel: k.cross(at, sites), x, direction), weights)
        np.testing.assert_allclose(kernel.cross_gradient(x, sites, weights) @ direction, expected, rtol=1e-5, atol=1e-7)
        slope = np.sum(kernel.variance_gradient(x) * direction, axis=-1)
        np.testing.assert_allclose(slope, slope_along(kernel.variance, x, direction), rtol=1e-5, atol=1e-7)


@pytest.fixture(scope="module")
def posterior():
    x = np.random.default_rng(0).uniform(-1, 1, (12, 3))
    return Emulator(InputSpace.of(dr.Uniform(-1, 1), 3)).update(Rows(x, np.exp(x[:, 0]) * np.sin(3 * x[:, 1])))


def test_pending_runs_keep_the_mean_and_lower_the_deviation_as_the_covariance_says(posterior):
    z, pending = np.random.default_rng(1).uniform(-1, 1, (2, 4, 3))
    mean, deviation = posterior.condition(pending[:1]).condition(pending[1:]).moments(z)
    cross, among = posterior.covariance(z, pending), posterior.covariance(pending, pending)
    explained = np.vecdot(cross @ np.linalg.inv(among + posterior.noise**2 * np.eye(4)), cross)
    np.testing.assert_allclose(mean, posterior.mean(z))
    np.testing.assert_allclose(deviation**2, posterior.moments(z)[1] ** 2 - explained, rtol=1e-5)


@pytest.mark.parametrize("is_gain", [True, False])
def test_a_factors_gradient_matches_differences(posterior, is_gain):
    z, pending = np.random.default_rng(2).uniform(-1, 1, (2, 4, 3))
    factor, direction = Factor(posterior.condition(pending), -0.5, is_gain), np.array([0.3, -1, 0.5])
    np.testing.assert_allclose(factor.with_gradient(z)[1] @ direction, slope_along(factor.at, z, direction), rtol=1e-4)


def test_the_logarithms_hold_far_into_the_tail():
    margins = np.array([-2e3, -999, -30, -3, 0, 2, 6, 50])
    gains = [integrate.quad(stats.norm.cdf, margin - 12, margin, epsabs=0)[0] for margin in margins[2:7]]
    np.testing.assert_allclose(log_improvement(margins)[0][2:7], np.log(gains), rtol=1e-6)
    for function in (log_improvement, log_chance):
        slope = (function(margins + 1e-3)[0] - function(margins - 1e-3)[0]) / 2e-3
        np.testing.assert_allclose(function(margins)[1], slope, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize(("runs", "has_gradients"), [(50, False), (6, True)])
def test_a_planted_direction_is_found(runs, has_gradients):
    generator = np.random.default_rng(0)
    x, direction = generator.uniform(-1, 1, (runs, 10)), np.cos(np.arange(10)) / np.linalg.norm(np.cos(np.arange(10)))
    grad = np.outer(2 * np.cos(2 * x @ direction), direction) if has_gradients else None
    found = Emulator(InputSpace.of(dr.Uniform(-1, 1), 10)).update(Rows(x, np.sin(2 * x @ direction), grad))
    assert abs(np.linalg.eigh(found.metric)[1][:, -1] @ direction) > 0.999
