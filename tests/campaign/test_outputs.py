"""Campaigns whose outputs are curves and fields, are undefined in some runs, or change their shape."""

import itertools
import json
import shutil
import sys
from time import monotonic

import numpy as np
import pytest
import xarray as xr
from campaign.support import INPUTS, plain, planned, slope, truth
from campaign.test_storage import compact, save, survives
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import distridge as dr
from distridge.campaign import dispatch
from distridge.cli import main
from distridge.data import merging, run_store
from distridge.data.journal import Record
from distridge.numerics.outputs import OutputSpace

TIME = np.linspace(0, 1, 5)
VOLTAGE = {"voltage": dr.Output("V", {"time": TIME})}
HERE = {"isolate": False, "scheduler": "synchronous"}


def curve(x, at=TIME):
    return x[..., :1] * np.exp(-x[..., 1:2] * at)


def field(x):
    return np.multiply.outer(x[..., 2], np.arange(6.0).reshape(2, 3))


def cell(x):
    return {"voltage": curve(x), "mass": truth(x), "heat": field(x)}


def record(rows, time=1.0, **outputs):
    arrays = {name: np.asarray(values, float) for name, values in outputs.items()}
    layout = OutputSpace.of({name: dr.Output(shape=values.shape[1:]) for name, values in arrays.items()})
    values = np.hstack([each.reshape(len(rows), -1) for each in arrays.values()])
    return Record("result", np.array(rows), np.ones(len(rows)), layout.names, values, time=time, details=layout.details)


