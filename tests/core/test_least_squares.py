import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ridges import PLAIN, angle, changed, oscillating, oscillating_on_grid, planted, rms

import distridge as dr


def test_published_residuals_are_reached(naca, public_data):
    with open(public_data / "naca0012_residuals.csv") as file:
        cases = list(csv.DictReader(file))
    assert len(cases) == 40
    for case in cases:
        model = dr.fit(naca, output=case["output"], dim=int(case["dim"]), degree=int(case["degree"]), **PLAIN)
        f = naca.f[:, naca.outputs.index(case["output"])]
        residual = rms(model.predict(naca.x) - f) / rms(f)
        assert residual <= float(case["relative_residual"]) + 2e-6, case
        assert model.report.history[-1] == pytest.approx(residual, rel=1e-9)
        assert model.report.status == "converged"


@pytest.mark.parametrize("method", ["varpro", "alternating"])
@pytest.mark.parametrize(
    "samples", [oscillating_on_grid(), oscillating(np.random.default_rng(0).normal(size=(500, 2)))]
)
def test_auto_start_escapes_a_misleading_eigenvector(samples, method):
    model = dr.fit(samples, dim=1, degree=3, method=method, **PLAIN)
    assert angle(model.subspace.eigenvectors[:, 0], [0, 1]) < 0.05
    assert angle(model.directions, [1, 0]) < 0.05


@given(st.integers(1, 3), st.booleans(), st.integers(0, 1000))
def test_exact_ridges_are_recovered(dim, gradients, seed):
    samples, truth = planted(dim=dim, seed=seed, gradients=gradients)
    model = dr.fit(changed(samples, slice(300)), dim=dim, degree=3, **PLAIN)
    assert np.abs(model.predict(samples.x) - samples.f).max() < 1e-10
    assert angle(model.directions, truth) < 1e-10
    assert model.report.status == "converged"


@pytest.mark.parametrize("start", ["active", "identity", "random", "auto", np.ones((8, 2)) + np.eye(8, 2)])
@pytest.mark.parametrize("method", ["varpro", "alternating"])
def test_methods_and_starts_agree(method, start):
    samples, _ = planted(noise=0.1)
    model = dr.fit(samples, dim=2, degree=3, method=method, start=start, **PLAIN)
    assert model.report.status == "converged"
    assert np.all(np.diff(model.report.history) <= 1e-14)
    np.testing.assert_allclose(model.directions, dr.fit(samples, dim=2, degree=3, **PLAIN).directions, atol=1e-4)


def test_history_begins_at_the_start():
    samples, _ = planted(noise=0.1)
    model = dr.fit(samples, dim=1, degree=3, start="identity", **PLAIN)
    along = np.polyval(np.polyfit(samples.x[:, 0], samples.f, 3), samples.x[:, 0])
    assert model.report.history[0] == pytest.approx(rms(along - samples.f) / rms(samples.f))


@pytest.mark.parametrize("dim", [1, 3, 8])
def test_degree_one_is_ordinary_least_squares(dim):
    samples, _ = planted(noise=0.3)
    design = np.column_stack([np.ones(len(samples)), samples.x])
    expected = design @ np.linalg.lstsq(design, samples.f)[0]
    np.testing.assert_allclose(dr.fit(samples, dim=dim, degree=1, **PLAIN).predict(samples.x), expected, atol=1e-10)


@pytest.mark.parametrize("draw", ["uniform", "normal"])
@pytest.mark.parametrize("direction", [np.full(6, 6**-0.5), np.eye(6)[2]])
def test_degree_15(draw, direction):
    x = getattr(np.random.default_rng(0), draw)(size=(3000, 6))
    y = x @ direction
    profile = np.polynomial.Chebyshev(1 / np.arange(1, 17), domain=[y.min(), y.max()])
    model = dr.fit(dr.Samples(x, profile(y)), dim=1, degree=15, **PLAIN)
    assert np.abs(model.predict(x) - profile(y)).max() < 1e-8


