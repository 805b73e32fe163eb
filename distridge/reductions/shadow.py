"""What plots need of the runs, in a size that does not depend on their number."""

from dataclasses import dataclass

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.hashing import row_uniforms
from distridge.numerics.space import InputSpace
from distridge.reductions.rows import Rows
from distridge.reductions.standard import usable

MAX_POINTS = 10_000
SIDE_BINS = 160
TOP_BINS = 64


@dataclass(frozen=True, eq=False)
class Projection:
    """Turns the usable rows into rows whose `x` holds the active variables."""

    inputs: InputSpace
    directions: Array

    def __call__(self, rows: Rows) -> Rows:
        rows = usable(Rows(rows.x, rows.f, None, rows.weight, rows.number), self.inputs, False)
        active = (rows.x - self.inputs.centre) @ (self.inputs.gain[:, None] * self.directions)
        return Rows(active, rows.f, None, rows.weights, rows.number)


@dataclass(frozen=True, eq=False)
class Points:
    """How many rows are usable, the range of their active variables and then of f, and a random sample of them."""

    count: int
    low: Array
    high: Array
    sample: Rows


@dataclass(frozen=True, eq=False)
class Scatter:
    """Gathers `Points`."""

    project: Projection
    needs_gradients = False

    def summarise(self, rows: Rows) -> Points:
        rows = self.project(rows)
        values = np.column_stack([rows.x, rows.f])
        low, high = values.min(axis=0, initial=np.inf), values.max(axis=0, initial=-np.inf)
        return Points(len(rows), low, high, _thinned(rows))

    def merge(self, first: Points, second: Points) -> Points:
        low, high = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
        return Points(first.count + second.count, low, high, _thinned(Rows.join([first.sample, second.sample])))


@dataclass(frozen=True, eq=False)
class Cells:
    """Sums over the rows in the cells of two grids.

    `side` holds the weight by first active variable and output. `top` holds the weight by the first two active
    variables, and `top_output` the weighted output; with one direction, both are empty.
    """

    side: Array
    top: Array
    top_output: Array


@dataclass(frozen=True, eq=False)
class Density:
    """Counts every row into `Cells` that span the ranges in `Points`."""

    project: Projection
    low: Array
    high: Array
    needs_gradients = False

    def summarise(self, rows: Rows) -> Cells:
        rows = self.project(rows)
        side = self._sums(rows.x[:, 0], rows.f, -1, SIDE_BINS, rows.weights)
        if rows.x.shape[1] == 1:
            return Cells(side, np.empty((0, 0)), np.empty((0, 0)))
        first, second = rows.x[:, 0], rows.x[:, 1]
        return Cells(side, *(self._sums(first, second, 1, TOP_BINS, w) for w in (rows.weights, rows.weights * rows.f)))

    def merge(self, first: Cells, second: Cells) -> Cells:
        return Cells(first.side + second.side, first.top + second.top, first.top_output + second.top_output)

    def _sums(self, first: Array, other: Array, column: int, bins: int, weights: Array) -> Array:
        cells = self._bin(first, 0, bins) * bins + self._bin(other, column, bins)
        return np.bincount(cells, weights, bins**2).reshape(bins, bins).astype(float)

    def _bin(self, values: Array, column: int, bins: int) -> Array:
        low, width = self.low[column], self.high[column] - self.low[column]
        return np.clip((values - low) / (width or 1) * bins, 0, bins - 1).astype(int)


@dataclass(frozen=True, eq=False)
class Attempts:
    """How many runs were tried, how many of them have no value, and a random sample of at most `most` of them.

    With `failed_rows`, other rows without a value are pending, and are left out.
    """

    most: int
    failed_rows: Array | None
    needs_gradients = False

    def summarise(self, rows: Rows) -> tuple[int, int, Rows]:
        assert rows.number is not None
        tried = np.isfinite(rows.x).all(axis=1)
        if self.failed_rows is not None:
            tried &= np.isfinite(rows.f) | np.isin(rows.number, self.failed_rows)
        rows = Rows(rows.x, rows.f, number=rows.number)[tried]
        return len(rows), int(np.count_nonzero(~np.isfinite(rows.f))), _thinned(rows, self.most)

    def merge(self, first: tuple[int, int, Rows], second: tuple[int, int, Rows]) -> tuple[int, int, Rows]:
        return first[0] + second[0], first[1] + second[1], _thinned(Rows.join([first[2], second[2]]), self.most)


def _thinned(rows: Rows, most: int = MAX_POINTS) -> Rows:
    """The rows whose numbers hash lowest, so that the sample is the same under any chunking."""
    if len(rows) <= most:
        return rows
    assert rows.number is not None
    return rows[np.sort(np.argpartition(row_uniforms(rows.number, 0), most)[:most])]
