import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import distridge as dr

FAST = {"vectorized": True, "isolate": False}
CURVATURE = np.array([2.0, 1.0, 0.3, 0.1])
WAVES = np.array([[1.0, 0.6, 0.0], [0.0, 0.5, 0.4]])


def quadratic(z):
    return z**2 @ CURVATURE / 2, z * CURVATURE


def quadratic_error(directions):
    """Of a Gaussian quadratic form, the conditional average keeps the part UᵀAU."""
    return (np.sum(CURVATURE**2) - np.sum((directions.T * CURVATURE @ directions) ** 2)) / 4


def waves(z):
    return np.sin(z @ WAVES.T).sum(axis=1), np.cos(z @ WAVES.T) @ WAVES


def waves_error(directions):
    """From E[sin(a·z) sin(b·z′)] = exp(−(|a|² + |b|²)/2) sinh(a·Cov(z, z′)b)."""
    damping, along = np.exp(-np.sum(WAVES**2, axis=1) / 2), WAVES @ directions
    return damping @ (np.sinh(WAVES @ WAVES.T) - np.sinh(along @ along.T)) @ damping / 2


def grassmann_slope(error, directions):
    steps = 1e-6 * np.eye(directions.size).reshape(-1, *directions.shape)
    slope = np.reshape([error(directions + step) - error(directions - step) for step in steps], directions.shape) / 2e-6
    return slope - directions @ (directions.T @ slope)


def subspace_of(function, count, inputs, rows=20_000):
    generator = np.random.default_rng(0)
    z = generator.normal(size=(rows, count)) if inputs == dr.Normal() else generator.uniform(-1, 1, (rows, count))
    return dr.active_subspace(dr.Samples(z, *function(z), inputs=inputs), bootstrap=0)


def test_the_conditional_average_of_a_gaussian_quadratic():
    u, y = np.full(4, 0.5), np.array([-2.0, 0.0, 1.0])
    found = dr.conditional_average(lambda z: quadratic(z)[0], dr.Normal(), u, y, samples=2000, **FAST)
    assert (
        np.abs(found.mean - (CURVATURE.sum() + (y**2 - 1) * (u**2 @ CURVATURE)) / 2) < 4 * found.standard_error
    ).all()
    assert found.standard_error.max() < 0.08


def test_the_simulator_runs_on_the_cluster(client):
    def simulator(x):
        return {"sum": x.sum(), "process": os.getpid()}

    call = (simulator, dr.Uniform(0, 2), np.full(4, 0.5), [0.5])
    assert dr.conditional_average(*call, samples=4, output="sum", scheduler=client).mean == pytest.approx([5])
    where = dr.conditional_average(*call, samples=4, output="process", scheduler=client, isolate=False)
    workers = client.run(os.getpid).values()
    assert min(workers) <= where.mean[0] <= max(workers)


def test_a_store_resumes_and_failures_are_reported(tmp_path):
    def simulator(x):
        with open(tmp_path / "calls", "a") as log:
            log.write(".")
        if x[1] > 0.5:
            raise RuntimeError("diverged")
        return x[0]

    options = {"samples": 20, "store": tmp_path / "runs.zarr", "isolate": False}
    first = dr.conditional_average(simulator, dr.Uniform(-1, 1), [1, 0], 0.25, **options)
    calls = (tmp_path / "calls").read_text()
    again = dr.conditional_average(simulator, dr.Uniform(-1, 1), [1, 0], 0.25, **options)
    assert first.mean == again.mean == pytest.approx([0.25])
    assert "diverged" in first.notes[0]
    assert (tmp_path / "calls").read_text() == calls
    with pytest.raises(dr.DistridgeError, match="another call"):
        dr.conditional_average(simulator, dr.Uniform(-1, 1), [1, 0], 0.5, **options)


