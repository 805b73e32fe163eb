import json

import numpy as np
import pytest
from goals import rehearse
from threadpoolctl import threadpool_limits

import distridge as dr
from distridge.adaptive.loop import answer
from distridge.adaptive.optimization import Optimization
from distridge.engine.tuning import _libraries

QUIET = {"scheduler": "synchronous", "isolate": False}


def cube(count):
    return {f"x{i}": dr.Uniform(-1, 1) for i in range(count)}


def best_of(function, inputs, budget, batch=2, gradient=False, **goal):
    proposer = Optimization(**goal)
    history = rehearse(proposer, function, inputs, budget, batch, gradient)
    return proposer.result(history), history


def test_the_answer_is_a_stored_run_and_the_same_call_resumes(tmp_path):
    calls = []

    def hill(x):
        calls.append(x)
        return 5e6 - 1e5 * (np.log10(x[0]) - 0.5) ** 2 - 1e3 * (x[1] - 307) ** 2

    inputs = {"k": dr.LogUniform(0.01, 100), "t": dr.Uniform(300, 320)}
    goal = {"maximize": "f", "batch": 3, "on_change": "keep", **QUIET}
    dr.optimize(tmp_path / "s", hill, inputs=inputs, budget=9, **goal)
    best = dr.optimize(tmp_path / "s", hill, budget=20, **goal)
    runs = dr.open_zarr(tmp_path / "s")
    assert len(calls) == len(runs) == 20
    assert best.fun == np.max(runs.f) == best.history[-1]
    np.testing.assert_array_equal(best.x, np.asarray(runs.x)[best.row])
    np.testing.assert_allclose(best.x, [10**0.5, 307], rtol=0.02)
    assert json.loads(json.dumps(best.to_dict()))["inputs"] == best.inputs


def test_a_proposer_gets_one_blas_thread(tmp_path):
    """Two make its small matrices many times slower."""
    counts = set()

    class Watched(Optimization):
        def standings(self, history):
            counts.update(each.get_num_threads() for each in blas)
            return super().standings(history)

    blas = _libraries()[0]
    with threadpool_limits(2):
        answer(tmp_path / "s", lambda x: x[0], Watched(minimize="f"), inputs=cube(1), budget=2, **QUIET)
    assert counts == {1}


def test_gradients_find_a_ridges_minimum_in_fewer_runs_than_inputs():
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 2)))[0]

    def ridge(x):
        y = (x - 5) / 5 @ directions - [0.5, -0.3]
        return np.cosh(y).sum(), directions @ np.sinh(y) / 5

    best, _ = best_of(ridge, {f"x{i}": dr.Uniform(0, 10) for i in range(40)}, 8, 1, True, minimize="f")
    assert best.fun - 2 < 1e-4


def test_gradients_serve_where_there_is_no_subspace():
    curvatures = np.geomspace(1, 10, 60)
    best, history = best_of(
        lambda x: (curvatures @ (x - 0.3) ** 2, 2 * curvatures * (x - 0.3)), cube(60), 9, 1, True, minimize="f"
    )
    assert best.fun < 1e-3 * history.f[0, 0]
    assert "descent" in history.reasons


@pytest.mark.slow
def test_it_finds_a_small_feasible_region_and_its_best_point():
    def disc(x):
        return {"cost": x[0] + x[1], "distance": np.hypot(x[0] - 0.6, x[1] - 0.5) ** 2}

    best, history = best_of(disc, cube(3), 24, minimize="cost", constraints=[("distance", "<=", 0.01)])
    assert (history.values("distance")[history.reasons == "design"] > 0.01).all()
    assert "feasibility" in history.reasons
    assert best.constraints["distance <= 0.01"] == (disc(best.x)["distance"], 1)
    assert 0 <= best.fun - (1.1 - 0.1 * 2**0.5) < 0.01


def test_no_feasible_run_is_an_error_that_names_the_nearest():
    with pytest.raises(dr.DistridgeError, match=r"meets g > 2\. The nearest is row \d+, with g = 1\."):
        best_of(lambda x: {"f": x[1], "g": x[0]}, cube(2), 9, minimize="f", constraints="g > 2")


@pytest.mark.slow
def test_it_keeps_out_of_where_runs_fail():
    def cliff(x):
        if x[0] + x[1] < -0.5:
            raise RuntimeError("diverged")
        return (x[0] + 1) ** 2 + (x[1] + 1) ** 2

    best, history = best_of(cliff, cube(2), 30, minimize="f")
    assert history.failed[10:].mean() <= 0.5
    assert best.fun < 1.125 + 0.1


@pytest.mark.slow
def test_integers_categories_and_fixed_inputs():
    def design(ribs, alloy, depth, load):
        return (ribs - 13) ** 2 / 30 + {"a": 1, "b": 0, "c": 2}[alloy] + (depth - 0.3 * load) ** 2

    inputs = {
        "ribs": dr.Integer(1, 30),
        "alloy": dr.Categorical(["a", "b", "c"]),
        "depth": dr.Uniform(0, 1),
        "load": dr.Fixed(2),
    }
    best, history = best_of(design, inputs, 28, minimize="f")
    history.inputs.check_levels(history.x)
    assert best.inputs == {"ribs": 13, "alloy": "b", "depth": pytest.approx(0.6, abs=0.05), "load": 2}


