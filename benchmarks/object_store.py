"""A fit on S3, with rows kept in the workers' memory between passes and without. Needs `minio` on PATH.

The server is on loopback. A real one is farther away, which makes reading again cost more.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import dask
import psutil
import s3fs

import distridge as dr
from benchmarks.harness import Figure, best_time, duration, main
from benchmarks.problems import PLAIN, ridge

STORE = "s3://benchmark/runs.zarr"
KEY = "dummy-key"


@contextmanager
def _minio(scratch):
    """The server's process. This process and its children are pointed at it."""
    if not shutil.which("minio"):
        sys.exit("minio is not on PATH. .ci/install-deploy installs it.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    os.environ |= dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], f"http://{address}")
    os.environ |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], KEY)
    os.environ |= dict.fromkeys(["MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"], KEY)
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    os.environ.pop("AWS_SESSION_TOKEN", None)
    command = ["minio", "server", scratch / "data", "--address", address, "--certs-dir", scratch / "certificates"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not server.net_connections():
                time.sleep(0.1)
            s3fs.S3FileSystem().mkdir("benchmark")
            yield server
        finally:
            server.kill()


def kept_rows(scratch, quick):
    rows, repeats = (200_000, 1) if quick else (4_000_000, 3)
    with _minio(scratch) as server:
        ridge(rows, 10, 2, lazy=True, gradients=False).to_zarr(STORE)
        with dr.local_cluster(2, memory_limit="2GB"):

            def measure(cache):
                models, before = [], server.io_counters().read_chars
                with dask.config.set({"distridge.cache": cache}):
                    seconds = best_time(lambda: models.append(dr.fit(STORE, dim=2, degree=3, **PLAIN)), repeats)
                return seconds, (server.io_counters().read_chars - before) / repeats, models[0].report.passes

            # The first fit pays for the workers' imports.
            dr.fit(STORE, dim=1, degree=1, **PLAIN)
            (kept, kept_bytes, passes), (streamed, streamed_bytes, _) = measure(None), measure(0)
    work = f"Fit of {rows:,} × 10 on S3 in {passes} passes, streamed / kept in memory"
    yield Figure(work, f"{duration(streamed)} / {duration(kept)}", streamed / kept, at_least=1.1)
    detail = f"{kept_bytes / 1e6:.0f} MB; streamed, {streamed_bytes / 1e6:.0f} MB"
    yield Figure("Times that the server read the store, with rows kept", detail, kept_bytes / (88 * rows), at_most=1.1)


if __name__ == "__main__":
    main(kept_rows)
