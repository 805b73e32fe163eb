"""A Gaussian process, conditioned on values and gradients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from distridge.models.gp.kernels import Expansion, Kernel, Pullback, Sites
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor
from distridge.numerics.state import stored
from distridge.numerics.symmetric import semidefinite_cholesky, solve_factored, solve_lower

BAND = 400
MAX_CONSULTED = 1000


def covariance(kernels: tuple[Kernel, ...], constant: float, sites: Sites) -> tuple[Array, list[Pullback]]:
    """Of the observations, without their noise. Only its lower triangle is sure to be whole."""
    total = np.zeros((sites.size, sites.size))
    total[: len(sites.points), : len(sites.points)] = constant
    return total, [kernel.covariance(sites, total) for kernel in kernels]


def cross_covariance(kernels: tuple[Kernel, ...], constant: float, sites: Sites, x: Array) -> Array:
    """(T, observations), with the values at x."""
    total = kernels[0].cross(x, sites)
    for kernel in kernels[1:]:
        total += kernel.cross(x, sites)
    total[:, : len(sites.points)] += constant
    return total


def factored_covariance(kernels: tuple[Kernel, ...], constant: float, sites: Sites, noise: Array) -> Array:
    if sites.sloped:
        return semidefinite_cholesky(covariance(kernels, constant, sites)[0].T, noise)
    # Values alone need half the matrix, and nothing kept for its derivatives.
    points, matrix = sites.points, np.zeros((sites.size, sites.size))
    for top in range(0, len(points), BAND):
        band = cross_covariance(kernels, constant, Sites.of_values(points[top:]), points[top : top + BAND])
        matrix[top : top + BAND, top:] = band
    return semidefinite_cholesky(matrix, noise)


@stored("gaussian_process", 1, "kernels constant points sloped directions noise weights scale consulted")
@dataclass(frozen=True, eq=False)
class GaussianProcess(Predictor):
    """The posterior under the sum of the `kernels` and a `constant`. `noise` and `weights` have an entry for each
    observation at the `Sites` that `points`, `sloped` and `directions` make up. `scale` is the prior's deviation.

    The uncertainty costs the square of the observations at each point. So without gradients it goes by the first few
    points, as many as are `consulted`, which are in a random order.
    """

    kernels: tuple[Kernel, ...]
    constant: float
    points: Array
    sloped: int
    directions: Array
    noise: Array
    weights: Array
    scale: float
    consulted: int = MAX_CONSULTED

    @classmethod
    def conditioned(
        cls,
        kernels: tuple[Kernel, ...],
        constant: float,
        sites: Sites,
        observed: Array,
        noise: Array,
        consulted: int = MAX_CONSULTED,
    ) -> Self:
        factor = factored_covariance(kernels, constant, sites, noise)
        weights = solve_factored(factor, observed)
        scale = float(abs(weights @ observed) / len(weights)) ** 0.5 + 1e-100
        process = cls(kernels, constant, *sites, noise, weights, scale, consulted)
        size = process._consulted.size
        vars(process)["factor"] = factor if size == len(factor) else np.asfortranarray(factor[:size, :size])
        return process

    def __getstate__(self) -> dict[str, Any]:
        """The factor is far larger than the rest, and can be found again."""
        return {name: value for name, value in vars(self).items() if name != "factor"}

    @property
    def sites(self) -> Sites:
        return Sites(self.points, self.sloped, self.directions)

    @property
    def width(self) -> int:
        return len(self.points) + 2 * self.points.shape[1]

    def describe(self) -> dict[str, Any]:
        return {"text": "Gaussian process"}

    @cached_property
    def _expansions(self) -> list[Expansion]:
        return [kernel.expansion(self.sites, self.weights) for kernel in self.kernels]

    @property
    def _consulted(self) -> Sites:
        return self.sites if self.sloped else Sites.of_values(self.points[: self.consulted])

    @cached_property
    def factor(self) -> Array:
        return factored_covariance(self.kernels, self.constant, self._consulted, self.noise[: self._consulted.size])

    def predict(self, x: Array) -> Array:
        level = self.constant * self.weights[: len(self.points)].sum()
        return np.reshape(sum(part.value(np.atleast_2d(x)) for part in self._expansions) + level, x.shape[:-1])[()]

    def gradient(self, x: Array) -> Array:
        return np.reshape(sum(part.gradient(np.atleast_2d(x)) for part in self._expansions), x.shape)

    def uncertainty(self, x: Array) -> Array:
        at, count = np.atleast_2d(x), len(self.points)
        half = solve_lower(self.factor, cross_covariance(self.kernels, self.constant, self._consulted, at).T)
        prior = self.constant + sum(kernel.variance(at) for kernel in self.kernels)
        variance = np.maximum(prior - np.einsum("ij,ij->j", half, half), 1e-14) + np.median(self.noise[:count])
        return self.scale * np.sqrt(variance).reshape(x.shape[:-1])[()]
