"""What distridge reads from an array, held against what Zarr and xarray read."""

import errno
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile

import google_crc32c
import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, ShardingCodec, TransposeCodec, ZstdCodec

import distridge as dr
from distridge.data import local_chunk, objects
from distridge.data.location import Location
from distridge.data.objects import Objects
from distridge.data.stored_array import StoredArray
from distridge.engine import preflight

X = np.random.default_rng(0).uniform(1, 2, (40, 3))
F = X @ [1.0, 2.0, 3.0]


@st.composite
def layouts(draw):
    """Arguments of `zarr.create_array`."""
    shape = (draw(st.integers(1, 12)), *draw(st.lists(st.integers(1, 4), max_size=2)))
    chunks = tuple(draw(st.integers(1, size + 1)) for size in shape)
    dtype = draw(st.sampled_from(["<f8", ">f8", "<f4", "<i2", "u1", "bool"]))
    fills = [0, 1] if dtype == "bool" else [0, 7, *[np.nan] * ("f" in dtype)]
    layout = {
        "shape": shape,
        "chunks": chunks,
        "dtype": dtype,
        "fill_value": np.array(draw(st.sampled_from(fills)), dtype)[()],
    }
    kind = draw(st.sampled_from(["plain", "plain", "transposed", "sharded", "version 2"]))
    if kind == "version 2":
        return layout | {"zarr_format": 2, "order": draw(st.sampled_from("CF"))}
    layout["compressors"] = draw(st.sampled_from([[], [Crc32cCodec()], [ZstdCodec()], [BloscCodec(), Crc32cCodec()]]))
    layout["chunk_key_encoding"] = {
        "name": draw(st.sampled_from(["default", "v2"])),
        "separator": draw(st.sampled_from("./")),
    }
    layout["serializer"] = BytesCodec(endian=draw(st.sampled_from(["little", "big"])))
    if kind == "transposed":
        layout["filters"] = [TransposeCodec(order=range(len(shape))[::-1])]
    if kind == "sharded":
        layout["shards"] = tuple(size * draw(st.integers(1, 3)) for size in chunks)
    return layout


@settings(max_examples=200)
@given(layouts(), st.data())
def test_any_array_reads_as_zarr_reads_it_or_is_refused(layout, data):
    rows, height = layout["shape"][0], layout["chunks"][0]
    written = min(rows, height * data.draw(st.integers(0, 12)))
    axes = data.draw(st.permutations(range(len(layout["shape"]))))
    start, stop = sorted(data.draw(st.integers(0, layout["shape"][axes[0]])) for _ in range(2))
    # Many values equal the fill value, and so do whole chunks that exist.
    values = np.random.default_rng(rows).choice([0, 1, 7], layout["shape"]).astype(layout["dtype"])
    with tempfile.TemporaryDirectory() as folder:
        array = zarr.create_array(folder, **layout, config={"write_empty_chunks": True})
        if written:
            array[:written] = values[:written]
        expected = np.asarray(array[:], float).transpose(axes)
        lenient = pickle.loads(pickle.dumps(StoredArray(array, accept_missing=True, axes=axes)))
        np.testing.assert_array_equal(lenient.read(start, stop), expected[start:stop])
        if written == rows or np.isnan(layout["fill_value"]):
            np.testing.assert_array_equal(StoredArray(array, axes=axes)[:], expected)
        elif written and axes[0]:
            # Turned, the rows that were not written are columns that no row has.
            np.testing.assert_array_equal(StoredArray(array, axes=axes)[:], expected)
            assert list(StoredArray(array, axes=axes).notes())
        else:
            with pytest.raises(dr.DistridgeError, match="is missing"):
                StoredArray(array, axes=axes)[:]


