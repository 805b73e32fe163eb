from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import ConvexHull

import distridge as dr
from distridge.analysis.inverse import inverse
from distridge.numerics.space import InputSpace

MIXED = {"a": dr.Uniform(0, 5), "b": dr.LogUniform(1e-3, 1), "c": stats.beta(2, 5), "d": dr.Uniform(-1, 1)}


def curved(x):
    return (x[:, 0] / 5 + x[:, 2]) ** 2 + np.log(x[:, 1]) / 7 + x[:, 3] + x[:, 2]


@pytest.mark.parametrize("declare", [None, ("b",)])
def test_the_outline_is_the_hull_of_the_corners(fitted, declare):
    model = fitted(curved, MIXED, 2, 2, declare=declare)
    box = np.where(model.inputs.declared, [model.inputs.low, model.inputs.high], [model.extent.low, model.extent.high])
    corners, domain = model.transform(np.array(list(product(*box.T)))), model.domain()
    x, y = domain.outline.T
    assert (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2 == pytest.approx(ConvexHull(corners).volume)
    assert np.linalg.norm(domain.outline[:, None] - corners, axis=2).min(axis=1).max() < 1e-9
    assert np.r_[domain.low, domain.high] == pytest.approx(np.r_[corners.min(axis=0), corners.max(axis=0)])


def test_one_direction_gives_an_interval_and_an_unbounded_input_none(fitted):
    assert fitted(lambda x: x @ [3, 4], dr.Uniform(0, 1), 1, 1, count=2).domain().outline == pytest.approx([-1.4, 1.4])
    domain = fitted(lambda x: x @ [3, 4], {"a": dr.Uniform(0, 1), "b": stats.expon()}, 1, 1).domain()
    assert domain.outline is None
    assert np.isfinite(domain.low[0])
    assert domain.high[0] == np.inf


@pytest.mark.parametrize("declare", [None, ("b",)])
def test_the_inverse_map_gives_distinct_valid_inputs(fitted, declare):
    model = fitted(curved, MIXED, 2, 2, declare=declare)
    x = model.inverse_transform([0.3, -0.2], 50)
    assert model.transform(x) == pytest.approx(np.tile([0.3, -0.2], (50, 1)), abs=1e-8)
    assert ((x >= [0, 1e-3, 0, -1]) & (x <= [5, 1, 1, 1])).all()
    assert len(np.unique(x, axis=0)) == 50
    assert np.array_equal(x, model.inverse_transform([0.3, -0.2], 50))
    vertex = model.domain().outline[0]
    assert model.transform(model.inverse_transform(vertex)[0]) == pytest.approx(vertex, abs=1e-6)
    with pytest.raises(dr.DistridgeError, match="outside the domain"):
        model.inverse_transform(1.01 * vertex)
    with pytest.raises(dr.DistridgeError, match="each of the 2"):
        model.inverse_transform([0.3])


def follows(values, distribution):
    return stats.kstest(values, distribution.cdf).pvalue > 1e-3


def test_a_slice_near_a_corner_of_the_box_is_a_uniform_simplex():
    weights = np.linspace(1, 3, 12) / np.linalg.norm(np.linspace(1, 3, 12))
    x = inverse(InputSpace.of(dr.Uniform(-1, 1), 12), None, weights[:, None], weights.sum() - 0.1, 3000, 0)
    for column in (0, 11):
        assert follows((1 - x[:, column]) * weights[column] / 0.1, stats.beta(1, 11))


def test_gamma_inputs_given_their_sum_are_dirichlet():
    space = InputSpace.of([stats.gamma(1), stats.gamma(2), stats.gamma(4)])
    direction = space.spread / np.linalg.norm(space.spread)
    x = inverse(space, None, direction[:, None], space.normalize(np.full(3, 4.0)) @ direction, 3000, 0)
    assert follows(x[:, 0] / 12, stats.beta(1, 6))
    assert follows(x[:, 2] / 12, stats.beta(4, 3))


def test_one_large_input_among_many_small_ones_is_free_to_vary():
    direction = np.r_[1, np.full(299, 299**-0.5)] / 2**0.5
    x = inverse(InputSpace.of(dr.Uniform(-1, 1), 300), None, direction[:, None], 0.5, 1000, 0)
    centre, deviation = 0.5 * 2**0.5, 3**-0.5
    assert follows(x[:, 0], stats.truncnorm((-1 - centre) / deviation, (1 - centre) / deviation, centre, deviation))


@given(st.integers(0, 1000), st.integers(1, 6), st.sampled_from([dr.Uniform(2, 3), dr.LogNormal(), stats.t(3)]))
def test_the_active_variables_of_any_valid_input_can_be_inverted(seed, dim, distribution):
    generator, space = np.random.default_rng(seed), InputSpace.of(distribution, 6)
    directions = np.linalg.qr(generator.normal(size=(6, dim)))[0]
    y = space.normalize(space.quantile(generator.beta(0.5, 0.5, 6))) @ directions
    x = inverse(space, None, directions, y, 3, seed)
    assert np.abs(space.normalize(x) @ directions - y).max() < 1e-6
    assert ((x >= space.low) & (x <= space.high)).all()