def test_runs_that_lack_only_the_chosen_output_count_as_failed():
    def simulator(x):
        return {"f": np.where(x[:, 1] > 0, np.nan, x[:, 1]), "g": x[:, 0], "h": np.nan * x[:, 0]}

    options = {"samples": 20, "vectorized": True, "isolate": False}
    assert (
        "of 20 runs failed" in dr.conditional_average(simulator, dr.Normal(), [1, 0], 0, output="f", **options).notes[0]
    )
    with pytest.raises(dr.DistridgeError, match="40 of 40 runs failed"):
        dr.ridge_error(simulator, dr.Normal(), [1, 0], output="h", **options)


@pytest.mark.parametrize(("function", "error", "count"), [(quadratic, quadratic_error, 4), (waves, waves_error, 3)])
@pytest.mark.parametrize("dim", [1, 2])
def test_the_error_and_its_gradient_match_closed_forms_in_any_units(function, error, count, dim):
    def simulator(x):
        f, grad = function((np.log(x) - 3) / 0.5)
        return f, grad / (0.5 * x)

    directions = np.linalg.qr(np.random.default_rng(dim).normal(size=(count, dim)))[0]
    found = dr.ridge_error(simulator, dr.LogNormal(3, 0.5), directions, samples=20_000, gradient=True, **FAST)
    exact = grassmann_slope(error, directions)
    assert abs(found.value - error(directions)) < 4 * found.standard_error < 0.15 * found.value
    assert (np.abs(found.gradient - exact) < 4 * found.gradient_standard_error).all()
    assert np.linalg.norm(found.gradient_standard_error) < 0.1 * np.linalg.norm(exact)


def test_the_error_on_a_box_has_no_gradient():
    # Given x₁ + x₂ = s, the difference is uniform on ±(2 − |s|), so R = ½ Var(x₁ − x₂) / 4.
    found = dr.ridge_error(lambda x: x[:, 0], dr.Uniform(-1, 1), np.full(2, 0.5**0.5), samples=20_000, **FAST)
    assert abs(found.value - 1 / 12) < 4 * found.standard_error < 0.005
    assert found.gradient is None
    assert "Gaussian inputs" in found.notes[0]


def test_differences_stand_in_for_the_gradient():
    call = (lambda z: waves(z)[0], dr.Normal(), [1, 0, 0])
    assert "gradient=True" in dr.ridge_error(*call, samples=50, **FAST).notes[0]
    exact = dr.ridge_error(waves, *call[1:], samples=50, gradient=True, **FAST).gradient
    assert dr.ridge_error(*call, samples=50, gradient="central", **FAST).gradient == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_poincare_bound_of_a_quadratic(dim):
    tail = np.linalg.norm(CURVATURE[dim:])
    subspace = subspace_of(quadratic, 4, dr.Normal())
    assert dr.poincare_bound(subspace, dim) == pytest.approx(tail, rel=0.02)
    assert np.sqrt(2 * quadratic_error(subspace.eigenvectors[:, :dim])) == pytest.approx(tail / 2**0.5, rel=0.05)
    on_box = subspace_of(quadratic, 4, dr.Uniform(-1, 1))
    assert dr.poincare_bound(on_box, dim) == pytest.approx(4 / np.pi * tail / 3**0.5, rel=0.02)


def test_both_bounds_hold_for_a_lipschitz_function():
    subspace, lipschitz = subspace_of(waves, 3, dr.Normal()), np.linalg.norm(WAVES.sum(axis=0))
    damping = np.exp(-np.sum(WAVES**2, axis=1) / 2)[:, None]
    values = np.linalg.eigvalsh((damping * WAVES).T @ np.cosh(WAVES @ WAVES.T) @ (damping * WAVES))
    first, tail = subspace.eigenvectors[:, :1], values[:2].sum() ** 0.5
    bound = dr.stationarity_bound(subspace, lipschitz, 1)
    assert bound == pytest.approx(lipschitz * (2 * 3**0.5 + 2**0.5) * tail, rel=0.02)
    assert 0 < np.linalg.norm(grassmann_slope(waves_error, first)) < bound
    assert tail / 2 < np.sqrt(2 * waves_error(first)) < dr.poincare_bound(subspace, 1)