@pytest.mark.parametrize("settings", [PLAIN, {"gradient_weight": 0.2, "smoothing": 0.1}])
def test_a_weight_of_two_is_a_repeated_row(settings):
    samples = changed(planted(noise=0.1)[0], inputs=None)
    repeated = dr.fit(changed(samples, np.r_[0:400, 0:100]), dim=2, degree=2, **settings)
    weighted = dr.fit(changed(samples, weight=1.0 + (np.arange(400) < 100)), dim=2, degree=2, **settings)
    np.testing.assert_allclose(weighted.predict(samples.x), repeated.predict(samples.x), atol=1e-8)
    np.testing.assert_allclose(weighted.subspace.eigenvalues, repeated.subspace.eigenvalues, atol=1e-12)
    assert weighted.report.rmse == pytest.approx(repeated.report.rmse)


@pytest.mark.parametrize("settings", [{"dim": 2, "degree": 3, **PLAIN}, {"dim": 2}])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_and_row_order_change_nothing(scale, settings):
    samples = changed(planted(150, 5, noise=0.1)[0], inputs=None)
    stretch, order = np.logspace(0, 3, 5), np.argsort(samples.f)
    x = samples.x * stretch + 1e6
    other = dr.fit(dr.Samples(x[order], scale * samples.f[order], scale * samples.grad[order] / stretch), **settings)
    model = dr.fit(samples, **settings)
    np.testing.assert_allclose(other.predict(x) / scale, model.predict(samples.x), atol=1e-7)
    np.testing.assert_allclose(other.directions, model.directions, atol=1e-7)


@pytest.mark.parametrize("settings", [PLAIN, {"gradient_weight": 0.1, "smoothing": 0.01}])
def test_a_sorted_store_larger_than_the_pilot_gives_the_optimum_of_all_rows(tmp_path, settings):
    samples, _ = planted(90_000, 10, dim=3, noise=0.1)
    changed(samples, np.argsort(samples.f)).to_zarr(tmp_path / "runs")
    model = dr.fit(tmp_path / "runs", dim=2, degree=3, **settings)
    assert 2 <= model.report.passes <= 6
    assert model.report.status == "converged"
    assert model.report.rmse == pytest.approx(rms(model.predict(samples.x) - samples.f), rel=1e-9)
    optimum = dr.fit(samples, dim=2, degree=3, method="alternating", start=model.directions, **settings)
    assert model.report.rmse == pytest.approx(optimum.report.rmse, rel=1e-6 if settings is PLAIN else 1e-4)


def test_a_pilot_that_misses_the_heavy_rows_still_converges():
    samples, _ = planted(60_000, 6, noise=0.1)
    weight = np.where(np.arange(60_000) % 1000 == 0, 1e5, 1.0)
    model = dr.fit(changed(samples, weight=weight), dim=2, degree=3, **PLAIN)
    optimum = dr.fit(changed(samples, weight=weight), dim=2, degree=3, method="alternating", **PLAIN)
    assert model.report.rmse == pytest.approx(optimum.report.rmse, rel=1e-6)


def test_a_store_with_few_finished_rows_is_fitted_on_all_of_them():
    samples, truth = planted(200_000, 4)
    f = np.where(np.arange(200_000) < 60, samples.f, np.nan)
    model = dr.fit(changed(samples, f=f), dim=2, degree=3, **PLAIN)
    assert model.report.rows_used == 60
    assert angle(model.directions, truth) < 1e-9


def test_unusable_rows_are_left_out_and_counted():
    samples, _ = planted(noise=0.1)
    x, f, grad = samples.x.copy(), samples.f.copy(), samples.grad.copy()
    x[0, 3], x[1, 0], f[2], f[3], grad[4:30], x[30, 2] = np.nan, np.inf, np.nan, -np.inf, np.nan, 1.01
    model = dr.fit(changed(samples, x=x, f=f, grad=grad), dim=2, degree=3, **PLAIN)
    clean = dr.fit(changed(samples, slice(4, None), x=x[4:]), dim=2, degree=3, **PLAIN)
    np.testing.assert_allclose(model.predict(samples.x), clean.predict(samples.x), atol=1e-8)
    report = model.report
    assert (report.rows_used, report.rows_skipped, report.rows_outside_bounds) == (396, 4, 1)
    assert model.subspace.rows_used == 370
    assert "4 of 400 rows were left out" in str(model)


