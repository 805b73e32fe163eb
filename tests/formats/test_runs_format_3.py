"""Runs of format 3 must open whole in every later release. Their archive is never written again.

It holds a search for the least of `simulator`, which was killed with 13 rows in its arrays, 2 more in its journal and
1 pending, and a copy of its runs by `to_zarr`. `expected.json` has each row's reason and score.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import distridge as dr

INPUTS = {"a": dr.Uniform(0, 2), "k": dr.LogUniform(0.1, 10)}


def simulator(x):
    return {"cost": np.nan if x[0] > 1.8 else (x[0] - 0.7) ** 2 + np.log(x[1]) ** 2}


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("runs-version-3.zip"), tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["runs.zarr", "campaign.zarr"])
def test_rows_keep_their_reasons(stored, name):
    runs, expected = dr.open_zarr(stored / name), json.loads((stored / "expected.json").read_text())
    assert runs.reasons.to_list() == dr.status(stored / name).to_dict()["reasons"] == expected
    assert runs.chosen.tolist() == [each["row"] for each in expected if each["reason"] != "design"] != []
    x = runs.x[:15]
    np.testing.assert_allclose(runs.f[:15], [simulator(row)["cost"] for row in x])


def test_a_killed_goal_is_known_and_resumes(stored):
    path, called = stored / "campaign.zarr", []
    report = dr.status(path)
    assert (report.done + report.failed, report.pending) == (15, 1)
    assert (report.goal.kind, report.goal.settings["minimize"]) == ("optimize", "cost")
    assert report.goal.trace[-1]["value"] == np.nanmin(dr.open_zarr(path).f[: report.goal.trace[-1]["runs"]])
    assert len(dr.propose(path, 2, budget=16)) == 0

    def counting(x):
        called.append(x)
        return simulator(x)

    best = dr.optimize(path, counting, inputs=INPUTS, minimize="cost", budget=16, isolate=False, on_change="keep")
    assert len(called) == 1 + report.failed
    assert best.fun == np.nanmin(dr.open_zarr(path).f[:])
