"""Limited-memory BFGS for a log likelihood, whose gains have an absolute scale and whose domain has unknown edges."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distridge.numerics.arrays import Array

MEMORY = 20
# Progress is judged over this many steps.
WINDOW = 5
LONGEST_STEP = 1.0


class Minimum(NamedTuple):
    point: Array
    value: float
    converged: bool
    evaluations: int


def minimise(
    function: Callable[[Array], tuple[float, Array]], point: Array, tolerance: float, iterations: int
) -> Minimum:
    """`function` gives its value and gradient. No coordinate moves by more than `LONGEST_STEP` at a time, and a step to
    an infinite value is shortened, where SciPy's would end the search.
    """
    value, gradient = function(point)
    history, evaluations = [value], 1
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY)
    for _ in range(iterations if np.isfinite(value) else 0):
        step = -_scaled(gradient, pairs)
        step *= min(1, LONGEST_STEP / (np.abs(step).max() + 1e-300))
        for _ in range(8):
            new_value, new_gradient = function(point + step)
            evaluations += 1
            if new_value <= value + 1e-4 * (promised := gradient @ step):
                break
            step *= np.clip(promised / (2 * (value + promised - new_value)), 0.1, 0.5)
        else:
            return Minimum(point, value, True, evaluations)
        if (curvature := (change := new_gradient - gradient) @ step) > 1e-10:
            pairs.append((step, change, curvature))
        point, value, gradient = point + step, new_value, new_gradient
        history.append(value)
        if len(history) > WINDOW and history[-1 - WINDOW] - value < tolerance:
            return Minimum(point, value, True, evaluations)
    return Minimum(point, value, False, evaluations)


def _scaled(gradient: Array, pairs: deque[tuple[Array, Array, float]]) -> Array:
    """The gradient times the inverse Hessian that the pairs of steps and changes in the gradient imply."""
    if not pairs:
        return 0.3 * gradient / max(np.abs(gradient).max(), 0.3)
    vector, shares = gradient.copy(), []
    for step, change, curvature in reversed(pairs):
        shares.append(step @ vector / curvature)
        vector -= shares[-1] * change
    vector *= pairs[-1][2] / (pairs[-1][1] @ pairs[-1][1])
    for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        vector += (share - change @ vector / curvature) * step
    return vector
