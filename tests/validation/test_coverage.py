"""Questions that the runs cannot answer."""

import itertools
import json
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import distridge as dr
from distridge.cli import main

BOX = dr.Uniform(-1, 1)
LINEAR = {"dim": 1, "degree": 1, "gradient_weight": 0, "smoothing": 1e-12, "refine": True}


def plane(x, inputs=BOX, **options):
    return dr.fit(dr.Samples(x, x @ np.arange(1.0, x.shape[1] + 1), inputs=inputs), **LINEAR, **options)


def cube(rows=150, inputs=4):
    return np.random.default_rng(0).uniform(-1, 1, (rows, inputs))


UNCOVERED = {
    "x3 runs only from": cube() * [1, 1, 0.5, 1] + [0, 0, 0.5, 0],
    "x2 runs only from 0.25 to 0.25": np.where(np.arange(4) == 1, 0.25, cube()),
    "x1 has runs near -1 and 1, and none between": np.column_stack([np.sign(cube()[:, 0]), cube()[:, 1:]]),
    "x4 has runs near": np.array(list(itertools.product([-1.0, 1], repeat=4))),
    "one at a time": np.concatenate([np.outer(np.linspace(-1, 1, 7), axis) for axis in np.eye(4)]),
    "x2, x4 move together": np.column_stack([cube()[:, :3], -0.97 * cube()[:, 1] + 0.03 * cube()[:, 3]]),
    "x1, x2 move together: a corner": np.column_stack([np.sort(cube(400)[:, :2]), cube(400)[:, 2:]]),
    "0% of its declared": 10 + cube(10),
}


@pytest.mark.parametrize("cause", UNCOVERED)
def test_a_gap_is_named_and_each_remedy_works(cause):
    x = UNCOVERED[cause]
    model, f = plane(x, validate=True), x @ np.arange(1.0, x.shape[1] + 1)
    asks = [model.mean, model.std, model.sensitivities, model.minimize, model.maximize]
    for ask in [*asks, lambda **how: model.quantile(0.9, **how), lambda **how: model.exceedance(0.5, **how)]:
        with pytest.raises(dr.DistridgeError, match=f"{cause}.*(over='runs'|within_data=True).*extrapolate=True"):
            ask()
        ask(extrapolate=True)
    assert (model.mean(over="runs"), model.std(over="runs")) == pytest.approx((f.mean(), f.std()), abs=1e-6)
    assert model.sensitivities(over="runs").total.max() > 0
    assert "the runs' own region only" in str(model)


def test_shares_that_sum_to_one():
    x = np.random.default_rng(0).dirichlet(np.full(4, 2.0), 150)
    f = (x[:, 0] - 0.3) ** 2 + 2 * x[:, 1] - x[:, 2] * x[:, 3]
    model = dr.fit(dr.Samples(x, f), dim=4, degree=2, gradient_weight=0, smoothing=1e-9)
    assert model.mean() == pytest.approx(f.mean())
    for ask in (model.minimize, model.sensitivities):
        with pytest.raises(dr.DistridgeError, match="x1, x2, x3, x4 move together"):
            ask()
    assert model.minimize(extrapolate=True).beyond_data
    for found, best in ((model.minimize(within_data=True), f.min()), (model.maximize(within_data=True), f.max())):
        assert found.x.sum() == pytest.approx(1, abs=1e-4)
        assert not found.beyond_data
        assert found.fun == pytest.approx(best, abs=0.1)


def test_within_data_keeps_to_a_ring():
    angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 200)
    x = np.column_stack([np.cos(angle), np.sin(angle)]) * np.linspace(0.9, 1, 200)[:, None]
    model = dr.fit(dr.Samples(x, (x**2).sum(axis=1)), dim=2, degree=2, gradient_weight=0, smoothing=0)
    assert np.linalg.norm(model.minimize(within_data=True).x) > 0.7
    assert model.minimize().beyond_data