@pytest.mark.parametrize("marker", [-9999, 1.7e308, pytest.param(54321, marks=pytest.mark.slow)])
def test_a_marker_or_a_penalty_is_a_failed_run(marker):
    best, history = best_of(lambda x: marker if x[0] < -0.2 else ((x - 0.3) ** 2).sum(), cube(2), 16, 4, minimize="f")
    assert marker in history.f
    assert 0 <= best.fun < 1e-3


def test_a_small_discrete_space_ends_when_every_point_has_run():
    inputs = {"a": dr.Integer(0, 3), "b": dr.Categorical([10, 20, 30])}
    best, history = best_of(lambda a, b: np.sin(a * b), inputs, 40, 3, minimize="f", noisy=False)
    assert len(history) == len(np.unique(history.x, axis=0)) == 12
    assert best.fun == min(np.sin(a * b) for a in range(4) for b in (10, 20, 30))


@pytest.mark.slow
def test_noise_is_found_by_a_repeat_and_the_luckiest_run_is_not_the_answer():
    generator = np.random.default_rng(0)
    best, history = best_of(lambda x: 2 * x @ x + 0.2 * generator.normal(), cube(2), 40, 4, minimize="f")
    assert list(history.reasons).count("repeat") == 1
    assert best.interval[0] < 2 * best.x @ best.x < min(best.interval[1], 0.1)
    assert history.f.min() < best.interval[0]
    assert best.fun == history.f[best.row, 0]


@pytest.mark.slow
def test_a_rough_function_is_not_taken_for_a_noisy_one():
    best, history = best_of(lambda x: 2 * x @ x + 0.2 * np.sin(1e7 * x.sum()), cube(2), 24, 4, minimize="f")
    assert "repeat" in history.reasons
    assert (best.fun, best.interval) == (history.f.min(), None)


def test_bounds_hold_for_every_run_and_open_ends_are_named():
    inputs = {"a": dr.Normal(0, 1), "b": dr.Uniform(0, 1), "c": dr.Categorical(["p", "q", "r"])}
    bounds = {"b": (0.2, 0.4), "c": ["q", "r"]}
    best, history = best_of(lambda x: x.sum(), inputs, 12, minimize="f", bounds=bounds)
    assert (history.x[:, 1:] >= [0.2, 1]).all()
    assert (history.x[:, 1] <= 0.4).all()
    assert best.inputs == {"a": pytest.approx(-3.0902, abs=1e-3), "b": 0.2, "c": "q"}
    assert "ended for a," in best.notes[0]


@pytest.mark.slow
def test_shares_sum_to_one_and_correlated_inputs_stay_together():
    inputs = dr.Inputs(
        {"a": dr.Normal(0, 1), "b": dr.Normal(0, 1)} | {name: dr.Uniform(0, 1) for name in "pqr"},
        correlation={("a", "b"): 0.9},
        shares=[("p", "q", "r")],
    )
    best, history = best_of(lambda x: x[0] - x[1] + 3 * (x[2] - 0.7) ** 2 + x[3], inputs, 22, minimize="f")
    history.inputs.check_shares(history.x)
    # On the 99% ellipse, a − b is at least −√(0.2 · 9.21).
    assert best.x[0] - best.x[1] == pytest.approx(-1.357, abs=0.03)
    np.testing.assert_allclose(best.x[2:], [0.7, 0, 0.3], atol=0.05)


@pytest.mark.slow
def test_a_spent_basin_is_left_for_a_deeper_one():
    def wells(x):
        return -np.exp(-2 * (x[0] + 0.5) ** 2) - 1.5 * np.exp(-150 * (x[0] - 0.93) ** 2)

    best, history = best_of(wells, cube(1), 30, minimize="f")
    assert best.fun < -1.5
    assert {"other basin", "restart"} & set(history.reasons)


@pytest.mark.slow
def test_a_ridge_is_learnt_from_values_alone():
    directions = np.linalg.qr(np.random.default_rng(3).normal(size=(12, 2)))[0]

    def camel(x):
        a, b = x @ directions
        return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2

    regrets = [best_of(camel, cube(12), 72, 4, minimize="f", seed=seed)[0].fun + 1.03163 for seed in range(3)]
    assert np.median(regrets) < 1e-3


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({}, "one of minimize and maximize"),
        ({"minimize": "f", "maximize": "f"}, "one of minimize and maximize"),
        ({"minimize": True}, "an output's name"),
        ({"minimize": "f", "constraints": ["lift == 0.3"]}, "tolerance"),
        ({"minimize": "f", "constraints": [lambda x: x]}, "A constraint must be"),
        ({"minimize": "f", "bounds": {"y": (0, 1)}}, "bounds names 'y'"),
        ({"minimize": "drag"}, "drag"),
    ],
)
def test_a_bad_goal_costs_at_most_a_batch(tmp_path, goal, message):
    calls = []
    with pytest.raises(dr.DistridgeError, match=message):
        dr.optimize(tmp_path / "s", lambda x: calls.append(x) or 1.0, inputs=cube(2), budget=20, **goal, **QUIET)
    assert len(calls) <= 1
