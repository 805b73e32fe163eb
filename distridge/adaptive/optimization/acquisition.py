"""What a run is worth: its expected improvement, times the chance that it succeeds and meets the constraints.

All is in logarithms, whose slopes do not vanish where the worth is tiny (Ament and others, 2023).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from scipy import special

from distridge.adaptive.emulators.failures import Success
from distridge.adaptive.emulators.posterior import Posterior
from distridge.adaptive.optimization.region import Region
from distridge.adaptive.optimization.secants import Secants
from distridge.analysis.search import Term
from distridge.numerics.arrays import Array

Model = TypeVar("Model", Posterior, Secants)

# Of the penalty for breaking a limit. That of a ball need not be kept so closely.
STIFFNESS, SOFTNESS = 1e4, 0.03
# A corner's worth is divided by e to this power. The uncertainty is always greatest there, and runs in corners say
# little of the directions that matter.
WALL = 2.0


def log_improvement(margin: Array) -> tuple[Array, Array]:
    """log E[max(margin + ε, 0)] for a standard normal ε, and its derivative."""
    near, far = np.clip(margin, -1e3, 5), np.minimum(margin, -1e3)
    # Φ/φ, which stays finite where both vanish.
    ratio = np.sqrt(np.pi / 2) * special.erfcx(-near / np.sqrt(2))
    rest, above = 1 + near * ratio, np.maximum(margin, 5)
    cases = [margin < -1e3, margin > 5]
    density = -(margin**2 + np.log(2 * np.pi)) / 2
    value = np.select(cases, [density - 2 * np.log(-far), np.log(above)], density + np.log(rest))
    return value, np.select(cases, [-far - 2 / far, 1 / above], ratio / rest)


def log_chance(margin: Array) -> tuple[Array, Array]:
    """log Φ, and its derivative."""
    return special.log_ndtr(margin), np.sqrt(2 / np.pi) / special.erfcx(-np.minimum(margin, 30) / np.sqrt(2))


@dataclass(frozen=True, eq=False)
class Factor(Generic[Model]):
    """The chance that a posterior is below `level` on its latent scale, or if it `is_gain`, how far it is expected
    to be. Its deviation counts `doubt` times.
    """

    posterior: Model
    level: float
    is_gain: bool = False
    doubt: float = 1.0

    def at(self, z: Array) -> Array:
        return self._logarithm(*self.posterior.moments(z))[0]

    def with_gradient(self, z: Array) -> tuple[Array, Array]:
        mean, deviation, of_mean, of_deviation = self.posterior.moments_and_gradients(z)
        value, by_mean, by_deviation = self._logarithm(mean, deviation)
        return value, by_mean[:, None] * of_mean + by_deviation[:, None] * of_deviation

    def _logarithm(self, mean: Array, deviation: Array) -> tuple[Array, Array, Array]:
        """And its derivatives in the mean and the deviation."""
        deviation = self.doubt * deviation
        margin = (self.level - mean) / deviation
        value, slope = (log_improvement if self.is_gain else log_chance)(margin)
        return (
            value + self.is_gain * np.log(deviation),
            -slope / deviation,
            self.doubt * (self.is_gain - slope * margin) / deviation,
        )


@dataclass(frozen=True, eq=False)
class Ball:
    """A limit that is positive beyond the distance 1 from `centre`."""

    centre: Array
    metric: Array

    def values(self, t: Array) -> Array:
        return SOFTNESS * (np.vecdot((t - self.centre) @ self.metric, t - self.centre) - 1)

    def gradient(self, t: Array) -> Array:
        return 2 * SOFTNESS * self.metric @ (t - self.centre)


@dataclass(frozen=True, eq=False)
class Acquisition:
    """The sum of the factors' logarithms, at points t of the region's cube, less a penalty for breaking `limits`."""

    region: Region
    factors: tuple[Factor | Success, ...]
    limits: tuple[Term | Ball, ...]
    is_reluctant: bool = True

    @cached_property
    def _wall(self) -> Array:
        is_smooth = self.region.is_smooth
        return WALL * self.is_reluctant * is_smooth / max(is_smooth.sum(), 10)

    def reluctance(self, t: Array) -> Array:
        """To go near the faces of the cube."""
        return t**4 @ self._wall

    def at(self, t: Array) -> Array:
        total = np.zeros(len(t)) + sum(factor.at(self.region.z(t)) for factor in self.factors)
        total -= self.reluctance(t)
        return total - STIFFNESS * sum(np.maximum(limit.values(t), 0) ** 2 for limit in self.limits)

    def with_gradient(self, t: Array) -> tuple[float, Array]:
        """At one point, which need not be on its levels."""
        region, total, gradient = self.region, 0.0, np.zeros(len(t))
        for factor in self.factors:
            value, slope = factor.with_gradient(region.z(t)[None])
            total, gradient = total + value[0], gradient + slope[0] * region.half_width
        for limit in self.limits:
            excess = max(limit.values(t[None])[0], 0)
            total, gradient = total - STIFFNESS * excess**2, gradient - 2 * STIFFNESS * excess * limit.gradient(t)
        return total - float(self.reluctance(t)), gradient - 4 * self._wall * t**3
