"""What every kind of model must do."""

from functools import cache

import numpy as np
import pytest
from ridges import changed, rms

import distridge as dr
from distridge.engine.lockstep import OutputPasses
from distridge.engine.tree import Passes
from distridge.engine.tuning import tuned_numerics
from distridge.learning import Learning
from distridge.models.expansion import ExpansionLearner
from distridge.models.gp.learner import KINDS, ProcessLearner
from distridge.models.network.learner import NetworkLearner
from distridge.models.ridge.learner import RidgeLearner
from distridge.models.search import SearchLearner
from distridge.models.warped import OnWarpedRows
from distridge.preparation import survey_plan
from distridge.results.building import Learnt, build_model
from distridge.subspace.features import Features
from distridge.training.survey import survey

RIDGE = RidgeLearner(reuses_search=True)
LEARNERS = {
    "polynomial": RIDGE,
    "warped polynomial": OnWarpedRows(RIDGE, ProcessLearner()),
    **{kind: ProcessLearner(kind) for kind in KINDS},
    "process on a ridge": ProcessLearner(dim=3),
    "expansion": ExpansionLearner(),
    "warped expansion": OnWarpedRows(ExpansionLearner(), ProcessLearner(), inputs=True),
    "networks": NetworkLearner(),
    "blend": SearchLearner(ProcessLearner(), RIDGE, quick=True),
}
pytestmark = pytest.mark.parametrize("kind", LEARNERS)


def runs(rows, seed=0, noise=0.0, gradients=False):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-1, 1, (rows, 3))
    rising, wave = np.exp(0.9 * x[:, 0] - 0.5 * x[:, 1]), 2 * x[:, 1] + x[:, 2]
    f = 2 + rising + 0.5 * np.sin(wave) + noise * generator.standard_normal(rows)
    grad = np.outer(rising, [0.9, -0.5, 0]) + np.outer(np.cos(wave), [0, 1, 0.5])
    return dr.Samples(x, f, grad if gradients else None)


NEW = runs(1500, seed=1)


@tuned_numerics()
def fit(kind, samples, validate=False):
    plan = survey_plan(samples, 0, seed=0, pilot_rows=1000, pilot_gradients=True, screen=False)
    surveyed = survey(OutputPasses(Passes(samples), 0), plan)
    if validate:
        return build_model(Learning(LEARNERS[kind], map, 20).alone(surveyed, ()), ())
    learner, data = LEARNERS[kind].prepared(surveyed.data, np.asarray, surveyed.scaling.zero)
    return build_model(Learnt(Features(surveyed, data), learner.fit(data.with_design()), None), ())


@cache
def validated(kind):
    return fit(kind, runs(160, noise=0.05), validate=True)


def test_the_reported_error_and_the_intervals_hold(kind):
    model, new = validated(kind), runs(1500, seed=1, noise=0.05)
    error = rms(model.predict(new.x) - new.f)
    assert error < 0.12
    assert 0.65 < model.report.validation_rmse / error < 1.5
    assert 0.6 < rms(model.predict_std(new.x)) / error < 1.7
    low, high = model.predict_interval(new.x)
    assert 0.88 < np.mean((low <= new.f) & (new.f <= high)) < 0.998


def test_intervals_widen_away_from_the_runs(kind):
    model = validated(kind)
    assert rms(model.predict_std(4 * NEW.x)) > 2 * rms(model.predict_std(NEW.x))


def test_gradients_match_differences_inside_and_beyond_the_runs(kind):
    model, x = validated(kind), NEW.x[:40] * np.linspace(0.5, 2, 40)[:, None]
    differences = np.transpose([(model.predict(x + h) - model.predict(x - h)) / 2e-5 for h in 1e-5 * np.eye(3)])
    np.testing.assert_allclose(model.gradient(x), differences, rtol=1e-3, atol=1e-3)
    for call in (model.predict, model.gradient, model.predict_std):
        np.testing.assert_allclose(call(x[7]), call(x)[7], rtol=1e-5, atol=1e-8)


def test_it_is_saved_whole(kind, tmp_path):
    model = validated(kind)
    model.save(tmp_path / "model.zarr")
    loaded = dr.load(tmp_path / "model.zarr")
    for call in ("predict_interval", "gradient", "transform"):
        np.testing.assert_allclose(getattr(loaded, call)(2 * NEW.x), getattr(model, call)(2 * NEW.x), 1e-6, 1e-9)
    assert (loaded.report, loaded.ridge.report, str(loaded)) == (model.report, model.ridge.report, str(model))


def test_every_analysis_works(kind):
    model = validated(kind)
    assert (model.mean(), model.std()) == pytest.approx((NEW.f.mean(), NEW.f.std()), rel=0.1)
    assert model.sensitivities(samples=512).total.argmax() == 0
    assert model.maximize(starts=4, within_data=True).fun == pytest.approx(NEW.f.max(), rel=0.15)


def test_a_weight_of_two_is_a_repeated_row_and_light_rows_hardly_count(kind):
    samples = runs(40, noise=0.05)
    weighted = fit(kind, changed(samples, weight=1.0 + (np.arange(40) < 15)))
    repeated = fit(kind, changed(samples, np.r_[0:40, 0:15]))
    assert rms(weighted.predict(NEW.x) - repeated.predict(NEW.x)) < 0.005

    samples, is_light = runs(90), np.arange(90) < 30
    spoilt = changed(samples, f=samples.f + 0.8 * is_light, weight=np.where(is_light, 1e-5, 1))
    assert rms(fit(kind, spoilt).predict(NEW.x) - NEW.f) < 0.1


def test_units_and_row_order_change_nothing(kind):
    samples, stretch = runs(40, noise=0.05), np.array([1e-6, 1, 1e5])
    order = np.argsort(samples.f)
    other = fit(kind, dr.Samples(((samples.x + 7) * stretch)[order], 1e-8 * samples.f[order]))
    assert rms(1e8 * other.predict((NEW.x + 7) * stretch) - fit(kind, samples).predict(NEW.x)) < 0.005


def test_gradients_lower_the_error(kind):
    without, given = (rms(fit(kind, runs(14, gradients=g)).predict(NEW.x) - NEW.f) for g in (False, True))
    assert given < 0.6 * without


@pytest.mark.parametrize(
    "holes", [np.arange(14)[:, None] % 3 == np.arange(3), np.arange(3) == 2], ids=["some", "column"]
)
def test_a_missing_derivative_does_not_discard_the_others(kind, holes):
    samples = runs(14, gradients=True)
    partial, without = changed(samples, grad=np.where(holes, np.nan, samples.grad)), runs(14)
    errors = [rms(fit(kind, each).predict(NEW.x) - NEW.f) for each in (partial, without)]
    # No derivative along a ridge's directions is known, so a process on those has the values alone.
    assert errors[0] < (2 if kind == "process on a ridge" else 0.7) * errors[1]
