"""`distridge optimize`."""

from collections.abc import Sequence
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
@click.option("--fix", "fixed", type=(str, str), multiple=True, metavar="NAME VALUE",
              help="Hold an input at a value or a label. Repeat it to allow several labels.")  # fmt: skip
@click.option("--region", type=float, default=0.99, show_default=True, metavar="P",
              help="Keep correlated inputs to where they lie together with this probability.")  # fmt: skip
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
    fixed: tuple[tuple[str, str], ...],
    add_to: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find the inputs at which an output of MODEL is least or greatest."""
    import distridge as dr

    own = load_models(model)
    loaded = [one for group in (own, *map(load_models, others)) for one in group.values()]
    if len(models := dr.RidgeModels(loaded)) < len(loaded):
        raise DistridgeError("Two of the models have an output of the same name. Give --with only the other outputs.")
    if (minimize and maximize) or not (minimize or maximize or len(own) == 1):
        raise DistridgeError(f"Give one of --minimize and --maximize, with one of the outputs {', '.join(models)}.")
    search = models.maximize if maximize else models.minimize
    found = search(maximize or minimize or next(iter(own)), bounds=_bounds(own.inputs, bounds, fixed), **options)
    text, facts = str(found), found.to_dict()
    if add_to:
        runs = dr.open_zarr(add_to)
        if set(runs.inputs.names) != set(found.names):
            raise DistridgeError(f"{add_to} has other inputs than the model, so the optimum was not added to it.")
        dr.extend(add_to, x=found.inputs, reason="optimum")
        text += f"\nPlanned as row {len(runs)} of {add_to}. `distridge run` evaluates it."
        facts["added_row"] = len(runs)
    show(Printout(text, facts), as_json)


def _bounds(
    inputs: Any, ranges: Sequence[tuple[str, float, float]], fixed: Sequence[tuple[str, str]]
) -> dict[str, Any]:
    bounds: dict[str, Any] = {name: ends for name, *ends in ranges}
    labels = dict(zip(inputs.names, inputs.labels, strict=True))
    if category := next((name for name in bounds if labels.get(name)), None):
        raise DistridgeError(f"--bound takes a range, and {category!r} has labels. Give each one allowed with --fix.")
    for name, value in fixed:
        # The search itself names an unknown input.
        if labels.get(name, True):
            bounds.setdefault(name, []).append(value)
        elif name in bounds:
            raise DistridgeError(f"{name!r} has more than one --fix or --bound. Give it one.")
        else:
            bounds[name] = click.FLOAT(value)
    return bounds
