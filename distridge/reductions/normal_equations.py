"""The blocks of the normal equations of Σ w·(f − g)² + γ·Σ w·‖∇f − U∇g‖², with g = θ·V(Uᵀx).

r is the residual, and J the derivative of the model along the complement of U. No Jacobian is ever formed, and
derivatives of V act on the coefficients, so a tile's largest array has one value for each row and term.
"""

import functools
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.basis import Basis
from distridge.reductions.rows import Rows


class Blocks(NamedTuple):
    """Weighted sums over the rows; those not asked for are 0.

    With n directions, k = m − n, P terms of which L lie below the highest degree, and pairs a ≤ b of directions:
    """

    rows: int = 0
    weight: float = 0.0
    value_error: float = 0.0  # r²
    gradient_error: float = 0.0  # ‖∇f − U∇g‖²
    value_projection: Any = 0.0  # (P,) V·r
    gradient_projection: Any = 0.0  # (n, L) (Uᵀ∇f − ∇g)·Vᵀ
    gram: Any = 0.0  # (P, P) V·Vᵀ
    lower_gram: Any = 0.0  # (L, L) the same over the rows with gradients
    slope: Any = 0.0  # (n, m) Jᵀr, before projection on the complement
    sensitivity: Any = 0.0  # (n, n) ∇g·∇gᵀ
    turning: Any = 0.0  # (n, n) the same over the rows with gradients
    curvature: Any = 0.0  # (pairs, k, k) JᵀJ
    cross: Any = 0.0  # (n, k, P) Jᵀ·V of the values
    gradient_cross: Any = 0.0  # (pairs, k, L) ∂²g·x·Vᵀ
    residual_cross: Any = 0.0  # (k, L) r·x·Vᵀ


@functools.cache
def pairs(dim: int) -> tuple[Array, Array, Array]:
    """Both members of each pair a ≤ b, and the (dim, dim) table of each (a, b)'s pair."""
    first, second = np.triu_indices(dim)
    table = np.empty((dim, dim), dtype=np.intp)
    table[first, second] = table[second, first] = np.arange(len(first))
    return first, second, table


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The residual sums always, and on request:

    - `gram`, for solving for θ, at O(mn + P²) a row;
    - `slope`, the objective's derivative in U, at O(mn) a row;
    - with `normal`, the complement of U, the curvature in U, at O(m²n²) a row. `newton` adds the terms in r.
    """

    directions: Array
    basis: Basis
    coefficients: Array
    gradient_weight: float = 0.0
    gram: bool = True
    slope: bool = False
    normal: Array | None = None
    newton: bool = False

    @property
    def needs_gradients(self) -> bool:
        return self.gradient_weight > 0

    @functools.cached_property
    def _first(self) -> Array:
        return self.basis.differentiate(self.coefficients)

    @functools.cached_property
    def _second(self) -> Array:
        """(pairs, terms two degrees down): the coefficients of g's second derivatives."""
        first, second, _ = pairs(self.basis.dim)
        return self.basis.differentiate(self._first.T)[first, : self.basis.size(2), second]

    def summarise(self, rows: Rows) -> Blocks:
        width = self.basis.size()
        if self.normal is not None:
            width += len(pairs(self.basis.dim)[0]) * self.normal.shape[1]
        return functools.reduce(self.merge, map(self._tile, rows.tiles(width)))

    def merge(self, first: Blocks, second: Blocks) -> Blocks:
        return Blocks._make(map(operator.add, first, second))

    def _tile(self, rows: Rows) -> Blocks:
        gamma, weight = self.gradient_weight, rows.weight
        terms = self.basis.values(self.directions.T @ rows.x.T)
        lower = terms[: self.basis.size(1)]
        residual = rows.f - self.coefficients @ terms
        weighted_residual = _weighted(residual, weight)
        sums: dict[str, Any] = {
            "rows": len(rows),
            "weight": len(rows) if weight is None else weight.sum(),
            "value_error": weighted_residual @ residual,
            "value_projection": terms @ weighted_residual,
        }
        if self.gram:
            sums["gram"] = _gram(terms, weight)
        if not (gamma or self.slope):
            return Blocks(**sums)

        slopes = self._first @ lower
        if gamma:
            assert rows.grad is not None
            grad_weight = weight if rows.has_grad is None else rows.grad_weights
            mismatch = rows.grad - slopes.T @ self.directions.T
            active_mismatch = _weighted(self.directions.T @ mismatch.T, grad_weight)
            sums["gradient_error"] = np.vdot(_weighted(mismatch.T, grad_weight).T, mismatch)
            sums["gradient_projection"] = active_mismatch @ lower.T
            if self.gram:
                same_rows = rows.has_grad is None
                sums["lower_gram"] = (
                    sums["gram"][: len(lower), : len(lower)] if same_rows else _gram(lower, grad_weight)
                )
        if not self.slope:
            return Blocks(**sums)

        first, second, table = pairs(self.basis.dim)
        pull = slopes * weighted_residual
        if gamma or self.newton:
            bends = self._second @ terms[: self._second.shape[1]]
        if gamma:
            hessians, weighted_slopes = bends[table], _weighted(slopes, grad_weight)
            pull += gamma * np.einsum("abi,bi->ai", hessians, active_mismatch)
            sums["slope"] = pull @ rows.x + gamma * (weighted_slopes @ rows.grad)
            sums["turning"] = weighted_slopes @ slopes.T
        else:
            sums["slope"] = pull @ rows.x
        if self.normal is None:
            return Blocks(**sums)

        inactive = self.normal.T @ rows.x.T
        weighted_slopes = _weighted(slopes, weight)
        pair_weights = weighted_slopes[first] * slopes[second]
        if self.newton:
            pair_weights -= bends * weighted_residual
            sums["residual_cross"] = (inactive * weighted_residual) @ lower.T
        if gamma:
            pair_weights += gamma * _weighted(np.einsum("aci,bci->abi", hessians, hessians)[first, second], grad_weight)
            sums["gradient_cross"] = _products(_weighted(bends, grad_weight), inactive, lower)
        sums["sensitivity"] = weighted_slopes @ slopes.T
        sums["curvature"] = _products(pair_weights, inactive, inactive)
        sums["cross"] = _products(weighted_slopes, inactive, terms)
        return Blocks(**sums)


def _weighted(values: Array, weight: Array | None) -> Array:
    return values if weight is None else values * weight


def _gram(terms: Array, weight: Array | None) -> Array:
    scaled = terms if weight is None else terms * np.sqrt(weight)
    return scaled @ scaled.T


def _products(weights: Array, left: Array, right: Array) -> Array:
    """left · diag(w) · rightᵀ for each row w of `weights`, as one matrix product."""
    stacked = (weights[:, None, :] * left).reshape(len(weights) * len(left), left.shape[1])
    return (stacked @ right.T).reshape(len(weights), len(left), len(right))
