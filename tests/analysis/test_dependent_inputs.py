"""Correlated inputs and shares, against the closed forms of Gaussian and Dirichlet distributions."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

import distridge as dr

SLOPES = np.array([1.0, 2.0, -1.5])
CORRELATION = np.array([[1, -0.9, 0], [-0.9, 1, 0], [0, 0, 1]])
PAIR = dr.Inputs(dict.fromkeys("abc", dr.Normal()), correlation={("a", "b"): -0.9})
ALPHA = np.array([1.0, 2.0, 4.0])
MIXTURE = dr.Inputs({name: stats.gamma(a) for name, a in zip("abc", ALPHA, strict=True)}, shares=[("a", "b", "c")])
LINE = {"dim": 1, "degree": 1}


def shapley(explained, count):
    """From the variance that each set of inputs explains."""
    effects = np.zeros(count)
    for size, i in itertools.product(range(count), repeat=2):
        for known in itertools.combinations(set(range(count)) - {i}, size):
            effects[i] += (explained([*known, i]) - explained(list(known))) / (count * math.comb(count - 1, size))
    return effects / effects.sum()


def linear_shapley(slopes, covariance):
    """For inputs whose conditional means are linear, as Gaussian and Dirichlet ones' are."""
    link = covariance @ slopes
    return shapley(
        lambda s: link[s] @ np.linalg.pinv(covariance[np.ix_(s, s)], 1e-9) @ link[s] if s else 0, len(slopes)
    )


@pytest.fixture(scope="module")
def pair(exact):
    return exact(lambda x: x @ SLOPES, PAIR, **LINE)


@pytest.fixture(scope="module")
def mixture(exact):
    return exact(lambda x: x @ SLOPES, MIXTURE, **LINE)


def test_moments_and_far_tails_of_correlated_normals(pair):
    std = np.sqrt(SLOPES @ CORRELATION @ SLOPES)
    assert not pair.gaps
    assert (pair.mean(), pair.std()) == pytest.approx((0, std), abs=1e-3)
    assert pair.exceedance(5.5 * std) == pytest.approx(special.ndtr(-5.5), rel=0.05)
    assert pair.quantile(1e-6) == pytest.approx(std * special.ndtri(1e-6), rel=5e-3)


def test_shapley_effects_are_given_and_named(pair):
    found = pair.sensitivities(samples=2**13)
    assert found.shapley == pytest.approx(linear_shapley(SLOPES, CORRELATION), abs=3e-3)
    assert found.first_order == pytest.approx((CORRELATION @ SLOPES) ** 2 / 3.65, abs=5e-3)
    assert found.total == pytest.approx([0.19 / 3.65, 0.76 / 3.65, 2.25 / 3.65], abs=3e-3)
    assert found.method == found.to_dict()["method"] == found.to_xarray().method == "shapley"
    assert "Shapley effects" in repr(found).splitlines()[0]
    for request in ({"method": "sobol"}, {"second_order": True}):
        with pytest.raises(dr.DistridgeError, match=r"a, b depend on others.*groups="):
            pair.sensitivities(**request)


def test_a_group_that_holds_the_dependence_has_sobol_indices(pair):
    found = pair.sensitivities(groups={"both": ["a", "b"]}, samples=2**11)
    assert (found.method, found.names) == ("sobol", ("both", "c"))
    assert found.first_order == pytest.approx([1.4 / 3.65, 2.25 / 3.65], abs=5e-3)


def test_shapley_effects_of_more_inputs_than_can_be_enumerated(exact):
    slopes, names = np.array([1, 0, -2, 1, 1.5, 0.5, 1, 0.01, 0]), "abcdefghi"
    correlation = {("a", "b"): 0.8, ("b", "c"): 0.4, ("d", "e"): -0.7}
    model = exact(lambda x: x @ slopes, dr.Inputs(dict.fromkeys(names, dr.Normal()), correlation), **LINE)
    found = model.sensitivities(samples=2**14)
    assert found.shapley == pytest.approx(linear_shapley(slopes, model.inputs.correlation), abs=0.007)
    assert found.shapley[-1] < 1e-9


def test_a_level_tells_only_the_interval_of_its_score(exact):
    inputs = dr.Inputs({"on": dr.Categorical([False, True]), "u": dr.Normal()}, correlation={("on", "u"): 0.9})
    found = exact(lambda x: x[:, 1], inputs, **LINE).sensitivities(samples=2**14)
    told = 0.81 * 2 / np.pi
    assert found.shapley == pytest.approx([told / 2, 1 - told / 2], abs=0.015)


def test_dirichlet_moments_and_effects(mixture):
    law = stats.dirichlet(ALPHA)
    assert not mixture.gaps
    assert (mixture.mean(), mixture.std() ** 2) == pytest.approx(
        (law.mean() @ SLOPES, SLOPES @ law.cov() @ SLOPES), rel=5e-3
    )
    assert mixture.sensitivities(samples=2**13).shapley == pytest.approx(linear_shapley(SLOPES, law.cov()), abs=0.01)


def test_the_far_tail_of_a_share(exact):
    first = exact(lambda x: x[:, 0], MIXTURE, **LINE)
    assert first.exceedance(0.9) == pytest.approx(stats.beta(1, 6).sf(0.9), rel=0.1)


