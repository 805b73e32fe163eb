"""The polynomial g of a ridge g(y), in the active variables y."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from distridge.models.ridge.fading import Fading
from distridge.numerics.arrays import Array
from distridge.numerics.basis import Basis
from distridge.numerics.predictor import Predictor
from distridge.numerics.state import stored


@stored("clamp_region", 1, "middle half_width radius")
@dataclass(frozen=True, eq=False)
class ClampRegion:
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
        (t, shrink), gradient = self._clipped(y), gradient * self.half_width
        outward = (shrink < 1) * t * (shrink / self.radius)
        return (
            (gradient - outward * np.vecdot(outward, gradient)[..., None]) * shrink * (np.abs(t) < 1) / self.half_width
        )


@stored("polynomial", 1, "basis coefficients rotation region fading runs")
@dataclass(frozen=True, eq=False)
class Polynomial(Predictor):
    """g(y) = coefficients · basis(y @ rotation).

    With a `fading`, that holds where the runs determine it. Beyond a `region` of the argument, g is held constant.
    Beyond that of the `runs`, its error grows, to the output's deviation at half their width further out.
    """

    basis: Basis
    coefficients: Array
    rotation: Array
    region: ClampRegion | None
    fading: Fading | None = None
    runs: ClampRegion | None = None

    @property
    def width(self) -> int:
        return len(self.coefficients)

    @cached_property
    def _gradients(self) -> Array:
        return self.basis.differentiate(self.coefficients)

    def _argument(self, y: Array) -> Array:
        """Laid out with each direction contiguous, as the basis wants it."""
        return (self.rotation.T @ y.T).T

    def _terms(self, argument: Array, held: bool = True) -> Array:
        inside = self.region.pulled_in(argument) if self.region and held else argument
        return self.basis.values_at(inside) if inside.ndim == 1 else self.basis.values(inside.T)

    def describe(self) -> dict[str, Any]:
        return {"text": f"polynomial of degree {self.basis.degree}", "degree": self.basis.degree}

    def predict(self, y: Array) -> Array:
        terms = self._terms(self._argument(y))
        return self._faded(self.coefficients @ terms, terms, Fading.value)

    def gradient(self, y: Array) -> Array:
        argument = self._argument(y)
        terms = self._terms(argument)
        gradients = self._faded(self._gradients @ terms[: self._gradients.shape[1]], terms, self._faded_gradients).T
        return (gradients if self.region is None else self.region.pulled_back(argument, gradients)) @ self.rotation.T

    def uncertainty(self, y: Array) -> Array:
        ones = np.ones(y.shape[:-1])
        if self.fading is None:
            return ones
        argument = self._argument(y)
        growth = self._faded(ones, self._terms(argument, held=False), Fading.uncertainty)
        if self.runs is None:
            return growth
        beyond = np.linalg.norm((argument - self.runs.pulled_in(argument)) / self.runs.half_width, axis=-1)
        return np.maximum(growth, min(self.fading.errors[-1], 1) ** (-np.minimum(beyond, 1) / 2))

    def _faded(self, plain: Array, terms: Array, faded: Callable[[Fading, Array], Array]) -> Array:
        """`plain` (..., N), with the answers of `faded` at the points where the polynomial may not hold."""
        if self.fading is None or not (doubtful := self.fading.is_doubtful(terms)).any():
            return plain
        if terms.ndim == 1:
            return faded(self.fading, terms[:, None])[..., 0][()]
        plain[..., doubtful] = faded(self.fading, terms.compress(doubtful, axis=1))
        return plain

    def _faded_gradients(self, fading: Fading, terms: Array) -> Array:
        derivatives = self.basis.differentiate(fading.local_coefficients(terms))
        return np.einsum("ati,ti->ai", derivatives, terms[: derivatives.shape[1]])