def test_plain_chunks_are_read_without_zarr(tmp_path, monkeypatch):
    dr.Samples(X, F).to_zarr(tmp_path / "ours")
    arrays = [dr.open_zarr(tmp_path / "ours").x, StoredArray(zarr.create_array(tmp_path / "a", data=X, chunks=(7, 2)))]
    monkeypatch.delattr(zarr.Array, "__getitem__")
    for array in arrays:
        np.testing.assert_array_equal(array[3:30], X[3:30])


NESTED = {"serializer": ShardingCodec(chunk_shape=(20, 40), codecs=[ShardingCodec(chunk_shape=(10, 40))])}
TURNED = {"filters": [TransposeCodec(order=(1, 0))], "serializer": ShardingCodec(chunk_shape=(40, 10))}


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")
@pytest.mark.parametrize("layout", [{"chunks": (10, 40), "shards": (40, 40)}, NESTED, TURNED])
def test_an_unwritten_chunk_inside_a_shard_is_named(tmp_path, layout):
    layout = {"chunks": (40, 40), "compressors": None} | layout
    array = zarr.create_array(tmp_path, shape=(40, 40), dtype=float, **layout)
    array[:30] = 1
    with pytest.raises(dr.DistridgeError, match=r"c/0/0 \(rows 30:40\).*accept_missing=True"):
        StoredArray(array)[:]


def test_columns_that_are_absent_in_every_shard_are_the_fill_value(tmp_path):
    stored = StoredArray(zarr.create_array(tmp_path / "a", data=X * [1, 0, 1], chunks=(10, 1), shards=(20, 3)))
    np.testing.assert_array_equal(stored[:], X * [1, 0, 1])
    assert [note[:11] for note in stored.notes()] == ["Columns 1:2"]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"_FillValue": -9999},
        {"missing_value": -9999, "_FillValue": None},
        {"dtype": "i2", "scale_factor": 0.001, "add_offset": 2.0, "_FillValue": -9999},
        {"dtype": "i2", "scale_factor": 0.0002, "_Unsigned": "true", "_FillValue": -1},
        {"dtype": "u2", "scale_factor": 0.001, "add_offset": 9.0, "_Unsigned": "false", "_FillValue": 30000},
    ],
)
def test_packed_values_read_as_xarray_reads_them(tmp_path, zarr_format, encoding):
    f = np.where(np.arange(40) < 7, np.nan, F)
    dataset = xarray.Dataset({"x": (("run", "input"), X), "f": ("run", f)})
    dataset.to_zarr(tmp_path, zarr_format=zarr_format, encoding={"f": encoding}, consolidated=False)
    read = np.asarray(dr.open_zarr(tmp_path).f)
    np.testing.assert_array_equal(read, xarray.open_zarr(tmp_path, consolidated=False).f)
    np.testing.assert_allclose(read, f, atol=0.001)


def test_only_packed_values_need_xarray(tmp_path, monkeypatch):
    dataset = xarray.Dataset({"x": (("run", "input"), X), "f": ("run", F), "packed": ("run", F)})
    dataset.to_zarr(tmp_path, encoding={"packed": {"scale_factor": 2.0}}, consolidated=False)
    monkeypatch.setitem(sys.modules, "xarray", None)
    np.testing.assert_array_equal(dr.open_zarr(tmp_path).f[:], F)
    with pytest.raises(dr.DistridgeError, match=r"\.\[xarray\]"):
        dr.open_zarr(tmp_path, f="packed")


def test_a_campaign_that_xarray_copied_opens(tmp_path):
    dr.sample(tmp_path / "planned", {"a": dr.Uniform(0, 1)}, 8)
    for name, results in [("early", 0), ("late", 6)]:
        dataset = xarray.open_zarr(tmp_path / "planned", consolidated=False)
        dataset.isel(run=slice(6)).drop_encoding().to_zarr(tmp_path / name, consolidated=False)
        assert np.isfinite(dr.open_zarr(tmp_path / name).f[:]).sum() == results
        dr.evaluate(tmp_path / "planned", lambda x: x[0], isolate=False)


