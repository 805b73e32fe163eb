"""Clusters that distridge starts or joins when asked to."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import dask.config
import dask.system
import dask.utils

from distridge.engine import local_worker
from distridge.engine import tls as certificates
from distridge.engine.batch import CLUSTERS, batch_cluster
from distridge.engine.keys import check_keys
from distridge.engine.mpi import mpi_cluster
from distridge.engine.network import DASHBOARD, LOOPBACK
from distridge.errors import DistridgeError, check_choice, check_count

TLS = bool | dict
BATCH = {
    **dict.fromkeys(["cores", "min_jobs", "max_jobs"], int),
    **dict.fromkeys(["memory", "walltime", "interface", "queue", "account"], str),
    **{"tls": TLS, "options": dict},
}
# The keys of a [cluster] table, for each kind.
KINDS: dict[str, dict[str, Any]] = {
    "local": {"workers": int, "memory": str},
    "running": {"address": str, "scheduler_file": str, "tls": dict},
    "mpi": {"interface": str, "memory": str, "tls": TLS},
    **dict.fromkeys(CLUSTERS, BATCH),
}


@contextmanager
def local_cluster(workers: int, **options: Any) -> Iterator[Any]:
    """A Client on single-threaded worker processes of this machine. Scripts need a `__main__` guard.

    Args:
        workers: how many. They listen on loopback only, and stop as the `with` block ends.
        options: for `distributed.LocalCluster`, such as `memory_limit`.

    Example:
        >>> with dr.local_cluster(2) as client:
        ...     len(client.nthreads())
        2
    """
    from distributed import Client, LocalCluster

    loopback = {"host": LOOPBACK, "dashboard_address": DASHBOARD, "worker_dashboard_address": DASHBOARD}
    settings = {"n_workers": check_count("workers", workers), "threads_per_worker": 1, **loopback, **options}
    settings.setdefault("protocol", "tls" if options.get("security") else "tcp")
    settings.setdefault("preload", [*dask.config.get("distributed.worker.preload"), local_worker.__name__])
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        yield client


def connect(
    description: Mapping[str, Any], *, base: str | Path = ".", run_cores: int = 1
) -> AbstractContextManager[Any]:
    """A Client on the cluster that a study file's [cluster] table describes. What it starts, it stops.

    Args:
        description: the table.
        base: the folder from which its relative paths start. Batch jobs must be able to read it.
        run_cores: the cores that one run of the simulator uses.

    Example:
        >>> with dr.connect({"workers": 1, "memory": "1GiB"}) as client:
        ...     len(client.nthreads())
        1
    """
    table, base = dict(description), Path(base).resolve()
    implied = "running" if table.keys() & {"address", "scheduler_file"} else "local"
    kind = check_choice("kind in [cluster]", table.pop("kind", implied), KINDS)
    check_keys(f"[cluster] of kind {kind!r}", table, KINDS[kind])
    if "memory" in table:
        _check_memory(table["memory"])
    if kind == "local":
        fitting = max(1, dask.system.CPU_COUNT // run_cores)
        return local_cluster(table.get("workers", fitting), memory_limit=table.get("memory", "auto"))
    if kind == "running":
        return _running_cluster(base, **table)
    return mpi_cluster(base, **table) if kind == "mpi" else batch_cluster(kind, base, run_cores, **table)


def _check_memory(memory: str) -> None:
    try:
        plausible = dask.utils.parse_bytes(memory) >= 2**26
    except ValueError:
        plausible = False
    if not plausible:
        raise DistridgeError(f'memory must be at least 64MiB and have a unit, such as "16GiB", got {memory!r}.')


@contextmanager
def _running_cluster(base: Path, address: str = "", scheduler_file: str = "", tls: Any = None) -> Iterator[Any]:
    """Only the Client is closed: the cluster is someone else's to stop."""
    from distributed import Client

    if bool(address) == bool(scheduler_file):
        raise DistridgeError("Name the running cluster by either its address or its scheduler_file.")
    security = None if tls is None else certificates.security(certificates.given_files(tls, base))
    path = str(_awaited(base / Path(scheduler_file).expanduser())) if scheduler_file else None
    try:
        client = Client(address or None, scheduler_file=path, security=security)
    except (OSError, ValueError, RuntimeError, TypeError, KeyError, AssertionError) as error:
        raise DistridgeError(
            f"No Dask scheduler could be reached through {address or path} ({error}). Check that it is running. "
            "An address that starts with tls:// needs the TLS files, and only such an address takes them."
        ) from error
    with client:
        yield client


def _awaited(path: Path) -> Path:
    """A scheduler that a job script has just started writes its file a moment later."""
    seconds = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + seconds
    while not path.is_file():
        if time.monotonic() > deadline:
            raise DistridgeError(
                f"The scheduler file {path} did not appear within {seconds:g} s. Check the path, and that the "
                "scheduler was started with --scheduler-file."
            )
        time.sleep(0.1)
    return path
