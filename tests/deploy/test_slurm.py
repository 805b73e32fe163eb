import json
import signal

import numpy as np
import pytest
from deploy.rig import DISTRIDGE, calls, need, signal_inside, truth, until, write_study

import distridge as dr

pytestmark = pytest.mark.deploy

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
"""
CLUSTER = """threads = 2
[cluster]
kind = "slurm"
interface = "lo"
cores = 2
memory = "2GiB"
walltime = "00:01:00"
max_jobs = 2
"""


@pytest.fixture
def slurm(host, tmp_path):
    need("slurmctld", "slurmd", "sbatch", "munged", modules=["dask_jobqueue", "cryptography"])
    (tmp_path / "slurm.conf").write_text(CONFIGURATION)
    host.environment["SLURM_CONF"] = str(tmp_path / "slurm.conf")
    host.run("sh", "-ec", "mount -t tmpfs -o mode=755 none /run; mkdir /run/state /run/spool; mungekey -ck /run/key")
    files = ["--socket=/run/munge.socket", "--key-file=/run/key", "--pid-file=/run/munge.pid", "--seed-file=/run/seed"]
    munge = host.start("munged", "--foreground", "--force", *files)
    until(lambda: "munge.socket" in host.run("ls", "/run"), munge)
    daemons = [host.start("slurmctld", "-D"), host.start("slurmd", "-D")]
    until(lambda: "idle\n" in host.run("sh", "-c", "sinfo -ho %T || true"), munge, *daemons)
    return host


def jobs(slurm):
    return dict(line.split() for line in slurm.run("squeue", "-ht", "all", "-o", "%i %T").splitlines())


def is_empty(slurm):
    return not {"PENDING", "RUNNING", "COMPLETING"} & set(jobs(slurm).values())


def test_a_campaign_outlives_its_jobs(slurm, tmp_path):
    folder = tmp_path / "my study"
    folder.mkdir()
    write_study(folder, 400, CLUSTER)
    store, study = folder / "runs.zarr", folder / "study.toml"
    (tmp_path / "slow").touch()
    slurm.run(*DISTRIDGE, "sample", study)
    run = slurm.start(*DISTRIDGE, "run", study, "--json")

    def working():
        return list(dict.fromkeys(job for _, job, _ in calls(tmp_path)))

    until(lambda: len(working()) >= 2 and dr.status(store).done >= 4, run)
    assert slurm.listeners() <= {"127.0.0.1", "127.0.0.2"}
    runs = dr.open_zarr(store)
    finished = np.asarray(runs.x)[np.isfinite(np.asarray(runs.f)), 0]
    cancelled = working()[0]
    slurm.run("scancel", cancelled)
    until(lambda: "COMPLETED" in jobs(slurm).values(), run)
    # One job takes the place of the cancelled one, and another of the one that retired.
    until(lambda: len(working()) >= 4, run)
    (tmp_path / "slow").unlink()

    report = json.loads(run.output())
    assert (report["done"], report["failed"], report["pending"]) == (400, 0, 0)
    runs = dr.open_zarr(store)
    x = np.asarray(runs.x)
    np.testing.assert_allclose(np.asarray(runs.f), truth(x))
    started = [first for first, _, _ in calls(tmp_path)]
    assert all(started.count(first) == 1 for first in finished)
    # A job runs one row at a time, so that is all its end can cost.
    assert len(started) <= 400 + len(working()) - 1
    assert {threads for _, _, threads in calls(tmp_path)} == {"2"}
    until(lambda: is_empty(slurm))
    assert jobs(slurm)[cancelled] == "CANCELLED"
    assert "TIMEOUT" not in jobs(slurm).values()

    before = len(jobs(slurm))
    slurm.run(*DISTRIDGE, "fit", store, "--cluster", study, "--dim", 1, "--degree", 2, "-o", "model.zarr")
    assert len(jobs(slurm)) > before
    np.testing.assert_allclose(dr.load(tmp_path / "model.zarr").predict(x), truth(x), atol=1e-6)
    until(lambda: is_empty(slurm))
    assert not list(folder.glob(".distridge-tls-*"))


def test_a_refused_job_is_an_error_and_a_stopped_command_leaves_no_job(slurm, tmp_path):
    write_study(tmp_path, 400, CLUSTER + 'queue = "absent"')
    message = slurm.run(*DISTRIDGE, "run", "study.toml", code=1)
    assert "sbatch refused the job" in message
    assert "nvalid partition" in message
    assert "Traceback" not in message

    write_study(tmp_path, 400, CLUSTER.replace("00:01:00", "01:00:00"))
    (tmp_path / "slow").touch()
    run = slurm.start(*DISTRIDGE, "run", "study.toml")
    until(lambda: calls(tmp_path), run)
    signal_inside(run, signal.SIGTERM)
    run.output(code=130)
    assert not {"PENDING", "RUNNING"} & set(jobs(slurm).values())
