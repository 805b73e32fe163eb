"""The page of a campaign with a goal, and of a calibration."""

import re

import numpy as np
import pytest
from pages import figures, report, summary, tables, words
from scipy import stats

import distridge as dr

PLANE = {"dim": 1, "degree": 1, "smoothing": 0, "validate": True}
LOADS = dr.Inputs({"<i>load": dr.Normal(50, 5), "idle": dr.Normal()}, units={"<i>load": "kN"})
STRESS = {"inputs": LOADS, "outputs": {"stress": dr.Output("MPa")}, "scheduler": "synchronous"}


def stress(x):
    return 4 * x[0]


def by_hand(path, x, **goal):
    """A store of these runs of a beam, whose goal has not concluded."""
    inputs = dr.Inputs({"width": dr.Uniform(1, 9), "alloy": dr.Categorical(["steel", "<b>Ti"])}, units={"width": "mm"})
    x = np.array(x, float)
    outputs = {"mass": dr.Output("kg"), "stress": dr.Output("MPa")}
    dr.Samples(x, {"mass": 2 * x[:, 0], "stress": 360 / x[:, 0]}, inputs=inputs, outputs=outputs).to_zarr(path)
    dr.propose(path, 1, plan=True, **goal)
    return path


def test_the_best_feasible_run_leads_its_page(tmp_path, without_figures):
    x = [[9, 0], [8, 0], [2, 1], [7, 0], [4, 1]]
    store = by_hand(tmp_path / "runs.zarr", x, minimize="mass", constraints="stress<=100")
    page = report(tmp_path, store, model=dr.fit(store, output="mass", dim=1, degree=1, smoothing=0))
    lead = summary(page)
    assert "The least mass with stress ≤ 100 MPa The best of 5 runs gives 8.0000 kg, at width = 4.000 mm and" in lead
    assert "The last 1 run gained 6.00 kg" in lead
    assert tables(page, "Constraint")[0]["stress"]["Constraint"] == "stress ≤ 100 MPa holds"
    assert [row["Value"] for row in tables(page, "Value")[1].values()] == ["4.000 mm", "<b>Ti"]
    assert "<b>Ti" not in page


def test_an_infeasible_run_is_not_called_the_best(tmp_path, without_figures):
    store = by_hand(tmp_path / "runs.zarr", [[3, 0], [9, 1], [2, 0]], maximize="mass", constraints="stress<10")
    assert "None of 3 runs is feasible" in summary(page := report(tmp_path, store))
    assert "There is no model of mass" in summary(page)
    assert "stress < 10 MPa is broken" in words(page)
    assert tables(page, "Value")[1]["width"][""] == "at its upper limit"


def test_a_goal_with_no_run_yet_has_a_page(tmp_path, without_figures):
    dr.propose(tmp_path / "runs.zarr", 4, inputs=LOADS, event="stress > 260", plan=True)
    lead = summary(page := report(tmp_path, tmp_path / "runs.zarr"))
    assert "The probability of stress > 260 There are too few runs" in lead
    assert "not finished: 4 runs still to end" in lead
    assert tables(page, "Distribution")[0]["<i>load"]["Distribution"] == "normal, mean 50 kN, deviation 5 kN"


@pytest.mark.slow
def test_a_noisy_optimum_is_the_goals_and_no_poor_model_stands_beside_it(tmp_path):
    store, noise = tmp_path / "runs.zarr", np.random.default_rng(0)

    def rough(x):
        return noise.normal() if x[0] < 53 else np.nan

    best = dr.optimize(store, rough, minimize="stress", budget=14, noisy=True, **STRESS)
    lead = summary(page := report(tmp_path, store))
    said = re.search(r"gives (\S+) MPa.* expect (\S+) MPa there", lead).groups()
    np.testing.assert_allclose(np.array(said, float), [best.fun, best.expected], rtol=0.006)
    assert f"row {best.row} of the store" in page
    assert "The simulator is noisy" in lead
    assert f"{dr.status(store).failed} of the 14 runs that were tried failed" in lead
    assert "There is no model of stress" in lead
    assert set(figures(page)) == {"The answer as the runs ended", "Where runs failed"}


