"""One pass serves all outputs."""

import threading

import numpy as np
import pytest
from ridges import PLAIN, changed, planted

import distridge as dr
from distridge.data.stored_array import StoredArray


def several(rows, count):
    samples, _ = planted(rows, 6, noise=0.05)
    f = samples.f[:, None] + samples.x[:, :1] * np.linspace(0, 0.3, count)
    f[: rows // 10, 1] = np.nan
    return changed(samples, f=f, grad=None, outputs=None)


@pytest.mark.parametrize(("rows", "count"), [(500, 40), (60_000, 4)])
def test_the_store_is_read_once_for_all_outputs_and_the_report_says_how_often(rows, count, tmp_path, monkeypatch):
    import dask

    samples, read, reads = several(rows, count), StoredArray.read, []
    samples.to_zarr(tmp_path / "runs")

    def counting(self, start, stop):
        reads.append((stop - start) * (self.shape == samples.x.shape))
        return read(self, start, stop)

    monkeypatch.setattr(StoredArray, "read", counting)
    with dask.config.set({"distridge.cache": 0}):
        models = dr.fit(tmp_path / "runs", dim=2, degree=3, **PLAIN)
    alone = [dr.fit(samples, output=name, dim=2, degree=3, **PLAIN) for name in samples.outputs[:4]]
    assert {model.report.passes for model in models.values()} == {sum(reads) // rows}
    assert sum(reads) // rows == max(model.report.passes for model in alone)
    for model in alone:
        np.testing.assert_allclose(models[model.output].predict(samples.x), model.predict(samples.x), atol=1e-9)


def test_an_error_in_one_output_ends_the_others():
    samples, before = several(60_000, 3), set(threading.enumerate())
    samples.f[:, 1] *= 1e300
    with pytest.raises(dr.DistridgeError, match="too large to square"):
        dr.fit(samples, dim=2, degree=3, scheduler="synchronous", **PLAIN)
    for thread in set(threading.enumerate()) - before:
        if "_run" in thread.name:
            thread.join(10)
            assert not thread.is_alive()


@pytest.mark.filterwarnings("ignore::distridge.UnreliableModelWarning")
@pytest.mark.parametrize("shared", [False, True])
def test_a_constant_or_undefined_output_keeps_its_place_and_affects_no_other(shared, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    f = np.column_stack([np.full(40, 4.0), np.full(40, np.nan), x[:, 0] ** 2, x[:, 0], x[:, 0]])
    f[3:, 3], f[::2, 4] = np.nan, np.nan
    dr.fit(dr.Samples(x, f), degree=2, shared=shared).save(tmp_path / "models")
    models = dr.load(tmp_path / "models")
    np.testing.assert_allclose(models.predict([0.5, 0]), [4, np.nan, 0.25, np.nan, 0.5], atol=0.02)
    assert [models[name].report.rows_used for name in ("f3", "f5")] == [40, 20]
    constant = models["f1"]
    assert (constant.mean(), constant.std(), constant.quantile(0.9), constant.exceedance(3)) == (4, 0, 4, 1)
    assert constant.predict_interval(x[0]) == (4, 4)
    assert not constant.gradient(x).any()
    with pytest.warns(dr.UnreliableModelWarning, match="f2: It gives NaN"):
        models["f2"].predict(x)
    with pytest.raises(dr.DistridgeError, match="f1 is constant"):
        dr.fit(dr.Samples(x, f[:, :2]), shared=shared)


def test_gradients_alone_give_the_subspace_that_they_give_beside_values():
    samples, _ = planted(200, 6)
    grad = samples.grad.copy()
    grad[3], grad[8] = np.nan, 1e9
    beside, alone = (dr.active_subspace(changed(samples, f=f, grad=grad)) for f in (samples.f, None))
    for name in ("eigenvalues", "eigenvalue_intervals"):
        np.testing.assert_allclose(getattr(alone, name)[:2], getattr(beside, name)[:2], rtol=1e-6)
    np.testing.assert_allclose(alone.eigenvectors[:, :2], beside.eigenvectors[:, :2], atol=1e-6)
    assert alone.rows_used == 198
    with pytest.raises(dr.DistridgeError, match="gradients alone"):
        dr.fit(changed(samples, f=None))
