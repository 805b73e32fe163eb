"""Sums over the runs of a curve or a field. Their rows have f (N, P) and grad (N, P, m), for P points."""

import operator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from distridge.numerics.arrays import Array
from distridge.reductions.rows import Rows
from distridge.reductions.survey import Pieces


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal `vectors` (R, P) about a `mean` (P,), which is NaN at the points that no run has.

    The points that one run lacks are filled in as for a Gaussian field, with these `variances` along the vectors, that
    is seen through this much `noise`.
    """

    mean: Array
    vectors: Array
    variances: Array
    noise: float

    def offsets(self, f: Array) -> tuple[Array, Array, Array]:
        """From the mean, with gaps filled; which points were gaps; and the variance of each run's filling."""
        offsets = f - self.mean
        gaps, doubt = ~np.isfinite(offsets), np.zeros(len(f))
        offsets[gaps] = 0
        gaps &= ~np.isnan(self.mean)
        root, identity = np.sqrt(self.variances), np.eye(len(self.variances))
        for row in np.flatnonzero(gaps.any(axis=1)) if self.noise else ():
            unseen = self.vectors[:, gaps[row]] * root[:, None]
            overlap = unseen @ unseen.T
            inverse = np.linalg.inv(np.diag(self.variances) - overlap + self.noise * identity)
            offsets[row, gaps[row]] = inverse @ (root * (self.vectors @ offsets[row])) @ unseen
            doubt[row] = self.noise * np.vdot(inverse, overlap)
        return offsets, gaps, doubt


class Outline(NamedTuple):
    """At each point: the weight of the runs that have it, their weighted sum, their least value and their greatest.
    `rows` have as f (N, 3) each run's least value, its greatest, and how many it has.
    """

    weight: Array
    total: Array
    low: Array
    high: Array
    rows: list[Rows]


class Outlining:
    needs_gradients = False

    @np.errstate(over="ignore", invalid="ignore")
    def summarise(self, rows: Rows) -> Outline:
        f, seen = rows.f, np.isfinite(rows.f)
        of_points, of_runs = (
            (f.min(axis, where=seen, initial=np.inf), f.max(axis, where=seen, initial=-np.inf)) for axis in (0, 1)
        )
        runs = replace(rows, f=np.column_stack([*of_runs, seen.sum(axis=1)]))
        return Outline(rows.weights @ seen, rows.weights @ np.where(seen, f, 0), *of_points, Pieces([runs]))

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, first: Outline, second: Outline) -> Outline:
        ends = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
        return Outline(
            first.weight + second.weight, first.total + second.total, *ends, Pieces(first.rows + second.rows)
        )


class Image(NamedTuple):
    """Σ w (vectors · r) rᵀ, Σ w r and Σ w, of the runs' offsets r."""

    product: Array
    total: Array
    weight: float


@dataclass(frozen=True, eq=False)
class CovarianceProduct:
    """Applies the covariance of the points to the basis's vectors, without forming it."""

    basis: Basis
    needs_gradients = False

    @np.errstate(over="ignore", invalid="ignore")
    def summarise(self, rows: Rows) -> Image:
        offsets, weights = self.basis.offsets(rows.f)[0], rows.weights
        return Image((self.basis.vectors @ offsets.T * weights) @ offsets, weights @ offsets, float(weights.sum()))

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, first: Image, second: Image) -> Image:
        return Image._make(map(operator.add, first, second))


class Projections(NamedTuple):
    """`rows` have as f the coefficients, then the values at the probes, then the doubt of their filling; and as grad
    the coefficients' gradients. `sums` (3, P) are those of w, of w·offset², and of w·(what the basis leaves)².
    """

    rows: list[Rows]
    sums: Array


@dataclass(frozen=True, eq=False)
class Projection:
    """`probes` are the few points at which the runs' own values are kept."""

    basis: Basis
    probes: Array
    needs_gradients: bool

    def summarise(self, rows: Rows) -> Projections:
        (offsets, gaps, doubt), vectors = self.basis.offsets(rows.f), self.basis.vectors
        coefficients, grad = offsets @ vectors.T, rows.grad
        if grad is not None:
            grad = vectors @ np.where(np.vecdot(vectors.T, vectors.T)[:, None] > 0, grad, 0)
        weights = rows.weights[:, None] * ~gaps
        left = offsets - coefficients @ vectors
        squares = (np.einsum("ij,ij,ij->j", weights, each, each) for each in (offsets, left))
        kept = replace(rows, f=np.column_stack([coefficients, rows.f[:, self.probes], doubt]), grad=grad)
        return Projections(Pieces([kept]), np.array([weights.sum(axis=0), *squares]))

    def merge(self, first: Projections, second: Projections) -> Projections:
        return Projections(Pieces(first.rows + second.rows), first.sums + second.sums)


def by_point(rows: Rows) -> Rows:
    """A row for each point of each run, with its gradient and no value. The points of a run keep its number."""
    assert rows.grad is not None
    count, points, inputs = rows.grad.shape
    runs = Rows(rows.x, np.zeros(count), None, rows.weight, rows.number)[np.repeat(np.arange(count), points)]
    return replace(runs, grad=rows.grad.reshape(-1, inputs))


def any_value(rows: Rows) -> Rows:
    """With one value for each run, of a scalar or a field, that is finite if any of its points is."""
    return replace(rows, f=np.where(np.isfinite(rows.f).any(axis=tuple(range(1, rows.f.ndim))), 0, np.nan), grad=None)


@np.errstate(over="ignore", invalid="ignore")
def gradient_sizes(grad: Array) -> Array:
    """(N, m) from (N, P, m): the root mean square of the derivatives that are there."""
    seen = np.isfinite(grad)
    return np.sqrt(np.sum(grad**2, axis=1, where=seen) / seen.sum(axis=1))
