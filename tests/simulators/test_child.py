import ctypes
import functools
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from campaign.support import is_alive, note, notes, plain, planned, truth

import distridge as dr


def test_each_kind_of_fault_fails_its_own_row(tmp_path, client):
    path, x = planned(tmp_path, 14)
    firsts, log = x[:, 0].tolist(), tmp_path / "log"

    def hang():
        note(log, os.getpid())
        for own_session in (False, True):
            stubborn = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"], start_new_session=own_session)
            note(log, stubborn.pid)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)

    faults = {
        1: (lambda: 1 / 0, "ZeroDivisionError"),
        2: (lambda: ctypes.string_at(0), "SIGSEGV"),
        4: (lambda: sys.exit(3), "SystemExit: 3"),
        5: (lambda: os._exit(0), "exited with status 0"),
        7: (hang, "Timed out after 3 s"),
        8: (lambda: np.nan, "NaN"),
        9: (lambda: -np.inf, "inf"),
        10: (lambda: None, "None"),
        11: (lambda: "diverged", "real numbers"),
        12: (input, "EOFError"),
    }

    def simulator(x):
        row = firsts.index(x[0])
        print(f"row {row} speaking")
        os.write(2, b"\xff raw bytes\n")
        return faults[row][0]() if row in faults else truth(x)

    workers = set(client.nthreads())
    report = dr.evaluate(path, simulator, timeout=3, retries=0, scheduler=client)
    assert [failure.row for failure in report.failures] == list(faults)
    for failure in report.failures:
        assert faults[failure.row][1] in failure.reason
        assert failure.log.count("speaking") == failure.log.count(f"row {failure.row} speaking") == 1
    good = [row for row in range(14) if row not in faults]
    np.testing.assert_array_equal(plain(path, "f")[good], truth(x[good]))
    assert len(notes(log)) == 3
    assert not any(map(is_alive, notes(log)))
    assert set(client.nthreads()) == workers


def test_threads_are_set_whatever_the_worker_has(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    path, _ = planned(tmp_path, 1)
    dr.evaluate(path, lambda x: int(os.environ["OMP_NUM_THREADS"]), threads=3)
    assert plain(path, "f") == [3]


def test_what_cannot_be_pickled_runs_only_without_a_child(tmp_path):
    path, _ = planned(tmp_path, 2)
    lock = threading.Lock()

    def simulator(x):
        with lock:
            return truth(x)

    with pytest.raises(dr.DistridgeError, match="isolate=False"):
        dr.evaluate(path, simulator)
    assert dr.evaluate(path, simulator, isolate=False).done == 2


def test_a_simulator_that_cannot_be_loaded_fails_no_row(tmp_path):
    class Unloadable:
        def __call__(self, x):
            return 1

        def __reduce__(self):
            return __import__, ("a_package_that_the_worker_lacks",)

    path, _ = planned(tmp_path, 4)
    with pytest.raises(dr.DistridgeError, match=r"(?s)could not be loaded.*a_package_that_the_worker_lacks"):
        dr.evaluate(path, Unloadable())
    assert dr.status(path).pending == 4


MODULES = {
    "changed in memory": "SCALE = 1\ndef solve(x):\n    return SCALE * x[0]",
    "not picklable": "import threading\nLOCK = threading.Lock()\n"
    "def solve(x):\n    with LOCK:\n        return 2 * x[0]",
    "set up on import": "import numpy as np\nnp.set_printoptions(precision=2)\n"
    "def solve(x):\n    return np.get_printoptions()['precision'] * x[0]",
    "with a pool": "import multiprocessing\ndef twice(v):\n    return 2 * v\n"
    "def solve(x):\n    with multiprocessing.Pool(1) as pool:\n        return pool.apply(twice, (x[0],))",
}


@pytest.mark.parametrize("module", MODULES)
def test_a_script_without_a_guard_uses_a_module_beside_it(tmp_path, module):
    path, x = planned(tmp_path, 2)
    (tmp_path / "model.py").write_text(MODULES[module])
    (tmp_path / "script.py").write_text(
        "import distridge as dr, model\nprint('once')\nmodel.SCALE = 2\n"
        f"dr.evaluate({str(path)!r}, model.solve, scheduler='synchronous')"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, cwd="/")
    assert (done.stdout, done.stderr) == ("once\n", "")
    np.testing.assert_array_equal(plain(path, "f"), 2 * x[:, 0])


def test_a_simulator_may_use_cached_functions_of_its_own(tmp_path):
    path, x = planned(tmp_path, 2)

    @functools.cache
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    assert dr.evaluate(path, lambda row: factorial(4) * row[0]).done == 2
    np.testing.assert_array_equal(plain(path, "f"), 24 * x[:, 0])
