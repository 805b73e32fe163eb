"""Stand-ins for single derivatives that some runs lack, so that C is not biased toward the others.

A missing derivative is regressed on its run's known ones, and C and that regression are found in turn (the EM method).
Models are fitted to the known derivatives alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from distridge.numerics.arrays import Array
from distridge.reductions.rows import Rows
from distridge.training.sampling import subsample

ROUNDS, MAX_VALUES, MIN_ROWS = 30, 20_000, 500
# Each derivative is taken to have this share of its mean square to itself.
NOISE = 1e-6
# Without stand-ins, a gradient may lack this share of C's trace.
HARMLESS = 0.01


@dataclass(frozen=True, eq=False)
class StandIns:
    """Among the `columns` that some run has: the inverse of C, and what the stand-ins leave out of C."""

    columns: Array
    precision: Array
    unexplained: Array

    @classmethod
    def of(cls, rows: Rows) -> Self | None:
        """None if every gradient has the same derivatives."""
        if rows.missing is None or not (rows.missing & (seen := rows.known.any(axis=0))).any():
            return None
        columns = np.flatnonzero(seen)
        rows = rows[rows.grad_weights > 0]
        rows = subsample(rows, max(MIN_ROWS, MAX_VALUES // len(columns)), 0)
        given, known, share = (
            np.asarray(rows.grad)[:, columns],
            rows.known[:, columns],
            rows.weights / rows.weights.sum(),
        )
        squares = (share @ given**2) / np.maximum(share @ known, 1e-300)
        # The floor falls round by round, as a few rows would otherwise fix C before they were completed.
        matrix, sizes = np.diag(squares), np.diag(squares + 1e-12 * squares.max() + 1e-300)
        for floor in np.geomspace(0.1, max(NOISE, 0.1 * (len(rows) < 2 * len(columns))), ROUNDS):
            precision = np.linalg.inv(matrix + floor * sizes)
            completed, unexplained = _completed(precision, given, known, share)
            matrix = (completed.T * share) @ completed + unexplained
        whole = np.zeros((rows.x.shape[1],) * 2)
        whole[np.ix_(columns, columns)] = unexplained
        return cls(columns, precision, whole)

    def __call__(self, rows: Rows) -> Rows:
        if rows.grad is None or rows.missing is None:
            return rows
        grad = rows.grad.copy()
        grad[:, self.columns] = _completed(self.precision, grad[:, self.columns], ~rows.missing[:, self.columns])[0]
        return replace(rows, grad=grad)


def without_incomplete(rows: Rows) -> Callable[[Rows], Rows] | None:
    """For a wide problem, where a missing derivative counts as 0 and would turn the eigenvectors: what takes from
    stored rows the gradients that lack too much. None if none of these does.
    """
    if rows.grad is None or rows.missing is None:
        return None
    squares = np.sum(rows.grad**2, axis=0) / np.maximum(rows.known.sum(axis=0), 1)
    shares = squares / (squares.sum() + 1e-300)
    return partial(_complete_enough, shares) if (rows.missing @ shares > HARMLESS).any() else None


def _complete_enough(shares: Array, rows: Rows) -> Rows:
    if rows.grad is None:
        return rows
    return replace(rows, grad=np.where((~np.isfinite(rows.grad) @ shares > HARMLESS)[:, None], np.nan, rows.grad))


def _completed(precision: Array, grad: Array, known: Array, share: Array | None = None) -> tuple[Array, Array]:
    """The conditional means, and with each row's `share` the mean of the conditional covariances."""
    grad, unexplained, counts = grad * known, np.zeros_like(precision), np.count_nonzero(~known, axis=1)
    pull = grad @ precision
    for count in np.unique(counts[counts > 0]).tolist():
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, -(-len(alike) * count**2 // 2**20)):
            absent = np.nonzero(~known[rows])[1].reshape(len(rows), count)
            covariance = np.linalg.inv(precision[block := (absent[:, :, None], absent[:, None, :])])
            grad[rows[:, None], absent] = -np.vecdot(covariance, pull[rows[:, None], absent][:, None, :])
            if share is not None:
                np.add.at(unexplained, block, covariance * share[rows, None, None])
    return grad, unexplained
