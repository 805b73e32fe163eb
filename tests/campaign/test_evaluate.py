import os
import re
import time
import warnings

import dask
import numpy as np
import pytest
import xarray
import zarr
from campaign.support import INPUTS, is_alive, note, notes, plain, planned, slope, truth, wait_until

import distridge as dr
from distridge.engine.scheduler import Scheduler
from distridge.engine.task_map import TaskMap


def counts(report):
    return report.done, report.failed, report.pending


def scaled(factor, log=os.devnull):
    def simulator(x):
        note(log, x[0])
        return factor * truth(x)

    return simulator


def test_a_campaign_on_a_cluster_ends_as_a_plain_store(tmp_path, client):
    path, x = planned(tmp_path, 60)
    log = tmp_path / "log"

    def simulator(x):
        note(log, os.getpid())
        print("solving", x)
        return {"lift": x.sum(), "drag": truth(x)}, {"drag": slope(x)}

    for _ in range(2):
        assert counts(dr.evaluate(path, simulator, gradient=True, scheduler=client)) == (60, 0, 0)
    assert len(notes(log)) == 60
    children = set(notes(log))
    assert len(children) <= 2
    assert not any(map(is_alive, children))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        dataset = xarray.open_zarr(path, consolidated=False)
    np.testing.assert_allclose(dataset.f, np.column_stack([x.sum(axis=1), truth(x)]))
    np.testing.assert_allclose(dataset.grad[:, 1], slope(x))
    assert np.isnan(dataset.grad[:, 0]).all()
    assert dr.open_zarr(path).outputs == ("lift", "drag")
    assert sum(len(names) for _, _, names in os.walk(path)) == 11


def test_a_cluster_takes_tasks_in_the_order_given(client):
    tasks = TaskMap(Scheduler.of(client), lambda pause, _: time.sleep(pause) or time.time(), 0.02, cores=1)
    tasks.submit(range(40))
    ends = {}
    while len(tasks):
        ends |= dict(tasks.ended(timeout=1))
    assert np.median([ends[item] for item in range(20)]) < np.median([ends[item] for item in range(20, 40)])


def test_failed_rows_are_retried_a_bounded_number_of_times_and_on_request(tmp_path):
    path, x = planned(tmp_path, 32)
    log, mended = tmp_path / "log", tmp_path / "mended"

    def simulator(x):
        note(log, x[0])
        if x[0] > 0.75 and not mended.exists():
            raise RuntimeError("no licence")
        if x[0] < 0.25 and notes(log).count(str(x[0])) == 1:
            raise RuntimeError("a passing fault")
        return truth(x)

    assert counts(dr.evaluate(path, simulator, retries=2, isolate=False)) == (24, 8, 0)
    assert len(notes(log)) == 16 + 8 * 2 + 8 * 3
    mended.touch()
    report = dr.evaluate(path, simulator, isolate=False)
    assert [failure.row for failure in report.failures] == np.flatnonzero(x[:, 0] > 0.75).tolist()
    assert counts(dr.evaluate(path, simulator, retry_failed=True, isolate=False)) == (32, 0, 0)
    assert len(notes(log)) == 56 + 8
    np.testing.assert_allclose(plain(path, "f"), truth(x))


def test_a_simulator_that_always_fails_stops_early_with_its_traceback(tmp_path):
    path, _ = planned(tmp_path, 5000)

    def broken(x):
        return {}["mesh"]

    with pytest.raises(dr.DistridgeError, match=r'(?s)first 10 runs.*Traceback.*in broken.*\{\}\["mesh"\]'):
        dr.evaluate(path, broken)
    assert dr.status(path).pending > 4500
    assert counts(dr.evaluate(path, truth, vectorized=True, isolate=False)) == (5000, 0, 0)


def test_quick_failures_do_not_stop_a_campaign_whose_first_row_is_still_running(tmp_path):
    path, x = planned(tmp_path, 30)
    log, first = tmp_path / "log", x[0, 0]

    def simulator(x):
        if x[0] == first:
            wait_until(lambda: len(notes(log)) == 29)
            return 1.0
        note(log, x[0])
        return np.nan

    with dask.config.set(num_workers=2):
        assert counts(dr.evaluate(path, simulator, retries=0, isolate=False)) == (1, 29, 0)


def test_a_changed_simulator_is_refused_kept_or_rerun(tmp_path):
    path, _ = planned(tmp_path, 8)
    dr.evaluate(path, scaled(1), isolate=False)
    dr.extend(path, 4)
    x = plain(path, "x")
    with pytest.raises(dr.DistridgeError, match=r"different simulator. What changed: factor\."):
        dr.evaluate(path, scaled(2), isolate=False)
    dr.evaluate(path, scaled(2), on_change="keep", isolate=False)
    np.testing.assert_allclose(plain(path, "f"), truth(x) * ([1] * 8 + [2] * 4))
    assert "kept" in str(dr.evaluate(path, scaled(2), isolate=False))
    dr.evaluate(path, scaled(3, tmp_path / "log"), on_change="rerun", isolate=False)
    assert not any("from before" in note for note in dr.evaluate(path, scaled(3, tmp_path / "log")).notes)
    assert len(notes(tmp_path / "log")) == 12
    np.testing.assert_allclose(plain(path, "f"), 3 * truth(x))


def test_a_rerun_may_change_the_outputs_and_drops_old_gradients(tmp_path):
    path, x = planned(tmp_path, 8)
    dr.evaluate(path, lambda x: (truth(x), slope(x)), gradient=True, isolate=False)
    dr.evaluate(path, lambda x: x[:2], outputs=["a", "b"], on_change="rerun", isolate=False)
    runs = dr.open_zarr(path)
    assert (runs.outputs, runs.grad) == (("a", "b"), None)
    np.testing.assert_array_equal(plain(path, "f"), x[:, :2])


