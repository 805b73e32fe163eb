"""Runs added where the posterior lies."""

import json

import numpy as np
import pytest
from goals import rehearse

import distridge as dr
from distridge.adaptive.calibration import Calibration
from distridge.adaptive.design import first_design

INPUTS = {"a": dr.Uniform(-1, 1), "b": dr.Uniform(-1, 1)}
T = np.linspace(0, 1, 20)


def wavy(x):
    return np.sin(3 * x[0]) * np.exp(x[1]) + x[1] ** 2 * np.cos(4 * x[0])


def vibration(x):
    return np.exp(-T * np.exp(x[1])) * np.cos(8 * np.exp(0.4 * x[0]) * T)


class Design:
    def propose(self, history, count, left):
        return first_design(history, count, 0)


@pytest.mark.slow
def test_chosen_runs_give_a_truer_posterior_than_a_design():
    misfits = []
    for proposer in (Calibration(observed=1.5, noise=0.01), Design()):
        posterior = Calibration(observed=1.5, noise=0.01).result(rehearse(proposer, wavy, INPUTS, 24, 4))
        misfits.append(np.sqrt(np.mean((wavy(posterior.x.T) - 1.5) ** 2)) / 0.01)
    assert misfits[0] == pytest.approx(1, abs=0.15)
    assert misfits[1] > 2


@pytest.mark.slow
def test_one_call_calibrates_a_curve_and_resumes(tmp_path):
    observed = np.where(T < 0.2, np.nan, vibration([0.5, -0.3]))
    call = {"observed": {"y": observed}, "noise": 0.02, "draws": 400, "batch": 4, "scheduler": "synchronous"}

    def simulator(x):
        return {"y": vibration(x), "other": x[0]}

    dr.calibrate(tmp_path / "runs.zarr", simulator, inputs=INPUTS, budget=14, **call)
    posterior = dr.calibrate(tmp_path / "runs.zarr", simulator, budget=28, **call)
    assert posterior.samples.shape == (4, 400, 2)
    nearby = np.add([0.5, -0.3], 1e-6 * np.eye(2))
    slopes = np.array([(vibration(x) - observed)[T >= 0.2] / 1e-6 / 0.02 for x in nearby])
    deviations = np.sqrt(np.linalg.inv(slopes @ slopes.T).diagonal())
    np.testing.assert_allclose((posterior.x.mean(axis=0) - [0.5, -0.3]) / deviations, 0, atol=0.3)
    np.testing.assert_allclose(posterior.x.std(axis=0), deviations, rtol=0.15)
    report = dr.status(tmp_path / "runs.zarr")
    assert 14 < report.total <= 28
    assert set(report.reasons.counts()) == {"design", "posterior"}
    assert report.goal.result["status"] == "converged"
    assert dr.conclude(tmp_path / "runs.zarr").mean() == pytest.approx(posterior.mean(), abs=0.01)


@pytest.mark.slow
def test_both_peaks_are_refined_with_gradients_beside_failures():
    def simulator(x):
        if x[1] > 0.5:
            raise RuntimeError("diverged")
        return np.cosh(3 * x[0]), np.array([3 * np.sinh(3 * x[0]), 0])

    proposer = Calibration(observed=np.cosh(1.5), noise=1e-3)
    history = rehearse(proposer, simulator, INPUTS, 30, 3, gradient=True)
    first = proposer.result(history).x[:, 0]
    assert np.abs(np.abs(first) - 0.5).max() < 1e-3
    assert np.mean(first > 0) == pytest.approx(0.5, abs=0.04)
    assert history.failed[history.reasons == "posterior"].mean() < 0.25


@pytest.mark.slow
def test_no_point_of_a_discrete_study_is_chosen_twice():
    inputs = {"n": dr.Integer(1, 6), "m": dr.Integer(1, 6)}
    history = rehearse(Calibration(observed=12, noise=0.5), lambda x: x[0] * x[1], inputs, 24, 8)
    chosen = history.reasons == "posterior"
    assert chosen.any()
    assert len(np.unique(history.x, axis=0)) == len(np.unique(history.x[~chosen], axis=0)) + chosen.sum()


@pytest.mark.slow
def test_a_plateau_does_not_end_the_search():
    proposer = Calibration(observed=0.05, noise=0.002)
    history = rehearse(proposer, lambda x: max(x[0] + x[1] - 1.6, 0), INPUTS, 90, 6)
    assert np.median(proposer.result(history).x.sum(axis=1)) == pytest.approx(1.65, abs=0.02)


def test_the_settings_are_plain_and_checked_before_any_run():
    settings = Calibration(observed={"y": np.array([1, np.nan])}, noise=np.float32(0.5)).settings
    assert json.loads(json.dumps(settings, allow_nan=False))["observed"] == {"y": [1, None]}
    assert Calibration(**settings).settings == settings
    for observed, noise in [
        (1, None),
        (1, -1),
        (np.inf, 1),
        ({"y": 1}, {"z": 1}),
        ("high", 1),
        ({}, 1),
        ([1, 2], [1, -1]),
    ]:
        with pytest.raises(dr.DistridgeError):
            Calibration(observed=observed, noise=noise)


@pytest.mark.parametrize("shape", [1.0, 1 + T])
def test_a_failure_marker_is_a_failed_run(shape):
    def proposed(failure):
        x = np.random.default_rng(0).uniform(-1, 1, (14, 2))
        f = [np.where(a < -0.5, failure, (a + b) * shape) for a, b in x]
        return dr.propose(dr.Samples(x, {"y": f}, inputs=INPUTS), 2, observed=0.5 * shape, noise=0.01).x

    np.testing.assert_array_equal(proposed(-9999), proposed(np.nan))


def test_too_many_draws_are_refused_at_the_first_result(tmp_path):
    call = {"inputs": INPUTS, "observed": 1, "noise": 1, "budget": 9, "scheduler": "synchronous", "isolate": False}
    with pytest.raises(dr.DistridgeError, match="draws must be at most"):
        dr.calibrate(tmp_path / "runs.zarr", wavy, draws=10**13, **call)
    assert dr.status(tmp_path / "runs.zarr").done == 1
