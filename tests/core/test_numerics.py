import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ridges import planted
from scipy import spatial, stats

import distridge as dr
from distridge.models.ridge.objective import Objective
from distridge.models.ridge.polynomial import ClampRegion, Polynomial
from distridge.numerics.basis import Basis
from distridge.numerics.grassmann import complement, follow_geodesic, orthonormal
from distridge.numerics.neighbours import nearest
from distridge.numerics.predictor import Projected
from distridge.numerics.space import InputSpace
from distridge.reductions.extremes import Residuals
from distridge.reductions.moments import Moments
from distridge.reductions.normal_equations import Curvature
from distridge.reductions.outer_products import OuterProducts
from distridge.reductions.rows import Rows
from distridge.subspace.bootstrap import corner_norms

seeds = st.integers(0, 10_000)


@given(st.integers(1, 4), st.integers(1, 6), st.sampled_from([0, 1, 5, np.inf]), seeds)
def test_basis_derivatives_match_finite_differences(dim, degree, shape, seed):
    generator = np.random.default_rng(seed)
    basis = Basis(degree, generator.normal(size=dim), generator.uniform(1, 2, dim), np.full(dim, shape))
    y, coefficients = generator.normal(size=(dim, 5)), generator.normal(size=basis.size())
    slopes = basis.differentiate(coefficients) @ basis.values(y)[: basis.size(1)]
    steps = 1e-6 * np.eye(dim)[:, :, None]
    expected = [coefficients @ (basis.values(y + h) - basis.values(y - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(slopes, expected, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(basis.values_at(y[:, 0]), basis.values(y)[:, 0], rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("draw", ["uniform", "normal"])
def test_fitted_basis_is_well_conditioned_at_degree_15(draw):
    y = getattr(np.random.default_rng(0), draw)(size=(1, 5000))
    assert np.linalg.cond(Basis.fitted_to(y, np.ones(5000), 15).values(y)) < 1e3


@given(seeds)
def test_geodesics_keep_the_frame_orthogonal(seed):
    generator = np.random.default_rng(seed)
    directions = orthonormal(generator.normal(size=(7, 3)))
    frame = np.hstack(follow_geodesic(directions, complement(directions), generator.normal(size=(4, 3))))
    np.testing.assert_allclose(frame.T @ frame, np.eye(7), atol=1e-12)


@pytest.mark.parametrize(("gradient_weight", "smoothing"), [(0, 0), (0, 0.5), (0.3, 0), (0.3, 0.5)])
def test_local_model_matches_finite_differences(gradient_weight, smoothing):
    samples, truth = planted(200, 5, noise=0.2)
    generator = np.random.default_rng(1)
    has_grad = np.arange(200) % 3 > 0
    rows = Rows(samples.x, samples.f, samples.grad * has_grad[:, None], generator.uniform(1, 2, 200), None, has_grad)
    objective = Objective(rows.reduce, rows, 0.6, 3, gradient_weight, smoothing)
    point = objective.solve_coefficients(orthonormal(truth + 0.2 * generator.normal(size=truth.shape)))
    model = objective.model_at(point, Curvature(complement(point.directions), newton=True))
    step = 1e-4 * generator.normal(size=(3, 2))
    ahead, behind = (
        objective.solve_coefficients(follow_geodesic(point.directions, model.normal, s)[0]).objective
        for s in (step, -step)
    )
    flat = step.T.ravel()
    assert (behind - ahead) / 4 == pytest.approx(model.gradient @ flat, rel=1e-5)
    # With gradients, the curvature leaves out the terms in their residual.
    curvature = (ahead + behind) / 2 - point.objective
    assert curvature == pytest.approx(flat @ model.hessian @ flat, rel=0.3 if gradient_weight else 1e-4)


@pytest.mark.parametrize("spread", [0.01, 0.1, 1])
def test_corner_norms_are_close_to_singular_values(spread):
    cosines = np.linalg.qr(np.eye(30) + spread * np.random.default_rng(0).normal(size=(20, 30, 30)))[0]
    exact = np.array([np.linalg.norm(cosines[:, :n, n:], 2, axis=(1, 2)).mean() for n in range(1, 30)])
    np.testing.assert_allclose(corner_norms(cosines).mean(axis=0), exact, rtol=0.03)


@given(st.integers(0, 300), seeds)
def test_moments_merge_at_any_cut(cut, seed):
    generator = np.random.default_rng(seed)
    x, weight = 1e6 + generator.normal(size=(300, 3)), generator.uniform(size=300)
    merged = Moments.of(x[:cut], weight[:cut]) + Moments.of(x[cut:], weight[cut:])
    np.testing.assert_allclose(merged.deviation**2, np.cov(x.T, aweights=weight, ddof=0).diagonal(), rtol=1e-8)
    np.testing.assert_array_equal([merged.low, merged.high], [x.min(axis=0), x.max(axis=0)])


def test_inputs_normalise_and_survive_json():
    histogram = stats.rv_histogram(([1, 3], [0, 1, 2]))
    kinds = [dr.Uniform(2, 6), dr.LogUniform(1, 100), dr.Normal(1, 2), dr.LogNormal(1, 2), stats.beta(2, 3), histogram]
    space = InputSpace.from_list(InputSpace.of(kinds).to_list())
    x = np.array([6, 10, 5, np.e**3, 0.75, 1.5])
    np.testing.assert_allclose(space.normalize(x), [1, 0, 2, 1, 0.5, 0.5], atol=1e-5)
    np.testing.assert_allclose(space.denormalize(space.normalize(x)), x)
    assert np.isfinite(space.quantile(np.array([[0.0] * 6, [1.0] * 6]))).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: dr.Uniform(1, 1),
        lambda: dr.Uniform(0, np.inf),
        lambda: dr.LogUniform(-1, 1),
        lambda: dr.Normal(0, 0),
        lambda: dr.LogNormal(0, -1),
        lambda: InputSpace.of({"a": (0, 1)}),
        lambda: InputSpace.of({"a": stats.poisson(-1)}),
        lambda: InputSpace.of({"a": stats.beta(-1, 1)}),
    ],
)
def test_bad_distributions_are_refused(make):
    with pytest.raises(dr.DistridgeError):
        make()


@given(seeds)
def test_a_held_polynomial_has_the_right_gradient(seed):
    generator = np.random.default_rng(seed)
    basis, region = Basis.hermite(3, 3, 1.0), ClampRegion.around(generator.normal(size=(10, 3)))
    rotation, y = orthonormal(generator.normal(size=(3, 3))), 2 * generator.normal(size=(30, 3))
    profile = Polynomial(basis, generator.normal(size=20), rotation, region)
    differences = [(profile.predict(y + h) - profile.predict(y - h)) / 2e-7 for h in 1e-7 * np.eye(3)]
    np.testing.assert_allclose(profile.gradient(y), np.transpose(differences), atol=1e-5)
    np.testing.assert_allclose(profile.gradient(y[0]), profile.gradient(y)[0], atol=1e-10)


@pytest.mark.parametrize("count", [2, 300, 9000])
@pytest.mark.parametrize("skip", [0, 1])
def test_nearest_neighbours_are_those_of_a_tree(count, skip):
    others = np.random.default_rng(0).normal(size=(count, 3))
    points = others[:: -(-count // 150)] + 0.01 * (not skip)
    expected = spatial.KDTree(others).query(points, [1 + skip])[0][:, 0]
    np.testing.assert_allclose(nearest(points, others, skip), expected, rtol=1e-6)


@given(seeds)
def test_a_group_taken_twice_is_its_rows_repeated(seed):
    generator = np.random.default_rng(seed)
    grad, weight, gain = generator.normal(size=(6, 4)), generator.uniform(1, 2, 6), generator.uniform(1, 2, 4)
    counts, extra = generator.integers(1, 4, 6), np.cov(generator.normal(size=(4, 9)))
    sums = Rows(grad, weight, grad, weight, np.arange(6)).reduce(OuterProducts(6, row_per_group=True))
    sums = sums.scaled(gain).plus(extra)
    for found, times in ((sums.matrix, weight), (sums.regrouped(counts[None])[0], counts * weight)):
        np.testing.assert_allclose(found, (grad * gain).T * times @ (grad * gain) / times.sum() + extra)


@pytest.mark.parametrize("is_ridge", [True, False])
def test_residuals_of_unscaled_rows_are_those_of_scaled_ones(is_ridge):
    generator = np.random.default_rng(0)
    x, f, mean, gain = generator.normal(size=(50, 2)), generator.normal(size=50), np.array([3, -1]), np.array([2, 5])
    predictor = Polynomial(Basis.hermite(2, 2, 1), generator.normal(size=6), np.eye(2), None)
    predictor = Projected(predictor, orthonormal(generator.normal(size=(2, 2)))) if is_ridge else predictor
    expected = Rows(x, f).reduce(Residuals(predictor, 5))
    found = Rows(x / gain + mean, f).reduce(Residuals(predictor, 5, (mean, gain)))
    assert found.squares == pytest.approx(expected.squares)
    np.testing.assert_allclose(found.worst.rows.x, expected.worst.rows.x)
