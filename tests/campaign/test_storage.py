"""The store under faults: a stop between any two writes, damage, a full disk, an outage, a second writer."""

import contextlib
import itertools
import json
import pickle
import shutil
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from campaign.support import INPUTS, note, notes, plain, planned, slope, truth, wait_until
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given
from hypothesis import strategies as st

import distridge as dr
from distridge.campaign import dispatch
from distridge.data import journal, lease, run_store
from distridge.data.campaign_store import writing
from distridge.data.location import Location
from distridge.data.objects import Objects


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(run_store, "CHUNK_BYTES", 8 * 3 * 4)
    monkeypatch.setattr(run_store, "GROWING_CHUNK_ROWS", 4)


def both(x):
    return np.stack([truth(x), x[..., 0]], axis=-1)


def result(x, rows):
    rows = np.array(rows)
    grad = np.stack([slope(x[rows])] * 2, axis=1)
    return journal.Record("result", rows, np.ones(len(rows)), ("a", "b"), both(x[rows]), grad)


def save(path, record, epoch="first"):
    """As a worker does."""
    key = journal.write_records(Objects("", str(path)), journal.task_folder(epoch, uuid.uuid4().hex), [record])
    return path / key


def compact(path):
    with writing(Location.of(path)):
        pass


@given(st.data())
def test_no_part_or_corruption_of_an_object_reads_as_a_record(data):
    record = result(np.random.default_rng(0).random((5, 3)), [1, 4])
    content = b"".join(journal.encode([record]))
    np.testing.assert_array_equal(journal.decode(content)[0].grad, record.grad)
    place, bit = data.draw(st.integers(0, len(content) - 1)), data.draw(st.integers(0, 7))
    assert journal.decode(content[:place]) == []
    assert journal.decode(content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]) == []


class Killed(BaseException):
    pass


def survives(allowed, change, path):
    """Whether `change(path)` ends before its driver is killed, after this many writes."""
    writes, check_guard = itertools.count(), Objects._check_guard

    def dying(objects):
        if objects.guard and next(writes) >= allowed:
            raise Killed
        check_guard(objects)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(Objects, "_check_guard", dying)
        change(path)
        return True
    return False


@pytest.mark.parametrize("change", ["first compaction", "later compaction", "extension"])
def test_a_kill_between_any_two_writes_loses_nothing(tmp_path, small_chunks, change):
    original, x = planned(tmp_path, 7)
    compact(original)
    save(original, result(x, [0, 5]))
    if change != "first compaction":
        compact(original)
    save(original, result(x, [1, 6]))
    if change == "extension":
        compact(original)
    done = [0, 1, 5, 6]

    def assert_intact(path):
        runs = dr.open_zarr(path)
        assert (runs.outputs, dr.status(path).done) == (("a", "b"), 4)
        assert np.flatnonzero(np.isfinite(runs.f[:, 0])).tolist() == done
        np.testing.assert_array_equal(runs.f[done], both(x[done]))
        np.testing.assert_array_equal(runs.grad[done, 1], slope(x[done]))
        assert np.isfinite(runs.x[:]).all()

    for allowed in itertools.count():
        path = shutil.copytree(original, tmp_path / f"{allowed}.zarr")
        if survives(allowed, (lambda path: dr.extend(path, 3)) if change == "extension" else compact, path):
            break
        assert_intact(path)
        compact(path)
        assert_intact(path)
        np.testing.assert_array_equal(plain(path, "f")[done], both(x[done]))
        assert len(plain(path, "f")) == len(plain(path, "x"))
    assert allowed > 6


def test_an_open_store_keeps_its_rows_while_the_campaign_moves_on(tmp_path, small_chunks):
    path, x = planned(tmp_path, 10)
    compact(path)
    views = []
    for rows in ([0, 9], [1, 2], [8]):
        save(path, result(x, rows))
        views.append(pickle.loads(pickle.dumps(dr.open_zarr(path))))
        dr.extend(path, 3)
    for view, rows in zip(views, ([0, 9], [0, 1, 2, 9], [0, 1, 2, 8, 9]), strict=True):
        assert np.flatnonzero(np.isfinite(view.f[:, 0])).tolist() == rows
        np.testing.assert_array_equal(view.grad[:][rows, 0], slope(x[rows]))
        np.testing.assert_array_equal(view.f[9], both(x[9]))


