"""Curves and fields beside scalar outputs, from every kind of array and through stores."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import distridge as dr
from distridge import Output
from distridge.data import blocks, run_store, views
from distridge.data.sources import as_samples

RUNS, TIME = 12, np.linspace(0, 1, 5)
GENERATOR = np.random.default_rng(0)
X, MASS, VOLTAGE, HEAT = (GENERATOR.random((RUNS, *shape)) for shape in [(3,), (), (5,), (2, 4)])
NAMED = {"voltage": VOLTAGE, "mass": MASS, "heat": HEAT}
DESCRIBED = {"voltage": Output("V", {"time": TIME}, coord_units={"time": "s"}), "mass": Output("kg")}


def dataset():
    variables = {
        "x": (("case", "input"), X),
        "voltage": (("time", "case"), VOLTAGE.T, {"units": "V"}),
        "mass": ("case", MASS, {"units": "kg"}),
        "heat": (("row", "case", "column"), HEAT.transpose(1, 0, 2)),
    }
    return xr.Dataset(variables, {"time": ("time", TIME, {"units": "s"}), "case": np.arange(RUNS) + 100})


def check(runs):
    assert runs.outputs == ("voltage", "mass", "heat")
    np.testing.assert_array_equal(np.asarray(runs.f), np.c_[VOLTAGE, MASS, HEAT.reshape(RUNS, -1)])
    for name, values in NAMED.items():
        np.testing.assert_array_equal(runs.values(name), values)
    voltage, mass, heat = runs.layout.values()
    assert (voltage.unit, mass.unit, heat.unit) == ("V", "kg", None)
    assert (voltage.columns, mass.columns, heat.columns) == (slice(0, 5), slice(5, 6), slice(6, 14))
    np.testing.assert_array_equal(voltage.coords["time"], TIME)
    assert [len(values) for values in heat.coords.values()] == [2, 4]


@pytest.mark.parametrize("kinds", ["nnn", "ddd", "zzz", "znn", "dzn"])
def test_arrays_of_any_kind_keep_their_shapes_through_a_store(kinds, tmp_path):
    make = {
        "n": lambda name, values: values,
        "d": lambda name, values: da.from_array(values, chunks=3),
        "z": lambda name, values: zarr.create_array(tmp_path / name, data=values, chunks=(3,) * values.ndim),
    }
    f = {name: make[kind](name, values) for kind, (name, values) in zip(kinds, NAMED.items(), strict=True)}
    runs = dr.Samples(X, f, outputs=DESCRIBED)
    assert isinstance(runs.f, np.ndarray) == (kinds == "nnn")
    check(pickle.loads(pickle.dumps(runs)))
    runs.to_zarr(tmp_path / "runs")
    check(stored := dr.open_zarr(tmp_path / "runs"))
    assert stored.layout == runs.layout
    check(as_samples(xr.open_zarr(tmp_path / "runs", consolidated=False)))
    check(dr.Samples(X, stored.f, outputs=stored.layout))


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("route", ["samples", "dataset", "chunked", "zarr2", "zarr3", "file"])
def test_xarray_brings_its_own_names_units_and_coordinates(route, tmp_path, monkeypatch):
    data = dataset()
    if route == "samples":
        runs = dr.Samples(data.x, data.drop_vars("x").isel(case=slice(None, None, -1)))
    elif route.startswith("zarr"):
        data.to_zarr(tmp_path / "a", zarr_format=int(route[-1]))
        runs = dr.open_zarr(tmp_path / "a", f=list(NAMED))
    elif route == "file":
        monkeypatch.setattr("distridge.data.alignment.COPIED_BYTES", X.nbytes)
        data.to_zarr(tmp_path / "a")
        runs = as_samples(xr.open_zarr(tmp_path / "a", chunks=None)[["x", *NAMED]])
        assert isinstance(runs.f, views.Joined)
    else:
        runs = as_samples(data.chunk(2) if route == "chunked" else data)
    check(runs)
    assert runs.layout["voltage"].coord_units == {"time": "s"}
    assert list(runs.layout["heat"].coords) == ["row", "column"]


def test_one_array_is_a_curve_where_it_has_a_coordinate_or_a_description(tmp_path):
    data = dataset()
    data.to_zarr(tmp_path / "a", consolidated=False)
    for runs in (
        dr.Samples(X, data.voltage.T),
        dr.Samples(data.x, data.voltage),
        dr.open_zarr(tmp_path / "a", f="voltage"),
        dr.Samples(X, VOLTAGE, outputs={"voltage": DESCRIBED["voltage"]}),
    ):
        assert str(runs.layout) == "voltage (5 along time, V)"
        np.testing.assert_array_equal(runs.values(), VOLTAGE)
    np.testing.assert_array_equal(dr.open_zarr(tmp_path / "a", f="heat").values("heat"), HEAT)
    assert dr.Samples(X, HEAT).layout["f"].shape == (2, 4)
    assert dr.Samples(X, VOLTAGE).outputs == ("f1", "f2", "f3", "f4", "f5")
    assert dr.Samples(X, np.zeros((RUNS, 5000))).layout["f"].shape == (5000,)


def test_outputs_are_paired_by_their_rows_labels():
    index = pd.Index(list("abcdefghijkl"))
    curves = pd.DataFrame(VOLTAGE, index, TIME)
    runs = dr.Samples(X, {"mass": pd.Series(MASS, index), "voltage": curves[::-1]})
    np.testing.assert_array_equal(runs.values("voltage"), VOLTAGE)
    np.testing.assert_array_equal(runs.layout["voltage"].coords["index"], TIME)


def test_gradients_come_by_output_and_follow_the_inputs_names(tmp_path):
    slopes = GENERATOR.random((RUNS, 5, 3))
    labelled = xr.DataArray(slopes, dims=("case", "time", "input"), coords={"input": list("abc")})
    f = {"mass": MASS, "voltage": dataset().voltage.drop_vars("case")}
    x = xr.DataArray(X, dims=("case", "input"), coords={"input": list("abc")})
    runs = dr.Samples(x, f, {"voltage": labelled.isel(input=[2, 0, 1]).transpose()})
    np.testing.assert_array_equal(runs.grad, np.concatenate([np.full((RUNS, 1, 3), np.nan), slopes], axis=1))
    runs.to_zarr(tmp_path / "runs")
    chosen = dr.open_zarr(tmp_path / "runs", outputs="voltage")
    np.testing.assert_array_equal(np.asarray(chosen.grad), slopes)
    np.testing.assert_array_equal(chosen.values(rows=slice(7, 2, -2)), VOLTAGE[7:2:-2])
    assert dr.open_zarr(tmp_path / "runs", outputs=["m", "u"]).layout["u"].unit == "V"


def test_scalar_outputs_keep_their_units_when_chosen_or_renamed(tmp_path):
    dr.Samples(X, X[:, :2], outputs={"lift": "N", "mass": Output("kg")}).to_zarr(tmp_path / "a")
    for outputs, expected in [
        ("mass", "mass (kg)"),
        (["p", "q"], "p (N), q (kg)"),
        ({"mass": "g"}, "lift (N), mass (g)"),
    ]:
        assert str(dr.open_zarr(tmp_path / "a", outputs=outputs).layout) == expected
    np.testing.assert_array_equal(dr.open_zarr(tmp_path / "a", outputs="mass").values(), X[:, 1])


@pytest.mark.parametrize("values", [["anode", "=cathode"], np.array(["2020-01", "2021-03"], "M8[ns]"), [3, 7]])
def test_coordinates_may_be_labels_or_dates(values, tmp_path):
    dr.Samples(X, {"a": X[:, :2]}, outputs={"a": Output(coords={"at": values})}).to_zarr(tmp_path / "a")
    found = dr.open_zarr(tmp_path / "a").layout["a"].coords["at"]
    assert found.dtype == np.asarray(values).dtype
    np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize("grad", [2 * X, {"drag": 2 * X}], ids=["plain", "by name"])
def test_gradients_alone_are_samples(tmp_path, grad):
    dr.Samples(X, grad=grad, outputs="drag").to_zarr(tmp_path / "a")
    runs = dr.open_zarr(tmp_path / "a")
    assert (runs.f, runs.outputs) == (None, ("drag",))
    (block,) = blocks.Span(runs.arrays, [0, RUNS])
    assert np.isnan(block.f).all()
    np.testing.assert_array_equal(block.grad[:, 0], 2 * X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"f": {"voltage": VOLTAGE.T}}, r"'voltage' must have shape \(12,\) or \(12, ...\)"),
        ({"f": NAMED, "outputs": {"volts": "V"}}, "describes 'volts', but the outputs are"),
        ({"f": NAMED, "outputs": {"voltage": Output(coords={"t": TIME[1:]})}}, r"4 along t, .* the shape \(5,\)"),
        ({"f": pd.DataFrame({"lift": MASS, "drag": MASS}), "outputs": {"dreg": "N"}}, "'dreg'"),
        ({"f": NAMED, "grad": {"drag": X}}, r"grad is given for \['drag'\]"),
        ({"f": NAMED, "grad": {"voltage": X}}, r"must have shape \(12, 5, 3\)"),
        ({"f": VOLTAGE, "outputs": "voltage"}, "give a curve by its name"),
        ({"f": {"voltage": [[1, 2], [1]] * 6}}, "rectangular"),
        ({"f": VOLTAGE, "outputs": DESCRIBED["voltage"]}, "outputs must be a name"),
        ({}, "f, grad or both"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(dr.DistridgeError, match=message):
        dr.Samples(X, **arguments)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(1, 4), max_size=3), min_size=1, max_size=4), st.integers(1, 30))
def test_any_shapes_survive_any_chunk_size(tmp_path_factory, shapes, rows):
    generator, path = np.random.default_rng(rows), tmp_path_factory.mktemp("any") / "runs"
    f = {f"out{number}": generator.random((rows, *shape)) for number, shape in enumerate(shapes)}
    grad = {name: generator.random((*values.shape, 2)) for name, values in f.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_store, "CHUNK_BYTES", 400)
        patch.setattr(views, "COPIED_BYTES", 400)
        dr.Samples(generator.random((rows, 2)), f, grad).to_zarr(path)
    runs = dr.open_zarr(path)
    for name, output in runs.layout.items():
        np.testing.assert_array_equal(runs.values(name), f[name])
        np.testing.assert_array_equal(runs.grad[:, output.columns].reshape(grad[name].shape), grad[name])


@pytest.mark.parametrize("chunks", [(4, 10_000), (200, 500)], ids=["by rows", "by columns"])
def test_a_lazy_field_is_never_whole_in_memory(chunks, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_BYTES", 2**19)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**16)
    monkeypatch.setattr(run_store, "CHUNK_BYTES", 2**18)
    values = np.arange(2e6).reshape(200, 10_000)
    field = zarr.create_array(tmp_path / "field", data=values, chunks=chunks, compressors=None)
    tracemalloc.start()
    dr.Samples(values[:, :2], {"field": field, "mass": values[:, 0]}).to_zarr(tmp_path / "runs")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2
    assert (tmp_path / "runs/zarr.json").stat().st_size < 1000
    np.testing.assert_array_equal(dr.open_zarr(tmp_path / "runs").values("field"), values)


def test_a_stored_field_beside_a_dask_array_is_read_in_small_chunks(tmp_path):
    field = zarr.create_array(tmp_path / "field", shape=(2000, 100_000), chunks=(5, 100_000), dtype=float)
    runs = dr.Samples(np.zeros((2000, 2)), {"field": field, "mass": da.ones(2000)})
    assert runs.f.chunksize[0] <= 32


@pytest.mark.slow
def test_workers_read_a_field_themselves_beside_inputs_in_memory(tmp_path):
    from distributed import Client, LocalCluster

    x = GENERATOR.random((64, 3))
    stored = zarr.create_array(tmp_path / "field", data=np.multiply.outer(x[:, 0], HEAT[0]), chunks=(8, 2, 4))
    runs = dr.Samples(x, {"heat": stored, "mass": x[:, 1]})
    assert blocks.Span(runs.arrays, [0, 64]).is_shared
    with LocalCluster(n_workers=1, dashboard_address="127.0.0.1:0") as cluster, Client(cluster):
        models = dr.fit(runs, dim=1, degree=1)
    np.testing.assert_allclose(models["heat"].predict(x), stored[:], atol=1e-3)
    np.testing.assert_allclose(models["mass"].predict(x), x[:, 1], atol=1e-3)
