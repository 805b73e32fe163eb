import json
import pickle
import shutil
import subprocess
import sys

import dask.array
import numpy as np
import pandas
import pytest
from click.testing import CliRunner
from ridges import PLAIN, changed, planted

import distridge as dr
from distridge.cli import main

X = np.exp(planted(60, 4)[0].x)
INPUTS = {"a": dr.Uniform(0.3, 3), "b/c": dr.LogUniform(0.3, 3), "d": None, "e": dr.LogNormal()}
SAMPLES = dr.Samples(X, np.sin(X[:, 0]) + np.log(X[:, 1]) * X[:, 2] + X[:, 3], inputs=INPUTS, outputs="drag")


@pytest.fixture(scope="module", params=["polynomial", "gp"])
def model(request):
    return dr.fit(SAMPLES, dim=3, profile=request.param)


def test_gradient_matches_finite_differences(model):
    differences = [(model.predict(X + h) - model.predict(X - h)) / 2e-5 for h in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(model.gradient(X), np.transpose(differences), atol=1e-4)


@pytest.mark.parametrize("call", ["predict", "gradient", "transform", "predict_std"])
def test_every_form_of_input_gives_the_same(model, call):
    method = getattr(model, call)
    expected, frame = method(X), pandas.DataFrame(X, columns=list(INPUTS)).iloc[:, ::-1].assign(note="text")
    lazy = method(dask.array.from_array(X, chunks=(25, 3)))
    assert dask.is_dask_collection(lazy)
    for result in (method(frame), method(X.tolist()), lazy.compute()):
        np.testing.assert_allclose(result, expected, rtol=1e-6)
    for row in (X[3], frame.iloc[3], frame.iloc[3].to_dict()):
        np.testing.assert_allclose(method(row), expected[3], rtol=1e-6)
        assert np.shape(method(row)) == expected.shape[1:]
    assert method(X[:0]).shape == (0, *expected.shape[1:])


@pytest.mark.parametrize(
    ("x", "cause"), [(X[:, :3], "shape"), (-X, "'b/c' is on a log scale"), ({"a": 1}, "one column for each")]
)
def test_bad_points_are_refused(model, x, cause):
    with pytest.raises(dr.DistridgeError, match=cause):
        model.predict(x)


def test_a_saved_model_is_the_same_model(model, tmp_path):
    model.save(tmp_path / "model")
    for copy in (dr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict_interval(X), model.predict_interval(X), rtol=1e-9)
        assert (copy.report, str(copy)) == (model.report, str(model))


def test_a_damaged_model_is_refused(model, tmp_path):
    for name in ("chunk", "array", "text"):
        model.save(tmp_path / name)
    (tmp_path / "chunk/values/c/0").unlink()
    shutil.rmtree(tmp_path / "array/values")
    metadata = tmp_path / "text/zarr.json"
    metadata.write_text(metadata.read_text().replace("0.3", "0.4"))
    for name in ("chunk", "array", "text"):
        with pytest.raises(dr.DistridgeError, match="from a copy"):
            dr.load(tmp_path / name)


def test_several_outputs(tmp_path):
    samples, _ = planted()
    f, grad = np.column_stack([samples.f, samples.x[:, 0]]), np.stack([samples.grad, np.nan * samples.grad], axis=1)
    samples = changed(samples, f=f, grad=grad, outputs=["lift", "../drag"])
    dr.fit(samples, dim=2, degree=3, **PLAIN).save(tmp_path / "models")
    models = dr.load(tmp_path / "models")
    assert list(models) == ["lift", "../drag"]
    np.testing.assert_allclose(models.predict(samples.x), f, atol=1e-9)
    np.testing.assert_allclose(models.gradient(samples.x)[:, 0], grad[:, 0], atol=1e-8)
    assert models["../drag"].subspace is None
    with pytest.raises(dr.DistridgeError, match="'lift'"):
        dr.active_subspace(samples)


def test_fit_and_info_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planted(noise=0.01)[0].to_zarr("runs")

    def run(line):
        return CliRunner().invoke(main, line.split())

    fitted = json.loads(run("fit runs --dim 2 -o model --json").stdout)
    assert (fitted["degree"], fitted["report"]["status"]) == (3, "converged")
    assert json.loads(run("info model --json").stdout) == fitted
    assert json.loads(run("info runs --json").stdout)["rows"] == 400
    assert "Uniform(low=-1.0, high=1.0)" in run("info runs").stdout
    for line, cause in [("fit runs -o model", "already exists"), ("info nowhere", "does not exist")]:
        assert run(line).exit_code == 1
        assert cause in run(line).output


def test_progress_shows_when_asked_for(capsys):
    with dask.config.set({"distridge.progress": True}):
        dr.fit(SAMPLES, dim=1, scheduler="threads")
    printed = capsys.readouterr().err
    assert "Pass 1" in printed
    assert "Choosing the model" in printed


@pytest.mark.parametrize(
    "code",
    [
        "from distridge.cli import main; main(['--help'], standalone_mode=False)",
        "import distridge as dr; dr.fit(dr.Samples([[i, i * i % 7] for i in range(20)], range(20)))",
    ],
)
def test_heavy_libraries_load_only_when_used(code):
    heavy = {"matplotlib", "pandas", "pyarrow", "xarray", "sklearn", "distributed"}
    script = f"{code}; import sys; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "set()"


def test_a_simulator_starts_without_the_parts_of_scipy():
    script = "import sys, distridge.simulators.results, distridge.simulators.parcel; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"scipy.special", "scipy.linalg", "dask", "zarr"} & set(loaded)
