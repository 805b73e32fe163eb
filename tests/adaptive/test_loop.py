"""The loop on real stores, with a proposer that fits nothing."""

import os
import shutil
import threading
import time
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
from campaign.support import INPUTS, note, notes, plain, slope, truth, wait_until
from goals import Walk, pursue, rehearse
from hypothesis import given, settings
from hypothesis import strategies as st

import distridge as dr
from distridge.adaptive.pace import Pace
from distridge.adaptive.proposer import Proposal
from distridge.adaptive.reading import read_history
from distridge.campaign import session
from distridge.data.objects import Objects

HERE = {"scheduler": "synchronous", "isolate": False}
slow = pytest.mark.slow


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.zarr"


def logged(path, fails_above=1.0):
    """A simulator that logs each row that it gets, and the function that counts those."""
    log = str(path.with_suffix(".log"))

    def simulator(x):
        for row in np.atleast_2d(x):
            note(log, row[0], os.getpid())
        if (x[..., 1] > fails_above).any():
            raise RuntimeError("no convergence")
        return truth(x)

    return simulator, lambda: len(notes(log))


def test_a_synchronous_campaign_is_its_rehearsal_and_keeps_its_reasons(path):
    def simulator(x):
        return truth(x), slope(x)

    history = pursue(path, simulator, Walk(), inputs=INPUTS, budget=10, batch=4, gradient=True, **HERE)
    rehearsed = rehearse(Walk(), simulator, INPUTS, 10, 4, gradient=True)
    for each in (history, read_history(path)):
        np.testing.assert_array_equal(each.x, rehearsed.x)
        np.testing.assert_array_equal(each.grad, rehearsed.grad)
        np.testing.assert_array_equal(each.scores[4:], each.x[4:, 0])
        assert (each.reasons.tolist(), each.notes) == (["design"] * 4 + ["step"] * 6, {"rows": 10})
    np.testing.assert_array_equal(plain(path, "f"), truth(history.x))

    report = dr.status(path)
    assert "Chosen for: design 4, step 6" in str(report)
    assert report.to_dict()["reasons"][4] == {"row": 4, "reason": "step", "score": history.x[4, 0]}
    assert report.goal.trace[-1] == {"runs": 10, "value": history.f.min(), "interval": None}
    dr.open_zarr(path).to_zarr(copy := path.with_name("copy.zarr"))
    assert read_history(copy).reasons.tolist() == history.reasons.tolist()
    assert xr.open_zarr(path, consolidated=False).sizes["run"] == 10


def test_a_spent_budget_runs_nothing_and_a_larger_one_goes_on_with_any_goal(path):
    simulator, calls = logged(path)
    first = pursue(path, simulator, Walk(), inputs=INPUTS, budget=6, batch=2, **HERE)
    assert len(pursue(path, simulator, Walk(), inputs=INPUTS, budget=3, **HERE)) == calls() == 6
    other = Walk("f")
    assert len(pursue(path, simulator, other, budget=7, **HERE)) == calls() == 7
    assert (other.seen[0].notes, dr.status(path).goal.settings) == ({}, {"output": "f"})
    assert pursue(path, simulator, Walk(), budget=7, **HERE).notes == first.notes


def test_planned_rows_run_first_and_only_as_far_as_the_budget_goes(path):
    simulator, calls = logged(path)
    dr.sample(path, INPUTS, 5)
    assert pursue(path, simulator, Walk(), budget=3, **HERE).done.tolist() == [True] * 3 + [False] * 2
    assert pursue(path, simulator, Walk(first=7), budget=8, **HERE).reasons.tolist()[4:] == [
        "",
        *["design"] * 2,
        "step",
    ]
    assert calls() == 8
    dr.extend(path, 3)
    dr.sample(whole := path.with_name("whole.zarr"), INPUTS, 10)
    np.testing.assert_array_equal(np.delete(plain(path, "x"), 7, axis=0), plain(whole, "x"))
    assert dr.status(path).reasons.words.tolist()[7:] == ["step", "", "", ""]
    dr.extend(path, x=[0.5] * 3, reason="guess")
    assert dr.open_zarr(path).chosen.tolist() == [7, 11]


