"""A likeness of the posterior to propose from: each peak's own shape in its informed subspace, and the prior beside."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special
from scipy.linalg import orth

from distridge.analysis.calibration.charts import Charts
from distridge.analysis.calibration.clusters import clusters, gram_root
from distridge.analysis.calibration.target import Target, Walkers
from distridge.numerics.arrays import Array

# Up to this many inputs, all directions count as informed.
FEW = 12
# So many walkers give their gradients, for the whole posterior and for each peak.
WHOLE_PROBES, PEAK_PROBES = 48, 24
# A direction counts from this much information, and this share of the gradients' turning.
MIN_INFORMATION, MIN_TURNING = 0.05, 0.02
# A discrete input counts once its score's moments are this many standard errors from the prior's.
MOVED, MAX_DISCRETE = 4.0, 8
# Student's degrees of freedom. Tails heavier than the posterior's keep walkers from sticking in them.
FREEDOM = 10.0
# Each peak is proposed this much more often than its walkers suggest, so that a small one does not die out.
SPARE_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class Shape:
    """Student's t along the orthonormal `basis` (k, m), with a `mean` and a `root` (k, k). The rest is normal."""

    basis: Array
    mean: Array
    root: Array

    @classmethod
    def of(cls, points: Array, basis: Array, expected: Array) -> Self:
        """Few points lean on the covariance `expected`ᵀ `expected`."""
        along, lean = points @ basis.T, len(basis) / 2 + 1
        rows = np.vstack([along - along.mean(axis=0), np.sqrt(lean) * expected]) / np.sqrt(len(points) - 1 + lean / 2)
        return cls(basis, along.mean(axis=0), gram_root(rows))

    @cached_property
    def _whitening(self) -> Array:
        return np.linalg.inv(self.root)

    def log_density(self, points: Array) -> Array:
        along, dim = points @ self.basis.T, len(self.basis)
        white, beside = (along - self.mean) @ self._whitening, np.vecdot(points, points) - np.vecdot(along, along)
        level = special.gammaln((FREEDOM + dim) / 2) - special.gammaln(FREEDOM / 2) - dim / 2 * np.log(FREEDOM / 2)
        level -= np.log(np.abs(self.root.diagonal())).sum()
        return level - (FREEDOM + dim) / 2 * np.log1p(np.vecdot(white, white) / FREEDOM) - beside / 2

    def moved(self, points: Array, step: float, generator: np.random.Generator) -> Array:
        """A Crank–Nicolson step, which keeps this distribution. One of size 1 is a fresh draw."""
        kept, fresh = np.sqrt(1 - step**2), step * generator.standard_normal(points.shape)
        white = (points @ self.basis.T - self.mean) @ self._whitening
        dim, squares = (len(self.basis), np.vecdot(white, white)) if kept else (0, 0)
        scale = np.sqrt((FREEDOM + squares) / generator.chisquare(FREEDOM + dim, len(points)))
        along = self.mean + (kept * white + scale[:, None] * (fresh @ self.basis.T)) @ self.root
        points = kept * points + fresh
        return points + (along - points @ self.basis.T) @ self.basis


@dataclass(frozen=True, eq=False)
class Mixture:
    """Each peak has a weight, a chart, and its shape in the scores (`plain`) and in that chart (`flat`).

    `watched` (k, m) are the informed directions of the whole, along which walkers must be seen to move.
    """

    weights: Array
    charts: Charts
    plain: tuple[Shape, ...]
    flat: tuple[Shape, ...]
    watched: Array

    @classmethod
    def of(cls, walkers: Walkers, target: Target) -> Self:
        """The walkers must be distinct, and in a random order."""
        scores, residuals = walkers.scores, target.residuals_of(walkers)
        axes = _moved_axes(scores, ~target.prior.space.continuous)
        watched = _informed(target.jacobian(scores[:WHOLE_PROBES]), axes, FEW)
        groups = clusters(scores @ watched.T)
        probes = [rows[:PEAK_PROBES] for rows in groups]
        jacobians = np.split(target.jacobian(scores[np.concatenate(probes)]), np.cumsum([*map(len, probes)])[:-1])
        charts, plain, flat = [], [], []
        for rows, jacobian in zip(groups, jacobians, strict=True):
            own = scores[rows], residuals[rows]
            chart = Charts.around(*(each.mean(axis=0, keepdims=True) for each in (*own, jacobian)))
            basis = _informed(jacobian, axes, max(FEW, len(rows) // 8))
            information = (jacobian @ basis.T).reshape(-1, len(basis)) / np.sqrt(len(jacobian))
            expected = np.linalg.inv(gram_root(np.vstack([information, np.eye(len(basis))]))).T
            charts.append(chart)
            plain.append(Shape.of(own[0], basis, expected))
            flat.append(Shape.of(chart.flattened(*own), basis, np.eye(len(basis))))
        joined = Charts(*(np.concatenate([getattr(chart, part.name) for chart in charts]) for part in fields(Charts)))
        weights = np.array([*map(len, groups)]) / len(scores) + SPARE_WEIGHT
        return cls(weights / weights.sum(), joined, tuple(plain), tuple(flat), watched)

    def membership(self, scores: Array) -> Array:
        """(N, peaks): the logarithm of the probability that each point is of each peak."""
        densities = np.column_stack([shape.log_density(scores) for shape in self.plain])
        return special.log_softmax(densities + np.log(self.weights), axis=1)


def _moved_axes(scores: Array, is_discrete: Array) -> Array:
    """The axes of those inputs that the data inform, yet that have no gradient to show it."""
    errors = np.maximum(np.abs(scores.mean(axis=0)), np.abs(scores.var(axis=0) - 1) / np.sqrt(2)) * is_discrete
    columns = np.argsort(-errors)[: min(MAX_DISCRETE, np.count_nonzero(errors * np.sqrt(len(scores)) > MOVED))]
    return (columns[:, None] == np.arange(scores.shape[1])).astype(float)


def _informed(jacobian: Array, axes: Array, most: int) -> Array:
    """Orthonormal rows: the `axes`, and the directions that these Jacobians (N, K, m) share or turn through."""
    count, _, inputs = jacobian.shape
    _, sizes, right = np.linalg.svd(jacobian, full_matrices=False)
    # Each point's informed directions count alike, however sharply they are informed.
    rows = (right * (sizes / np.hypot(1, sizes))[..., None]).reshape(-1, inputs) / np.sqrt(count)
    _, shares, turning = np.linalg.svd(rows, full_matrices=inputs <= FEW)
    if inputs <= FEW:
        return turning if not len(axes) else np.eye(inputs)
    _, sizes, right = np.linalg.svd(jacobian.mean(axis=0), full_matrices=False)
    turning = turning[: np.clip(np.count_nonzero(shares**2 > MIN_TURNING), 1, most)]
    shared = right[sizes**2 > MIN_INFORMATION][:most]
    exact = np.vstack([axes, orth((shared - shared @ axes.T @ axes).T, 1e-9).T]) if len(shared) else axes
    _, sizes, others = np.linalg.svd(turning - turning @ exact.T @ exact, full_matrices=False)
    return np.vstack([exact, others[sizes > 0.5][: max(most - len(exact), 1)]])
