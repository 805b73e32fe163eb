"""Weighted mean, spread and range of each column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distridge.numerics.arrays import Array

# NumPy reduces down columns at full speed only when a row has about this many.
WIDE_ROW = 512


@dataclass(frozen=True, eq=False)
class Moments:
    """`scatter` is Σ w·(x − mean)², kept about the mean so that a large offset costs no digits."""

    weight: float
    mean: Array
    scatter: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, x: Array, weight: Array | None) -> Self:
        rows, columns = x.shape
        if rows == 0:
            return cls(0.0, np.zeros(columns), np.zeros(columns), np.full(columns, np.inf), np.full(columns, -np.inf))
        weight = np.ones(rows) if weight is None else weight
        total = float(weight.sum())
        mean = weight @ x / total
        squares = x - mean
        squares *= squares
        return cls(total, mean, weight @ squares, _down_columns(np.minimum, x), _down_columns(np.maximum, x))

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        total, shift = self.weight + other.weight, other.mean - self.mean
        share = other.weight / total
        return Moments(
            total,
            self.mean + share * shift,
            self.scatter + other.scatter + self.weight * share * shift**2,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def deviation(self) -> Array:
        """The standard deviation, and exactly 0 for a column that varies by rounding at most."""
        varies = self.high - self.low > 1e-15 * np.abs(self.mean)
        return np.sqrt(self.scatter / self.weight) * varies


def _down_columns(extreme: np.ufunc, x: Array) -> Array:
    rows, columns = x.shape
    fold = min(rows, max(1, WIDE_ROW // columns))
    folded = extreme.reduce(x[: rows // fold * fold].reshape(-1, fold * columns)).reshape(fold, columns)
    return extreme.reduce(extreme(folded, x[-fold:]))
