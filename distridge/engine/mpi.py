"""A cluster made of the ranks of one `mpiexec`, through dask-mpi."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.config
import psutil

from distridge.engine import tls as certificates
from distridge.engine.network import DASHBOARD, LOOPBACK, check_interface
from distridge.errors import DistridgeError, import_extra

START_SECONDS, STOP_SECONDS = 600, 30


@contextlib.contextmanager
def mpi_cluster(base: Path, *, interface: str | None = None, memory: str = "auto", tls: Any = True) -> Iterator[Any]:
    """A Client on rank 1. Rank 0 is the scheduler and the rest are workers: they exit here when rank 1 is done."""
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    dask_mpi = import_extra("dask_mpi", "mpi")
    try:
        world = import_extra("mpi4py.MPI", "mpi").COMM_WORLD
    except RuntimeError as error:
        raise DistridgeError("mpi4py found no MPI library. Load the cluster's own, or: pip install mpich") from error
    if world.size < 3:
        raise DistridgeError(
            f"MPI needs a rank for the scheduler, one for this command and one for each worker, and has {world.size}. "
            "Start it as: mpiexec -n 4 distridge ..."
        )
    if len(set(world.allgather(socket.gethostname()))) == 1 and interface is None:
        interface = next(name for name, own in psutil.net_if_addrs().items() if LOOPBACK in [a.address for a in own])
    with _on_every_rank(world):
        check_interface(interface)
        files = certificates.temporary_texts("mpi") if tls is True else tls and certificates.given_files(tls, base)
    files = world.bcast(files)
    settings = {"scheduler-address": None, **(certificates.settings(files) if files else {})}
    with dask.config.set(settings), silence_logging_cmgr(logging.WARNING):
        is_client = dask_mpi.initialize(
            interface=interface,
            protocol="tls" if files else "tcp",
            memory_limit=memory,
            dashboard_address=DASHBOARD,
            worker_options={"dashboard_address": DASHBOARD, "death_timeout": START_SECONDS},
            # Its own way out, at the interpreter's exit, can hang.
            exit=False,
        )
        if not is_client:
            raise SystemExit(0)
        with Client(dask.config.get("scheduler-address")) as client:
            try:
                # A worker that came after the end would keep the allocation, waiting for the scheduler.
                client.wait_for_workers(world.size - 2, timeout=START_SECONDS)
                yield client
            finally:
                client.run_on_scheduler(_dismiss_workers)
                client.shutdown()


async def _dismiss_workers(dask_scheduler: Any) -> None:
    """Workers that outlast their scheduler end with tracebacks."""
    for address in list(dask_scheduler.workers):
        dask_scheduler.close_worker(address)
    deadline = time.monotonic() + STOP_SECONDS
    while dask_scheduler.workers and time.monotonic() < deadline:
        await asyncio.sleep(0.05)


@contextlib.contextmanager
def _on_every_rank(world: Any) -> Iterator[None]:
    """One rank's error stops them all, or the others would wait for it. Only rank 0 reports it."""
    problem = None
    try:
        yield
    except DistridgeError as error:
        problem = f"On {socket.gethostname()}: {error}"
    if problems := list(filter(None, world.allgather(problem))):
        raise SystemExit(1) if world.rank else DistridgeError(problems[0])
