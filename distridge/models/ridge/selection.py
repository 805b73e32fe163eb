"""Choosing a polynomial ridge's dimension, degree, gradient weight and smoothing, and whether to refine it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distridge.errors import TooFewRowsError
from distridge.models.learner import NEGLIGIBLE
from distridge.models.ridge.objective import Iterate, gradient_gram
from distridge.models.ridge.optimum import best_of, objective_on, stiffness
from distridge.models.ridge.scoring import Choice, Contest, Position, Score, explore, fold_losses, has_levelled
from distridge.models.ridge.settings import Given, Settings
from distridge.models.ridge.solvers import Stopping
from distridge.numerics.arrays import Array
from distridge.numerics.basis import Basis, term_count
from distridge.numerics.grassmann import complement
from distridge.numerics.symmetric import semidefinite_cholesky, solve_lower
from distridge.subspace.eigenpairs import active_eigenpairs, value_eigenpairs
from distridge.training.data import Fold, TrainingData
from distridge.training.levels import LevelProbes

MAX_DEGREE = 10
MAX_TERMS = 500
MAX_REFINED_DIM = 6
MAX_REFINED_TERMS = 130
GRADIENT_WEIGHTS = (1e-4, 1e-3, 0.01, 0.1, 0.3, 1.0, 10.0)
SMOOTHINGS = (0.0, 1e-11, 1e-9, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
FIRST_SMOOTHING, EXACT_WEIGHT = 0.03, 0.1
# More held-out rows than this hardly sharpen the choice, so further folds are not run.
ENOUGH_HELD_OUT = 1500
ROUGH = Stopping(tolerance=3e-3, iterations=12, rough=True)

# A fold's directions, and their eigenvalues if the penalty is to follow those.
Axes = tuple[Array, Array | None]


class FoldSystem:
    """One fold's normal equations along fixed directions, which serve every weight, smoothing and lower degree."""

    def __init__(self, fold: Fold, axes: Axes, degree: int, gradients: bool) -> None:
        self.fold, self.directions = fold, axes[0]
        dim = self.directions.shape[1]
        objective = objective_on(fold.train, fold.train.pilot, Settings(dim, degree, float(gradients), 1, False))
        if axes[1] is not None:
            objective = replace(objective, stiffness=stiffness(axes[1]))
        self.basis = basis = objective.basis_for(self.directions)
        blocks = objective.sums(self.directions, basis, np.zeros(basis.size()))
        self.values = blocks.gram, blocks.value_projection
        if gradients:
            self.gradients = (
                gradient_gram(basis, blocks),
                basis.differentiate_adjoint(blocks.gradient_projection),
            )
        self.penalty = objective.penalty(basis)
        self.test_terms = basis.values(self.directions.T @ fold.test.x.T)
        self.swings = _swing_terms(fold.train.level_probes, self.directions, basis)
        self.within = basis.exponents.sum(axis=1)[:, None] <= np.arange(1, degree + 1)

    def losses(self, gradient_weight: float, smoothing: float) -> Array:
        """For each degree from 1. A lower degree's Cholesky factor is a leading block of the highest one's."""
        matrix, right = self.values
        if gradient_weight:
            matrix, right = matrix + gradient_weight * self.gradients[0], right + gradient_weight * self.gradients[1]
        factor = semidefinite_cholesky(matrix, smoothing * self.penalty)
        coefficients = solve_lower(factor, solve_lower(factor, right)[:, None] * self.within, transposed=True)
        swing = _undetermined(self.swings, coefficients, factor, self.within, self.fold.train)
        return _losses(self.fold, self.directions, self.basis, coefficients, self.test_terms, swing)


def _losses(
    fold: Fold, directions: Array, basis: Basis, coefficients: Array, terms: Array, swing: Array | float
) -> Array:
    """For each column of `coefficients`."""
    gradients = np.empty(0)
    if fold.test.grad is not None:
        gradients = basis.differentiate(coefficients).transpose(2, 0, 1) @ terms[: basis.size(1)]
    return fold_losses(fold, directions, coefficients.T @ terms, gradients, swing)


def _iterate_losses(fold: Fold, iterate: Iterate) -> Array:
    terms, swing = iterate.basis.values(iterate.directions.T @ fold.test.x.T), undetermined_swing(fold.train, iterate)
    return _losses(fold, iterate.directions, iterate.basis, iterate.coefficients[:, None], terms, swing)[0]


def _swing_terms(probes: LevelProbes | None, directions: Array, basis: Basis) -> list[Array]:
    """For each levelled input, (terms, K): how each term swings between its levels."""
    return probes.swings(basis.values(directions.T @ probes.points.T)) if probes else []


