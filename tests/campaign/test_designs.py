import tracemalloc

import numpy as np
import pytest
import xarray
from campaign.support import INPUTS, plain, planned, truth
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import distridge as dr
from distridge.campaign import designs


@pytest.mark.parametrize("design", designs.DESIGNS)
def test_designs_follow_their_distributions(tmp_path, design):
    pairs = [
        (dr.Uniform(2, 3), stats.uniform(2, 1)),
        (dr.LogUniform(1e-6, 1e-2), stats.loguniform(1e-6, 1e-2)),
        (dr.Normal(2, 0.5), stats.norm(2, 0.5)),
        (dr.LogNormal(-5, 0.5), stats.lognorm(0.5, scale=np.exp(-5))),
        (stats.beta(2, 5), stats.beta(2, 5)),
        (stats.cauchy(), stats.cauchy()),
    ]
    path, x = planned(tmp_path, 1500, {f"v{i}": pair[0] for i, pair in enumerate(pairs)}, design=design)
    assert np.isfinite(x).all()
    for column, (_, expected) in zip(x.T, pairs, strict=True):
        assert stats.kstest(column, expected.cdf).statistic < (0.05 if design == "random" else 0.004)
    assert np.isnan(plain(path, "f")).all()
    assert dict(xarray.open_zarr(path, consolidated=False).sizes) == {"run": 1500, "input": 6}
    assert dr.status(path).pending == 1500


@pytest.mark.parametrize(("inputs", "rows", "is_sobol"), [(325, 512, False), (60, 64, False), (6, 128, True)])
def test_the_default_design_has_no_correlated_inputs(tmp_path, inputs, rows, is_sobol):
    declared = {f"k{number}": dr.Uniform(0, 1) for number in range(inputs)}
    x, sobol = planned(tmp_path, rows, declared)[1], planned(tmp_path / "sobol", rows, declared, design="sobol")[1]
    assert np.abs(np.corrcoef(x.T) - np.eye(inputs)).max() < 5 / rows**0.5
    assert np.array_equal(x, sobol) == is_sobol


@pytest.mark.parametrize("design", ["sobol", "random"])
def test_an_extended_design_is_the_one_planned_at_once(tmp_path, monkeypatch, design):
    _, whole = planned(tmp_path / "whole", 2500, design=design, seed=3)
    monkeypatch.setattr(designs, "BLOCK_VALUES", 1000)
    path, _ = planned(tmp_path, 7, design=design, seed=3)
    dr.extend(path, x=[0.5, 0.5, 0.5])
    dr.extend(path, 1016)
    dr.extend(path, 1477)
    np.testing.assert_array_equal(np.delete(plain(path, "x"), 7, axis=0), whole)
    assert not np.array_equal(planned(tmp_path / "other", 2500, design=design, seed=4)[1], whole)


def test_a_hypercube_too_large_for_memory_is_still_one(tmp_path, monkeypatch):
    monkeypatch.setattr(designs, "WHOLE_HYPERCUBE_VALUES", 0)
    monkeypatch.setattr(designs, "BLOCK_VALUES", 3000)
    _, x = planned(tmp_path, 20_000, design="lhs")
    assert (np.sort((x * len(x)).astype(int), axis=0) == np.arange(len(x))[:, None]).all()
    cells = np.histogramdd(x, bins=6)[0].ravel()
    assert stats.chisquare(cells).pvalue > 1e-4


@given(st.integers(1, 3000), st.integers(0, 99))
def test_the_streamed_permutation_is_one(count, seed):
    key = np.random.default_rng(seed).integers(2**63, size=(4, 2), dtype=np.uint64)
    assert sorted(designs._permuted(np.arange(count, dtype=np.uint64), count, key)) == list(range(count))


def test_a_large_design_is_never_whole_in_memory(tmp_path):
    inputs = {f"v{i}": dr.Uniform(0, 1) for i in range(50)}
    tracemalloc.start()
    try:
        dr.sample(tmp_path / "runs.zarr", inputs, 200_000)
        assert tracemalloc.get_traced_memory()[1] < 200_000 * 50 * 8 / 2
    finally:
        tracemalloc.stop()


def test_extending_keeps_what_is_done(tmp_path):
    path, _ = planned(tmp_path, 8)
    dr.evaluate(path, truth, gradient="forward", isolate=False)
    before = plain(path, "grad")
    dr.extend(path, x={"x3": [0.3, 0.6], "x1": [0.1, 0.4], "x2": [0.2, 0.5]})
    dr.extend(path, 1100)
    report = dr.status(path)
    assert (report.done, report.pending) == (8, 1102)
    np.testing.assert_array_equal(plain(path, "x")[8:10], [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])
    np.testing.assert_array_equal(plain(path, "grad")[:8], before)
    assert np.isnan(dr.open_zarr(path).grad[8:]).all()


def test_bad_requests_change_nothing(tmp_path):
    path, x = planned(tmp_path, 4, {"a": dr.Uniform(0, 1), "k": dr.LogUniform(1, 2)})
    new = tmp_path / "new.zarr"
    for action, message in [
        (lambda: dr.sample(path, INPUTS, 4), "already exists"),
        (lambda: dr.sample(new, INPUTS, 0), "n must be"),
        (lambda: dr.sample(new, INPUTS, 10**12), "at most"),
        (lambda: dr.sample(new, INPUTS, 4, design="grid"), "design must be"),
        (lambda: dr.sample(new, ["a", "b"], 4), "no distribution"),
        (lambda: dr.sample(new, {"a": dr.LogNormal(0, 1000)}, 64), "not finite"),
        (lambda: dr.extend(path), "either n"),
        (lambda: dr.extend(path, x=np.ones((2, 3))), r"shape \(rows, 2\)"),
        (lambda: dr.extend(path, x=[[0.5, 1], [0.5, -1]]), "Row 1 of x has -1 for 'k'"),
        (lambda: dr.extend(path, x={"a": [1]}), r"has not for \['k'\]"),
        (lambda: dr.extend(new, 4), "does not exist"),
    ]:
        with pytest.raises(dr.DistridgeError, match=message):
            action()
    assert [entry.name for entry in tmp_path.iterdir()] == ["runs.zarr"]
    np.testing.assert_array_equal(plain(path, "x"), x)
