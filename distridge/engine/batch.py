"""Workers as jobs of Slurm, PBS or LSF, through dask-jobqueue."""

import contextlib
import math
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import dask.config
import dask.utils

from distridge.engine import tls as certificates
from distridge.engine.batch_watch import Watch, patient
from distridge.engine.network import DASHBOARD, check_interface
from distridge.errors import DistridgeError, check_count, import_extra

CLUSTERS = {"slurm": "SLURMCluster", "pbs": "PBSCluster", "lsf": "LSFCluster"}
# The seconds in each field of a walltime, by the number of fields: the systems read "01:30" differently.
FIELDS = {
    "slurm": {1: (60,), 2: (60, 1), 3: (3600, 60, 1)},
    "pbs": {1: (1,), 2: (60, 1), 3: (3600, 60, 1)},
    "lsf": {1: (60,), 2: (3600, 60)},
}
# A worker retires this share of its walltime early, within these limits. That covers its start as well.
MARGIN_SHARE, MIN_MARGIN_SECONDS, MAX_MARGIN_SECONDS = 0.1, 15.0, 300.0
# What is set here, and so cannot be among the further options of dask-jobqueue.
OWN_OPTIONS = {"cores", "memory", "walltime", "interface", "processes", "n_workers", "security", "protocol"}
SLURM_LAYOUT = r"(^|\s)(-n|-c|--ntasks|--cpus-per-task)"


def walltime_seconds(kind: str, walltime: str) -> int:
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", walltime)
    if match and (kind == "slurm" or match[1] is None):
        fields = [int(field) for field in match[2].split(":")]
        units = (3600, 60, 1)[: len(fields)] if match[1] else FIELDS[kind].get(len(fields))
        if units:
            return 86400 * int(match[1] or 0) + sum(map(int.__mul__, fields, units))
    example = "04:00" if kind == "lsf" else "04:00:00"
    raise DistridgeError(f'walltime must be written as {kind} reads it, such as "{example}", got {walltime!r}.')


def retirement(seconds: float) -> list[str]:
    """A worker's arguments for leaving before its job is killed, and not at the same moment as all the others."""
    if seconds < 60:
        raise DistridgeError(f"walltime must be at least a minute, got {seconds} s.")
    margin = min(max(MARGIN_SHARE * seconds, MIN_MARGIN_SECONDS), MAX_MARGIN_SECONDS)
    return ["--lifetime", f"{seconds - 4 * margin / 3:.0f}s", "--lifetime-stagger", f"{margin / 3:.0f}s"]


