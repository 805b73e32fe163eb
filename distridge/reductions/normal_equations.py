"""The blocks of the normal equations of Σ w·(f − g)² + γ·Σ w·‖∇f − U∇g‖², with g = θ·V(Uᵀx).

r is the residual, and J the derivative of the model along the complement of U. No Jacobian is ever formed, and
derivatives of V act on the coefficients, so a tile's largest array has one value for each row and term.
"""

import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from distridge.numerics.arrays import Array, coordinates, dot, thin_product
from distridge.numerics.basis import Basis
from distridge.numerics.hashing import row_uniforms
from distridge.numerics.symmetric import pairs
from distridge.reductions.rows import Rows

LEVEL_STEEPNESS = 0.2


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
    gradient: Any = 0.0  # (m, n) Jᵀr, before projection on the complement
    sensitivity: Any = 0.0  # (n, n) ∇g·∇gᵀ
    turning: Any = 0.0  # (n, n) the same over the rows with gradients
    curvature: Any = 0.0  # (pairs, k, k) JᵀJ
    cross: Any = 0.0  # (n, k, P) Jᵀ·V of the values
    gradient_cross: Any = 0.0  # (pairs, k, L) ∂²g·x·Vᵀ
    residual_cross: Any = 0.0  # (k, L) r·x·Vᵀ
    # The sums above count whole gradients. These are the missing derivatives' parts, in θ and in a step.
    missing_gram: Any = 0.0  # (P, P)
    missing_cross: Any = 0.0  # (P, n·k)
    missing_curvature: Any = 0.0  # (n·k, n·k)


@dataclass(frozen=True, eq=False)
class Curvature:
    """How to sum the curvature in U, along its complement `normal`. `newton` adds the terms in r.

    With a `rate`, a row takes part with the probability rate·‖∇g‖², and is reweighted. Steep rows make up most of
    the curvature, so a few percent of the rows give it far more closely than a uniform sample would.

    `single` halves the time by single precision. Curvature only steers the steps, so the optimum stays the same.
    """

    normal: Array
    newton: bool = False
    single: bool = False
    rate: float | None = None


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The residual sums always, and on request:

    - `gram`, for solving for θ, at O(mn + P²) a row;
    - `gradient`, the objective's derivative in U, at O(mn) a row;
    - `curvature`, at O(m²n²) a row.

    With a `scaling` (mean, gain), the inputs are (rows.x − mean)·gain, which spares a scaled copy of them.
    `terms` (P, N) are the basis at the rows, if those are one block and it is known.
    """

    directions: Array
    basis: Basis
    coefficients: Array
    gradient_weight: float = 0.0
    gram: bool = True
    gradient: bool = False
    curvature: Curvature | None = None
    scaling: tuple[Array, Array] | None = None
    terms: Array | None = None

    @property
    def needs_gradients(self) -> bool:
        return self.gradient_weight > 0

    @functools.cached_property
    def first_derivatives(self) -> Array:
        return self.basis.differentiate(self.coefficients)

    @functools.cached_property
    def second_derivatives(self) -> Array:
        """(pairs, terms two degrees down): the coefficients of g's second derivatives."""
        first, second, _ = pairs(self.basis.dim)
        return self.basis.differentiate(self.first_derivatives.T)[first, : self.basis.size(2), second]

    def along(self, vectors: Array, x: Array) -> Array:
        return coordinates(vectors, x, self.scaling)

    def summed(self, weights: Array, x: Array) -> Array:
        """(m, k): the inputs' sum for each row of `weights` (k, N)."""
        sums = thin_product(weights, x)
        if self.scaling is None:
            return sums.T
        mean, gain = self.scaling
        return ((sums - weights.sum(axis=1)[:, None] * mean) * gain).T

    def summarise(self, rows: Rows) -> Blocks:
        curvature, width = self.curvature, self.basis.size()
        curving_width = width + (len(pairs(self.basis.dim)[0]) * curvature.normal.shape[1] if curvature else 0)
        if curvature is None or curvature.rate is None:
            tiles = self._tiles(rows, curving_width)
            return self._total(tile.sums() | (tile.curvature(curvature) if curvature else {}) for tile in tiles)
        sums, steepness = [], []
        for tile in self._tiles(rows, width):
            sums.append(tile.sums())
            steepness.append((tile.gradients**2).sum(axis=0))
        assert rows.number is not None
        # The floor keeps level rows in play, as their residuals curve the objective too.
        chance = np.minimum(curvature.rate * (np.concatenate(steepness) + LEVEL_STEEPNESS) * rows.weights, 1)
        drawn = np.flatnonzero(row_uniforms(rows.number, 0) < chance)
        sample = replace(rows[drawn], weight=rows.weights[drawn] / chance[drawn])
        return self._total([*sums, *(_Tile(self, tile).curvature(curvature) for tile in sample.tiles(curving_width))])

    def merge(self, first: Blocks, second: Blocks) -> Blocks:
        return Blocks._make(map(operator.add, first, second))

    def _tiles(self, rows: Rows, width: int) -> Iterator["_Tile"]:
        first = 0
        for tile in rows.tiles(width):
            yield _Tile(self, tile, None if self.terms is None else self.terms[:, first : first + len(tile)])
            first += len(tile)

    def _total(self, parts: Iterable[dict[str, Any]]) -> Blocks:
        return functools.reduce(self.merge, (Blocks(**part) for part in parts))


