"""Fits to discrete inputs, and to gradients that lack some derivatives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ridges import rms

import distridge as dr
from distridge.models.ridge.objective import Objective
from distridge.numerics.grassmann import follow_geodesic, orthonormal
from distridge.reductions.normal_equations import Curvature
from distridge.reductions.rows import Rows

DIRECTION = np.array([0.6, -0.5, 0.4, 0.3, -0.2, 0.33])
PLAIN = {"dim": 1, "degree": 3, "gradient_weight": 1, "smoothing": 0}
EFFECTS = np.array([0.0, 1.0, -0.7, 0.8, -0.2])


def cubic(rows, seed=0):
    x = np.random.default_rng(seed).uniform(-1, 1, (rows, 6))
    y = x @ DIRECTION
    return x, y**3 + y, np.outer(3 * y**2 + 1, DIRECTION)


def one_missing_in_each(grad):
    return np.where(np.arange(len(grad))[:, None] % grad.shape[1] == np.arange(grad.shape[1]), np.nan, grad)


@pytest.mark.parametrize("holes", [one_missing_in_each, lambda grad: grad * [1, np.nan, 1, 1, 1, 1]])
def test_an_exact_ridge_is_found_from_too_few_values_and_partial_gradients(holes):
    (x, f, grad), new = cubic(8), cubic(200, 1)
    model = dr.fit(dr.Samples(x, f, holes(grad)), **PLAIN)
    assert rms(model.predict(new[0]) - new[1]) < 1e-7
    assert len(model.report.history) < 12


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_the_local_model_with_missing_derivatives_is_the_objectives_at_an_exact_fit(seed):
    generator = np.random.default_rng(seed)
    x, directions = generator.normal(size=(40, 4)), orthonormal(generator.normal(size=(4, 2)))
    (a, b), known = (x @ directions).T, generator.random((40, 4)) < [0.6, 0.6, 0.6, seed % 2]
    grad = np.column_stack([2 * a * b + 1, a * a]) @ directions.T
    rows = Rows(x, a * a * b + a, grad * known, generator.uniform(0.5, 2, 40), np.arange(40), known)
    objective = Objective(rows.reduce, rows, 1.0, 3, gradient_weight=2.0)
    model = objective.model_at(objective.solve_coefficients(directions), Curvature(objective.normal_to(directions)))
    step = 1e-4 * generator.normal(size=4)
    moved = follow_geodesic(directions, model.normal, step.reshape(2, 2).T)[0]
    assert objective.solve_coefficients(moved).objective == pytest.approx(step @ model.hessian @ step, rel=0.01)


def test_missing_derivatives_do_not_bias_the_active_subspace():
    x, f, grad = cubic(300)
    noise = np.random.default_rng(0).normal(size=grad.shape) * [0, 0, 0, 0, 0, 0.3]
    holes = (np.random.default_rng(1).random(grad.shape) < 0.5) & np.array([1, 0, 0, 0, 0, 1], bool)
    whole, partial = (
        dr.active_subspace(dr.Samples(x, f, each, inputs=dr.Uniform(-1, 1)), method="gradients")
        for each in (grad + noise, np.where(holes, np.nan, grad + noise))
    )
    np.testing.assert_allclose(partial.eigenvectors[:, 0], whole.eigenvectors[:, 0], atol=0.02)
    np.testing.assert_allclose(partial.eigenvalues[:2], whole.eigenvalues[:2], rtol=0.2)


def mixed(rows, seed=0, order=range(5), gradients=False):
    generator, order = np.random.default_rng(seed), np.array(order)
    x, count, label = (
        generator.uniform(-1, 1, (rows, 3)),
        generator.integers(2, 7, rows),
        np.arange(rows) % 5,
    )
    y = x @ DIRECTION[:3] + EFFECTS[label] + 0.2 * count
    inputs = {name: dr.Uniform(-1, 1) for name in "abc"}
    inputs |= {"n": dr.Integer(2, 6), "kind": dr.Categorical(list(np.array(list("vwxyz"))[order])), "g": dr.Fixed(9.8)}
    # Adjoint codes write zeros for what they do not differentiate.
    grad = np.outer(2 * y + 1, [*DIRECTION[:3], 0, 0, 0]) if gradients else None
    return dr.Samples(
        np.column_stack([x, count, np.argsort(order)[label], np.full(rows, 9.8)]), y * y + y, grad, inputs=inputs
    )


@pytest.mark.parametrize(("rows", "gradients"), [(70, False), (25, True)])
def test_a_ridge_learns_each_labels_effect_in_any_order(rows, gradients, tmp_path):
    for order in (range(5), [3, 0, 4, 2, 1]):
        model, new = dr.fit(mixed(rows, 0, order, gradients)), mixed(300, 1, order)
        assert rms(model.predict(new.x) - new.f) < 1e-5 * new.f.std()
        assert model.report.validation_rmse < 1e-3
    assert [0, 0, 0, 0, 1, 0] in model.directions.T.tolist()
    np.testing.assert_allclose(model.directions.T @ model.directions, np.eye(model.dim), atol=1e-12)
    np.testing.assert_allclose(model.gradient(new.x), mixed(300, 1, order, True).grad * [1, 1, 1, 0, 0, 0], atol=1e-4)
    model.save(tmp_path / "model.zarr")
    np.testing.assert_allclose(dr.load(tmp_path / "model.zarr").predict(new.x), model.predict(new.x))


def test_a_blend_on_categories_reports_its_error_truly():
    def rough(samples):
        a, b, _, count, label, _ = samples.x.T
        f = np.sin(2 * a + EFFECTS[label.astype(int)]) + b * (count % 2) + 0.05 * np.cos(1e4 * a)
        return dr.Samples(samples.x, f, inputs=samples.inputs)

    new, found = rough(mixed(1000, 9)), []
    for seed in range(3):
        model = dr.fit(rough(mixed(150, seed)), search="quick")
        error, (low, high) = rms(model.predict(new.x) - new.f), model.predict_interval(new.x)
        found.append([error, model.report.validation_rmse / error, np.mean((low <= new.f) & (new.f <= high))])
    error, honesty, coverage = np.median(found, axis=0)
    assert error < 0.09
    assert 0.7 < honesty < 1.6
    assert coverage > 0.9
    assert model.directions[4, :2].any()
    assert model.ridge.report.validation_rmse > model.report.validation_rmse


def test_a_label_with_no_run_counts_in_the_error_and_widens_its_intervals():
    samples, new = mixed(100), mixed(500, 1)
    seen, is_unseen = samples.x[:, 4] != 2, new.x[:, 4] == 2
    model = dr.fit(dr.Samples(samples.x[seen], samples.f[seen], inputs=samples.inputs))
    assert model.report.validation_rmse > 0.5 * rms(model.predict(new.x) - new.f) > 0.1
    low, high = model.predict_interval(new.x)
    assert np.mean(((low <= new.f) & (new.f <= high))[is_unseen]) > 0.9
    assert (high - low)[~is_unseen].max() < 0.01


def test_a_gradients_part_across_the_sum_of_shares_changes_nothing():
    inputs = dr.Inputs({name: dr.Uniform(0, 1) for name in "abc"}, shares=[("a", "b", "c")])
    generator = np.random.default_rng(0)
    x, slope = generator.dirichlet(np.ones(3), 30), np.array([3.0, 1, 2])
    grad = np.outer(2 * x @ slope, slope) + generator.normal(size=(30, 1))
    found = dr.active_subspace(dr.Samples(x, (x @ slope) ** 2, grad, inputs=inputs), method="gradients")
    np.testing.assert_allclose(found.eigenvectors[:, 0], np.array([1, -1, 0]) / 2**0.5, atol=1e-9)


def test_a_ridge_does_not_creep_along_the_constant_sum_of_a_categorys_indicators():
    samples = mixed(300)
    a, b, _, count, label, _ = samples.x.T
    y = a + EFFECTS[label.astype(int)] + 0.5 * b
    grad = np.outer(np.cos(y), [1, 0.5, 0, 0, 0, 0]) + np.outer(count, [0, 0.1, 0, 0, 0, 0])
    samples = dr.Samples(samples.x, np.sin(y) + 0.1 * b * count, grad, inputs=samples.inputs)
    model = dr.fit(samples, dim=3, degree=7, gradient_weight=0.01, smoothing=1e-11)
    assert len(model.report.history) < 20


@pytest.mark.parametrize("slope", [0, 1])
def test_right_gradients_are_taken_where_an_integer_matters_most(slope):
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.integers(1, 7, 200), generator.random((200, 2))])
    inputs = {"n": dr.Integer(1, 6), "u": dr.Uniform(0, 1), "v": dr.Uniform(0, 1)}
    model = dr.fit(dr.Samples(x, x @ [1, slope, 0], np.tile([np.nan, slope, 0], (200, 1)), inputs=inputs))
    assert model.predict([3, 0.5, 0.1]) == pytest.approx(3 + slope / 2, abs=1e-4)


def test_a_wide_problem_refuses_an_input_without_a_derivative():
    x = np.random.default_rng(0).normal(size=(20, 1001))
    with pytest.raises(dr.DistridgeError, match="has none for x1\\."):
        dr.fit(dr.Samples(x, x.sum(axis=1), np.where(np.arange(1001), np.ones_like(x), np.nan)))


def test_a_wide_subspace_leaves_out_what_leads_away_from_the_sum_of_shares():
    names = [f"x{number}" for number in range(1100)]
    inputs = dr.Inputs(dict.fromkeys(names, dr.Uniform(0, 1)), shares=[names[:2]])
    x = np.random.default_rng(0).uniform(size=(30, 1100))
    x[:, 1] = 1 - x[:, 0]
    slope = np.append([5, 5, 1], np.zeros(1097))
    subspace = dr.active_subspace(dr.Samples(x, x @ slope, np.tile(slope, (30, 1)), inputs=inputs), bootstrap=0)
    assert subspace.eigenvectors[:3, 0] == pytest.approx([0, 0, 1], abs=1e-9)