@pytest.mark.slow
def test_a_probability_leads_its_page(tmp_path):
    found = dr.reliability(store := tmp_path / "runs.zarr", stress, event="stress>260", budget=24, **STRESS)
    page = report(tmp_path, store, model=dr.fit(store, **PLANE))
    said = re.search(r"stress > 260 MPa It is (\S+), or about 1 in (\d+)\. .* is (\S+) to (\S+)\. ", summary(page))
    probability, odds, *interval = map(float, said.groups())
    np.testing.assert_allclose([probability, *interval], [found.probability, *found.interval], rtol=0.006)
    assert odds == pytest.approx(1 / stats.norm.sf(3), rel=0.1)
    (place,) = tables(page, "Near")[0]
    assert 65 < float(re.match(r"<i>load = (\S+) kN", place)[1]) < 68
    counts = [int(row["Done"]) for row in tables(page, "Done")[0].values()]
    assert counts == list(dr.status(store).reasons.counts().values())
    drawn = figures(page)
    assert "Finished runs" in set(drawn["The answer as the runs ended"].itertext())
    assert f"{len(dr.open_zarr(store).chosen)} chosen" in set(drawn["The runs along the first direction"].itertext())
    # The runs crowd at 260, and must not pull the distribution there.
    mean = tables(page, "By the model")[0]["Mean"]
    assert mean["By the model"] == "200 MPa"
    assert 180 < float(list(mean.values())[-1].split()[0]) < 220
    assert "<i>load" not in page


@pytest.mark.slow
def test_a_missed_tolerance_is_a_doubt(tmp_path, without_figures):
    store, options = tmp_path / "runs.zarr", STRESS | {"profile": "polynomial", "search": "quick"}
    model = dr.explore(store, lambda x: abs(x[0] - 50), tolerance=1e-4, budget=20, **options)
    lead = summary(report(tmp_path, store, model=model))
    error = float(re.search(r"After 20 runs, the validated error is (\S+)%\. That is above", lead)[1])
    assert error == pytest.approx(100 * model.report.validation_rmse / model.report.output_std, rel=0.06)
    assert lead.count("Exploration did not meet") == 1


@pytest.mark.slow
def test_a_calibration_has_the_closed_forms_posterior(tmp_path):
    x = np.random.default_rng(0).normal([50, 0], [5, 1], (60, 2))
    runs = dr.Samples(x, 4 * x[:, 0], inputs=LOADS, outputs=STRESS["outputs"])
    posterior = dr.calibrate(model := dr.fit(runs, **PLANE), observed=220, noise=20)
    page = report(tmp_path, runs, model=model, calibration=posterior)
    said = re.search(r"informs 1 of the 2 inputs.*load is (\S+) kN \(95% interval (\S+) to (\S+) kN", summary(page))
    truth = stats.norm(52.5, 5 / 2**0.5)
    np.testing.assert_allclose(np.array(said.groups(), float), [truth.mean(), *truth.interval(0.95)], atol=0.6)
    assert tables(page, "Measured")[0]["stress"]["Measured"] == "220.0 MPa"
    assert "What the measurement changed" in figures(page)
    narrowed = dr.calibrate(model, observed=220, noise=20, prior={"<i>load": dr.Uniform(54, 56), "idle": 0.0})
    (table,) = tables(report(tmp_path, runs, model=model, calibration=narrowed, overwrite=True), "Before")
    assert list(table) == ["<i>load"]
    assert re.fullmatch(r"95% from 54\.\d+ to 55\.\d+ kN", table["<i>load"]["Before"])
    with pytest.raises(dr.DistridgeError, match="of other inputs"):
        report(tmp_path, dr.Samples(x, x[:, 0]), calibration=posterior, overwrite=True)
    with pytest.raises(dr.DistridgeError, match="result of calibrate"):
        report(tmp_path, runs, calibration=model, overwrite=True)


@pytest.mark.slow
def test_a_stored_calibration_needs_no_draws(tmp_path, without_figures):
    store = tmp_path / "runs.zarr"
    with pytest.warns(dr.UnreliableModelWarning, match="too few effective draws"):
        posterior = dr.calibrate(store, stress, observed=220, noise=20, budget=16, draws=100, chains=2, **STRESS)
    page = report(tmp_path, store, model=dr.fit(store, **PLANE))
    mean = tables(page, "Mean after")[0]["<i>load"]["Mean after"]
    assert mean == f"{posterior.mean()['<i>load']:.1f} kN"
    assert f"What to distrust {posterior.status.advice}" in words(page)
