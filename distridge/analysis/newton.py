"""Newton's method for many small convex problems at once."""

from collections.abc import Callable

import numpy as np

from distridge.numerics.arrays import Array

NEWTON_STEPS = 80
TOLERANCE = 1e-10

# From points (N, d), and the numbers of the problems that they belong to, to residuals (N, d) and Jacobians (N, d, d).
Equations = Callable[[Array, Array], tuple[Array, Array]]


def newton(equations: Equations, start: Array) -> tuple[Array, Array, Array]:
    """The zeros of gradients of convex functions, one a row, with their Jacobians, and which were found."""
    point, rows = start.copy(), np.arange(len(start))
    residual, jacobian = equations(point, rows)
    length = np.ones((len(start), 1))
    for _ in range(NEWTON_STEPS):
        rows = np.flatnonzero(np.abs(residual).max(axis=1) > TOLERANCE)
        if not len(rows):
            break
        lift = 1e-14 * np.trace(jacobian[rows], axis1=1, axis2=2)[:, None, None] + 1e-100
        step = -np.linalg.solve(jacobian[rows] + lift * np.eye(start.shape[1]), residual[rows, :, None])[..., 0]
        limit = 1 + np.linalg.norm(point[rows], axis=1, keepdims=True)
        step *= length[rows] * np.minimum(1, limit / np.linalg.norm(step, axis=1, keepdims=True))
        new_residual, new_jacobian = equations(point[rows] + step, rows)
        # The slope along the step tells whether it went far past the lowest point.
        good = (new_residual * step).sum(axis=1) <= -0.5 * (residual[rows] * step).sum(axis=1)
        length[rows, 0] = np.where(good, np.minimum(1, 4 * length[rows, 0]), length[rows, 0] / 2)
        rows = rows[good]
        point[rows], residual[rows], jacobian[rows] = point[rows] + step[good], new_residual[good], new_jacobian[good]
    return point, jacobian, np.abs(residual).max(axis=1) <= TOLERANCE
