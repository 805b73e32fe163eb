"""Named arrays side by side, as a table."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from distridge.data.blocks import BLOCK_BYTES
from distridge.data.streams import Block
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, check_real
from distridge.tables.cells import is_counter, is_plain_number
from distridge.tables.columns import Names
from distridge.tables.table import Grid, Table, listing, text_matrix
from distridge.tables.variables import Variable, as_strings

MAX_RUN_VALUES = 2**22
# A vector of fewer values may match an axis's length by chance. More unnamed columns are no separate quantities.
MIN_GUESSED_POINTS, MAX_SEPARATE_COLUMNS = 10, 100


@dataclass(frozen=True)
class _Runs:
    """A variable, with its runs along `axis`."""

    variable: Variable
    axis: int

    def __len__(self) -> int:
        return self.variable.shape[self.axis]

    @property
    def other_axes(self) -> list[int]:
        return [axis for axis in range(len(self.variable.shape)) if axis != self.axis]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.variable.shape[axis] for axis in self.other_axes)

    def rows(self, start: int, count: int) -> Array:
        index = (*[slice(None)] * self.axis, slice(start, start + count))
        return np.moveaxis(self.variable.read(index), self.axis, 0).reshape(count, -1)


class ArrayTable(Table):
    """A variable x of shape (N, 3) gives the columns x1, x2 and x3, and the group x.

    `wanted` holds what the user asked for. The axis that the variables among those share is that of the runs.
    """

    def __init__(self, path: Path, variables: Mapping[str, Variable], wanted: Sequence[str]) -> None:
        super().__init__(path, [])
        self.variables = {name: variable for name, variable in variables.items() if variable.shape}
        self.arrays: dict[str, _Runs] = {}
        self.places: list[tuple[str, int]] = []
        wanted = _meant(wanted, list(self.variables))
        self.run_axis = _run_axis([self.variables[name] for name in wanted], self.variables.values())
        labels = {}
        for name, variable in self.variables.items():
            keys = _axis_keys(variable)
            runs = _Runs(variable, keys.index(self.run_axis) if self.run_axis in keys else 0)
            if math.prod(runs.shape) <= MAX_RUN_VALUES:
                declared = [self._declared(runs, axis) for axis in runs.other_axes]
                labels[name] = [None if v is None or v.dtype.kind in "iuf" else as_strings(v) for v in declared]
                self.arrays[name] = runs
            elif name in wanted:
                raise DistridgeError(
                    f"{name} in {path} has the shape {runs.shape} in each run, and a table may have "
                    f"{MAX_RUN_VALUES:,} values. Open it as a Dask array, and wrap it as Samples(x, {{name: array}})."
                )
        labelled = {name: tuple(each[0]) for name, each in labels.items() if each and each[0] is not None}
        for name in self.arrays:
            # Of the matrices with the same labels, only one may have them as its columns' whole names.
            rivals = [other for other in labelled if labelled[other] == labelled.get(name) and len(labels[other]) == 1]
            preferred = [other for other in [*wanted, "x"] if other in rivals][:1] or rivals
            self._add(name, "" if preferred == [name] else name + "_" * (name in labelled), labels[name])

    def _add(self, name: str, stem: str, labels: Sequence[Array | None]) -> None:
        runs, first = self.arrays[name], len(self.names)
        shape, columns = runs.shape, range(first, first + math.prod(runs.shape))
        along = [
            map(str, range(1, size + 1) if each is None else each) for size, each in zip(shape, labels, strict=True)
        ]
        parts = ["_".join(cells) for cells in product(*along)]
        is_single = len(columns) == 1 and all(each is None for each in labels)
        self.names += [name] if is_single else [name and stem + part for part in parts]
        self.places += [(name, place) for place in range(len(columns))]
        self.groups[name] = columns
        if len(shape) == 2 and columns:
            for number, start in enumerate(columns[:: shape[1]]):
                key = number + 1 if labels[0] is None else labels[0][number]
                self.groups.setdefault(f"{stem}{key}", range(start, start + shape[1]))
        if runs.variable.unit:
            self.units |= dict.fromkeys(columns, runs.variable.unit)
        if self.run_axis not in _axis_keys(runs.variable) or name == self.run_axis:
            self.aside.update(columns)

    def grid(self, name: str) -> Grid | None:
        if name not in self.arrays:
            return None
        runs = self.arrays[name]
        axes = [axis for axis in runs.other_axes if runs.variable.shape[axis] > 1]
        found = [self._coordinate(runs, axis) for axis in axes]
        known = [values for _, values, _ in found if values is not None]
        is_numeric = [values.dtype.kind in "iuf" for values in known]
        is_large = len(axes) > 1 or math.prod(runs.shape) > MAX_SEPARATE_COLUMNS
        coords = {
            axis: np.arange(runs.variable.shape[place]) if values is None else values
            for place, (axis, values, _) in zip(axes, found, strict=True)
        }
        return Grid(
            coords, {axis: unit for axis, _, unit in found if unit}, any(is_numeric) or (is_large and not known)
        )

    def _declared(self, runs: _Runs, axis: int) -> Array | None:
        read = runs.variable.axes[axis].values if runs.variable.axes else None
        values = read() if read else None
        return values if values is not None and values.shape == (runs.variable.shape[axis],) else None

    def _coordinate(self, runs: _Runs, axis: int) -> tuple[str, Array | None, str | None]:
        """An axis's name, values and unit: as declared, or those of the one ordered vector that fits it."""
        key, size = _axis_keys(runs.variable)[axis], runs.variable.shape[axis]
        name = key if isinstance(key, str) else "point" if len(runs.shape) == 1 else f"axis{axis}"
        if (values := self._declared(runs, axis)) is not None:
            return name, values if values.dtype.kind in "iuf" else as_strings(values), runs.variable.axes[axis].unit
        if (isinstance(key, str) or size >= MIN_GUESSED_POINTS) and _axis_keys(runs.variable).count(key) == 1:
            vectors = {
                other: np.ravel(vector.read(...)).astype(float)
                for other, vector in self.variables.items()
                if key in _axis_keys(vector) and math.prod(vector.shape) == size and vector.dtype.kind in "iuf"
            }
            ordered = [other for other, each in vectors.items() if abs(np.sign(np.diff(each)).sum()) == size - 1]
            if len(ordered) == 1:
                return re.split("[/.]", ordered[0])[-1], vectors[ordered[0]], self.variables[ordered[0]].unit
        return name, None, None

    def describe(self) -> str:
        if len(self.arrays) == 1 and "" in self.arrays:
            return super().describe()
        shapes = ", ".join(f"{name[:60]!r} {self.variables[name].shape}" for name in list(self.variables)[:60])
        advice = " MATLAB's tables and strings cannot be read: use table2struct, cellstr or writetable."
        return f"Its arrays are {shapes or 'none'}, and its columns {listing(self.names, 20) or 'none'}." + advice * (
            self.path.suffix.lower() == ".mat"
        )

    def holds_text(self, column: int) -> bool:
        return self.variables[self.places[column][0]].dtype.kind in "bSUO"

    def blocks(self, numbers: Sequence[int], texts: Sequence[int] = ()) -> Iterator[Block]:
        lengths = {name: len(self.arrays[name]) for name in {self.places[c][0] for c in (*numbers, *texts)}}
        if len(set(lengths.values())) > 1:
            raise DistridgeError(
                f"The arrays in {self.path} need one row for each run, but their lengths are {lengths}."
            )
        picks: dict[str, dict[int, int]] = {}
        for target, column in enumerate(numbers):
            name, place = self.places[column]
            picks.setdefault(name, {})[target] = place
        indices = {name: (np.array(list(places)), np.array(list(places.values()))) for name, places in picks.items()}
        width = sum(len(self.groups[name]) for name in lengths)
        rows, height = max(lengths.values()), max(1, BLOCK_BYTES // (8 * width))
        for start in range(0, rows, height):
            count = min(height, rows - start)
            parts = {name: self.arrays[name].rows(start, count) for name in lengths}
            values = np.empty((count, len(numbers)))
            for name, (targets, places) in indices.items():
                values[:, targets] = self._numbers(name, parts[name][:, places])
            cells = [np.char.strip(as_strings(parts[name][:, at])) for name, at in map(self.places.__getitem__, texts)]
            yield {"numbers": values, "texts": text_matrix(cells, count), "blank": np.zeros(count, bool)}

    def _numbers(self, name: str, values: Array) -> Array:
        if values.dtype.kind not in "SUO":
            check_real(f"{name or 'The array'} in {self.path}", values.dtype)
            return values
        cells = np.char.strip(as_strings(values))
        cells = np.where(np.isin(np.char.lower(cells), list(self.missing)), "nan", cells)
        try:
            return cells.astype(float)
        except ValueError as error:
            odd = next((str(cell) for cell in cells.flat if not is_plain_number(cell)), str(cells.flat[0]))
            raise DistridgeError(
                f"{name or 'The array'} in {self.path} holds {odd[:60]!r}, which is not a number. Store it as floats, "
                "or declare the input Categorical."
            ) from error


def _meant(choices: Sequence[str], names: Sequence[str]) -> list[str]:
    """The variables that are chosen by name, by a column's name or by a pattern other than "*"."""
    finder, found = Names(names), []
    for choice in (choice.lstrip("/") for choice in choices if choice != "*"):
        found += finder.find(choice) or finder.match(choice) or finder.find(choice.rstrip("0123456789_"))
    return [names[place] for place in dict.fromkeys(found)]


def _axis_keys(variable: Variable) -> list[str | int]:
    """What shows two axes to be the same: their name, or else their length."""
    names = [axis.name for axis in variable.axes] or [""] * len(variable.shape)
    return [name or size for name, size in zip(names, variable.shape, strict=True)]


def _run_axis(wanted: Sequence[Variable], every: Collection[Variable]) -> str | int | None:
    keys = list(map(_axis_keys, wanted or every))
    if not keys:
        return None
    shared = [key for key in keys[0] if all(key in each for each in keys)] if wanted else []
    if named := [key for key in shared or [k for each in keys for k in each] if is_counter(str(key))]:
        return named[0]
    if len(wanted) > 1 and len({each[0] for each in keys}) > 1:
        # Runs in columns, as is common in MATLAB. A length that is not the longest may be shared by chance.
        fitting = [key for key in shared if isinstance(key, str) or key == max(wanted[0].shape)]
        return fitting[0] if fitting else keys[0][0]
    if wanted:
        return keys[0][0]
    # Coordinates and bounds are vectors, and so the runs are along the first axis of the matrices, if there are any.
    leading = Counter(each[0] for each in keys if len(each) > 1) or Counter(each[0] for each in keys)
    return leading.most_common(1)[0][0]
