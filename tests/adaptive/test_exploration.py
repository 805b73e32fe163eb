import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distridge as dr
from distridge.adaptive.exploration import Exploration, explore, proposer
from distridge.adaptive.exploration.outcome import outcome
from distridge.adaptive.exploration.placing import Design
from distridge.validation.learning_curve import LearningCurve
from tests.goals import rehearse

pytestmark = pytest.mark.filterwarnings("ignore::distridge.UnreliableModelWarning")

SQUARE = {"a": dr.Uniform(-1, 1), "b": dr.Uniform(-1, 1)}
NEW = np.random.default_rng(5).uniform(-1, 1, (2000, 2))


def cubic(x):
    return (x[0] + 2 * x[1]) ** 3 + x[0] + 2 * x[1]


def peak(x):
    return np.exp(-12 * ((x[0] - 0.3) ** 2 + (x[1] - 0.3) ** 2)) + 0.3 * x[0]


def relative_error(model, function):
    actual = function(NEW.T)
    return np.sqrt(np.mean((model.predict(NEW) - actual) ** 2)) / actual.std()


def rehearsed(function, budget, batch=4, **settings):
    goal = Exploration(**{"search": "quick"} | settings)
    history = rehearse(goal, function, SQUARE, budget, batch)
    return goal.result(history), history


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(0.3, 3), st.floats(0, 0.05), st.floats(1.5, 5))
def test_the_forecast_follows_a_power_law_above_the_noise(rate, noise, growth):
    def error(runs):
        return math.hypot(noise, 5 * (runs / 100) ** -rate)

    curve = LearningCurve((45, 67, 100), tuple(map(error, (45, 67, 100))), noise)
    assert curve.rate == pytest.approx(rate)
    assert curve.more_runs(error(100 * growth)) == pytest.approx(100 * (growth - 1), abs=1)


def test_no_runs_are_forecast_below_the_noise_or_on_a_plateau():
    assert LearningCurve((20, 40), (0.2, 0.1), 0.06).more_runs(0.05) == math.inf
    assert LearningCurve((20, 40), (0.2, 0.21)).more_runs(0.05) == math.inf
    assert LearningCurve((20,), (0.2,)).more_runs(0.3) == 0


@pytest.mark.parametrize(("name", "value"), [("tolerance", 5), ("tolerance", 0), ("search", "fast"), ("seed", -1)])
def test_bad_settings_are_refused_before_any_run(tmp_path, name, value):
    with pytest.raises(dr.DistridgeError, match=name):
        explore(tmp_path / "runs.zarr", cubic, inputs=SQUARE, budget=50, **{"tolerance": 0.1, name: value})
    assert not list(tmp_path.iterdir())


def test_it_stops_once_confirmed_and_a_second_call_runs_nothing(tmp_path):
    path = tmp_path / "runs.zarr"
    options = {"tolerance": 0.01, "budget": 200, "batch": 10, "scheduler": "synchronous", "isolate": False}
    model = explore(path, cubic, inputs=SQUARE, **options)
    assert model.report.learning_curve.runs == (20, 28)
    assert model.report.notes[0].startswith("Exploration met the tolerance of 1%")
    assert relative_error(model, cubic) < 1e-6
    assert explore(path, cubic, **options).report.learning_curve.runs == (20, 28)
    dr.sample(tmp_path / "sobol.zarr", SQUARE, 28)
    np.testing.assert_array_equal(dr.open_zarr(path).x[:], dr.open_zarr(tmp_path / "sobol.zarr").x[:])
    model.save(tmp_path / "model.zarr")
    assert dr.load(tmp_path / "model.zarr").report.learning_curve == model.report.learning_curve


def test_one_lucky_validation_does_not_end_it_and_fits_are_few(monkeypatch):
    sizes = []

    def lucky(samples, **options):
        sizes.append(runs := int(np.isfinite(samples.f).sum()))
        error = 0.01 if len(sizes) == 2 else 20 / runs
        report = type("Report", (), {"validation_rmse": error, "output_std": 1.0, "rmse": 0.0, "members": ()})
        return type("Model", (), {"report": report, "output": "f"})

    monkeypatch.setattr(proposer, "fit", lucky)
    monkeypatch.setattr(proposer, "MAX_GUIDED_RUNS", 0)
    assert 400 <= len(rehearse(Exploration(tolerance=0.05), cubic, SQUARE, 2000, 5)) < 560
    assert min(np.divide(sizes[1:], sizes[:-1])) > 1.1


