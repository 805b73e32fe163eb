"""The limit state: how far inside the event a run would be, as the runs so far tell it."""

from dataclasses import dataclass, replace

import numpy as np

from distridge.adaptive.conditions import Condition
from distridge.adaptive.emulators.emulator import Emulator
from distridge.adaptive.emulators.posterior import Posterior
from distridge.adaptive.reliability.ridge import RidgeEmulator, RidgePosterior
from distridge.adaptive.reliability.scale import Scale
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.rows import Rows

# With more inputs and no gradients, directions cost so many runs that their uncertainty must count.
FEW_INPUTS = 10
# How many surprising runs are followed up, and by how many of the output's deviations an unexplained one was missed.
SURPRISES, UNEXPLAINED = 4, 0.5
# Curvature in single inputs counts if it explains half of what this many leading directions leave of the gradients.
LEADING = 6
TIED = 0.15
# What the logarithm must gain. `Emulator` bends the output itself, and needs help only with the extremes.
LOG_COST, RIDGE_LOG_COST = 0.45, 0.05


@dataclass(frozen=True, eq=False)
class LimitState:
    """The margin is positive inside the event. The `posterior` is of the scaled output less z² · `curvature`, and its
    deviations are taken times `inflation`.
    """

    posterior: Posterior | RidgePosterior
    scale: Scale
    sign: int
    curvature: Array
    inflation: float = 1.0

    @property
    def noise(self) -> float:
        return self.inflation * self.posterior.noise

    @property
    def size(self) -> int:
        """The number of observations, which sets what a prediction costs."""
        return len(self.posterior.factor)

    def surprises(self) -> tuple[Array, bool]:
        """The rows near the event that are most unexpectedly so, and whether one in it is beyond explaining.

        Among many inputs, such a run may be all that shows of a region, as one run cannot turn the directions.
        """
        if not isinstance(posterior := self.posterior, RidgePosterior):
            return np.empty(0, int), False
        margin, residuals = self.sign * (posterior.runs.f - posterior.latent(0.0)), self.sign * posterior.residuals
        # The outputs have a deviation of 1.
        near = np.flatnonzero(margin >= min(-0.5, np.quantile(margin, 0.8)))
        is_unexplained = (margin > 0) & (margin - residuals < -max(UNEXPLAINED, 4 * posterior.noise))
        return posterior.runs.numbers[near[np.argsort(-residuals[near])[:SURPRISES]]], bool(is_unexplained.any())

    def moments(self, z: Array) -> tuple[Array, Array]:
        """The margin's mean, and its deviation without the noise."""
        mean, deviation = self.posterior.moments(z)
        return self.sign * (mean - self.posterior.latent(-(z**2) @ self.curvature)), self.inflation * deviation

    def covariance(self, first: Array, second: Array) -> Array:
        return self.inflation**2 * self.posterior.covariance(first, second)

    def forecast(self, z: Array) -> Array:
        """(T, 3): the output at the mean less one deviation, at the mean, and at one more, before any inflation."""
        mean, deviation = self.posterior.moments(z)
        latent = mean[:, None] + np.outer(np.hypot(deviation, self.posterior.noise), [-1, 0, 1])
        return self.scale.inverse(self.posterior.physical(latent) + (z**2 @ self.curvature)[:, None])


class LimitStateLearner:
    """Keeps an emulator warm for as long as the output's scale stays. `directions` are an earlier learner's."""

    def __init__(self, inputs: InputSpace, event: Condition, directions: Array | None = None) -> None:
        self.inputs, self.event, self.directions = inputs, event, directions
        self._emulators: dict[tuple[str, bool, bool], Emulator | RidgeEmulator] = {}

    def update(self, rows: Rows, is_unchosen: Array) -> LimitState:
        is_ridge = needs_directions(self.inputs, rows.grad is not None)
        scale = Scale.suiting(self.event, rows.f, rows.f[is_unchosen], RIDGE_LOG_COST if is_ridge else LOG_COST)
        f, slopes = scale(rows.f)
        rows = replace(rows, f=f, grad=None if rows.grad is None else rows.grad * slopes[:, None])
        curvature = _curvature(rows)
        if curvature.any():
            grad = (rows.grad - 2 * curvature * rows.x) * rows.known
            rows = replace(rows, f=rows.f - rows.x**2 @ curvature, grad=grad)
        # A warp could gain likelihood without end by crowding values that are equal.
        warps = np.unique(f, return_counts=True)[1].max() <= max(2, TIED * len(f))
        key = scale.kind, is_ridge, warps
        if key not in self._emulators:
            emulator = Emulator(self.inputs, warps=warps)
            self._emulators = {key: RidgeEmulator(emulator.encoding, self.directions) if is_ridge else emulator}
        # Where there are too many runs, the latest count, and as many of the earliest, which are spread widely.
        places = np.arange(len(rows))
        posterior = self._emulators[key].update(rows, np.maximum(places, len(rows) - 3 * places))
        if isinstance(posterior, RidgePosterior):
            self.directions = posterior.directions
        return LimitState(posterior, scale, self.event.sign, curvature)


def needs_directions(inputs: InputSpace, has_gradients: bool) -> bool:
    return not has_gradients and int(np.count_nonzero(~inputs.fixed)) > FEW_INPUTS


def _curvature(rows: Rows) -> Array:
    """(m,): the coefficients of the inputs' squares. A process, with gradients along few directions, misses them."""
    found, known = np.zeros(rows.x.shape[1]), np.broadcast_to(rows.known, rows.x.shape)
    columns = known.any(axis=0)
    whole = np.ix_(known[:, columns].all(axis=1), columns)
    if rows.grad is None or min(rows.x[whole].shape) <= max(2 * LEADING, FEW_INPUTS):
        return found
    x, grad = 2 * rows.x[whole], rows.grad[whole]
    for _ in range(4):
        left = grad - x * found[columns]
        others = eigenpairs(left.T @ left)[1][:, LEADING:]
        projection = others @ others.T
        pull = np.sum(x * (grad @ projection), axis=0)
        found[columns] = np.linalg.lstsq(projection * (x.T @ x), pull, rcond=1e-3)[0]
    return found * (found[columns] @ pull > np.sum((grad @ others) ** 2) / 2 + 1e-12 * np.sum(grad**2))
