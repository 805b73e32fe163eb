"""Sums of the gradients' outer products, C = Σ w ∇f ∇fᵀ, whole or in random groups for the bootstrap."""

import operator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from distridge.numerics.arrays import Array, dot
from distridge.numerics.hashing import row_uniforms
from distridge.numerics.symmetric import pairs
from distridge.reductions.rows import Rows


def _packed(matrix: Array) -> Array:
    return matrix[pairs(len(matrix))[:2]]


class GradientSums(NamedTuple):
    """`outer` (m, m) sums the outer products and `total` (m,) the gradients. For the bootstrap, each group has its own
    weight and, as a row of `triangles`, half of its own `outer`.
    """

    rows: int
    weight: float
    outer: Array
    total: Array
    group_weights: Any = 0.0
    triangles: Any = 0.0

    def scaled(self, gain: Array) -> "GradientSums":
        gains = gain[:, None] * gain
        triangles = self.triangles * _packed(gains) if np.ndim(self.triangles) else 0.0
        return self._replace(outer=self.outer * gains, total=self.total * gain, triangles=triangles)

    def plus(self, matrix: Array) -> "GradientSums":
        """With this added to C, in every group."""
        triangles = self.triangles + np.outer(self.group_weights, _packed(matrix)) if np.ndim(self.triangles) else 0.0
        return self._replace(outer=self.outer + self.weight * matrix, triangles=triangles)

    def without_groups(self) -> "GradientSums":
        return GradientSums(*self[:4])

    def regrouped(self, counts: Array) -> Array:
        """(B, m, m): C with each group taken so many times (B, groups)."""
        shares = counts / (counts @ self.group_weights)[:, None]
        return (shares @ self.triangles).take(pairs(len(self.outer))[2], axis=1)

    @property
    def matrix(self) -> Array:
        """C, the mean outer product."""
        return self.outer / self.weight

    @property
    def mean(self) -> Array:
        return self.total / self.weight


@dataclass(frozen=True)
class OuterProducts:
    """Rows go to groups by a hash of their number: strides correlate with Sobol points, and runs with sorted data.

    With `row_per_group`, each row is its own group.
    """

    groups: int = 1
    seed: int = 0
    row_per_group: bool = False
    needs_gradients = True

    def summarise(self, rows: Rows) -> GradientSums:
        assert rows.grad is not None
        weights, grad = rows.grad_weights, rows.grad
        count, total = rows.gradient_count, dot(weights, grad)
        if rows.weight is not None:
            grad = grad * np.sqrt(weights)[:, None]
        if self.groups == 1:
            return GradientSums(count, weights.sum(), dot(grad.T, grad), total)
        assert rows.number is not None
        chosen = rows.number if self.row_per_group else row_uniforms(rows.number, self.seed) * self.groups
        group = chosen.astype(np.int16)
        order = np.argsort(group, kind="stable")
        row, column, positions = pairs(grad.shape[1])
        places = row * len(positions) + column
        triangles, outer = np.empty((self.groups, len(places))), np.empty(positions.shape)
        edges = np.searchsorted(group[order], np.arange(self.groups + 1)).tolist()
        for triangle, (start, stop) in zip(triangles, pairwise(edges), strict=True):
            members = grad[order[start:stop]]
            np.dot(members.T, members, out=outer).take(places, out=triangle, mode="clip")
        outer = dot(np.ones(self.groups), triangles)[positions]
        return GradientSums(count, weights.sum(), outer, total, np.bincount(group, weights, self.groups), triangles)

    def merge(self, first: GradientSums, second: GradientSums) -> GradientSums:
        return GradientSums._make(map(operator.add, first, second))


class Image(NamedTuple):
    """Σ w (block ∇f) ∇fᵀ; on request each input's Σ w ∇f² and Σ w ∇f; the weight and count of rows with gradients."""

    product: Array
    squares: Any
    total: Any
    weight: float
    rows: int


@dataclass(frozen=True, eq=False)
class BlockProduct:
    """Applies C to the rows of `block` (k, m) without forming it."""

    block: Array
    with_totals: bool = False
    needs_gradients = True

    def summarise(self, rows: Rows) -> Image:
        assert rows.grad is not None
        grad, weights = rows.grad, rows.grad_weights
        totals: tuple[Any, Any] = 0.0, 0.0
        if self.with_totals:
            weighted = grad if rows.weight is None else grad * weights[:, None]
            totals = np.einsum("ij,ij->j", weighted, grad), weights @ grad
        product = ((grad @ self.block.T).T * weights) @ grad
        return Image(product, *totals, weights.sum(), rows.gradient_count)

    def merge(self, first: Image, second: Image) -> Image:
        return Image._make(map(operator.add, first, second))
