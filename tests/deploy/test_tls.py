import json

import numpy as np
import pytest
from deploy.rig import DASK, DEPLOY, DISTRIDGE, many_rows, need, until

import distridge as dr

pytestmark = pytest.mark.deploy


def options(folder):
    return ["--tls-ca-file", "tls/ca.pem", "--tls-cert", f"{folder}/cert.pem", "--tls-key", f"{folder}/key.pem"]


def test_a_fit_over_tls_and_none_without_the_certificate(host, tmp_path):
    need("openssl")
    for folder in ("tls", "other"):
        host.run(DEPLOY / "tls" / "make-certificates.sh", folder)
    assert (tmp_path / "tls" / "key.pem").stat().st_mode & 0o077 == 0
    x, f = many_rows()
    dr.Samples(x, f).to_zarr(tmp_path / "runs.zarr")
    shared = ["--scheduler-file", "scheduler.json", *options("tls")]
    listen = ["--host", "tls://127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    scheduler = host.start(*DASK, "scheduler", *shared, *listen)
    worker = host.start(*DASK, "worker", *shared, *listen)
    until(lambda: "Registered to" in worker.printed(), worker, scheduler)
    address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
    assert address.startswith("tls://")

    fit = [*DISTRIDGE, "fit", "runs.zarr", "--dim", 2, "--degree", 3]
    host.run(*fit, *shared, "-o", "model.zarr")
    expected = dr.fit(tmp_path / "runs.zarr", dim=2, degree=3).predict(x[:1000])
    np.testing.assert_allclose(dr.load(tmp_path / "model.zarr").predict(x[:1000]), expected, atol=1e-9)
    table = f'[cluster]\naddress = "{address}"\ntls = {{ ca_file = "ca.pem", cert = "cert.pem", key = "key.pem" }}'
    (tmp_path / "tls" / "cluster.toml").write_text(table)
    host.run(*fit, "--cluster", "tls/cluster.toml")

    for refused in ([address], [address, *options("other")], [address.replace("tls", "tcp")]):
        message = host.run(*fit, "--scheduler", *refused, code=1, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="2s")
        assert "No Dask scheduler could be reached" in message
        assert "Traceback" not in message
