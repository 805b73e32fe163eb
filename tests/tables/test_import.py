import gc
import json
import tempfile
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import distridge as dr
from distridge.cli import main
from distridge.data import run_store
from distridge.tables import arrays, read, text

DATA = np.random.default_rng(0).uniform(size=(500, 8))
DATA[100:200, 3] = np.nan
NAMES = ["x1", "x2", "x3", "f", "g1", "g2", "g3", "w"]
CHOICE = ["--inputs", "x*", "--outputs", "f"]


def run(*arguments):
    return CliRunner().invoke(main, ["import", *map(str, arguments)], catch_exceptions=False)


def assert_holds_data(runs):
    assert_array_equal(np.column_stack([np.asarray(array) for array in runs.arrays.values()]), DATA)


@pytest.fixture
def csv(tmp_path):
    pd.DataFrame(DATA, columns=NAMES).to_csv(tmp_path / "runs.csv")
    return tmp_path / "runs.csv"


def test_import_streams_into_many_chunks(csv, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 5000)
    monkeypatch.setattr(run_store, "CHUNK_BYTES", 24 * 37)
    more = ["--gradients", "g*", "--weight", "w", "-d", "uniform(0, 1)", "-d", "x2=LogUniform(0.5,1)", "--json"]
    report = json.loads(run(csv, "-o", tmp_path / "runs.zarr", *CHOICE, *more).stdout)
    runs = dr.open_zarr(tmp_path / "runs.zarr")
    assert_holds_data(runs)
    assert runs.x.chunks == (37, 3)
    assert runs.inputs.distributions == (dr.Uniform(0, 1), dr.LogUniform(0.5, 1), dr.Uniform(0, 1))
    assert (report["runs"], report["failed"], report["gradients"]) == (500, {"f": 100}, {"f": 400})
    assert report["outside"] == {"x2": (DATA[:, 1] < 0.5).sum()}


def test_a_store_is_replaced_only_when_asked_and_only_by_a_whole_one(csv, tmp_path, monkeypatch):
    store = tmp_path / "runs.zarr"
    assert run(csv, "-o", store, *CHOICE).exit_code == 0
    assert "already exists" in run(csv, "-o", store, *CHOICE).stderr
    assert run(csv, "-o", store, "--inputs", "x1", "--outputs", "f", "--overwrite").exit_code == 0
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 5000)
    monkeypatch.setattr(run_store, "CHUNK_BYTES", 1000)
    csv.write_text(csv.read_text() + "500,1,1,1,oops,1,1,1,1\n")
    assert "Line 502, column 5 ('f')" in run(csv, "-o", store, *CHOICE, "--overwrite").stderr
    assert dr.open_zarr(store).x.shape == (500, 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["runs.csv", "runs.zarr"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["-d", "beta(1,2)"], "--distribution takes uniform"),
        (["-d", "uniform(2,1)"], "low < high"),
        (["-d", "uniform(0,1)", "-d", "normal(0,1)"], "gives two"),
        (["--outputs", "w", "--gradients", "g*"], "whose gradients"),
        (["--encoding", "klingon"], "is unknown"),
    ],
)
def test_bad_options(csv, tmp_path, more, message):
    assert message in run(csv, "-o", tmp_path / "runs.zarr", *CHOICE, *more).stderr


def test_parquet(tmp_path):
    path, frame = tmp_path / "runs.parquet", pd.DataFrame(DATA, columns=NAMES, index=np.arange(500) ** 2)
    frame.astype({"f": str}).to_parquet(path, row_group_size=64)
    assert_holds_data(dr.read_table(path, "*", "f", "g*", weight="w"))
    frame.assign(f=["1"] * 300 + ["oops"] * 200).to_parquet(path)
    with pytest.raises(dr.DistridgeError, match=r"Row 301, column 4 \('f'\).*'oops'"):
        dr.read_table(path, "x*", "f")