def assert_holds(path, expected):
    runs = dr.open_zarr(path)
    assert set(runs.outputs) == set(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(runs.values(name), values, 1e-14)


@pytest.mark.parametrize("options", [{}, HERE | {"vectorized": True}], ids=["child", "vectorised"])
def test_curves_and_fields_are_stored_beside_scalars_and_resumed(tmp_path, options):
    path, _ = planned(tmp_path, 5)
    report = dr.evaluate(path, cell, outputs=VOLTAGE | {"mass": "kg"}, **options)
    assert "Outputs: voltage (5 along time, V), mass (kg), heat (shape (2, 3))" in str(report)
    dr.extend(path, 20)
    assert dr.evaluate(path, cell, **options).done == 25
    assert_holds(path, cell(plain(path, "x")))
    np.testing.assert_array_equal(dr.open_zarr(path).layout["voltage"].coords["time"], TIME)
    assert plain(path, "f").shape == (25, 12)


@pytest.mark.parametrize(
    ("simulator", "outputs", "layout"),
    [
        (curve, VOLTAGE, "voltage (5 along time, V)"),
        (curve, {"voltage": "V"}, "voltage (shape (5,), V)"),
        (lambda x: (curve(x), 1), ["voltage", "mass"], "voltage (shape (5,)), mass"),
        (lambda x: np.r_[curve(x), 1], VOLTAGE | {"mass": None}, "voltage (5 along time, V), mass"),
        (
            lambda x: {"voltage": xr.DataArray(curve(x), {"time": TIME}, "time", attrs={"units": "V"})},
            None,
            "voltage (5 along time, V)",
        ),
    ],
)
def test_the_ways_to_return_a_curve(tmp_path, simulator, outputs, layout):
    path, _ = planned(tmp_path, 3)
    assert str(dr.evaluate(path, simulator, outputs=outputs, **HERE).layout) == layout
    dr.extend(path, 2)
    assert dr.evaluate(path, simulator, **HERE).done == 5
    np.testing.assert_array_equal(dr.open_zarr(path).values("voltage"), curve(plain(path, "x")))


def test_a_long_array_is_one_curve_with_no_name_for_each_value(tmp_path):
    path, _ = planned(tmp_path, 2)
    assert dr.evaluate(path, lambda x: np.full(5000, x[0]), **HERE).outputs == ("f",)


def test_a_command_gives_curves_as_json_from_a_study_file(tmp_path):
    program = "import json; print(json.dumps({'voltage': [{{a}}, 2, 3], 'onset': None if {{a}} > 0.5 else 1}))"
    (tmp_path / "study.toml").write_text(
        f"[inputs]\na = {{ uniform = [0, 1] }}\n[design]\nn = 4\n[simulator]\n"
        f"command = {json.dumps([sys.executable, '-c', program])}\n"
        "[simulator.outputs.voltage]\nunit = 'V'\ncoords = { time = { linspace = [0, 60, 3] } }\n"
    )
    path = tmp_path / "study.zarr"
    ran = CliRunner().invoke(main, ["run", str(tmp_path / "study.toml"), "--json"])
    assert (ran.exit_code, json.loads(ran.stdout)["missing"]) == (0, {"onset": 2})
    assert "voltage (3 along time, V), onset" in CliRunner().invoke(main, ["info", str(path)]).stdout
    row = json.loads(ran.stdout)["incomplete"][0]["row"]
    assert "No value of onset" in CliRunner().invoke(main, ["status", str(path), "--log", str(row)]).stdout
    np.testing.assert_array_equal(dr.open_zarr(path).layout["voltage"].coords["time"], [0, 30, 60])

    (tmp_path / "study.toml").write_text((tmp_path / "study.toml").read_text().replace("None", "7"))
    again = ["run", str(tmp_path / "study.toml"), "--retry-failed", "--on-change", "keep"]
    assert CliRunner().invoke(main, again).exit_code == 0
    x = plain(path, "x")[:, 0]
    assert_holds(path, {"voltage": np.c_[x, [2] * 4, [3] * 4], "onset": np.where(x > 0.5, 7, 1)})


@pytest.mark.parametrize("undefined", [{"onset": np.nan}, {"onset": None}, {"onset": np.inf}, {}])
def test_an_undefined_output_affects_no_other_and_can_be_run_again(tmp_path, undefined):
    (path, x), called = planned(tmp_path, 8), []

    def first(x):
        return {"mass": x[0]} | (undefined if x[0] > 0.5 else {"onset": x[1]})

    def second(x):
        called.append(x)
        return {"mass": -1, "onset": 9}

    report = dr.evaluate(path, first, **HERE)
    assert (report.done, report.failed, report.missing) == (8, 0, {"onset": 4})
    assert [each.row for each in report.incomplete] == np.flatnonzero(x[:, 0] > 0.5).tolist()
    assert "4 × No value of onset" in str(report)
    assert_holds(path, {"mass": x[:, 0], "onset": np.where(x[:, 0] > 0.5, np.nan, x[:, 1])})
    before = dr.open_zarr(path)
    dr.evaluate(path, second, on_change="keep", **HERE)
    assert not called
    assert not dr.evaluate(path, second, retry_failed=True, **HERE).missing
    assert len(called) == 4
    assert_holds(path, {"mass": x[:, 0], "onset": np.where(x[:, 0] > 0.5, 9, x[:, 1])})
    assert np.isnan(before.values("onset")).sum() == 4


def test_a_second_attempt_that_fails_leaves_the_row_what_it_had(tmp_path):
    path, x = planned(tmp_path, 4)
    dr.evaluate(path, lambda x: {"mass": x[0], "onset": None}, **HERE)
    report = dr.evaluate(path, lambda x: 1 / 0, retry_failed=True, on_change="keep", **HERE)
    assert (report.done, report.missing) == (4, {"onset": 4})
    assert_holds(path, {"mass": x[:, 0], "onset": [np.nan] * 4})


def test_outputs_that_came_missing_with_a_store_are_pending(tmp_path):
    x = np.random.default_rng(0).random((6, 3))
    voltage = np.where(np.arange(6)[:, None] < 2, np.nan, curve(x))
    dr.Samples(x, {"voltage": voltage, "mass": x[:, 0]}, inputs=INPUTS, outputs=VOLTAGE).to_zarr(tmp_path / "a")
    assert dr.status(tmp_path / "a").pending == 2
    report = dr.evaluate(tmp_path / "a", lambda x: {"voltage": curve(x), "mass": 0, "note": "text"}, **HERE)
    assert (report.done, report.layout["voltage"].unit) == (6, "V")
    assert_holds(tmp_path / "a", {"voltage": curve(x), "mass": x[:, 0]})


@pytest.mark.parametrize("alone", [False, True])
def test_a_curve_whose_length_changes_is_named_and_kept(tmp_path, caplog, alone):
    path, x = planned(tmp_path, 8)
    short = x[:, 0] > 0.75

    def simulator(x):
        return {"voltage": curve(x, TIME[: 3 if x[0] > 0.75 else 5])} | ({} if alone else {"mass": x[0]})

    dr.evaluate(path, simulator, **HERE)
    assert "voltage has the shape (3,), and the shape (5,) in the other runs" in caplog.text
    dr.evaluate(path, simulator, version=2, on_change="keep", retry_failed=True, **HERE)
    report = dr.status(path)
    assert "pad it with NaN" in str(report)
    odd = report.failures if alone else report.incomplete
    assert [each.row for each in odd] == np.flatnonzero(short).tolist()
    np.testing.assert_array_equal([each.values["voltage"] for each in odd], curve(x[short], TIME[:3]))
    assert_holds(path, {"voltage": np.where(short[:, None], np.nan, curve(x))} | ({} if alone else {"mass": x[:, 0]}))

    report = dr.evaluate(path, lambda x: {"voltage": curve(x)}, on_change="keep", retry_failed=True, **HERE)
    assert (report.done, report.incomplete, list(path.glob("campaign/journal/*/*"))) == (8, [], [])
    np.testing.assert_array_equal(dr.open_zarr(path).values("voltage"), curve(x))


def test_a_grid_that_moves_is_not_taken_for_the_same(tmp_path):
    path, _ = planned(tmp_path, 8)
    simulator = lambda x: {"v": xr.DataArray(curve(x), {"t": TIME * (1 + (x[0] > 0.75))}, "t")}  # noqa: E731
    assert [each.reason for each in dr.evaluate(path, simulator, **HERE).failures] == [
        "v has other coordinates than in the other runs."
    ] * 2


def test_coordinates_of_the_wrong_length_stop_the_campaign_and_lose_no_run(tmp_path):
    path, x = planned(tmp_path, 64)
    wrong = {"voltage": dr.Output("V", {"time": TIME[1:]})}
    with pytest.raises(dr.DistridgeError, match=r"shape \(4,\), .* shape \(5,\).* stopped after"):
        dr.evaluate(path, cell, outputs=wrong, **HERE)
    assert 10 <= dr.status(path).done < 64
    assert dr.evaluate(path, cell, outputs=VOLTAGE, **HERE).done == 64
    for outputs, message in [(wrong, "4 along time"), ({"volts": "V"}, "describes 'volts'")]:
        with pytest.raises(dr.DistridgeError, match=message):
            dr.evaluate(path, cell, outputs=outputs, **HERE)
    assert str(dr.open_zarr(path).layout["voltage"]) == "voltage (5 along time, V)"
    assert_holds(path, cell(x))


def test_a_kill_while_the_outputs_are_laid_out_anew_loses_nothing(tmp_path, monkeypatch):
    """The first run had a short curve, and neither onset nor heat."""
    monkeypatch.setattr(run_store, "CHUNK_BYTES", 8 * 3 * 8)
    monkeypatch.setattr(run_store, "GROWING_CHUNK_ROWS", 2)
    original, x = planned(tmp_path, 4)
    compact(original)
    save(original, record([0], mass=[5], voltage=[[1, 2]], heat=[np.nan]))
    compact(original)
    save(original, record([1, 3], 2.0, onset=[1, 3], **cell(x[[1, 3]])))
    expected = cell(np.where([[0], [1], [0], [1]], x, np.nan)) | {"onset": [np.nan, 1, np.nan, 3]}
    expected["mass"][0] = 5

    for allowed in itertools.count():
        path = shutil.copytree(original, tmp_path / f"{allowed}.zarr")
        ended = survives(allowed, compact, path)
        np.testing.assert_array_equal(dr.open_zarr(path).values("mass"), expected["mass"])
        compact(path)
        assert_holds(path, expected)
        assert dr.status(path).incomplete[0].values["voltage"].tolist() == [1, 2]
        if ended:
            break
    assert allowed > 6


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.booleans(), st.integers(0, 3)), min_size=1, max_size=8))
def test_every_value_is_either_merged_or_kept_apart_and_the_first_counts(runs):
    layout, records = record([0], a=[0], b=[[0, 0]]).layout, []
    for time, (row, has_a, length) in enumerate(runs):
        outputs = {"b": [[time] * length] if length else [np.nan], "a": [time if has_a else np.nan]}
        records.append(record([row], time, **outputs))
    found = np.full((4, 3), np.nan)
    if result := merging.merged(records[::-1], layout):
        found[result.rows] = result.values
    for row in range(4):
        own = [(time, has_a, length) for time, (each, has_a, length) in enumerate(runs) if each == row]
        a = next((time for time, has_a, _ in own if has_a), np.nan)
        b = next((time for time, _, length in own if length == 2), np.nan)
        np.testing.assert_array_equal(found[row], [a, b, b])
    apart = sorted(misfit.values[0, 0] for misfit in merging.misfits(records, layout))
    assert apart == [time for time, (_, _, length) in enumerate(runs) if length in (1, 3)]


