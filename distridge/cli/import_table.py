"""`distridge import`: a table of runs to a store."""

import csv
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import click

from distridge.cli.options import json_option, show
from distridge.errors import DistridgeError

DISTRIBUTIONS = (
    "uniform(LOW,HIGH), loguniform(LOW,HIGH), normal(MEAN,STD), lognormal(MU,SIGMA), integer(LOW,HIGH), "
    "categorical(LABEL,LABEL,...) or fixed(VALUE)"
)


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


def _label(text: str) -> Any:
    """A boolean or a number, if it is spelt as one."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?", text):
        return int(text) if text.lstrip("-").isdigit() else float(text)
    return text


def _value(text: str) -> Any:
    """As a label, but also a number in any other spelling, such as .5 or 1E5. 007 stays a name."""
    is_number = re.fullmatch(r"[-+]?(?!0\d)(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text)
    return float(text) if is_number and _label(text) == text else _label(text)


def _distribution(text: str) -> tuple[str, Any]:
    """The inputs that `[INPUTS=]KIND(A,B)` is for, and the distribution."""
    from distridge.numerics.discrete import Categorical, Fixed, Integer
    from distridge.numerics.distributions import LogNormal, LogUniform, Normal, Uniform

    kinds: dict[str, Any] = {kind.kind: kind for kind in (Uniform, LogUniform, Normal, LogNormal, Integer)}
    pattern = r"(?:(.+)=)?\s*((?:log[-_]?)?(?:uniform|normal)|integer|categorical|fixed)\s*\((.+)\)\s*"
    if found := re.fullmatch(pattern, text, re.IGNORECASE):
        names, kind, values = found[1] or "*", re.sub("[-_]", "", found[2].lower()), columns_of([found[3]])
        if kind == "categorical":
            return names, Categorical(list(map(_label, values)))
        if kind == "fixed" and len(values) == 1:
            return names, Fixed(_value(values[0]))
        if kind in kinds and len(values) == 2:
            with suppress(ValueError):
                return names, kinds[kind](*map(float, values))
    raise DistridgeError(f"--distribution takes {DISTRIBUTIONS}, after 'INPUTS=' for some inputs only. Got {text!r}.")


def _assignments(option: str, form: str, texts: Iterable[str]) -> list[tuple[str, str]]:
    pairs = [text.partition("=")[::2] for text in texts]
    if wrong := [name for name, value in pairs if not (name.strip() and value.strip())]:
        raise DistridgeError(f"{option} takes {form}, got {wrong[0]!r}.")
    return [(name.strip(), value.strip()) for name, value in pairs]


def _joint(distribution: Iterable[str], correlation: Iterable[str], shares: Iterable[str]) -> dict[str, Any]:
    """The arguments of `TableRuns` that declare the inputs."""
    declared: dict[str, Any] = {}
    for names, density in map(_distribution, distribution):
        for name in columns_of([names]):
            if declared.setdefault(name, density) != density:
                raise DistridgeError(
                    f"--distribution gives two for {name!r}. Name the inputs of each: INPUTS=KIND(A,B)."
                )
    pairs = {tuple(columns_of([n])): _value(r) for n, r in _assignments("--correlation", "A,B=NUMBER", correlation)}
    return {"distributions": declared, "correlation": pairs, "shares": [columns_of([group]) for group in shares]}


@click.command("import")
@click.argument("tables", nargs=-1, required=True, metavar="TABLE [OUTPUTS_TABLE [GRADIENTS_TABLE]]")
@click.option("-o", "--out", "store", required=True, metavar="STORE", help="The store to create.")
@click.option("--inputs", multiple=True, required=True, metavar="COLUMNS", help="The inputs' columns.")
@click.option("--outputs", multiple=True, metavar="COLUMNS", help="The outputs' columns.")
@click.option("--curve", multiple=True, metavar="NAME=COLUMNS", help="Columns that are one output. Repeat for others.")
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
@click.option("--correlation", multiple=True, metavar="A,B=NUMBER", help="Of two inputs' normal scores.")
@click.option("--shares", multiple=True, metavar="INPUTS", help="Inputs that sum to 1.")
@click.option("--unit", multiple=True, metavar="NAMES=UNIT", help="Of inputs or outputs. Repeat for others.")
@click.option("--failed", multiple=True, metavar="MARKER", help="The number or word of a failed run, or none.")
@click.option("--label", metavar="COLUMN", help="The column that joins several files. Told from them by default.")
@click.option("--sheet", multiple=True, metavar="NAME", help="A workbook's sheet. Repeat for outputs and gradients.")
@text_options
@click.option("--overwrite", is_flag=True, help="Replace STORE if it is a store of runs.")
@json_option
def command(
    tables: tuple[str, ...],
    store: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    curve: tuple[str, ...],
    gradients: tuple[str, ...],
    grad_units: str,
    weight: str | None,
    distribution: tuple[str, ...],
    correlation: tuple[str, ...],
    shares: tuple[str, ...],
    unit: tuple[str, ...],
    failed: tuple[str, ...],
    label: str | None,
    sheet: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    **text: Any,
) -> None:
    """Turn a table of runs (text, Excel, Parquet, NumPy, MATLAB, HDF5 or NetCDF) into a store.

    COLUMNS is a comma-separated list of names, patterns ('x*') and positions from 1 (2-19).
    NAME=POSITION names a column that has no header. Empty and NaN cells mark what a run lacks.
    Inputs that hold text, or True and False, become categories.

    \b
    distridge import runs.csv -o runs.zarr --inputs 'x*' --outputs drag \\
        --gradients 'ddrag*' --distribution 'uniform(-1,1)'
    """
    from distridge.numerics.space import check_names
    from distridge.tables.layout import TextOptions
    from distridge.tables.read import import_runs
    from distridge.tables.runs import TableRuns

    if not (outputs or curve):
        raise click.UsageError("Choose the outputs with --outputs or --curve.")
    results: dict[str, Any] = dict.fromkeys(check_names("--outputs", columns_of(outputs)))
    for name, columns in _assignments("--curve", "NAME=COLUMNS", curve):
        results[name] = [*(results.get(name) or ()), *columns_of([columns])]
    units = {name: text for names, text in _assignments("--unit", "NAMES=UNIT", unit) for name in columns_of([names])}
    by_output: dict[str, list[str]] = {}
    for entry in gradients:
        output, _, columns = entry.rpartition("=")
        by_output.setdefault(output.strip(), []).extend(columns_of([columns]))
    slopes = by_output[""] if list(by_output) == [""] else by_output or None
    runs = TableRuns(
        tables,
        columns_of(inputs),
        results,
        slopes,
        grad_units,
        weight,
        options=TextOptions(**text),
        sheet=sheet or None,
        label=label,
        failed=failed or None,
        units=units,
        **_joint(distribution, correlation, shares),
    )
    show(import_runs(runs, store, overwrite=overwrite), as_json)
