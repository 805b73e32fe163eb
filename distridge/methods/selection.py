"""Choosing a polynomial ridge's dimension, degree, gradient weight and smoothing, and whether to refine it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distridge.methods.ridge import Settings, best_of, objective_on, stiffness
from distridge.methods.solvers import Stopping
from distridge.methods.study import Study
from distridge.methods.validation import EXACT, Fold, Folds, Score, descend
from distridge.numerics.arrays import Array
from distridge.numerics.basis import Basis, term_count
from distridge.numerics.grassmann import complement
from distridge.numerics.symmetric import semidefinite_cholesky, solve_lower

DIMS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30)
MOST_DEGREE = 10
MOST_TERMS = 500
GRADIENT_WEIGHTS = (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)
SMOOTHINGS = (0.0, 1e-11, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
MOST_REFINED_DIM = 6
MOST_REFINED_TERMS = 130
ROUGH = Stopping(tolerance=3e-3, iterations=12)
LEAST_GAIN = 0.003


@dataclass(frozen=True)
class Given:
    """The settings that the user fixed. None leaves one to be chosen."""

    dim: int | None
    degree: int | None
    gradient_weight: float | None
    smoothing: float | None
    refine: bool | None

    def complete(self) -> Settings | None:
        if self.dim is None or self.degree is None or self.gradient_weight is None or self.smoothing is None:
            return None
        return Settings(self.dim, self.degree, self.gradient_weight, self.smoothing, self.refine is not False)


class _FoldSystem:
    """One fold's normal equations along fixed directions, which serve every weight, smoothing and lower degree."""

    def __init__(self, fold: Fold, directions: Array, eigenvalues: Array | None, degree: int, gradients: bool) -> None:
        dim = directions.shape[1]
        objective = objective_on(fold.train, fold.input_deviation, Settings(dim, degree, float(gradients), 1, False))
        if eigenvalues is not None:
            objective = replace(objective, stiffness=stiffness(eigenvalues))
        basis = Basis.hermite(dim, degree, fold.input_deviation)
        blocks = objective.sums(directions, basis, np.zeros(basis.size()))
        self.values = blocks.gram, blocks.value_projection
        if gradients:
            self.gradients = (
                basis.gradient_gram(blocks.lower_gram),
                basis.differentiate_adjoint(blocks.gradient_projection),
            )
        self.penalty = objective.penalty(basis)
        self.test_terms = basis.values(directions.T @ fold.test.x.T)
        self.within = basis.exponents.sum(axis=1)[:, None] <= np.arange(1, degree + 1)

    def predictions(self, gradient_weight: float, smoothing: float) -> Array:
        """(degree, held-out rows). A lower degree's Cholesky factor is a leading block of the highest one's."""
        matrix, right = self.values
        if gradient_weight:
            matrix, right = matrix + gradient_weight * self.gradients[0], right + gradient_weight * self.gradients[1]
        factor = semidefinite_cholesky(matrix, smoothing * self.penalty)
        halfway = solve_lower(factor, right)[:, None] * self.within
        return solve_lower(factor, halfway, transposed=True).T @ self.test_terms


