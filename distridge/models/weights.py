"""The weights of a blend, from its members' predictions of held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distridge.models.blend import blended_uncertainty
from distridge.models.cross_validation import Trial
from distridge.models.learner import GRADIENT_TO_VALUE, NEGLIGIBLE, Validation
from distridge.numerics.arrays import Array
from distridge.reductions.rows import Rows

POWER = 4
MIN_WEIGHT = 0.06
# A squared error within this factor of the best is as good.
AS_GOOD = 1.15


@dataclass(frozen=True, eq=False)
class Record:
    """The held-out `rows`, the `fold` of each, and each member's `Trial` on them, as arrays (members, rows)."""

    rows: Rows
    fold: Array
    predicted: Array
    uncertainty: Array
    gradient_error: Array

    @classmethod
    def of(cls, rows: Rows, sizes: Sequence[int], trials: Sequence[Trial]) -> Self:
        return cls(rows, np.repeat(np.arange(len(sizes)), sizes), *map(np.array, zip(*trials, strict=True)))

    @property
    def squares(self) -> Array:
        return np.nan_to_num((self.predicted - self.rows.f) ** 2, nan=1e100, posinf=1e100)

    def errors(self, votes: Array | None = None) -> Array:
        """Each member's mean squared error, on the rows that `votes` marks."""
        return (
            np.average(self.squares, axis=1, weights=self.rows.weights * (1 if votes is None else votes))
            + NEGLIGIBLE**2
        )

    def weights(self, votes: Array | None = None) -> Array:
        """In inverse proportion to a power of each member's error. That is the geometric mean of three measures: the
        root mean square, which a wild prediction spoils; the mean size, which a few rows estimate better; and the same
        with the gradients' errors, which tell far more than a few values do.
        """
        weight, squares = self.rows.weights * (1 if votes is None else votes), self.squares
        joint = squares + np.nan_to_num(self.gradient_error, nan=1e100, posinf=1e100) / GRADIENT_TO_VALUE
        errors = np.sqrt(self.errors(votes)) * np.prod(
            np.sqrt([squares, joint]) @ weight / weight.sum() + NEGLIGIBLE, axis=0
        )
        weights = (errors.min() / errors) ** (POWER / 3)
        weights *= weights >= MIN_WEIGHT * weights.sum()
        return weights / weights.sum()

    @property
    def scales(self) -> Array:
        return np.sqrt(np.average(self.squares / self.uncertainty**2, axis=1, weights=self.rows.weights))

    def validation(self) -> Validation:
        """Of the blend. Each fold's weights come from the other folds' rows."""
        predicted, uncertainty = np.empty((2, len(self.rows)))
        deviations = self.scales[:, None] * self.uncertainty
        for fold in np.unique(self.fold):
            held = self.fold == fold
            weights = self.weights(~held)
            used = np.ix_(weights > 0, held)
            predicted[held] = weights[weights > 0] @ self.predicted[used]
            uncertainty[held] = blended_uncertainty(weights[weights > 0], self.predicted[used], deviations[used])
        return Validation(self.rows, predicted, uncertainty)

    def is_as_good(self, index: int, blend: Validation) -> bool:
        """Whether the rows show that one member alone does about as well as the `blend`."""
        weights, share = self.weights(), self.rows.weights / self.rows.weights.sum()
        excess = self.squares[index] - AS_GOOD * (blend.predicted - self.rows.f) ** 2
        doubt = 2 * np.linalg.norm(share * (excess - share @ excess))
        return bool(weights[index] == 1 or (weights[index] >= weights.max() / AS_GOOD and share @ excess + doubt <= 0))

    def with_predictions(self, index: int, predicted: Array) -> Self:
        changed = self.predicted.copy()
        changed[index] = predicted
        return replace(self, predicted=changed)

    def of_member(self, index: int) -> Validation:
        return Validation(self.rows, self.predicted[index], self.uncertainty[index])
