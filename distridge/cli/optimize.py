"""`distridge optimize`."""

from typing import Any

import click

from distridge.cli.analyze import Printout, load_models
from distridge.cli.options import json_option, show
from distridge.errors import DistridgeError


@click.command("optimize")
@click.argument("model")
@click.option("--minimize", metavar="OUTPUT", help="The output to make least. The default, if there is only one.")
@click.option("--maximize", metavar="OUTPUT", help="The output to make greatest.")
@click.option("--constraint", "constraints", multiple=True, metavar="RULE",
              help="Such as 'Lift>=0.3', in quotes. Can be repeated.")  # fmt: skip
@click.option("--with", "others", multiple=True, metavar="MODEL", help="Another saved model that a constraint names.")
@click.option("--bound", "bounds", type=(str, float, float), multiple=True, metavar="NAME LOW HIGH",
              help="An input's range, in place of its own. Can be repeated.")  # fmt: skip
@click.option("--within-data", is_flag=True, help="Keep to where the runs lie.")
@click.option("--extrapolate", is_flag=True, help="Search the whole box even where the runs do not cover it.")
@click.option("--add-to", metavar="STORE", help="Plan a run at the optimum in this campaign.")
@click.option("--starts", type=int, help="How many local searches to make.")
@click.option("--seed", type=int, default=0)
@json_option
def command(
    model: str,
    minimize: str | None,
    maximize: str | None,
    others: tuple[str, ...],
    bounds: tuple[tuple[str, float, float], ...],
    add_to: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find the inputs at which an output of MODEL is least or greatest."""
    import distridge as dr

    own = load_models(model)
    models = dr.RidgeModels(one for group in (own, *map(load_models, others)) for one in group.values())
    if len(models) < len(own) + len(others) or any(models[output] is not own[output] for output in own):
        raise DistridgeError("Two of the models have an output of the same name. Give --with only the other outputs.")
    if (minimize and maximize) or not (minimize or maximize or len(own) == 1):
        raise DistridgeError(f"Give one of --minimize and --maximize, with one of the outputs {', '.join(models)}.")
    search = models.maximize if maximize else models.minimize
    found = search(maximize or minimize or next(iter(own)), bounds={name: ends for name, *ends in bounds}, **options)
    text, facts = str(found), found.to_dict()
    if add_to:
        runs = dr.open_zarr(add_to)
        if set(runs.inputs.names) != set(found.names):
            raise DistridgeError(f"{add_to} has other inputs than the model, so the optimum was not added to it.")
        dr.extend(add_to, x=dict(zip(found.names, found.x, strict=True)))
        text += f"\nPlanned as row {len(runs)} of {add_to}. `distridge run` evaluates it."
        facts["added_row"] = len(runs)
    show(Printout(text, facts), as_json)
