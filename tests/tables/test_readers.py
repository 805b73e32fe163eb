import sys

import h5py
import hdf5storage
import netCDF4
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import distridge as dr
from distridge.cli import main
from distridge.tables import arrays

X, TIME = np.random.default_rng(0).uniform(size=(15, 2)), np.linspace(0, 5.5, 12)
CURVES, MASS = X[:, :1] * TIME + X[:, 1:], X.sum(axis=1)
METAL, OPEN = np.array(["tin", "iron", "zinc"] * 5), X[:, 0] > 0.5
ARRAYS = {"x": X, "metal": METAL, "open": OPEN, "time": TIME, "voltage": CURVES, "mass": MASS[:, None]}
DATASET = xarray.Dataset(
    {
        "x": (("member", "input"), X, {"units": "m"}),
        "metal": ("member", METAL),
        "open": ("member", OPEN),
        "voltage": (("time", "member"), CURVES.T, {"units": "V"}),
        "mass": ("member", MASS, {"units": "kg"}),
    },
    {"time": ("time", TIME, {"units": "s"}), "input": ["x1", "x2"], "member": np.arange(15)},
)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.update(ARRAYS | {"metal": METAL.astype(object), "seed": 4})


WRITERS = {
    "runs.npz": lambda path: np.savez(path, **ARRAYS),
    "v5.mat": lambda path: savemat(path, ARRAYS | {"metal": METAL.astype(object), "note": "hello"}),
    "columns.mat": lambda path: savemat(path, {name: array.T for name, array in ARRAYS.items()}, do_compression=True),
    "v73.mat": lambda path: hdf5storage.savemat(str(path), ARRAYS | {"metal": METAL.astype(object)}),
    "runs.h5": write_hdf5,
    "runs.nc": DATASET.to_netcdf,
    "classic.nc": lambda path: DATASET.to_netcdf(path, format="NETCDF3_CLASSIC"),
}


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("name", WRITERS)
def test_every_file_of_arrays_gives_the_same_runs(tmp_path, monkeypatch, name):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 800)
    WRITERS[name](path := tmp_path / name)
    runs = dr.read_table(path, ["x", "metal", "open"], ["voltage", "mass"])
    assert runs.inputs.labels == (None, None, ("iron", "tin", "zinc"), (False, True))
    assert_array_equal(runs.x, np.column_stack([X, [1, 0, 2] * 5, OPEN]))
    assert_array_equal(runs.values("voltage"), CURVES)
    assert_array_equal(runs.values("mass"), MASS)
    assert_array_equal(runs.layout["voltage"].coords["time"], TIME)
    assert set(dr.read_table(path, "*", ["voltage", "mass"]).inputs.names) == {"x1", "x2", "metal", "open"}
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(dr.DistridgeError, match="cannot be read"):
        dr.read_table(path, "x", "mass")


@pytest.mark.parametrize("name", ["runs.nc", "netcdf.h5"])
def test_units_labels_fields_and_packed_values(tmp_path, name):
    field = (CURVES[:, :, None] * [1, 2, 3]).round(2)
    field[3] = np.nan
    dataset = DATASET.assign_coords(input=["b", "a"]).assign(
        heat=(("time", "member", "depth"), field.transpose(1, 0, 2)),
        slope=(("member", "input"), -X),
        dv=(("member", "time", "input"), CURVES[:, :, None] * [1, -1]),
    )
    dataset.to_netcdf(tmp_path / name, encoding={"heat": {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -99}})
    gradients = {"mass": "slope", "voltage": "dv"}
    runs = dr.read_table(tmp_path / name, ["a", "b"], ["heat", "voltage", "mass"], gradients)
    assert (runs.inputs.units, runs.layout["mass"].unit) == (("m", "m"), "kg")
    assert runs.layout["voltage"].description == dr.Output("V", {"time": TIME}, coord_units={"time": "s"})
    assert list(runs.layout["heat"].coords) == ["time", "depth"]
    assert_allclose(runs.values("heat"), field)
    assert_array_equal(runs.x, X[:, ::-1])
    assert_array_equal(runs.grad[:, -1], -X[:, ::-1])
    assert_array_equal(runs.grad[:, runs.layout["voltage"].columns], CURVES[:, :, None] * [-1, 1])


