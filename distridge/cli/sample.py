"""distridge sample"""

from typing import TYPE_CHECKING

import click

from distridge.errors import DistridgeError

if TYPE_CHECKING:
    from distridge.campaign.study import Study

study_argument = click.argument("study_file", type=click.Path(exists=True, dir_okay=False))


@click.command("sample")
@study_argument
@click.argument("store", required=False)
@click.option("-n", "rows", type=click.IntRange(min=1), help="The number of runs, in place of the study file's.")
@click.option("--extend", "more", is_flag=True, help="Add that many runs to the store.")
@click.option("--overwrite", is_flag=True, help="Replace the store, with its results.")
def command(study_file: str, store: str | None, rows: int | None, more: bool, overwrite: bool) -> None:
    """Plan the runs of a study."""
    from distridge import extend, status
    from distridge.campaign.study import Study
    from distridge.data.location import Location

    study = Study.read(study_file)
    store = store or study.store
    if more and (overwrite or rows is None):
        raise click.UsageError("--extend needs -n, the number of runs to add, and does not go with --overwrite.")
    if more:
        check_inputs(study, store)
        extend(store, rows)
    elif overwrite or Location.of(store).is_vacant():
        plan(study, store, rows, overwrite=overwrite)
    else:
        raise DistridgeError(f"{Location.of(store)} already exists. Add runs with --extend, or use --overwrite.")
    click.echo(status(store))


def plan(study: "Study", store: str, rows: int | None = None, *, overwrite: bool = False) -> None:
    from distridge.campaign.designs import plan_runs
    from distridge.data.location import Location

    design = study.design
    if rows is None and "n" not in design:
        raise DistridgeError(f"{study.path} does not say how many runs to plan. Give n in its [design] table.")
    kind, seed, asked = design.get("kind", "auto"), design.get("seed", 0), design.get("n")
    plan_runs(Location.of(store), study.inputs(), rows or design["n"], kind, seed, overwrite, asked=asked)


def check_inputs(study: "Study", store: str) -> None:
    """An edit to the study file's inputs cannot reach runs that are planned already, so it must not pass unseen."""
    from distridge import open_zarr

    if (inputs := study.inputs_if_any()) is not None and inputs != open_zarr(store).inputs.joint:
        raise DistridgeError(
            f"The inputs in {study.path}, with their units and correlations, are not those that the store was planned "
            "with. Change them back, or name a new store."
        )
