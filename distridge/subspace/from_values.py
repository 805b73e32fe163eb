"""Estimates of C from values alone. Each gives the mean outer product of a stand-in gradient, and its mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.basis import Basis
from distridge.numerics.grassmann import orthonormal
from distridge.numerics.neighbours import squared_distances
from distridge.numerics.symmetric import eigenpairs, semidefinite_cholesky, solve_factored
from distridge.reductions.normal_equations import Blocks, NormalEquations
from distridge.reductions.rows import Reduce, Rows
from distridge.training.sampling import subsample

Estimate = tuple[Array, Array]
Estimator = Callable[[Rows], Estimate]

# A quadratic in this many directions has 496 terms. With more inputs, moments pick the directions first.
QUADRATIC_DIRECTIONS = 30
SHRINKAGES = np.logspace(-13, 2, 46)
LOCAL_CENTRES = 200
KERNEL_ROUNDS, KERNEL_POWER, KERNEL_LENGTH, KERNEL_NOISE = 6, 0.25, 1.4, 1e-3


def gradient_moments(basis: Basis, coefficients: Array, gram: Array) -> Estimate:
    """The means of ∇g ∇gᵀ and of ∇g over the rows whose Σ V Vᵀ is `gram`, with no pass over them."""
    slopes, lower = basis.differentiate(coefficients), basis.size(1)
    return slopes @ gram[:lower, :lower] @ slopes.T / gram[0, 0], slopes @ gram[0, :lower] / gram[0, 0]


@dataclass(frozen=True, eq=False)
class GlobalFit:
    """One polynomial over the directions `span`, with the terms of degree 2 shrunk toward zero."""

    span: Array
    basis: Basis
    shrinkage: float = 0.0

    def sums(self, reduce: Reduce) -> Blocks:
        return reduce(NormalEquations(self.span, self.basis, np.zeros(self.basis.size())))

    def estimate(self, blocks: Blocks) -> Estimate:
        penalty = self.shrinkage * blocks.weight * (self.basis.exponents.sum(axis=1) > 1)
        coefficients = solve_factored(semidefinite_cholesky(blocks.gram, penalty), blocks.value_projection)
        matrix, mean = gradient_moments(self.basis, coefficients, blocks.gram)
        return self.span @ matrix @ self.span.T, self.span @ mean

    def __call__(self, rows: Rows) -> Estimate:
        return self.estimate(self.sums(rows.reduce))


def linear_fit(sample: Rows, input_deviation: float) -> GlobalFit:
    inputs = sample.x.shape[1]
    return GlobalFit(np.eye(inputs), Basis.hermite(inputs, 1, input_deviation))


def quadratic_fit(reduce: Reduce, sample: Rows, input_deviation: float) -> tuple[GlobalFit, Blocks, float, float]:
    """A quadratic shrunk by generalised cross-validation, its sums, and the estimated mean squared errors of
    the quadratic and of the linear fit.
    """
    inputs = sample.x.shape[1]
    span = np.eye(inputs) if inputs <= QUADRATIC_DIRECTIONS else _screened(sample)
    fit = GlobalFit(span, Basis.hermite(span.shape[1], 2, input_deviation))
    blocks, linear = fit.sums(reduce), fit.basis.size(1)
    gram, projection = blocks.gram / blocks.weight, blocks.value_projection / blocks.weight
    # What the linear terms leave, in the eigenvectors of what they leave of the quadratic ones.
    factor = semidefinite_cholesky(gram[:linear, :linear])
    explained = solve_factored(factor, gram[:linear, linear:])
    linear_error = blocks.value_error / blocks.weight - projection[:linear] @ solve_factored(
        factor, projection[:linear]
    )
    values, vectors = eigenpairs(gram[linear:, linear:] - gram[linear:, :linear] @ explained)
    squares = ((projection[linear:] - projection[:linear] @ explained) @ vectors) ** 2
    shrunk = values + SHRINKAGES[:, None]
    errors = np.maximum(linear_error - (squares * (shrunk + SHRINKAGES[:, None]) / shrunk**2).sum(axis=1), 1e-14)
    # Counting each degree of freedom as 1.2 keeps the criterion from interpolating few rows.
    spare = 1 - (linear + 1.2 * (values / shrunk).sum(axis=1)) / blocks.rows
    scores = errors / np.maximum(spare, 1e-9) ** 2
    best = int(np.argmin(scores)) if spare[-1] > 0 else -1
    return GlobalFit(span, fit.basis, SHRINKAGES[best]), blocks, float(scores[best]), float(scores[-1])


def kernel_estimate(sample: Rows) -> Estimate:
    """The gradients of a smooth kernel fit whose length scales follow the last round's estimate.

    Each round sharpens the directions. From few runs this finds far better ones than a quadratic does.
    """
    inputs, share = sample.x.shape[1], sample.weights / sample.weights.sum()
    values, vectors = np.ones(inputs), np.eye(inputs)
    noise = KERNEL_NOISE / (share * len(sample) + 1e-12)
    for _ in range(KERNEL_ROUNDS):
        metric = vectors * (values / max(values[0], 1e-300) + 1e-10) ** KERNEL_POWER
        metric /= KERNEL_LENGTH * np.sqrt(np.mean((sample.x @ metric) ** 2) * inputs) + 1e-300
        t = sample.x @ metric
        # Matérn's kernel of order 5/2, whose gradient is −steepness · (t − t′) / 3. In place, to stay in cache.
        kernel = squared_distances(t, t)
        steepness = np.sqrt(kernel)
        decay = np.negative(steepness)
        np.exp(decay, out=decay)
        steepness += 1
        steepness *= decay
        kernel *= decay
        kernel *= 1 / 3
        kernel += steepness
        weights = solve_factored(semidefinite_cholesky(kernel, noise), sample.f - share @ sample.f) / 3
        gradients = (steepness @ (weights[:, None] * t) - (steepness @ weights)[:, None] * t) @ metric.T
        matrix = (gradients.T * share) @ gradients
        values, vectors = eigenpairs(matrix)
    return matrix, share @ gradients


def _screened(sample: Rows) -> Array:
    """The linear fit's direction, then the principal Hessian directions of its residual (Li, 1992)."""
    weight = sample.weights / sample.weights.sum()
    x = sample.x - weight @ sample.x
    covariance = (x.T * weight) @ x
    factor = semidefinite_cholesky(covariance + 1e-6 * covariance.diagonal().mean() * np.eye(len(covariance)))
    slope = solve_factored(factor, (weight * sample.f) @ x)
    residual = sample.f - weight @ sample.f - x @ slope
    hessian = solve_factored(factor, solve_factored(factor, (x.T * (weight * residual)) @ x).T)
    return orthonormal(np.column_stack([slope, eigenpairs(hessian @ hessian.T)[1][:, : QUADRATIC_DIRECTIONS - 1]]))


def local_gradients(sample: Rows, seed: int) -> Rows:
    """A few of the rows, each with the slope of a linear fit to its nearest neighbours as its gradient."""
    centres = subsample(sample, LOCAL_CENTRES, seed)
    inputs, lengths = sample.x.shape[1], np.vecdot(sample.x, sample.x)
    neighbours = min(len(sample), 3 * (inputs + 1))
    slopes = np.empty((len(centres), inputs))
    for slope, centre in zip(slopes, centres.x, strict=True):
        near = sample[np.argpartition(lengths - 2 * (sample.x @ centre), neighbours - 1)[:neighbours]]
        slope[:] = np.linalg.lstsq(near.x - near.x.mean(axis=0), near.f - near.f.mean(), rcond=1e-8)[0]
    return Rows(centres.x, centres.f, slopes, centres.weight, np.arange(len(centres)))
