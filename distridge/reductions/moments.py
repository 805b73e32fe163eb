"""Weighted mean, spread and range of each column."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from distridge.numerics.arrays import Array, by_column, dot, down_columns


@dataclass(frozen=True, eq=False)
class Moments:
    """`scatter` is Σ w·(x − mean)², kept about the mean so that a large offset costs no digits."""

    weight: float
    mean: Array
    scatter: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, x: Array, weight: Array | None, product: Callable[[Array, Array], Array] = dot) -> Self:
        rows, columns = x.shape
        if rows == 0:
            return cls(0.0, np.zeros(columns), np.zeros(columns), np.full(columns, np.inf), np.full(columns, -np.inf))
        weights = np.ones(rows) if weight is None else weight
        total, low, high = float(weights.sum()), down_columns(np.fmin, x), down_columns(np.fmax, x)
        mean = product(weights, x) / total
        if weight is None and columns > 16 and (np.abs(mean) < high - low).all():
            # With no offset to cancel, one sweep does.
            return cls(total, mean, np.einsum("ij,ij->j", x, x) - total * mean**2, low, high)
        squares = by_column(np.subtract, x, mean)
        squares *= squares
        return cls(total, mean, product(weights, squares), low, high)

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

    @cached_property
    def deviation(self) -> Array:
        """The standard deviation, and exactly 0 for a column that varies by rounding at most."""
        varies = self.high - self.low > 1e-15 * np.abs(self.mean)
        return np.sqrt(self.scatter / self.weight) * varies
