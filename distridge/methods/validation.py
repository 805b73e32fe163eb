"""Cross-validation: the folds, a candidate's score, a search over a grid, and the choice among candidates."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distridge.errors import TooFewRowsError
from distridge.methods.frames import Frame, estimate_of, frame_of, value_frame
from distridge.methods.sampling import shuffled_ranks, subsample
from distridge.methods.study import Study
from distridge.numerics.arrays import Array
from distridge.numerics.surrogate import HeldOut
from distridge.reductions.rows import Rows

LEAST_ROWS = 5
# More held-out rows than this hardly sharpen the choice, so further folds are not run.
ENOUGH_HELD_OUT = 1500
# Squared errors below this share of the output's variance are no reason for a larger model.
NEGLIGIBLE = 1e-10
# A cubic's squared gradient is this many times its squared value, with inputs of unit variance.
GRADIENT_TO_VALUE = 3

Position = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Fold:
    """Whatever a candidate learns comes from `train`, and from the other outputs that share its directions."""

    train: Rows
    test: Rows
    study: Study
    companions: Sequence[Rows] = ()

    @cached_property
    def frame(self) -> Frame:
        return frame_of([estimate_of(self.study, rows) for rows in (self.train, *self.companions)])

    @cached_property
    def value_frame(self) -> Frame:
        if self.train.grad is None or self.companions:
            return self.frame
        return value_frame(self.study, self.train)

    def losses(self, directions: Array, values: Array, slopes: Array) -> Array:
        """(..., 3, rows) from predicted values (..., rows) and slopes along the directions (..., dim, rows): the
        values, their squared errors, and the joint errors of values and gradients. The joint ones are not squared,
        as a few large squares would drown what the other rows tell.
        """
        squares = joint = (self.test.f - values) ** 2
        if self.test.grad is not None:
            along = directions.T @ self.test.grad.T
            across = self.test.grad - along.T @ directions.T
            missed = ((along - slopes) ** 2).sum(axis=-2) + np.vecdot(across, across)
            known = 1 if self.test.has_grad is None else self.test.has_grad
            joint = squares + missed * (known * self.study.input_deviation**2 / GRADIENT_TO_VALUE)
        return np.stack([values, squares, np.sqrt(joint)], axis=-2)


@dataclass(frozen=True, eq=False)
class Score:
    """A candidate's `Fold.losses` on all held-out rows, and the means of its two kinds of error."""

    settings: Any
    losses: Array
    error: float
    joint_error: float
    uncertainty: Array | None = None


@dataclass(frozen=True, eq=False)
class Folds:
    """`unit_weight` is the mean weight of a distinct run, the scale on which smoothing is searched."""

    each: list[Fold]
    unit_weight: float

    @cached_property
    def test(self) -> Rows:
        return Rows.join([replace(fold.test, grad=None) for fold in self.each])

    @cached_property
    def share(self) -> Array:
        return self.test.weights / self.test.weights.sum()

    def score(self, settings: Any, losses: Array, uncertainty: Array | None = None) -> Score:
        error, joint = (mean if mean < np.inf else np.inf for mean in (losses[1:] @ self.share).tolist())
        return Score(settings, losses, error, joint, uncertainty)

    def standard_error(self, values: Array) -> float:
        return float(np.linalg.norm(self.share * (values - self.share @ values)))

    def held_out(self, score: Score, mean: float, deviation: float) -> HeldOut:
        """A candidate's held-out predictions, in the output's units."""
        uncertainty = np.ones(len(self.test)) if score.uncertainty is None else score.uncertainty
        actual, predicted = mean + deviation * self.test.f, mean + deviation * score.losses[0]
        return HeldOut(actual, predicted, uncertainty, self.test.weights)

    def _margin(self, losses: Array, best: Array) -> float:
        """The standard error of the difference on the same rows, which what all candidates miss does not blur.

        It is capped, so that one wild prediction does not make a candidate look uncertain enough to pass.
        """
        most = self.standard_error(best)
        return max(min(self.standard_error(losses - best), most), 0.3 * most)

    def plausible(self, scores: Iterable[Score]) -> list[Score]:
        """The candidates whose values are within two standard errors of the best, best first in joint error.

        A few values choose noisily, and each held-out gradient tells more than a value does. But gradients can be
        wrong, so they only rank the candidates that the values cannot tell apart.
        """
        scores = list(scores)
        best = min(scores, key=lambda score: score.error)
        least, widest = best.error + NEGLIGIBLE, 2 * self.standard_error(best.losses[1])
        near = [score for score in scores if score.error <= least + widest]
        passed = [s for s in near if s.error <= least + 2 * self._margin(s.losses[1], best.losses[1])]
        return sorted(passed, key=lambda score: score.joint_error)

    def choose(self, scores: Sequence[Score], size: Callable[[Any], Any]) -> "Choice":
        """The smallest plausible candidate within a standard error of the best. `size` orders their settings."""
        best, *_ = plausible = self.plausible(scores)
        least = best.joint_error + NEGLIGIBLE**0.5
        near = [s for s in plausible if s.joint_error <= least + self._margin(s.losses[2], best.losses[2])]
        chosen = min(near, key=lambda score: size(score.settings))
        table = {size(score.settings): score for score in sorted(scores, key=lambda score: -score.error)}
        table[size(chosen.settings)] = chosen
        return Choice(self, [table[key] for key in sorted(table)], chosen)