def test_other_outputs_on_one_row_fail_that_row(tmp_path):
    path, x = planned(tmp_path, 12)
    first = x[0, 0]

    def simulator(x):
        if x[0] == first:
            return {"error": 1}
        return {"a": x[0], "b": x[1]} if x[2] > 0.5 else {"b": x[1], "a": x[0]}

    report = dr.evaluate(path, simulator, isolate=False)
    assert counts(report) == (11, 1, 0)
    runs = dr.open_zarr(path)
    np.testing.assert_array_equal(runs.f[1:, runs.output_index("b")], x[1:, 1])


def test_a_store_from_samples_keeps_its_results(tmp_path):
    x = np.random.default_rng(0).random((10, 3))
    f, grad = np.where(np.arange(10) < 6, 7.0, np.nan)[:, None], np.ones((10, 1, 3))
    path = tmp_path / "runs.zarr"
    dr.Samples(x, f, grad, np.full(10, 2), INPUTS, "drag", "normalized").to_zarr(path)
    dr.extend(path, 3)
    assert counts(dr.evaluate(path, lambda x: (truth(x), slope(x)), gradient=True, isolate=False)) == (13, 0, 0)
    x = plain(path, "x")
    np.testing.assert_allclose(plain(path, "f")[:, 0], [7] * 6 + [*truth(x[6:])])
    np.testing.assert_allclose(plain(path, "grad")[:, 0], [*np.ones((6, 3)), *slope(x[6:]) / 2])
    assert plain(path, "weight").tolist() == [2] * 10 + [1] * 3
    assert dr.open_zarr(path).outputs == ("drag",)


def test_a_vectorised_function_fails_only_its_bad_rows(tmp_path):
    path, x = planned(tmp_path, 200_000)
    log, raising, crashing = tmp_path / "log", x[150_000, 0], x[3, 0]

    def simulator(x):
        note(log, len(x))
        if raising in x[:, 0]:
            raise ValueError("diverged")
        if crashing in x[:, 0] and len(x) < 4:
            os._exit(9)
        assert crashing not in x[:, 0]
        return np.where(x[:, 2] > 0.8, np.nan, truth(x)), slope(x)

    report = dr.evaluate(path, simulator, gradient=True, vectorized=True, retries=0)
    bad = (x[:, 2] > 0.8) | np.isin(x[:, 0], [raising, crashing])
    assert counts(report) == ((~bad).sum(), bad.sum(), 0)
    assert len(notes(log)) < 1000
    np.testing.assert_allclose(plain(path, "f"), np.where(bad, np.nan, truth(x)))
    np.testing.assert_allclose(plain(path, "grad")[~bad], slope(x[~bad]))
    assert "x3 > 0.8:" in str(report)


def test_a_function_of_one_row_is_not_taken_for_a_vectorised_one(tmp_path):
    path, _ = planned(tmp_path, 3)
    report = dr.evaluate(path, lambda x: 2 * x[0], vectorized=True, isolate=False)
    assert counts(report) == (0, 3, 0)


def test_rows_behind_a_slow_run_are_handed_back(tmp_path):
    path, x = planned(tmp_path, 400)
    log, slow = tmp_path / "log", x[100, 0]

    def simulator(x):
        time.sleep(0.8 * (x[0] == slow))
        note(log, x[0])
        return truth(x)

    assert counts(dr.evaluate(path, simulator, isolate=False)) == (400, 0, 0)
    assert len(notes(log)) == 400


def test_the_progress_bar_shows_the_time_left(tmp_path, capsys):
    path, _ = planned(tmp_path, 12)
    with dask.config.set({"distridge.progress": True}):
        dr.evaluate(path, lambda x: time.sleep(0.05) or 1, isolate=False, scheduler="synchronous")
    assert re.search(r"\d/12 \[\d\d:\d\d<\d\d:\d\d", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"simulator": "solver.sh"}, "must be a function"),
        ({"gradient": "backward"}, "gradient must be"),
        ({"step": 0.1}, "step is for finite differences"),
        ({"gradient": "forward", "step": 0}, "step must be above 0"),
        ({"gradient": "forward", "step": {"mach": 0.1}}, "step names"),
        ({"timeout": 0}, "timeout must be"),
        ({"timeout": 1, "isolate": False}, "need a child process"),
        ({"retries": -1}, "retries must be"),
        ({"on_change": "mix"}, "on_change must be"),
        ({"version": object()}, "version must be"),
        ({"untracked": [1]}, "untracked must be"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, options, message):
    path, _ = planned(tmp_path, 2)
    with pytest.raises(dr.DistridgeError, match=message):
        dr.evaluate(path, **{"simulator": truth} | options)
    assert dr.status(path).pending == 2


def test_a_foreign_store_is_left_alone(tmp_path):
    group = zarr.create_group(tmp_path / "theirs.zarr")
    group["x"], group["f"] = np.ones((4, 3)), np.full(4, np.nan)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(dr.DistridgeError, match="to_zarr"):
        dr.evaluate(tmp_path / "theirs.zarr", truth)
    assert sorted(tmp_path.rglob("*")) == before


def test_an_array_that_the_user_adds_is_read(tmp_path):
    path, _ = planned(tmp_path, 8)
    dr.evaluate(path, lambda x: np.nan if x[0] > 0.5 else 1, isolate=False)
    zarr.open_group(path, mode="r+")["weight"] = np.arange(1.0, 9)
    assert dr.open_zarr(path).weight[:].tolist() == list(range(1, 9))
    with pytest.raises(dr.DistridgeError, match=r"weight in .* another program"):
        dr.extend(path, 2)
