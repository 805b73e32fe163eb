import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ridges import changed, only, oscillating, planted

import distridge as dr

seeds = st.integers(0, 10_000)


def check(samples):
    return dr.active_subspace(samples, bootstrap=0)


@pytest.mark.parametrize("rows", [30, 1756])
@pytest.mark.parametrize("output", ["Lift", "Drag"])
def test_public_aerofoil_conventions(naca, output, rows):
    runs = changed(only(naca, output), slice(rows))
    assert check(runs).rows_used == rows
    with pytest.raises(dr.DistridgeError, match="grad_units='physical'"):
        check(changed(runs, grad_units="normalized"))
    with pytest.raises(dr.DistridgeError, match="sign looks reversed"):
        dr.fit(changed(runs, grad=-runs.grad))
    with pytest.raises(dr.DistridgeError, match="out of order"):
        check(changed(runs, grad=runs.grad[:, ::-1]))


def test_public_solar_conventions(solar):
    with pytest.raises(dr.DistridgeError, match="grad_units='normalized'"):
        dr.fit(changed(solar, grad_units="physical"))
    with pytest.raises(dr.DistridgeError, match="Declare the inputs"):
        check(changed(solar, grad_units="physical", inputs=None))
    with pytest.raises(dr.DistridgeError, match="'ISC' and 'n' look swapped"):
        check(changed(solar, grad=solar.grad[:, [2, 1, 0, 3, 4]]))
    with pytest.raises(dr.DistridgeError, match="sign for input 'IS'"):
        check(changed(solar, grad=solar.grad * [1, -1, 1, 1, 1]))


def test_shuffled_columns_a_wrong_factor_and_the_way_out():
    samples, _ = planted()
    with pytest.raises(dr.DistridgeError, match="out of order"):
        check(changed(samples, grad=samples.grad[:, [3, 0, 6, 1, 7, 2, 5, 4]]))
    with pytest.raises(dr.DistridgeError, match=r"by roughly 0\.00(1|08|09)"):
        check(changed(samples, grad=1000 * samples.grad))
    model = dr.fit(changed(samples, grad=-samples.grad), check_gradients=False)
    assert model.report.validation_rmse < 1e-3


@given(seeds, st.sampled_from([10, 40, 400]), st.sampled_from([2, 5, 60]), st.sampled_from([0, 0.1, 1]))
def test_adjoint_error_and_noise_pass(seed, rows, inputs, noise):
    samples, _ = planted(rows, inputs, noise=noise, seed=seed)
    generator = np.random.default_rng(seed)
    error = generator.uniform(0.8, 1.2, inputs) + 0.1 * generator.standard_normal((rows, inputs))
    assert check(changed(samples, grad=samples.grad * error)).rows_used == rows


@given(seeds, st.sampled_from([20, 200, 2000]), st.sampled_from([0.03, 1, 30]))
def test_oscillating_and_even_functions_pass(seed, rows, unit):
    x = np.random.default_rng(seed).standard_normal((rows, 2))
    runs, units = oscillating(x), np.array([1, unit])
    inputs = [dr.Normal(), dr.Normal(0, unit)]
    assert check(dr.Samples(x * units, runs.f, runs.grad / units, inputs=inputs)).rows_used == rows
    assert check(dr.Samples(x, np.cos(x).prod(axis=1), -np.sin(x) * np.cos(x[:, ::-1]))).rows_used == rows


def test_a_jump_that_no_gradient_shows_is_named():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 8))
    runs = dr.Samples(x, x[:, 0] + (x[:, 2] > 0.1), np.tile(np.eye(8)[0], (200, 1)), inputs=dr.Uniform(-1, 1))
    assert "change along x3 in a way that the gradients do not show" in str(dr.active_subspace(runs, bootstrap=0))
