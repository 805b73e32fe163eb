"""A process's marginal likelihood, and the settings that maximise it.

Its derivative is one contraction of K⁻¹ − ααᵀ with each kernel's. The overall variance has a closed form.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from distridge.models.gp.kernels import Sites
from distridge.models.gp.parameters import Chain, Part, cut
from distridge.models.gp.posterior import GaussianProcess, covariance
from distridge.models.learner import Convergence
from distridge.models.warps import Warp, warped_rows, with_warps
from distridge.numerics import lapack as threaded
from distridge.numerics.arrays import Array
from distridge.numerics.descent import minimise
from distridge.numerics.predictor import Predictor
from distridge.reductions.rows import Rows

CONSTANT = 1.0
# The noise variances, over the process's: their floor, and the centre and deviation of their logarithms' prior.
MIN_NOISE, NOISE, NOISE_SPREAD = 1e-12, -7.0, 5.0
# The noise variance of a derivative that is missing.
UNSEEN = 1e30
# The search ends when its last few steps gain less log likelihood than this, plus this for each gradient's component.
TOLERANCE, GRADIENT_TOLERANCE = 0.25, 0.03

Parameters = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Noise:
    """The variances of the values' and the gradients' noise. `smoothing` fixes the first, and `gradient_weight`
    their ratio.
    """

    smoothing: float | None = None
    gradient_weight: float | None = None
    count = 2

    def at(self, parameters: Array) -> tuple[Array, Chain]:
        free = np.exp(np.minimum(NOISE + NOISE_SPREAD * parameters, 20))
        jacobian = np.diag(NOISE_SPREAD * free)
        if self.smoothing is not None:
            free[0], jacobian[0] = self.smoothing, 0
        if self.gradient_weight:
            free[1], jacobian[1] = free[0] / self.gradient_weight, jacobian[0] / self.gradient_weight
        return free + MIN_NOISE, lambda by_noise: by_noise @ jacobian


@lru_cache(maxsize=8)
def _lower_triangle(size: int) -> Array:
    return np.tri(size, dtype=bool)


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows of which the first `sloped` have their gradients observed, along `directions` (m, q)."""

    rows: Rows
    sloped: int
    directions: Array

    @property
    def size(self) -> int:
        return len(self.rows) + self.sloped * self.directions.shape[1]

    @cached_property
    def is_on_axes(self) -> bool:
        return bool(np.count_nonzero(self.directions) == self.directions.shape[1])

    @cached_property
    def seen(self) -> Array:
        """(K, q): which derivatives along the directions are known."""
        return (
            np.broadcast_to(~self.rows.known[: self.sloped], (self.sloped, len(self.directions))) @ abs(self.directions)
            == 0
        )

    def warped(self, inputs: Warp | None, output: Warp | None) -> tuple[Sites, Array, Array]:
        """The sites, what was observed there, and those gradients whole, (K, m)."""
        rows = warped_rows(self.rows, inputs, output)
        grad = rows.x[:0] if rows.grad is None else rows.grad[: self.sloped]
        return Sites(rows.x, self.sloped, self.directions), np.append(rows.f, (grad @ self.directions).T), grad

    def noise(self, variances: Array, unseen: float = UNSEEN) -> Array:
        lightness = 1 / self.rows.weights
        of_derivatives = np.where(self.seen.T, variances[1] * lightness[: self.sloped], unseen)
        return np.append(variances[0] * lightness, of_derivatives)


class Learnt(NamedTuple):
    """`cost` is minus the logarithm of the posterior density, up to a constant."""

    parameters: Parameters
    cost: float
    status: Convergence
    evaluations: int


