"""Sums of the gradients' outer products, C = Σ w ∇f ∇fᵀ, whole or in random groups for the bootstrap."""

import operator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from distridge.numerics.arrays import Array, dot
from distridge.numerics.hashing import row_uniforms
from distridge.reductions.rows import Rows


class GradientSums(NamedTuple):
    """`outer` (groups, m, m) and `weight` (groups,) are by group; `total` (m,) sums the gradients themselves."""

    rows: int
    weight: Array
    outer: Array
    total: Array

    def scaled(self, gain: Array) -> "GradientSums":
        return self._replace(outer=self.outer * np.outer(gain, gain), total=self.total * gain)

    @property
    def matrix(self) -> Array:
        """C, the mean outer product."""
        total = dot(np.ones(len(self.outer)), self.outer.reshape(len(self.outer), -1))
        return total.reshape(self.outer.shape[1:]) / self.weight.sum()

    @property
    def mean(self) -> Array:
        return self.total / self.weight.sum()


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
        count, total = int(np.count_nonzero(weights)), dot(weights, grad)
        if rows.weight is not None:
            grad = grad * np.sqrt(weights)[:, None]
        if self.groups == 1:
            return GradientSums(count, weights.sum(keepdims=True), dot(grad.T, grad)[None], total)
        assert rows.number is not None
        chosen = rows.number if self.row_per_group else row_uniforms(rows.number, self.seed) * self.groups
        group = chosen.astype(np.int16)
        order = np.argsort(group, kind="stable")
        outer = np.empty((self.groups, grad.shape[1], grad.shape[1]))
        for target, (start, stop) in zip(
            outer, pairwise(np.searchsorted(group[order], np.arange(self.groups + 1)).tolist()), strict=True
        ):
            members = grad[order[start:stop]]
            np.dot(members.T, members, out=target)
        return GradientSums(count, np.bincount(group, weights, self.groups), outer, total)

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
        return Image(product, *totals, weights.sum(), int(np.count_nonzero(weights)))

    def merge(self, first: Image, second: Image) -> Image:
        return Image._make(map(operator.add, first, second))
