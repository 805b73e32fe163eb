"""`propose`, `record` and `conclude`, and a study file's goal."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy import stats

import distridge as dr
from distridge.adaptive.reading import read_history
from distridge.cli import main

INPUTS = {"a": dr.Uniform(0, 1), "metal": dr.Categorical(["tin", "=zinc"]), "k": dr.LogUniform(0.1, 10)}
slow = pytest.mark.slow


def cost(x):
    return (x[..., 0] - 0.3) ** 2 + x[..., 1] + np.log(x[..., 2]) ** 2


def cli(*args):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.zarr"


def test_unplanned_points_touch_nothing_and_bring_their_reasons_back(path):
    points = dr.propose(path, 3, inputs=INPUTS, minimize="cost")
    assert not path.exists()
    assert (points.rows, set(points.inputs["metal"])) == (None, {"tin", "=zinc"})
    for _ in range(2):
        report = dr.record(path, points, {"cost": cost(points.x) * [1, np.nan, 1]})
        assert (report.done, report.failed, report.reasons.counts()) == (2, 1, {"design": 3})
    assert not np.isin(dr.propose(path, 2).x[:, 0], points.x[:, 0]).any()
    assert dr.conclude(path).fun == report.goal.trace[-1]["value"] == cost(points.x[::2]).min()


def test_planned_points_are_found_in_any_order_and_with_fewer_digits(path):
    points = dr.propose(path, 4, inputs=INPUTS, minimize="cost", budget=5, plan=True)
    assert dr.propose(path, 4, budget=5, plan=True).rows.tolist() == [4]
    assert len(dr.propose(path, 4, budget=5)) == 0
    table = pd.DataFrame(points.inputs).assign(cost=cost(points.x)).iloc[[3, 0]].round({"a": 4, "k": 5})
    assert dr.record(path, table, table[["cost"]]).pending == 3
    dr.record(path, points.x[1], np.nan)
    assert dr.record(path, points, cost(points.x), np.ones((4, 3))).pending == 1
    history = read_history(path)
    np.testing.assert_array_equal(history.values("cost")[:4], cost(points.x))
    np.testing.assert_array_equal(history.grad[:4, 0, 0], 1)


def test_what_cannot_be_placed_is_refused_whole(path):
    points = dr.propose(path, 3, inputs=INPUTS, minimize="cost", plan=True)
    dr.record(path, points.x[:1], {"cost": [1.0]})
    own = np.array([points.x[1], [0.5, 0, 1]])
    for arguments, message in [
        ((own, [1.0, 2.0]), "Point 1 .* no planned row"),
        ((points.x[:1], [7.0]), "another result"),
        ((points.x[1:], {"lift": [1.0, 2.0]}), "do not fit"),
        ((points, [1.0]), "f must have shape"),
        ((points,), "with their results f"),
    ]:
        with pytest.raises(dr.DistridgeError, match=message):
            dr.record(path, *arguments)
    assert (dr.status(path).done, dr.status(path).total) == (1, 3)
    assert dr.record(path, own, [1.0, 2.0], reason="guess").reasons.words.tolist() == [*["design"] * 3, "guess"]


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({}, "must name one goal, got none"),
        ({"minimize": "f", "event": "f>1"}, "must name one goal"),
        ({"event": "f>1", "noise": 1}, "'noise'.* It takes event, seed"),
    ],
)
def test_a_goal_is_checked_before_a_store_is_made(path, goal, message):
    with pytest.raises(dr.DistridgeError, match=message):
        dr.propose(path, inputs=INPUTS, plan=True, **goal)
    assert not path.exists()


@slow
def test_arrays_a_table_and_a_store_give_the_same_chosen_points(path):
    x = np.random.default_rng(0).uniform([0, 0, 0.1], [1, 1, 10], (30, 3))
    x[:, 1] = x[:, 1].round()
    runs = dr.Samples(x, cost(x), inputs=INPUTS, outputs="cost")
    runs.to_zarr(path)
    pd.DataFrame(runs.inputs.decode(x)).assign(cost=runs.f).to_csv(path.with_suffix(".csv"), index=False)
    points = dr.propose(path, 2, minimize="cost")
    assert "design" not in points.reasons
    for source in (runs, dr.Samples(x, {"cost": cost(x)}), path.with_suffix(".csv")):
        np.testing.assert_allclose(dr.propose(source, 2, inputs=INPUTS, minimize="cost").x, points.x, atol=1e-3)
    dr.record(path, points, cost(points.x))
    assert dr.open_zarr(path).chosen.tolist() == [30, 31]
    with pytest.raises(dr.DistridgeError, match="to_zarr"):
        dr.propose(runs, minimize="cost", plan=True)
    with pytest.raises(dr.DistridgeError, match="got 'drag'"):
        dr.propose(path, minimize="drag")


@slow
def test_a_rare_event_is_confirmed_by_hand(path):
    goal = {"inputs": {"a": dr.Normal(0, 1), "b": dr.Normal(0, 1)}, "event": "f > 3", "seed": 2}
    while points := dr.propose(path, 8, budget=40, **goal):
        dr.record(path, points, points.x @ [0.6, 0.8])
        goal = {}
    report = dr.status(path)
    assert (report.goal.settings["seed"], report.reasons.words[-1]) == (2, "importance")
    assert dr.conclude(path).probability == pytest.approx(stats.norm.sf(3), rel=0.1)


def test_the_verbs_carry_labels_through_a_table(tmp_path):
    study, table = tmp_path / "rig.toml", tmp_path / "next.csv"
    inputs = (
        '[inputs]\na = { uniform = [0, 1] }\nmetal = { categorical = ["tin", "=zinc"] }\nn = { integer = [1, 5] }\n'
    )
    study.write_text(inputs + '[goal]\nmaximize = "lift"\nbudget = 3\n')
    points = json.loads(cli("propose", study, "-n", 4, "--plan", "-o", table, "--json").output)["points"]
    assert [point["row"] for point in points] == [0, 1, 2]
    assert "'=zinc" in table.read_text()
    assert "already exists" in cli("propose", study, "-o", table).output
    pd.read_csv(table).assign(lift=[1.0, 4.0, None]).to_csv(table, index=False)
    assert "2 done, 1 failed" in cli("record", study, table).output
    assert json.loads(cli("conclude", study, "--json").output)["fun"] == 4
    assert json.loads(cli("conclude", tmp_path / "rig.zarr", "--minimize", "lift", "--json").output)["fun"] == 1

    ax = dr.plot.progress(tmp_path / "rig.zarr", ax=Figure().subplots())
    assert (ax.get_ylabel(), ax.lines[0].get_xydata().tolist()) == ("Greatest lift", [[3, 4]])


STUDY = """
[inputs]
x = { normal = [0, 1], count = 2 }

