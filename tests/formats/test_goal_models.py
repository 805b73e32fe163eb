"""Models of a goal's runs, as the first release with goals saved them. The archive is never written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import distridge as dr


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("chosen-version-3.zip"), tmp_path)
    return tmp_path


def test_a_corrected_model_answers_as_it_did(stored):
    model, centre = dr.load(stored / "corrected.zarr"), np.array([0.6, 0.64, 0.48])
    x = np.array([centre, centre + 0.15, -centre])
    np.testing.assert_allclose(model.predict(x), [2.07962917, 2.93326250, -0.02821202], 1e-5)
    np.testing.assert_allclose(model.predict_std(x), [8.9265e-05, 2.7917e-04, 0.082188], 1e-2)
    assert (model.report.rows_chosen, len(model.extent.chosen)) == (20, 20)
    assert model.mean(over="runs") == pytest.approx(1.05605191)


def test_an_explored_model_keeps_its_learning_curve(stored):
    curve = dr.load(stored / "explored.zarr").report.learning_curve
    assert curve.runs == (20, 30)
    assert curve.errors == pytest.approx((0.16716498, 0.02239291))
