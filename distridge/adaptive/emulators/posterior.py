"""What the runs so far say of one output: a Gaussian process, on a scale where it is nearly Gaussian."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from distridge.models.categories import Encoding
from distridge.models.gp.kernels import Radial, Sites
from distridge.models.gp.posterior import GaussianProcess, cross_covariance
from distridge.models.warps import Warp
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import in_tiles, predicted
from distridge.numerics.symmetric import eigenpairs, semidefinite_cholesky, solve_lower

# Variances are differences of numbers near 1, and mean nothing below this.
MIN_VARIANCE = 1e-14
# Of Student's t, by which a forecast is judged.
FREEDOM = 4


@dataclass(frozen=True, eq=False)
class OutputScale:
    """The rising map warp((f − centre) / spread)."""

    centre: float
    spread: float
    warp: Warp

    def latent(self, values: Array | float) -> Array:
        return self.warp((np.asarray(values, float)[..., None] - self.centre) / self.spread)[0][..., 0]

    def slope(self, values: Array) -> Array:
        return self.warp((values[:, None] - self.centre) / self.spread)[1][:, 0] / self.spread

    def physical(self, latent: Array | float) -> Array:
        return self.centre + self.spread * self.warp.inverse(np.asarray(latent, float)[..., None])[0][..., 0]


@dataclass(frozen=True, eq=False)
class Posterior:
    """Of the latent output, without its noise, at normalised inputs z (T, m).

    `factor` is Cholesky's, for the process's observations and then the `pending` points, which are encoded.
    `name` says which kind of process it is.
    """

    process: GaussianProcess
    scale: OutputScale
    encoding: Encoding | None
    factor: Array
    pending: Array
    name: str

    def latent(self, values: Array | float) -> Array:
        return self.scale.latent(values)

    def physical(self, latent: Array | float) -> Array:
        return self.scale.physical(latent)

    @property
    def noise(self) -> float:
        """The deviation of a run's latent value about the process."""
        return self.process.scale * float(self.process.noise[0]) ** 0.5

    @cached_property
    def metric(self) -> Array:
        """(m, m): the inverse squared lengths of the main kernel. Categories have 0."""
        kernel = self.process.kernels[0]
        assert isinstance(kernel, Radial)
        return self._pulled_back(self._pulled_back(kernel.metric).T)

    def mean(self, z: Array) -> Array:
        return predicted(self.process, self._encoded(z))

    def gradient(self, z: Array) -> Array:
        """Of the mean, (T, m)."""
        return self._pulled_back(in_tiles(self.process.gradient, self._encoded(z), self.process.width))

    def moments(self, z: Array) -> tuple[Array, Array]:
        """The mean and the deviation, (T,) each."""
        mean, deviation = in_tiles(lambda x: np.column_stack(self._moments(x)[:2]), self._encoded(z), self._size).T
        return mean, deviation

    def moments_and_gradients(self, z: Array) -> tuple[Array, Array, Array, Array]:
        """The mean and the deviation, and then their gradients (T, m)."""
        x, count = self._encoded(z), len(self.process.weights)
        mean, deviation, half = self._moments(x)
        weights, kernels = solve_lower(self.factor, half, transposed=True).T, self.process.kernels
        both = np.vstack([np.broadcast_to(self.process.weights, (len(x), count)), weights[:, :count]])
        twice = np.vstack([x, x])
        of_mean, explained = np.split(
            np.asarray(sum(kernel.cross_gradient(twice, self.process.sites, both) for kernel in kernels)), 2
        )
        if len(self.pending):
            sites = Sites.of_values(self.pending)
            explained += sum(kernel.cross_gradient(x, sites, weights[:, count:]) for kernel in kernels)
        of_variance = sum(kernel.variance_gradient(x) for kernel in kernels) - 2 * explained
        of_deviation = self.process.scale**2 / (2 * deviation[:, None]) * of_variance
        return mean, deviation, self._pulled_back(of_mean), self._pulled_back(of_deviation)

    def surprise(self, z: Array, values: Array) -> Array:
        """(T,): minus the log density of these physical results, but for a constant. Its tails are Student's."""
        mean, deviation = self.moments(z)
        spread = np.hypot(deviation, self.noise)
        tail = (FREEDOM + 1) / 2 * np.log1p(((self.latent(values) - mean) / spread) ** 2 / FREEDOM)
        return np.log(spread / self.scale.slope(values)) + tail

    def covariance(self, first: Array, second: Array) -> Array:
        """(T, U), between two sets of points."""
        first, second = self._encoded(first), self._encoded(second)
        explained = self._moments(first)[2].T @ self._moments(second)[2]
        return self.process.scale**2 * (self._prior(first, Sites.of_values(second)) - explained)

    def condition(self, z: Array) -> Self:
        """As if runs at z had given the mean. That stays as it is, and the deviation near them falls."""
        if not len(z):
            return self
        x, size = self._encoded(z), self._size
        half = self._moments(x)[2]
        factor = np.zeros((size + len(x), size + len(x)), order="F")
        factor[:size, :size], factor[size:, :size] = self.factor, half.T
        values, vectors = eigenpairs(self._prior(x, Sites.of_values(x)) - half.T @ half)
        noise = self.process.noise[0] + 1e3 * MIN_VARIANCE
        factor[size:, size:] = semidefinite_cholesky(vectors * values @ vectors.T, noise)
        return replace(self, factor=factor, pending=np.vstack([self.pending, x]))

    @property
    def _size(self) -> int:
        return len(self.factor)

    def _encoded(self, z: Array) -> Array:
        return z if self.encoding is None else self.encoding(z)

    def _pulled_back(self, gradient: Array) -> Array:
        return gradient if self.encoding is None else self.encoding.pullback(gradient)

    def _prior(self, x: Array, sites: Sites) -> Array:
        return cross_covariance(self.process.kernels, self.process.constant, sites, x)

    def _moments(self, x: Array) -> tuple[Array, Array, Array]:
        """And the covariances with the observations, divided by the factor."""
        process = self.process
        cross = self._prior(x, process.sites)
        mean = cross @ process.weights
        if len(self.pending):
            cross = np.hstack([cross, self._prior(x, Sites.of_values(self.pending))])
        half = solve_lower(self.factor, cross.T)
        prior = process.constant + sum(kernel.variance(x) for kernel in process.kernels)
        return mean, process.scale * np.sqrt(np.maximum(prior - np.vecdot(half.T, half.T), MIN_VARIANCE)), half
