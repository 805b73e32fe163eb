"""What the tests of campaigns and simulators share."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import zarr

import distridge as dr

INPUTS = {"x1": dr.Uniform(0, 1), "x2": dr.Uniform(0, 1), "x3": dr.Uniform(0, 1)}


def truth(x):
    return np.sin(x[..., 0]) + 2 * x[..., 1] * x[..., 2]


def slope(x):
    return np.stack([np.cos(x[..., 0]), 2 * x[..., 2], 2 * x[..., 1]], axis=-1)


def planned(folder, n, inputs=INPUTS, **options):
    """A new store, and its x."""
    path = folder / "runs.zarr"
    dr.sample(path, inputs, n, **options)
    return path, plain(path, "x")


def plain(path, name):
    """An array as any user of Zarr sees it."""
    return zarr.open_group(path, mode="r")[name][:]


def note(log, *values):
    with open(log, "a") as file:
        file.write(" ".join(map(str, values)) + "\n")


def notes(log):
    return Path(log).read_text().splitlines() if os.path.exists(log) else []


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def driver(folder, script, cluster):
    (folder / "driver.py").write_text(script)
    environment = os.environ | {"DASK_NUM_WORKERS": "2", "DASK_TEMPORARY_DIRECTORY": str(folder)}
    with open(folder / "stderr", "a") as stderr:
        process = subprocess.Popen(
            [sys.executable, "driver.py", cluster],
            cwd=folder,
            env=environment,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
