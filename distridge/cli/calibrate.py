"""`distridge calibrate`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from distridge.cli.analyze import load_models
from distridge.cli.import_table import text_options
from distridge.cli.options import json_option, show
from distridge.cli.propose import check_table
from distridge.errors import DistridgeError, import_extra


@click.command("calibrate")
@click.argument("model")
@click.option("--observed", multiple=True, required=True, metavar="[OUTPUT=]VALUE",
              help="A number, or a file of them. Can be repeated, also for one output.")  # fmt: skip
@click.option("--noise", multiple=True, required=True, metavar="[OUTPUT=]VALUE",
              help="The standard deviation of one measured value: a number or a file. Can be repeated.")  # fmt: skip
@click.option("--fix", "fixed", type=(str, str), multiple=True, metavar="NAME VALUE",
              help="An input that is known, with its value or label. Can be repeated.")  # fmt: skip
@click.option("--chains", type=int, default=4, show_default=True)
@click.option("--draws", type=int, default=1000, show_default=True, help="Of each chain.")
@click.option("--seed", type=int, default=0)
@click.option("-o", "--out", metavar="OUT", help="Write the draws to a .csv, .tsv, .txt or .parquet file.")
@click.option("--plot", metavar="FILE", help="Draw the posterior and its fit in a .png, .svg or .pdf file.")
@click.option("--overwrite", is_flag=True, help="Replace those files.")
@text_options
@json_option
def command(
    model: str,
    observed: tuple[str, ...],
    noise: tuple[str, ...],
    fixed: tuple[tuple[str, str], ...],
    chains: int,
    draws: int,
    seed: int,
    out: str | None,
    plot: str | None,
    overwrite: bool,
    as_json: bool,
    **text: Any,
) -> None:
    """Find the inputs of MODEL that match a measurement.

    A file is a table. For a curve it has a row for each point, and a column for each repeat, beside any that is named
    as the curve's axis. An empty cell was not measured.
    """
    import numpy as np

    import distridge as dr

    for path in (out, plot):
        if path and Path(path).exists() and not overwrite:
            raise DistridgeError(f"{path} already exists. Choose another path, or pass --overwrite.")
    if out:
        check_table(out)
    if plot and Path(plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise DistridgeError(f"--plot must be a .png, .svg or .pdf file, got {plot}.")
    models = load_models(model)
    values = _by_output("--observed", observed, models, list(models), text)
    deviations = _by_output("--noise", noise, models, list(values), text)
    labels = dict(zip(models.inputs.names, models.inputs.labels, strict=True))
    with warnings.catch_warnings():
        # The summary gives the status and its advice.
        warnings.filterwarnings("ignore", "calibrate: ")
        posterior = dr.calibrate(
            models,
            observed={name: np.concatenate(parts) for name, parts in values.items()},
            noise={name: np.concatenate(parts) for name, parts in deviations.items()},
            prior={name: _known(value, labels.get(name)) for name, value in fixed},
            chains=chains,
            draws=draws,
            seed=seed,
        )
    show(posterior, as_json)
    if out:
        _write(posterior, out, overwrite)
    if plot:
        figure = import_extra("matplotlib.figure", "plot").Figure((11, 4.5), layout="constrained")
        dr.plot.posterior(posterior, ax=figure.add_subplot(1, 2, 1))
        dr.plot.posterior_fit(posterior, ax=figure.add_subplot(1, 2, 2))
        try:
            Path(plot).parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(plot, dpi=130)
        except OSError as error:
            raise DistridgeError(f"{plot} could not be written: {error.strerror}.") from error


def _known(value: str, labels: Sequence[Any] | None) -> Any:
    return {str(label): label for label in labels}.get(value, value) if labels else click.FLOAT(value)


def _by_output(
    option: str, entries: Sequence[str], models: Any, unnamed: Sequence[str], text: dict[str, Any]
) -> dict[str, list[Any]]:
    """Arrays (repeats, *shape). An entry that names no output is of the `unnamed` ones that no other names."""
    import numpy as np

    from distridge.tables.layout import TextOptions
    from distridge.tables.measured import read_measured

    owners = [max((n for n in models if entry.startswith(f"{n}=")), key=len, default=None) for entry in entries]
    found: dict[str, list[Any]] = {}
    for owner, entry in zip(owners, entries, strict=True):
        value = entry if owner is None else entry[len(owner) + 1 :]
        if owner is None and not Path(entry).exists() and "=" in entry:
            raise DistridgeError(f"{option} {entry} names none of the outputs {', '.join(models)}.")
        if owner is None and option == "--observed" and len(models) > 1:
            raise DistridgeError(f"--observed must name one of the outputs {', '.join(models)}, as in OUTPUT={entry}.")
        for name in [name for name in unnamed if name not in owners] if owner is None else [owner]:
            layout = getattr(models[name], "layout", None)
            try:
                part = np.full((1,) * (1 + len(layout.shape if layout else ())), float(value))
            except ValueError:
                part = read_measured(value, name, layout, TextOptions(**text))
            found.setdefault(name, []).append(part)
    for name, parts in found.items():
        if len({part.shape[1:] for part in parts}) > 1:
            raise DistridgeError(f"{option} gives both a number and a file for {name}. Give files alone.")
    return found


def _write(posterior: Any, out: str, overwrite: bool) -> None:
    import numpy as np

    from distridge.data.location import Location
    from distridge.tables.write import write_table

    columns = posterior.inputs.decode(posterior.x)
    for name, labels in zip(posterior.names, posterior.inputs.labels, strict=True):
        columns[name] = columns[name].astype(str).astype(object) if labels else columns[name].astype(float)
    places = [name if name not in columns else f"{name} number" for name in ("chain", "draw")]
    numbers = np.indices(posterior.samples.shape[:2]).reshape(2, -1)
    write_table(Location.of(out), [*places, *columns], [[*numbers, *columns.values()]], overwrite=overwrite)
