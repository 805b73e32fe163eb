"""The outputs that are chosen from a table: single columns, and sets of columns that are one curve or field."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import Output, OutputSpace, PlacedOutput
from distridge.tables.claims import Claims, final_names
from distridge.tables.columns import Column, as_list, is_pattern

# A hyphen after a word joins, as in v-1, and is no sign.
COORDINATE = re.compile(r"((?:(?<![^\W_])-)?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)")


class _Chosen(NamedTuple):
    name: str
    places: list[int]
    description: Output


def choose_outputs(claims: Claims, outputs: Any) -> tuple[list[int], OutputSpace]:
    """The columns in the order of a flat row, and what they make up."""
    given = list(outputs.items()) if isinstance(outputs, Mapping) else [(each, None) for each in as_list(outputs)]
    table, keys = claims.table, [key for key, value in given if not _is_columns(claims, value)]
    if not given or (
        table.is_bare and len(keys) == len(given) == len(table.names) > 1 and not any(map(is_pattern, keys))
    ):
        columns = claims.claim("outputs", keys)
        chosen = [_scalar(claims, c, Output.of(c.name, value)) for c, (_, value) in zip(columns, given, strict=True)]
    else:
        # Patterns go last, so that "*" means the rest.
        order = sorted(range(len(given)), key=lambda number: is_pattern(given[number][0]))
        found = {number: _choose(claims, *given[number]) for number in order}
        chosen = [each for number in sorted(found) for each in found[number]]
    names = final_names("outputs", [Column(0, each.name) for each in chosen], "f", alone="f")
    layout = OutputSpace.of({name: each.description for name, each in zip(names, chosen, strict=True)})
    return [place for each in chosen for place in each.places], layout


def column_names(output: PlacedOutput, name: str) -> list[str]:
    """A header for each of an output's values, as in voltage[time=0.5], from which its coordinates can be read back."""
    along = [[f"{axis}={value}".removesuffix(".0") for value in values] for axis, values in output.coords.items()]
    names = [f"{name}[{' '.join(point)}]" for point in product(*along)] if output.shape else [name]
    return names if len(set(names)) == len(names) else [f"{name}[{number}]" for number in range(len(names))]


def _is_columns(claims: Claims, value: Any) -> bool:
    """Whether a value of the mapping `outputs` chooses columns. Otherwise it describes them, as for `Samples`."""
    if isinstance(value, str):
        return bool(claims.chooser.names.match(value) if is_pattern(value) else re.fullmatch(r"\d+-\d+", value))
    return isinstance(value, list | tuple | range)


def _choose(claims: Claims, key: Any, value: Any) -> list[_Chosen]:
    if _is_columns(claims, value):
        return [_field(claims, str(key), as_list(value), Output())]
    description, table = Output.of(str(key), value), claims.table
    name, source = "", key
    if isinstance(key, str) and "=" in key and not (claims.chooser.names.find(key) or claims.chooser.names.match(key)):
        name, source = map(str.strip, key.split("=", 1))
    array = claims.chooser.group(source)
    grid = table.grid(array) if array is not None else None
    if description.coords or description.shape or (grid and grid.is_field):
        return [_field(claims, name or str(source).strip("*?[_ "), [source], description)]
    columns = claims.claim("outputs", [key])
    return [
        _scalar(claims, each, description) for each in (claims.without_labels(columns) if is_pattern(key) else columns)
    ]


def _scalar(claims: Claims, column: Column, description: Output) -> _Chosen:
    return _Chosen(column.name, [column.place], Output(description.unit or claims.unit(*column), shape=()))


def _field(claims: Claims, name: str, choices: Sequence[Any], description: Output) -> _Chosen:
    table = claims.table
    places = [column.place for column in claims.claim(f"output {name!r}", choices, bare_names=False)]
    array = claims.chooser.group(choices[0]) if len(choices) == 1 else None
    coord_units: dict[str, str] = {}
    if array is not None and (grid := table.grid(array)):
        coords, coord_units = grid.coords, grid.units
    else:
        coords, order = _header_coordinates([table.names[place] for place in places], any(map(is_pattern, choices)))
        places = [places[number] for number in order]
    shape = tuple(map(len, coords.values())) or (len(places),) * (len(places) > 1)
    if not description.fits(shape):
        # Only a row of columns may be folded. An array's own axes would be scrambled.
        if len(shape) > 1 or description.shape is None or math.prod(description.shape) != len(places):
            raise DistridgeError(
                f"outputs describes {name!r} as {description.extent}, but in {table.path} it has the shape {shape}. "
                "Make them agree."
            )
        shape, coords, coord_units = description.shape, {}, {}
    units = {claims.unit(place, name) for place in places}
    found = Output(units.pop() if len(units) == 1 else None, coords, shape=shape, coord_units=coord_units)
    return _Chosen(name, places, description.over(found))


def _header_coordinates(names: Sequence[str], may_sort: bool) -> tuple[dict[str, Array], Sequence[int]]:
    """The numbers in which alone the names differ, by axis, and the order of the columns along them."""
    parts, as_given = list(map(COORDINATE.split, names)), range(len(names))
    if len(names) < 2 or len({tuple(part[::2]) for part in parts}) > 1:
        return {}, as_given
    numbers = np.array([[float(cell.replace(",", ".")) for cell in part[1::2]] for part in parts])
    varying = np.flatnonzero(np.ptp(numbers, axis=0))
    named = [re.search(r"([^\W\d_]\w*) ?= ?$", parts[0][2 * place]) for place in varying]
    axes = [found[1] if found else "point" for found in named]
    points = numbers[:, varying]
    grid = [np.unique(values) for values in points.T]
    if len(set(axes)) < len(axes) or not len(np.unique(points, axis=0)) == math.prod(map(len, grid)) == len(names):
        return {}, as_given
    if len(axes) == 1 and (not may_sort or (np.diff(points[:, 0]) < 0).all()):
        return {axes[0]: points[:, 0]}, as_given
    return dict(zip(axes, grid, strict=True)), np.lexsort(points.T[::-1]).tolist()
