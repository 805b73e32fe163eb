"""Plain least squares in coordinates where the inputs are uncorrelated.

Its optimum is the same in any linear coordinates. But only in these does a step's angle say how much the projected
rows change, and only in these is a product basis well conditioned.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from distridge.models.learner import NEGLIGIBLE
from distridge.models.ridge.objective import Iterate, Objective
from distridge.numerics.arrays import Array
from distridge.numerics.grassmann import complement, orthonormal
from distridge.numerics.symmetric import eigenpairs
from distridge.reductions.normal_equations import Blocks, NormalEquations
from distridge.reductions.rows import Reduce, Rows

# Inputs count as correlated if their variance along one direction is this many times that along another.
MAX_SPREAD = 6
# Below this share of the largest variance there may be rounding alone, which is not stretched.
MIN_VARIANCE = 1e-10
# Beyond this stretch, inputs in single precision keep too few digits.
MAX_SINGLE_STRETCH = 1e3


@dataclass(frozen=True, eq=False)
class Whitening:
    """The white inputs are x @ (axes / deviations), for orthonormal `axes` (m, r), of which some may be `flat`."""

    axes: Array
    deviations: Array
    flat: Array

    @classmethod
    def of(cls, objective: Objective, rows: Rows, dim: int) -> Self | None:
        """From `rows`, which are some of the pilot. None where it would change the objective, or gain little."""
        if objective.gradient_weight or objective.smoothing:
            return None
        free = np.eye(rows.x.shape[1]) if objective.constant_axes is None else complement(objective.constant_axes)
        # The few rows tell whether it is needed, and the whole pilot how.
        for some in (rows, objective.sample):
            covariance = np.atleast_2d(np.cov(some.x.T, aweights=some.weight, ddof=0))
            variances, vectors = eigenpairs(free.T @ covariance @ free)
            if variances[0] <= MAX_SPREAD * variances[-1]:
                return None
        flat = variances <= MIN_VARIANCE * variances[0]
        variances[flat] = variances[0]
        return cls(free @ vectors, np.sqrt(variances), flat) if np.count_nonzero(~flat) > dim else None

    @property
    def _matrix(self) -> Array:
        return self.axes / self.deviations

    def of_rows(self, rows: Rows) -> Rows:
        return replace(rows, x=rows.x @ self._matrix, grad=None, has_grad=None)

    def of_objective(self, objective: Objective) -> Objective:
        """Its directions do not turn toward the flat axes."""
        reduce: Any = partial(self._sums, objective.reduce)
        held = np.eye(len(self.flat))[:, self.flat] if self.flat.any() else None
        return Objective(reduce, self.of_rows(objective.sample), 1.0, objective.degree, constant_axes=held)

    def is_refuted(self, iterate: Iterate) -> bool:
        """Whether the objective of all rows slopes along a flat axis, as only rows outside the pilot vary there."""
        if not self.flat.any():
            return False
        slope = iterate.blocks.gradient[self.flat]
        return bool((slope**2).sum() > 100 * MIN_VARIANCE * (iterate.objective + NEGLIGIBLE))

    def of_directions(self, directions: Array) -> Array:
        """Without their part along the flat axes, which no step would remove."""
        return orthonormal((self.axes * self.deviations * ~self.flat).T @ directions)

    def undone(self, directions: Array) -> Array:
        """Orthonormal directions among the inputs, along which the rows are uncorrelated too."""
        return np.linalg.svd(self._matrix @ directions, full_matrices=False)[0]

    def _sums(self, reduce: Reduce, equations: NormalEquations) -> Blocks:
        matrix, curvature = self._matrix, equations.curvature
        if curvature:
            single = curvature.single and self.deviations[0] < MAX_SINGLE_STRETCH * self.deviations.min()
            curvature = replace(curvature, normal=matrix @ curvature.normal, single=single)
        blocks = reduce(replace(equations, directions=matrix @ equations.directions, curvature=curvature))
        return blocks._replace(gradient=matrix.T @ blocks.gradient) if equations.gradient else blocks
