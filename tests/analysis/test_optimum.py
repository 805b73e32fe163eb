from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

import distridge as dr
from distridge.models.positive import Positive
from distridge.numerics.predictor import Projected

BOX = dr.Uniform(-1, 1)


def test_a_monotone_ridge_is_best_at_a_corner_beyond_the_data(fitted):
    inputs = {"a": dr.Uniform(0.1, 0.7), "b": dr.LogUniform(1e-6, 1e-2), "c": dr.Uniform(1e6, 3e6)}
    model = fitted(lambda x: 10 * x[:, 0] - np.log10(x[:, 1]) + x[:, 2] / 1e6, inputs, 1, 1)
    least, greatest = model.minimize(), model.maximize()
    assert (least.x.tolist(), greatest.x.tolist()) == ([0.1, 1e-2, 1e6], [0.7, 1e-6, 3e6])
    assert (least.fun, greatest.fun) == pytest.approx((4, 16))
    assert least.beyond_data
    assert least.interval is None
    assert "beyond the data" in repr(least)


def test_beyond_the_data_the_interval_of_a_positive_output_reaches_below_zero():
    generator = np.random.default_rng(0)
    x = generator.uniform(-1, 1, (80, 8))
    runs = dr.Samples(x, 6 + x.sum(axis=1) + 0.05 * generator.normal(size=80), inputs=BOX)
    assert runs.f.min() > 0
    plane = dr.fit(runs, dim=1, degree=1, smoothing=0, validate=True)
    model = replace(plane, predictor=Projected(Positive(plane.profile, 0.02), plane.span))
    least = model.minimize(starts=2)
    assert least.interval[0] < 6 + least.x.sum() < 0 < least.fun < least.interval[1]
    assert "kept above 0" in repr(least)
    assert "kept above 0" not in repr(plane.minimize(starts=2))


@pytest.mark.parametrize("seed", range(3))
def test_the_global_minimum_is_found_among_many(fitted, seed):
    def waves(y):
        return np.cos(7 * y) + 0.3 * (y - 1.2) ** 2

    model = fitted(lambda x: waves(x.sum(axis=1)), BOX, 1, 26, count=2, rows=3000, start=[1, 1])
    grid = np.linspace(-2, 2, 40001)
    found = model.minimize(seed=seed)
    assert found.fun == pytest.approx(waves(grid).min(), abs=1e-4)
    assert found.x == pytest.approx(np.full(2, grid[waves(grid).argmin()] / 2), abs=1e-3)
    assert not found.beyond_data


@pytest.mark.parametrize("count", [6, 110])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_constraints_agree_with_a_linear_programme(fitted, count, scale):
    cost, gain = np.random.default_rng(1).normal(size=(2, count))
    drag = fitted(lambda x: scale * x @ cost, BOX, 1, 1, count=count)
    lift = fitted(lambda x: x @ gain / scale, BOX, 1, 1, count=count, output="lift")
    level = 0.8 * np.abs(gain).sum()
    exact = optimize.linprog(cost, [-gain], [-level], bounds=(-1, 1))
    found = drag.minimize(constraints=[(lift, ">=", level / scale)], starts=3)
    assert found.fun == pytest.approx(scale * exact.fun, rel=1e-4, abs=0)
    assert lift.predict(found.x) >= level / scale
    equal = drag.maximize(constraints=(lift, "==", 0), starts=3)
    assert equal.fun / scale == pytest.approx(
        -optimize.linprog(-cost, A_eq=[gain], b_eq=[0], bounds=(-1, 1)).fun, rel=1e-4
    )
    with pytest.raises(dr.DistridgeError, match="nearest give lift"):
        drag.minimize(constraints=[(lift, ">=", 2 * level / scale)], starts=2)


