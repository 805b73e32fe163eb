"""Real drivers and workers, ended by signals."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from campaign.support import driver, is_alive, note, notes, plain, planned, truth, wait_until

import distridge as dr

DRIVER = """
import contextlib, ctypes, os, subprocess, sys, time
import distridge as dr
from distridge.campaign import dispatch

def simulator(x):
    with open("log", "a") as log:
        log.write(f"{x[0]} {os.getpid()} {os.getppid()}\\n")
    if os.path.exists("hang") and x[0] > 0.9:
        with open("hung", "a") as log:
            log.write(f"{os.getpid()}\\n{subprocess.Popen(['sleep', '600'], start_new_session=True).pid}\\n")
        ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock
    time.sleep(0.02)
    return x @ [1, 2, 3], [1, 2, 3] * x

if __name__ == "__main__":
    dispatch.COMPACT_SECONDS, dispatch.COMPACT_TIME_SHARE = 0.05, 1
    if sys.argv[1] == "threads":
        cluster = contextlib.nullcontext()
    elif sys.argv[1] == "local":
        cluster = dr.local_cluster(2)
    else:
        import distributed
        cluster = distributed.Client(sys.argv[1])
    with cluster:
        dr.evaluate("runs.zarr", simulator, gradient=True)
"""


@contextlib.contextmanager
def empty_cluster():
    with dr.local_cluster(1) as client:
        client.cluster.scale(0)
        wait_until(lambda: not client.nthreads())
        yield client


def calls(folder):
    """The first input, the child and the worker of each run that began."""
    return [line.split() for line in notes(folder / "log")]


def assert_right(path, x):
    np.testing.assert_allclose(plain(path, "f"), x @ [1, 2, 3])
    np.testing.assert_allclose(plain(path, "grad"), x * [1, 2, 3])


@pytest.mark.slow
def test_twenty_kills_repeat_only_the_runs_in_flight(tmp_path):
    path, x = planned(tmp_path, 2000)
    random = np.random.default_rng(0)
    victims = list(random.permutation(["driver", "worker", "both"] * 7)[:20])
    in_flight, moments = 0, []
    while victims:
        with driver(tmp_path, DRIVER, "local") as process:
            victim = "worker"
            while victims and victim == "worker":
                victim, goal = victims.pop(), len(calls(tmp_path)) + random.integers(3, 30)
                wait_until(lambda goal=goal: len(calls(tmp_path)) >= goal)
                time.sleep(random.uniform(0, 0.05))
                wait_until(lambda: is_alive(calls(tmp_path)[-1][2]))
                worker = calls(tmp_path)[-1][2]
                for pid in {"driver": [process.pid], "worker": [worker], "both": [worker, process.pid]}[victim]:
                    os.kill(int(pid), signal.SIGKILL)
                in_flight += 1 if victim == "worker" else 2
                saved = x[np.isfinite(dr.open_zarr(path).f[:]), 0]
                moments.append((set(map(str, saved)), len(calls(tmp_path))))
            if victim == "worker":
                assert process.wait(300) == 0
            wait_until(lambda: not any(is_alive(child) for child in {call[1] for call in calls(tmp_path)}))
    with driver(tmp_path, DRIVER, "threads") as process:
        assert process.wait(300) == 0
    assert_right(path, x)
    begun = [call[0] for call in calls(tmp_path)]
    assert len(x) < len(begun) <= len(x) + in_flight
    for saved, count in moments:
        assert not saved & set(begun[count:])


@pytest.mark.parametrize(
    ("cluster", "number"),
    [
        ("threads", signal.SIGKILL),
        ("threads", signal.SIGINT),
        pytest.param("local", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("local", signal.SIGINT, marks=pytest.mark.slow),
        pytest.param("lasting", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("lasting", signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_no_child_outlives_a_stopped_campaign_and_it_resumes(tmp_path, request, cluster, number):
    path, x = planned(tmp_path, 32)
    (tmp_path / "hang").touch()
    address = request.getfixturevalue("client").scheduler.address if cluster == "lasting" else cluster
    with driver(tmp_path, DRIVER, address) as process:
        wait_until(lambda: len(notes(tmp_path / "hung")) >= 2 and dr.status(path).done)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert process.wait(120) == -number
        wait_until(lambda: not any(map(is_alive, notes(tmp_path / "hung") + [call[1] for call in calls(tmp_path)])))
    report = dr.status(path)
    assert report.failed == 0
    if number == signal.SIGINT:
        assert np.isfinite(plain(path, "f")).sum() == report.done
    (tmp_path / "hang").unlink()
    with driver(tmp_path, DRIVER, "threads") as process:
        assert process.wait(120) == 0
    assert_right(path, x)
    assert len(calls(tmp_path)) <= 32 + 2


@pytest.mark.slow
def test_a_run_whose_workers_keep_dying_has_not_failed(tmp_path):
    path, x = planned(tmp_path, 3)
    log, fatal = tmp_path / "log", x[1, 0]

    def simulator(x):
        note(log, *x)
        # Dask gives a task up after four deaths. Here the fifth comes in the middle of the stencil.
        if x[0] == fatal and sum(line.startswith(f"{fatal} ") for line in notes(log)) in (1, 2, 3, 4, 6):
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        return truth(x)

    # Workers come one after another, as the jobs of a batch system do.
    with ThreadPoolExecutor() as pool, empty_cluster() as client:
        running = pool.submit(dr.evaluate, path, simulator, gradient="forward", retries=0, scheduler=client)
        command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address, "--no-nanny"]
        command += ["--nthreads=1", "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        for _ in range(6):
            with subprocess.Popen([*command, f"--local-directory={tmp_path}"]) as worker:
                try:
                    wait_until(lambda worker=worker: running.done() or worker.poll() is not None)
                finally:
                    worker.kill()
        report = running.result(120)
    assert (report.done, report.failed) == (3, 0)
    assert sorted(Counter(notes(log)).values()) == [1] * 10 + [2, 5]


@pytest.mark.slow
def test_an_adaptive_cluster_grows_from_nothing(tmp_path):
    path, _ = planned(tmp_path, 40)
    log = tmp_path / "log"

    def simulator(x):
        note(log, os.getppid())
        wait_until(lambda: len(set(notes(log))) > 1)
        return 1.0

    with empty_cluster() as client:
        client.cluster.adapt(minimum=0, maximum=2, interval="200ms")
        assert dr.evaluate(path, simulator, retries=0).done == 40


@pytest.mark.slow
def test_the_end_of_the_cluster_is_reported(tmp_path):
    path, _ = planned(tmp_path, 8)
    log = tmp_path / "log"

    def simulator(x):
        note(log, os.getpid())
        time.sleep(600)

    with ThreadPoolExecutor() as pool:
        with dr.local_cluster(1) as client:
            running = pool.submit(dr.evaluate, path, simulator, scheduler=client)
            wait_until(lambda: notes(log))
            child = psutil.Process(int(notes(log)[0]))
        with pytest.raises(dr.DistridgeError, match="cluster has gone"):
            running.result(120)
    wait_until(lambda: not is_alive(child.pid))
    assert dr.status(path).pending == 8
