import math

import numpy as np
import pytest
from scipy import stats

import distridge as dr

BOX = dr.Uniform(-1, 1)
# The function, its inputs and their number, the ridge that it is, and its threshold for a probability.
CASES = {
    "a sum of normals": (lambda x: x.sum(axis=1) / 30**0.5, dr.Normal(), 30, 1, 1, stats.norm.isf),
    "two separate regions": (lambda x: (x[:, 0] + x[:, 1]) ** 2 / 2, dr.Normal(), 4, 1, 2, stats.chi2(1).isf),
    "a shell": (lambda x: (x**2).sum(axis=1), dr.Normal(), 6, 6, 2, stats.chi2(6).isf),
    "a corner": (lambda x: x.sum(axis=1), BOX, 8, 1, 1, lambda p: 8 - 2 * (p * math.factorial(8)) ** (1 / 8)),
    "skewed inputs": (lambda x: x.sum(axis=1), stats.expon(), 5, 1, 1, stats.gamma(5).isf),
}


@pytest.mark.parametrize("probability", [1e-5, 1e-9])
@pytest.mark.parametrize("case", CASES)
def test_far_tails_are_resolved(fitted, case, probability):
    function, law, count, dim, degree, threshold = CASES[case]
    model = fitted(function, law, dim, degree, count=count)
    assert model.exceedance(threshold(probability)) == pytest.approx(probability, rel=0.1)
    assert threshold(1.1 * probability) < model.quantile(1 - probability) < threshold(probability / 1.1)


def test_the_lower_tail_and_what_cannot_happen(fitted):
    model = fitted(lambda x: x.sum(axis=1) / 2, dr.Normal(), 1, 1, count=4)
    assert model.quantile([1e-8, 0.5]) == pytest.approx([stats.norm.ppf(1e-8), 0], abs=0.02)
    assert 1 - model.exceedance(-5) == pytest.approx(stats.norm.cdf(-5), rel=0.1)
    assert fitted(lambda x: x.sum(axis=1), BOX, 1, 1, count=3).exceedance([3.01, np.inf]).tolist() == [0, 0]


def test_an_undeclared_input_leaves_the_others_their_tails():
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.normal(size=100), generator.integers(0, 3, 100)])
    model = dr.fit(dr.Samples(x, x @ [1, 0.3], inputs={"load": dr.Normal(), "bolts": None}))
    assert model.exceedance(6) == pytest.approx(stats.norm.sf(6 - 0.3 * x[:, 1]).mean(), rel=0.1)


def test_runs_alone_give_no_tail_beyond_themselves():
    x = np.random.default_rng(0).normal(size=(100, 2))
    model = dr.fit(dr.Samples(x, x.sum(axis=1)))
    for ask, argument in ((model.quantile, 0.9999), (model.exceedance, 9)):
        with pytest.raises(dr.DistridgeError, match="x1, x2 have no declared distribution"):
            ask(argument)
    assert model.quantile(0.9999, over="runs") == pytest.approx(x.sum(axis=1).max())