@slow
@settings(max_examples=15)
@given(
    budgets=st.lists(st.integers(14, 45), min_size=1, max_size=2).map(sorted),
    batch=st.integers(1, 6),
    retries=st.integers(0, 2),
    gradient=st.sampled_from([None, None, "forward", "central"]),
    vectorized=st.booleans(),
    fails_above=st.sampled_from([0.55, 0.8, 1.0]),
)
def test_every_call_counts_against_the_budget(tmp_path_factory, budgets, fails_above, gradient, **options):
    simulator, calls = logged(path := tmp_path_factory.mktemp("goal") / "runs.zarr", fails_above)
    cost = {None: 1, "forward": 4, "central": 7}[gradient]
    for budget in budgets:
        pursue(
            path, simulator, Walk(first=12, seed=1), inputs=INPUTS, budget=budget, gradient=gradient, **options, **HERE
        )
        assert budget - cost < calls() <= budget


def test_calls_that_failures_leave_over_go_to_planned_rows_first(path):
    simulator, calls = logged(path, 0.5)
    dr.sample(path, INPUTS, 16)
    history = pursue(path, simulator, Walk(), budget=18, gradient="forward", **HERE)
    assert len(history) == 16
    assert 4 * history.done.sum() + history.failed.sum() == calls() > 14


def test_a_budget_too_small_for_differences_runs_nothing(path):
    simulator, calls = logged(path)
    with pytest.raises(dr.DistridgeError, match="budget=5 allows no run: one takes 4 calls"):
        pursue(path, simulator, Walk(), inputs=INPUTS, budget=5, gradient="forward", **HERE)
    assert calls() == 0


def test_failed_runs_are_not_repeated_and_the_proposer_sees_them(path):
    (simulator, calls), goal = logged(path, 0.5), Walk(first=8)
    history = pursue(path, simulator, goal, inputs=INPUTS, budget=8, **HERE)
    assert (len(history), calls()) == (8, 8)
    np.testing.assert_array_equal(goal.seen[-1].failed, history.x[:7, 1] > 0.5)


@slow
def test_a_goal_starts_where_most_runs_fail_and_gives_up_where_all_do(path):
    history = pursue(path, logged(path, 0.03)[0], Walk(seed=3), inputs=INPUTS, budget=64, batch=4, **HERE)
    assert history.failed[:10].all()
    assert history.done.any()
    simulator, calls = logged(path := path.with_name("broken.zarr"), -1)
    with pytest.raises(dr.DistridgeError, match=r"(?s)first 10 runs.*no convergence"):
        pursue(path, simulator, Walk(), inputs=INPUTS, budget=16, **HERE)
    with pytest.raises(dr.DistridgeError, match=r"(?s)No run .* has succeeded, in 16 calls.*no convergence"):
        pursue(path, simulator, Walk(), budget=16, **HERE)
    assert calls() == 16
    assert pursue(path, truth, Walk(), budget=16, **HERE).done.sum() == 16


@slow
@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_free_worker_gets_a_new_point_while_a_slow_run_is_pending(path, request, on_cluster):
    log, goal = str(path.with_suffix(".log")), Walk(first=2)

    def simulator(x):
        note(log, os.getpid())
        if x[0] > 0.5 and not os.path.exists(f"{log}.slow"):
            Path(f"{log}.slow").touch()
            wait_until(lambda: len(notes(log)) == 9, 60)
        return truth(x)

    scheduler = request.getfixturevalue("client") if on_cluster else "threads"
    with dask.config.set(num_workers=2):
        history = pursue(path, simulator, goal, inputs=INPUTS, budget=9, scheduler=scheduler, untracked=f"{log}*")
    assert history.done.all()
    assert [seen.pending.sum() for seen in goal.seen[1:]] == [1] * 7
    assert len(set(notes(log))) == 2


@slow
def test_a_child_process_outlives_a_long_proposal(path, monkeypatch):
    monkeypatch.setattr(session, "IDLE_SECONDS", 0.03)
    monkeypatch.setattr(session, "IDLE_LOAD_TIMES", 0)

    class Slow(Walk):
        def propose(self, history, count, left):
            time.sleep(0.2)
            return super().propose(history, count, left)

    pursue(path, logged(path)[0], Slow(), inputs=INPUTS, budget=3, scheduler="synchronous")
    assert len({line.split()[1] for line in notes(path.with_suffix(".log"))}) == 1


def test_quick_runs_are_gathered_and_slow_ones_have_a_point_ready():
    pace = Pace(None, in_turns=False, proposal_seconds=1000.0, usual_proposal=1000.0)
    assert pace.delay(3, run_seconds=5) > 0 == pace.delay(0, run_seconds=5) == pace.delay(3, run_seconds=5000)
    assert [pace.width(8, seconds) for seconds in (5, 5000, 1e4, 1e6)] == [8, 10, 9, 8]
    assert (pace.width(2, 5000), Pace(6, False, 1000.0).width(8, 5000)) == (2, 6)


