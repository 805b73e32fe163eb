"""Reading the measurements of one output from a table."""

from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.names import folded
from distridge.numerics.outputs import PlacedOutput
from distridge.tables.files import open_table, read_rows
from distridge.tables.layout import TextOptions

# A coordinate may miss its point by this share of the least spacing, as printed digits make it.
NEAR = 0.02


def read_measured(path: Any, name: str, layout: PlacedOutput | None, options: TextOptions) -> Array:
    """(repeats, *shape), with NaN for what was not measured. `layout` is None for a number.

    If a column is named as the output, it alone holds values. Columns named as its axes say where each row lies.
    """
    table, shape, coords = open_table(path, options), layout.shape if layout else (), layout.coords if layout else {}
    # Without a unit, such as the (s) of "time (s)".
    names = [{folded(each), folded(each.split("(")[0].split("[")[0])} for each in table.names]
    axes = {axis: c for axis in coords for c, own in enumerate(names) if folded(axis) in own}
    others = [c for c in range(len(names)) if c not in {*axes.values(), *table.bookkeeping, *table.aside}]
    columns = [c for c in others if folded(name) in names[c]] or others
    is_placed = bool(axes) and len(axes) == len(coords) and all(each.dtype.kind in "fiu" for each in coords.values())
    blocks = list(read_rows(table, [*columns, *(axes.values() if is_placed else ())]))
    if not (blocks and columns):
        raise DistridgeError(f"{path} holds no values of {name}. {table.describe()}")
    cells, blank = (np.concatenate([block[key] for block in blocks]) for key in ("numbers", "blank"))
    values, size = cells[:, : len(columns)], int(np.prod(shape))
    if is_placed:
        along = zip(coords.items(), cells[~blank, len(columns) :].T, strict=True)
        points = np.ravel_multi_index([_places(path, axis, own, given) for (axis, own), given in along], shape)
        return _gathered(points, values[~blank], size).reshape(-1, *shape)
    if size == 1 and len(columns) > 1 and table.has_header:
        raise DistridgeError(f"{path} must have one column, or one named {name!r}. {table.describe()}")
    # In a single column, an empty line is an empty cell.
    values = values if len(values) == size else values[~blank]
    if len(values) == size and values.shape != shape:
        for axis, own in coords.items():
            if len(columns) > 1 and own.shape == (size,) and own.dtype.kind in "fiu" and _is_axis(values, own):
                raise DistridgeError(
                    f"A column of {path} looks like the axis {axis!r}. Name it so in a header, or leave it out."
                )
        return values.T.reshape(-1, *shape)
    if values.shape == shape or size in (1, len(columns)):
        return values.reshape(-1, *shape)
    raise DistridgeError(
        f"{path} has {len(values):,} rows of {len(columns)} values, but {layout} has {size:,} points. Give a row for "
        f"each, or say where each row lies in columns named {', '.join(coords)}."
    )


def _is_axis(values: Array, own: Array) -> bool:
    """Whether the first column is the coordinate, or counts the rows."""
    is_count = bool(np.all(np.diff(values[:, 0]) == 1)) and values[0, 0] in (0, 1)
    return is_count or np.allclose(values[:, 0], own, rtol=1e-3, atol=1e-3 * np.ptp(own))


def _places(path: Any, axis: str, own: Array, given: Array) -> Array:
    order = np.argsort(own)
    ordered = own[order].astype(float)
    places = np.searchsorted((ordered[1:] + ordered[:-1]) / 2, given)
    allowed = NEAR * np.diff(ordered).min(initial=np.ptp(ordered)) + 1e-6 * np.abs(given)
    if (off := ~(np.abs(ordered[places] - given) <= allowed)).any():
        raise DistridgeError(
            f"{path} has a row at {axis} = {given[off][0]:g}, and the model's nearest point is at "
            f"{ordered[places[off][0]]:g}. Give values only at the model's points, in its units."
        )
    return order[places]


def _gathered(points: Array, values: Array, size: int) -> Array:
    """(repeats, size), from rows (N, columns) at these points. A point that comes again is a repeat."""
    order = np.argsort(points, kind="stable")
    turn = np.arange(len(points)) - np.searchsorted(points[order], points[order])
    gathered = np.full((turn.max(initial=0) + 1, values.shape[1], size), np.nan)
    gathered[turn, :, points[order]] = values[order]
    return gathered
