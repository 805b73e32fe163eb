import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distridge as dr
from distridge.analysis.indices import decompose
from distridge.analysis.sampler import ActiveSampler
from distridge.numerics.law import Law
from distridge.numerics.space import InputSpace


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


def test_ishigami_has_its_known_interaction_groups_and_shapley_effects(fitted):
    model = fitted(ishigami, dr.Uniform(-np.pi, np.pi), 3, 10, count=3, rows=1000, refine=False)
    found = model.sensitivities(second_order=True, method="shapley", samples=2**12)
    assert found.second_order == pytest.approx({("x1", "x2"): 0, ("x1", "x3"): 0.2437, ("x2", "x3"): 0}, abs=0.01)
    assert found.shapley == pytest.approx([0.4357, 0.4424, 0.1218], abs=0.01)
    assert found.intervals is None
    assert "x1 × x3  0.24" in repr(found)
    grouped = model.sensitivities(groups={"odd": ["x3", "x1"]}, samples=2**12)
    assert grouped.names == ("odd", "x2")
    assert [grouped.first_order, grouped.total] == pytest.approx(np.tile([0.5576, 0.4424], (2, 1)), abs=0.01)
    for groups, message in [
        ({"g": ["x1", "x9"]}, "names 'x9'"),
        ({"g": ["x1"], "h": "x1"}, "more than once"),
        ({"x2": ["x1", "x3"]}, "another name"),
        ({"g": []}, "empty"),
        (["x1"], "must map"),
    ]:
        with pytest.raises(dr.DistridgeError, match=message):
            model.sensitivities(groups=groups)


def test_of_many_inputs_the_pairs_that_interact_are_given(fitted):
    start = np.eye(20)[:, [17, 19, 0]]
    start[:17, 2] = 1
    model = fitted(lambda x: x[:, 17] * x[:, 19] + x[:, :17].sum(axis=1), dr.Normal(), 3, 2, count=20, start=start)
    pairs = model.sensitivities(second_order=True, samples=2**11).second_order
    assert len(pairs) == 16 * 15 / 2
    assert pairs["x18", "x20"] == pytest.approx(sum(pairs.values())) == pytest.approx(1 / 18, rel=0.2)


@pytest.mark.slow
def test_a_group_of_thousands_has_its_own_interactions(wide):
    models, direction = wide
    found = models["f"].sensitivities(groups={"rest": models.inputs.names[1:]}, samples=2**9)
    variance = 1 / 3 + (2 / 9 - 2 / 15 * np.sum(direction**4)) / 4
    assert found.first_order[0] == pytest.approx((1 / 6 + 1 / 72) / variance, abs=0.06)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(-0.95, 0.95))
def test_the_shares_of_a_combination_of_values_are_those_of_that_combination(seed, correlation):
    basis = np.random.default_rng(seed).normal(size=(2, 3))
    inputs = {"a": dr.Normal(), "b": dr.Integer(0, 3), "c": dr.Uniform(0, 1)}
    sampler = ActiveSampler.of(Law.of(InputSpace.of(dr.Inputs(inputs, {("a", "b"): correlation}))), np.eye(3))

    def shares(function):
        return decompose(function, sampler, list(np.arange(3)[:, None]), 64, seed, shapley=True)

    def terms(z):
        return np.column_stack([z[:, 0] * z[:, 2], z[:, 1] + z[:, 0]])

    mapped, direct = shares(terms), shares(lambda z: terms(z) @ basis)
    for measure in ("first_order", "total", "shapley"):
        assert mapped.along(measure, basis).value == pytest.approx(direct.along(measure).value)
        assert mapped.overall(measure, basis).value == pytest.approx(direct.overall(measure).value)