def test_arrays_that_hold_no_runs_do_not_get_in_the_way(tmp_path):
    others = {"bounds": np.ones((2, 15)), "cells": np.array([[1.0, np.array([[1.0], "a"], object)], [2, 3]], object)}
    savemat(tmp_path / "runs.mat", {"p1": X[:14, 0], "p2": X[:14, 1], "f1": MASS[:14]} | others)
    assert_array_equal(dr.read_table(tmp_path / "runs.mat", "p*", "f*").x, X[:14])


def test_rows_that_netcdf_never_got_are_missing(tmp_path):
    with netCDF4.Dataset(tmp_path / "runs.nc", "w") as file:
        file.createDimension("n", 3)
        file.createVariable("a", "f8", "n")[:] = [1, 2, 3]
        file.createGroup("results").createVariable("f", "f4", "n")[:2] = [4, 5]
    assert_array_equal(dr.read_table(tmp_path / "runs.nc", "a", "/results/f").f, [4, 5, np.nan])


def test_structs_and_compound_datasets(tmp_path):
    records = np.array([(1.5, [1.0, 2.0]), (2.5, []), (3.5, [5.0, 6.0])], [("a", object), ("f", object)])
    savemat(tmp_path / "runs.mat", {"runs": records})
    assert_array_equal(dr.read_table(tmp_path / "runs.mat", "runs.a", "runs.f").f, [[1, 2], [np.nan] * 2, [5, 6]])
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file["study/runs"] = np.rec.fromarrays([X[:, 0], MASS], names="a,f")
    assert_array_equal(dr.read_table(tmp_path / "runs.h5", "a=study/runs/a", "study/runs/f").f, MASS)


def test_a_sheet_as_people_lay_it_out(tmp_path):
    rows = [[], [None, "Wing study"], [], [None, "a", "metal", "open", "f"], [None, "[m]", None, None, "[N]"]]
    rows += [[None, 1 / 3, "tin", True, 1.125], [], [None, "2,5", "iron", False, "#N/A"], [None, 1e-20, "tin", True, 7]]
    runs = dr.read_table(workbook(tmp_path / "runs.xlsx", notes=[["Read me"]], runs=rows), "*", "f")
    assert_array_equal(np.column_stack([runs.x, runs.f]), [[1 / 3, 1, 1, 1.125], [2.5, 0, 0, np.nan], [1e-20, 1, 1, 7]])
    assert runs.inputs.units == ("m", None, None)
    for last, message in [
        ([1, "tin", True, "#DIV/0!"], "Row 10, .*#DIV/0!"),
        (["Total", None, None, 8], "Row 10 .*Total"),
    ]:
        with pytest.raises(dr.DistridgeError, match=message):
            dr.read_table(workbook(tmp_path / "runs.xlsx", runs=[*rows, [None, *last]]), ["a", "metal"], "f")


def test_a_merged_cell_holds_for_all_its_runs(tmp_path):
    book = openpyxl.load_workbook(
        workbook(tmp_path / "runs.xlsx", runs=[[], [None, "a", "f"], [None, 5, 1], [None, None, 2]])
    )
    book["runs"].merge_cells("B3:B4")
    book.save(tmp_path / "runs.xlsx")
    assert_array_equal(dr.read_table(tmp_path / "runs.xlsx", "a", "f").x, [[5], [5]])


def test_several_sheets(tmp_path):
    path = workbook(tmp_path / "runs.xlsx", design=[["run", "a"], [1, 0.5], [2, 0.25]], results=[["run", "f"], [2, 7]])
    assert_array_equal(dr.read_table(path, "*", "*", sheet=["Design", "results"]).f, [np.nan, 7])
    for sheet, message in [(None, "numbers on 2 visible sheets"), ("other", "no sheet 'other'")]:
        with pytest.raises(dr.DistridgeError, match=message):
            dr.read_table(path, "a", "f", sheet=sheet)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(dr.DistridgeError, match="cannot be read"):
        dr.read_table(path, "a", "f")


