"""A goal's real driver and workers, ended by signals."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from campaign.support import INPUTS, driver, is_alive, note, notes, plain, truth, wait_until
from goals import Walk, pursue

import distridge as dr
from distridge.adaptive.reading import read_history

pytestmark = pytest.mark.slow

SCRIPT = f"""
import contextlib, os, sys, time
sys.path.append({os.path.dirname(os.path.dirname(__file__))!r})
import distridge as dr
from distridge.campaign import dispatch
from goals import Walk, pursue

def simulator(x):
    with open("log", "a") as log:
        log.write(f"{{x[0]}} {{os.getpid()}}\\n")
    if os.stat("log").st_size > int(os.environ["LOG_BYTES"]):
        time.sleep(600)
    return x.sum()

if __name__ == "__main__":
    dispatch.COMPACT_SECONDS, dispatch.COMPACT_TIME_SHARE = 0.05, 1
    with dr.local_cluster(2) if sys.argv[1] == "local" else contextlib.nullcontext():
        pursue("runs.zarr", simulator, Walk(), inputs={{"a": dr.Uniform(0, 1), "b": dr.Uniform(0, 1)}}, budget=30)
"""


@pytest.mark.parametrize(("cluster", "number"), [("threads", "SIGKILL"), ("threads", "SIGINT"), ("local", "SIGKILL")])
def test_a_killed_goal_loses_no_run_and_resumes(tmp_path, monkeypatch, cluster, number):
    path, log = tmp_path / "runs.zarr", tmp_path / "log"
    # From about the 16th call on they hang, so the driver cannot end before its kill.
    monkeypatch.setenv("LOG_BYTES", "400")
    with driver(tmp_path, SCRIPT, cluster) as process:
        wait_until(lambda: len(notes(log)) >= 10)
        os.killpg(process.pid, signal.Signals[number])
        assert process.wait(120)
    wait_until(lambda: not any(is_alive(line.split()[1]) for line in notes(log)))
    before, started = read_history(path), len(notes(log))
    assert before.done.sum() >= started - 2

    monkeypatch.setenv("LOG_BYTES", "1000000")
    with driver(tmp_path, SCRIPT, "threads") as process:
        assert process.wait(120) == 0, (tmp_path / "stderr").read_text()
    after, calls = read_history(path), Counter(float(line.split()[0]) for line in notes(log))
    assert len(after) == after.done.sum() == len(calls) == 30
    assert {calls[a] for a in before.x[before.done, 0]} == {1}
    np.testing.assert_array_equal(after.x[: len(before)], before.x)
    np.testing.assert_array_equal(plain(path, "f"), after.x.sum(axis=1))
    np.testing.assert_array_equal(after.scores == after.x[:, 0], after.reasons == "step")


def test_the_run_of_a_killed_worker_goes_to_another(tmp_path, client):
    path, log = tmp_path / "runs.zarr", str(tmp_path / "log")

    def simulator(x):
        note(log, os.getppid())
        wait_until(lambda: os.path.exists(f"{log}.go"))
        return truth(x)

    options = {"inputs": INPUTS, "budget": 8, "scheduler": client, "untracked": f"{log}*"}
    with ThreadPoolExecutor(1) as pool:
        pursuit = pool.submit(pursue, path, simulator, Walk(), **options)
        try:
            wait_until(lambda: notes(log))
            os.kill(int(notes(log)[0]), signal.SIGKILL)
        finally:
            note(f"{log}.go")
        history = pursuit.result(120)
    np.testing.assert_array_equal(history.f[:, 0], truth(history.x))
    assert dr.status(path).done == 8
