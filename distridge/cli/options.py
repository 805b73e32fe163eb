"""Options and output that several verbs share."""

import functools
import json
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import click

from distridge.errors import DistridgeError, check_count

if TYPE_CHECKING:
    from distridge.campaign.study import Study

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")


def show(result: Any, as_json: bool) -> None:
    """Print a result that has `to_dict` and a readable `str`."""
    click.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else str(result))


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options for stores that others wrote. If one is given, the verb gets its `store` opened."""

    @click.option("--array", "arrays", type=(click.Choice(["x", "f", "grad", "weight"]), str), multiple=True,
                  metavar="ROLE NAME", help="Read x, f, grad or weight from the array of this name.")  # fmt: skip
    @click.option("--accept-missing", is_flag=True, help="Read absent chunks as their fill value.")
    @functools.wraps(command)
    def with_store(store: Any, arrays: tuple[tuple[str, Any], ...], accept_missing: bool, **kwargs: Any) -> None:
        import distridge as dr

        if arrays or accept_missing:
            store = dr.open_zarr(store, accept_missing=accept_missing, **dict(arrays))
        return command(store=store, **kwargs)

    return with_store


CLUSTER_OPTIONS = [
    click.option("--workers", type=click.IntRange(min=1), help="Start this many local worker processes."),
    click.option("--scheduler", "address", metavar="ADDRESS", help="Use the running Dask scheduler at this address."),
    click.option("--scheduler-file", metavar="FILE", help="Use the running Dask scheduler that wrote this file."),
    click.option(
        "--cluster",
        type=click.Path(exists=True, dir_okay=False),
        metavar="STUDY",
        help="Use the cluster that this study file describes.",
    ),
    click.option("--mpi", is_flag=True, help="Make a cluster of the ranks of mpiexec."),
    click.option("--interface", metavar="NAME", help="The network interface for --mpi on several nodes."),
    click.option("--tls-ca-file", metavar="FILE", help="The certificate of the cluster's authority."),
    click.option("--tls-cert", metavar="FILE", help="A certificate that it signed."),
    click.option("--tls-key", metavar="FILE", help="The key of that certificate."),
]


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that choose a cluster, and runs the verb with that cluster's Client as the current."""

    @functools.wraps(command)
    def with_cluster(*args: Any, cluster: str | None, mpi: bool, **kwargs: Any) -> None:
        table = {key: kwargs.pop(key) for key in ("workers", "address", "scheduler_file", "interface")}
        table = {key: value for key, value in table.items() if value is not None}
        tls = {key: path for key in ("ca_file", "cert", "key") if (path := kwargs.pop(f"tls_{key}")) is not None}
        chosen = len(table.keys() - {"interface"}) + (cluster is not None) + mpi
        if chosen > 1:
            raise click.UsageError("Give only one of --workers, --scheduler, --scheduler-file, --cluster and --mpi.")
        if "interface" in table and not mpi:
            raise click.UsageError("--interface goes with --mpi.")
        if tls and not (mpi or table.keys() & {"address", "scheduler_file"}):
            raise click.UsageError("The TLS options go with --scheduler, --scheduler-file or --mpi.")
        if not chosen:
            return command(*args, **kwargs)
        from distridge.engine.clusters import connect

        if cluster is not None:
            from distridge.campaign.study import Study

            connection = study_cluster(Study.read(cluster))
        else:
            connection = connect(table | ({"tls": tls} if tls else {}) | ({"kind": "mpi"} if mpi else {}))
        with connection:
            return command(*args, **kwargs)

    for option in reversed(CLUSTER_OPTIONS):
        with_cluster = option(with_cluster)
    return with_cluster


def study_cluster(study: "Study") -> AbstractContextManager[Any]:
    from distridge.engine.clusters import connect

    if study.cluster is None:
        raise DistridgeError(f"{study.path} has no [cluster] table. Add one, or choose a cluster by another option.")
    run_cores = check_count("threads", study.tables.get("simulator", {}).get("threads", 1))
    return connect(study.cluster, base=study.path.parent, run_cores=run_cores)


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """A batch system's warning that time is up stops the work, and cancels its jobs, as cleanly as Ctrl-C."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
