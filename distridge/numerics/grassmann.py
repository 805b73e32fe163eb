"""Subspaces, each held as a matrix with orthonormal columns."""

import numpy as np
from scipy.linalg import lapack

from distridge.numerics.arrays import Array


def orthonormal(matrix: Array) -> Array:
    """Gram–Schmidt on the columns. Those that are orthonormal already keep their signs."""
    q, r = np.linalg.qr(matrix)
    return q * np.where(np.diag(r) < 0, -1, 1)


def complement(directions: Array) -> Array:
    """(m, m − n): an orthonormal basis of what is orthogonal to the directions."""
    inputs, dim = directions.shape
    reflectors = np.zeros((inputs, inputs), order="F")
    reflectors[:, :dim], factors, *_ = lapack.dgeqrf(directions)
    return lapack.dorgqr(reflectors, factors)[0][:, dim:]


def follow_geodesic(directions: Array, normal: Array, step: Array) -> tuple[Array, Array]:
    """The directions after the tangent step `normal @ step`, and their complement `normal` carried along."""
    left, angles, right = lapack.dgesvd(step, full_matrices=False)[:3]
    inside, outside = directions @ right.T, normal @ left
    shrink, sine = np.cos(angles) - 1, np.sin(angles)
    return (
        directions + (inside * shrink + outside * sine) @ right,
        normal + (outside * shrink - inside * sine) @ left.T,
    )
