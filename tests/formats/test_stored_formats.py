"""What earlier releases stored must open whole. The archives here are never written again.

They hold runs of `simulator` at 24 points. The campaign was killed with 10 of them in its journal, and the dead
driver's claim was removed.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import distridge as dr

INPUTS = {"a": dr.Uniform(0, 2), "k": dr.LogUniform(0.1, 10), "n": dr.Normal(1, 0.5)}


def simulator(x):
    y = x[0] + 0.5 * np.log(x[1]) - x[2]
    return y + y**2, (1 + 2 * y) * np.array([1, 0.5 / x[1], -1])


def results(x):
    return map(np.array, zip(*map(simulator, x), strict=True))


@pytest.fixture(params=sorted(Path(__file__).parent.glob("version-*.zip")), ids=lambda archive: archive.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_a_store_opens(stored):
    runs = dr.open_zarr(stored / "runs.zarr")
    assert (len(runs), runs.outputs) == (24, ("drag",))
    assert dict(zip(runs.inputs.names, runs.inputs.distributions, strict=True)) == INPUTS
    f, grad = results(np.asarray(runs.x))
    np.testing.assert_allclose(np.asarray(runs.f), f)
    np.testing.assert_allclose(np.asarray(runs.grad), grad)
    np.testing.assert_array_equal(np.asarray(runs.weight), 1 + np.arange(24) % 2)


def test_a_half_finished_campaign_resumes(stored):
    path, called = stored / "campaign.zarr", []
    assert (dr.status(path).done, dr.status(path).pending) == (10, 14)

    def counting(x):
        called.append(x)
        return simulator(x)

    assert dr.evaluate(path, counting, gradient=True, outputs="drag", isolate=False, on_change="keep").done == 24
    assert len(called) == 14
    runs = dr.open_zarr(path)
    f, grad = results(np.asarray(runs.x))
    np.testing.assert_allclose(np.asarray(runs.f), f)
    np.testing.assert_allclose(np.asarray(runs.grad), grad)


@pytest.mark.parametrize(("name", "degree", "within"), [("polynomial", 2, 1e-6), ("gp", None, 1e-2)])
def test_a_model_opens(stored, name, degree, within):
    model, x = dr.load(stored / f"{name}.zarr"), np.array([[1.0, 2.0, 0.8], [0.5, 0.5, 0.4]])
    assert (model.output, model.dim, model.degree, model.report.rows_used) == ("drag", 1, degree, 24)
    f, grad = results(x)
    np.testing.assert_allclose(model.predict(x), f, atol=within)
    np.testing.assert_allclose(model.gradient(x), grad, atol=within)
    assert np.all(np.diff(model.predict_interval(x), axis=0) >= 0)
    assert model.subspace.dim == 1
    assert sum(candidate.chosen for candidate in model.report.candidates) == 1


def test_a_format_1_model_stays_constant_beyond_its_region(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("held-version-1.zip"), tmp_path)
    model = dr.load(tmp_path / "held.zarr")
    predicted = model.predict(np.array([[0.1, 0.2, -0.1], [9, 9, 9], [90, 90, 90]]))
    np.testing.assert_allclose(predicted, [0.16877335482520125, 0.8691687859314831, 0.8691687859314831])


def test_a_format_2_model_still_fades(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("fading-version-2.zip"), tmp_path)
    model, x = dr.load(tmp_path / "fading.zarr"), np.array([[1, 1, 1], [6, 9, 2], [30, 60, 9]])
    np.testing.assert_allclose(model.predict(x), [1.2331169446466606, 3.609311131625821, 1.9585711472911487])
    np.testing.assert_allclose(model.predict_std(x), [0.026826908255150488, 0.07335685261759439, 0.19120904482350465])


def test_a_format_2_process_predicts_as_it_did(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("process-version-2.zip"), tmp_path)
    model, x = dr.load(tmp_path / "process.zarr"), np.array([[1, 1, 1], [0.6, 1.9, 1.5], [4, 3, -1]])
    np.testing.assert_allclose(model.predict(x), [1.15892335452, 1.52600659099, 0.35442671862], 1e-6)
    np.testing.assert_allclose(model.gradient(x)[1], [-0.53383142128, -0.14048195297, 0.74933744803], 1e-6)
    np.testing.assert_allclose(model.predict_std(x), [0.00090812856, 0.00011439528, 0.29916767547], 1e-4)
    np.testing.assert_allclose(model.predict_interval(x)[1], [1.16130668299, 1.52630681449, 1.1395741858], 1e-6)


@pytest.mark.filterwarnings("ignore::distridge.UnreliableModelWarning")
def test_format_3_models_of_every_kind_answer_as_they_did(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("kinds-version-3.zip"), tmp_path)
    cases, models = json.loads((tmp_path / "expected.json").read_text()), {}
    assert {f"{name}.zarr" for name in cases} == {path.name for path in tmp_path.glob("*.zarr")}
    for name, case in cases.items():
        loaded, x = dr.load(tmp_path / f"{name}.zarr"), np.array(case["x"])
        for output, answers in case["answers"].items():
            model = models[name, output] = loaded[output] if isinstance(loaded, dr.RidgeModels) else loaded
            for method, values in answers.items():
                np.testing.assert_allclose(getattr(model, method)(x), values, 1e-4, 1e-7, err_msg=f"{name}.{method}")
    mixed, voltage, heat = models["mixed", "mass"], models["outputs", "voltage"], models["outputs", "heat"]
    assert (mixed.unit, mixed.inputs.labels[3], mixed.inputs.correlation[0, 1]) == (
        "kg",
        ("steel", "brass", "zinc"),
        -0.5,
    )
    assert (voltage.unit, voltage.coords["time"][-1], heat.coords["part"][0]) == ("V", 2, "anode")
