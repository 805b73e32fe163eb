"""Symmetric matrices: solves that survive singularity, and eigenpairs with fixed signs."""

from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from distridge.errors import DistridgeError
from distridge.numerics import lapack as threaded
from distridge.numerics.arrays import Array

# From this size, letting other threads run is worth a slower call.
LARGE = 150


@lru_cache(maxsize=32)
def pairs(dim: int) -> tuple[Array, Array, Array]:
    """Both members of each pair a ≤ b, and the (dim, dim) table of each (a, b)'s pair."""
    first, second = np.triu_indices(dim)
    table = np.empty((dim, dim), dtype=np.intp)
    table[first, second] = table[second, first] = np.arange(len(first))
    return first, second, table


def cholesky(matrix: Array) -> Array | None:
    """The factor, in the lower triangle, or None if the matrix is not positive definite. Overwrites the matrix."""
    if len(matrix) >= LARGE:
        factor = np.asfortranarray(matrix.T)
        return factor if threaded.factor(factor) else None
    factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
    return None if failed else factor


def semidefinite_cholesky(matrix: Array, penalty: Array | float = 0.0) -> Array:
    """The lower factor of matrix + diag(penalty), after the least lift of the diagonal that lets it exist."""
    diagonal = matrix.diagonal() + penalty
    floor = diagonal + 1e-12 * diagonal[0]
    for lift in (1e-14, 1e-12, 1e-10, 1e-7, 1e-4):
        lifted = matrix.copy()
        lifted.flat[:: len(matrix) + 1] = diagonal + lift * floor
        if (factor := cholesky(lifted)) is not None and np.isfinite(factor[-1, -1]):
            return factor
    raise DistridgeError("The normal equations overflowed. Lower the degree, or remove rows with extreme values.")


def is_well_conditioned(factor: Array, diagonal: Array) -> bool:
    """Whether errors of single precision would hardly change a solve with the matrix of this factor and diagonal."""
    return bool((factor.diagonal() ** 2 > 1e-4 * diagonal).all())


def solve_factored(factor: Array, right: Array) -> Array:
    return lapack.dpotrs(factor, right, lower=True)[0]


def solve_lower(factor: Array, right: Array, *, transposed: bool = False) -> Array:
    if len(factor) >= LARGE and right.size >= LARGE**2:
        solution = np.array(right, float, order="F")
        threaded.solve(np.asfortranarray(factor), solution, transposed)
        return solution
    return lapack.dtrtrs(factor, right, lower=True, trans=int(transposed))[0]


def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Of a semidefinite matrix or a stack of them, from the largest eigenvalue down."""
    values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[..., ::-1], 0), vectors[..., ::-1]


def trend_signs(vectors: Array, mean_gradient: Array, gradient_size: float) -> Array:
    """±1 for each column, so that the output rises along it. With no trend, its largest entry becomes positive."""
    trend = mean_gradient @ vectors
    if not (has_trend := np.abs(trend) > 1e-7 * gradient_size).all():
        # Rounding must not decide between entries of equal size.
        largest = np.abs(vectors).round(7).argmax(axis=0)
        trend = np.where(has_trend, trend, vectors[largest, np.arange(len(largest))])
    return np.copysign(1.0, trend)