class _Tile:
    """The model on a few rows. Arrays have one column a row."""

    def __init__(self, equations: NormalEquations, rows: Rows, terms: Array | None = None) -> None:
        self.equations, self.rows, self.gamma = equations, rows, equations.gradient_weight
        self.terms = equations.basis.values(equations.along(equations.directions, rows.x)) if terms is None else terms
        self.lower = self.terms[: equations.basis.size(1)]
        self.residual = rows.f - equations.coefficients @ self.terms
        self.weighted_residual = _weighted(self.residual, rows.weight)
        self.grad_weight = rows.weight if rows.has_grad is None or not self.gamma else rows.grad_weights
        if self.gamma or equations.gradient:
            self.gradients = equations.first_derivatives @ self.lower
        self.missing = missing if self.gamma and (missing := rows.missing) is not None and missing.any() else None

    def _by_coefficients(self, row: Array, column: Array) -> Array:
        """(P, E): how the model's derivative in each `column`, at each `row`, moves with θ, by the weight's root."""
        along = self.equations.directions[column].T * np.sqrt(self.rows.weights[row])
        return self.equations.basis.differentiate_adjoint(along[:, None, :] * self.lower[:, row])

    def _missing_gram(self, missing: Array, lower_gram: Array) -> Array:
        """Inputs that no row has a derivative for need no sum of their own."""
        lacking = ~self.rows.known.any(axis=0)
        along = self.equations.directions[lacking]
        gram = self.equations.basis.gradient_gram(lower_gram, along.T @ along)
        row, column = np.nonzero(missing & ~lacking)
        return gram + _gram(self._by_coefficients(row, column), None) if len(row) else gram

    def _hessian(self) -> Array:
        """(pairs, N): g's second derivatives."""
        coefficients = self.equations.second_derivatives
        return coefficients @ self.terms[: coefficients.shape[1]]

    def sums(self) -> dict[str, Any]:
        equations, rows, lower = self.equations, self.rows, self.lower
        sums: dict[str, Any] = {
            "rows": len(rows),
            "weight": len(rows) if rows.weight is None else rows.weight.sum(),
            "value_error": float(self.weighted_residual @ self.residual),
            "value_projection": dot(self.terms, self.weighted_residual),
        }
        if equations.gram:
            sums["gram"] = _gram(self.terms, rows.weight)
        if equations.gradient:
            weighted_gradient = self.gradients * self.weighted_residual
        if self.gamma:
            assert rows.grad is not None
            mismatch = self.gradients.T @ equations.directions.T
            # A missing derivative takes the model's own value, and so has no error.
            grad = rows.grad if self.missing is None else np.where(self.missing, mismatch, rows.grad)
            np.subtract(grad, mismatch, out=mismatch)
            active_mismatch = _weighted(thin_product(equations.directions.T, mismatch.T), self.grad_weight)
            sums["gradient_error"] = _weighted(np.vecdot(mismatch, mismatch), self.grad_weight).sum()
            sums["gradient_projection"] = dot(active_mismatch, lower.T)
            if equations.gram and rows.has_grad is None:
                sums["lower_gram"] = sums["gram"][: len(lower), : len(lower)]
            elif equations.gram:
                sums["lower_gram"] = _gram(lower, self.grad_weight)
            if equations.gram and self.missing is not None:
                sums["missing_gram"] = self._missing_gram(self.missing, sums["lower_gram"])
        if equations.gradient and self.gamma:
            weighted_gradients = _weighted(self.gradients, self.grad_weight)
            weighted_gradient += self.gamma * np.einsum(
                "abi,bi->ai", self._hessian()[pairs(len(weighted_gradient))[2]], active_mismatch
            )
            sums["gradient"] = (
                equations.summed(weighted_gradient, rows.x) + self.gamma * thin_product(weighted_gradients, grad).T
            )
            sums["turning"] = dot(weighted_gradients, self.gradients.T)
        elif equations.gradient:
            sums["gradient"] = equations.summed(weighted_gradient, rows.x)
        return sums

    def curvature(self, wanted: Curvature) -> dict[str, Any]:
        first, second, table = pairs(len(self.gradients))
        x, terms = (a.astype(np.float32) if wanted.single else a for a in (self.rows.x, self.terms))
        inactive, lower, sums = self.equations.along(wanted.normal, x), terms[: len(self.lower)], {}
        # Users' weights can lie outside the range of single precision.
        size = np.float64(1 if self.rows.weight is None else self.rows.weight.max(initial=1e-300))

        def products(weights: Array, right: Array) -> Array:
            return size * _products(weights if size == 1 else weights / size, inactive, right)

        weighted_gradients = _weighted(self.gradients, self.rows.weight)
        pair_weights = weighted_gradients[first] * self.gradients[second]
        if wanted.newton or self.gamma:
            hessian = self._hessian()
        if wanted.newton:
            pair_weights -= hessian * self.weighted_residual
            sums["residual_cross"] = products(self.weighted_residual[None], lower)[0]
        if self.gamma:
            squares = np.einsum("aci,bci->abi", hessian[table], hessian[table])[first, second]
            pair_weights += self.gamma * _weighted(squares, self.grad_weight)
            sums["gradient_cross"] = products(_weighted(hessian, self.grad_weight), lower)
        if self.missing is not None:
            row, column = np.nonzero(self.missing)
            bending = np.einsum("abe,eb->ae", hessian[table][:, :, row], self.equations.directions[column])
            by_step = self.gradients[:, None, row] * wanted.normal[column].T + bending[:, None] * inactive[:, row]
            by_step = by_step.reshape(-1, len(row)) * np.sqrt(self.rows.weights[row])
            sums["missing_cross"] = self._by_coefficients(row, column) @ by_step.T
            sums["missing_curvature"] = by_step @ by_step.T
        sums["sensitivity"] = dot(weighted_gradients, self.gradients.T)
        sums["curvature"] = products(pair_weights, inactive)
        sums["cross"] = products(weighted_gradients, terms)
        return sums


def _weighted(values: Array, weight: Array | None) -> Array:
    return values if weight is None else values * weight


def _gram(terms: Array, weight: Array | None) -> Array:
    scaled = terms if weight is None else terms * np.sqrt(weight)
    return dot(scaled, scaled.T)


def _products(weights: Array, left: Array, right: Array) -> Array:
    """left · diag(w) · rightᵀ for each row w of `weights`, as one matrix product."""
    if len(right) < len(left):
        return _products(weights, right, left).transpose(0, 2, 1)
    stacked = (weights.astype(left.dtype, copy=False)[:, None, :] * left).reshape(
        len(weights) * len(left), left.shape[1]
    )
    return dot(stacked, right.T).reshape(len(weights), len(left), len(right))
