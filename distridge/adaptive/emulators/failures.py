"""Where runs fail, learnt from those that did: a Gaussian process for the log odds of success, at its mode."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy import special

from distridge.adaptive.emulators.emulator import encoding_of
from distridge.adaptive.history import History
from distridge.models.categories import Encoded
from distridge.models.gp.kernels import Radial, Sites
from distridge.models.gp.posterior import GaussianProcess
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, predicted
from distridge.numerics.symmetric import semidefinite_cholesky, solve_factored

MAX_ROWS = 400
# The prior variances of the log odds, from failures at random to a sharp edge, and the sums of inverse squared lengths.
VARIANCES, SPANS = (0.01, 10.0, 1000.0), (0.3, 3.0, 30.0)
CONSTANT = 4.0
# The log evidence that lengths of each input's own must gain.
LENGTHS_COST = 2.0
NEWTON_STEPS = 12


@dataclass(frozen=True, eq=False)
class Success:
    """The logarithm of the chance that a run at z (T, m) succeeds, counted `power` times."""

    odds: Predictor
    power: int = 1

    @classmethod
    def of(cls, history: History, lacking: Array) -> Self:
        """From the runs that have ended, of which those that are `lacking` (N,) did not give what is needed."""
        rows, encoding = np.flatnonzero(~history.pending)[-MAX_ROWS:], encoding_of(history.inputs)
        x, signs = history.z[rows], np.where(lacking[rows], -1.0, 1.0)
        x = x if encoding is None else encoding(x)
        cost, odds = _likeliest(x, signs, np.ones(x.shape[1]))
        other_cost, other = _likeliest(x, signs, np.mean(odds.gradient(x) ** 2, axis=0) + 1e-300)
        odds = other if other_cost + LENGTHS_COST < cost else odds
        return cls(odds if encoding is None else Encoded(odds, encoding))

    def at(self, z: Array) -> Array:
        return self.power * special.log_expit(predicted(self.odds, z))

    def with_gradient(self, z: Array) -> tuple[Array, Array]:
        odds = self.odds.predict(z)
        slope = self.power * special.expit(-odds)
        return self.power * special.log_expit(odds), slope[:, None] * self.odds.gradient(z)


def success_chance(history: History, lacking: Array) -> Callable[[Array], Array]:
    """The probability that a run at each z (T, m) gives what the `lacking` ones (N,) did not."""
    success = Success.of(history, lacking) if lacking.any() else None
    return lambda z: np.ones(len(z)) if success is None else np.exp(success.at(z))


def _likeliest(x: Array, signs: Array, activity: Array) -> tuple[float, GaussianProcess]:
    metric = np.diag(activity / activity.sum())
    fits = [_mode(Radial(span * metric, variance, 0.0), x, signs) for variance, span in product(VARIANCES, SPANS)]
    return min(fits, key=lambda fit: fit[0])


def _mode(kernel: Radial, x: Array, signs: Array) -> tuple[float, GaussianProcess]:
    """By Newton's method, with minus the log evidence by Laplace's approximation."""
    sites, odds = Sites.of_values(x), np.zeros(len(x))
    prior = kernel.cross(x, sites) + CONSTANT
    for _ in range(NEWTON_STEPS):
        missed = special.expit(-signs * odds)
        noise = 1 / np.maximum(missed * (1 - missed), 1e-12)
        factor = semidefinite_cholesky(prior, noise)
        weights = solve_factored(factor, odds + signs * missed * noise)
        odds = prior @ weights
    cost = weights @ odds / 2 - special.log_expit(signs * odds).sum() + np.log(factor.diagonal() / noise**0.5).sum()
    return float(cost), GaussianProcess((kernel,), CONSTANT, *sites, noise, weights, 1.0)
