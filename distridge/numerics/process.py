"""Gaussian processes with the Matérn 5/2 kernel, conditioned on values and gradients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.symmetric import semidefinite_cholesky, solve_factored, solve_lower


def _kernel(left: Array, right: Array) -> tuple[Array, Array, Array]:
    """k(d) = (1 + r + r²/3)·exp(−r) with r = ‖d‖; then s and b, with ∇k = −s·d and ∇s = −b·d."""
    squares = np.vecdot(left, left)[:, None] + np.vecdot(right, right) - 2 * left @ right.T
    distance = np.sqrt(np.maximum(squares, 0))
    bend = np.exp(-distance) / 3
    slope = (1 + distance) * bend
    return 3 * slope + squares * bend, slope, bend


@dataclass(frozen=True, eq=False)
class ProcessProfile:
    """The posterior of a process of unit variance in t = (y − origin) · scale, as the output mean + deviation · g(t).

    `points` (N, dim) are in t. Values were observed at all of them and gradients at the first few. `noise` and
    `weights` have an entry for each observation: the values, then the gradients, one direction after another.
    """

    origin: Array
    scale: Array
    points: Array
    noise: Array
    weights: Array
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def conditioned(cls, y: Array, scale: Array, f: Array, noise: Array, grad: Array, grad_noise: Array) -> Self:
        """From values at y (N, dim), and gradients in y at its first rows, with each row's noise variance."""
        points = y * scale
        noises = np.append(noise, grad_noise / scale[:, None] ** 2)
        factor = semidefinite_cholesky(_covariance(points, len(grad)), noises)
        weights = solve_factored(factor, np.append(f, (grad / scale).T))
        return cls(np.zeros(len(scale)), scale, points, noises, weights)

    @property
    def width(self) -> int:
        return len(self.points)

    @cached_property
    def _sloped(self) -> tuple[Array, Array]:
        """The points with gradients, and those gradients' weights, both (K, dim)."""
        weights = self.weights[len(self.points) :].reshape(len(self.scale), -1).T
        return self.points[: len(weights)], weights

    @cached_property
    def _factor(self) -> Array:
        return semidefinite_cholesky(_covariance(self.points, len(self._sloped[0])), self.noise)

    def _coordinates(self, y: Array) -> Array:
        return (np.atleast_2d(y) - self.origin) * self.scale

    def _along(self, t: Array) -> Array:
        """(t − point) · weight, for each point with a gradient."""
        points, weights = self._sloped
        return t @ weights.T - np.vecdot(points, weights)

    def value(self, y: Array) -> Array:
        t = self._coordinates(y)
        kernel, slope, _ = _kernel(t, self.points)
        along = self._along(t)
        value = kernel @ self.weights[: len(self.points)] + np.vecdot(slope[:, : along.shape[1]], along)
        return (self.mean + self.deviation * value).reshape(y.shape[:-1])[()]

    def gradient(self, y: Array) -> Array:
        t, weights = self._coordinates(y), self._sloped[1]
        _, slope, bend = _kernel(t, self.points)
        pull = slope * self.weights[: len(self.points)]
        pull[:, : len(weights)] += bend[:, : len(weights)] * self._along(t)
        gradient = pull @ self.points - pull.sum(axis=1)[:, None] * t + slope[:, : len(weights)] @ weights
        return (gradient * (self.deviation * self.scale)).reshape(y.shape)

    def uncertainty(self, y: Array) -> Array:
        t, points = self._coordinates(y), self._sloped[0]
        kernel, slope, _ = _kernel(t, self.points)
        to_gradients = slope[:, None, : len(points)] * (t[:, :, None] - points.T)
        half = solve_lower(self._factor, np.hstack([kernel, to_gradients.reshape(len(t), -1)]).T)
        variance = np.maximum(1 - (half * half).sum(axis=0), 1e-14) + np.median(self.noise[: len(self.points)])
        return np.sqrt(variance).reshape(y.shape[:-1])[()]


def _covariance(points: Array, sloped: int) -> Array:
    """Of the observations. Only the upper triangle is filled, which is all that the factorisation reads."""
    count, dim = points.shape
    kernel, slope, bend = _kernel(points, points)
    covariance = np.zeros((count + sloped * dim,) * 2)
    covariance[:count, :count] = kernel
    # Entry (i, a, j): how far point i lies from point j along direction a.
    offsets = points[:, :, None] - points[:sloped].T
    covariance[:count, count:] = (slope[:, None, :sloped] * offsets).reshape(count, -1)
    for axis in range(dim if sloped else 0):
        first = count + axis * sloped
        band = offsets[:sloped, axis:] * (-bend[:sloped, :sloped] * offsets[:sloped, axis])[:, None]
        band[:, 0] += slope[:sloped, :sloped]
        covariance[first : first + sloped, first:] = band.reshape(sloped, -1)
    return covariance


def anisotropic_scale(y: Array, eigenvalues: Array, power: float, length: float) -> Array:
    """Inverse length scales that fall as a power of the eigenvalues, with the data's radius at 1/length."""
    scale = (eigenvalues / max(eigenvalues[0], 1e-300) + 1e-10) ** power
    return scale / (length * np.sqrt(np.mean(y**2, axis=0) @ scale**2) + 1e-300)
