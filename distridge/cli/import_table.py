"""`distridge import`: a table of runs to a store."""

import csv
import re
from collections.abc import Callable, Iterable
from typing import Any

import click

from distridge.cli.options import json_option, show
from distridge.errors import DistridgeError

DISTRIBUTIONS = "uniform(LOW,HIGH), loguniform(LOW,HIGH), normal(MEAN,STD) or lognormal(MU,SIGMA)"


def text_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the fields of `TextOptions`."""
    delimiters = {",": ",", ";": ";", "|": "|", "tab": "\t", "space": " "}
    options = [
        click.option(
            "--delimiter",
            type=click.Choice(list(delimiters)),
            metavar="MARK",
            callback=lambda _context, _option, name: delimiters.get(name),
            help="Between cells: ',', ';', '|', tab or space. Told from the file by default.",
        ),
        click.option(
            "--decimal", type=click.Choice([".", ","]), help="The decimal mark. Told from the file by default."
        ),
        click.option("--header", type=click.IntRange(min=0), metavar="LINE", help="The header's line, or 0 for none."),
        click.option("--encoding", metavar="NAME", help="Of text that is not UTF-8, such as cp1252."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def columns_of(texts: Iterable[str]) -> list[str]:
    """The columns in comma-separated lists. Double quotes protect a name that holds a comma."""
    return [name.strip() for names in csv.reader(texts, skipinitialspace=True) for name in names if name.strip()]


def _distribution(text: str) -> tuple[str, Any]:
    """The inputs that `[INPUTS=]KIND(A,B)` is for, and the distribution."""
    from distridge.numerics.distributions import LogNormal, LogUniform, Normal, Uniform

    kinds: dict[str, Any] = {kind.kind: kind for kind in (Uniform, LogUniform, Normal, LogNormal)}
    found = re.fullmatch(r"(?:(.+)=)?\s*([\w-]+)\s*\(([^,]+),([^,]+)\)\s*", text)
    try:
        if found:
            kind = kinds[re.sub("[-_]", "", found[2].lower())]
            return found[1] or "*", kind(float(found[3]), float(found[4]))
    except (KeyError, ValueError):
        pass
    raise DistridgeError(f"--distribution takes {DISTRIBUTIONS}, after 'INPUTS=' for some inputs only. Got {text!r}.")


@click.command("import")
@click.argument("tables", nargs=-1, required=True, metavar="TABLE [OUTPUTS_TABLE [GRADIENTS_TABLE]]")
@click.option("-o", "--out", "store", required=True, metavar="STORE", help="The store to create.")
@click.option("--inputs", multiple=True, required=True, metavar="COLUMNS", help="The inputs' columns.")
@click.option("--outputs", multiple=True, required=True, metavar="COLUMNS", help="The outputs' columns.")
@click.option(
    "--gradients", multiple=True, metavar="[OUTPUT=]COLUMNS", help="One output's gradient. Repeat for others."
)
@click.option(
    "--grad-units",
    type=click.Choice(["physical", "normalized"]),
    default="physical",
    show_default=True,
    help="The inputs that the gradients were taken in.",
)
@click.option("--weight", metavar="COLUMN", help="A column of weights.")
@click.option(
    "-d",
    "--distribution",
    multiple=True,
    metavar="[INPUTS=]KIND(A,B)",
    help=f"For all inputs, or for some: {DISTRIBUTIONS}. Repeat for others.",
)
@text_options
@click.option("--overwrite", is_flag=True, help="Replace STORE if it is a store of runs.")
@json_option
def command(
    tables: tuple[str, ...],
    store: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    gradients: tuple[str, ...],
    grad_units: str,
    weight: str | None,
    distribution: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    **text: Any,
) -> None:
    """Turn a table of runs (text, Parquet, .npy or .npz) into a store.

    COLUMNS is a comma-separated list of names, patterns ('x*') and positions from 1 (2-19).
    NAME=POSITION names a column that has no header. Empty and NaN cells mark failed runs.

    \b
    distridge import runs.csv -o runs.zarr --inputs 'x*' --outputs drag \\
        --gradients 'ddrag*' --distribution 'uniform(-1,1)'
    """
    from distridge.tables.layout import TextOptions
    from distridge.tables.read import import_runs
    from distridge.tables.runs import TableRuns

    declared: dict[str, Any] = {}
    for names, density in map(_distribution, distribution):
        for name in columns_of([names]):
            if declared.setdefault(name, density) != density:
                raise DistridgeError(
                    f"--distribution gives two for {name!r}. Name the inputs of each: INPUTS=KIND(A,B)."
                )
    by_output: dict[str, list[str]] = {}
    for entry in gradients:
        output, _, columns = entry.rpartition("=")
        by_output.setdefault(output.strip(), []).extend(columns_of([columns]))
    slopes = by_output[""] if list(by_output) == [""] else by_output or None
    runs = TableRuns(
        tables, columns_of(inputs), columns_of(outputs), slopes, grad_units, weight, declared, TextOptions(**text)
    )
    show(import_runs(runs, store, overwrite=overwrite), as_json)
