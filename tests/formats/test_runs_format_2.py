"""Runs of format 2 must open whole in every later release. Their archive is never written again.

It holds `simulator` at 16 points: as a store, as gradients alone, and as a campaign that was killed with 6 rows in its
arrays and 4 more in its journal. Rows 2 and 7 gave a curve that was too short.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import distridge as dr

TIME = np.linspace(0, 2, 4)
INPUTS = dr.Inputs(
    {
        "a": dr.Normal(1, 0.5),
        "k": dr.LogUniform(0.1, 10),
        "cells": dr.Integer(2, 6),
        "alloy": dr.Categorical(["steel", "brass", "zinc"], [0.5, 0.25, 0.25]),
        "mode": dr.Fixed("fast"),
        "faults": stats.poisson(3),
        "p": dr.Uniform(0, 1),
        "q": dr.Uniform(0, 1),
    },
    correlation={("a", "k"): -0.5},
    shares=[("p", "q")],
    units={"a": "m"},
)
OUTPUTS = {
    "voltage": dr.Output("V", {"time": TIME}, coord_units={"time": "s"}),
    "heat": dr.Output(coords={"part": ["anode", "cathode"], "node": None}),
    "onset": "s",
}


def simulator(x):
    heat = x[2] * np.arange(6.0).reshape(2, 3)
    return {"voltage": x[0] * np.exp(-x[1] * TIME), "heat": heat, "onset": np.nan if x[3] == 2 else x[6]}


def assert_whole(path, rows):
    runs = dr.open_zarr(path)
    x = runs.x[:]
    assert runs.inputs.to_list() == dr.Samples(x, x[:, 0], inputs=INPUTS).inputs.to_list()
    assert str(runs.layout) == "voltage (4 along time, V), heat (2 along part × 3 along node), onset (s)"
    assert runs.layout["voltage"].description == OUTPUTS["voltage"]
    assert runs.layout["heat"].coords["part"].tolist() == ["anode", "cathode"]
    for name in OUTPUTS:
        np.testing.assert_allclose(runs.values(name)[rows], [simulator(row)[name] for row in x[rows]])


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("runs-version-2.zip"), tmp_path)
    return tmp_path


def test_stores_open(stored):
    assert_whole(stored / "runs.zarr", slice(None))
    runs = dr.open_zarr(stored / "gradients.zarr")
    assert (runs.f, runs.outputs) == (None, ("drag",))
    assert [entry["distribution"]["kind"] for entry in runs.inputs.to_list()] == ["quantiles", "levels"]
    np.testing.assert_array_equal(runs.grad[:, 0], 2 * runs.x[:, 0])


def test_a_half_finished_campaign_resumes(stored):
    path, called = stored / "campaign.zarr", []
    report = dr.status(path)
    assert (report.done, report.pending) == (10, 6)
    assert {each.row: each.values["voltage"].shape for each in report.incomplete if each.values} == {2: (3,), 7: (3,)}
    assert_whole(path, [0, 1, 3, 4, 5, 6, 8, 9])

    def counting(x):
        called.append(x)
        return simulator(x)

    assert dr.evaluate(path, counting, isolate=False, on_change="keep").done == 16
    assert len(called) == 6
    dr.evaluate(path, counting, isolate=False, on_change="keep", retry_failed=True)
    assert_whole(path, slice(None))
