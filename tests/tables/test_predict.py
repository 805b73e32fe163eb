import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import distridge as dr
from distridge.cli import main
from distridge.data.drafts import draft_of
from distridge.tables import text

INPUTS = {"mach": dr.Uniform(0, 1), "k": dr.LogUniform(0.1, 1), "=alpha": dr.Uniform(0, 1)}
X = np.random.default_rng(0).uniform(0.1, 1, (80, 3))
FRAME = pd.DataFrame(X, columns=list(INPUTS))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    runs = dr.Samples(X, np.column_stack([X.sum(axis=1) ** 2, X @ [1, -2, 3]]), inputs=INPUTS, outputs=["drag", "lift"])
    fitted = dr.fit(runs, dim=1, degree=2)
    fitted.save(folder / "both.zarr")
    fitted["drag"].save(folder / "drag.zarr")
    return folder, fitted


@pytest.fixture
def predict(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 1000)
    FRAME.to_csv("new.csv", index=False)

    def predict(source, out, *more, model="drag.zarr"):
        arguments = ["predict", str(models[0] / model), source, "-o", out, *more]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return predict


def test_columns_are_matched_by_name(predict, models):
    FRAME.assign(drag=0, note="a")[["note", "=alpha", "drag", "mach", "k"]].rename(columns=str.upper).to_csv("new.csv")
    assert predict("new.csv", "out.csv", model="both.zarr").exit_code == 0
    result = pd.read_csv("out.csv", dtype=str).map(float)
    assert list(result) == ["mach", "k", "'=alpha", "drag", "lift"]
    assert_array_equal(result.iloc[:, :3], X)
    assert_allclose(result[["drag", "lift"]], models[1].predict(X), atol=1e-12)
    assert predict("out.csv", "again.tsv").exit_code == 0


def test_intervals_gradients_and_active_variables(predict, models):
    assert predict("new.csv", "out.parquet", "--interval", "--gradient", "--active", model="both.zarr").exit_code == 0
    result, lift = pd.read_parquet("out.parquet"), models[1]["lift"]
    assert_allclose(result[["lift_low", "lift_high"]].T, lift.predict_interval(X), atol=1e-12)
    assert_allclose(result[["lift_active1"]], lift.transform(X), atol=1e-12)
    assert_allclose(result[[f"dlift_d{name}" for name in INPUTS]], lift.gradient(X), atol=1e-12)


def test_rows_with_no_answer_keep_their_place(predict, models):
    x = X.copy()
    x[2, 0], x[3, 1], x[4, 0] = np.nan, -1, 7
    np.save("new.npy", x)
    report = json.loads(predict("new.npy", "out.csv", "--json").stdout)
    assert (report["rows"], report["unusable"], report["outside"]) == (80, 2, 2)
    drag = pd.read_csv("out.csv")["drag"]
    assert np.flatnonzero(drag.isna()).tolist() == [2, 3]
    assert_allclose(drag[4:], models[1]["drag"].predict(x[4:]))


def test_stores(predict, models):
    drag = models[1]["drag"]
    dr.Samples(X[:, ::-1], np.zeros(80), inputs=list(INPUTS)[::-1]).to_zarr("named.zarr")
    zarr.create_group("bare.zarr").create_array("x", data=X, chunks=(7, 2))
    for source in ("named.zarr", "bare.zarr", "new.csv"):
        assert predict(source, "out.zarr", "--gradient", "--overwrite").exit_code == 0
        result = dr.open_zarr("out.zarr")
        assert (result.inputs.names, result.outputs) == (tuple(INPUTS), ("drag",))
        assert_allclose(result.f, drag.predict(X))
        assert_allclose(result.grad, drag.gradient(X))


def test_text_stays_text(predict):
    labels = ["=1+1", "+cmd|' /C calc'!A0", "@SUM(A1)", "-2+3", "a;=1", "-2.5", "plain, too"]
    FRAME[:7].assign(run=labels).to_csv("new.csv", index=False)
    assert predict("new.csv", "out.csv", "--keep", "run").exit_code == 0
    with open("out.csv") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["run", *("'" + label for label in labels[:4]), "a;'=1", "-2.5", "plain, too"]
    assert predict("new.csv", "out.parquet", "--keep", "run").exit_code == 0
    assert pd.read_parquet("out.parquet")["run"].tolist() == labels


def test_other_names_are_never_taken_in_order(predict, models):
    FRAME.set_axis(["c", "b", "a"], axis=1).to_csv("new.csv", index=False)
    assert "no column for the model's inputs 'mach', 'k'" in predict("new.csv", "out.csv").stderr
    assert predict("new.csv", "out.csv", "--inputs", "c,b,a").exit_code == 0
    assert_allclose(pd.read_csv("out.csv")["drag"], models[1]["drag"].predict(X))


def test_nothing_is_lost(predict, models, tmp_path):
    out = tmp_path / "out.csv"
    out.write_text("mine")
    assert "pass --overwrite" in predict("new.csv", "out.csv").stderr
    assert "is the source" in predict("new.csv", "./new.csv", "--overwrite").stderr
    assert "kind 'model'" in predict("new.csv", str(models[0] / "drag.zarr"), "--overwrite").stderr
    assert "must be a local .csv" in predict("new.csv", "out.xlsx").stderr
    with open("new.csv", "a") as file:
        file.write("1,oops,1\n")
    assert "Line 82" in predict("new.csv", "out.csv", "--overwrite").stderr
    assert out.read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "out.csv"]


def test_a_stores_coordinates_name_its_inputs(predict, models):
    x = xarray.DataArray(X.T, {"input": list(INPUTS)}, ("input", "run"))[::-1]
    x.to_dataset(name="x").to_zarr("theirs.zarr", zarr_format=2, consolidated=False)
    assert predict("theirs.zarr", "out.csv").exit_code == 0
    assert_allclose(pd.read_csv("out.csv")["drag"], models[1]["drag"].predict(X), atol=1e-12)


def test_the_draft_of_a_killed_command_goes_with_the_next(predict, tmp_path):
    left = Path(draft_of(tmp_path / "out.csv"))
    left.touch()
    assert predict("new.csv", "out.csv").exit_code == 0
    assert not left.exists()