@pytest.mark.parametrize("start", ["auto", "identity", "random"])
def test_a_constant_input_gets_no_weight(start):
    samples, _ = planted(dim=1)
    x, grad = np.insert(samples.x, 0, 0.1, axis=1), np.insert(samples.grad, 0, 7.0, axis=1)
    model = dr.fit(dr.Samples(x, samples.f, grad), dim=1, degree=3, start=start, **PLAIN)
    assert abs(model.directions[0, 0]) < 1e-6
    np.testing.assert_allclose(model.predict(x), samples.f, atol=1e-10)
    assert "constant in the rows used: x1" in str(model)


@pytest.mark.parametrize("method", ["varpro", "alternating"])
def test_a_fit_that_is_cut_short_says_so(method):
    samples, _ = planted(noise=0.1)
    model = dr.fit(samples, dim=2, degree=3, start="identity", method=method, max_iterations=1, **PLAIN)
    assert model.report.status == "iteration limit"
    assert "did not converge" in str(model)


SAMPLES = planted(100)[0]


@pytest.mark.parametrize(
    ("samples", "arguments", "cause"),
    [
        (changed(SAMPLES, slice(12)), {"dim": 2, "degree": 3, **PLAIN}, "Too few rows"),
        (changed(SAMPLES, slice(3)), {}, "Too few rows"),
        (changed(SAMPLES, slice(0)), {}, "Too few rows"),
        (changed(SAMPLES, slice(8), grad=None), {"profile": "polynomial"}, "Too few rows"),
        (changed(SAMPLES, f=np.full(100, np.nan)), {}, "Too few rows"),
        (changed(SAMPLES, f=np.full(100, 0.1)), {}, "is constant"),
        (changed(SAMPLES, grad=np.zeros((100, 8))), {}, "all zero"),
        (changed(SAMPLES, weight=np.arange(100.0) - 1), {}, "negative, but row 0"),
        (changed(SAMPLES, grad=None), {"gradient_weight": 1}, "needs gradients"),
        (SAMPLES, {"dim": 9}, "at most the number of inputs"),
        (SAMPLES, {"dim": 1.5}, "whole number"),
        (SAMPLES, {"degree": 0}, "whole number"),
        (SAMPLES, {"smoothing": -1}, "at least 0"),
        (SAMPLES, {"method": "newton"}, "'varpro'"),
        (SAMPLES, {"output": "lift"}, "must be one of 'f'"),
        (SAMPLES, {"start": np.ones((8, 2))}, "independent"),
        (SAMPLES, {"start": np.eye(8, 2), "dim": 3}, "shape"),
        (SAMPLES, {"profile": "gp", "degree": 2}, "no degree"),
        (SAMPLES, {"profile": "gp", "start": "random"}, "do not apply"),
        (SAMPLES, {"scheduler": "slurm"}, "scheduler must be"),
        (planted(100, 30)[0], {"dim": 20, "degree": 10}, "GiB of memory"),
        (SAMPLES.x, {}, "Wrap arrays"),
    ],
)
def test_bad_input_names_its_cause(samples, arguments, cause):
    with pytest.raises(dr.DistridgeError, match=cause):
        dr.fit(samples, **arguments)


@pytest.mark.parametrize("rows", [600, 50_000])
@pytest.mark.parametrize(("closeness", "weight"), [(1e-4, 1.0), (1.0, 1e-60), (1.0, 1e60)])
def test_rows_that_single_precision_cannot_hold_reach_the_optimum(rows, closeness, weight):
    generator = np.random.default_rng(0)
    z = generator.normal(size=(rows, 6))
    f = np.sin(z[:, 0] + z[:, 2] / 2) + 0.002 * generator.normal(size=rows)
    x = z.copy()
    x[:, 2] = z[:, 1] + closeness * z[:, 2] * 100 ** (closeness < 1)
    x[:, 5] = z[:, 4] + closeness * z[:, 5]
    options = {"dim": 1, "degree": 5, "gradient_weight": 0, "smoothing": 0}
    model = dr.fit(dr.Samples(x, f, weight=np.full(rows, weight)), **options)
    assert model.report.status == "converged"
    assert model.report.rmse == pytest.approx(dr.fit(dr.Samples(z, f), **options).report.rmse, rel=2e-6)


def test_a_start_with_labels_is_matched_by_them():
    import pandas

    samples, truth = planted(noise=0.1)
    start = pandas.DataFrame(truth, index=samples.inputs.names).iloc[::-1]
    labelled, plain = (dr.fit(samples, degree=3, start=each, **PLAIN).report.history for each in (start, truth))
    assert labelled == pytest.approx(plain)
