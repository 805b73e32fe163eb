"""Where the runs do not determine a polynomial, it gives way to the fits of lower degree.

A fit's variance at a point is its squared error times the point's leverage h = Vᵀ·A⁻¹·V, with A the normal matrix.
No run has a leverage above 1. Beyond the runs, and in gaps between them, it grows as fast as the polynomial strays.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.state import stored

# A fit keeps half its weight where its variance is the output's over this.
CAUTION = 20.0
# Errors on held-out runs, which calibrate the uncertainty, already include those up to about this many times the usual.
VALIDATED_GROWTH = 2.5


class _Blend(NamedTuple):
    """(degrees, N): each fit's weight against the blend of those below it, and the share that those above leave."""

    trust: Array
    left: Array
    excess: Array
    leverage: Array
    white: Array


@stored("fading", 1, "sizes coefficients errors whitening")
@dataclass(frozen=True, eq=False)
class Fading:
    """The fits of degree 0 … d: their `sizes` in terms, `coefficients` (d + 1, P), and mean squared `errors` over the
    output's variance. `whitening` is the inverse of A's lower factor, whose leading blocks serve the lower degrees.

    Methods take the terms (P, N) of the points.
    """

    sizes: tuple[int, ...]
    coefficients: Array
    errors: Array
    whitening: Array

    def is_doubtful(self, terms: Array) -> Array:
        """False where the leverage is surely at most 1, at O(P) a point. There the highest degree stands alone."""
        return self._bound @ terms**2 > 1

    def value(self, terms: Array) -> Array:
        blend = self._blend(terms)
        return (blend.trust * blend.left * (self.coefficients @ terms)).sum(axis=0)

    def uncertainty(self, terms: Array) -> Array:
        """The expected error over that on held-out runs, and at least 1."""
        blend = self._blend(terms)
        variances = self.errors[:, None] * (1 + blend.excess)
        growth = np.sqrt((blend.trust * blend.left * variances).sum(axis=0) / self.errors[-1])
        return np.maximum(growth / VALIDATED_GROWTH, 1)

    def local_coefficients(self, terms: Array) -> Array:
        """(P, N): the derivative of `value` in the terms, so the coefficients of a polynomial with its gradient."""
        blend, values = self._blend(terms), self.coefficients @ terms
        share = blend.trust * blend.left
        # What the blend would lose if a fit gave way wholly: `left` times its lead over the blend below it.
        lead, below = np.zeros_like(values), values[0]
        for degree in range(1, len(values)):
            lead[degree] = values[degree] - below
            below = below + blend.trust[degree] * lead[degree]
        by_leverage = -CAUTION * self.errors[:, None] * blend.trust * share * lead * (1 - blend.leverage**-2)
        by_white = 2 * blend.white * (self._includes.T @ by_leverage)
        return self.coefficients.T @ share + self.whitening.T @ by_white

    def _blend(self, terms: Array) -> _Blend:
        white = np.empty_like(terms)
        for first, last in pairwise((0, *self.sizes)):
            np.matmul(self.whitening[first:last, :last], terms[:last], out=white[first:last])
        leverage = np.maximum(self._includes @ white**2, 1)
        leverage[0] = 1
        # Like h − 1, and flat at 1 so that the gradient is continuous.
        excess = (leverage - 1) * (1 - 1 / leverage)
        doubt = CAUTION * self.errors[:, None] * excess
        trust, left = 1 / (1 + doubt), np.ones_like(doubt)
        np.cumprod((doubt * trust)[:0:-1], axis=0, out=left[-2::-1])
        return _Blend(trust, left, excess, leverage, white)

    @cached_property
    def _includes(self) -> Array:
        """(d + 1, P): 1 for the terms that each degree has."""
        return (np.arange(self.sizes[-1]) < np.array(self.sizes)[:, None]).astype(float)

    @cached_property
    def _bound(self) -> Array:
        """The diagonal of a matrix that is no less than A⁻¹."""
        inverse = self.whitening.T @ self.whitening
        diagonal = inverse.diagonal()
        return diagonal * np.linalg.eigvalsh(inverse / np.sqrt(np.outer(diagonal, diagonal)))[-1]
