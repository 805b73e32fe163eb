"""Coordinates in which a thin and curved posterior is nearly standard normal.

With the residuals' Jacobian J = U S Vᵀ somewhere near, the scores' coordinates u = Vᵀs give way to
w = (u + S Uᵀr(s)) / √(1 + S²), and the others stay. Where r is linear, the posterior of these is exactly standard
normal. It is the map of randomize-then-optimize (Bardsley, Solonen, Haario and Laine, 2014).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distridge.analysis.calibration.target import Target
from distridge.numerics.arrays import Array

ITERATIONS, TOLERANCE = 9, 2e-3
# Two solutions that differ by less than this many of the posterior's deviations are one.
SAME = 0.05
MAX_SCORE = 1e3


@dataclass(frozen=True, eq=False)
class Charts:
    """One for each of N points: `left` (N, K, q), `sizes` (N, q) and `right` (N, q, m) are U, S and Vᵀ.

    The way back to the scores starts from a point where √(1 + S²)·u − w is `offset` (N, q).
    """

    left: Array
    sizes: Array
    right: Array
    offset: Array

    @classmethod
    def around(cls, scores: Array, residuals: Array, jacobian: Array) -> Self:
        left, sizes, right = np.linalg.svd(jacobian, full_matrices=False)
        plain = cls(left, sizes, right, 0 * sizes)
        return cls(left, sizes, right, plain._gain * plain._along(scores) - plain._informed(scores, residuals))

    def __getitem__(self, rows: Array) -> "Charts":
        return Charts(self.left[rows], self.sizes[rows], self.right[rows], self.offset[rows])

    @property
    def _gain(self) -> Array:
        return np.hypot(1, self.sizes)

    def _along(self, points: Array) -> Array:
        return np.vecdot(self.right, points[:, None])

    def _with(self, points: Array, along: Array) -> Array:
        return points + ((along - self._along(points))[:, None] @ self.right)[:, 0]

    def _informed(self, scores: Array, residuals: Array) -> Array:
        return (self._along(scores) + self.sizes * np.vecdot(self.left.mT, residuals[:, None])) / self._gain

    def flattened(self, scores: Array, residuals: Array) -> Array:
        """(N, m): the points in these charts."""
        return self._with(scores, self._informed(scores, residuals))

    def log_volume(self, jacobian: Array) -> Array:
        """Of `flattened`, at points where the residuals have this Jacobian."""
        matrix = np.eye(self.sizes.shape[1]) + self.sizes[..., None] * (self.left.mT @ jacobian @ self.right.mT)
        return np.linalg.slogdet(matrix / self._gain[..., None])[1]

    def scores(self, points: Array, target: Target) -> tuple[Array, Array]:
        """The inverse of `flattened`, by Broyden's method, and where it was found."""
        wanted, found = self._along(points), np.zeros(len(points), bool)
        scaled, open_rows = wanted + self.offset, np.arange(len(points))
        inverse = np.tile(np.eye(wanted.shape[1]), (len(points), 1, 1))
        scores, step, before = points.copy(), 0 * wanted, 0 * wanted
        for iteration in range(ITERATIONS):
            own = self[open_rows]
            scores[open_rows] = own._with(
                points[open_rows], (scaled[open_rows] / own._gain).clip(-MAX_SCORE, MAX_SCORE)
            )
            error = own._informed(scores[open_rows], target.residuals(scores[open_rows])) - wanted[open_rows]
            size = np.linalg.norm(error, axis=1)
            found[open_rows] = size < TOLERANCE
            if iteration:
                change, back = (inverse @ (error - before)[..., None]), step[:, None] @ inverse
                inverse = inverse + (step[..., None] - change) @ back / (step[:, None] @ change)
            step = -np.vecdot(inverse, error[:, None])
            goes_on = (size >= TOLERANCE) & np.isfinite(step).all(axis=1)
            if iteration > 2:
                goes_on &= size < np.linalg.norm(before, axis=1)
            if not goes_on.any():
                break
            open_rows, inverse, step, before = (each[goes_on] for each in (open_rows, inverse, step, error))
            scaled[open_rows] += step
        return scores, found

    def lead_to(self, points: Array, scores: Array, target: Target) -> Array:
        """Whether the way back from these points ends at these scores. A move must be one that can be undone."""
        if not len(points):
            return np.zeros(0, bool)
        ends, found = self.scores(points, target)
        return found & (np.linalg.norm(self._gain * self._along(ends - scores), axis=1) < SAME)
