"""Inputs of every kind in `Samples` and in stores, and the files that a model of many outputs takes."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from scipy import stats

import distridge as dr
from distridge.cli import main
from distridge.data.sources import as_samples

INPUTS = dr.Inputs(
    {
        "cells": dr.Integer(2, 6),
        "a": dr.Normal(1, 2),
        "alloy": dr.Categorical(["steel", "=brass", "zinc"], [0.5, 0.3, 0.2]),
        "b": dr.LogUniform(1, 9),
        "mode": dr.Fixed("fast"),
        "faults": stats.poisson(3),
        "p": dr.Uniform(0, 1),
        "q": dr.Uniform(0, 1),
    },
    correlation={("a", "b"): -0.7},
    shares=[("p", "q")],
    units={"a": "m"},
)
TABLE = pd.DataFrame({"b": [1.0, 2, 3, 4], "alloy": list("xyxx"), "a": [5.0, 6, 7, 8], "oiled": [True, False] * 2})


def test_inputs_of_every_kind_survive_a_copy_and_a_reordering(tmp_path):
    dr.sample(tmp_path / "planned", INPUTS, 16)
    dr.open_zarr(tmp_path / "planned").to_zarr(tmp_path / "copy")
    runs = dr.open_zarr(tmp_path / "copy")
    assert runs.inputs.to_list() == dr.Samples(runs.x[:], np.zeros(16), inputs=INPUTS).inputs.to_list()
    dataset = xr.open_zarr(tmp_path / "copy", consolidated=False).assign_coords(input=list(INPUTS))
    turned = as_samples(dataset.isel(input=slice(None, None, -1))).inputs
    assert (turned.correlation[4, 6], turned.units[6], turned.labels[5][1]) == (-0.7, "m", "=brass")
    assert [sorted(group) for group in turned.shares] == [[0, 1]]


def test_info_tells_units_correlations_and_shares(tmp_path):
    dr.sample(tmp_path / "planned", INPUTS, 4)
    text = CliRunner().invoke(main, ["info", str(tmp_path / "planned")]).stdout
    assert ", in m\n" in text
    assert "Correlations: a and b -0.7\nShares that sum to 1: p, q" in text


def test_text_and_booleans_are_categories_also_in_a_store(tmp_path):
    dr.Samples(TABLE, {"mass": TABLE.a}).to_zarr(tmp_path / "runs")
    runs = dr.open_zarr(tmp_path / "runs")
    assert runs.inputs.categorical.tolist() == [False, True, False, True]
    assert pd.DataFrame(runs.inputs.decode(runs.x[:])).to_dict() == TABLE.to_dict()


def test_shares_that_do_not_sum_to_1_are_refused():
    with pytest.raises(dr.DistridgeError, match="sum"):
        dr.Samples([[0.3, 0.3]], [1], inputs=dr.Inputs(dict.fromkeys("pq", dr.Uniform(0, 1)), shares=[("p", "q")]))


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    "convert",
    [np.asarray, da.from_array, zarr.array, lambda grad: pd.DataFrame({"df_da": grad[:, 1], "df_db": grad[:, 0]})],
    ids=["NumPy", "Dask", "Zarr", "labelled"],
)
def test_a_gradient_may_leave_out_the_inputs_that_have_none(convert, by_name):
    slopes = np.arange(8.0).reshape(4, 2)
    f, grad = ({"f": each} if by_name else each for each in (np.zeros(4), convert(slopes)))
    expected = np.c_[slopes[:, 0], [np.nan] * 4, slopes[:, 1], [np.nan] * 4]
    np.testing.assert_array_equal(np.asarray(dr.Samples(TABLE, f, grad).grad).reshape(4, 4), expected)
    if isinstance(convert(slopes), pd.DataFrame):
        reordered = dr.Samples(TABLE, f, grad, inputs=["oiled", "a", "alloy", "b"])
        np.testing.assert_array_equal(reordered.grad.reshape(4, 4), expected[:, ::-1])
    else:
        with pytest.raises(dr.DistridgeError, match="not clear"):
            dr.Samples(TABLE, f, grad, inputs=["oiled", "a", "alloy", "b"])


def test_a_model_of_many_outputs_is_three_files(tmp_path):
    x = np.random.default_rng(0).random((30, 4))
    f = x @ np.random.default_rng(1).random((4, 12))
    dr.fit(dr.Samples(x, f), dim=1, degree=1).save(tmp_path / "models")
    assert sum(path.is_file() for path in (tmp_path / "models").rglob("*")) == 3
    np.testing.assert_allclose(dr.load(tmp_path / "models").predict(x), f, atol=1e-3)