def test_fit_and_status_work_on_a_running_campaign(tmp_path, monkeypatch, small_chunks):
    monkeypatch.setattr(dispatch, "COMPACT_SECONDS", 0)
    monkeypatch.setattr(dispatch, "COMPACT_TIME_SHARE", 1e9)
    path, x = planned(tmp_path, 120)
    gate, last = tmp_path / "gate", x[-1, 0]

    def simulator(x):
        wait_until(lambda: x[0] != last or gate.exists())
        return x.sum() ** 2, np.full(3, 2 * x.sum())

    with ThreadPoolExecutor() as pool:
        running = pool.submit(dr.evaluate, path, simulator, gradient=True, isolate=False)
        try:
            seen = 0
            while seen < 119 and not running.done():
                runs = dr.open_zarr(path)
                finite = np.isfinite(runs.f[:])
                assert finite.sum() >= seen
                seen = finite.sum()
                np.testing.assert_array_equal(runs.f[:][finite], x[finite].sum(axis=1) ** 2)
            assert dr.status(path).pending == 1
            model = dr.fit(path, dim=1, degree=2)
            np.testing.assert_allclose(model.predict(x), x.sum(axis=1) ** 2, rtol=1e-5)
            for second_writer in (
                lambda: dr.evaluate(path, truth),
                lambda: dr.extend(path, 5),
                lambda: dr.sample(path, INPUTS, 5, overwrite=True),
                lambda: dr.Samples(x, x[:, 0]).to_zarr(path, overwrite=True),
            ):
                with pytest.raises(dr.DistridgeError, match="A campaign is running"):
                    second_writer()
        finally:
            gate.touch()
        assert running.result().done == 120


def test_a_silent_driver_is_replaced_and_can_then_write_nothing(tmp_path, monkeypatch):
    path, x = planned(tmp_path, 4)
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(lease, "BEAT_SECONDS", 1000)
    with writing(Location.of(path)) as asleep:
        save(path, result(x, [0]))
        asleep.ledger.refresh()
        save(path, result(x, [1]))
        compact(path)
        with pytest.raises(dr.DistridgeError, match="taken over"):
            asleep._absorb()
    np.testing.assert_array_equal(plain(path, "f")[:2], both(x[:2]))


def test_the_claim_of_a_dead_process_is_not_waited_for(tmp_path, monkeypatch):
    path, _ = planned(tmp_path, 4)
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 1e6)
    dying = f"import os, distridge; distridge.evaluate({str(path)!r}, lambda x: os._exit(0), isolate=False)"
    subprocess.run([sys.executable, "-c", dying], check=True)
    assert list(path.glob(f"{lease.FOLDER}/*"))
    assert dr.evaluate(path, truth, isolate=False).done == 4


@pytest.mark.parametrize("elsewhere", [{"processes": "a container"}, {"started": 0}], ids=["container", "0.2.0"])
def test_a_live_driver_with_this_host_name_and_other_processes_is_not_displaced(tmp_path, elsewhere):
    path, _ = planned(tmp_path, 4)
    with subprocess.Popen(["true"]) as unknown_here:
        pass
    with writing(Location.of(path)):
        (claim,) = (file for file in path.glob(f"{lease.FOLDER}/*") if not file.suffix)
        claim.write_text(json.dumps({"host": socket.gethostname(), "pid": unknown_here.pid} | elsewhere))
        with pytest.raises(dr.DistridgeError, match="A campaign is running"):
            dr.extend(path, 1)


def test_what_an_earlier_simulator_saves_late_is_ignored(tmp_path):
    path, x = planned(tmp_path, 4)
    dr.evaluate(path, lambda x: both(x) if x[0] > 0.5 else None, outputs=["a", "b"], isolate=False)
    save(path, result(x, [0, 1, 2, 3]), epoch="earlier")
    assert dr.status(path).done == 2


