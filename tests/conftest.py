import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import distridge as dr

settings.register_profile(
    "quick", max_examples=20, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data files."""
    if not os.environ.get("DISTRIDGE_DATA"):
        pytest.skip("DISTRIDGE_DATA does not name the folder of public data")
    return Path(os.environ["DISTRIDGE_DATA"]).resolve()


@pytest.fixture(scope="session")
def naca(public_data):
    table = np.loadtxt(public_data / "NACA0012.txt", delimiter=",", skiprows=1)
    return dr.Samples(
        table[:, 1:19],
        table[:, 19:21],
        table[:, 21:].reshape(-1, 2, 18),
        inputs=dr.Uniform(-0.01, 0.01),
        outputs=["Lift", "Drag"],
    )


@pytest.fixture(scope="session")
def solar(public_data):
    table = np.loadtxt(public_data / "SingleDiodePV-Pmax.txt", delimiter=",", skiprows=1)
    inputs = {
        "ISC": dr.Uniform(0.05989, 0.23958),
        "IS": dr.LogUniform(2.2e-11, 2.2e-7),
        "n": dr.Uniform(1, 2),
        "RS": dr.Uniform(0.16625, 0.665),
        "RP": dr.Uniform(93.75, 375),
    }
    return dr.Samples(table[:, 1:6], table[:, 6], table[:, 7:], None, inputs, "Pmax", "normalized")


@pytest.fixture(scope="module")
def client():
    """A Client on two worker processes, which is not the default one: pass it as `scheduler=`."""
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
