"""The few rows that stand out, wherever in the store they are."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from distridge.numerics.arrays import Array, coordinates
from distridge.numerics.predictor import Predictor, Projected, predicted
from distridge.reductions.rows import Rows


class Largest(NamedTuple):
    """Some rows, and the size by which they were picked."""

    rows: Rows
    size: Array

    def limited(self, count: int) -> "Largest":
        if len(self.size) <= count:
            return self
        chosen = np.sort(np.argpartition(-self.size, count)[:count])
        return Largest(self.rows[chosen], self.size[chosen])

    def joined(self, other: "Largest", count: int) -> "Largest":
        return Largest(Rows.join([self.rows, other.rows]), np.append(self.size, other.size)).limited(count)


@dataclass(frozen=True, eq=False)
class Beyond:
    """At most `count` rows whose value is further than `reach` from `centre`, or whose gradient is above `steep`."""

    centre: float
    reach: float
    steep: float
    count: int

    @property
    def needs_gradients(self) -> bool:
        return self.steep < np.inf

    def summarise(self, rows: Rows) -> Largest:
        size = np.abs(rows.f - self.centre) / self.reach
        if rows.grad is not None:
            size = np.maximum(size, gradient_norms(rows.grad) / self.steep)
        chosen = np.flatnonzero(size > 1)
        return Largest(rows[chosen], size[chosen]).limited(self.count)

    def merge(self, first: Largest, second: Largest) -> Largest:
        return first.joined(second, self.count)


def gradient_norms(grad: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.sqrt(np.minimum(np.vecdot(grad, grad), 1e300))


class Misses(NamedTuple):
    """Σ w and Σ w·r² over some rows, and those with the largest w·r²."""

    weight: float
    squares: float
    worst: Largest


@dataclass(frozen=True, eq=False)
class Residuals:
    """A predictor's `Misses` on the rows. With a `scaling` (mean, gain), their inputs are (rows.x − mean)·gain."""

    predictor: Predictor
    count: int
    scaling: tuple[Array, Array] | None = None
    needs_gradients = False

    def summarise(self, rows: Rows) -> Misses:
        weights = rows.weights
        mean, gain = self.scaling or (0.0, 1.0)
        if self.scaling and isinstance(ridge := self.predictor, Projected):
            # Scaling the directions spares a copy of x.
            values = predicted(ridge.inner, coordinates(ridge.directions, rows.x, self.scaling).T)
        else:
            values = predicted(self.predictor, (rows.x - mean) * gain if self.scaling else rows.x)
        squares = weights * (rows.f - values) ** 2
        worst = Largest(replace(rows, grad=None, has_grad=None), squares).limited(self.count)
        chosen = np.flatnonzero(worst.size > 0)
        some = worst.rows[chosen]
        return Misses(
            weights.sum(), squares.sum(), Largest(replace(some, x=(some.x - mean) * gain), worst.size[chosen])
        )

    def merge(self, first: Misses, second: Misses) -> Misses:
        worst = first.worst.joined(second.worst, self.count)
        return Misses(first.weight + second.weight, first.squares + second.squares, worst)


def without(values: Array, gradients: Array, rows: Rows) -> Rows:
    """Stored rows, of which those numbered `values` have no result, and those numbered `gradients` no gradient."""
    if (gone := np.isin(rows.numbers, values)).any():
        rows = replace(rows, f=np.where(gone, np.nan, rows.f))
    if rows.grad is not None and (gone := np.isin(rows.numbers, gradients)).any():
        rows = replace(rows, grad=np.where(gone[:, None], np.nan, rows.grad))
    return rows
