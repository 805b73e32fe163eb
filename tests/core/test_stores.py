import json
import shutil

import dask.array
import numpy as np
import pytest
import xarray
import zarr
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from ridges import PLAIN, changed, planted

import distridge as dr
from distridge.cli import main
from distridge.data.blocks import Span, read_blocks
from distridge.data.stored_array import StoredArray

SAMPLES = changed(planted(600, 6, noise=0.1)[0], inputs=None)
SETTINGS = {"dim": 2, "degree": 3, **PLAIN}
MODEL, SUBSPACE = dr.fit(SAMPLES, **SETTINGS), dr.active_subspace(SAMPLES)


def foreign(path, chunks=None, zarr_format=3, arrays=None, **options):
    group = zarr.create_group(path, zarr_format=zarr_format)
    for name, values in (arrays or SAMPLES.arrays).items():
        shape = (chunks or {}).get(name, (100, *values.shape[1:]))
        group.create_array(name, data=values, chunks=shape, **options)
    return path


def assert_same_results(source, scheduler=None):
    model = dr.fit(source, scheduler=scheduler, **SETTINGS)
    np.testing.assert_allclose(model.predict(SAMPLES.x), MODEL.predict(SAMPLES.x), atol=1e-10)
    intervals = dr.active_subspace(source, scheduler=scheduler).eigenvalue_intervals
    np.testing.assert_allclose(intervals[:2], SUBSPACE.eigenvalue_intervals[:2], rtol=1e-9)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("distridge.data.blocks.BLOCK_BYTES", 1000)
    monkeypatch.setattr("distridge.data.run_store.CHUNK_BYTES", 4800)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("chunks", [{"x": (600, 1)}, {"x": (37, 4), "f": (1000,), "grad": (91, 6)}])
def test_any_chunking(tmp_path, chunks, zarr_format):
    assert_same_results(foreign(tmp_path / "runs", chunks, zarr_format))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("scheduler", ["synchronous", "threads", "client"])
def test_any_source_on_any_scheduler(tmp_path, monkeypatch, client, scheduler):
    monkeypatch.chdir(tmp_path)
    SAMPLES.to_zarr("runs")
    shutil.make_archive("runs", "zip", "runs")
    lazy = changed(SAMPLES, x=dask.array.from_array(SAMPLES.x, chunks=(170, 4)))
    in_memory = zarr.open_group(foreign(zarr.storage.MemoryStore()))
    dataset = xarray.open_zarr(tmp_path / "runs", consolidated=False)
    for source in [SAMPLES, "runs", "runs.zip", zarr.open_group("runs", mode="r"), lazy, in_memory, dataset]:
        assert_same_results(source, client if scheduler == "client" else scheduler)


def test_passes_run_on_the_workers_and_are_counted(tmp_path, client):
    from distributed import get_task_stream

    samples, _ = planted(80_000, 10, noise=0.1)
    samples.to_zarr(tmp_path / "runs")
    with get_task_stream(client) as stream:
        model = dr.fit(tmp_path / "runs", scheduler=client, **SETTINGS)
    graphs = {task["key"][0] for task in stream.data if "summarise" in str(task["key"])}
    assert len(graphs) == model.report.passes > 1
    np.testing.assert_allclose(model.directions, dr.fit(samples, **SETTINGS).directions, atol=1e-9)


def test_dask_knows_the_size_of_the_rows_that_workers_keep(tmp_path, client):
    from distributed import get_task_stream

    samples, _ = planted(120_000, 10, noise=0.1)
    samples.to_zarr(tmp_path / "runs")
    with get_task_stream(client) as stream:
        dr.fit(tmp_path / "runs", scheduler=client, **SETTINGS)
    kept = sum(task["nbytes"] for task in stream.data if "load" in str(task["key"]))
    assert kept == pytest.approx(sum(array.nbytes for array in samples.arrays.values()), rel=0.01)


@given(st.integers(1, 50), st.lists(st.floats(0.001, 1000), min_size=1, max_size=80))
def test_tasks_share_out_every_block_once(blocks, sizes):
    spans = Span({}, range(blocks + 1)).split(sizes)
    assert len(spans) <= len(sizes)
    assert all(map(len, spans))
    assert [edge for span in spans for edge in span.edges[:-1]] == list(range(blocks))


@given(st.integers(1, 40), st.sets(st.integers(0, 100), min_size=2))
def test_blocks_hold_the_rows_between_their_edges(height, edges):
    values, edges = np.arange(200.0).reshape(100, 2), sorted(edges)
    blocks = list(read_blocks(zarr.create_array({}, data=values, chunks=(height, 2)), edges))
    assert [len(block) for block in blocks] == np.diff(edges).tolist()
    np.testing.assert_array_equal(np.concatenate(blocks), values[edges[0] : edges[-1]])


