"""Each kind of input and their joint distribution, against closed forms."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import distridge as dr
from distridge.numerics.kinds import as_distribution
from distridge.numerics.labels import in_input_order, with_categories
from distridge.numerics.space import InputSpace

SHARE = dr.Uniform(0, 1)
MIXED = dr.Inputs(
    {
        "cells": dr.Integer(2, 5),
        "metal": dr.Categorical(["steel", "brass", "tin"], [0.5, 0.25, 0.25]),
        "cooled": dr.Categorical([False, True]),
        "size": dr.Categorical([8, 2.5]),
        "g": dr.Fixed(9.81),
        "solver": dr.Fixed("fast"),
        "load": dr.LogNormal(0, 0.5),
        "a": SHARE,
        "b": SHARE,
    },
    correlation={("load", "cells"): 0.6},
    shares=[("a", "b")],
    units={"load": "kN"},
)


def stored(inputs):
    return InputSpace.from_list(json.loads(json.dumps(InputSpace.of(inputs).to_list(), allow_nan=False)))


def draws(inputs, power=14):
    return stored(inputs).quantile(stats.qmc.Sobol(len(inputs), rng=0).random_base2(power))


@given(st.integers(-(10**9), 10**9), st.integers(2, 50))
def test_whole_numbers_are_equally_likely_with_both_ends(low, count):
    integer = dr.Integer(low, low + count - 1)
    values = integer.quantile((np.arange(3 * count) + 0.5) / (3 * count))
    assert values.tolist() == np.repeat(np.arange(low, low + count), 3).tolist()
    assert integer.quantile([0, 1]).tolist() == [low, low + count - 1]
    assert integer.cdf(np.array([low - 1, low, low + count])).tolist() == [0, 1 / count, 1]


def test_a_declaration_survives_storing_with_its_types():
    assert stored(MIXED).joint == MIXED
    alike = {"a": dr.Categorical([False, True]), "b": dr.Categorical([0, 1]), "c": dr.Fixed(1), "d": dr.Fixed(1.0)}
    assert list(map(type, stored(alike).decode(np.ones(4)).values())) == [bool, int, int, float]
    assert stored(MIXED).arranged(["load", "cells"]).correlation == {("load", "cells"): 0.6}


def test_categories_have_their_probabilities_and_a_fixed_input_is_0_when_normalised():
    x, space = draws(MIXED, 10), stored(MIXED)
    assert np.bincount(x[:, 1].astype(int)).tolist() == [512, 256, 256]
    assert set(x[:, 4]) == {9.81}
    assert not space.normalize(x)[:, space.fixed].any()
    assert space.continuous.tolist() == [False] * 6 + [True] * 3


DISCRETE = [
    (stats.poisson(3, loc=2), 5, 3),
    (stats.binom(10, 0.3), 3, 2.1),
    (stats.randint(1, 7), 3.5, 35 / 12),
    (stats.rv_discrete(values=([0.5, 2, 7], [0.2, 0.3, 0.5]))(loc=1), 5.2, 8.11),
    (stats.poisson_binom([0.1, 0.5]), 0.6, 0.34),
    (stats.geom(1e-5), 1e5, 1e10),
    *([(stats.Binomial(n=10, p=0.3), 3, 2.1)] if hasattr(stats, "Binomial") else []),
]
CONTINUOUS = [
    (stats.truncate(stats.Normal(), lb=0), (2 / np.pi) ** 0.5, 1 - 2 / np.pi),
    (3 * stats.make_distribution(stats.gamma)(a=2.0) + 1, 7, 18),
    (stats.Mixture([stats.Normal(), stats.Normal(mu=4)]), 2, 5),
]


@pytest.mark.parametrize(("given", "mean", "variance"), DISCRETE + CONTINUOUS)
def test_scipy_distributions_keep_their_moments(given, mean, variance):
    x, space = draws({"a": given}, 12), stored({"a": given})
    assert (x.mean(), x.var()) == pytest.approx((mean, variance), rel=5e-3)
    assert space.continuous[0] == any(given is each for each, *_ in CONTINUOUS)
    space.check_levels(x)


def test_scipys_new_kind_is_known_by_its_quantiles():
    assert as_distribution(2 * stats.Normal(mu=1, sigma=0.1) + 3, "a") == dr.Normal(5, 0.2)
    assert as_distribution(stats.exp(stats.Normal(mu=1, sigma=0.3)), "a") == dr.LogNormal(1, 0.3)
    assert as_distribution(stats.Uniform(a=1, b=3) - 1, "a") == dr.Uniform(0, 2)
    assert as_distribution(stats.truncate(stats.Normal(), -6, 6), "a").support == (-6, 6)
    gamma = as_distribution(stats.make_distribution(stats.gamma)(a=2.0), "a")
    assert gamma.support == (0, np.inf)
    assert gamma.quantile(1 - 1e-9) == pytest.approx(stats.gamma(2).isf(1e-9), rel=1e-5)


def test_correlation_is_that_of_normal_scores_and_leaves_the_marginals():
    inputs = {"u": SHARE, "free": SHARE, "v": SHARE, "k": dr.LogNormal(1, 2)}
    matrix = np.array([[1, 0, -0.9, 0.3], [0, 1, 0, 0], [-0.9, 0, 1, 0], [0.3, 0, 0, 1]])
    joint = dr.Inputs(inputs, correlation={("v", "u"): -0.9, ("u", "k"): 0.3})
    x = draws(joint)
    scores = np.column_stack([special.ndtri(x[:, :3]), (np.log(x[:, 3]) - 1) / 2])
    np.testing.assert_allclose(scores.T @ scores / len(x), matrix, atol=2e-3)
    assert np.corrcoef(x.T)[0, 2] == pytest.approx(6 / np.pi * np.arcsin(-0.45), abs=1e-3)
    frame = pd.DataFrame(matrix, list(inputs), list(inputs))
    assert dr.Inputs(inputs, matrix) == dr.Inputs(inputs, frame.iloc[::-1, [1, 0, 3, 2]]) == joint


@pytest.mark.parametrize(
    ("marginals", "alpha"),
    [([SHARE] * 4, [1] * 4), ([stats.gamma(a) for a in (2, 0.5, 5)], [2, 0.5, 5]), ([SHARE] * 2, [1, 1])],
)
def test_shares_follow_dirichlets_distribution(marginals, alpha):
    names = list("abcd"[: len(alpha)])
    x = draws(dr.Inputs(dict(zip(names, marginals, strict=True)), shares=[names]))
    np.testing.assert_allclose(x.mean(axis=0), stats.dirichlet(alpha).mean(), rtol=2e-3)
    np.testing.assert_allclose(np.cov(x.T), stats.dirichlet(alpha).cov(), rtol=1e-2)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_the_far_tails_of_a_share_are_those_of_its_beta_distribution(count):
    names, tails = list("abcde"[:count]), np.array([1e-3, 1e-6, 1e-9])
    space = InputSpace.of(dr.Inputs(dict.fromkeys(names, SHARE), shares=[names]))
    low, high = (space.quantile(np.outer(p, np.ones(count)))[:, 0] for p in (tails, 1 - tails))
    np.testing.assert_allclose([stats.beta(1, count - 1).cdf(low), (1 - high) ** (count - 1)], [tails] * 2, rtol=0.05)


def test_narrow_gaussian_shares_are_conditioned_on_their_sum():
    mean, variance = np.array([0.2, 0.3, 0.49]), np.array([0.001, 0.02, 0.01]) ** 2
    inputs = {name: dr.Normal(m, v**0.5) for name, m, v in zip("abc", mean, variance, strict=True)}
    x = draws(dr.Inputs(inputs, shares=[("a", "b", "c")]))
    np.testing.assert_allclose(x.mean(axis=0), mean + 0.01 * variance / variance.sum(), atol=2e-5)
    np.testing.assert_allclose(x.var(axis=0), variance - variance**2 / variance.sum(), rtol=1e-2)


@given(st.lists(st.tuples(st.floats(0, 0.24), st.floats(0.51, 1)), min_size=2, max_size=3))
def test_shares_sum_to_1_within_their_bounds(bounds):
    inputs = {f"s{i}": dr.Uniform(*ends) for i, ends in enumerate(bounds)}
    cube = np.random.default_rng(0).choice([0, 0.3, 0.8, 1], (64, len(bounds)))
    x = InputSpace.of(dr.Inputs(inputs, shares=[list(inputs)])).quantile(cube)
    np.testing.assert_allclose(x.sum(axis=1), 1, atol=1e-14)
    assert ((x >= np.array(bounds)[:, 0]) & (x <= np.array(bounds)[:, 1])).all()


THREE = dict.fromkeys("abc", SHARE)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dr.Integer(1, 2.5), "whole number"),
        (lambda: dr.Integer(3, 3), "Use Fixed"),
        (lambda: dr.Categorical("ab"), "must be a list"),
        (lambda: dr.Categorical({"a", "b"}), "must be a list"),
        (lambda: dr.Categorical(["a"]), "two or more"),
        (lambda: dr.Categorical([1, "1"]), "more than once"),
        (lambda: dr.Categorical(["a", None]), "must be a string"),
        (lambda: dr.Categorical(["a", "b"], [1, 2]), "sum to 1"),
        (lambda: dr.Fixed(np.nan), "finite"),
        (lambda: dr.Inputs({"a": stats.Normal}), "with its parameters"),
        (lambda: dr.Inputs({"a": stats.Normal(mu=[0, 1])}), "are arrays"),
        (lambda: dr.Inputs({"a": stats.Normal(sigma=-1)}), "not finite"),
        (lambda: dr.Inputs(THREE, {("a", "b"): 0.9, ("b", "c"): 0.9}), "not positive definite"),
        (lambda: dr.Inputs(THREE, {("a", "z"): 0.5}), r"correlation names \['z'\]"),
        (lambda: dr.Inputs(THREE, {("a", "b"): 1}), "strictly between"),
        (lambda: dr.Inputs(THREE, {("a", "a"): 0.5}), "pairs of two inputs"),
        (lambda: dr.Inputs(THREE, {("a", "b"): 0.5, ("b", "a"): 0.4}), "Give one"),
        (lambda: dr.Inputs(THREE, np.triu(np.ones((3, 3)))), "symmetric 3 × 3"),
        (lambda: dr.Inputs(THREE | {"b": dr.Fixed(1)}, {("a", "b"): 0.5}), "which is Fixed"),
        (lambda: dr.Inputs(THREE, {("a", "c"): 0.5}, [("a", "b")]), "which is a share"),
        (lambda: dr.Inputs(THREE, shares=[("a", "b"), ("b", "c")]), "'b' more than once"),
        (lambda: dr.Inputs(THREE, shares=[("a",)]), "two or more"),
        (lambda: dr.Inputs(THREE | {"b": dr.Integer(0, 1)}, shares=[("a", "b")]), "continuous"),
        (lambda: dr.Inputs(dict.fromkeys("ab", dr.Uniform(0, 0.4)), shares=[("a", "b")]), "from 0 to 0.8"),
        (lambda: dr.Inputs(THREE, units={"z": "m"}), r"units names \['z'\]"),
    ],
)
def test_a_faulty_declaration_is_explained(make, message):
    with pytest.raises(dr.DistridgeError, match=message):
        make()


@pytest.mark.parametrize("container", [dict, pd.DataFrame, lambda d: xarray.Dataset.from_dataframe(pd.DataFrame(d))])
def test_points_by_name_hold_labels_and_may_leave_out_fixed_inputs(container):
    x, space = draws(MIXED, 4), stored(MIXED)
    named = space.decode(x)
    assert set(named["metal"]) == {"steel", "brass", "tin"}
    np.testing.assert_array_equal(in_input_order(container(named), space), x)
    del named["g"], named["solver"]
    np.testing.assert_array_equal(in_input_order(container(dict(reversed(named.items()))), space), x)
    np.testing.assert_array_equal(in_input_order(space.decode(x[3]), space), x[3])


def test_a_label_may_be_spelt_as_in_a_file_but_is_never_guessed():
    space = InputSpace.of({"on": dr.Categorical([True, False]), "n": dr.Categorical([2, 1, 0.1])})
    given = {"on": ["FALSE", np.True_, None], "n": ["1.0", np.float32(0.1), 2]}
    np.testing.assert_array_equal(in_input_order(given, space), [[1, 1], [0, 2], [np.nan, 0]])
    assert in_input_order([[True, 1], [1, "2"]], space).tolist() == [[0, 1], [1, 0]]
    assert in_input_order({"a": "e\u0301"}, InputSpace.of({"a": dr.Categorical(["e", "\u00e9"])})).tolist() == [1]
    assert in_input_order((False, 2), space).tolist() == [1, 2]
    for wrong in ({"on": 1, "n": 2}, {"on": True, "n": 0}):
        with pytest.raises(dr.DistridgeError, match="none of its labels"):
            in_input_order(wrong, space)


def test_columns_of_text_or_booleans_become_categories_with_their_weighted_frequencies():
    frame = pd.DataFrame({"t": [1.5, 2, 3, 4], "metal": ["tin", "brass", "tin ", "tin"], "on": True, "site": "x"})
    x, inputs = with_categories(frame, None, np.array([1, 5, 1, 1]))
    assert np.asarray(x).T.tolist() == [[1.5, 2, 3, 4], [1, 0, 1, 1], [1] * 4, [0] * 4]
    assert dict(inputs) == {
        "t": None,
        "metal": dr.Categorical(["brass", "tin"], [5 / 8, 3 / 8]),
        "on": dr.Categorical([False, True], [0, 1]),
        "site": dr.Fixed("x"),
    }
    for doubtful in (["1.5", "2", "n/a", "2"] * 3, [f"run-{i}" for i in range(12)]):
        with pytest.raises(dr.DistridgeError, match="neither numbers nor categories"):
            with_categories(pd.DataFrame({"a": doubtful}), None)
