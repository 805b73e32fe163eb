import json
import os
import shutil
import signal
import sys
from pathlib import Path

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


def run_watching_closely(slurm):
    """`distridge run`, looking at the queue every two seconds, and taking any task for a long one."""
    settings = "w.LOOK_SECONDS, w.LONG_TASK_SHARE = 2, 1e-6"
    code = f"import distridge.engine.batch_watch as w, distridge.cli as cli; {settings}; cli.main()"
    return slurm.start(sys.executable, "-c", code, "run", "study.toml", "--json")


def prologue(line):
    return f"[cluster.options]\njob_script_prologue = [{json.dumps(line)}]\n"


def test_jobs_that_start_no_worker_are_replaced_but_not_for_ever(slurm, tmp_path):
    one_job = CLUSTER.replace("max_jobs = 2", "max_jobs = 1")
    write_study(tmp_path, 8, one_job + prologue("exit 3"))
    message = run_watching_closely(slurm).output(code=1)
    assert "3 times over, the batch jobs ended without starting a worker" in message
    assert "Traceback" not in message
    assert list(jobs(slurm).values()).count("FAILED") >= 3

    write_study(tmp_path, 8, one_job + prologue("mkdir first && exit 3"))
    assert json.loads(run_watching_closely(slurm).output())["done"] == 8


def test_a_limit_on_jobs_only_slows_a_campaign(slurm, tmp_path):
    """The limit is a wrapper's, as Slurm's own needs an accounting database."""
    wrapper = tmp_path / "bin" / "sbatch"
    wrapper.parent.mkdir()
    wrapper.write_text(
        "#!/bin/sh\n"
        'test -e limit && test -n "$(squeue -h)" && echo QOSMaxSubmitJobPerUserLimit >&2 && exit 1\n'
        f'exec {shutil.which("sbatch")} "$@"\n'
    )
    wrapper.chmod(0o755)
    slurm.environment["PATH"] = f"{wrapper.parent}:{slurm.environment['PATH']}"
    write_study(tmp_path, 400, CLUSTER.replace("00:01:00", "01:00:00") + "min_jobs = 2")
    for flag in ("slow", "limit"):
        (tmp_path / flag).touch()
    run = run_watching_closely(slurm)
    until(lambda: "QOSMaxSubmitJobPerUserLimit" in run.printed() and calls(tmp_path), run)
    (tmp_path / "limit").unlink()
    until(lambda: len({job for _, job, _ in calls(tmp_path)}) == 2, run)
    (tmp_path / "slow").unlink()
    assert json.loads(run.output())["done"] == 400
    assert "Traceback" not in run.printed()
    assert run.printed().count("raise walltime") == 1


def test_a_job_that_slurm_kills_at_its_time_limit_costs_only_its_run(slurm, tmp_path):
    write_study(tmp_path, 400, CLUSTER.replace("00:01:00", "01:00:00").replace("max_jobs = 2", "max_jobs = 1"))
    (tmp_path / "slow").touch()
    run = slurm.start(*DISTRIDGE, "run", "study.toml", "--json")
    until(lambda: len(calls(tmp_path)) > 2, run)
    first = calls(tmp_path)[0][1]
    # The worker still believes that it has an hour.
    slurm.run("scontrol", "update", f"JobId={first}", "EndTime=now+1")
    until(lambda: jobs(slurm)[first] == "TIMEOUT", run)
    (tmp_path / "slow").unlink()
    report = json.loads(run.output())
    assert (report["done"], report["failed"]) == (400, 0)
    assert len(calls(tmp_path)) <= 401


MPI_SOLVER = """
import os, sys
from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(float(sys.argv[1]) * (world.rank + 1))
if world.rank == 0:
    print(total, world.size, len(os.sched_getaffinity(0)))
"""


@pytest.mark.parametrize("launcher", ["mpiexec-openmpi", "mpiexec"])
def test_a_simulator_starts_mpi_ranks_in_its_job(slurm, tmp_path, launcher):
    """Open MPI counts the job's slots, and MPICH does not."""
    need(launcher, modules=["mpi4py"])
    program = Path(shutil.which(launcher)).resolve()
    library = next(program.parents[1].glob("lib/libmpi.so.*"))
    (tmp_path / "solver.py").write_text(MPI_SOLVER)
    command = [str(program.with_name("mpiexec")), "-n", "2", sys.executable, "solver.py", "{{x1}}"]
    write_study(tmp_path, 6, CLUSTER.replace("cores = 2", "cores = 4").replace("00:01:00", "01:00:00"))
    study = tmp_path / "study.toml"
    study.write_text(study.read_text().replace('function = "model.py:solve"', f"command = {json.dumps(command)}"))
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    slurm.run(*DISTRIDGE, "run", study, MPI4PY_LIBMPI=str(library), **as_root)
    runs = dr.open_zarr(tmp_path / "runs.zarr")
    expected = [[3 * x1, 2, len(os.sched_getaffinity(0))] for x1 in runs.x[:, 0]]
    np.testing.assert_allclose(runs.f[:], expected)
