"""The labels of pandas and xarray objects, found without importing either library."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.categories import encoded, encoded_rows, found_categories
from distridge.numerics.discrete import Label
from distridge.numerics.names import pairings
from distridge.numerics.space import InputSpace, default_names


def in_input_order(x: Any, inputs: InputSpace | Sequence[str]) -> Any:
    """Points as an array whose last axis holds the `inputs`. A lazy array stays lazy.

    Columns, keys and coordinates are matched by name, and others among them are ignored. What has no names is
    taken in order. Given a space, a column or key of a category holds its labels, and a fixed input may be left out.
    """
    space = inputs if isinstance(inputs, InputSpace) else None
    names = inputs.names if isinstance(inputs, InputSpace) else inputs
    if has(x, "data_vars"):
        x = _points_of_dataset(x, names, space)
    if is_xarray(x):
        return _from_data_array(x, names)
    labels = column_labels(x) or (list(x.keys()) if has(x, "keys") else [])
    if not are_names(labels):
        if space and any(space.labels) and (isinstance(x, list | tuple) or str(getattr(x, "dtype", "")) == "object"):
            x = encoded_rows(x, names, space.labels)
        return x if hasattr(x, "chunks") else real_array("x", x)
    if space is None or not space.discrete:
        return stacked(x, [labels[place] for place in _input_positions(labels, names)])
    given = space.fixed.copy()
    given[space.fixed] = [names[column] in labels for column in np.flatnonzero(space.fixed).tolist()]
    columns = np.flatnonzero(given | ~space.fixed).tolist()
    chosen = [labels[place] for place in _input_positions(labels, [names[column] for column in columns])]
    values = stacked(x, chosen, {label: space.labels[column] for label, column in zip(chosen, columns, strict=True)})
    points = np.tile(space.centre, (*values.shape[:-1], 1))
    points[..., columns] = values
    return points


@dataclass(frozen=True)
class Encoded:
    """A table in which some columns are replaced by the positions of their labels."""

    table: Any
    replaced: dict[Any, Array]

    @property
    def columns(self) -> list[Any]:
        return column_labels(self.table)

    def __getitem__(self, label: Any) -> Array:
        return self.replaced[label] if label in self.replaced else real_array(str(label), self.table[label])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(stacked(self, self.columns), dtype)


def with_categories(x: Any, inputs: Any, weight: Any = None) -> tuple[Any, Any]:
    """A table x with positions in place of labels, and `inputs` with the categories that it did not declare.

    Those are the columns of text or booleans, with the frequencies that they have under `weight`. Anything but a
    table with named columns comes back as it is.
    """
    columns = column_labels(x)
    if not are_names(columns) or len(set(map(str, columns))) < len(columns):
        return x, inputs
    is_named = isinstance(inputs, InputSpace | Mapping) or (
        isinstance(inputs, Collection) and not isinstance(inputs, str) and are_names(list(inputs))
    )
    space = InputSpace.of(inputs, None if is_named else len(columns))
    space = space if is_named else replace(space, names=tuple(map(str, columns)))
    if (places := matching(columns, space.names)) is None:
        return x, inputs
    found, replaced = {}, {}
    for name, place, distribution, own in zip(space.names, places, space.distributions, space.labels, strict=True):
        values = x[columns[place]]
        if distribution is None and (new := found_categories(name, values, lambda: _row_weights(x, weight))):
            found[name], own = new, InputSpace.of([new]).labels[0]
        if own:
            replaced[columns[place]] = encoded(name, values, own)
    return Encoded(x, replaced) if replaced else x, space.arranged(space.names, found) if found else inputs


def _row_weights(table: Any, weight: Any) -> Array | None:
    if weight is None:
        return None
    order = row_order("weight", row_labels(weight), "x", row_labels(table))
    return real_array("weight", weight)[slice(None) if order is None else order]


def matching(labels: Sequence[Any], names: Sequence[Any]) -> list[int] | None:
    """Where each name is among the labels: as it is, or else written into all of them alike, as a is in df_da."""
    if not (len(labels) and len(names)):
        return None
    order = positions(labels, names)
    if order is None and len(labels) == len(names) and are_names(labels):
        ways = pairings(list(map(str, names)), list(map(str, labels)))
        return list(ways.pop()) if len(ways) == 1 else None
    return order


def has(value: Any, attribute: str) -> bool:
    """Asks the class, as a table has each of its columns as an attribute."""
    return hasattr(type(value), attribute)


def is_xarray(value: Any) -> bool:
    return has(value, "isel")


def are_names(labels: Sequence[Any]) -> bool:
    return any(isinstance(label, str) for label in labels)


def column_labels(table: Any) -> list[Any]:
    """Those of a pandas, Polars or Arrow table. Anything else has none."""
    return next((list(getattr(table, name)) for name in ("column_names", "columns") if has(table, name)), [])


def axis_labels(array: Any, dimension: Any) -> Any:
    """The pandas Index of a DataArray's dimension, or nothing."""
    return array[dimension].to_index() if dimension in getattr(array, "coords", ()) else ()


def row_labels(table: Any) -> Any:
    """The Index of a DataFrame or Series, or nothing."""
    table = table.table if isinstance(table, Encoded) else table
    return table.index if has(table, "iloc") and has(table.index, "get_indexer") else ()


def positions(labels: Sequence[Any], names: Sequence[Any]) -> list[int] | None:
    """Where each of the names is, if each is there exactly once."""
    places = {str(label): place for place, label in enumerate(labels)}
    return None if unmatched(labels, names) else [places[str(name)] for name in names]


