"""What the page says, against closed forms."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pages import report, summary, tables, words
from scipy import stats

import distridge as dr
from distridge.plot import canvas
from distridge.report import influence, inputs
from distridge.report.tables import Amounts

pytestmark = pytest.mark.usefixtures("without_figures")

LINEAR = {"dim": 1, "degree": 1, "smoothing": 0, "validate": True}
LONG = "Positive electrode active material volume fraction after calendering"


def normal(rows, columns):
    return np.random.default_rng(0).normal(size=(rows, columns))


def value(cell, unit):
    return float(re.fullmatch(rf"(\S+) {unit}", cell)[1].replace(",", ""))


def test_quantiles_are_the_closed_forms_with_units_and_enough_digits(tmp_path):
    x = normal(200, 2)
    runs = dr.Samples(x, 1300 + 0.03 * x[:, 0] - 0.04 * x[:, 1], inputs=dr.Normal(), outputs={"T": dr.Output("K")})
    page = report(tmp_path, runs, model=dr.fit(runs, **LINEAR))
    (table,), (ranking,) = tables(page, "By the model"), tables(page, "As it rises")
    truth = stats.norm(1300, 0.05)
    expected = {"Mean": 1300, "Standard deviation": 0.05, "1% lie below": truth.ppf(0.01), "Median": 1300}
    for row, number in (expected | {"95% lie below": truth.ppf(0.95)}).items():
        assert value(table[row]["By the model"], "K") == pytest.approx(number, abs=1e-3)
        assert table[row]["95% interval"].endswith(" K")
    assert value(table["Mean"]["In 200 runs"], "K") == pytest.approx(runs.f.mean(), abs=1e-3)
    assert [(name, row["As it rises"], row["Share of the variance"]) for name, row in ranking.items()] == [
        ("x2", "output falls", "64%"),
        ("x1", "output rises", "36%"),
    ]


def test_a_large_error_is_the_one_thing_to_distrust(tmp_path):
    x, noise = np.hsplit(normal(400, 3), [2])
    runs = dr.Samples(x, x[:, 0] + 0.52 * noise[:, 0], inputs=dr.Normal(), outputs={"lift": dr.Output("N")})
    page = report(tmp_path, runs, model=(model := dr.fit(runs, **LINEAR)))
    (doubt,) = re.findall(r"<li>(.*?)</li>", page)
    share = model.report.validation_rmse / model.report.output_std
    assert 0.4 < share < 0.5
    assert f"by {model.report.validation_rmse:.3f} N, which is {share:.0%} of" in doubt
    assert "What to distrust" in summary(page)


def test_a_doubt_of_every_output_is_stated_once(tmp_path):
    x = normal(80, 2)
    runs = dr.Samples(x, np.where(np.arange(80)[:, None] < 3, np.nan, x), inputs=dr.Normal())
    page = report(tmp_path, runs, model=dr.fit(runs, **LINEAR))
    assert re.findall(r"<li>(.*?)</li>", page) == ["3 of the 80 runs that were tried failed."]
    assert "What to distrust in every output" in page


def test_a_run_that_was_set_aside_is_not_held_against_the_model(tmp_path):
    x = normal(80, 2)
    f = x[:, 0] + 0.01 * np.sin(9 * x[:, 1])
    f[3] = 1e6
    model = dr.fit(runs := dr.Samples(x, f, inputs=dr.Normal()), profile="polynomial", search="quick")
    assert model.report.rows_set_aside == (3,)
    lead = summary(report(tmp_path, runs, model=model))
    assert "set aside" in lead
    assert not re.search("Fit it again|usable", lead)
    assert dr.plot.project(model, runs).points.high[-1] == np.delete(f, 3).max()


def test_many_inputs_are_all_listed_whole_with_the_leading_ones_first(tmp_path):
    x, names = normal(200, 40), [f"{LONG} {k}" for k in range(40)]
    declared = dr.Inputs(dict.fromkeys(names, dr.Normal()), units={names[37]: "µm"})
    runs = dr.Samples(x, 2 * x[:, 37] + x[:, 20], inputs=declared)
    page = report(tmp_path, runs, model=dr.fit(runs, **LINEAR))
    leading, others = tables(page, "Range in the runs")
    assert list(leading)[:2] == [names[37], names[20]]
    assert sorted([*leading, *others]) == sorted(names)
    assert list(leading[names[37]].values())[1:] == [
        "normal, mean 0 µm, deviation 1 µm",
        f"{x[:, 37].min():.2f} to {x[:, 37].max():.2f} µm",
        "80%",
    ]
    assert "…" not in page


@pytest.mark.parametrize(
    ("declared", "actual", "expected"),
    [
        (0, 0, "No dependence among the inputs was declared. They are taken as independent."),
        (-0.9, -0.9, "The study declares 1 correlation. Otherwise the inputs are taken as independent."),
        (0, 0.95, "No dependence among the inputs was declared. The runs show some, and the figures follow the runs"),
    ],
)
def test_what_was_assumed_of_dependence_is_said_and_used(tmp_path, declared, actual, expected):
    x = normal(300, 2) @ np.linalg.cholesky([[1, actual], [actual, 1]]).T
    joint = dr.Inputs(dict.fromkeys("ab", dr.Normal()), {("a", "b"): declared} if declared else {})
    runs = dr.Samples(x, x.sum(axis=1), inputs=joint, outputs={"f": dr.Output("m")})
    page = report(tmp_path, runs, model=dr.fit(runs, **LINEAR))
    assert expected in summary(page)
    assert ("Shapley" in page) == bool(actual)
    assert [table["a"]["Dependence"] for table in tables(page, "Dependence")] == ["-0.9"] * bool(declared)
    deviation = tables(page, "By the model")[0]["Standard deviation"]["By the model"]
    assert value(deviation, "m") == pytest.approx((2 + 2 * actual) ** 0.5, rel=0.05)


def test_shared_directions_are_told_from_similar_and_unrelated_ones():
    x, slopes = normal(60, 3), np.array([[1, 0, 0], [-1, -0.1, 0], [0, 0, 1.0]])
    runs = dr.Samples(x, x @ slopes.T, np.tile(slopes, (60, 1, 1)), inputs=dr.Normal(), outputs=["a", "b", "c"])
    assert influence.sharing([*dr.fit(runs, **LINEAR).values()]) == (
        "The directions are not shared: each output has its own. "
        "The first directions of a and b are only 6° apart, so one tends to fall as the other rises."
    )
    assert "shared" not in influence.sharing([*dr.fit(runs, dim=3, degree=1, smoothing=0).values()])
    shared = dr.fit(runs, shared=True, dim=2, degree=1, smoothing=0)
    assert "are shared: 3 outputs are described along the same 2 directions" in influence.sharing([*shared.values()])


def test_a_curve_has_its_quantiles_at_points_along_it(tmp_path):
    x, time = normal(60, 2), np.linspace(0, 10, 11)
    described = {"sway": dr.Output("mm", {"time": time}, coord_units={"time": "s"})}
    curves = time + x[:, :1] * (5 - np.abs(time - 3)).clip(0)
    runs = dr.Samples(x, {"sway": curves}, inputs=dr.Normal(), outputs=described)
    page = report(tmp_path, runs, model=dr.fit(runs, **LINEAR))
    assert "sway varies most at time = 3 s" in summary(page)
    (table,) = tables(page, "Model's error")
    assert list(table) == [f"time = {t} s" for t in (0, 2, 3, 4, 6, 8, 10)]
    assert value(table["time = 4 s"]["95% lie below"], "mm") == pytest.approx(4 + 4 * 1.645, abs=0.1)
    assert "Its points share 1 direction" in words(page)


def test_a_poor_curves_range_is_that_of_its_runs(tmp_path):
    x, noise = np.hsplit(normal(60, 5), [2])
    runs = dr.Samples(x, {"hum": noise * [1, 3, 1]}, inputs=dr.Normal())
    lead = summary(report(tmp_path, runs, model=dr.fit(runs, **LINEAR)))
    said = re.search(r"In 60 runs, hum varies most at index = 1\. .* between (\S+) and (\S+) in 9", lead).groups()
    np.testing.assert_allclose(np.array(said, float), np.quantile(3 * noise[:, 1], [0.05, 0.95]), rtol=0.006)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (dr.Uniform(1e6, 1e6 + 0.5), "uniform, 1,000,000 to 1,000,000.5 m"),
        (dr.LogUniform(2.2e-11, 0.1), "log-uniform, 2.2e-11 to 0.1 m"),
        (dr.LogNormal(np.log(3), 0.8), "log-normal, median 3.00 m, deviation of the logarithm 0.8"),
        (dr.Integer(2, 8), "whole numbers, 2 to 8 m"),
        (dr.Categorical(["a, b", True], [0.25, 0.75]), "one of “a, b” (25%), “True” (75%)"),
        (dr.Fixed(298.15), "fixed at 298.15 m"),
        (dr.Fixed("air"), "fixed at air"),
        (stats.expon(), "expon, median 0.693 m, 90% from 0.0513 to 3.00 m"),
    ],
)
def test_distributions_in_words(distribution, expected):
    (declared,) = dr.Samples(np.zeros((0, 1)), np.zeros(0), inputs={"a": distribution}).inputs.distributions
    assert inputs.in_words(declared, "m") == expected


@given(st.floats(-1e30, 1e30), st.floats(1e-30, 1e30))
def test_an_amount_resolves_its_spread_and_its_own_size(number, spread):
    written = value(Amounts("K", spread)(number), "K")
    assert abs(written - number) <= max(min(0.051 * spread, 0.0051 * abs(number)), 1e-14 * abs(number), 1e-322)


@given(st.text("ab_ -", max_size=120), st.integers(1, 3))
def test_a_name_in_a_plot_is_cut_only_if_it_cannot_be_wrapped(name, lines):
    drawn = canvas.short(name, lines).split("\n")
    assert len(drawn) <= lines
    assert max(map(len, drawn)) <= canvas.LINE
    if len(name) <= lines * canvas.LINE:
        assert "".join(drawn).replace(" ", "") == name.replace(" ", "")
