"""`distridge predict`: a model's predictions for a table or a store of inputs."""

from typing import Any

import click

from distridge.cli.import_table import columns_of, text_options
from distridge.cli.options import json_option, show


@click.command("predict")
@click.argument("model")
@click.argument("source")
@click.option(
    "-o", "--out", required=True, metavar="OUT", help="A .csv, .tsv, .txt or .parquet file, or a .zarr store."
)
@click.option(
    "--inputs", multiple=True, metavar="COLUMNS", help="Where names differ: the columns, in the model's order."
)
@click.option("--keep", multiple=True, metavar="COLUMNS", help="Other columns to copy, such as a run's label.")
@click.option("--interval", is_flag=True, help="Add the prediction interval.")
@click.option("--gradient", is_flag=True, help="Add the gradient, in physical units.")
@click.option("--active", is_flag=True, help="Add the active variables.")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook that has several.")
@text_options
@click.option("--overwrite", is_flag=True, help="Replace OUT.")
@json_option
def command(
    model: str,
    source: str,
    out: str,
    inputs: tuple[str, ...],
    keep: tuple[str, ...],
    interval: bool,
    gradient: bool,
    active: bool,
    sheet: str | None,
    overwrite: bool,
    as_json: bool,
    **text: Any,
) -> None:
    """Predict for each row of SOURCE, a table or a store.

    Inputs are found by name. OUT gets them, and then a column for each output of MODEL,
    or for each point of a curve. Categories are given and written as their labels.
    """
    import distridge
    from distridge.tables.layout import TextOptions
    from distridge.tables.predict import PredictRequest, predict_rows

    request = PredictRequest(distridge.load(model), interval=interval, gradient=gradient, active=active)
    options = TextOptions(**text)
    report = predict_rows(request, source, out, columns_of(inputs), columns_of(keep), options, overwrite, sheet)
    show(report, as_json)