@pytest.mark.slow
def test_it_meets_the_tolerance_and_beats_a_design_of_its_size():
    model, history = rehearsed(peak, 200, tolerance=0.05)
    assert model.report.validation_rmse <= 0.05 * model.report.output_std
    assert len(history) < 120
    assert len(model.held_out.actual) == np.count_nonzero(history.reasons == "design") >= len(history) / 2
    x = Design(0).next(rehearse(Exploration(tolerance=0.1), peak, SQUARE, 0, 1), len(history))[0]
    plain = dr.fit(dr.Samples(x, peak(x.T), inputs=SQUARE), search="quick")
    assert relative_error(model, peak) < min(0.05, 0.9 * relative_error(plain, peak))


@pytest.mark.slow
def test_it_says_that_the_budget_ended_and_what_it_would_take(caplog):
    model, history = rehearsed(lambda x: np.sin(3 * x[0]) * np.cos(2 * x[1]), 34, tolerance=1e-5, profile="gp")
    assert len(history) == 34
    assert "the budget ended" in model.report.notes[0]
    assert "Raise it by about" in caplog.text
    assert 0 < model.report.learning_curve.more_runs(1e-4) < model.report.learning_curve.more_runs(1e-5)


@pytest.mark.slow
def test_noise_sets_a_floor_and_spares_the_budget():
    generator = np.random.default_rng(0)
    model, history = rehearsed(lambda x: x[0] + 0.1 * generator.normal(), 400, tolerance=0.02)
    assert len(history) < 300
    assert "noise sets a floor" in model.report.notes[0]
    assert model.report.learning_curve.noise == pytest.approx(0.1 * 3**0.5, 0.4)


@pytest.mark.slow
def test_it_keeps_out_of_where_runs_fail_and_repeats_no_point():
    def failing(x):
        return np.nan if x[0] > 0 else np.abs(x[0] + x[1] + 0.4) + x[1] ** 2

    history = rehearse(Exploration(tolerance=1e-4, profile="gp", search="quick"), failing, SQUARE, 70, 4)
    assert history.failed[20:].mean() < 0.25
    assert len(np.unique(history.x, axis=0)) == 70


@pytest.mark.slow
def test_every_output_must_meet_it_and_a_store_of_runs_is_built_on(tmp_path):
    def several(x):
        return {"plain": x[0], "curve": cubic(x) * np.arange(5.0), "constant": 2.0}

    dr.sample(path := tmp_path / "runs.zarr", SQUARE, 48)
    dr.evaluate(path, several, isolate=False)
    models = explore(path, several, tolerance=0.01, budget=100, isolate=False)
    assert len(dr.open_zarr(path)) == 48
    assert models["curve"].report.learning_curve.runs == (24, 40, 48)
    assert models["curve"].predict([0.5, 0.25]) == pytest.approx(2 * np.arange(5.0), abs=1e-5)
    with pytest.raises(dr.DistridgeError, match="voltage"):
        explore(path, several, tolerance=0.01, budget=100, output="voltage", isolate=False)


def test_inputs_that_cannot_vary_are_refused_before_any_run(tmp_path):
    with pytest.raises(dr.DistridgeError, match="every input is Fixed"):
        explore(tmp_path / "runs.zarr", sum, inputs={"a": dr.Fixed(1.0)}, tolerance=0.1, budget=25)
    assert dr.status(tmp_path / "runs.zarr").total == 0


def test_a_budget_too_small_for_a_model_names_the_remedy():
    with pytest.raises(dr.DistridgeError, match=r"validated on 2 runs\. Raise budget"):
        rehearsed(cubic, 2, tolerance=0.1)


def test_no_runs_are_forecast_to_halve_a_rounding_error():
    assert "Half that error" in outcome("f", LearningCurve((20, 28), (4e-6, 2e-6)), 0.05)
    assert "Half that error" not in outcome("f", LearningCurve((20, 28), (4e-16, 2e-16)), 0.05)


@pytest.mark.parametrize(("budget", "runs"), [(30, 20), (80, 40), (1000, 60)])
def test_a_constant_output_spares_the_budget(budget, runs):
    goal = Exploration(tolerance=0.05, output="flat")
    history = rehearse(goal, lambda x: {"flat": 2.0, "other": x[0]}, SQUARE, budget, 10)
    assert len(history) == runs
    with pytest.raises(dr.DistridgeError, match=rf"constant \(2 in all {runs} rows.*with extend"):
        goal.result(history)


def test_the_design_keeps_away_from_markers_as_from_failures():
    def rows(failure):
        goal = Exploration(tolerance=0.01, profile="polynomial")
        return rehearse(goal, lambda x: failure if x[0] > 0 else x[0] + x[1], SQUARE, 20, 10).x

    np.testing.assert_array_equal(rows(-9999), rows(np.nan))