def test_numpy_files(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 5000)
    np.save(tmp_path / "plain.npy", np.asfortranarray(DATA))
    assert_holds_data(dr.read_table(tmp_path / "plain.npy", range(3), 3, "5-7", weight=-1))
    np.save(tmp_path / "fields.npy", np.rec.fromarrays(DATA.T, names=NAMES))
    assert_holds_data(dr.read_table(tmp_path / "fields.npy", "x*", "f", "g*", weight="w"))
    extras = {"seed": 4, "bounds": [0, 1], "notes": np.array([{}])}
    np.savez_compressed(tmp_path / "runs.npz", x=DATA[:, :3], f=DATA[:, 3], g=DATA[:, 4:7], w=DATA[:, 7], **extras)
    assert_holds_data(dr.read_table(tmp_path / "runs.npz", "x", "f", "g", weight="w"))
    with pytest.raises(dr.DistridgeError, match="one row for each run"):
        dr.read_table(tmp_path / "runs.npz", "x", "bounds")


def test_an_archive_with_several_outputs(tmp_path):
    grad = DATA[:, :6].reshape(-1, 2, 3)
    np.savez(tmp_path / "runs.npz", x=DATA[:, :3], f=DATA[:, 6:], grad=grad)
    assert_array_equal(dr.read_table(tmp_path / "runs.npz", "x", "f", {"f1": "grad1", "f2": "grad2"}).grad, grad)


@pytest.mark.parametrize("name", ["runs.npy", "runs.npz", "runs.parquet"])
@pytest.mark.parametrize("content", [b"", b"x,f\n1,2\n"])
def test_damaged_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(dr.DistridgeError, match="cannot be read"):
        dr.read_table(tmp_path / name, "x", "f")


def test_a_large_table_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 2**17)
    monkeypatch.setattr(run_store, "CHUNK_BYTES", 2**18)
    monkeypatch.setattr(read, "MEMORY_BYTES", 2**18)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = tmp_path / "runs.csv"
    path.write_text("x1,x2,x3,f\n" + "".join(f"{n},1.5,2.5,3.5\n" for n in range(400_000)))
    dr.read_table(path, "x*", "f")
    tracemalloc.start()
    x = dr.read_table(path, "x*", "f").x
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    gc.collect()
    assert peak < 400_000 * 4 * 8 / 3
    assert_array_equal(x[:, 0], np.arange(400_000))
    del x
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]


def test_public_tables(public_data, naca, solar):
    gradients = {"Lift": "dlift*", "Drag": "ddrag*"}
    declared = dict(zip(solar.inputs.names, solar.inputs.distributions, strict=True))
    for runs, expected in [
        (
            dr.read_table(public_data / "NACA0012.txt", {"x*": dr.Uniform(-0.01, 0.01)}, list(gradients), gradients),
            naca,
        ),
        (dr.read_table(public_data / "SingleDiodePV-Pmax.txt", declared, "Pmax", "d*", "normalized"), solar),
    ]:
        assert (runs.inputs.distributions, runs.grad_units) == (expected.inputs.distributions, expected.grad_units)
        for name, array in expected.arrays.items():
            assert_array_equal(runs.arrays[name], array)
    runs = dr.read_table(public_data / "HyShotII30.txt", range(7), 7)
    assert_array_equal(np.column_stack([runs.x, runs.f]), np.loadtxt(public_data / "HyShotII30.txt", delimiter=","))
    paths = [public_data / "SC_ScatterParameters_grass.txt", public_data / "ScatterSummary_grass.txt"]
    runs = dr.read_table(paths, "*", "*")
    assert_array_equal(runs.x, np.loadtxt(paths[0], skiprows=1))
    assert_array_equal(runs.f, np.loadtxt(paths[1]))


@pytest.mark.slow
def test_workers_are_sent_the_rows_of_a_scratch_store(csv, monkeypatch):
    expected = dr.active_subspace(dr.read_table(csv, "x*", "f", "g*"))
    monkeypatch.setattr(read, "MEMORY_BYTES", 100)
    runs = dr.read_table(csv, "x*", "f", "g*")
    assert not runs.x.is_shared
    with dr.local_cluster(1) as client:
        np.testing.assert_allclose(dr.active_subspace(runs, scheduler=client).eigenvalues, expected.eigenvalues)