def curve_slopes(x):
    decay = np.exp(-x[..., 1:2] * TIME)
    return np.stack([decay, -TIME * x[..., :1] * decay, 0 * decay], axis=-1)


@pytest.mark.parametrize("gradient", [True, "central"])
def test_curves_have_gradients_and_an_undefined_output_has_none(tmp_path, gradient):
    path, x = planned(tmp_path, 6)

    def simulator(x):
        values = {"voltage": curve(x), "mass": truth(x) if x[0] < 0.5 else None}
        return (values, {"voltage": curve_slopes(x), "mass": slope(x)}) if gradient is True else values

    assert dr.evaluate(path, simulator, gradient=gradient, **HERE).done == 6
    grad = plain(path, "grad")
    np.testing.assert_allclose(grad[:, :5], curve_slopes(x), atol=1e-7)
    np.testing.assert_allclose(grad[:, 5], np.where(x[:, :1] < 0.5, slope(x), np.nan), atol=1e-7)


def test_values_outlive_a_gradient_that_is_wanting(tmp_path):
    path, x = planned(tmp_path, 4)
    report = dr.evaluate(path, lambda x: ({"a": x[0], "b": 1 if x[0] < 0.5 else None}, {}), gradient=True, **HERE)
    assert [each.values["a"] for each in report.failures] == x[x[:, 0] < 0.5, 0].tolist()
    np.testing.assert_array_equal(dr.open_zarr(path).values("a"), np.where(x[:, 0] < 0.5, np.nan, x[:, 0]))


