"""`distridge fit`."""

from typing import Any

import click

from distridge.cli.options import cluster_options, json_option, reading_options, show


@click.command("fit")
@click.argument("store")
@click.option("-o", "--save", metavar="MODEL", help="Write the model here.")
@click.option("--overwrite", is_flag=True, help="Replace a model that is there already.")
@click.option("--output", multiple=True, help="Fit this output only. Can be repeated.")
@click.option("--dim", type=int, help="The number of directions.")
@click.option("--degree", type=int, help="The polynomial's total degree.")
@click.option("--gradient-weight", type=float, help="The weight of the gradients beside the values.")
@click.option("--smoothing", type=float, help="The weight of the penalty on high-degree terms.")
@click.option("--profile", type=click.Choice(["auto", "polynomial", "gp"]),
              help="Every kind of model, a polynomial ridge, or Gaussian processes.")  # fmt: skip
@click.option("--method", type=click.Choice(["varpro", "alternating"]))
@click.option("--start", type=click.Choice(["auto", "active", "identity", "random"]))
@click.option("--refine/--no-refine", default=None, help="Optimise the directions, or keep the eigenvectors.")
@click.option("--shared", is_flag=True, help="Use the same directions for all outputs.")
@click.option("--validate", is_flag=True, help="Cross-validate even if every setting is given.")
@click.option("--check-gradients/--no-check-gradients", default=None, help="Hold gradients against values.")
@click.option("--keep-outliers/--no-keep-outliers", default=None, help="Keep rows that the others contradict.")
@click.option("--log-output", is_flag=True, help="Fit the logarithm of a positive output.")
@click.option("--search", type=click.Choice(["full", "quick"]), help="quick tries fewer kinds of model.")
@click.option("--terms", type=int, help="The size of the basis of a curve or a field.")
@click.option("--max-iterations", type=int)
@click.option("--seed", type=int)
@reading_options
@json_option
@cluster_options
def command(
    store: Any, save: str | None, overwrite: bool, output: tuple[str, ...], as_json: bool, **settings: Any
) -> None:
    """Fit a surrogate to the runs in STORE.

    Settings that are not given are chosen by cross-validation.
    """
    import distridge as dr
    from distridge.data.creation import check_replaceable
    from distridge.data.location import Location
    from distridge.data.model_store import KIND

    if save:
        check_replaceable(Location.of(save), KIND, overwrite)
    given = {name: value for name, value in settings.items() if value is not None}
    model = dr.fit(store, output=output[0] if len(output) == 1 else output or None, **given)
    if save:
        model.save(save, overwrite=overwrite)
    show(model, as_json)