def test_optima_and_the_domain_keep_to_the_simplex(exact, mixture):
    assert mixture.maximize(starts=4).x.tolist() == [0, 1, 0]
    capped = mixture.maximize(bounds={"b": (0, 0.3), "c": (0.1, 1)}, starts=4)
    assert capped.x == pytest.approx([0.6, 0.3, 0.1])
    within = mixture.maximize(within_data=True, starts=2)
    assert (within.x.sum(), within.beyond_data) == (pytest.approx(1, abs=1e-12), False)
    with pytest.raises(dr.DistridgeError, match="must sum to 1"):
        mixture.minimize(bounds=(0, 0.3))
    assert mixture.domain().outline == pytest.approx(np.sort(mixture.transform(np.eye(3))[:, 0])[[0, -1]])
    inputs = dr.Inputs(dict.fromkeys("abcd", dr.Uniform(0, 1)), shares=[("a", "b", "c")])
    bowl = exact(lambda x: (x[:, 0] - 0.2) ** 2 + (x[:, 1] - 0.7 + 0.1 * x[:, 3]) ** 2 + 0 * x[:, 2], inputs, dim=2)
    assert bowl.minimize(bounds={"d": 1}, starts=4).x == pytest.approx([0.2, 0.6, 0.2, 1], abs=1e-4)
    corners = bowl.transform(np.array([[*share, d] for share in np.eye(3) for d in (0, 1)]))
    turns = np.random.default_rng(0).normal(size=(2, 50))
    assert (bowl.domain().outline @ turns).max(axis=0) == pytest.approx((corners @ turns).max(axis=0))


def test_no_optimum_lies_in_a_corner_that_the_correlation_rules_out(exact, pair):
    found = pair.maximize(bounds={"a": (-9, 9), "b": (-9, 9), "c": 0}, starts=4)
    assert found.fun == pytest.approx(np.sqrt(1.4 * stats.chi2(2).ppf(0.99)), rel=1e-3)
    assert "correlation of a, b limits" in repr(found)
    inputs = dr.Inputs({"a": dr.Uniform(0, 1), "b": dr.Uniform(0, 1), "n": dr.Integer(1, 5)}, {("a", "b"): 0.9})
    apart, along = (exact(lambda x, sign=sign: x @ [1, sign, 1], inputs, **LINE) for sign in (-1, 1))
    best = apart.maximize(starts=4)
    assert best.x == pytest.approx([0.751, 0.249, 5], abs=5e-3)
    assert apart.maximize(region=1, starts=2).x.tolist() == [1, 0, 5]
    assert along.maximize(starts=2).x.tolist() == [1, 1, 5]
    with pytest.raises(dr.DistridgeError, match=r"No inputs were found.*correlation of a, b"):
        apart.maximize(bounds={"a": 1, "b": 0}, starts=2)


def test_the_inverse_map_has_the_conditional_density(pair, mixture):
    x = pair.inverse_transform(pair.transform([0, 1, 0]), 2000)
    link = CORRELATION @ SLOPES
    assert x @ SLOPES == pytest.approx(2)
    assert x.mean(axis=0) == pytest.approx(2 * link / 3.65, abs=0.1)
    assert np.cov(x.T) == pytest.approx(CORRELATION - np.outer(link, link) / 3.65, abs=0.12)
    x = mixture.inverse_transform(mixture.transform([0.2, 0.3, 0.5]), 200)
    assert [x.sum(axis=1), x @ SLOPES] == pytest.approx(np.repeat([[1], [0.05]], 200, axis=1), abs=1e-6)
    assert x.min() >= 0 < np.ptp(x[:, 0]) - 0.2
    assert mixture.inverse_transform(mixture.transform([0, 1, 0]))[0] == pytest.approx([0, 1, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("drawn", "declared", "is_gap"), [(0.99, 0.99, False), (0, 0.9, False), (-0.9, 0.9, True), (0.99, 0.5, True)]
)
def test_runs_are_held_against_the_declared_correlation(exact, drawn, declared, is_gap):
    def inputs(value):
        return dr.Inputs(dict.fromkeys("abc", dr.Uniform(0, 1)), correlation={("a", "b"): value})

    model = exact(lambda x: x @ SLOPES, inputs(declared), drawn=inputs(drawn), **LINE)
    assert ["a, b move together" in gap.text for gap in model.gaps] == [True] * is_gap


@pytest.mark.slow
@pytest.mark.parametrize("design", ["random", "sobol", "lhs"])
def test_honest_designs_of_every_kind_of_input_are_not_refused(tmp_path, design):
    kinds = {"n": dr.Integer(1, 5), "on": dr.Categorical([False, True]), "k": stats.poisson(2), "g": dr.Fixed(1)}
    kinds |= {"t": dr.Normal(), "u": dr.LogUniform(1, 9), "v": dr.Uniform(0, 1)} | dict(MIXTURE)
    refused = []
    for seed, (rows, strength) in enumerate(itertools.product([20, 32, 50, 100, 400], [-0.99, -0.9, 0.5, 0.95])):
        inputs = dr.Inputs(kinds, {("t", "u"): strength, ("n", "on"): strength}, MIXTURE.shares)
        dr.sample(tmp_path / str(seed), inputs, rows, design=design, seed=seed)
        x = np.asarray(dr.open_zarr(tmp_path / str(seed)).x)
        refused += dr.fit(dr.Samples(x, x[:, 4], inputs=inputs), **LINE, smoothing=1e-9, refine=False).gaps
    assert len(refused) <= 1
