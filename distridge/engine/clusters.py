"""Clusters that distridge starts when asked to. They listen on loopback only."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@contextmanager
def local_cluster(workers: int, **options: Any) -> Iterator[Any]:
    """A Client on single-threaded worker processes of this machine. Scripts need a `__main__` guard."""
    from distributed import Client, LocalCluster

    # The dashboards listen on every interface unless they are given an address of their own.
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    settings = {"n_workers": workers, "threads_per_worker": 1, **loopback, **options}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        yield client


def connect(description: Mapping[str, Any]) -> AbstractContextManager[Any]:
    """A Client on the cluster that a study file's [cluster] table describes."""
    return local_cluster(**description)
