"""Integers, categories and fixed values, against sums over their levels."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import distridge as dr

COST = np.array([1.0, -2.0, 4.0])
CHANCES = np.array([0.5, 0.3, 0.2])
INPUTS = {
    "cells": dr.Integer(1, 6),
    "metal": dr.Categorical(["steel", "brass", "zinc"], CHANCES),
    "gap": dr.Uniform(0, 1),
    "g": dr.Fixed(9.81),
}


def cell(x):
    return (x[:, 0] - 3.3) ** 2 + COST[x[:, 1].astype(int)] + 2 * x[:, 2]


@pytest.fixture(scope="module")
def model(exact):
    return exact(cell, INPUTS)


def test_moments_and_indices_are_the_sums_over_levels(model):
    squares = (np.arange(1, 7) - 3.3) ** 2
    variances = np.array([squares.var(), CHANCES @ (COST - CHANCES @ COST) ** 2, 1 / 3, 0])
    assert model.mean() == pytest.approx(squares.mean() + CHANCES @ COST + 1, rel=1e-3)
    assert model.std() == pytest.approx(variances.sum() ** 0.5, rel=1e-3)
    above = ((squares[:, None] + COST + 2 - 5) / 2).clip(0, 1).mean(axis=0) @ CHANCES
    assert model.exceedance(5) == pytest.approx(above, abs=1e-3)
    assert model.quantile(1 - above) == pytest.approx(5, abs=0.02)
    found = model.sensitivities(samples=2**13)
    assert found.method == "sobol"
    assert [found.first_order, found.total] == pytest.approx(np.tile(variances / variances.sum(), (2, 1)), abs=4e-3)
    assert found.derivative == pytest.approx([0, 0, 1, 0], abs=1e-6)


def test_far_tails_of_a_sum_of_counts(exact):
    counts = exact(lambda x: x.sum(axis=1), {"a": stats.poisson(3), "b": stats.poisson(5)})
    assert counts.exceedance([8, 26]) == pytest.approx(stats.poisson(8).sf([8, 26]), rel=0.05)
    assert counts.quantile([0.5, 1 - 1e-5]) == pytest.approx(stats.poisson(8).ppf([0.5, 1 - 1e-5]))


def test_predictions_take_labels_and_refuse_what_cannot_be(model):
    table = pd.DataFrame({"gap": [0.5, 0.25], "metal": ["zinc", "steel"], "cells": [3, 6]})
    assert model.predict(table) == pytest.approx([5.09, 8.79])
    assert model.gradient({"cells": 2, "metal": "brass", "gap": 0.1}).tolist() == [0, 0, pytest.approx(2), 0]
    for row, message in [([2.5, 0, 0, 9.81], "cells"), ([2, 3, 0, 9.81], "position"), ([2, 0, 0, 1.6], "Fixed")]:
        with pytest.raises(dr.DistridgeError, match=message):
            model.predict(np.array(row))


def test_optima_have_whole_numbers_and_labels(model):
    assert model.minimize().inputs == {"cells": 3, "metal": "brass", "gap": 0, "g": 9.81}
    assert model.maximize().x.tolist() == [6, 2, 1, 9.81]
    chosen = model.minimize(bounds={"metal": ["zinc", "steel"], "cells": (4.2, None), "gap": 0.5})
    assert (chosen.x.tolist(), chosen.fun) == ([5, 0, 0.5, 9.81], pytest.approx(4.89))
    assert "steel" in repr(chosen)
    within = model.minimize(within_data=True, starts=4)
    assert (within.inputs["cells"], within.inputs["metal"], within.beyond_data) == (3, "brass", False)
    for bounds, message in [({"cells": (2.2, 2.8)}, "can take"), ({"g": 1.6}, "Fixed"), ({"metal": "tin"}, "labels")]:
        with pytest.raises(dr.DistridgeError, match=message):
            model.minimize(bounds=bounds)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_a_constrained_optimum_is_that_of_trying_every_combination(exact, seed):
    generator = np.random.default_rng(seed)
    inputs = dict.fromkeys("abc", dr.Integer(0, 30)) | {"fill": dr.Uniform(0, 8)}
    worth, weight = generator.uniform(1, 3, (2, 4))

    def value(x):
        return x @ worth - 0.03 * (x**2).sum(axis=1)

    load = exact(lambda x: x @ weight, inputs, output="load")
    found = exact(value, inputs).maximize(constraints=(load, "<=", 50), starts=8)
    whole = np.array(list(itertools.product(range(31), repeat=3)))
    fill = (50 - whole @ weight[:3]) / weight[3]
    candidates = np.column_stack([whole, fill.clip(0, 8)])[fill >= 0]
    assert found.x == pytest.approx(candidates[value(candidates).argmax()], abs=1e-3)


def test_labels_that_are_numbers_take_a_range_or_a_list(exact):
    gauge = exact(lambda x: np.array([5.0, 1, 2, 0])[x[:, 0].astype(int)], {"d": dr.Categorical([8, 10, 12, 16])})
    chosen = [gauge.minimize(bounds={"d": bounds}).inputs["d"] for bounds in ((8, 12), [8, 12], (11, None))]
    assert chosen == [10, 12, 16]


def test_an_integer_among_a_billion(exact):
    wide = exact(lambda x: (x[:, 0] / 1e9 - 0.3) ** 2 + x[:, 1], {"n": dr.Integer(0, 10**9), "u": dr.Uniform(0, 1)})
    assert wide.mean() == pytest.approx(1 / 12 + 0.04 + 0.5, rel=1e-4)
    assert wide.minimize(starts=2).inputs["n"] == pytest.approx(3e8, rel=1e-3)


def test_the_inverse_map_gives_levels_with_their_conditional_chances(exact):
    inputs = {"n": stats.binom(4, 0.3), "u": dr.Normal(), "g": dr.Fixed(2)}
    line = exact(lambda x: x[:, 0] + x[:, 1], inputs, dim=1, degree=1)
    x = line.inverse_transform(line.transform([2, 0.5, 2]), 2000)
    chances = stats.binom(4, 0.3).pmf(range(5)) * stats.norm.pdf(2.5 - np.arange(5))
    assert x[:, 0] + x[:, 1] == pytest.approx(2.5)
    assert [np.mean(x[:, 0] == n) for n in range(5)] == pytest.approx(chances / chances.sum(), abs=0.05)
    assert (x[:, 2] == 2).all()


def test_whole_numbers_alone_reach_only_their_sums(exact):
    dice = exact(lambda x: x.sum(axis=1), dict.fromkeys("ab", dr.Integer(1, 6)), dim=1, degree=1)
    assert set(map(tuple, dice.inverse_transform(dice.transform([1, 3]), 50))) == {(1, 3), (2, 2), (3, 1)}
    with pytest.raises(dr.DistridgeError, match="between the levels"):
        dice.inverse_transform(dice.transform([[1, 3], [1, 4]]).mean(axis=0))


def test_a_missing_label_or_range_is_a_gap_and_two_levels_are_none(exact):
    assert not exact(cell, INPUTS | {"cells": dr.Integer(0, 1), "metal": dr.Categorical([False, True])}).gaps
    no_brass = exact(cell, INPUTS, drawn=INPUTS | {"metal": dr.Categorical(list("abc"), [0.5, 0, 0.5])})
    with pytest.raises(dr.DistridgeError, match="no run has 'brass' for metal"):
        no_brass.mean()
    assert no_brass.minimize(within_data=True, starts=2).inputs["metal"] == "steel"
    (gap,) = exact(cell, INPUTS, drawn=INPUTS | {"cells": dr.Integer(1, 3)}).gaps
    assert "cells runs only from 1 to 3, which is 50%" in gap.text