def _undetermined(swings: list[Array], coefficients: Array, factor: Array, within: Array, data: TrainingData) -> Array:
    """(degrees, 1): the mean squared swing between levels, as far as the runs do not determine it.

    Held-out rows lie on the levels, and cannot show it. A swing whose leverage is above a run's rests on no run.
    """
    charge = np.zeros(coefficients.shape[1])
    for terms in swings:
        leverage = data.unit_weight * np.mean(solve_lower(factor, terms) ** 2, axis=1) @ within
        charge += np.mean((coefficients.T @ terms) ** 2, axis=1) * np.clip(2 * leverage - 1, 0, 1)
    return charge[:, None]


def undetermined_swing(data: TrainingData, iterate: Iterate) -> float:
    swings, coefficients = _swing_terms(data.level_probes, iterate.directions, iterate.basis), iterate.coefficients
    return _undetermined(swings, coefficients[:, None], iterate.factor, np.ones((len(coefficients), 1)), data).item()


class Search:
    """Scores candidates one dimension after another, each search starting from what was best for the last."""

    def __init__(self, data: TrainingData, given: Given) -> None:
        self.data, self.given = data, given
        self.folds = data.folds[: -(-ENOUGH_HELD_OUT * len(data.folds) // data.groups)]
        self.contest = Contest.of(data, len(self.folds))
        self.smoothings = [s * data.unit_weight for s in SMOOTHINGS] if given.smoothing is None else [given.smoothing]
        # Values alone are a search of their own, since slightly wrong gradients can make every positive weight bad.
        grids = [GRADIENT_WEIGHTS, (0.0,)] if given.gradient_weight is None else [(given.gradient_weight,)]
        first = min(SMOOTHINGS.index(FIRST_SMOOTHING), len(self.smoothings) - 1)
        self.positions: dict[Sequence[float], Position] = {grid: (len(grid) // 2, first) for grid in grids}
        self.rows = min(fold.train.independent_rows for fold in self.folds)
        self.scores: list[Score] = []

    def run(self) -> Choice:
        given, refined = self.given, list[Score]()
        dims = given.dims(self.data.varying_inputs)
        if given.degree and not given.dim:
            dims = [dim for dim in dims if dim == 1 or term_count(dim, given.degree) <= 2 * MAX_TERMS]
        if not given.refine and (rank := self._gradients_rank()) in dims:
            # No fewer directions can be exact, and an exact fit needs no search of its weights.
            weight = EXACT_WEIGHT if given.gradient_weight is None else given.gradient_weight
            shortcut = Search(self.data, replace(given, gradient_weight=weight, smoothing=given.smoothing or 0.0))
            shortcut.scores = shortcut._scan(self._leading(rank), MAX_TERMS, False)
            if shortcut._is_exact():
                return Choice.among(self.contest, shortcut.scores)
        refining, previous = given.refine is not False, None
        for dim in dims:
            whole = dim == self.data.varying_inputs
            if not given.refine or whole:
                self.scores += self._scan(self._leading(dim), MAX_TERMS, bool(given.refine))
            if refining and not whole and not self._is_exact():
                found, previous = self._refine(dim, previous)
                refined += found
                self.scores += found
                refining = bool(found) and self._refining_pays(dim, refined)
            if self._is_exact() or (given.refine and not refining) or (dim >= 5 and has_levelled(self.scores, 0.02)):
                break
        if not self.scores:
            raise TooFewRowsError(
                f"{self.data.count} usable runs cannot determine such a model with some held out. "
                "Add runs, lower dim or degree, or leave smoothing out."
            )
        return Choice.among(self.contest, self.scores)

    def _leading(self, dim: int) -> list[Axes]:
        pairs = [active_eigenpairs(fold.train) for fold in self.folds]
        return [(vectors[:, :dim], None if self.given.refine else values[:dim]) for values, vectors in pairs]

    def _gradients_rank(self) -> int:
        """If they lie in fewer directions than they could, else 0."""
        if self.data.gradients is None:
            return 0
        values = active_eigenpairs(self.data).values
        rank = int(np.count_nonzero(values > NEGLIGIBLE * values[0]))
        return rank if rank < min(self.data.varying_inputs, self.rows) else 0

    def _is_exact(self) -> bool:
        return any(score.is_exact for score in self.scores)

    def _refining_pays(self, dim: int, refined: list[Score]) -> bool:
        if dim >= MAX_REFINED_DIM or has_levelled(refined, 0.05):
            return False
        if self.data.gradients is None or self.given.refine or dim == 1:
            return True
        # With good gradients the eigenvectors are as good, and far cheaper.
        fixed = min((score.error for score in self.scores if not score.settings.refined), default=np.inf)
        return min(score.error for score in refined) < 0.8 * fixed

    def _is_determined(self, settings: Settings) -> bool:
        equations = self.rows * (1 + settings.dim * bool(settings.gradient_weight))
        return bool(settings.smoothing) or term_count(settings.dim, settings.degree) <= equations

    def _scan(self, axes: Sequence[Axes], most_terms: int, refined: bool) -> list[Score]:
        """Every candidate met in searching the weight and smoothing, along each fold's given directions."""
        dim = axes[0][0].shape[1]
        allowed = [degree for degree in range(2, MAX_DEGREE + 1) if term_count(dim, degree) <= most_terms]
        highest = self.given.degree or max(allowed, default=2 if term_count(dim, 2) <= MAX_TERMS else 1)
        degrees = [highest] if self.given.degree else range(1, highest + 1)
        gradients = self.given.gradient_weight != 0
        systems = [FoldSystem(fold, a, highest, gradients) for fold, a in zip(self.folds, axes, strict=True)]

        def scores_at(weight: float, smoothing: float) -> list[Score]:
            losses = np.concatenate([system.losses(weight, smoothing) for system in systems], axis=-1)
            candidates = (Settings(dim, degree, weight, smoothing, refined) for degree in degrees)
            return [self.contest.score(c, losses[c.degree - 1]) for c in candidates if self._is_determined(c)]

        met: list[Score] = []
        for weights, position in self.positions.items():
            if met and dim > 2 and self.positions[GRADIENT_WEIGHTS][0] > 2:
                break  # Even the values prefer a large weight, so they alone will not do better.
            (weight, smoothing), scores = explore(
                lambda at: scores_at(weights[at[0]], self.smoothings[at[1]]),  # noqa: B023
                position,
                (len(weights), len(self.smoothings)),
            )
            self.positions[weights] = weight, smoothing
            # A nearly exact fit may be exact without smoothing, past a plateau that stops the descent.
            if smoothing and min(score.error for score in scores) < 1e-3:
                scores += scores_at(weights[weight], 0.0)
            met += scores
        return met

    def _refine(self, dim: int, previous: list[Array] | None) -> tuple[list[Score], list[Array] | None]:
        """Refine each fold's directions, search the settings along them, and refine again with the best."""
        folds, found = self.folds, list[Score]()
        starts = [self._starts(fold, dim, previous[i] if previous else None) for i, fold in enumerate(folds)]
        for _ in range(3):
            most_terms = MAX_REFINED_TERMS if found else MAX_REFINED_TERMS // 2
            scans = [self._scan([(u, None) for u in start], most_terms, True) for start in zip(*starts, strict=True)]
            if not (scanned := [score for scan in scans for score in scan]):
                break
            promising = self.contest.choose(scanned, lambda settings: (settings.degree,))
            settings = promising.settings
            if not found and not self.given.degree:
                # Directions that are still wrong favour a low degree, which cannot then correct them.
                settings = replace(settings, degree=max(3, settings.degree))
            if found and (settings == found[-1].settings or promising.error > 1.05 * found[-1].error + NEGLIGIBLE):
                break
            if not self._is_determined(settings):
                break
            iterates = [
                best_of(objective_on(fold.train, fold.train.pilot, settings), fold_starts, ROUGH)[1].iterate
                for fold, fold_starts in zip(folds, starts, strict=True)
            ]
            losses = np.hstack([_iterate_losses(fold, iterate) for fold, iterate in zip(folds, iterates, strict=True)])
            found.append(self.contest.score(settings, losses))
            if len(found) > 1 and found[-1].error > 0.9 * found[-2].error:
                break
            previous = [iterate.directions for iterate in iterates]
            starts = [[directions] for directions in previous]
        return found, previous

    def _starts(self, fold: Fold, dim: int, previous: Array | None) -> list[Array]:
        if not isinstance(self.given.start, str):
            return [self.given.start]
        values, vectors = active_eigenpairs(fold.train)
        if previous is not None:
            # What was found for one direction fewer, and the most active direction that it leaves out.
            normal = complement(previous)
            added = normal @ np.linalg.svd(normal.T @ vectors * np.sqrt(values))[0][:, :1]
            return [vectors[:, :dim], np.column_stack([previous, added])]
        return [vectors[:, :dim], *([value_eigenpairs(fold.train).vectors[:, :dim]] if self.data.gradients else [])]
