import json
import re
import sys
import time

import numpy as np
import pytest
import zarr
from deploy.rig import (
    ACCESS_KEY,
    DISTRIDGE,
    SECRET_KEY,
    Minio,
    calls,
    many_rows,
    need,
    signal_inside,
    until,
    write_study,
)

import distridge as dr

pytestmark = pytest.mark.deploy

STORE = "s3://study/runs.zarr"
# Longer than the S3 client's own retries, which are cut down here to save time.
OUTAGE_SECONDS = 12
HELD_FIT = """
import pathlib, time, dask, distridge as dr
from distridge.data.stored_array import StoredArray

read = StoredArray.read

def held(array, start, stop):
    if start:
        pathlib.Path("reading").touch()
        while not pathlib.Path("go").exists():
            time.sleep(0.1)
    return read(array, start, stop)

StoredArray.read = held
dr.fit("s3://study/runs.zarr", dim=2, degree=3).save("model.zarr")
"""


@pytest.fixture
def minio(host):
    host.environment["AWS_MAX_ATTEMPTS"] = "1"
    return Minio(host)


def assert_no_keys(folder):
    """Covers all that was printed, and MinIO's objects, which it keeps as they are."""
    for path in folder.rglob("*"):
        if path.is_file() and ".minio.sys" not in path.parts and "__pycache__" not in path.parts:
            assert SECRET_KEY.encode() not in path.read_bytes(), path
            assert ACCESS_KEY.encode() not in path.read_bytes(), path


def test_a_campaign_is_killed_resumed_through_a_restart_and_fitted(host, minio, tmp_path):
    write_study(tmp_path, 200, store=STORE)
    (tmp_path / "slow").touch()
    run = host.start(*DISTRIDGE, "run", "study.toml")
    until(lambda: len(calls(tmp_path)) >= 8, run)
    signal_inside(run, 9)
    run.wait()
    saved, started = json.loads(host.run(*DISTRIDGE, "status", STORE, "--json"))["done"], len(calls(tmp_path))
    assert 0 < saved < 200

    run = host.start(*DISTRIDGE, "run", "study.toml", "--workers", 2, "--json")
    until(lambda: len(calls(tmp_path)) >= started + 4, run)
    minio.kill()
    time.sleep(OUTAGE_SECONDS)
    minio.start()
    (tmp_path / "slow").unlink()
    assert json.loads(run.output())["done"] == 200
    assert "Unclosed" not in run.printed()
    assert len(calls(tmp_path)) - started == 200 - saved

    host.run(*DISTRIDGE, "fit", STORE, "--dim", 1, "--degree", 2, "--workers", 2, "-o", "s3://study/model.zarr")
    host.run(*DISTRIDGE, "report", STORE, "--model", "s3://study/model.zarr", "-o", "report.html")
    prediction = host.python("print(dr.load('s3://study/model.zarr').predict(np.array([[0.5, 0.5, 0.1]]))[0])")
    assert float(prediction) == pytest.approx(2.25)
    assert_no_keys(tmp_path)


def test_a_fit_rides_out_a_restart(host, minio, tmp_path):
    x, f = many_rows()
    dr.Samples(x, f).to_zarr(tmp_path / "runs.zarr")
    host.python(f"dr.open_zarr('runs.zarr').to_zarr({STORE!r})")
    fit = host.start(sys.executable, "-c", HELD_FIT)
    until((tmp_path / "reading").exists, fit)
    minio.kill()
    (tmp_path / "go").touch()
    time.sleep(OUTAGE_SECONDS)
    minio.start()
    fit.output()
    expected = dr.fit(tmp_path / "runs.zarr", dim=2, degree=3).predict(x[:1000])
    np.testing.assert_allclose(dr.load(tmp_path / "model.zarr").predict(x[:1000]), expected, atol=1e-7)


