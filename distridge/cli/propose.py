"""distridge propose"""

import functools
from collections.abc import Callable
from typing import Any

import click

from distridge.cli.options import json_option, show
from distridge.errors import DistridgeError, import_extra

GOAL_OPTIONS = [
    click.argument("source"),
    click.option("--minimize", metavar="OUTPUT", help="Seek the least value of this output."),
    click.option("--maximize", metavar="OUTPUT", help="Seek the greatest value of this output."),
    click.option(
        "--constraint", "constraints", multiple=True, metavar="RULE", help="Such as 'lift>=0.3'. Can be repeated."
    ),
    click.option("--event", metavar="RULE", help="Seek the probability of this, such as 'stress>250'."),
    click.option("--tolerance", type=float, help="Seek a model with this validated error."),
    click.option("--output", metavar="OUTPUT", help="The output that --tolerance is for."),
    click.option("--seed", type=int),
]


def goal_options(command: Callable[..., None]) -> Callable[..., None]:
    """The verb gets its `store`, its `inputs` and its `goal` from a study file, or from these options."""

    @functools.wraps(command)
    def with_goal(source: str, **kwargs: Any) -> None:
        from distridge.campaign.study import Study

        names = ("minimize", "maximize", "constraints", "event", "tolerance", "output", "seed")
        goal = {name: value for name in names if (value := kwargs.pop(name)) not in (None, ())}
        if not source.endswith(".toml"):
            return command(store=source, inputs=None, goal=goal, **kwargs)
        study = Study.read(source)
        keywords, limits = study.goal()
        if "budget" in kwargs:
            kwargs["budget"] = kwargs["budget"] or limits.get("budget")
        goal = keywords | goal if goal.keys() <= {"seed"} else goal
        return command(store=study.store, inputs=study.inputs_if_any(), goal=goal, **kwargs)

    for option in reversed(GOAL_OPTIONS):
        with_goal = option(with_goal)
    return with_goal


def check_table(out: str) -> None:
    """That it can be written, before any rows are planned or drawn for it."""
    import_extra("pyarrow", "tables")
    from distridge.data.location import Location
    from distridge.tables.write import is_table_file

    if not is_table_file(Location.of(out)):
        raise DistridgeError(f"--out must be a local .csv, .tsv, .txt or .parquet file, got {out}.")


@click.command("propose")
@goal_options
@click.option("-n", "count", type=click.IntRange(min=1), default=1, help="The most points to give.")
@click.option("--budget", type=click.IntRange(min=1), help="The most rows that the study may have.")
@click.option("--plan", is_flag=True, help="Add the points to the store as pending rows, which `record` needs.")
@click.option("-o", "--out", metavar="FILE", help="Also write the points to a new .csv, .tsv, .txt or .parquet file.")
@json_option
def command(
    store: str,
    inputs: Any,
    goal: dict[str, Any],
    count: int,
    budget: int | None,
    plan: bool,
    out: str | None,
    as_json: bool,
) -> None:
    """Give the next points of a goal, to run by hand.

    SOURCE is a study file or a store. The goal is that of the options, or else the study file's, or else the store's.
    """
    from distridge import propose
    from distridge.data.location import Location

    if out:
        check_table(out)
        if not Location.of(out).is_vacant():
            raise DistridgeError(f"{out} already exists, and may hold results. Choose another name.")
    points = propose(store, count, inputs=inputs, budget=budget, plan=plan, **goal)
    show(points, as_json)
    if out and len(points):
        from distridge.tables.write import write_table

        columns = [
            each.astype(str).astype(object) if each.dtype.kind in "OUb" else each for each in points.inputs.values()
        ]
        write_table(Location.of(out), list(points.inputs), [columns], overwrite=False)
