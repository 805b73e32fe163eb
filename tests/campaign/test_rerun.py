"""A rerun replaces results only once it has new ones, and keeps a copy of the old."""

import itertools
import re
import shutil
import uuid

import numpy as np
import pytest
from campaign.support import INPUTS, note, notes, plain, planned, slope, truth

import distridge as dr
from distridge.data.objects import Objects

HERE = {"isolate": False, "scheduler": "synchronous"}


class Killed(BaseException):
    pass


def first(x):
    return truth(x), slope(x)


def replaced(path):
    return re.findall(r"kept as the store (\S+)\. ", str(dr.status(path)))


@pytest.mark.parametrize(("rows", "message"), [(32, "first 10 runs"), (4, "No run succeeded")])
def test_a_typo_replaces_nothing(tmp_path, rows, message):
    path, x = planned(tmp_path, rows)
    dr.evaluate(path, truth, **HERE)
    with pytest.raises(dr.DistridgeError, match=f"(?s){message}.*NameError"):
        dr.evaluate(path, lambda x: typo, on_change="rerun", **HERE)  # noqa: F821
    assert "still the results from before" in str(dr.status(path))
    np.testing.assert_array_equal(plain(path, "f"), truth(x))
    report = dr.evaluate(path, truth, **HERE)
    assert (report.done, report.notes) == (rows, [])
    assert not list(path.glob("campaign/journal/*"))


@pytest.mark.parametrize("pending", [0, 2])
def test_runs_that_were_opened_before_a_rerun_never_show_its_results(tmp_path, pending):
    path, x = planned(tmp_path, 16)
    # From a first rerun on, the chunks of f keep their keys.
    for _ in range(2):
        dr.evaluate(path, truth, on_change="rerun", **HERE)
    if pending:
        dr.extend(path, pending)
    runs = dr.open_zarr(path)
    dr.evaluate(path, lambda x: truth(x), on_change="keep", **HERE)
    np.testing.assert_array_equal(runs.f[:16], truth(x))
    dr.evaluate(path, lambda x: -truth(x), on_change="rerun", **HERE)
    for use in (runs.values, lambda: dr.fit(runs, dim=1, degree=1)):
        with pytest.raises(dr.DistridgeError, match="results were replaced"):
            use()
    np.testing.assert_array_equal(runs.x[:16], x)
    np.testing.assert_array_equal(dr.open_zarr(path).f[:16], -truth(x))


@pytest.mark.parametrize("remote", [False, True])
def test_every_set_of_replaced_results_opens(tmp_path, remote):
    path = f"memory://{uuid.uuid4().hex}/runs.zarr" if remote else tmp_path / "runs.zarr"
    dr.sample(path, INPUTS, 6)
    dr.evaluate(path, first, gradient=True, **HERE)
    dr.evaluate(path, lambda x: x[:2], on_change="rerun", **HERE)
    dr.evaluate(path, lambda x: x[2], on_change="rerun", **HERE)
    x = dr.open_zarr(path).x[:]
    one, two = sorted(map(dr.open_zarr, replaced(path)), key=lambda runs: runs.outputs)
    np.testing.assert_array_equal(one.f[:], truth(x))
    np.testing.assert_array_equal(one.grad[:], slope(x))
    np.testing.assert_array_equal(two.f[:], x[:, :2])
    np.testing.assert_array_equal(dr.open_zarr(path).f[:], x[:, 2])


def test_a_copy_of_replaced_results_resumes_the_old_campaign(tmp_path):
    path, _ = planned(tmp_path, 4)
    dr.evaluate(path, truth, **HERE)
    dr.evaluate(path, np.sum, on_change="rerun", **HERE)
    old = shutil.copytree(*replaced(path), tmp_path / "old.zarr")
    dr.extend(old, 2)
    dr.evaluate(old, truth, **HERE)
    np.testing.assert_array_equal(plain(old, "f"), truth(plain(old, "x")))


def test_a_rerun_of_the_same_simulator_runs_every_row_each_time(tmp_path, monkeypatch):
    path, _ = planned(tmp_path, 3)
    for unseen in "123":
        monkeypatch.setenv("UNSEEN", unseen)
        dr.evaluate(path, lambda x: int(__import__("os").environ["UNSEEN"]), on_change="rerun", **HERE)
        assert plain(path, "f").tolist() == [int(unseen)] * 3


@pytest.mark.parametrize(("gradient", "stop_at", "runs"), [(None, 3, 5), ("forward", 3, 20), ("forward", 12, 20)])
def test_an_interrupted_rerun_resumes(tmp_path, gradient, stop_at, runs):
    path, x = planned(tmp_path, 5)
    log, stop = tmp_path / "log", tmp_path / "stop"
    dr.evaluate(path, np.sum, **HERE)

    def simulator(x):
        if len(notes(log)) == stop_at and stop.exists():
            raise Killed
        note(log, *x)
        return truth(x)

    stop.touch()
    with pytest.raises(Killed):
        dr.evaluate(path, simulator, gradient=gradient, on_change="rerun", **HERE)
    stop.unlink()
    dr.evaluate(path, simulator, gradient=gradient, on_change="rerun", **HERE)
    assert len(notes(log)) == runs
    np.testing.assert_array_equal(plain(path, "f"), truth(x))
    (old,) = replaced(path)
    np.testing.assert_array_equal(plain(old, "f"), x.sum(axis=1))


@pytest.mark.slow
def test_a_kill_between_any_two_writes_of_a_rerun_loses_and_mixes_nothing(tmp_path, monkeypatch):
    original, x = planned(tmp_path, 2)
    dr.evaluate(original, first, gradient=True, **HERE)
    check_guard = Objects._check_guard
    for allowed in itertools.count():
        path, log = shutil.copytree(original, tmp_path / f"{allowed}.zarr"), tmp_path / f"{allowed}.log"
        writes = itertools.count()

        def dying(objects, allowed=allowed, writes=writes):
            if objects.guard and next(writes) >= allowed:
                raise Killed
            check_guard(objects)

        def second(x, log=log):
            note(log, 1)
            return x[0]

        with monkeypatch.context() as patch:
            patch.setattr(Objects, "_check_guard", dying)
            try:
                dr.evaluate(path, second, on_change="rerun", **HERE)
                break
            except Killed:
                pass
        assert dr.open_zarr(path).f[:].tolist() in (truth(x).tolist(), x[:, 0].tolist())
        dr.evaluate(path, second, on_change="rerun", **HERE)
        assert len(notes(log)) == 2
        np.testing.assert_array_equal(plain(path, "f"), x[:, 0])
        (old,) = replaced(path)
        np.testing.assert_array_equal(plain(old, "grad"), slope(x))
    assert allowed > 15