def test_quick_runs_with_wide_results_are_handed_out_no_faster_than_they_are_compacted(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "TASK_BYTES", 2 * 8 * 2000)
    monkeypatch.setattr(dispatch, "COMPACT_BYTES", 4 * 8 * 2000)
    (path, _), ahead, hand_out = planned(tmp_path, 32), [], dispatch.Dispatcher._hand_out

    def counting(self, tasks):
        # A campaign that is 100 s old would hand out all its rows, if its runs were not this quick.
        self.started, self.total.seconds = monotonic() + (-100 if self.total.done else 100), 0.0
        hand_out(self, tasks)
        ahead.append(self.handed_out - self.total.done)

    monkeypatch.setattr(dispatch.Dispatcher, "_hand_out", counting)
    assert dr.evaluate(path, lambda x: np.full(2000, x[0]), **HERE).done == 32
    assert max(ahead) <= 6


def test_a_mended_simulator_fills_in_the_derivative_whose_step_failed(tmp_path):
    path, x = planned(tmp_path, 4)
    unmoved = x[:, 2].tolist()
    report = dr.evaluate(path, lambda x: truth(x) / (x[2] in unmoved or None), gradient="central", **HERE)
    assert len(report.incomplete) == 4
    mended = {"gradient": "forward", "on_change": "keep", "retry_failed": True}
    assert not dr.evaluate(path, lambda x: truth(x) + 1e-3, **mended, **HERE).incomplete
    np.testing.assert_array_equal(plain(path, "f"), truth(x))
    np.testing.assert_allclose(plain(path, "grad"), slope(x), atol=1e-5)


