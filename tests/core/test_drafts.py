"""What a writer that was stopped, or is overtaken, leaves behind."""

import itertools
import signal
import subprocess
import sys
import time
import uuid

import numpy as np
import pytest

import distridge as dr
from distridge.data.creation import creating
from distridge.data.location import Location
from distridge.data.objects import Objects

OLD, NEW = dr.Samples(np.eye(3), np.ones(3), np.eye(3)), dr.Samples(2 * np.eye(4), np.ones(4), weight=np.ones(4))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_leaves_no_draft_for_good(tmp_path, stop):
    (tmp_path / "study.toml").write_text("[inputs]\na = { uniform = [0, 1], count = 20 }\n")
    command = [sys.executable, "-m", "distridge", "sample", "study.toml", "runs[1]", "-n", "20000000"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while process.poll() is None and not list(tmp_path.glob("*.partial-*/x")):
            time.sleep(0.01)
        process.send_signal(stop)
    assert len(list(tmp_path.glob("runs*"))) == (stop == signal.SIGKILL)
    (tmp_path / "runs[1].partial-20250101").mkdir()
    NEW.to_zarr(tmp_path / "runs[1]")
    assert sorted(path.name for path in tmp_path.glob("runs*")) == ["runs[1]", "runs[1].partial-20250101"]


@pytest.mark.parametrize("is_local", [True, False])
def test_a_writer_that_is_overtaken_fails_and_harms_nothing(tmp_path, is_local):
    place = Location.of(tmp_path / "runs" if is_local else f"memory://{uuid.uuid4().hex}/runs")
    OLD.to_zarr(place)
    with pytest.raises(dr.DistridgeError), creating(place, "runs", {}, overwrite=True):
        NEW.to_zarr(place, overwrite=True)
    np.testing.assert_array_equal(dr.open_zarr(place).x[:], NEW.x)


@pytest.mark.filterwarnings("ignore:Object at")
def test_an_overwrite_on_an_object_store_that_is_cut_short_mixes_nothing(monkeypatch):
    class Killed(BaseException):
        pass

    trying = Objects._trying
    for allowed in itertools.count():
        place, steps = f"memory://{uuid.uuid4().hex}/runs", itertools.count()
        OLD.to_zarr(place)

        def dying(objects, verb, action, place=place, steps=steps, allowed=allowed):
            if objects.name == place and verb in ("written", "deleted from") and next(steps) >= allowed:
                raise Killed
            return trying(objects, verb, action)

        with monkeypatch.context() as patch:
            patch.setattr(Objects, "_trying", dying)
            try:
                NEW.to_zarr(place, overwrite=True)
                break
            except Killed:
                pass
        if allowed <= 1:
            assert list(dr.open_zarr(place).arrays) == list(OLD.arrays)
        else:
            with pytest.raises(dr.DistridgeError, match="no array 'x'"):
                dr.open_zarr(place)
        NEW.to_zarr(place, overwrite=True)
        assert list(dr.open_zarr(place).arrays) == list(NEW.arrays)
    assert allowed > 8
