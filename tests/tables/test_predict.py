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


@pytest.fixture(scope="module")
def curves(models):
    inputs = {
        "a": dr.Uniform(0, 1),
        "metal": dr.Categorical(["tin", "=iron"]),
        "n": dr.Integer(1, 3),
        "g": dr.Fixed(9.5),
    }
    x = np.column_stack([X[:40, 0], np.arange(40) % 2, np.arange(40) % 3 + 1, np.full(40, 9.5)])
    f = {"sag": np.outer(x[:, 0] + x[:, 1] * 2 + x[:, 2], [1, 2, 3]), "mass": x[:, 0] - x[:, 1]}
    runs = dr.Samples(x, f, inputs=inputs, outputs={"sag": dr.Output("m", {"time": [0, 0.5, 2]})})
    dr.fit(runs, dim=1, degree=1).save(models[0] / "curves.zarr")
    return "curves.zarr"


def test_labels_and_curves_go_in_and_out_of_tables(predict, curves):
    Path("new.csv").write_text("n,metal,a\n2,=iron,0.5\n1,Tin,0.25\n1,,0.25\n")
    assert predict("new.csv", "out.csv", "--gradient", "--interval", model=curves).exit_code == 0
    result = pd.read_csv("out.csv")
    assert result["metal"][:2].tolist() == ["'=iron", "tin"]
    assert list(result)[4:8] == ["sag[time=0]", "sag[time=0.5]", "sag[time=2]", "mass"]
    assert_allclose(result.iloc[0, -4:].astype(float), [1, 2, 3, 1])
    assert list(result)[-2:] == ["dsag[time=2]_da", "dmass_da"]
    back = dr.read_table("out.csv", "a", {"sag": "sag[*"})
    assert_allclose(back.values("sag"), np.outer([4.5, 1.25, np.nan], [1, 2, 3]))
    assert_array_equal(back.layout["sag"].coords["time"], [0, 0.5, 2])
    assert predict("out.csv", "out.zarr", model=curves).exit_code == 0
    stored = dr.open_zarr("out.zarr")
    assert stored.layout["sag"].description == dr.Output("m", {"time": [0, 0.5, 2]})
    assert_allclose(stored.values("sag"), back.values("sag"))
    for row, message in [("2,lead,0.5", "'lead', which is none of its labels"), ("2.5,tin,0.5", "2.5 for 'n'")]:
        Path("new.csv").write_text(f"n,metal,a\n{row}\n")
        assert message in predict("new.csv", "bad.csv", model=curves).stderr


def test_a_stores_categories_are_matched_by_label(predict, curves):
    inputs = {"a": None, "metal": dr.Categorical(["=iron", "zinc", "tin"]), "n": None}
    dr.Samples([[0.5, 0, 1], [0.5, 2, 1]], np.zeros(2), inputs=inputs).to_zarr("new.zarr")
    assert predict("new.zarr", "out.parquet", model=curves).exit_code == 0
    result = pd.read_parquet("out.parquet")
    assert result["metal"].tolist() == ["=iron", "tin"]
    assert_allclose(result["mass"], [-0.5, 0.5])
