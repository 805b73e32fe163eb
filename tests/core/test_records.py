"""Passes that spare reading a chunk, and lose no check by it."""

import os
import shutil

import dask
import numpy as np
import pytest
import zarr
from ridges import PLAIN, changed, planted

import distridge as dr
from distridge.data import local_chunk, run_store

SAMPLES = planted(40_000, 10, noise=0.1)[0]
CHUNKS, HEIGHT = 40, 1000


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(run_store, "CHUNK_BYTES", 80 * HEIGHT)
    monkeypatch.setattr("distridge.data.blocks.BLOCK_BYTES", 80 * HEIGHT)
    monkeypatch.setattr(local_chunk, "MIN_BYTES", 80 * HEIGHT)


@pytest.fixture
def reads(monkeypatch):
    """For each whole chunk of x that is fetched: its number, and whether it was copied."""
    found, read = [], local_chunk.read_verified

    def noting(path, *arguments):
        content = read(path, *arguments)
        if "/x/c/" in path:
            found.append((int(path.split("/")[-2]), isinstance(content, bytes)))
        return content

    monkeypatch.setattr(local_chunk, "read_verified", noting)
    return found


@pytest.fixture
def store(tmp_path):
    SAMPLES.to_zarr(tmp_path / "runs")
    return tmp_path / "runs"


def assert_same_subspace(path, samples):
    stored, expected = (dr.active_subspace(each, bootstrap=0) for each in (path, samples))
    np.testing.assert_allclose(stored.eigenvalues, expected.eigenvalues, atol=1e-12)
    assert (stored.rows_used, stored.notes) == (expected.rows_used, expected.notes)


def flip(path, keep_times=False):
    before = path.stat()
    with open(path, "r+b") as file:
        first = file.read(1)[0]
        file.seek(0)
        file.write(bytes([first ^ 1]))
    if keep_times:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("inputs", [dr.Uniform(-1, 1), None])
def test_the_subspace_needs_no_chunk_of_x(tmp_path, reads, inputs):
    samples = changed(SAMPLES, inputs=inputs)
    samples.to_zarr(tmp_path / "runs")
    assert_same_subspace(tmp_path / "runs", samples)
    assert not reads


def test_only_the_chunks_with_odd_rows_are_read(tmp_path, reads):
    x, f, grad = SAMPLES.x.copy(), SAMPLES.f.copy(), SAMPLES.grad.copy()
    x[1500, 2], x[3500, 0], f[5500], grad[7500] = np.nan, 1.01, np.inf, np.nan
    grad[9500, 1:] = np.inf
    samples = changed(SAMPLES, x=x, f=f, grad=grad)
    samples.to_zarr(tmp_path / "runs")
    assert_same_subspace(tmp_path / "runs", samples)
    assert sorted(chunk for chunk, _ in reads) == [1, 3, 5, 7, 9]


@pytest.mark.parametrize(
    "changes", [{"weight": 1.0 + np.arange(40_000) % 3}, {"x": SAMPLES.x + 2, "inputs": dr.LogUniform(1, 3)}]
)
def test_weights_and_logarithms_are_not_taken_from_records(tmp_path, changes):
    samples = changed(SAMPLES, **{"inputs": None} | changes)
    samples.to_zarr(tmp_path / "runs")
    assert_same_subspace(tmp_path / "runs", samples)


def test_what_another_program_wrote_is_seen(store, reads):
    x = SAMPLES.x.copy()
    x[2500, 1], x[4500, 1] = np.nan, 1.5
    array = zarr.open_array(store / "x", mode="r+")
    array[2500], array[4500] = x[2500], x[4500]
    assert_same_subspace(store, changed(SAMPLES, x=x))
    assert sorted(chunk for chunk, _ in reads) == [2, 4]


def test_rows_that_another_program_cut_off_do_not_count(tmp_path):
    x = SAMPLES.x.copy()
    x[-1] *= 1000
    samples = changed(SAMPLES, x=x, inputs=None)
    samples.to_zarr(tmp_path / "runs")
    for name, array in samples.arrays.items():
        zarr.open_array(tmp_path / "runs" / name, mode="r+").resize((39_990, *array.shape[1:]))
    assert_same_subspace(tmp_path / "runs", changed(samples, slice(39_990)))


def test_lost_and_damaged_records_cost_only_time(store, reads):
    (store / "x/records/3").unlink()
    (store / "x/records/4").write_bytes(b"")
    flip(store / "x/records/5")
    shutil.copy(store / "x/records/0", store / "x/records/6")
    assert_same_subspace(store, SAMPLES)
    assert sorted(chunk for chunk, _ in reads) == [3, 4, 5, 6]


@pytest.mark.parametrize("damage", [flip, lambda path: flip(path, True), os.unlink, lambda path: os.truncate(path, 9)])
def test_damage_to_x_is_still_named(store, damage):
    damage(store / "x/c/2/0")
    with pytest.raises(dr.DistridgeError, match=r"2000:3000\)? of x"):
        dr.active_subspace(store, bootstrap=0)


def test_later_passes_map_what_they_have_verified(store, reads, monkeypatch):
    monkeypatch.setattr(local_chunk, "_is_local", lambda _: True)
    with dask.config.set({"distridge.cache": 0}):
        samples = dr.open_zarr(store)
        model = dr.fit(samples, dim=2, degree=3, **PLAIN)
        assert sum(copied for _, copied in reads) == CHUNKS < len(reads) == CHUNKS * model.report.passes
        assert model.report.rmse == pytest.approx(dr.fit(SAMPLES, dim=2, degree=3, **PLAIN).report.rmse, rel=1e-12)
        flip(store / "x/c/2/0", keep_times=True)
        with pytest.raises(dr.DistridgeError, match="2000:3000 of x"):
            dr.fit(samples, dim=2, degree=3, **PLAIN)


def test_an_extended_design_keeps_records_that_hold(tmp_path):
    dr.sample(tmp_path / "runs", {f"x{i}": dr.Uniform(0, 1) for i in range(10)}, 2000)
    dr.extend(tmp_path / "runs", 3000)
    x = dr.open_zarr(tmp_path / "runs").x
    rows = 4 * x.chunks[0]
    recorded = x.by_records().read(0, rows).moments
    np.testing.assert_allclose(recorded.mean, x[:rows].mean(axis=0))
    np.testing.assert_array_equal(recorded.high, x[:rows].max(axis=0))