@dataclass(frozen=True, eq=False)
class Prior:
    """A process's kernels and noise, and the bends of its warps, each by name."""

    kernels: Mapping[str, Part]
    noise: Noise = field(default_factory=Noise)
    input_bends: Part | None = None
    output_bend: Part | None = None

    @cached_property
    def _parts(self) -> dict[str, Part]:
        parts = {**self.kernels, "noise": self.noise, "inputs": self.input_bends, "output": self.output_bend}
        return {name: part for name, part in parts.items() if part is not None}

    @property
    def count(self) -> int:
        return sum(part.count for part in self._parts.values())

    def named(self, vector: Array) -> dict[str, Array]:
        return dict(zip(self._parts, cut(vector, list(self._parts.values())), strict=True))

    def values(self, parameters: Parameters) -> dict[str, Any]:
        return {name: part.at(parameters[name])[0] for name, part in self._parts.items()}

    def learn(self, observations: Observations, start: Parameters, iterations: int) -> Learnt:
        """A part's parameters that `start` lacks begin at 0."""
        vector = np.zeros(self.count)
        for name, part in self.named(vector).items():
            given = start.get(name, part)[: len(part)]
            part[: len(given)] = given
        tolerance = TOLERANCE + GRADIENT_TOLERANCE * observations.sloped * observations.directions.shape[1]
        found = minimise(lambda at: self.cost(observations, at), vector, tolerance, iterations)
        status = Convergence.CONVERGED if found.converged else Convergence.ITERATION_LIMIT
        return Learnt(self.named(found.point), found.value, status, found.evaluations)

    def cost(self, observations: Observations, vector: Array) -> tuple[float, Array]:
        """And its gradient. It is infinite where the covariance cannot be factored."""
        values, chains = {}, {}
        for name, parameters in self.named(vector).items():
            values[name], chains[name] = self._parts[name].at(parameters)
        inputs, output = values.get("inputs"), values.get("output")
        sites, observed, grad = observations.warped(inputs, output)
        matrix, pullbacks = covariance(tuple(values[name] for name in self.kernels), CONSTANT, sites)
        size, count = len(matrix), len(sites.points)
        matrix.flat[:: size + 1] += observations.noise(values["noise"])
        # The lower triangle here is the upper one of the transpose, which LAPACK works on in place.
        if not threaded.factor(factor := matrix.T, b"U") or not np.isfinite(factor[-1, -1]):
            return np.inf, vector
        weights = lapack.dpotrs(factor, observed)[0]
        seen = observations.seen
        variance = weights @ observed / (count + seen.sum()) + 1e-300
        cost = (count + seen.sum()) / 2 * np.log(variance) + np.log(factor.diagonal()).sum() + vector @ vector / 2
        threaded.invert(factor, b"U")
        # Twice the derivative in the covariance.
        twice = np.where(_lower_triangle(size), matrix, matrix.T)
        twice -= np.outer(weights / variance, weights)
        by_fields, by_points = zip(*(pullback(twice) for pullback in pullbacks), strict=True)
        slopes = {name: chains[name](fields) / 2 for name, fields in zip(self.kernels, by_fields, strict=True)}
        by_noise = twice.diagonal() * observations.noise(np.ones(2), 0) / 2
        slopes["noise"] = chains["noise"](np.array([by_noise[:count].sum(), by_noise[count:].sum()]))

        # A warp changes what was observed, so its Jacobian counts. The inputs' needs derivatives along the axes.
        by_values, by_gradients = sites.split(weights / variance)
        rows, sloped, by_stretch = observations.rows, sites.sloped, by_gradients * grad
        if inputs is not None:
            moved, stretched = inputs.by_bend(rows.x)
            of_inputs = seen @ np.abs(sites.directions.T)
            cost += (of_inputs * np.log(inputs(rows.x[:sloped])[1])).sum()
            by_bend = (sum(by_points) / 2 * moved).sum(axis=0) + ((of_inputs - by_stretch) * stretched[:sloped]).sum(
                axis=0
            )
            slopes["inputs"] = chains["inputs"](by_bend)
        if output is not None:
            moved, stretched = (each[:, 0] for each in output.by_bend(rows.f[:, None]))
            observations_of = 1 + np.pad(seen.sum(axis=1), (0, count - sloped))
            cost -= observations_of @ np.log(output(rows.f[:, None])[1][:, 0])
            by_bend = by_values @ moved + by_stretch.sum(axis=1) @ stretched[:sloped] - observations_of @ stretched
            slopes["output"] = chains["output"](np.array([by_bend]))
        return float(cost), np.concatenate([slopes[name] for name in self._parts]) + vector

    def posterior(self, observations: Observations, parameters: Parameters) -> Predictor:
        values = self.values(parameters)
        inputs, output = values.get("inputs"), values.get("output")
        sites, observed, _ = observations.warped(inputs, output)
        kernels, noise = tuple(values[name] for name in self.kernels), observations.noise(values["noise"])
        return with_warps(GaussianProcess.conditioned(kernels, CONSTANT, sites, observed, noise), inputs, output)