def test_rectilinear_chunks_are_refused_by_name(tmp_path):
    dr.Samples(X, F).to_zarr(tmp_path / "runs")
    path = tmp_path / "runs/f/zarr.json"
    grid = {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [[15, 25]]}}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chunk_grid": grid}))
    # Newer versions of Zarr open such an array if they are told to.
    for enabled in (False, True):
        with zarr.config.set({"array.rectilinear_chunks": enabled}), pytest.raises(dr.DistridgeError, match="one size"):
            dr.open_zarr(tmp_path / "runs")


def test_tasks_hold_addresses_that_another_zarr_can_read(tmp_path):
    """DISTRIDGE_OTHER_PYTHON may name an interpreter that has another version of Zarr."""
    dr.Samples(X, F).to_zarr(tmp_path / "ours")
    shutil.make_archive(tmp_path / "ours", "zip", tmp_path / "ours")
    sharded = zarr.create_array(tmp_path / "sharded", data=X, chunks=(5, 3), shards=(20, 3), compressors=BloscCodec())
    old = zarr.create_array(tmp_path / "old", data=X, zarr_format=2)
    places = [tmp_path / "ours", tmp_path / "ours.zip", f"local://{tmp_path}/ours"]
    arrays = [*(dr.open_zarr(place).x for place in places), StoredArray(sharded), StoredArray(old)]
    content = pickle.dumps((arrays, Objects.of(Location.of(places[-1]).open_group(), "ours")))
    assert b"zarr.core" not in content
    assert b"zarr.storage" not in content
    code = "import pickle, sys; a, o = pickle.load(sys.stdin.buffer); print(*(x[7, 1] for x in a), len(o.keys('f')))"
    python = os.environ.get("DISTRIDGE_OTHER_PYTHON", sys.executable)
    printed = subprocess.check_output([python, "-c", code], input=content)
    assert list(map(float, printed.split())) == [*[X[7, 1]] * 5, 2]


class Unloadable:
    def __reduce__(self):
        return getattr, (0, "gone")


def test_a_task_that_cannot_be_loaded_names_the_versions_that_differ(monkeypatch):
    own = preflight._versions()
    with monkeypatch.context() as patch:
        patch.setattr(preflight, "_versions", lambda: own | {"zarr": "2.0"})
        task = preflight.checked_task("key", Unloadable())
    with pytest.raises(dr.DistridgeError, match=f"process: zarr {zarr.__version__} against 2.0. Install"):
        task()


def test_stale_handles_of_nfs_are_opened_again(tmp_path, monkeypatch):
    dr.Samples(X, F).to_zarr(tmp_path / "runs")
    coded, stale = zarr.create_array(tmp_path / "coded", data=X, compressors=BloscCodec()), set()

    def once_stale(function):
        def call(*args, **options):
            if (path := str(args[0])).startswith(str(tmp_path)) and path not in stale:
                stale.add(path)
                raise OSError(errno.ESTALE, "Stale file handle")
            return function(*args, **options)

        return call

    monkeypatch.setattr(objects, "STALE_PAUSES", [0] * 4)
    monkeypatch.setattr(objects, "open", once_stale(open), raising=False)
    assert dr.status(tmp_path / "runs").done == 40
    assert len(stale) > 3
    stale.clear()
    monkeypatch.setattr(local_chunk, "open", once_stale(open), raising=False)
    monkeypatch.setattr("zarr.storage._local._get", once_stale(zarr.storage._local._get))
    np.testing.assert_array_equal(dr.open_zarr(tmp_path / "runs").x[:], X)
    assert {f"{tmp_path}/runs/x/{key}" for key in ("zarr.json", "c/0/0")} <= stale
    np.testing.assert_array_equal(StoredArray(coded)[:], X)


def test_checksums_are_computed_by_compiled_code():
    assert google_crc32c.implementation == "c"
