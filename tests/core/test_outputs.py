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
