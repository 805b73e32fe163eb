"""The function g of a ridge g(y), in the active variables y."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.basis import Basis


class Profile(Protocol):
    """Takes points y (N, dim), or one point (dim,), and answers in the output's units."""

    @property
    def width(self) -> int:
        """How many intermediate values one point takes, which sets the size of a tile."""

    def value(self, y: Array) -> Array:
        """(N,), or a scalar for one point."""

    def gradient(self, y: Array) -> Array:
        """(N, dim), or (dim,) for one point."""

    def uncertainty(self, y: Array) -> Array:
        """(N,): the expected size of the error, up to one factor that validation finds."""


@dataclass(frozen=True, eq=False)
class PolynomialProfile:
    """g(y) = coefficients · basis((y − origin) @ rotation)."""

    basis: Basis
    coefficients: Array
    origin: Array
    rotation: Array

    @property
    def width(self) -> int:
        return len(self.coefficients)

    @cached_property
    def _slopes(self) -> Array:
        return self.rotation @ self.basis.differentiate(self.coefficients)

    def _terms(self, y: Array) -> Array:
        if y.ndim == 1:
            return self.basis.values_at((y - self.origin) @ self.rotation)
        return self.basis.values(self.rotation.T @ y.T - (self.origin @ self.rotation)[:, None])

    def value(self, y: Array) -> Array:
        return self.coefficients @ self._terms(y)

    def gradient(self, y: Array) -> Array:
        return (self._slopes @ self._terms(y)[: self._slopes.shape[1]]).T

    def uncertainty(self, y: Array) -> Array:
        return np.ones(y.shape[:-1])