def test_the_tail_counts_eigenvalues_that_were_not_computed():
    z, curvature = np.random.default_rng(0).normal(size=(400, 1200)), np.r_[50, np.ones(1199)]
    subspace = dr.active_subspace(dr.Samples(z, z**2 @ curvature / 2, z * curvature, inputs=dr.Normal()), bootstrap=0)
    assert len(subspace.eigenvalues) < 100
    assert dr.poincare_bound(subspace, 1) == pytest.approx(1199**0.5, rel=0.01)


def test_no_number_is_given_where_assumptions_fail():
    gaussian, z = subspace_of(quadratic, 4, dr.Normal(), 50), np.random.default_rng(0).normal(size=(50, 4))
    for subspace, message in [
        (subspace_of(quadratic, 4, None, 50), "undeclared"),
        (subspace_of(quadratic, 4, stats.beta(0.5, 0.5, -1, 2), 50), "beta"),
        (subspace_of(quadratic, 4, [dr.Normal(), *[dr.Uniform(-1, 1)] * 3], 50), "all Gaussian or all uniform"),
        (dr.active_subspace(dr.Samples(z, quadratic(z)[0], inputs=dr.Normal()), bootstrap=0), "own gradients"),
        (subspace_of(quadratic, 4, dr.Normal(), 3), "at least 5 gradients"),
    ]:
        with pytest.raises(dr.DistridgeError, match=message):
            dr.poincare_bound(subspace, 1)
    with pytest.raises(dr.DistridgeError, match="only for independent Gaussian"):
        dr.stationarity_bound(subspace_of(quadratic, 4, dr.Uniform(-1, 1), 50), 10)
    with pytest.raises(dr.DistridgeError, match="does not bound"):
        dr.stationarity_bound(gaussian, 0.1)
    with pytest.raises(dr.DistridgeError, match="orthonormal"):
        dr.ridge_error(quadratic, dr.Normal(), [1, 1, 0, 0])
    with pytest.raises(dr.DistridgeError, match="no distribution"):
        dr.ridge_error(quadratic, None, [1, 0, 0, 0])


def test_the_example_of_a_misleading_subspace(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", "--angles", "3", "-o", str(tmp_path / "picture.png")])
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "misleading_subspace.py"))
    example["main"]()
    assert (tmp_path / "picture.png").stat().st_size
    for angle, exact in [(0, 0.25), (90, 12.5), (45, 6.5)]:
        assert example["exact_error"](angle) == pytest.approx(exact)
        assert example["measured_error"](angle).value == pytest.approx(exact, rel=0.1)


def test_a_fixed_input_changes_neither_the_error_nor_its_gradient():
    inputs = {"a": dr.Normal(), "g": dr.Fixed(3), "b": dr.Normal()}
    options = {"samples": 4000, "gradient": "forward", "vectorized": True, "isolate": False}
    error = dr.ridge_error(lambda a, g, b: a + g * b, inputs, [1, 0, 0], **options)
    assert error.value == pytest.approx(4.5, abs=4 * error.standard_error)
    assert error.gradient[:, 0] == pytest.approx([0, 0, -3], abs=1e-6)


def test_a_correlated_input_enters_the_conditional_average_and_stops_the_bounds():
    inputs = dr.Inputs({"a": dr.Normal(), "b": dr.Normal()}, {("a", "b"): 0.8})
    average = dr.conditional_average(lambda a, b: b, inputs, [1, 0], [1], samples=400, vectorized=True, isolate=False)
    assert (average.mean[0], average.std[0]) == pytest.approx((0.8, 0.6), abs=0.1)
    x = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.raises(dr.DistridgeError, match="'a' depends on 'b'"):
        dr.poincare_bound(dr.active_subspace(dr.Samples(x, (x**2).sum(axis=1), 2 * x, inputs=inputs)))
    with pytest.raises(dr.DistridgeError, match="independent"):
        dr.ridge_error(lambda a, b: b, inputs, [1, 0])