def test_keys_in_storage_options_reach_the_workers_and_nothing_else(host, minio, tmp_path):
    script = f"""
import logging, os, s3fs, traceback
logging.basicConfig(level=logging.INFO)
options = dict(key=os.environ.pop("AWS_ACCESS_KEY_ID"), secret=os.environ.pop("AWS_SECRET_ACCESS_KEY"))
with dr.local_cluster(1, silence_logs=logging.INFO):
    dr.sample({STORE!r}, dict(a=dr.Uniform(0, 1), b=dr.Uniform(0, 1)), 50, storage_options=options)
    print(dr.evaluate({STORE!r}, lambda x: x[0] + x[1], storage_options=options))
    runs = dr.open_zarr({STORE!r}, storage_options=options)
    model = dr.fit(runs, dim=1, degree=1)
    model.save("s3://study/model.zarr", storage_options=options)
    print(runs, runs.x, dr.load("s3://study/model.zarr", storage_options=options))
    s3fs.S3FileSystem(**options).pipe("study/runs.zarr/x/c/0/0", b"damaged")
    wrong = dict(options, secret=options["secret"] + "!")
    def fit():
        dr.fit(runs, dim=1, degree=1)
    def open_wrongly():
        dr.open_zarr({STORE!r}, storage_options=wrong)
    def fit_removed():
        s3fs.S3FileSystem(**options).rm("study/runs.zarr/zarr.json")
        fit()
    for failing in (fit, open_wrongly, fit_removed):
        try:
            failing()
        except dr.DistridgeError as error:
            print(error)
            traceback.print_exc()
"""
    printed = host.python(script)
    assert "Rows 0:50 of x in" in printed
    assert "PermissionError" in printed
    assert "1 of 1 workers cannot take part" in printed
    assert_no_keys(tmp_path)


def test_mistakes_are_named(host, minio):
    host.python(f"dr.Samples(np.eye(30), np.ones(30)).to_zarr({STORE!r})")
    assert "no Zarr group" in host.run(*DISTRIDGE, "fit", "s3://study/other.zarr", code=1)
    keyless = host.run(
        "env", "-u", "AWS_ACCESS_KEY_ID", "-u", "AWS_SECRET_ACCESS_KEY", *DISTRIDGE, "fit", STORE, code=1
    )
    assert "credentials" in keyless
    assert "Traceback" not in keyless
    write_study(host.folder, 5, store="s3://absent/runs.zarr")
    no_bucket = host.run(*DISTRIDGE, "run", "study.toml", code=1)
    assert "bucket" in no_bucket
    assert "Traceback" not in no_bucket


def test_a_failed_replacement_keeps_the_old_store(host, minio):
    script = f"""
import dask.array as da, s3fs
dr.Samples(np.eye(30), np.ones(30)).to_zarr({STORE!r})
def spoil(block, block_id=None):
    if block_id[0] == 3:
        raise dr.DistridgeError("spoilt")
    return block
x = da.ones((400, 3), chunks=(100, 3))
try:
    dr.Samples(x.map_blocks(spoil, meta=np.empty((0, 0))), x[:, 0]).to_zarr({STORE!r}, overwrite=True)
except dr.DistridgeError:
    print(np.asarray(dr.open_zarr({STORE!r}).x).shape, s3fs.S3FileSystem().ls("study", refresh=True))
dr.Samples(x, x[:, 0]).to_zarr({STORE!r}, overwrite=True)
print(np.asarray(dr.open_zarr({STORE!r}).x).shape, s3fs.S3FileSystem().ls("study", refresh=True))
"""
    assert host.python(script).splitlines() == ["(30, 30) ['study/runs.zarr']", "(400, 3) ['study/runs.zarr']"]


@pytest.mark.parametrize(("key", "size"), [("zarr.json", 5), ("new", 5), ("zarr.json", 101 * 2**20)])
def test_a_write_after_a_long_sleep_does_not_undo_a_successor(host, minio, key, size):
    script = f"""
from dataclasses import replace
from distridge.data.location import Location
from distridge.data.objects import Objects
from zarr.storage import StorePath
dr.Samples(np.eye(30), np.ones(30)).to_zarr({STORE!r})
successor = Objects("runs", None, StorePath(Location.of({STORE!r}).store(writable=True)))
def guard():
    if successor.get({key!r}) == b"newer":
        raise dr.DistridgeError("replaced")
    successor.put({key!r}, b"newer")
try:
    replace(successor, guard=guard).put({key!r}, bytes({size}))
except dr.DistridgeError as error:
    print(error, successor.get({key!r})[:5])
"""
    assert host.python(script).strip() == "replaced b'newer'"


def test_names_are_taken_literally(host, minio):
    script = """
import s3fs
def write(name, rows, **more):
    dr.Samples(np.eye(rows), np.ones(rows), **more).to_zarr(f"s3://study/{name}.zarr", overwrite=True)
names = ["run1", "run[1]", "run*", "run?"]
for name in names:
    write(name, 3, grad=np.eye(3))
for name in names[1:]:
    write(name, 4)
for name in names:
    runs = dr.open_zarr(f"s3://study/{name}.zarr")
    print(np.trace(np.asarray(runs.x)), runs.grad is not None)
print(len(s3fs.S3FileSystem().ls("study")))
"""
    assert host.python(script).splitlines() == ["3.0 True", "4.0 False", "4.0 False", "4.0 False", "4"]