@slow
def test_a_point_that_is_ready_starts_while_the_proposer_works(path, monkeypatch):
    monkeypatch.setattr(Pace, "width", lambda *_: 4)
    monkeypatch.setattr(Pace, "delay", lambda *_: 0)
    log = str(path.with_suffix(".log"))

    class Long(Walk):
        def propose(self, history, count, left):
            if len(history):
                note(log, "proposing")
                wait_until(lambda: "0.4" in notes(log), 20)
                return Proposal(np.full((1, 3), 0.5), ["guess"])
            return Proposal(np.outer([0.1, 0.2, 0.3, 0.4], np.ones(3)), ["guess"] * 4)

    def simulator(x):
        note(log, x[0])
        wait_until(lambda: x[0] == 0.1 or "proposing" in notes(log), 20)
        return truth(x)

    with dask.config.set(num_workers=2):
        assert pursue(path, simulator, Long(), inputs=INPUTS, budget=5, isolate=False, untracked=log).done.all()


@slow
def test_an_error_in_the_proposer_waits_for_the_runs_in_flight(path):
    log = str(path.with_suffix(".log"))

    class Broken(Walk):
        def propose(self, history, count, left):
            if len(history):
                note(log, "broken")
                raise ZeroDivisionError("no step")
            return Proposal(np.array([[0.1] * 3, [0.9] * 3]), ["guess"] * 2)

    def simulator(x):
        wait_until(lambda: x[0] < 0.5 or notes(log))
        time.sleep(0.5 * (x[0] > 0.5))
        return truth(x)

    with dask.config.set(num_workers=2), pytest.raises(dr.DistridgeError, match=r"'walk' cannot go on.*no step"):
        pursue(path, simulator, Broken(), inputs=INPUTS, budget=9, untracked=log)
    np.testing.assert_array_equal(plain(path, "f"), truth(plain(path, "x")))


def test_a_misnamed_output_stops_at_the_first_result(path):
    simulator, calls = logged(path)
    for _ in range(2):
        with pytest.raises(dr.DistridgeError, match="one of 'f', got 'drag'"):
            pursue(path, simulator, Walk("drag"), inputs=INPUTS, budget=50, **HERE)
        assert dr.status(path).done == calls() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": None}, "give inputs="),
        ({"budget": 0}, "budget must be"),
        ({"batch": 1.5}, "batch must be"),
        ({"gradients": True}, "'gradients' is no option"),
        ({"timeout": -1}, "timeout must be"),
        ({"inputs": ["a", "b"]}, "distribution for every input"),
    ],
)
def test_bad_arguments_leave_no_store(path, options, message):
    with pytest.raises(dr.DistridgeError, match=message):
        pursue(path, truth, Walk(), **{"inputs": INPUTS, "budget": 5} | options)
    assert not path.exists()


def test_a_store_of_arrays_is_a_start_once_its_inputs_are_declared(path):
    x = np.random.default_rng(0).random((4, 3))
    f = truth(x) - [0, 0, 9, 0]
    dr.Samples(x, f, weight=[1, 1, 0, 1]).to_zarr(path)
    with pytest.raises(dr.DistridgeError, match="distribution for every input"):
        pursue(path, truth, Walk(), budget=6, **HERE)
    history = pursue(path, truth, Walk(), inputs=INPUTS, budget=6, **HERE)
    assert (history.done.tolist(), history.reasons[-1]) == ([True, True, False, True, True, True], "step")
    assert dr.open_zarr(path).inputs.joint == dr.Inputs(INPUTS)
    for inputs, message in [
        (INPUTS | {"x2": dr.Uniform(0, 2)}, "declares 'x2'"),
        (dict(reversed(INPUTS.items())), "order"),
    ]:
        with pytest.raises(dr.DistridgeError, match=message):
            pursue(path, truth, Walk(), inputs=inputs, budget=9, **HERE)


def test_a_row_that_lacks_an_input_is_not_run(path):
    simulator, calls = logged(path)
    dr.Samples([[0.1, np.nan, 0.3], [0.1, 0.2, 0.3]], [np.nan] * 2, inputs=INPUTS).to_zarr(path)
    history = pursue(path, simulator, Walk(), budget=2, **HERE)
    assert (history.failed.tolist(), calls(), np.isfinite(history.z).all()) == ([True, False], 1, True)