@contextlib.contextmanager
def job_queue(
    kind: str,
    base: Path,
    run_cores: int,
    *,
    cores: int | None = None,
    memory: str | None = None,
    walltime: str | None = None,
    interface: str | None = None,
    tls: Any = True,
    options: Mapping[str, Any] | None = None,
    **named: Any,
) -> Iterator[Any]:
    """A dask-jobqueue cluster with no job yet. A job is one worker: Dask does not replace a job of several."""
    jobqueue = import_extra("dask_jobqueue", "jobqueue")
    if kind == "lsf" and "account" in named:
        named["project"] = named.pop("account")
    options = {**(options or {}), **named}
    if taken := sorted(OWN_OPTIONS & set(options)):
        raise DistridgeError(f"[cluster.options] cannot hold {', '.join(taken)}: [cluster] itself decides that.")

    def setting(name: str, given: Any) -> Any:
        return dask.config.get(f"jobqueue.{kind}.{name}", None) if given is None else given

    cores = check_count("cores", setting("cores", cores) or run_cores if cores is None else cores)
    if cores < run_cores:
        raise DistridgeError(f"One run needs {run_cores} cores, and a job has {cores}. Raise cores in [cluster].")
    if (memory := setting("memory", memory)) is None:
        raise DistridgeError('[cluster] needs the memory of one job, such as memory = "16GiB".')
    walltime, interface = setting("walltime", walltime), check_interface(setting("interface", interface))
    # A thread for each run that fits, so that Dask neither queues runs inside a worker nor asks for too few jobs.
    arguments = ["--nthreads", str(cores // run_cores), "--resources", f"cores={cores}"]
    arguments += ["--dashboard-address", DASHBOARD, *retirement(walltime_seconds(kind, walltime))]
    with contextlib.ExitStack() as stack:
        files = _tls_files(tls, base, stack)
        for name, path in files.items():
            arguments += [f"--tls-{name.replace('_', '-')}", path]
        further = setting("worker-extra-args", options.pop("worker_extra_args", None)) or []
        scheduler = setting("scheduler-options", options.pop("scheduler_options", None)) or {}
        python = setting("python", options.pop("python", None)) or shlex.quote(sys.executable)
        options |= _slot_for_each_core(kind, cores, memory, lambda name: setting(name, options.get(name)))
        cluster_class = getattr(jobqueue, CLUSTERS[kind])
        try:
            cluster = cluster_class(
                job_cls=patient(options.pop("job_cls", cluster_class.job_cls)),
                cores=cores,
                processes=1,
                memory=memory,
                walltime=walltime,
                interface=interface,
                python=python,
                security=certificates.security(files) if files else None,
                scheduler_options={"dashboard_address": DASHBOARD, **scheduler},
                worker_extra_args=[*map(shlex.quote, arguments), *further],
                **options,
            )
        except (TypeError, ValueError, RuntimeError) as error:
            raise DistridgeError(f"dask-jobqueue did not accept [cluster]: {str(error).splitlines()[0]}") from error
        # Or else it would name the files again in the job's script, unquoted.
        cluster.new_spec["options"]["security"] = None
        yield stack.enter_context(cluster)


@contextlib.contextmanager
def batch_cluster(
    kind: str, base: Path, run_cores: int, *, max_jobs: int = 1, min_jobs: int = 1, **description: Any
) -> Iterator[Any]:
    """A Client on jobs that follow the work between `min_jobs` and `max_jobs`, and are replaced when they end."""
    from distributed import Client

    check_count("max_jobs", max_jobs, least=max(1, check_count("min_jobs", min_jobs, least=0)))
    with job_queue(kind, base, run_cores, **description) as cluster:
        program = cluster.job_cls.submit_command
        if shutil.which(program) is None:
            raise DistridgeError(f"{program} is not on PATH. Run this on a node that can submit {kind} jobs.")
        if (refusal := cluster.sync(_submit_first, cluster)) is not None:
            raise DistridgeError(f"{program} refused the job. Check [cluster]. It said: {refusal}")
        cluster.adapt(minimum_jobs=min_jobs, maximum_jobs=max_jobs, wait_count=10)
        with Client(cluster) as client:
            watch = Watch(kind, cluster, walltime_seconds(kind, cluster.new_spec["options"]["walltime"]))
            cluster.loop.add_callback(watch.run, client)
            try:
                yield client
            except Exception:
                if watch.problem:
                    raise DistridgeError(watch.problem) from None
                raise


def _slot_for_each_core(kind: str, cores: int, memory: str, given: Callable[[str], Any]) -> dict[str, Any]:
    """Options that let a simulator's mpiexec start a rank on each core, unless the user has laid out the job.

    dask-jobqueue asks Slurm and PBS for one slot with all the cores, and MPI starts no more ranks than it has slots.
    """
    if kind == "pbs" and not given("resource_spec"):
        megabytes = math.ceil(dask.utils.parse_bytes(memory) / 2**20)
        return {"resource_spec": f"select=1:ncpus={cores}:mpiprocs={cores}:mem={megabytes}MB"}
    directives = given("job_extra_directives") or []
    if kind == "slurm" and not given("job_cpu") and not re.search(SLURM_LAYOUT, " ".join(directives)):
        return {"job_cpu": 1, "job_extra_directives": ["--nodes=1", f"--ntasks={cores}", *directives]}
    return {}


async def _submit_first(cluster: Any) -> str | None:
    """The batch system's reason, if it refuses."""
    cluster.scale(jobs=1)
    await cluster
    return next(iter(cluster.workers.values())).refusal


def _tls_files(tls: Any, base: Path, stack: contextlib.ExitStack) -> dict[str, str]:
    """Without TLS, everyone who can log in to the cluster could run code on its workers as this user."""
    if tls is not True:
        return certificates.given_files(tls, base) if tls is not False else {}
    try:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".distridge-tls-", dir=base))
    except OSError as error:
        raise DistridgeError(
            f"The jobs' certificates cannot be written in {base} ({error}). Make it writable, or name your own in tls."
        ) from error
    for name, text in certificates.temporary_texts("jobqueue").items():
        Path(folder, name).write_text(text)
    return {name: f"{folder}/{name}" for name in certificates.FILES}
