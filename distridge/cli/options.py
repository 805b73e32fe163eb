"""Options and output that several verbs share."""

import functools
import json
from collections.abc import Callable
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")


def show(result: Any, as_json: bool) -> None:
    """Print a result that has `to_dict` and a readable `str`."""
    click.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else str(result))


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that choose a cluster, and runs the verb with that cluster's Client as the current."""

    @click.option("--workers", type=click.IntRange(min=1), help="Start this many local worker processes.")
    @functools.wraps(command)
    def with_cluster(*args: Any, workers: int | None, **kwargs: Any) -> None:
        if workers is None:
            return command(*args, **kwargs)
        from distridge.engine.clusters import local_cluster

        with local_cluster(workers):
            return command(*args, **kwargs)

    return with_cluster