def test_round_trip_keeps_everything(tmp_path):
    inputs = dict.fromkeys("abcdef", dr.LogUniform(1, 2))
    f, grad = np.column_stack([SAMPLES.f, np.full(600, np.nan)]), np.stack([SAMPLES.grad] * 2, axis=1)
    samples = dr.Samples(SAMPLES.x, f, grad, np.arange(600), inputs, ["u", "v"], "normalized")
    samples.to_zarr(tmp_path / "runs")
    opened = dr.open_zarr(tmp_path / "runs")
    for name, values in samples.arrays.items():
        np.testing.assert_array_equal(np.asarray(opened.arrays[name]), values)
    assert opened.inputs.to_list() == samples.inputs.to_list()
    assert (opened.outputs, opened.grad_units) == (("u", "v"), "normalized")


def test_other_names_types_and_shards(tmp_path):
    x = np.random.default_rng(0).integers(1, 50, (200, 3)).astype(">i2")
    group = zarr.create_group(tmp_path / "runs")
    group.create_array("inputs", data=x, chunks=(10, 3), shards=(50, 3))
    group.create_array("drag", data=(x @ [1, 2, 3]).astype("float32") ** 2)
    with pytest.raises(dr.DistridgeError, match=r"no array 'x'.*drag.*x=\.\.\."):
        dr.fit(tmp_path / "runs")
    assert dr.fit(dr.open_zarr(tmp_path / "runs", x="inputs", f="drag"), dim=1, degree=2, **PLAIN).report.rmse < 1e-8


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("array", ["x", "f", "grad"])
@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_damage_names_the_array_and_rows(tmp_path, array, damage):
    SAMPLES.to_zarr(tmp_path / "runs")
    chunk = tmp_path / "runs" / array / ("c/2" if array == "f" else "c/2/0")
    content = bytearray(chunk.read_bytes())
    content[17] ^= 1
    chunk.write_bytes(content[:-9] if damage == "truncate" else content)
    if damage == "delete":
        chunk.unlink()
    with pytest.raises(dr.DistridgeError, match=rf"(?i)rows 200:300\)? of {array} in"):
        dr.fit(tmp_path / "runs", **SETTINGS)


def test_a_damaged_compressed_chunk_is_named(tmp_path):
    (foreign(tmp_path / "runs") / "x/c/4/0").write_bytes(b"not a chunk")
    with pytest.raises(dr.DistridgeError, match="Rows 400:500 of x"):
        dr.fit(tmp_path / "runs", **SETTINGS)


@pytest.mark.parametrize(("zarr_format", "key"), [(2, "f/1"), (3, "f/c/1")])
def test_absent_chunks_of_other_peoples_stores(tmp_path, zarr_format, key):
    (foreign(tmp_path / "zero", zarr_format=zarr_format) / key).unlink()
    with pytest.raises(dr.DistridgeError, match=r"rows 100:200.*accept_missing=True"):
        dr.fit(tmp_path / "zero", **SETTINGS)
    assert not np.asarray(dr.open_zarr(tmp_path / "zero", accept_missing=True).f)[100:200].any()
    (foreign(tmp_path / "nan", zarr_format=zarr_format, fill_value=np.nan) / key).unlink()
    assert dr.fit(tmp_path / "nan", **SETTINGS).report.rows_skipped == 100


def test_an_inert_inputs_absent_gradient_is_zero(tmp_path):
    arrays = SAMPLES.arrays | {"grad": np.where(np.arange(6) == 4, 0, SAMPLES.grad)}
    subspace = dr.active_subspace(foreign(tmp_path / "runs", {"grad": (100, 1)}, arrays=arrays))
    assert abs(subspace.eigenvectors[4, 0]) < 1e-12
    assert "Columns 4:5 of grad are absent" in str(subspace)


def test_a_store_that_vanishes_or_is_replaced_is_noticed(tmp_path):
    opened = dr.open_zarr(foreign(tmp_path / "theirs", fill_value=np.nan))
    shutil.rmtree(tmp_path / "theirs")
    with pytest.raises(dr.DistridgeError, match="cannot be seen"):
        dr.fit(opened)
    SAMPLES.to_zarr(tmp_path / "ours")
    opened = dr.open_zarr(tmp_path / "ours")
    SAMPLES.to_zarr(tmp_path / "ours", overwrite=True)
    with pytest.raises(dr.DistridgeError, match="replaced"):
        dr.fit(opened)


