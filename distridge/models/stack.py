"""Several predictors of the same inputs, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import orth

from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, Projected
from distridge.numerics.state import stored


@stored("stack", 1, "members")
@dataclass(frozen=True, eq=False)
class Stack(Predictor):
    """Each result has one more axis, of the K members, after that of the points: (N, K), and (N, K, d)."""

    members: tuple[Predictor, ...]

    @property
    def width(self) -> int:
        return max((member.width for member in self.members), default=1) + len(self.members)

    def describe(self) -> dict[str, Any]:
        return {"text": f"{len(self.members)} models"}

    def _of_each(self, method: str, x: Array, tail: tuple[int, ...] = ()) -> Array:
        results = np.reshape(
            [getattr(member, method)(x) for member in self.members], (len(self.members), *x.shape[:-1], *tail)
        )
        return np.moveaxis(results, 0, x.ndim - 1)

    def predict(self, x: Array) -> Array:
        return self._of_each("predict", x)

    def gradient(self, x: Array) -> Array:
        return self._of_each("gradient", x, x.shape[-1:])

    def uncertainty(self, x: Array) -> Array:
        return self._of_each("uncertainty", x)


def stacked(members: Sequence[Projected]) -> Projected:
    """In coordinates that span the directions of them all."""
    span = orth(np.hstack([member.directions for member in members]))
    span = np.eye(len(span)) if span.shape[1] == len(span) else span
    return Projected(Stack(tuple(Projected(each.inner, span.T @ each.directions) for each in members)), span)
