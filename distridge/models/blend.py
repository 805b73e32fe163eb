"""A weighted mean of predictors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor
from distridge.numerics.state import stored


def blended_uncertainty(weights: Array, predictions: Array, deviations: Array) -> Array:
    """From each member's (K, ...): their own expected errors, and how far they disagree."""
    offsets = predictions - weights @ predictions
    return np.sqrt(weights @ (deviations**2 + offsets**2)) + 1e-100


@stored("blend", 1, "members weights scales")
@dataclass(frozen=True, eq=False)
class Blend(Predictor):
    """`scales` turn each member's uncertainty into its expected error."""

    members: tuple[Predictor, ...]
    weights: Array
    scales: Array

    @property
    def width(self) -> int:
        return sum(member.width for member in self.members)

    def describe(self) -> dict[str, Any]:
        return (
            {"text": f"blend of {len(self.members)} models"}
            if len(self.members) > 1
            else {"text": self.members[0].describe()["text"]}
        )

    def predict(self, x: Array) -> Array:
        return self.weights @ np.array([member.predict(x) for member in self.members])

    def gradient(self, x: Array) -> Array:
        return np.tensordot(self.weights, [member.gradient(x) for member in self.members], 1)

    def uncertainty(self, x: Array) -> Array:
        deviations = [scale * member.uncertainty(x) for scale, member in zip(self.scales, self.members, strict=True)]
        return blended_uncertainty(self.weights, np.array([m.predict(x) for m in self.members]), np.array(deviations))
