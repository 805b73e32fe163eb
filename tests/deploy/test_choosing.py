"""Choosing a cluster, as far as that needs nothing installed. These tests belong to the everyday suite."""

import json
import os
import sys

import dask
import numpy as np
import pytest
from click.testing import CliRunner

import distridge as dr
from distridge.cli import main
from distridge.engine.batch import walltime_seconds
from distridge.engine.clusters import connect


@pytest.fixture
def store(tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 3))
    dr.Samples(x, x[:, 0] ** 2).to_zarr(tmp_path / "runs.zarr")
    return str(tmp_path / "runs.zarr")


def fit(store, *options):
    return CliRunner().invoke(main, ["fit", store, "--dim", "1", "--degree", "2", *map(str, options)])


def test_each_way_to_name_a_running_cluster_sends_it_the_work(client, store, tmp_path):
    address = client.scheduler.address
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": address}))
    (tmp_path / "study.toml").write_text('[cluster]\nscheduler_file = "scheduler.json"')
    ways = {"scheduler": address, "scheduler-file": tmp_path / "scheduler.json", "cluster": tmp_path / "study.toml"}
    for option, value in ways.items():
        before = client.cluster.scheduler.n_tasks
        result = fit(store, f"--{option}", value)
        assert result.exit_code == 0, result.output
        assert client.cluster.scheduler.n_tasks > before
    assert len(client.nthreads()) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workers", 2, "--mpi"], "only one of"),
        (["--interface", "lo"], "goes with --mpi"),
        (["--workers", 2, "--tls-key", "k"], "TLS options go with"),
        (["--scheduler-file", "absent.json", "--tls-key", "k"], "three files"),
        (["--scheduler-file", "absent.json", "--tls-key", "k", "--tls-cert", "c", "--tls-ca-file", "a"], "not load"),
        (["--scheduler-file", "absent.json"], "did not appear"),
        (["--scheduler", ""], "either its address"),
    ],
)
def test_wrong_options(store, options, message):
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        result = fit(store, *options)
    assert result.exit_code
    assert message in result.output


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kind": "sge"}, "kind in"),
        ({"worker": 2}, "Did you mean 'workers'"),
        ({"workers": 0}, "at least 1"),
        ({"workers": "2"}, "cannot be the str"),
        ({"memory": "16"}, "have a unit"),
        ({"cores": 2}, "of kind 'local' has an unknown key"),
    ],
)
def test_wrong_tables(table, message):
    with pytest.raises(dr.DistridgeError, match=message), connect(table):
        pass


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("dask_jobqueue", "jobqueue", lambda: connect({"kind": "pbs"}).__enter__()),
        ("dask_mpi", "mpi", lambda: connect({"kind": "mpi"}).__enter__()),
        ("s3fs", "s3", lambda: dr.open_zarr("s3://bucket/runs.zarr")),
        ("s3fs", "s3", lambda: dr.sample("s3://bucket/runs.zarr", {"a": dr.Uniform(0, 1)}, 4)),
    ],
)
def test_a_missing_extra_gives_its_install_command(module, extra, use, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(dr.DistridgeError, match=rf'pip install "\.\[{extra}\]"'):
        use()


@pytest.mark.parametrize("secret", ["hush", "hush/hush+1"])
def test_keys_in_an_s3_address_are_refused_and_not_repeated(secret, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(dr.DistridgeError, match=r"s3://bucket/runs\.zarr holds keys") as caught:
        dr.open_zarr(f"s3://name:{secret}@bucket/runs.zarr")
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "walltime", "seconds"),
    [
        ("slurm", "90", 5400),
        ("slurm", "01:30", 90),
        ("slurm", "1-02", 93600),
        ("slurm", "1-00:30", 88200),
        ("pbs", "90", 90),
        ("pbs", "100:00:01", 360001),
        ("lsf", "01:30", 5400),
    ],
)
def test_walltimes_are_read_as_each_system_reads_them(kind, walltime, seconds):
    assert walltime_seconds(kind, walltime) == seconds


def test_a_worker_of_another_version_is_refused_before_any_task(client, store):
    def set_version(version):
        import distridge

        distridge.__version__ = version

    before = client.cluster.scheduler.n_tasks
    client.run(set_version, "0.0.7", workers=list(client.nthreads())[:1])
    try:
        with pytest.raises(dr.DistridgeError, match=r"1 of 2 workers .* has distridge 0\.0\.7"):
            dr.fit(store, scheduler=client)
    finally:
        client.run(set_version, dr.__version__)
    assert client.cluster.scheduler.n_tasks == before


def test_keys_that_a_failing_simulator_prints_are_not_stored(tmp_path, monkeypatch):
    def careless(x):
        print(os.environ["AWS_SECRET_ACCESS_KEY"])
        raise RuntimeError(os.environ["AWS_SECRET_ACCESS_KEY"])

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush/hush")
    dr.sample(tmp_path / "runs.zarr", {"a": dr.Uniform(0, 1)}, 1)
    (failure,) = dr.evaluate(tmp_path / "runs.zarr", careless).failures
    assert "<AWS_SECRET_ACCESS_KEY>" in failure.log
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