MIXED = {"a": dr.Uniform(0, 1), "n": dr.Integer(1, 4), "kind": dr.Categorical(["p", "q"]), "b": dr.Uniform(0, 1)}


@pytest.mark.parametrize(
    "gradient",
    [lambda n, b: [n, b], lambda n, b: [n, 7, 7, b], lambda n, b: {"b": b, "a": n}],
    ids=["continuous", "all", "by name"],
)
def test_a_gradient_may_cover_only_the_continuous_inputs_and_lack_a_derivative(tmp_path, gradient):
    path, x = planned(tmp_path, 4, MIXED)

    def simulator(a, n, kind, b):
        return n * a + b**2, gradient(n, 2 * b if b < 0.5 else np.nan)

    assert dr.evaluate(path, simulator, gradient=True, **HERE).done == 4
    expected = np.c_[x[:, 1], np.full((4, 2), np.nan), np.where(x[:, 3] < 0.5, 2 * x[:, 3], np.nan)]
    np.testing.assert_array_equal(plain(path, "grad"), expected)


def test_chunks_are_sized_by_the_width_of_their_rows(tmp_path):
    slopes = np.random.default_rng(0).normal(size=(500, 200))
    path, x = planned(tmp_path, 8, {f"x{number}": dr.Uniform(-1, 1) for number in range(200)})
    dr.evaluate(path, lambda x: (slopes @ x, slopes), gradient=True, **HERE)
    assert sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) < 1.2 * 8 * slopes.nbytes

    (path / "grad/c.1.0.0").unlink()
    assert dr.status(path).pending == 4
    dr.extend(path, 1)
    assert np.isnan(plain(path, "f")[:, 0]).tolist() == [False] * 4 + [True] * 5
    np.testing.assert_allclose(plain(path, "f")[:4], x[:4] @ slopes.T)


@pytest.mark.parametrize("options", [{}, {"vectorized": True}, {"gradient": "forward"}])
def test_an_imported_row_that_lacks_an_input_is_not_run(tmp_path, options):
    x, path = np.column_stack([np.linspace(0.1, 0.9, 6), [0, 1] * 3]), tmp_path / "runs.zarr"
    x[1, 0] = x[4, 1] = np.nan
    inputs = {"a": dr.Uniform(0, 1), "metal": dr.Categorical(["tin", "iron"])}
    dr.Samples(x, np.r_[np.exp(0.1), [np.nan] * 5], inputs=inputs).to_zarr(path)
    report = dr.evaluate(path, lambda a, metal: np.exp(np.nan_to_num(a)), **HERE, **options)
    assert (report.done, report.pending) == (4, 0)
    assert [(each.row, each.reason.split("'")[1]) for each in report.failures] == [(1, "a"), (4, "metal")]


@pytest.mark.parametrize("entry", [[0, 60], [0, 60, 2.5], [0, 60, 3, 0], 60])
def test_a_linspace_needs_its_ends_and_a_count(entry):
    with pytest.raises(dr.DistridgeError, match="first, last, whole number of points"):
        dr.Samples(np.zeros((2, 1)), np.zeros((2, 50)), outputs={"v": {"coords": {"time": {"linspace": entry}}}})