@dataclass(frozen=True, eq=False)
class Choice:
    """`table` has one candidate of each size, smallest first."""

    folds: Folds
    table: list[Score]
    chosen: Score


def make_folds(study: Study, most_rows: int, companions: Sequence[Study] = (), count: int | None = None) -> Folds:
    """Folds of at most `most_rows` of the pilot, in which repeated rows stay together."""
    seed = study.request.seed
    if study.request.is_wide:
        rows = subsample(study.withholding.pilot, most_rows, seed)
        held = [np.zeros(len(rows), bool) if rows.has_grad is None else ~rows.has_grad]
        distinct = len(rows) if 2 <= held[0].sum() <= len(rows) - 2 else 0
    else:
        rows = subsample(study.pilot, most_rows, seed)
        ranks = shuffled_ranks(rows, seed)
        distinct = int(ranks.max()) + 1
        count = min(distinct, count or (10 if distinct <= 300 else 5))
        held = [ranks % count == fold for fold in range(min(count, -(-ENOUGH_HELD_OUT * count // distinct)))]
    if distinct < LEAST_ROWS:
        raise TooFewRowsError(
            f"{study.rows} usable runs are not enough to hold some out for validation. Add runs, or "
            "give dim, degree, gradient_weight and smoothing."
        )
    others = [subsample(other.pilot, most_rows, seed) for other in companions if other is not study]

    def fold(test: Rows, train: Rows) -> Fold:
        assert test.number is not None
        shared = [other[~np.isin(np.asarray(other.number), test.number)] for other in others]
        return Fold(train, test, study, [other for other in shared if len(other) > 1])

    return Folds([fold(rows[mask], rows[~mask]) for mask in held], float(rows.weights.sum()) / distinct)


def descend(error: Callable[[Position], float], start: Position, sizes: Sequence[int], gain: float) -> Position:
    """A local minimum on a grid, by steps along one axis at a time that each gain the share `gain` at least.

    Points are asked for more than once, so `error` should remember them.
    """
    best, before = start, None
    error(best)
    while best != before:
        before = best
        for axis, size in enumerate(sizes):
            origin = best
            for direction in (1, -1):
                while 0 <= best[axis] + direction < size:
                    step = (*best[:axis], best[axis] + direction, *best[axis + 1 :])
                    if not error(step) < (1 - gain) * error(best):
                        break
                    best = step
                if best != origin:
                    break
    return best


def explore(
    scores_at: Callable[[Position], list[Score]], start: Position, sizes: Sequence[int]
) -> tuple[Position, list[Score]]:
    """Descend the joint error, then from there the values' alone. Gives where that ended, and every score met."""
    met: dict[Position, list[Score]] = {}

    def least(at: Position, kind: str) -> float:
        if at not in met:
            met[at] = scores_at(at)
        return min((getattr(score, kind) for score in met[at]), default=np.inf)

    end = descend(lambda at: least(at, "joint_error"), start, sizes, 0.002)
    end = descend(lambda at: least(at, "error"), end, sizes, 0.1)
    return end, [score for scores in met.values() for score in scores]


def has_levelled(scores: Sequence[Score], gain: float) -> bool:
    """Whether the last two dimensions tried gained less than the share `gain` on those before them."""
    dims = sorted({score.settings.dim for score in scores})
    if len(dims) < 3:
        return False
    earlier = [score for score in scores if score.settings.dim <= dims[-3]]
    return all(
        min(getattr(score, kind) for score in scores) > (1 - gain) * min(getattr(score, kind) for score in earlier)
        for kind in ("error", "joint_error")
    )