[simulator]
function = "plane.py:solve"
isolate = false
"""


@slow
@pytest.mark.parametrize(
    ("kind", "goal"),
    [
        ("optimize", 'minimize = "f"\nconstraints = ["f >= -1"]'),
        ("reliability", 'event = "f > 3"'),
        ("explore", 'tolerance = 0.1\nprofile = "polynomial"'),
        ("calibrate", "observed = 1.0\nnoise = 0.3\n[design]\nn = 5"),
    ],
)
def test_a_study_file_pursues_its_goal(tmp_path, kind, goal):
    (tmp_path / "plane.py").write_text("def solve(x):\n    return x[0] + 0.5 * x[1]\n")
    (study := tmp_path / "study.toml").write_text(f"{STUDY}[goal]\nbudget = 24\nbatch = 8\n{goal}\n")
    ran = cli("run", study, "--json")
    assert ran.exit_code == 0, ran.output
    report = json.loads(cli("status", study, "--json").stdout)
    assert (report["goal"]["kind"], report["goal"]["result"]) == (kind, json.loads(ran.stdout))
    assert 5 < report["done"] == report["total"] <= 24
    line = dr.plot.progress(tmp_path / "study.zarr", ax=Figure().subplots()).lines[0]
    assert line.get_ydata()[-1] == report["goal"]["trace"][-1]["value"]


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ('event = "f > 3"', "needs a budget"),
        ('evnt = "f > 3"\nbudget = 9', "got evnt"),
        ('budget = "9"', "must be int"),
    ],
)
def test_a_faulty_goal_table_is_refused(tmp_path, goal, message):
    (tmp_path / "plane.py").write_text("solve = sum\n")
    (study := tmp_path / "study.toml").write_text(f"{STUDY}[goal]\n{goal}\n")
    assert message in cli("run", study).output
    assert not (tmp_path / "study.zarr").exists()


def test_runs_that_failed_by_hand_still_count_once_a_simulator_takes_over(path):
    dr.record(path, dr.propose(path, 4, inputs=INPUTS, minimize="f"), [1.0, np.nan, 2.0, np.nan])
    dr.optimize(path, cost, minimize="f", budget=5, scheduler="synchronous")
    report = dr.status(path)
    assert (report.total, report.done, report.failed) == (5, 3, 2)


def test_status_says_that_no_run_is_feasible_yet(path):
    goal = {"minimize": "f", "constraints": "f <= 0"}
    assert "no feasible run yet" in str(dr.record(path, dr.propose(path, inputs=INPUTS, **goal), 1.0))
    dr.record(other := path.with_name("other.zarr"), dr.propose(other, inputs=INPUTS, **goal), -1.0)
    assert "After 1 run: best f -1" in str(dr.status(other))


@pytest.mark.parametrize("between", [0, 1])
def test_a_forecast_is_never_taken_for_that_of_another_run(path, between):
    x = np.linspace(-4, 4, 14)[:, None]
    dr.Samples(x, x[:, 0], inputs={"a": dr.Normal()}).to_zarr(path)
    points = dr.propose(path, 4, event="f > 3", budget=18)
    if between:
        dr.record(path, [[0.1]], [0.1], reason="guess")
    dr.record(path, points, points.x[:, 0])
    history = read_history(path)
    medians = {int(row): forecast[1] for row, forecast in history.notes.get("forecasts", {}).items()}
    assert medians == pytest.approx({row: history.f[row, 0] for row in medians}, abs=1e-3)
    assert medians or between


def test_no_row_is_planned_for_a_table_that_cannot_be_written(path):
    dr.propose(path, inputs=INPUTS, minimize="f", plan=True)
    assert "must be a local .csv" in cli("propose", path, "--plan", "-o", path.with_suffix(".xlsx")).output
    assert dr.status(path).total == 1


def test_bounds_are_stored_as_lists_or_refused_by_name(path):
    goal = {"inputs": INPUTS, "minimize": "f", "plan": True}
    with pytest.raises(dr.DistridgeError, match="bounds must hold numbers or labels"):
        dr.propose(path, bounds={"a": dr.Uniform(0, 0.5)}, **goal)
    dr.propose(path, bounds={"a": np.array([0, 0.5]), "metal": {"tin"}}, **goal)
    assert dr.status(path).goal.settings["bounds"] == {"a": [0, 0.5], "metal": ["tin"]}
    assert set(dr.propose(path, 6).inputs["metal"]) == {"tin"}