@pytest.mark.parametrize("name", ["runs.xls", "runs.mat", "runs.nc"])
def test_text_under_another_suffix_is_text(tmp_path, name):
    (tmp_path / name).write_text("MATLAB results\na\tf\n1.5\t2.5\n")
    assert_array_equal(dr.read_table(tmp_path / name, "a", "f").f, [2.5])


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("runs.xlsx", "python_calamine", "excel"),
        ("v5.mat", "pymatreader", "matlab"),
        ("runs.h5", "h5py", "hdf5"),
        ("runs.nc", "netCDF4", "netcdf"),
    ],
)
def test_a_missing_reader_is_named(tmp_path, monkeypatch, name, module, extra):
    WRITERS.get(name, workbook)(tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(dr.DistridgeError, match=rf"needs {module}.*\[{extra}\]"):
        dr.read_table(tmp_path / name, "x", "mass")


def test_parquet_categories(tmp_path):
    pd.DataFrame({"metal": pd.Categorical(METAL), "open": OPEN, "f": MASS}).to_parquet(tmp_path / "runs.parquet")
    runs = dr.read_table(tmp_path / "runs.parquet", "*", "f")
    assert runs.inputs.decode(runs.x)["metal"].tolist() == METAL.tolist()
    assert runs.inputs.labels[1] == (False, True)


@pytest.mark.parametrize(
    ("header", "outputs", "coords", "values"),
    [
        ("v_10 v_0.5 v_2", {"v": "v_*"}, {"point": [0.5, 2, 10]}, [2, 3, 1]),
        ("v-1 v-2 v-3", {"v": "2-4"}, {"point": [1, 2, 3]}, [1, 2, 3]),
        ("t=1 t=0 t=-1", {"v": "t=*"}, {"t": [1, 0, -1]}, [1, 2, 3]),
        ("p q r", {"v": ["r", "p"]}, {"index": [0, 1]}, [3, 1]),
        ("v1 v2 v3", {"v*": dr.Output("V", {"time": [0, 5, 7]})}, {"time": [0, 5, 7]}, [1, 2, 3]),
        ("x=0_y=5 x=1_y=5 x=0_y=6 x=1_y=6", {"v": "x*"}, {"x": [0, 1], "y": [5, 6]}, [[1, 3], [2, 4]]),
    ],
)
def test_columns_as_one_curve(tmp_path, header, outputs, coords, values):
    names = ["a", *header.split()]
    pd.DataFrame([range(len(names))], columns=names).to_csv(tmp_path / "runs.csv", index=False)
    runs = dr.read_table(tmp_path / "runs.csv", "a", outputs)
    assert {axis: each.tolist() for axis, each in runs.layout["v"].coords.items()} == coords
    assert_array_equal(runs.values("v"), [values])


def test_the_command_imports_a_curve_whose_header_is_its_times(tmp_path):
    frame = pd.DataFrame(np.column_stack([X, MASS, CURVES]), columns=["a", "b", "mass", *TIME])
    frame.to_csv(tmp_path / "runs.csv", index=False)
    command = ["import", str(tmp_path / "runs.csv"), "-o", str(tmp_path / "runs.zarr"), "--inputs", "a,b"]
    command += ["--outputs", "mass", "--curve", "voltage=4-15", "--unit", "voltage=V"]
    assert "header=" in CliRunner().invoke(main, command).stderr
    assert "voltage (12 along point, V): 0 failed" in CliRunner().invoke(main, [*command, "--header", "1"]).stdout
    runs = dr.open_zarr(tmp_path / "runs.zarr")
    assert_array_equal(runs.values("voltage"), CURVES)
    assert_array_equal(runs.layout["voltage"].coords["point"], TIME)
