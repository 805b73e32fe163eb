"""Cross-validation: the folds, a candidate's score, a search over a grid, and the choice among candidates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.methods.ridge import Frame, frame_of
from distridge.methods.sampling import shuffled_ranks, subsample
from distridge.methods.study import Study
from distridge.numerics.arrays import Array
from distridge.numerics.surrogate import HeldOut
from distridge.reductions.rows import Rows

LEAST_ROWS = 5
# More held-out rows than this hardly sharpen the choice, so further folds are not run.
ENOUGH_HELD_OUT = 1500
# Errors below this share of the output's variance are rounding, and tie.
EXACT = 1e-18


@dataclass(frozen=True, eq=False)
class Fold:
    """Whatever a candidate learns comes from `train`. `test` holds no gradients."""

    train: Rows
    test: Rows
    input_deviation: float

    @cached_property
    def frame(self) -> Frame:
        return frame_of(self.train, self.input_deviation)

    @cached_property
    def value_frame(self) -> Frame:
        return self.frame if self.train.grad is None else frame_of(replace(self.train, grad=None), self.input_deviation)


@dataclass(frozen=True, eq=False)
class Folds:
    """`unit_weight` is the mean weight of a distinct run, the scale on which smoothing is searched."""

    each: list[Fold]
    unit_weight: float

    @cached_property
    def test(self) -> Rows:
        return Rows.join([fold.test for fold in self.each])

    @cached_property
    def share(self) -> Array:
        return self.test.weights / self.test.weights.sum()

    def score(self, settings: Any, predicted: Array, uncertainty: Array | None = None) -> "Score":
        squares = np.nan_to_num((self.test.f - predicted) ** 2, nan=1e100, posinf=1e100)
        return Score(settings, predicted, uncertainty, squares, max(float(self.share @ squares), EXACT))

    def standard_error(self, values: Array) -> float:
        return float(np.linalg.norm(self.share * (values - self.share @ values)))

    def held_out(self, score: "Score", mean: float, deviation: float) -> HeldOut:
        """A candidate's held-out predictions, in the output's units."""
        uncertainty = np.ones(len(self.test)) if score.uncertainty is None else score.uncertainty
        return HeldOut(
            mean + deviation * self.test.f, mean + deviation * score.predicted, uncertainty, self.test.weights
        )


@dataclass(frozen=True, eq=False)
class Score:
    """A candidate's held-out predictions of standard rows, their squared errors, and the mean of those."""

    settings: Any
    predicted: Array
    uncertainty: Array | None
    squares: Array
    error: float


def make_folds(study: Study, most_rows: int) -> Folds:
    """Folds of at most `most_rows` of the pilot, in which repeated rows stay together."""
    seed = study.request.seed
    if study.request.is_wide:
        # The span itself is learnt from gradients, so it is found again without the held-out ones.
        probe = 100 * np.random.default_rng(seed).standard_normal(len(study.request.inputs))
        rows = subsample(study.in_leading_span(withhold=probe).pilot, most_rows, seed)
        held = [np.zeros(len(rows), bool) if rows.has_grad is None else ~rows.has_grad]
        distinct = len(rows) if 2 <= held[0].sum() <= len(rows) - 2 else 0
    else:
        rows = subsample(study.pilot, most_rows, seed)
        ranks = shuffled_ranks(rows, seed)
        distinct = int(ranks.max()) + 1
        count = min(distinct, 10 if distinct <= 300 else 5)
        held = [ranks % count == fold for fold in range(min(count, -(-ENOUGH_HELD_OUT * count // distinct)))]
    if distinct < LEAST_ROWS:
        raise DistridgeError(
            f"Too few rows: {study.rows} usable runs are not enough to hold some out for validation. Add runs, or "
            "give dim, degree, gradient_weight and smoothing."
        )
    values = replace(rows, grad=None, has_grad=None)
    each = [Fold(rows[~mask], values[mask], study.input_deviation) for mask in held]
    return Folds(each, float(rows.weights.sum()) / distinct)


def descend(
    error: Callable[[tuple[int, ...]], float], start: Sequence[int], sizes: Sequence[int], gain: float
) -> tuple[int, ...]:
    """A local minimum on a grid, by steps along one axis at a time that each gain the share `gain` at least."""
    best, improved = tuple(start), True
    errors = {best: error(best)}
    while improved:
        improved = False
        for axis, size in enumerate(sizes):
            for direction in (1, -1):
                moved = False
                while 0 <= best[axis] + direction < size:
                    step = (*best[:axis], best[axis] + direction, *best[axis + 1 :])
                    if step not in errors:
                        errors[step] = error(step)
                    if errors[step] >= (1 - gain) * errors[best]:
                        break
                    best, moved, improved = step, True, True
                if moved:
                    break
    return best


def simplest_near_best(folds: Folds, scores: Sequence[Score]) -> Score:
    """The first of the candidates, which come simplest first, within a standard error of the best.

    The error is that of the difference on the same rows: what all candidates get wrong does not blur the choice.
    """
    best = min(scores, key=lambda score: score.error)
    # One wild prediction must not make a candidate look uncertain enough to pass.
    most = folds.standard_error(best.squares)

    def margin(score: Score) -> float:
        return max(min(folds.standard_error(score.squares - best.squares), most), 0.3 * most)

    return next(score for score in scores if score.error <= best.error + margin(score))
