"""Rows that a goal chose teach a model, and bias nothing."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distridge as dr
from distridge.errors import TooFewRowsError
from distridge.models.chosen import Corrected

pytestmark = pytest.mark.filterwarnings("ignore::distridge.UnreliableModelWarning")

A = np.array([0.6, 0.64, 0.48])
NORMAL = dr.Normal(0, 1)
NEW = np.random.default_rng(99).normal(size=(3000, 3))


def quadratic(x):
    """Its mean is 1, its variance 3, and C is 5 A Aᵀ."""
    return x @ A + (x @ A) ** 2


def slope(x):
    return np.outer(1 + 2 * x @ A, A)


def wavy(x):
    return np.sin(2 * x @ A) + x @ A


def crowded(draws, chosen, centre=4 * A, width=0.2, seed=0):
    x = np.random.default_rng(seed).normal(size=(draws + chosen, len(centre)))
    x[draws:] = centre + width * x[draws:]
    return x, ["design"] * draws + ["boundary"] * chosen


def error(model, function, x=NEW):
    return np.sqrt(np.mean((model.predict(x) - function(x)) ** 2))


def test_reasons_survive_slicing_and_a_store(tmp_path):
    x, reasons = crowded(3, 2)
    dr.Samples(x, quadratic(x), reasons=reasons).to_zarr(tmp_path / "runs.zarr")
    runs = dr.open_zarr(tmp_path / "runs.zarr")
    assert runs.chosen.tolist() == [3, 4]
    part = runs[::-2]
    assert part.reasons.words.tolist() == ["boundary", "design", "design"]
    np.testing.assert_array_equal(part.f, quadratic(x)[::-2])
    assert len(runs[~runs.reasons.chosen].chosen) == 0


def test_reasons_are_matched_by_label_and_checked():
    x = pd.DataFrame(np.eye(3), list("abc"), list("uvw"))
    assert dr.Samples(x, np.ones(3), reasons=pd.Series(["best", None, "design"], list("cab"))).chosen.tolist() == [2]
    with pytest.raises(dr.DistridgeError, match=r"reasons must have shape \(3,\)"):
        dr.Samples(x, np.ones(3), reasons=["design"])
    with pytest.raises(dr.DistridgeError, match="reasons must be words"):
        dr.Samples(x, np.ones(3), reasons=[True, False, True])


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(8, 40), st.integers(1, 60), st.floats(-6, 6), st.booleans())
def test_c_is_that_of_the_draws_wherever_the_crowd_lies(draws, chosen, place, declared):
    x, reasons = crowded(draws, chosen, place * A)
    runs = dr.Samples(x, quadratic(x), slope(x), inputs=NORMAL if declared else None, reasons=reasons)
    mixed = dr.active_subspace(runs[np.random.default_rng(0).permutation(len(runs))], bootstrap=0)
    scaled = slope(x[:draws]) * (1 if declared else x[:draws].std(axis=0))
    assert mixed.eigenvalues[0] == pytest.approx(np.mean(np.sum(scaled**2, axis=1)))


@pytest.mark.parametrize("kind", ["gradients", "gradients alone", "values", "curve"])
def test_the_bootstrap_holds_the_true_eigenvalue(kind):
    x, reasons = crowded(80, 30)
    f, grad = quadratic(x), slope(x)
    arrays = {
        "gradients": (f, grad),
        "gradients alone": (None, grad),
        "values": (f,),
        "curve": ({"curve": np.outer(f, [1, -1])}, np.stack([grad, -grad], axis=1)),
    }
    found = dr.active_subspace(dr.Samples(x, *arrays[kind], inputs=NORMAL, reasons=reasons), bootstrap=40)
    low, high = found.eigenvalue_intervals[0]
    assert low < 5 < high < 10


def test_without_gradients_chosen_runs_sharpen_c():
    x, reasons = crowded(8, 30, 2 * A, 1.0, seed=1)
    found = dr.active_subspace(dr.Samples(x, quadratic(x), inputs=NORMAL, reasons=reasons))
    assert found.eigenvalues[0] == pytest.approx(5, 0.05)
    assert np.mean((1 + 2 * x[:8] @ A) ** 2) != pytest.approx(5, 0.2)
    assert found.eigenvalue_intervals[0, 0] < 4


@pytest.mark.parametrize("inputs", [NORMAL, None])
def test_moments_are_those_of_the_inputs(inputs):
    x, reasons = crowded(20, 60)
    model = dr.fit(dr.Samples(x, quadratic(x), slope(x), inputs=inputs, reasons=reasons))
    report, drawn = model.report, quadratic(x[:20])
    assert (report.rows_used, report.rows_chosen, report.rows_skipped, report.rows_set_aside) == (80, 60, 0, ())
    assert any("60 of the 80 runs were chosen" in note and "other 20" in note for note in report.notes)
    assert report.output_std == pytest.approx(drawn.std())
    assert model.mean(over="runs") == pytest.approx(drawn.mean())
    assert model.exceedance(drawn.max() + 0.1, over="runs") == 0
    assert (model.mean(), model.std()) == pytest.approx((1, 3**0.5) if inputs else (drawn.mean(), drawn.std()), 0.01)
    assert model.subspace.eigenvalues[0] < 8
    assert not model.gaps


@pytest.mark.slow
def test_an_optimum_within_the_data_may_lie_among_chosen_runs():
    x, reasons = crowded(20, 20)
    model = dr.fit(dr.Samples(x, quadratic(x), slope(x), inputs=NORMAL, reasons=reasons))
    assert model.maximize(within_data=True).fun > 18


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"degree": 2}, {"degree": 2, "smoothing": 0}])
def test_a_far_crowd_leaves_a_polynomial_as_good_in_the_bulk(options):
    def steep(x):
        return np.exp(0.8 * x @ A)

    x, reasons = crowded(60, 60, 6 * A, 0.6)
    runs = dr.Samples(x, steep(x), inputs=NORMAL, reasons=reasons)
    with_crowd, alone = (dr.fit(each, dim=1, validate=True, **options) for each in (runs, runs[:60]))
    assert error(with_crowd, steep) < 1.1 * error(alone, steep)
    assert with_crowd.report.rmse < 1.2 * alone.report.rmse
    assert with_crowd.report.validation_rmse < 1.3 * alone.report.validation_rmse


def test_chosen_runs_determine_what_the_draws_cannot():
    x, reasons = crowded(9, 30, np.ones(12), 1.0)
    model = dr.fit(dr.Samples(x, x.sum(axis=1), inputs=NORMAL, reasons=reasons), dim=1, degree=1)
    assert model.predict(-np.ones(12)) == pytest.approx(-12)


@pytest.mark.slow
def test_a_lone_extreme_run_stays_and_garbage_goes():
    x, reasons = crowded(40, 2, np.zeros(3))
    f = np.append(x[:40] @ A, [-40, 1e12])
    options = {"dim": 1, "degree": 1, "smoothing": 0, "keep_outliers": False}
    assert dr.fit(dr.Samples(x, f, inputs=NORMAL), **options).report.rows_set_aside == (40, 41)
    assert dr.fit(dr.Samples(x, f, inputs=NORMAL, reasons=reasons), **options).report.rows_set_aside == (41,)


@pytest.mark.slow
def test_steps_from_the_draws_do_not_give_them_away():
    x = np.random.default_rng(0).normal(size=(15, 3))
    x = np.vstack([x, x + 0.02])
    model = dr.fit(dr.Samples(x, wavy(x), inputs=NORMAL, reasons=["design"] * 15 + ["step"] * 15), profile="gp", dim=3)
    misses = model.held_out.actual - model.held_out.predicted
    assert len(misses) == 15
    assert np.sqrt(np.mean(misses**2)) > error(model, wavy) / 2


@pytest.mark.slow
def test_a_model_that_is_rough_in_the_bulk_is_right_where_the_runs_crowd(tmp_path):
    def rough(x):
        return quadratic(x) + 0.1 * np.sin(9 * x[:, 0] - 7 * x[:, 1])

    x, reasons = crowded(60, 60, A, 0.06)
    model = dr.fit(dr.Samples(x, rough(x), inputs=NORMAL, reasons=reasons), search="quick")
    near = crowded(0, 200, A, 0.04, seed=1)[0]
    assert isinstance(model.profile.inner, Corrected)
    assert 0.6 < model.report.validation_rmse / error(model, rough) < 1.6
    assert error(model, rough, near) < error(model, rough) / 10
    assert error(model, rough, near) / 2 < model.predict_std(near).mean() < error(model, rough) / 3
    step = 1e-6 * np.eye(3)
    differences = (model.predict(near[0] + step) - model.predict(near[0] - step)) / 2e-6
    np.testing.assert_allclose(model.gradient(near[0]), differences, atol=1e-3)
    model.save(tmp_path / "model.zarr")
    code = "import sys, distridge as dr; print(dr.load(sys.argv[1]).predict([0.6, 0.64, 0.48]))"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.zarr"])
    assert float(printed) == pytest.approx(model.predict(A))


def test_a_curve_keeps_its_statistics():
    def curve(x):
        return np.outer(x @ A, np.ones(4)) + np.outer((x @ A) ** 2, np.linspace(0, 1, 4))

    x, reasons = crowded(20, 40)
    model = dr.fit(dr.Samples(x, {"curve": curve(x)}, inputs=NORMAL, reasons=reasons), dim=1, degree=2)
    assert (model.report.rows_chosen, model.report.rows_set_aside) == (40, ())
    assert model.report.output_std == pytest.approx(np.sqrt(curve(x[:20]).var(axis=0).mean()), 1e-4)
    np.testing.assert_allclose(model.mean(), np.linspace(0, 1, 4), atol=0.01)
    np.testing.assert_allclose(model.mean(over="runs"), curve(x[:20]).mean(axis=0), atol=1e-4)
    assert model.subspace.eigenvalues[0] < 5


@pytest.mark.slow
def test_the_error_and_bands_of_a_curve_hold_for_new_draws():
    def curve(x):
        return np.tanh(np.linspace(-2, 2, 30) - (x @ A)[:, None]) + 0.1 * x[:, :1] ** 2

    x, reasons = crowded(30, 30, 2.5 * A, 0.1)
    model = dr.fit(dr.Samples(x, {"curve": curve(x)}, inputs=NORMAL, reasons=reasons), search="quick")
    assert error(model, curve) / 2 < model.report.validation_rmse < model.report.output_std / 10
    low, high = model.predict_interval(NEW)
    assert np.mean((low <= curve(NEW)) & (curve(NEW) <= high)) > 0.85
    assert error(model, curve, crowded(0, 100, 2.5 * A, 0.08, seed=1)[0]) < error(model, curve) / 5


def test_two_draws_serve_a_model_that_is_exact():
    x, reasons = crowded(2, 20, 2 * A, 0.5)
    runs = dr.Samples(x, quadratic(x), slope(x), inputs=NORMAL, reasons=reasons)
    model = dr.fit(runs)
    assert (model.mean(), model.std()) == pytest.approx((1, 3**0.5), 0.01)
    assert model.report.output_std == pytest.approx(3**0.5, 0.1)
    for subspace in (model.subspace, dr.active_subspace(runs)):
        assert subspace.eigenvalues[0] == pytest.approx(5, 0.1)
    with pytest.raises(dr.DistridgeError, match=r"over='runs' needs runs from the inputs' distribution.*dr\.extend"):
        model.mean(over="runs")


@pytest.mark.slow
def test_two_draws_give_no_confident_answer_otherwise():
    x, reasons = crowded(2, 20, 2 * A, 0.1)
    grad = np.outer(1 + 2 * np.cos(2 * x @ A), A)
    runs = dr.Samples(x, wavy(x), grad, inputs=NORMAL, reasons=reasons)
    model = dr.fit(runs, search="quick")
    assert model.report.validation_rmse > error(model, wavy) / 2
    assert model.subspace is None
    for question in (model.mean, model.sensitivities):
        with pytest.raises(dr.DistridgeError, match=r"chosen by a goal.*dr\.extend"):
            question()
    subspace = dr.active_subspace(runs)
    assert subspace.trace == pytest.approx(np.sum(grad[:2] ** 2) / 2)
    assert subspace.eigenvalue_intervals is None
    assert subspace.notes[0].startswith("Do not rely")


def test_a_crowd_cannot_stand_in_for_undeclared_inputs_or_for_a_plain_estimate():
    x, reasons = crowded(2, 20)
    with pytest.raises(TooFewRowsError, match=r"only 2 usable runs were drawn.*declare every input"):
        dr.fit(dr.Samples(x, quadratic(x), reasons=reasons))
    with pytest.raises(TooFewRowsError, match="chosen runs cannot stand in"):
        dr.active_subspace(dr.Samples(x, quadratic(x), inputs=NORMAL, reasons=reasons), method="linear")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["category", "shared", "wide", "large", "later gradients", "few draws of a curve"])
def test_every_way_to_a_model_keeps_the_crowd_out_of_the_mean(kind):
    draws = {"large": 50_000, "few draws of a curve": 3}.get(kind, 30)
    x, reasons = crowded(draws, 30, np.pad(4 * A, (0, {"wide": 1100, "category": 1}.get(kind, 0))), 0.5)
    f, grad = quadratic(x[:, :3]), np.pad(slope(x[:, :3]), ((0, 0), (0, x.shape[1] - 3)))
    inputs, options = NORMAL, {"search": "quick"}
    if kind == "category":
        x[:, 3], inputs = np.arange(len(x)) % 3, dict.fromkeys("uvw", NORMAL) | {"c": dr.Categorical(["a", "b", "c"])}
        f = f + np.array([1, -2, 1])[x[:, 3].astype(int)]
    elif kind == "shared":
        f, grad, options = np.column_stack([f, x @ A]), None, {"shared": True, "dim": 3, "degree": 2}
    elif kind == "later gradients":
        grad[:draws] = np.nan
    elif kind == "few draws of a curve":
        f, grad = {"curve": np.outer(f, [1, 1])}, np.stack([grad, grad], axis=1)
    model = dr.fit(dr.Samples(x, f, grad, inputs=inputs, reasons=reasons), **options)
    if kind == "shared":
        model, other = model.values()
        np.testing.assert_allclose(np.abs(model.directions), np.abs(other.directions), atol=1e-6)
    assert model.report.rows_chosen == 30
    assert model.mean() == pytest.approx(1, 0.03)
    assert model.report.output_std < 3.5
