"""PBS and LSF do not run here, so the job scripts that their configurations give are read."""

import shlex
import tomllib
from itertools import pairwise

import pytest
from deploy.rig import DEPLOY, need

import distridge as dr
from distridge.engine.batch import job_queue
from distridge.engine.clusters import KINDS, connect
from distridge.engine.keys import check_keys

pytestmark = pytest.mark.deploy

JOB = {"kind": "slurm", "interface": "lo", "memory": "2GiB"}


@pytest.fixture(autouse=True)
def _jobqueue():
    need(modules=["dask_jobqueue", "cryptography"])


@pytest.mark.parametrize(
    ("kind", "directives"),
    [
        (
            "slurm",
            ["#SBATCH -t 04:00:00", "#SBATCH -p normal", "--ntasks=16", "--cpus-per-task=1\n", "#SBATCH -A wings"],
        ),
        ("pbs", ["#PBS -l walltime=04:00:00", "#PBS -q normal", "ncpus=16:mpiprocs=16:mem=32768MB", "#PBS -A wings"]),
        ("lsf", ["#BSUB -W 04:00", "#BSUB -q normal", "#BSUB -n 16", '#BSUB -P "wings"']),
    ],
)
def test_the_shipped_configurations(kind, directives, tmp_path):
    table = tomllib.loads((DEPLOY / "batch" / f"{kind}.toml").read_text())["cluster"]
    table |= {"interface": "lo", "account": "wings"}
    assert table.pop("kind") == kind
    check_keys(kind, table, KINDS[kind])
    del table["max_jobs"]
    with job_queue(kind, tmp_path, 4, **table) as cluster:
        script = cluster.job_script()
        assert cluster.scheduler_address.startswith("tls://127.0.0.1:")
        assert cluster.scheduler.http_server.address == "127.0.0.1"
    assert all(directive in script for directive in directives), script
    words = shlex.split(script.splitlines()[-1])
    arguments = dict(pairwise(words))
    assert (arguments["--nthreads"], arguments["--resources"]) == ("4", "cores=16")
    latest = sum(int(arguments[name].removesuffix("s")) for name in ("--lifetime", "--lifetime-stagger"))
    assert latest == 4 * 3600 - 300
    assert arguments["--dashboard-address"] == "127.0.0.1:0"
    assert arguments["--tls-key"].startswith(str(tmp_path))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kind": "slurm", "memory": "2GiB"}, "interface must name"),
        ({"kind": "slurm", "interface": "lo"}, "needs the memory"),
        (JOB | {"cores": 2}, "One run needs 4 cores"),
        (JOB | {"min_jobs": 3, "max_jobs": 2}, "max_jobs must be"),
        (JOB | {"walltime": "2 hours"}, "walltime must be"),
        (JOB | {"options": {"processes": 4}}, "cannot hold processes"),
        (JOB | {"options": {"partition": "a"}}, "partition"),
        (JOB | {"kind": "lsf"}, "bsub is not on PATH"),
    ],
)
def test_mistakes_are_named_before_a_job_is_submitted(table, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(dr.DistridgeError, match=message), connect(table, base=tmp_path, run_cores=4):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{"job_cpu": 8}, {"job_extra_directives": ["--cpus-per-task=8"]}])
def test_a_layout_of_the_user_stays(options, tmp_path):
    with job_queue("slurm", tmp_path, 4, interface="lo", memory="2GiB", options=options) as cluster:
        assert "--cpus-per-task=8" in cluster.job_script()
        assert "--ntasks" not in cluster.job_script()


def test_the_reason_of_lsf_is_given(tmp_path, monkeypatch):
    """This bsub stands in for the real one: it reads the job's script from its input."""
    (tmp_path / "bsub").write_text('#!/bin/sh\necho "$(grep -e -q): No such queue. Job not submitted." >&2\nexit 255\n')
    (tmp_path / "bsub").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    with (
        pytest.raises(dr.DistridgeError, match="It said: #BSUB -q absent: No such queue"),
        connect(JOB | {"kind": "lsf", "queue": "absent"}, base=tmp_path),
    ):
        pass
