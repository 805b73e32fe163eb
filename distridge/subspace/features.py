"""The coordinates in which an output is learnt: its standard inputs, or for a wide problem their leading span."""

from dataclasses import dataclass, replace

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, Projected, Rescaled, as_projected
from distridge.subspace.leading_span import in_span, leading
from distridge.training.data import TrainingData
from distridge.training.survey import Surveyed


@dataclass(frozen=True, eq=False)
class Features:
    """`data` in some coordinates. `span` (m, k) maps the standard inputs to them, unless they are the same.

    `trace` is that of the whole C, and `exact_pairs` counts the eigenpairs found to full accuracy, where it is cut off.
    """

    surveyed: Surveyed
    data: TrainingData
    span: Array | None = None
    trace: float | None = None
    exact_pairs: int | None = None

    @classmethod
    def of(cls, surveyed: Surveyed, rank: int, with_rows: bool = True) -> "Features":
        """A span has at most `rank` columns. Without `with_rows`, only `data.gradients` are in it, at one pass less."""
        if surveyed.plan.has_dense_matrix:
            return cls(surveyed, surveyed.data)
        found = leading(surveyed, rank)
        data = in_span(surveyed, found.span) if with_rows else replace(surveyed.data, gradients=found.gradients)
        return cls(surveyed, data, found.span, found.trace, found.converged)

    def lift(self, directions: Array) -> Array:
        """Directions among the features as directions among all normalised inputs."""
        return directions if self.span is None else self.span @ directions

    def lower(self, directions: Array) -> Array:
        return directions if self.span is None else self.span.T @ directions

    def in_user_units(self, predictor: Predictor) -> Projected:
        """A predictor of `data` as one of the normalised inputs, in the output's units."""
        scaling, ridge = self.surveyed.scaling, as_projected(predictor, self.data.inputs)
        directions = np.ascontiguousarray(self.lift(ridge.directions))
        return Projected(Rescaled(ridge.inner, scaling.origin @ directions, scaling.f_mean, scaling.f_std), directions)
