"""A model's predictions, from a table or a store to a table or a store."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from distridge.data.blocks import BLOCK_BYTES, block_edges, read_blocks
from distridge.data.location import Location
from distridge.data.run_store import write_runs
from distridge.data.sources import open_zarr
from distridge.data.streams import Block, regroup
from distridge.errors import DistridgeError, import_extra
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import SCALAR, Output, OutputSpace
from distridge.numerics.space import InputSpace, check_names, default_names
from distridge.tables.categories import read_inputs
from distridge.tables.columns import Chooser, Column, Names
from distridge.tables.files import open_table
from distridge.tables.layout import TextOptions
from distridge.tables.outputs import column_names
from distridge.tables.read import with_progress
from distridge.tables.table import Table, listing, text_matrix, without_blanks


class PredictRequest:
    """What is asked of one model, or of a mapping of them, as the arrays of a store."""

    def __init__(self, model: Any, *, interval: bool = False, gradient: bool = False, active: bool = False) -> None:
        self.models: dict[str, Any] = dict(model) if isinstance(model, Mapping) else {model.output: model}
        self.inputs: InputSpace = model.inputs
        self.interval, self.gradient, self.active = interval, gradient, active
        own = {output: _description(each) for output, each in self.models.items()}
        parts = list(own.items())
        if interval:
            parts += [(f"{output}_{end}", own[output]) for output in own for end in ("low", "high")]
        if active:
            parts += [
                (n, SCALAR) for output, m in self.models.items() for n in default_names(f"{output}_active", m.dim)
            ]
        check_names("The result", [name for name, _ in parts])
        self.layout = OutputSpace.of(dict(parts))
        self.width = OutputSpace.of(own).width

    @property
    def header(self) -> list[str]:
        """The names of the columns that a table gets after the inputs."""
        names = [name for output in self.layout.values() for name in column_names(output, output.name)]
        varied = list(compress(self.inputs.names, self.inputs.continuous)) if self.gradient else []
        return names + [f"d{column}_d{name}" for column in names[: self.width] for name in varied]

    def __call__(self, x: Array) -> Block:
        """Rows that the model has no answer for, such as those with an empty cell, get NaN."""
        usable: Any = np.isfinite(self.inputs.warp(x)).all(axis=1)
        f = np.full((len(x), self.layout.width), np.nan)
        grad = np.full((len(x), self.width * self.gradient, x.shape[1]), np.nan)
        if usable.any():
            rows, models = x[usable], self.models.values()
            parts = [model.predict(rows) for model in models]
            parts += [end for model in models if self.interval for end in model.predict_interval(rows)]
            parts += [model.transform(rows) for model in models if self.active and model.dim]
            f[usable] = np.hstack([part.reshape(len(rows), -1) for part in parts])
            if self.gradient:
                grad[usable] = np.hstack([model.gradient(rows).reshape(len(rows), -1, x.shape[1]) for model in models])
                grad[..., ~self.inputs.continuous] = np.nan
        return {"x": x, "f": f, "grad": grad, "usable": usable}


def _description(model: Any) -> Output:
    return model.layout.description if hasattr(model, "layout") else Output(model.unit, shape=())


@dataclass
class PredictReport:
    """`unusable` rows have an input that is missing or impossible, and `outside` ones are beyond declared bounds."""

    out: str
    outputs: list[str]
    rows: int = 0
    unusable: int = 0
    outside: int = 0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [f"Wrote {', '.join(self.outputs)} for {self.rows:,} rows to {self.out}"]
        if self.unusable:
            lines.append(f"Rows with a missing or impossible input, and so no prediction: {self.unusable:,}")
        if self.outside:
            lines.append(f"Rows outside the inputs' declared bounds, where the model extrapolates: {self.outside:,}")
        return "\n".join(lines)


class StoreTable(Table):
    """The inputs of a store. They have no names unless distridge wrote it, or it has coordinates."""

    def __init__(self, location: Location) -> None:
        has_outputs = "f" in location.open_group()
        runs = open_zarr(location, f="f" if has_outputs else "x", grad=None, weight=None)
        self.x, self.labels = runs.x, runs.inputs.labels
        super().__init__(Path(str(location)), runs.inputs.names if runs.has_input_names else [""] * len(runs.inputs))

    def blocks(self, numbers: Sequence[int], texts: Sequence[int] = ()) -> Iterator[Block]:
        for x in read_blocks(self.x, block_edges([self.x])):
            cells = text_matrix([_spelt(x[:, column], self.labels[column]) for column in texts], len(x))
            yield {"numbers": x[:, numbers], "texts": cells, "blank": np.zeros(len(x), bool)}


def _spelt(values: Array, labels: Sequence[Any] | None) -> Array:
    """A column of x as text."""
    if labels is None:
        return values.astype(str)
    return np.array([*map(str, labels), ""], dtype=object)[np.nan_to_num(values, nan=-1).round().astype(int)]


def predict_rows(
    request: PredictRequest,
    source: str,
    out: str,
    inputs: Sequence[str],
    keep: Sequence[str],
    options: TextOptions,
    overwrite: bool,
    sheet: str | None = None,
) -> PredictReport:
    """Write the inputs and the predictions for each row of `source`. `inputs` and `keep` choose its columns."""
    origin, target = Location.of(source), Location.of(out)
    if origin == target:
        raise DistridgeError(f"{target} is the source, which would be lost. Write to another path.")
    if not overwrite and not target.is_vacant():
        raise DistridgeError(f"{target} already exists. Choose another path, or pass --overwrite.")
    is_store = not origin.is_local or os.path.isdir(origin.address) or origin.address.endswith(".zip")
    table = StoreTable(origin) if is_store else open_table(source, options, sheet, [*inputs, *request.inputs.names])
    chooser = Chooser(table)
    space = request.inputs
    # A fixed input needs no column.
    is_left_out = [
        is_fixed and chooser.named("inputs", name) is None
        for name, is_fixed in zip(space.names, space.fixed, strict=True)
    ]
    if len(chooser.choose("--inputs", inputs) if inputs else _unnamed(table)) == len(space):
        is_left_out = [False] * len(space)
    read = ~np.array(is_left_out)
    places = _input_places(chooser, list(compress(space.names, read)), inputs)
    kept = [c for c in chooser.choose("--keep", keep, places) if c.place not in places] if keep else []
    report = PredictReport(str(target), list(request.models))
    blocks = with_progress("Predicting", _predicted(request, table, read, places, kept, report))
    if target.address.rstrip("/").endswith(".zarr"):
        if kept or (request.gradient and len(request.layout) > len(request.models)):
            raise DistridgeError(
                "A store has no place for --keep, or for --gradient along with --interval or --active. Write a table."
            )
        write_runs(target, map(_stored, blocks), space, request.layout, overwrite=overwrite)
        return report
    import_extra("pyarrow", "tables")
    from distridge.tables.write import write_table

    labels = [name or f"column{place + 1}" for place, name in kept]
    names = [*labels, *space.names, *request.header]
    try:
        check_names("The result", names)
    except DistridgeError as error:
        raise DistridgeError(f"{error} To rename a kept column, use --keep NEW=OLD.") from error
    write_table(target, names, (_columns(space, block) for block in blocks), overwrite=overwrite)
    return report


def _input_places(chooser: Chooser, names: Sequence[str], choices: Sequence[str]) -> list[int]:
    """The column of each of the model's inputs: by name, and in order only where the columns' names say nothing."""
    table = chooser.table
    if choices:
        chosen = chooser.choose("--inputs", choices)
        finder = Names([column.name for column in chosen])
        order = [place for name in names for place in finder.find(name)]
        places = [chosen[n].place for n in (order if len(order) == len(chosen) == len(names) else range(len(chosen)))]
        if len(places) != len(names) or len(set(places)) != len(names):
            raise DistridgeError(f"--inputs must choose a column for each of {listing(names)}, and each column once.")
        return places
    found = [chooser.named("inputs", name) for name in names]
    places = [place for place in found if place is not None]
    if len(set(places)) == len(names):
        return places
    if len(unnamed := _unnamed(table)) == len(names):
        return list(unnamed)
    absent = [name for name, place in zip(names, found, strict=True) if place is None or found.count(place) > 1]
    raise DistridgeError(
        f"{table.path} has no column for the model's inputs {listing(absent)}. {table.describe()} "
        f"Name the columns as in the model, or list all {len(names)} in the model's order with --inputs."
    )


def _unnamed(table: Table) -> range:
    """The columns that may be taken in order."""
    if "x" in table.groups:
        return table.groups["x"] if table.names[table.groups["x"][0]] in ("x", "x1") else range(0)
    return range(len(table.names) if table.is_bare else 0)


def _predicted(
    request: PredictRequest, table: Table, read: Array, places: list[int], kept: list[Column], report: PredictReport
) -> Iterator[Block]:
    """`read` marks the inputs that the table has, in the columns `places`."""
    space = request.inputs
    present = InputSpace.of(dict(compress(zip(space.names, space.distributions, strict=True), read)))
    blocks = without_blanks(read_inputs(table, present, places, texts=[column.place for column in kept]))
    # A short table of inputs may stand for a great many values of a field.
    width = request.layout.width + request.gradient * request.width * len(space)
    height = max(1, 8 * BLOCK_BYTES // (8 * width))
    for block in (part for whole in blocks for part in regroup([whole], height)):
        x = np.tile(space.low, (len(block["numbers"]), 1))
        x[:, read] = block["numbers"]
        space.check_levels(x, f"{table.path} (row 0 is its case {report.rows + 1:,})")
        result = request(x)
        report.rows += len(x)
        report.unusable += int((~result["usable"]).sum())
        report.outside += int(((x < space.low) | (x > space.high)).any(axis=1).sum())
        yield result | {"texts": block["texts"]}
    if not report.rows:
        raise DistridgeError(f"{table.path} has no rows. Check the file.")


def _columns(space: InputSpace, block: Block) -> list[Array]:
    x = [
        _spelt(values, labels) if labels else values for values, labels in zip(block["x"].T, space.labels, strict=True)
    ]
    slopes = block["grad"][..., space.continuous].reshape(len(block["x"]), -1)
    return [*block["texts"].T, *x, *block["f"].T, *slopes.T]


def _stored(block: Block) -> Block:
    arrays = {name: block[name] for name in ("f", "grad") if block[name].size}
    return {"x": block["x"]} | {name: array[:, 0] if array.shape[1] == 1 else array for name, array in arrays.items()}
