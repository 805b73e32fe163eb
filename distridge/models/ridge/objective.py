"""The least-squares problem of a polynomial ridge: its best coefficients and its local model at given directions."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from distridge.numerics.arrays import Array, thin_product
from distridge.numerics.basis import Basis, term_count
from distridge.numerics.grassmann import complement
from distridge.numerics.symmetric import is_well_conditioned, pairs, semidefinite_cholesky, solve_factored
from distridge.reductions.normal_equations import Blocks, Curvature, NormalEquations
from distridge.reductions.rows import TILE_VALUES, Reduce, Rows

# Each further degree multiplies a term's penalty by this.
PENALTY_GROWTH = 5.0
# A correction that removes all but this share of the error was found by cancellation, and is repeated.
CANCELLATION = 1e-7
# Within this many radians, matrices that were summed before serve again.
MAX_DRIFT = 0.02


@dataclass(frozen=True, eq=False)
class Iterate:
    """Directions with their best coefficients. `correction` is what solving added to the guessed coefficients.

    `drift` is how many radians the directions have turned since the matrices VᵀV in `blocks` were summed. `terms`
    holds the basis at the rows, where those are few and the next pass will want it.
    """

    directions: Array
    basis: Basis
    coefficients: Array
    correction: Array
    objective: float
    value_error: float
    factor: Array
    blocks: Blocks
    drift: float = 0.0
    terms: Array | None = None

    @cached_property
    def is_well_conditioned(self) -> bool:
        return is_well_conditioned(self.factor, self.blocks.gram.diagonal())

    @property
    def was_guessed_well(self) -> bool:
        """Whether sums taken at the guessed coefficients will do for the solved ones."""
        return self.correction @ self.blocks.gram @ self.correction < 0.05 * self.objective


@dataclass(frozen=True, eq=False)
class LocalModel:
    """The objective after a step s along `normal` is about objective − 2·slopeᵀs + sᵀ·hessian·s.

    `cross` is the mixed block between s and the coefficients, which follow s by −response·s. `scale` is the
    Hessian's typical size, for damping. Steps are (n, m − n), flattened.
    """

    normal: Array
    newton: bool
    gradient: Array
    hessian: Array
    cross: Array
    response: Array
    scale: float

    def at(self, iterate: Iterate, normal: Array) -> "LocalModel":
        """This curvature with the gradient at an iterate near by. That was summed at the guessed coefficients, and the
        mixed block carries it to the solved ones.
        """
        gradient = (iterate.blocks.gradient.T @ normal).ravel() - iterate.correction @ self.cross
        return LocalModel(normal, self.newton, gradient, self.hessian, self.cross, self.response, self.scale)


@dataclass(frozen=True, eq=False)
class Objective:
    """Σ w·r² + gradient_weight·Σ w·‖∇f − U∇g‖² + smoothing·Σ penalty·θ², over standard rows.

    `sample` is in memory, and scales the basis. `stiffness` multiplies a term's penalty once for each of its
    degrees along each direction. Unless it is uniform, the directions must stay fixed.
    """

    reduce: Reduce
    sample: Rows
    input_deviation: float
    degree: int
    gradient_weight: float = 0.0
    smoothing: float = 0.0
    constant_axes: Array | None = None
    stiffness: Array = field(default_factory=lambda: np.ones(1))

    def on(self, rows: Rows) -> "Objective":
        """The same objective over other rows in memory."""
        return replace(self, reduce=rows.reduce, sample=rows)

    def normal_to(self, directions: Array) -> Array:
        """Where the directions may turn: not toward a constant input, of which the rows say nothing."""
        return complement(directions if self.constant_axes is None else np.hstack([directions, self.constant_axes]))

    def basis_for(self, directions: Array) -> Basis:
        if self.smoothing:
            return Basis.hermite(directions.shape[1], self.degree, self.input_deviation)
        return Basis.fitted_to(thin_product(directions.T, self.sample.x.T), self.sample.weights, self.degree)

    def _basis_and_terms(self, directions: Array) -> tuple[Basis, Array | None]:
        size = len(self.sample) * term_count(directions.shape[1], self.degree)
        if self.reduce != self.sample.reduce or size > TILE_VALUES:
            return self.basis_for(directions), None
        y = thin_product(directions.T, self.sample.x.T)
        basis = self.basis_for(directions) if self.smoothing else Basis.fitted_to(y, self.sample.weights, self.degree)
        return basis, basis.values(y)

    @cached_property
    def _log_stiffness(self) -> Array:
        return np.log(PENALTY_GROWTH * self.stiffness)

    def penalty(self, basis: Basis) -> Array:
        """Each term's weight in the smoothing. The constant is free."""
        penalty = np.exp((basis.exponents * self._log_stiffness).sum(axis=1)) / PENALTY_GROWTH
        penalty[0] = 0
        return penalty

    def sums(self, directions: Array, basis: Basis, coefficients: Array, **wanted: Any) -> Blocks:
        return self.reduce(NormalEquations(directions, basis, coefficients, self.gradient_weight, **wanted))

    def value(self, blocks: Blocks, basis: Basis, coefficients: Array) -> float:
        value = blocks.value_error + self.gradient_weight * blocks.gradient_error
        return value + self.smoothing * self.penalty(basis) @ coefficients**2 if self.smoothing else value

    def solve_coefficients(
        self, directions: Array, basis: Basis | None = None, guess: Array | None = None, **wanted: Any
    ) -> Iterate:
        """Solve for the coefficients, as a correction to a guess: residuals are summed directly, never by
        subtraction, and each solve refines the last. `wanted` asks the same pass for the gradient and curvature.
        """
        terms = None
        if basis is None:
            basis, terms = self._basis_and_terms(directions)
        guess = np.zeros(basis.size()) if guess is None else guess
        for _ in range(4):
            blocks = self.sums(directions, basis, guess, terms=terms, **wanted)
            iterate = self._solved(blocks, directions, basis, guess)
            before = self.value(blocks, basis, guess)
            if iterate.objective >= CANCELLATION * before or before <= rounding_level(before, blocks.weight):
                break
            guess = iterate.coefficients
        return iterate if terms is None else replace(iterate, terms=terms)

    def solve_near(self, near: Iterate, angle: float, directions: Array, guess: Array, **wanted: Any) -> Iterate:
        """The same at this angle from `near`. Close by, its matrices serve again: they only scale a tiny correction."""
        if (drift := near.drift + angle) < MAX_DRIFT and near.is_well_conditioned and not wanted.get("curvature"):
            blocks = self.sums(directions, near.basis, guess, gram=False, **wanted)
            blocks = blocks._replace(gram=near.blocks.gram, lower_gram=near.blocks.lower_gram)
            iterate = self._solved(blocks, directions, near.basis, guess, near.factor)
            if iterate.objective > (1 - 1e-4) * self.value(blocks, near.basis, guess):
                return replace(iterate, drift=drift)
        return self.solve_coefficients(directions, near.basis, guess, **wanted)

    def _solved(
        self, blocks: Blocks, directions: Array, basis: Basis, guess: Array, factor: Array | None = None
    ) -> Iterate:
        gamma, penalty = self.gradient_weight, self.smoothing and self.smoothing * self.penalty(basis)
        if factor is None:
            matrix = blocks.gram + gamma * gradient_gram(basis, blocks) if gamma else blocks.gram
            factor = semidefinite_cholesky(matrix, penalty)
        right = blocks.value_projection - penalty * guess if self.smoothing else blocks.value_projection
        if gamma:
            right = right + gamma * basis.differentiate_adjoint(blocks.gradient_projection)
        correction = solve_factored(factor, right)
        objective = self.value(blocks, basis, guess) - float(correction @ right)
        value_error = blocks.value_error - float(correction @ (2 * blocks.value_projection - blocks.gram @ correction))
        return Iterate(
            directions, basis, guess + correction, correction, max(objective, 0), max(value_error, 0), factor, blocks
        )

    def frozen_model(
        self, directions: Array, basis: Basis, coefficients: Array, curvature: Curvature, terms: Array | None = None
    ) -> LocalModel:
        """The local model with the coefficients held fixed, from a pass of its own."""
        blocks = self.sums(directions, basis, coefficients, gram=False, gradient=True, curvature=curvature, terms=terms)
        return self._assembled(blocks, directions, basis, curvature)

    def model_at(self, iterate: Iterate, curvature: Curvature) -> LocalModel:
        """The local model with the coefficients free, from a pass of its own."""
        frozen = self.frozen_model(iterate.directions, iterate.basis, iterate.coefficients, curvature, iterate.terms)
        return with_free_coefficients(frozen, iterate)

    def model_from(self, iterate: Iterate, curvature: Curvature) -> LocalModel:
        """The same, from the sums of an iterate that was solved with this curvature."""
        frozen = self._assembled(iterate.blocks, iterate.directions, iterate.basis, curvature)
        return with_free_coefficients(frozen, iterate).at(iterate, curvature.normal)

    def _assembled(self, blocks: Blocks, directions: Array, basis: Basis, curvature: Curvature) -> LocalModel:
        normal, newton, gamma = curvature.normal, curvature.newton, self.gradient_weight
        dim, free = basis.dim, normal.shape[1]
        table = pairs(dim)[2]
        curving, cross = blocks.curvature[table], blocks.cross.reshape(dim * free, -1).T
        if newton or gamma:
            # Along a geodesic the directions also shrink, to second order.
            shrinking = directions.T @ blocks.gradient if newton else gamma * blocks.turning
            curving.reshape(dim, dim, -1)[:, :, :: free + 1] += (shrinking + shrinking.T)[:, :, None] / 2
            lower = np.zeros((dim, basis.size(1), dim, free))
            if gamma:
                lower += gamma * blocks.gradient_cross[table].transpose(0, 3, 1, 2)
            for axis in range(dim * newton):
                lower[axis, :, axis] -= blocks.residual_cross.T
            cross = cross + basis.differentiate_adjoint(lower).reshape(cross.shape)
        hessian = curving.transpose(0, 2, 1, 3).reshape(dim * free, dim * free)
        if gamma and np.ndim(blocks.missing_cross):
            hessian, cross = hessian - gamma * blocks.missing_curvature, cross - gamma * blocks.missing_cross
        scale = blocks.sensitivity.trace() * (self.input_deviation**2 + gamma) / dim + 1e-30 * blocks.weight
        return LocalModel(normal, newton, (blocks.gradient.T @ normal).ravel(), hessian, cross, np.zeros(0), scale)


def gradient_gram(basis: Basis, blocks: Blocks) -> Array:
    """Σ w ∇V ∇Vᵀ, over the derivatives that are known."""
    whole = basis.gradient_gram(blocks.lower_gram)
    if not np.ndim(blocks.missing_gram):
        return whole
    # The difference must not be negative by rounding.
    return whole - blocks.missing_gram + np.diag(1e-13 * whole.diagonal())


def with_free_coefficients(model: LocalModel, iterate: Iterate) -> LocalModel:
    """Variable projection: eliminating the coefficients leaves the Schur complement."""
    response = solve_factored(iterate.factor, model.cross)
    hessian = model.hessian - model.cross.T @ response
    return LocalModel(model.normal, model.newton, model.gradient, hessian, model.cross, response, model.scale)


def rounding_level(objective: float, weight: float) -> float:
    """How much of a change in the objective is noise, when the output has unit variance."""
    return 1e-14 * math.sqrt(objective * weight)