class Search:
    """Scores candidates dimension by dimension, each search starting from what was best for the last."""

    def __init__(
        self, study: Study, folds: Folds, given: Given, start: Array | None, tick: Callable[[], object]
    ) -> None:
        self.folds, self.given, self.start, self.tick = folds, given, start, tick
        self.inputs, self.has_gradients = study.inputs, study.gradients is not None
        varying = int(np.count_nonzero(study.deviation))
        self.dims = [given.dim] if given.dim else sorted({min(dim, varying) for dim in DIMS})
        if given.degree and not given.dim:
            self.dims = [d for d in self.dims if d == 1 or term_count(d, given.degree) <= 2 * MOST_TERMS]
        self.smoothings = (
            [given.smoothing] if given.smoothing is not None else [s * folds.unit_weight for s in SMOOTHINGS]
        )
        # Values alone are a search of their own, since slightly wrong gradients can make every positive weight bad.
        self.weight_grids: list[Sequence[float]] = [[given.gradient_weight or 0.0]]
        if given.gradient_weight is None and self.has_gradients:
            self.weight_grids.append(GRADIENT_WEIGHTS)
        self.positions = [(len(grid) // 2, len(self.smoothings) * 3 // 5) for grid in self.weight_grids]
        self.rows = min(len(fold.train) for fold in folds.each)
        self.scores: dict[tuple[int, int, bool], Score] = {}

    def run(self) -> list[Score]:
        """The best candidate of each dimension and degree, refined and not, simplest first."""
        refining, previous = self.given.refine is not False, None
        history: list[float] = []
        for dim in self.dims:
            before = self._best_error()
            frames = [(fold.frame[1][:, :dim], fold.frame[0][:dim]) for fold in self.folds.each]
            whole = dim == self.inputs
            if not self.given.refine or whole:
                refined = bool(self.given.refine)
                fixed = self._scan([(u, None) for u, _ in frames] if refined else frames, MOST_TERMS, refined)
                self._keep(fixed)
            if refining and not whole and self._best_error() > EXACT:
                score, previous = self._refine(dim, previous)
                history.append(score.error if score else np.inf)
                refining = self._worth_refining(dim, history)
            self.tick()
            if self._best_error() <= EXACT or not (refining or not self.given.refine):
                break
            if dim >= MOST_REFINED_DIM and self._best_error() > 0.99 * before and not self._still_gaining():
                break
        return [self.scores[key] for key in sorted(self.scores)]

    def _best_error(self, most_dim: float = np.inf) -> float:
        return min((s.error for s in self.scores.values() if s.settings.dim <= most_dim), default=np.inf)

    def _still_gaining(self) -> bool:
        """Whether the last two dimensions tried beat all those before them."""
        tried = sorted({key[0] for key in self.scores})
        return len(tried) < 3 or self._best_error() < 0.98 * self._best_error(tried[-3])

    def _worth_refining(self, dim: int, history: list[float]) -> bool:
        if dim >= MOST_REFINED_DIM:
            return False
        if len(history) >= 3 and min(history[-2:]) > 0.95 * min(history[:-2]):
            return False
        # With good gradients, refining a subspace gains little, and fixed directions are far cheaper.
        fixed = [s.error for s in self.scores.values() if s.settings.dim == dim and not s.settings.refine]
        return not (self.has_gradients and dim >= 2 and fixed and history[-1] > 0.8 * min(fixed))

    def _keep(self, scores: Sequence[Score]) -> None:
        for score in scores:
            key = score.settings.dim, score.settings.degree, score.settings.refine
            if key not in self.scores or score.error < (1 - 1e-6) * self.scores[key].error:
                self.scores[key] = score

    def _is_determined(self, settings: Settings) -> bool:
        equations = self.rows * (1 + settings.dim * bool(settings.gradient_weight))
        return bool(settings.smoothing) or term_count(settings.dim, settings.degree) <= equations

    def _scan(self, frames: Sequence[tuple[Array, Array | None]], most_terms: int, refined: bool) -> list[Score]:
        """Every candidate met in searching the weight and smoothing, along each fold's given directions."""
        dim = frames[0][0].shape[1]
        allowed = [degree for degree in range(2, MOST_DEGREE + 1) if term_count(dim, degree) <= most_terms]
        highest = self.given.degree or max(allowed, default=2 if term_count(dim, 2) <= MOST_TERMS else 1)
        degrees = [highest] if self.given.degree else range(1, highest + 1)
        gradients = bool(self.weight_grids[-1][0])
        systems = [
            _FoldSystem(fold, *frame, highest, gradients) for fold, frame in zip(self.folds.each, frames, strict=True)
        ]
        met: list[Score] = []

        def error(weight: float, smoothing: float) -> float:
            predicted = np.concatenate([system.predictions(weight, smoothing) for system in systems], axis=1)
            candidates = (Settings(dim, degree, weight, smoothing, refined) for degree in degrees)
            scores = [self.folds.score(c, predicted[c.degree - 1]) for c in candidates if self._is_determined(c)]
            met.extend(scores)
            # The lowest degrees hardly feel the smoothing, and would make the search stop on a plateau.
            return min((score.error for score in scores[len(scores) > 2 :]), default=np.inf)

        for index, weights in enumerate(self.weight_grids):
            if index < len(self.weight_grids) - 1 and dim > 3 and not self._values_alone_compete():
                continue
            self.positions[index] = at = descend(  # type: ignore[call-overload]
                lambda at, weights=weights: error(weights[at[0]], self.smoothings[at[1]]),  # type: ignore[misc]
                self.positions[index],
                (len(weights), len(self.smoothings)),
                LEAST_GAIN,
            )
            if at[1] and min(score.error for score in met) < 1e-3:
                error(weights[at[0]], self.smoothings[0])
        return met

    def _values_alone_compete(self) -> bool:
        return (
            not self.scores
            or any(
                not score.settings.gradient_weight and score.error < 1.1 * self._best_error()
                for score in self.scores.values()
            )
            or self.positions[-1][0] <= 1
        )

    def _refine(self, dim: int, previous: list[Array] | None) -> tuple[Score | None, list[Array] | None]:
        """Refine each fold's directions, search the settings along them, and refine again with the best."""
        starts = [self._starts(fold, dim, previous and previous[i]) for i, fold in enumerate(self.folds.each)]
        best, tried = None, set()
        scanned = [
            score
            for start in zip(*starts, strict=True)
            for score in self._scan([(directions, None) for directions in start], MOST_REFINED_TERMS // 2, True)
        ]
        for _ in range(3):
            usable = [s for s in scanned if s.settings.degree >= min(2, self.given.degree or 2)]
            if not usable:
                break
            least = min(score.error for score in usable)
            settings = min(
                (s for s in usable if s.error <= 1.02 * least), key=lambda s: (s.settings.degree, s.error)
            ).settings
            if not tried and not self.given.degree:
                # Directions that are still wrong favour a low degree, which cannot then correct them.
                settings = replace(settings, degree=max(3, settings.degree))
            if settings in tried or (best and least > 0.97 * best.error) or not self._is_determined(settings):
                break
            tried.add(settings)
            points = [
                best_of(objective_on(fold.train, fold.input_deviation, settings), fold_starts, ROUGH)[1].point
                for fold, fold_starts in zip(self.folds.each, starts, strict=True)
            ]
            predicted = [
                point.coefficients @ point.basis.values(point.directions.T @ fold.test.x.T)
                for fold, point in zip(self.folds.each, points, strict=True)
            ]
            score = self.folds.score(settings, np.concatenate(predicted))
            self._keep([score])
            if best and score.error >= best.error:
                break
            best, previous = score, [point.directions for point in points]
            starts = [[directions] for directions in previous]
            scanned = self._scan([(directions, None) for directions in previous], MOST_REFINED_TERMS, True)
        return best, previous if best else None

    def _starts(self, fold: Fold, dim: int, previous: Array | None) -> list[Array]:
        if self.start is not None:
            return [self.start]
        starts = [fold.frame[1][:, :dim]]
        if previous is not None:
            # What was found for one direction fewer, and the most active direction that it leaves out.
            (values, vectors), normal = fold.frame, complement(previous)
            added = normal @ np.linalg.svd(normal.T @ vectors * np.sqrt(values))[0][:, : dim - previous.shape[1]]
            starts.append(np.column_stack([previous, added]))
        elif self.has_gradients:
            starts.append(fold.value_frame[1][:, :dim])
        return starts
