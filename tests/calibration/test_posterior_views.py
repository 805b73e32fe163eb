"""Labelled measurements, the verb, the plots and ArviZ."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from matplotlib.figure import Figure

import distridge as dr
from distridge.analysis.calibration.measurement import Measurement, measurements
from distridge.cli import main
from distridge.numerics.outputs import PlacedOutput
from distridge.tables.layout import TextOptions
from distridge.tables.measured import read_measured

CURVE = PlacedOutput("volts", dr.Output(None, {"time": [0, 0.5, 1]}))
FIELD = PlacedOutput("heat", dr.Output(None, {"y": [1, 2], "x": [5, 6]}))
NAN = np.nan


@pytest.fixture(scope="module")
def posterior(linear):
    curve = [2, -2.8, 1] @ linear[1]["curve"]
    return dr.calibrate(linear[0], observed={"curve": curve, "sum": -3.6}, noise=0.1, draws=500)


def test_labels_place_the_values():
    field = xr.DataArray([[1, 2], [3, 4]], {"x": [5, 6], "y": [1, 2]})
    assert Measurement.of(FIELD, field, 1).value.tolist() == [1, 3, 2, 4]
    assert Measurement.of(CURVE, pd.Series([1, 2, 3]), 1).value.tolist() == [1, 2, 3]
    with pytest.raises(dr.DistridgeError, match="other values of 'time'"):
        Measurement.of(CURVE, pd.Series([1, 2, 3], [0.0, 1.0, 2.0]), 1)
    table = pd.DataFrame({"b": [1.0, 3.0], "a": [5.0, 7.0]})
    found = measurements({name: PlacedOutput(name) for name in "ab"}, table, table.std())
    assert [(each.value[0], each.noise[0]) for each in found] == [(6, pytest.approx(1)), (2, pytest.approx(1))]


@pytest.mark.parametrize(
    ("layout", "text", "expected"),
    [
        (CURVE, "1\n2\n3\n", [[1, 2, 3]]),
        (CURVE, "1,2,3\n", [[1, 2, 3]]),
        (CURVE, "first,second\n1,4\n,5\n3,6\n", [[1, NAN, 3], [4, 5, 6]]),
        (CURVE, "\ufeffTime (s);Volts [V];other\r\n1;3,5;9\r\n0;1;9\r\n1;4;9\r\n", [[1, NAN, 3.5], [NAN, NAN, 4]]),
        (FIELD, "x,y,heat\n6,1,2\n5,2,3\n", [[[NAN, 2], [3, NAN]]]),
        (FIELD, "1 2\n3 4\n", [[[1, 2], [3, 4]]]),
        (None, "run,volts\n1,5\n2,6\n", [5, 6]),
    ],
)
def test_files_of_measurements(tmp_path, layout, text, expected):
    (tmp_path / "m.csv").write_text(text, newline="")
    found = read_measured(tmp_path / "m.csv", layout.name if layout else "volts", layout, TextOptions())
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,volts\n0.3,1\n", "nearest point is at 0.5"),
        ("1\n2\n", "has 3 points"),
        ("0,7\n0.5,8\n1,9\n", "looks like the axis"),
    ],
)
def test_files_that_do_not_fit_the_curve(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(dr.DistridgeError, match=message):
        read_measured(tmp_path / "m.csv", "volts", CURVE, TextOptions())


@pytest.mark.slow
def test_the_verb_gives_the_calls_draws(linear, posterior, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    linear[0].save("model.zarr")
    np.savetxt("curve.txt", posterior.fits["curve"].observed)
    words = "calibrate model.zarr --observed curve=curve.txt --observed sum=-3.6 --noise 0.1 --draws 500 -o draws.csv"
    result = CliRunner().invoke(main, [*words.split(), "--plot", "fit.png", "--json"])
    assert result.exit_code == 0, result.output
    assert json.loads(result.output)["inputs"]["a"]["mean"] == pytest.approx(posterior.mean()["a"])
    np.testing.assert_allclose(pd.read_csv("draws.csv")[["a", "b", "c"]], posterior.x)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert "already exists" in CliRunner().invoke(main, words.split()).output
    words = "calibrate model.zarr --observed gap=-2 --observed gap=-2.2 --noise gap=0.1 --fix c -0.5 --json"
    found = json.loads(CliRunner().invoke(main, words.split()).output)["inputs"]["b"]
    assert (found["mean"], found["std"]) == pytest.approx((-2.608, 0.07), abs=0.006)


def test_the_plots_show_the_draws(posterior):
    rows, single, pair, curve, number = Figure().subplots(5)
    dr.plot.posterior(posterior, ax=rows, most=2)
    assert [label.get_text() for label in rows.get_yticklabels()] == [posterior.names[i] for i in posterior.ranking[:2]]
    heights, edges, _ = dr.plot.posterior(posterior, "a", ax=single).patches[1].get_data()
    assert heights * np.diff(edges) @ edges[1:] == pytest.approx(posterior.mean()["a"], abs=0.01)
    assert single.get_xlabel() == "a [m]"
    np.testing.assert_array_equal(
        dr.plot.posterior(posterior, "c", "a", ax=pair).collections[1].get_offsets(), posterior.x[:, [2, 0]]
    )
    median, measured = (line.get_ydata() for line in dr.plot.posterior_fit(posterior, ax=curve).lines)
    np.testing.assert_allclose(median, measured, atol=0.05)
    assert abs(dr.plot.posterior_fit(posterior, "sum", ax=number).lines[0].get_xdata()[0]) < 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_reads_the_dataset_and_agrees_with_the_diagnostics(posterior):
    import arviz

    dataset = posterior.to_xarray()
    assert arviz.summary(dataset).loc["a", "mean"] == pytest.approx(posterior.mean()["a"], abs=0.06)
    np.testing.assert_allclose([arviz.rhat(dataset)[name] for name in "abc"], posterior.r_hat, rtol=1e-6)
    np.testing.assert_allclose([arviz.ess(dataset)[name] for name in "abc"], posterior.ess, rtol=0.03)