def test_damaged_results_are_run_again_and_no_others(tmp_path, small_chunks, caplog):
    path, x = planned(tmp_path, 16)
    log = tmp_path / "log"

    def simulator(x):
        note(log, x[0])
        return truth(x), slope(x)

    dr.evaluate(path, simulator, gradient=True, isolate=False)
    (path / "f/c/0").write_bytes((path / "f/c/0").read_bytes()[:20])
    (path / "grad/c.2.0").unlink()
    with pytest.raises(dr.DistridgeError, match="Rows 0:4 of f"):
        dr.open_zarr(path).f[:]
    assert dr.status(path).pending == 8
    assert dr.evaluate(path, simulator, gradient=True, isolate=False).done == 16
    assert "rows 8:12" in caplog.text
    assert sorted(notes(log)[16:]) == sorted(map(str, x[[0, 1, 2, 3, 8, 9, 10, 11], 0]))
    np.testing.assert_array_equal(plain(path, "grad"), slope(x))


def test_a_torn_journal_object_costs_only_its_own_row(tmp_path):
    path, x = planned(tmp_path, 3)
    compact(path)
    files = [save(path, result(x, [row])) for row in range(3)]
    files[1].write_bytes(files[1].read_bytes()[:-9])
    compact(path)
    assert np.isfinite(plain(path, "f")[:, 0]).tolist() == [True, False, True]


FULL_DISK = """
import resource, sys
import distridge as dr

def simulator(x):
    print(x[0], flush=True)
    if x[0] == float(sys.argv[2]):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]), resource.RLIM_INFINITY))
    return x.sum()

try:
    dr.evaluate(sys.argv[1], simulator, isolate=False, scheduler="synchronous")
except dr.DistridgeError as error:
    sys.exit(str(error))
"""


@pytest.mark.parametrize(("room", "saved"), [(40, 5), (6000, 12)], ids=["journal", "arrays"])
def test_a_full_disk_loses_nothing_that_was_saved(tmp_path, room, saved):
    path, x = planned(tmp_path, 12)

    def run(trigger):
        return subprocess.run(
            [sys.executable, "-c", FULL_DISK, path, trigger, str(room)], capture_output=True, text=True
        )

    stopped = run(str(x[5, 0]))
    assert "could not be written" in stopped.stderr
    assert "Traceback" not in stopped.stderr
    assert dr.status(path).done == saved
    assert len(run("-1").stdout.split()) == 12 - saved
    np.testing.assert_array_equal(plain(path, "f"), x.sum(axis=1))


def test_a_compaction_that_fails_midway_does_not_end_the_runs(tmp_path, monkeypatch, small_chunks, caplog):
    monkeypatch.setattr(dispatch, "COMPACT_SECONDS", 0)
    monkeypatch.setattr(dispatch, "COMPACT_TIME_SHARE", 1e9)
    path, x = planned(tmp_path, 24)
    write, refused, last = Objects._write_file, threading.Event(), x[-1, 0]

    def unreliable(self, key, *args):
        if key == "f/c.1.0" and not refused.is_set():
            refused.set()
            raise OSError("No space left on device")
        write(self, key, *args)

    def simulator(x):
        # Not caplog: the fingerprint covers all that a simulator can reach, and from there that is every test.
        wait_until(lambda: x[0] != last or refused.is_set())
        return both(x)

    monkeypatch.setattr(Objects, "_write_file", unreliable)
    assert dr.evaluate(path, simulator, isolate=False).done == 24
    assert "The runs go on" in caplog.text
    np.testing.assert_array_equal(plain(path, "f"), both(x))


def test_an_outage_of_an_object_store_is_ridden_out(tmp_path, monkeypatch):
    url, log, down = f"memory://{uuid.uuid4().hex}/runs.zarr", tmp_path / "log", threading.Event()
    dr.sample(url, INPUTS, 10)
    write, refused = MemoryFileSystem.pipe_file, itertools.count(1)

    def unreliable(self, path, *args, **options):
        if "journal" in path and len(notes(log)) >= 4 and not down.is_set():
            if next(refused) == 3:
                down.set()
            raise ConnectionError("the server is restarting")
        return write(self, path, *args, **options)

    def simulator(x):
        note(log, x[0])
        return both(x)

    monkeypatch.setattr(MemoryFileSystem, "pipe_file", unreliable)
    assert dr.evaluate(url, simulator, isolate=False).done == 10
    assert down.is_set()
    assert len(notes(log)) == 10
    dr.extend(url, 2)
    runs = dr.open_zarr(url)
    np.testing.assert_array_equal(runs.f[:10], both(runs.x[:10]))
    assert dr.status(url).pending == 2
