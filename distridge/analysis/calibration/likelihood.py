"""The Gaussian likelihood of measurements, with the surrogates' errors beside the noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from distridge.analysis.calibration.measurement import Measurement
from distridge.analysis.calibration.response import Response
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.validation.held_out import HeldOut

# Keeps a covariance positive definite where the noise is lost in the rounding of the surrogate's error.
JITTER = 1e-12
# The greatest ratio of a measurement to a prediction that the growth of the error is followed over.
MAX_SKEW = 10.0


@dataclass(frozen=True, eq=False)
class Term:
    """One output's measured points, reduced to as many as it has coefficients c, or fewer.

    `matrix` @ c − `target` is the misfit, in units of the noise and of the error of truncation. No c removes the χ²
    `rest`, of which that error may have made `allowance`.
    """

    measurement: Measurement
    response: Response
    seen: Array
    matrix: Array
    target: Array
    rest: float
    allowance: float

    @classmethod
    def of(cls, measurement: Measurement, response: Response) -> Self:
        seen = np.isfinite(measurement.value) & np.isfinite(response.centre)
        if not seen.any():
            raise DistridgeError(
                f"The runs have no value of {measurement.layout.name!r} where it was measured. Leave it out of "
                "observed, or add runs that give it."
            )
        scale = np.hypot(measurement.noise[seen], np.sqrt(response.truncated[seen]))
        rows = np.vstack([response.basis[:, seen], (measurement.value - response.centre)[seen]]) / scale
        _, sizes, modes = np.linalg.svd(response.modes[:, seen] / scale, full_matrices=False)
        rows -= rows @ modes.T * (1 - 1 / np.hypot(1, sizes)) @ modes
        span, matrix = np.linalg.qr(rows[:-1].T)
        target = rows[-1] @ span
        rest, allowance = np.sum((rows[-1] - span @ target) ** 2), np.sum(response.truncated[seen] / scale**2)
        return cls(measurement, response, seen, matrix, target, float(rest), float(allowance))

    @property
    def freedom(self) -> int:
        """Of `rest`."""
        return int(np.count_nonzero(self.seen)) - len(self.target)

    def deviations(self, z: Array, values: Array) -> Array:
        """An error that grows with the value is skewed, so it is taken halfway from the `values` to the measurement."""
        deviations = self.response.deviations(z)
        if not (growth := self.response.growth):
            return deviations
        return deviations * (self.measurement.value / values.clip(1e-300)).clip(1 / MAX_SKEW, MAX_SKEW) ** (growth / 2)


class Likelihood:
    """Of normalised inputs z (N, m). The misfit (N, K) has the covariance I + A D R D Aᵀ, where A is the terms'
    matrices, D the deviations of all the coefficients at z, and R the correlation of their errors.
    """

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = tuple(terms)
        varying = [term for term in terms if len(term.target)]
        if not varying:
            names = [term.measurement.layout.name for term in terms]
            raise DistridgeError(f"{names} is the same in every run, and so says nothing of the inputs.")
        self._varying, self._responses = varying, [term.response for term in varying]
        self._matrix = block_diag(*(term.matrix for term in varying))
        self._target = np.concatenate([term.target for term in varying])
        self._correlation = error_correlation([held for each in self._responses for held in each.held_out])

    @property
    def size(self) -> int:
        return len(self._target)

    def misfit(self, z: Array) -> Array:
        return np.hstack([response.values(z) for response in self._responses]) @ self._matrix.T - self._target

    def jacobian(self, z: Array) -> Array:
        """(N, K, m), of the misfit."""
        return self._matrix @ np.concatenate([response.gradients(z) for response in self._responses], axis=1)

    def misfit_and_deviations(self, z: Array) -> tuple[Array, Array]:
        values = [response.values(z) for response in self._responses]
        deviations = [term.deviations(z, own) for term, own in zip(self._varying, values, strict=True)]
        return np.hstack(values) @ self._matrix.T - self._target, np.hstack(deviations)

    def root(self, deviations: Array) -> Array:
        """Cholesky's factors (..., K, K) of the misfit's covariance."""
        scaled = self._matrix * deviations[..., None, :]
        identity = np.eye(self.size)
        return np.linalg.cholesky(identity + scaled @ self._correlation @ scaled.mT * (1 + JITTER * identity))

    def squares(self, misfit: Array, deviations: Array) -> tuple[Array, Array]:
        """χ², and the logarithm of the covariance's determinant. The first is infinite where the model fails."""
        with np.errstate(over="ignore"):
            is_finite = np.isfinite(np.sum(misfit**2, axis=1) + np.sum((deviations @ self._matrix.T) ** 4, axis=1))
        root = self.root(np.where(is_finite[:, None], deviations, 0))
        white = np.linalg.solve(root, np.where(is_finite[:, None], misfit, 0)[..., None])[..., 0]
        return np.where(is_finite, np.vecdot(white, white), np.inf), 2 * np.log(root.diagonal(0, 1, 2)).sum(axis=1)


def error_correlation(held_out: Sequence[HeldOut | None]) -> Array:
    """Among errors on the same held-out runs, shrunk toward none by as much as chance would give."""

    def runs(place: int) -> int:
        return len(held.actual) if (held := held_out[place]) else 0

    correlation = np.eye(len(held_out))
    for count, group in groupby(sorted(range(len(held_out)), key=runs), key=runs):
        if count and len(places := list(group)) > 1:
            errors = np.array([(h.actual - h.predicted) / h.uncertainty for place in places if (h := held_out[place])])
            errors /= np.linalg.norm(errors, axis=1, keepdims=True) + 1e-300
            among, apart = errors @ errors.T, ~np.eye(len(places), dtype=bool)
            chance = np.sum((errors**2 @ errors.T**2 - among**2 / count)[apart])
            kept = np.clip(1 - chance / (np.sum(among[apart] ** 2) + 1e-300), 0, 1 - 1 / count)
            correlation[np.ix_(places, places)] = np.where(apart, kept * among, 1)
    return correlation
