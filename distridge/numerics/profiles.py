"""The function g of a ridge g(y), in the active variables y."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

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
class Region:
    """In t = (y − middle) / half_width, the part of the cube [−1, 1]ⁿ within `radius` of its centre."""

    middle: Array
    half_width: Array
    radius: float

    @classmethod
    def around(cls, y: Array) -> Self:
        low, high = y.min(axis=0), y.max(axis=0)
        # The margin keeps the outermost points inside, whatever the rounding.
        middle, half_width = (low + high) / 2, (high - low) / 2 * (1 + 1e-4) + 1e-300
        return cls(middle, half_width, float(np.linalg.norm((y - middle) / half_width, axis=1).max()) * (1 + 1e-4))

    def _clipped(self, y: Array) -> tuple[Array, Array]:
        """t clipped to the cube, and the factor that then brings it within the radius."""
        t = np.minimum(np.maximum((y - self.middle) / self.half_width, -1), 1)
        return t, self.radius / np.maximum(np.sqrt(np.vecdot(t, t)), self.radius)[..., None]

    def pulled_in(self, y: Array) -> Array:
        """Points outside move to the region's edge."""
        t, shrink = self._clipped(y)
        return self.middle + self.half_width * t * shrink

    def pulled_back(self, y: Array, gradient: Array) -> Array:
        """The gradient at y of g ∘ pulled_in, from that of g at `pulled_in(y)`."""
        (t, shrink), slope = self._clipped(y), gradient * self.half_width
        outward = (shrink < 1) * t * (shrink / self.radius)
        return (slope - outward * np.vecdot(outward, slope)[..., None]) * shrink * (np.abs(t) < 1) / self.half_width


@dataclass(frozen=True, eq=False)
class PolynomialProfile:
    """g(y) = coefficients · basis((y − origin) @ rotation). Beyond a `region` of that argument, g is held constant."""

    basis: Basis
    coefficients: Array
    origin: Array
    rotation: Array
    region: Region | None

    @property
    def width(self) -> int:
        return len(self.coefficients)

    @cached_property
    def _slopes(self) -> Array:
        return self.basis.differentiate(self.coefficients)

    def _argument(self, y: Array) -> Array:
        """Laid out with each direction contiguous, as the basis wants it."""
        if y.ndim == 1:
            return (y - self.origin) @ self.rotation
        return (self.rotation.T @ y.T - (self.origin @ self.rotation)[:, None]).T

    def _terms(self, argument: Array) -> Array:
        inside = argument if self.region is None else self.region.pulled_in(argument)
        return self.basis.values_at(inside) if inside.ndim == 1 else self.basis.values(inside.T)

    def value(self, y: Array) -> Array:
        return self.coefficients @ self._terms(self._argument(y))

    def gradient(self, y: Array) -> Array:
        argument = self._argument(y)
        slopes = (self._slopes @ self._terms(argument)[: self._slopes.shape[1]]).T
        return (slopes if self.region is None else self.region.pulled_back(argument, slopes)) @ self.rotation.T

    def uncertainty(self, y: Array) -> Array:
        return np.ones(y.shape[:-1])
