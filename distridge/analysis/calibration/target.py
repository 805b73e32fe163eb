"""The tempered posterior of the scores, and the walkers that sample it."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from distridge.analysis.calibration.likelihood import Likelihood
from distridge.analysis.calibration.prior import Prior
from distridge.numerics.arrays import Array

# What a point's gradients, and its error, cost beside its values. Costs are counted, so that a seed fixes the result.
GRADIENT_COST, ERROR_COST = 3, 2
# A call costs as much as this many more points.
OVERHEAD = 40


@dataclass(frozen=True, eq=False)
class Walkers:
    """Points of the prior's scores (N, m), with what the likelihood made of each."""

    scores: Array
    misfit: Array
    deviations: Array
    log_likelihood: Array

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: Array, others: "Walkers") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(others, field.name)


class Target:
    """prior · likelihood^`power`. Its residuals are misfits in units of their usual deviation at that power."""

    def __init__(self, prior: Prior, likelihood: Likelihood) -> None:
        self.prior, self.likelihood = prior, likelihood
        self.power, self.cost, self._whitening = 0.0, 0, np.eye(likelihood.size)

    def temper(self, power: float, walkers: Walkers) -> None:
        root = self.likelihood.root(np.median(walkers.deviations, axis=0))
        self.power, self._whitening = power, np.sqrt(power) * np.linalg.inv(root)

    def walkers(self, scores: Array) -> Walkers:
        self.cost += (1 + ERROR_COST) * (len(scores) + OVERHEAD)
        misfit, deviations = self.likelihood.misfit_and_deviations(self.prior.normalized(scores))
        return Walkers(scores, misfit, deviations, -np.add(*self.likelihood.squares(misfit, deviations)) / 2)

    def log_density(self, walkers: Walkers) -> Array:
        return self.power * walkers.log_likelihood - np.vecdot(walkers.scores, walkers.scores) / 2

    def residuals_of(self, walkers: Walkers) -> Array:
        return walkers.misfit @ self._whitening.T

    def residuals(self, scores: Array) -> Array:
        self.cost += len(scores) + OVERHEAD
        return self.likelihood.misfit(self.prior.normalized(scores)) @ self._whitening.T

    def gradients(self, scores: Array) -> Array:
        """(N, K, m): of the residuals, in the normalised inputs."""
        self.cost += GRADIENT_COST * (len(scores) + OVERHEAD)
        gradients = self._whitening @ self.likelihood.jacobian(self.prior.normalized(scores))
        return np.where(np.isfinite(gradients), gradients, 0)

    def jacobian(self, scores: Array) -> Array:
        """(N, K, m): of the residuals, in the scores."""
        return self.prior.pullback(scores, self.gradients(scores))
