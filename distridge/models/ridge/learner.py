"""The learner of a polynomial ridge: the choice of settings, then the fit with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from distridge.errors import TooFewRowsError
from distridge.models.learner import NEGLIGIBLE, Fitted
from distridge.models.ridge.extrapolation import fading_of, trusted_region
from distridge.models.ridge.objective import Iterate
from distridge.models.ridge.optimum import fit_ridge, pilot_objective
from distridge.models.ridge.polynomial import ClampRegion, Polynomial
from distridge.models.ridge.scoring import Choice
from distridge.models.ridge.selection import Search, undetermined_swing
from distridge.models.ridge.settings import Given, Settings
from distridge.models.ridge.solvers import Solution
from distridge.numerics.arrays import Array
from distridge.numerics.grassmann import orthonormal
from distridge.numerics.predictor import Projected
from distridge.numerics.symmetric import eigenpairs, trend_signs
from distridge.subspace.from_values import gradient_moments
from distridge.training.data import TrainingData

RETRIES = 4
# Runs for each unknown.
PLENTY = 10
HELD_CONSTANT = "Beyond the runs' active variables the model is held constant, as the polynomial strays there."


class Memory(NamedTuple):
    settings: Settings
    iterate: Iterate
    choice: Choice | None


@dataclass(frozen=True, eq=False)
class RidgeLearner(Given):
    """With `reuses_search`, a fold always chooses among the candidates of the whole fit, by its own rows' votes."""

    reuses_search: bool = False

    @property
    def chooses(self) -> bool:
        return self.complete() is None

    def prepared(self, data: TrainingData, lower: Callable[[Array], Array], zero: float) -> tuple[Self, TrainingData]:
        data.check_settings(self.dim, self.gradient_weight)
        if data.gradients is None:
            data.check_enough_values()
        learner = self if data.gradients else replace(self, gradient_weight=0.0)
        if settings := learner.complete():
            _check_determined(data, settings)
        return learner if isinstance(self.start, str) else replace(learner, start=orthonormal(lower(self.start))), data

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        given = self if data.gradients else replace(self, gradient_weight=0.0)
        if settings := given.complete():
            solution, choice = self._solve(data, settings), None
        else:
            solution, choice = self._continuing(data, warm)._solve_determined(data, given._choice(data, warm))
            settings = choice.chosen.settings
        iterate, fading, region, runs = solution.iterate, None, None, None
        # A degree that was asked for stays a polynomial everywhere.
        if choice and self.degree is None:
            fading = fading_of(iterate, data.sample, choice.chosen.error, data.unit_weight)
            runs = ClampRegion.around(data.pilot.x @ iterate.directions)
            # A larger store has runs beyond the pilot's region.
            may_stray = settings.degree > 2 and not choice.is_exact
            if may_stray and (warm.notes if warm and self._reuses(warm) else data.is_in_memory):
                objective = pilot_objective(data, settings)
                region = trusted_region(objective, iterate.directions, choice.chosen.error, data.unit_weight)
        turn = _principal_axes(iterate) if settings.refined else np.eye(settings.dim)
        polynomial = Polynomial(iterate.basis, iterate.coefficients, turn.T, region, fading, runs)
        return Fitted(
            Projected(polynomial, iterate.directions @ turn),
            settings.to_dict(),
            solution.errors,
            solution.status,
            choice.candidates() if choice and warm is None else (),
            (HELD_CONSTANT,) if region else (),
            Memory(settings, iterate, choice),
            may_be_floored=self.degree is None,
        )

    def _continuing(self, data: TrainingData, warm: Fitted | None) -> Self:
        """From the directions of an exact fit, if these rows are so many that they would find them too."""
        if warm is None or warm.memory.choice is None or not warm.memory.choice.is_exact:
            return self
        is_determined = data.independent_rows > PLENTY * warm.memory.settings.unknowns(data.inputs)
        return replace(self, start=warm.memory.iterate.directions) if is_determined else self

    def _solve(self, data: TrainingData, settings: Settings) -> Solution:
        return fit_ridge(data, settings, self.start, self.method, self.max_iterations)

    def _solve_determined(self, data: TrainingData, choice: Choice) -> tuple[Solution, Choice]:
        """The fit to all rows can find other directions than the folds did, along which it swings between levels."""
        solution = self._solve(data, choice.chosen.settings)
        for _ in range(RETRIES if data.level_probes else 0):
            swing = undetermined_swing(data, solution.iterate)
            if swing <= 2 * choice.chosen.error + NEGLIGIBLE:
                break
            choice = choice.charged(swing)
            solution = self._solve(data, choice.chosen.settings)
        return solution, choice

    def _reuses(self, warm: Fitted) -> bool:
        """Among many runs, or for an exact fit, a few rows cannot have steered which candidates were tried."""
        choice = warm.memory.choice
        return choice is not None and (self.reuses_search or choice.contest.is_costly or choice.is_exact)

    def _choice(self, data: TrainingData, warm: Fitted | None) -> Choice:
        if warm is not None and self._reuses(warm) and (choice := warm.memory.choice.by_rows(data.pilot.numbers)):
            return choice
        return Search(data, self).run()


def _principal_axes(iterate: Iterate) -> Array:
    """The turn of refined directions, within their span, that makes them depend on the optimum alone."""
    matrix, mean = gradient_moments(iterate.basis, iterate.coefficients, iterate.blocks.gram)
    values, turn = eigenpairs(matrix)
    return turn * trend_signs(iterate.directions @ turn, iterate.directions @ mean, values[0] ** 0.5)


def _check_determined(data: TrainingData, settings: Settings) -> None:
    equations, unknowns = data.count, settings.unknowns(data.varying_inputs)
    if settings.gradient_weight and data.gradients:
        equations += data.gradients.rows * (data.inputs if settings.refined else settings.dim)
    if equations < unknowns and not settings.smoothing:
        raise TooFewRowsError(
            f"dim={settings.dim} and degree={settings.degree} make {unknowns} unknowns, and "
            f"{data.count} usable runs do not determine them. Add runs, lower dim or degree, or leave smoothing out."
        )
