"""Where the clusters that distridge starts listen."""

import psutil

from distridge.errors import DistridgeError

LOOPBACK = "127.0.0.1"
# Dask's dashboards listen on every interface unless they are given an address of their own.
DASHBOARD = f"{LOOPBACK}:0"


def check_interface(interface: str | None) -> str:
    """There is no default, as Dask's is the interface that faces the internet."""
    known = sorted(psutil.net_if_addrs())
    if interface is None or interface not in known:
        raise DistridgeError(
            f"interface must name the cluster's own network, on which the scheduler and the workers will listen, "
            f"got {interface!r}. This machine has {', '.join(known)}."
        )
    return interface