def unmatched(labels: Sequence[Any], names: Sequence[Any]) -> list[Any]:
    counts = Counter(map(str, labels))
    return [name for name in names if counts[str(name)] != 1]


def row_order(name: str, index: Any, lead: str, wanted: Any) -> Array | None:
    """The positions in `index` of the rows `wanted`, which are `lead`'s. None leaves the rows in their order."""
    if len(index) != len(wanted) or not len(index) or index.equals(wanted):
        return None
    order = index.get_indexer(wanted) if index.is_unique and wanted.is_unique else np.array([-1])
    is_shuffled = order.min() >= 0
    if is_shuffled and not _is_numbering(index):
        return order
    if not is_shuffled and (_is_numbering(index) or _is_numbering(wanted)):
        return None
    # Beside shuffled rows, 0, 1, 2, … may be the labels from before the shuffle, or those of a new table.
    raise DistridgeError(
        f"The rows of {name} are labelled {index[:3].tolist()}…, and those of {lead} {wanted[:3].tolist()}…, so it is "
        f"not clear which belong together. Give both the same index, or pass {name} as a plain array to pair the "
        "rows in order."
    )


def stacked(table: Any, labels: Sequence[Any], categories: Mapping[Any, Sequence[Label] | None] | None = None) -> Array:
    """These columns of a table or a mapping, along a last axis. A number stands for a column that repeats it.

    A column that has `categories` becomes positions among them.
    """
    columns, lead = [], None
    for label in labels:
        own, index = categories and categories.get(label), row_labels(table[label])
        column = encoded(str(label), table[label], own) if own else real_array(str(label), table[label])
        lead = lead or ((str(label), index) if len(index) else None)
        order = row_order(str(label), index, *lead) if lead else None
        columns.append(column if order is None else column[order])
    try:
        return np.stack(np.broadcast_arrays(*columns), axis=-1)
    except ValueError as error:
        shapes = sorted({column.shape for column in columns})
        raise DistridgeError(f"The columns of x must have one length, got the shapes {shapes}.") from error


def _is_numbering(index: Any) -> bool:
    """Whether it is what pandas gives to rows that nobody labelled."""
    return index.name is None and index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))


def _input_positions(labels: Sequence[Any], names: Sequence[str]) -> list[int]:
    if (places := positions(labels, names)) is None:
        raise DistridgeError(
            f"x needs exactly one column for each of the inputs, and has not for {unmatched(labels, names)[:10]}. "
            f"Its columns are {list(labels[:20])}. Rename them, or pass an array in the order {list(names[:20])}."
        )
    return places


def _points_of_dataset(dataset: Any, names: Sequence[str], space: InputSpace | None) -> Any:
    """From a variable for each input, or else from the variable x."""
    has_matrix = "x" in dataset and dataset["x"].ndim == 2
    if not has_matrix and space and space.discrete:
        given = dataset.reset_coords()
        if all(name in given for name in compress(names, ~space.fixed)):
            given = given[[name for name in names if name in given]]
            return {
                name: variable.broadcast_like(given).transpose(*given.dims).values for name, variable in given.items()
            }
    if not has_matrix and all(name in dataset for name in names):
        return dataset.reset_coords()[list(names)].to_dataarray("input")
    if "x" not in dataset:
        raise DistridgeError(
            f"The Dataset needs a variable 'x', or one for each of {list(names[:20])}, and has "
            f"{list(dataset.data_vars)[:20]}. Rename them."
        )
    x = dataset["x"]
    runs = [dimension for dimension in x.dims if "f" in dataset and dimension in dataset["f"].dims]
    x = x.transpose(*runs, ...) if len(runs) == 1 else x
    # A store of ours names its inputs in this attribute, where it has no coordinate for them.
    recorded = [name for entry in dataset.attrs.get("distridge", {}).get("inputs", ()) for name in entry["names"]]
    if x.sizes.get("input") == len(recorded) and not are_names(axis_labels(x, "input")):
        x = x.assign_coords(input=recorded)
    return x


def _from_data_array(array: Any, names: Sequence[str]) -> Any:
    def evidence(axis: int) -> tuple[bool, ...]:
        dimension = array.dims[axis]
        labels = axis_labels(array, dimension)
        # Numbers such as 0, 1, 2 label runs too.
        has_names = len(labels) > 0 and labels.dtype.kind not in "iufmM" and not set(names).isdisjoint(labels)
        return has_names, dimension == "input", dimension != "run", axis == array.ndim - 1

    if array.ndim:
        dimension = array.dims[max(range(array.ndim), key=evidence)]
        array, labels = array.transpose(..., dimension), axis_labels(array, dimension)
        # A model that was fitted to plain arrays has no names to match.
        is_unnamed = tuple(names) == default_names("x", len(labels)) and set(names).isdisjoint(labels)
        places = _input_positions(labels, names) if are_names(labels) and not is_unnamed else positions(labels, names)
        if places is not None and places != list(range(len(labels))):
            array = array.isel({dimension: places})
    return array.data if array.chunks else real_array("x", array.values)


def directions_in_input_order(name: str, directions: Any, names: Sequence[str]) -> Array:
    """A vector (m,) or a matrix (m, k) as a matrix. Its rows are matched by name, if they have names."""
    if has(directions, "T") and not isinstance(directions, np.ndarray):
        directions = in_input_order(directions.T, names).T
    matrix = real_array(name, directions).astype(float)
    return matrix[:, None] if matrix.ndim == 1 else matrix