@pytest.mark.parametrize(
    "use",
    [
        lambda runs, folder: dr.active_subspace(runs, scheduler="synchronous", check_gradients=False),
        lambda runs, folder: list(Span(runs.arrays, [0, len(runs)])),
        lambda runs, folder: runs.values(),
        lambda runs, folder: runs.x[:],
        lambda runs, folder: runs[::2],
        lambda runs, folder: runs.to_zarr(folder / "copy"),
    ],
)
@pytest.mark.parametrize("rows", [600, 400])
def test_a_store_that_is_overwritten_while_it_is_read_is_noticed(tmp_path, monkeypatch, use, rows):
    SAMPLES.to_zarr(tmp_path / "runs")
    runs, others = dr.open_zarr(tmp_path / "runs"), SAMPLES[::-1][:rows]

    def overtaken(array, start, stop):
        monkeypatch.undo()
        others.to_zarr(tmp_path / "runs", overwrite=True)
        return array.read(start, stop)

    monkeypatch.setattr(StoredArray, "read", overtaken)
    with pytest.raises(dr.DistridgeError, match="replaced"):
        use(runs, tmp_path)
    assert not (tmp_path / "copy").exists()


def test_each_store_of_a_set_of_runs_is_checked(tmp_path):
    for name in "ab":
        SAMPLES.to_zarr(tmp_path / name)
    runs = dr.Samples(dr.open_zarr(tmp_path / "a").x, {"f": dr.open_zarr(tmp_path / "b").f})
    SAMPLES[::-1].to_zarr(tmp_path / "b", overwrite=True)
    with pytest.raises(dr.DistridgeError, match="replaced"):
        list(Span(runs.arrays, [0, len(runs)]))


def test_arrays_in_a_subgroup_of_our_store_are_read(tmp_path):
    SAMPLES.to_zarr(tmp_path / "runs")
    zarr.open_group(tmp_path / "runs").create_group("more").create_array("g", data=2 * SAMPLES.f)
    np.testing.assert_array_equal(dr.open_zarr(tmp_path / "runs", f="more/g").values(), 2 * SAMPLES.values())


def test_nothing_is_created_changed_or_overwritten_unasked(tmp_path):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    SAMPLES.to_zarr(tmp_path / "runs")
    foreign(tmp_path / "theirs")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "thesis.tex").write_text("years of work")
    before = files()
    dr.fit(tmp_path / "runs", **SETTINGS)
    for attempt in [
        lambda: dr.fit(tmp_path / "rnus"),
        lambda: SAMPLES.to_zarr(tmp_path / "runs"),
        lambda: SAMPLES.to_zarr(tmp_path / "theirs", overwrite=True),
        lambda: SAMPLES.to_zarr(tmp_path / "notes", overwrite=True),
        lambda: SAMPLES.to_zarr(tmp_path / "notes" / "thesis.tex", overwrite=True),
        lambda: MODEL.save(tmp_path / "runs", overwrite=True),
    ]:
        with pytest.raises(dr.DistridgeError):
            attempt()
    assert files() == before


def test_a_model_that_could_not_be_saved_is_refused_before_the_fit(tmp_path):
    result = CliRunner().invoke(main, ["fit", str(tmp_path / "unread"), "--save", str(tmp_path / "model.zip")])
    assert "Zip files are read-only" in result.output


def test_a_newer_format_is_refused(tmp_path):
    SAMPLES.to_zarr(tmp_path / "runs")
    MODEL.save(tmp_path / "model")
    for name, open_it in [("runs", dr.open_zarr), ("model", dr.load)]:
        metadata = json.loads((tmp_path / name / "zarr.json").read_text())
        metadata["attributes"]["distridge"]["format"] += 1
        (tmp_path / name / "zarr.json").write_text(json.dumps(metadata))
        with pytest.raises(dr.DistridgeError, match="Upgrade distridge"):
            open_it(tmp_path / name)


@pytest.mark.parametrize(
    "changes",
    [
        {"x": SAMPLES.f},
        {"f": SAMPLES.f[1:]},
        {"grad": SAMPLES.grad.T},
        {"weight": SAMPLES.x},
        {"f": SAMPLES.f + 0j},
        {"f": ["high"] * 600},
        {"inputs": ["a", "b"]},
        {"inputs": ["a"] * 6},
        {"outputs": ["a", "b"]},
        {"grad_units": "normalized"},
    ],
)
def test_mismatched_arguments_are_refused(changes):
    with pytest.raises(dr.DistridgeError, match=next(iter(changes))):
        changed(SAMPLES, **changes)


def test_a_compressed_chunk_of_the_wrong_size_is_damage(tmp_path):
    array = zarr.create_array(tmp_path / "a", data=np.ones((8, 2)), chunks=(4, 2))
    zarr.create_array(tmp_path / "b", data=np.ones((8, 2)), chunks=(2, 2))
    (tmp_path / "b/c/1/0").replace(tmp_path / "a/c/1/0")
    with pytest.raises(dr.DistridgeError, match="Rows 4:8"):
        StoredArray(array)[:]