@pytest.mark.parametrize(("deletable", "left"), [("elsewhere", 1), ("runs.zarr.partial-*", 2)])
def test_an_overwrite_that_may_not_delete_fails_and_keeps_the_old_store(host, minio, deletable, left):
    grants = {"s3:ListBucket": "", "s3:GetObject": "/*", "s3:PutObject": "/*", "s3:DeleteObject": f"/{deletable}"}
    statements = [
        {"Effect": "Allow", "Principal": "*", "Action": [action], "Resource": [f"arn:aws:s3:::study{keys}"]}
        for action, keys in grants.items()
    ]
    script = f"""
import s3fs
files = s3fs.S3FileSystem()
dr.Samples(np.eye(3), np.ones(3), np.eye(3)).to_zarr({STORE!r})
policy = {json.dumps({"Version": "2012-10-17", "Statement": statements})!r}
files.call_s3("put_bucket_policy", Bucket="study", Policy=policy)
try:
    dr.Samples(2 * np.eye(3), np.ones(3)).to_zarr({STORE!r}, overwrite=True, storage_options=dict(anon=True))
except dr.DistridgeError as error:
    print(error)
runs = dr.open_zarr({STORE!r})
print(np.trace(np.asarray(runs.x)), np.trace(np.asarray(runs.grad)), len(files.ls("study")))
"""
    message, state = host.python(script).splitlines()
    assert f"{STORE} could not be deleted from (PermissionError" in message
    assert state == f"3.0 3.0 {left}"


def test_folder_markers_are_no_contents_and_reads_ask_once(host, minio):
    script = f"""
import logging, s3fs, sys
files = s3fs.S3FileSystem()
for folder in ("runs.zarr/", "runs.zarr/campaign/drivers/"):
    files.call_s3("put_object", Bucket="study", Key=folder)
dr.sample({STORE!r}, dict(a=dr.Uniform(0, 1)), 5)
assert dr.evaluate({STORE!r}, lambda x: x[0], isolate=False).done == 5
runs = dr.open_zarr({STORE!r})
logging.getLogger("s3fs").addHandler(logging.StreamHandler(sys.stdout))
logging.getLogger("s3fs").setLevel(logging.DEBUG)
np.asarray(runs.x)
"""
    # The chunk, and then the store's id, which shows that it was not replaced meanwhile.
    calls = re.findall(r"CALL: (\w+).*'Key': 'runs.zarr/(.+?)'", printed := host.python(script))
    assert calls == [("get_object", "x/c/0/0"), ("get_object", "zarr.json")]
    assert printed.count("CALL:") == 2


def test_the_draft_of_a_killed_overwrite_goes_with_the_next(host, minio):
    script = f"""
import dask.array as da, os
def die_at_the_end(block, block_id):
    return os._exit(9) if block_id[0] == 199 else block
dr.Samples(np.eye(3), np.ones(3)).to_zarr({STORE!r}, overwrite=True)
x = da.ones((2_000_000, 3), chunks=(10_000, 3))
dr.Samples(x.map_blocks(die_at_the_end, meta=np.empty((0, 0))), x[:, 0]).to_zarr({STORE!r}, overwrite=True)
"""
    host.run(sys.executable, "-c", f"import distridge as dr, numpy as np\n{script}", code=9)
    count = "import s3fs; print(len(s3fs.S3FileSystem().ls('study', refresh=True)))"
    rewrite = f"dr.Samples(np.eye(3), np.ones(3)).to_zarr({STORE!r}, overwrite=True)"
    assert host.python(f"{count}\n{rewrite}\n{count}").split() == ["2", "1"]


def test_a_web_server_need_not_list_folders(host, tmp_path):
    need(modules=["aiohttp"])
    x, f = (array[:200] for array in many_rows())
    model = dr.fit(dr.Samples(x, f), dim=1, degree=2)
    model.save(tmp_path / "model.zarr")
    group = zarr.create_group(tmp_path / "theirs.zarr")
    group.create_array("x", data=np.where(np.arange(10) == 4, 0, x), chunks=(100, 1))
    group.create_array("f", data=f)
    script = """
import http.server, threading
class Handler(http.server.SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(403)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{server.server_port}"
print(dr.load(f"{url}/model.zarr").predict(np.ones(10)))
print(dr.fit(f"{url}/theirs.zarr", dim=1, degree=2))
"""
    prediction, summary = host.python(script).split("\n", 1)
    assert float(prediction) == pytest.approx(model.predict(np.ones(10)))
    assert "Columns 4:5 of x are absent" in summary