def test_indices_over_dependent_runs_tell_shared_from_own_effects():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    x[:, 1] = 0.95 * x[:, 0] + 0.0975**0.5 * x[:, 1]
    found = dr.fit(dr.Samples(x, x.sum(axis=1), inputs=dr.Normal()), **LINEAR).sensitivities(over="runs")
    assert found.first_order == pytest.approx(np.array([1.95**2, 1.95**2, 1]) / 4.9, abs=0.04)
    assert found.total == pytest.approx(np.array([0.0975, 0.0975, 1]) / 4.9, abs=0.02)


def test_an_undeclared_input_keeps_to_its_whole_levels():
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.integers(2, 5, 200), generator.uniform(0, 1, 200)])
    effect = -((x[:, 0] - 3.3) ** 2)
    model = dr.fit(dr.Samples(x, effect + x[:, 1]))
    share = effect.var() / (effect.var() + x[:, 1].var())
    assert model.sensitivities().first_order[0] == pytest.approx(share, abs=0.02)
    assert model.maximize().x[0] == 3
    assert model.maximize(bounds={"x1": (3.5, 3.8)}).x[0] == 3.5
    assert model.report.validation_rmse < 1e-6 < model.predict_std([3.5, 0.5])


def honest_design(kind, rows, inputs, seed):
    with warnings.catch_warnings(action="ignore"):
        engine = {"sobol": stats.qmc.Sobol, "latin": stats.qmc.LatinHypercube}.get(kind)
        return engine(inputs, rng=seed).random(rows) if engine else np.random.default_rng(seed).random((rows, inputs))


@pytest.mark.parametrize("kind", ["random", "sobol", "latin"])
def test_honest_designs_are_not_refused(kind):
    refused, sizes = 0, [(10, 2), (10, 8), (10, 40), (16, 100), (32, 20), (64, 30), (100, 3), (128, 150), (500, 6)]
    for seed, (rows, inputs), law in itertools.product(range(4), sizes, [BOX, dr.Normal(), dr.LogNormal(0, 2)]):
        x = law.quantile(honest_design(kind, rows, inputs, seed))
        runs = dr.Samples(x, x[:, 0], np.tile(np.eye(inputs)[0], (rows, 1)), inputs=law)
        refused += bool(dr.fit(runs, **LINEAR | {"refine": False}).gaps)
    assert refused <= 1


@pytest.mark.parametrize(
    "x",
    [
        np.array(list(itertools.product([-1.0, 0, 1], repeat=4))),
        np.array(list(itertools.product([-2 / 3, 0, 2 / 3], repeat=4))),
        np.array(list(itertools.product(np.polynomial.legendre.leggauss(4)[0], repeat=3))),
        5 * cube(300),
    ],
)
def test_grids_and_runs_that_reach_further_cover_the_inputs(x):
    assert plane(x).mean() == pytest.approx(0, abs=1e-3)


def test_the_verdict_goes_with_every_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = cube(60, 2)
    dr.fit(dr.Samples(x, np.random.default_rng(1).normal(size=60), inputs=BOX), dim=1, degree=2).save("noise.zarr")
    model = dr.load("noise.zarr")
    for result in (model, model.sensitivities(), model.minimize(), model.to_dict(), model.to_xarray().attrs):
        assert "Do not rely" in str(result)
    for ask, at in [(model.predict, x), (model.predict_interval, x), (model.quantile, 0.5), (model.exceedance, 0)]:
        with pytest.warns(dr.UnreliableModelWarning, match="Do not rely"):
            ask(at)
    for verb in ("analyze", "optimize"):
        assert "Do not rely" in CliRunner().invoke(main, [verb, "noise.zarr"]).output


def test_the_verbs_refuse_and_take_the_remedies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.abs(cube())
    plane(x).save("half.zarr")
    for verb in ("analyze", "optimize"):
        assert "runs only from" in CliRunner().invoke(main, [verb, "half.zarr"]).output
        assert CliRunner().invoke(main, [verb, "half.zarr", "--extrapolate"]).exit_code == 0
    found = json.loads(CliRunner().invoke(main, ["analyze", "half.zarr", "--over", "runs", "--json"]).stdout)
    assert found["f"]["mean"] == pytest.approx(x.mean(axis=0) @ [1, 2, 3, 4])