@pytest.mark.parametrize("seed", range(3))
def test_of_equally_good_inputs_the_most_central_are_given(fitted, seed):
    slopes = np.array([2, 1, 0.5, 0])
    model = fitted(lambda x: (x @ slopes - 3) ** 2 - (x @ slopes - 3) ** 4 / 30, BOX, 1, 4, count=4)
    found = model.minimize(constraints=(model, ">=", 0), seed=seed)
    target = found.x @ slopes
    nearest = optimize.minimize(
        lambda x: x @ x,
        np.zeros(4),
        bounds=[(-1, 1)] * 4,
        constraints=optimize.LinearConstraint(slopes, target, target),
    )
    assert found.x == pytest.approx(nearest.x, abs=1e-3)


def test_unbounded_inputs_need_bounds_which_can_also_fix_an_input(fitted):
    model = fitted(
        lambda x: x[:, 0] + np.log(x[:, 1]) + x[:, 2], {"a": dr.Normal(), "b": dr.LogNormal(), "c": BOX}, 1, 1
    )
    with pytest.raises(dr.DistridgeError, match=r"bounds=.* for a, b"):
        model.minimize()
    assert model.minimize(bounds={"a": (-2, 2), "b": (0.5, 0.5), "c": (None, 0)}).x.tolist() == [-2, 0.5, -1]
    assert model.maximize(bounds=(0.25, 0.5)).x.tolist() == [0.5] * 3
    assert model.maximize(bounds=[(0, 1), (1, 2), (0, 0.5)]).x.tolist() == [1, 2, 0.5]
    for bounds, message in [
        ((2, 1), "low ≤ high"),
        ((-1, 1), "positive"),
        ({"z": (0, 1)}, "names 'z'"),
        ([1, 2, 3], "pair"),
    ]:
        with pytest.raises(dr.DistridgeError, match=message):
            model.minimize(bounds=bounds)


def test_undeclared_inputs_stay_in_the_range_of_the_runs():
    x = np.c_[np.random.default_rng(0).normal(size=(100, 2)), np.full(100, 0.3)]
    model = dr.fit(dr.Samples(x, x @ [1, -2, 1]), dim=1, degree=1, gradient_weight=0, smoothing=0)
    assert model.minimize().x == pytest.approx([x[:, 0].min(), x[:, 1].max(), 0.3])
    within = model.minimize(within_data=True)
    assert not within.beyond_data
    assert -1e-12 <= within.fun - model.predict(x).min() < 0.5 * model.std()


def test_thousands_of_inputs(wide):
    models, direction = wide
    found = models.maximize("f", constraints="first <= 0.25")
    y = direction[1:].sum() + 0.25 * direction[0]
    assert found.fun == pytest.approx(y + y**2 / 2, rel=1e-5)
    assert models["f"].minimize().fun == pytest.approx(-0.5)


def test_bad_constraints_are_refused(fitted):
    model, other = (fitted(lambda x: x.sum(axis=1), BOX, 1, 1, count=count) for count in (2, 3))
    for constraint, message in [
        ("Lift>=0.3", "needs a model of 'Lift'"),
        ("f>=high", "must be like"),
        ((model, "!=", 0), "relation"),
        ((other, ">=", 0), "same inputs"),
    ]:
        with pytest.raises(dr.DistridgeError, match=message):
            model.minimize(constraints=[constraint])


def test_least_drag_at_a_given_lift(naca):
    models = dr.fit(naca, dim=3, degree=3, gradient_weight=0, smoothing=0, validate=True)
    anywhere = models.minimize("Drag", constraints=["Lift>=0.5"])
    within = models.minimize("Drag", constraints=["Lift>=0.5"], within_data=True)
    lift, drag = models.predict(naca.x).T
    assert anywhere.fun <= within.fun < np.quantile(drag[lift >= 0.5], 0.05)
    assert (anywhere.beyond_data, within.beyond_data) == (True, False)
    for found in (anywhere, within):
        assert found.constraints["Lift >= 0.5"].fun == models["Lift"].predict(found.x) >= 0.5
        assert found.interval == models["Drag"].predict_interval(found.x)
        assert np.abs(found.x).max() <= 0.01