def test_gradients_are_physical_whatever_the_store_holds(path):
    x, goal = np.random.default_rng(0).random((4, 3)), Walk()
    dr.Samples(x, truth(x), slope(x) / 2, inputs=INPUTS, grad_units="normalized").to_zarr(path)
    history = pursue(path, lambda x: (truth(x), slope(x)), goal, budget=6, gradient=True, **HERE)
    np.testing.assert_allclose(history.grad[:, 0], slope(history.x))
    np.testing.assert_allclose(goal.seen[-1].grad[:, 0], slope(history.x[:5]))


def test_an_output_that_appears_late_reaches_the_proposer(path):
    def simulator(x):
        return {"f": truth(x)} | ({"g": 1.0} if x[0] < 0.3 else {})

    goal = Walk("f", first=6)
    pursue(path, simulator, goal, inputs=INPUTS, budget=6, **HERE)
    assert goal.seen[1].layout.names == ("f",)
    np.testing.assert_array_equal(goal.seen[-1].values("g") == 1, goal.seen[-1].x[:, 0] < 0.3)


def test_a_rerun_keeps_the_reasons_and_hides_the_old_results(path):
    before, goal = pursue(path, truth, Walk(), inputs=INPUTS, budget=6, batch=2, **HERE), Walk()
    after = pursue(path, lambda x: truth(x) + 5, goal, budget=7, on_change="rerun", **HERE)
    np.testing.assert_array_equal(after.f[:, 0], truth(after.x) + 5)
    assert after.reasons.tolist() == [*before.reasons, "step"]
    assert min(entry["value"] for entry in dr.status(path).goal.trace) > 5
    (old,) = path.glob("campaign/replaced/*Z-*")
    assert read_history(old).reasons.tolist() == before.reasons.tolist()
    assert dr.status(old).goal.trace[-1]["value"] == before.f.min()
    dr.evaluate(path, truth, on_change="rerun", **HERE)
    assert (dr.status(path).goal.trace, read_history(path).notes) == ([], {})


def test_a_rerun_that_is_interrupted_between_runs_resumes(path):
    class Interrupted(Walk):
        def propose(self, history, count, left):
            raise KeyboardInterrupt

    pursue(path, truth, Walk(), inputs=INPUTS, budget=2, **HERE)
    simulator, calls = logged(path)
    with pytest.raises(KeyboardInterrupt):
        pursue(path, simulator, Interrupted(), budget=3, on_change="rerun", **HERE)
    assert pursue(path, simulator, Walk(), budget=3, on_change="rerun", **HERE).done.sum() == calls() == 3


@pytest.mark.parametrize("archive", ["version-1", "runs-version-2"])
def test_a_campaign_of_an_earlier_release_is_a_start(tmp_path, archive):
    shutil.unpack_archive(Path(__file__).parents[1] / "formats" / f"{archive}.zip", tmp_path)
    before = read_history(path := tmp_path / "campaign.zarr")
    output = before.layout.names[-1]
    goal = Walk(output, first=99)
    after = pursue(path, lambda x: {output: 1.0}, goal, budget=len(before) + 1, batch=8, on_change="keep", **HERE)
    assert after.done.all()
    assert after.reasons.tolist() == [""] * len(before) + ["design"]
    np.testing.assert_array_equal(after.f[:-1][before.done], before.f[before.done])


@slow
def test_a_store_cut_off_after_any_write_never_shows_a_chosen_row_as_design(path, monkeypatch):
    dr.sample(path, INPUTS, 2)
    dr.evaluate(path, truth, **HERE)
    write, lock, copies = Objects._write_file, threading.Lock(), []

    def copying(self, key, parts, durable):
        with lock:
            write(self, key, parts, durable)
            if not key.startswith("campaign/"):
                ignored = shutil.ignore_patterns("drivers", "partial")
                copies.append(shutil.copytree(path, path.with_name(f"{len(copies)}.zarr"), ignore=ignored))

    with monkeypatch.context() as patch:
        patch.setattr(Objects, "_write_file", copying)
        whole = pursue(path, truth, Walk(first=2), budget=4, **HERE)
    assert len(copies) > 20
    for copy in copies:
        runs = dr.open_zarr(copy)
        assert runs.chosen.tolist() == list(range(2, len(runs)))
        np.testing.assert_array_equal(pursue(copy, truth, Walk(first=2), budget=4, **HERE).scores, whole.scores)
