"""A quadratic model about the best run, with the curvature that BFGS finds in the other runs' gradients.

Where every gradient points a new way, there is no subspace to learn, and this steps better than a process does.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distridge.adaptive.history import History
from distridge.numerics.arrays import Array
from distridge.reductions.rows import Rows

DESCENT = "descent"
MAX_PAIRS = 30
# The runs without a gain that the process may take, where it has a subspace to learn. Elsewhere it gets one.
PATIENCE_IN_A_SUBSPACE = 3
# As a share of the gain that its step promises. It only keeps the expected improvement smooth.
DEVIATION = 0.01


@dataclass(frozen=True, eq=False)
class Secants:
    """The change from the value at `centre`. It stands in for a `Posterior`."""

    centre: Array
    gradient: Array
    hessian: Array
    deviation: float

    @classmethod
    def about(cls, rows: Rows, best: int) -> Self | None:
        """None if the row of the number `best` has no gradient, or no other shows any curvature."""
        if rows.grad is None:
            return None
        known = np.broadcast_to(rows.known, rows.x.shape)
        rows = rows[(known == known.any(axis=0)).all(axis=1)]
        if not len(own := rows[rows.numbers == best]) or not (gradient := np.asarray(own.grad)[0]).any():
            return None
        steps, changes = (rows.x - own.x) * known.any(axis=0), rows.grad - gradient
        curvatures, lengths = np.vecdot(steps, changes), np.linalg.norm(steps, axis=1)
        usable = np.flatnonzero(curvatures > 1e-8 * lengths * np.linalg.norm(changes, axis=1))
        if not len(usable := usable[np.argsort(-lengths[usable])][-MAX_PAIRS:]):
            return None
        nearest = usable[-1]
        hessian = np.eye(len(gradient)) * (changes[nearest] @ changes[nearest] / curvatures[nearest])
        for pair in usable:
            pushed = hessian @ steps[pair]
            hessian += np.outer(changes[pair], changes[pair] / curvatures[pair])
            hessian -= np.outer(pushed, pushed / (steps[pair] @ pushed))
        return cls(
            own.x[0], gradient, hessian, DEVIATION * (gradient @ gradient) ** 2 / (gradient @ hessian @ gradient)
        )

    def moments(self, z: Array) -> tuple[Array, Array]:
        return self.moments_and_gradients(z)[:2]

    def moments_and_gradients(self, z: Array) -> tuple[Array, Array, Array, Array]:
        step = z - self.centre
        change = step @ self.hessian
        return (
            np.vecdot(step, self.gradient + change / 2),
            np.full(len(z), self.deviation),
            self.gradient + change,
            0 * z,
        )


def is_its_turn(history: History, rows: Rows, best: int) -> bool:
    """It goes on for as long as it improves, and takes over when the process does not."""
    later = history.reasons[best + 1 :][~history.pending[best + 1 :]].tolist()
    if not later:
        return bool(history.reasons[best] == DESCENT)
    return [*later[::-1], DESCENT].index(DESCENT) >= (PATIENCE_IN_A_SUBSPACE if _is_in_a_subspace(rows) else 1)


def _is_in_a_subspace(rows: Rows) -> bool:
    """Whether the latest gradients span fewer directions than they could."""
    grad = np.asarray(rows.grad)[-MAX_PAIRS:, rows.known.any(axis=0)]
    grad = grad / (np.linalg.norm(grad, axis=1, keepdims=True) + 1e-300)
    return bool(np.linalg.matrix_rank(grad, rtol=1e-7) < min(grad.shape))
