import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import distridge as dr
from distridge.cli import main
from distridge.numerics.markers import suspected_marker
from distridge.tables import arrays, failures

X = np.random.default_rng(0).uniform(size=(200, 2))
F = np.column_stack([5 + X[:, 0], X[:, 0] - 3 * X[:, 1], X[:, 0] * X[:, 1]])
FAILED = X[:, 1] > 0.7
GRID = np.indices((9, 9)).reshape(2, -1).T - 1.0


@pytest.fixture
def read(tmp_path):
    def read(f, x=X, **options):
        np.savez(tmp_path / "runs.npz", x=x, f=f)
        return dr.read_table(tmp_path / "runs.npz", "x", "f", **options)

    return read


def marked(f, marker, rows=FAILED):
    f = f.copy()
    f[rows] = marker
    return f


@pytest.mark.parametrize("marker", [-1, 0, -9999, 1e30, [0, -5, 1e6]])
def test_a_block_of_identical_rows_stops_until_it_is_declared(read, marker):
    f = marked(F, marker)
    with pytest.raises(dr.DistridgeError, match=f"^{FAILED.sum()} of the 200 runs .* failed="):
        read(f)
    assert_array_equal(read(f, failed=marker).f, marked(F, np.nan))
    assert_array_equal(read(f, failed=False).f, f)


@pytest.mark.parametrize(
    "f",
    [
        marked(F[:, 0], 0),
        marked(F[:, 1], -1),
        marked(F[:, 2].round(1), -1),
        marked(F, -9999, (7, 1)),
        marked(F, -1, (FAILED, 2)),
        marked(F, -1, slice(3)),
        marked(F, -999.9).astype(np.float32),
    ],
)
def test_markers_in_one_output_or_a_few_runs(read, f):
    with pytest.raises(dr.DistridgeError, match="as failed runs do"):
        read(f)
    assert np.isnan(read(f, failed=[0, -1, -9999, -999.9]).f).any()


@pytest.mark.parametrize(
    ("x", "f"),
    [
        (X, np.ones((200, 2))),
        (X, F[:, 1].clip(0)),
        (X, F.clip(None, [9, 0, 9])),
        (X, F.round(1)),
        (X, np.sign(F[:, 1])),
        (X, np.floor(F[:, 1]).clip(-1)),
        (X, np.column_stack([F[:, 1].clip(0), np.ones(200)])),
        (marked(X, 0.5), marked(F, [5.5, -1, 0.25])),
        (GRID, GRID.prod(axis=1)),
        (GRID, GRID[:, [0, 0]]),
    ],
)
def test_outputs_that_repeat_by_nature_are_read(read, x, f):
    assert_array_equal(read(f, x).f, f)


@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(1, 3), st.integers(0, 4))
def test_rounding_is_no_marker(seed, rows, outputs, digits):
    assert suspected_marker(np.random.default_rng(seed).lognormal(size=(rows, outputs)).round(digits)) is None


def test_a_long_file_is_watched_to_its_end(read, monkeypatch):
    monkeypatch.setattr(failures, "WATCHED_RUNS", 50)
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 40 * 7)
    with pytest.raises(dr.DistridgeError, match="About 40 of the 200 runs"):
        read(marked(F, -1, slice(160, None)))


def test_a_zero_among_results_is_a_result(read):
    f = marked(F, 0, (slice(None), 1))
    assert_array_equal(read(marked(f, 0), failed=0).f, marked(f, np.nan))


def test_the_command_asks_and_takes_numbers_and_words(tmp_path):
    rows = [f"{a},{-1 if failed else a},1" for a, failed in zip(X[:, 0], FAILED, strict=True)]
    path, store = tmp_path / "runs.csv", tmp_path / "runs.zarr"
    path.write_text("\n".join(["a,f,da", *rows]))
    command = ["import", str(path), "-o", str(store), "--inputs", "a", "--outputs", "f", "--gradients", "da"]
    assert "--failed=-1" in CliRunner().invoke(main, command).stderr
    assert not store.exists()
    assert "f: 0 failed" in CliRunner().invoke(main, [*command, "--failed", "none"]).stdout
    path.write_text("\n".join(["a,f,da", *rows, "0.5,Crashed,crashed"]))
    result = CliRunner().invoke(main, [*command, "--overwrite", "--failed", "-1", "--failed", "CRASHED"])
    assert f"f: {FAILED.sum() + 1} failed" in result.stdout
    assert_array_equal(np.isnan(dr.open_zarr(store).grad)[:-1, 0], FAILED)
