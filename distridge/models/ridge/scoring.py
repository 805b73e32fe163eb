"""A candidate ridge's score on held-out rows, a search over a grid, and the choice among candidates."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distridge.models.learner import GRADIENT_TO_VALUE, NEGLIGIBLE, Candidate
from distridge.models.ridge.settings import Settings
from distridge.numerics.arrays import Array
from distridge.training.data import Fold, TrainingData

Position = tuple[int, ...]


def fold_losses(fold: Fold, directions: Array, values: Array, gradients: Array, swing: Array | float) -> Array:
    """(..., 2, rows) from predicted values (..., rows) and gradients along the directions (..., dim, rows): the
    squared errors, plus the `swing` between levels, and the joint errors of values and gradients. The joint ones are
    not squared, as a few large squares would drown what the other rows tell.
    """
    test = fold.test
    squares = joint = (test.f - values) ** 2 + swing
    if test.grad is not None:
        if test.missing is None:
            along = directions.T @ test.grad.T
            across = test.grad - along.T @ directions.T
            missed = (((along - gradients) ** 2).sum(axis=-2) + np.vecdot(across, across)) * test.known[:, 0]
        else:
            missed = ((test.grad.T - directions @ gradients) ** 2 * test.known.T).sum(axis=-2)
        joint = squares + missed * (fold.train.input_deviation**2 / GRADIENT_TO_VALUE)
    return np.stack([squares, np.sqrt(joint)], axis=-2)


@dataclass(frozen=True, eq=False)
class Score:
    """A candidate's `fold_losses` on all held-out rows, and the means of its two kinds of error."""

    settings: Settings
    losses: Array
    error: float
    joint_error: float

    @property
    def is_exact(self) -> bool:
        """Whether the ridge leaves so little that no other model is worth a search."""
        return self.error <= NEGLIGIBLE


@dataclass(frozen=True, eq=False)
class Contest:
    """The `numbers` of the held-out rows, each one's `share` of the vote, and its `group` if some belong together."""

    numbers: Array
    share: Array
    group: Array | None
    is_costly: bool

    @classmethod
    def of(cls, data: TrainingData, folds: int) -> Self:
        """On the first few of the data's folds."""
        order = data.fold_order[: sum(len(fold.test) for fold in data.folds[:folds])]
        weights, group = data.sample.weights[order], data.ranks[order] if data.groups < len(data.sample) else None
        return cls(data.sample.numbers[order], weights / weights.sum(), group, data.has_costly_folds)

    def score(self, settings: Settings, losses: Array) -> Score:
        error, joint = (mean if mean < np.inf else np.inf for mean in (losses @ self.share).tolist())
        return Score(settings, losses, error, joint)

    def standard_error(self, values: Array) -> float:
        parts = self.share * (values - self.share @ values)
        return float(np.linalg.norm(parts if self.group is None else np.bincount(self.group, parts)))

    def _margin(self, losses: Array, best: Array, most: float) -> float:
        """The standard error of the difference on the same rows, which what all candidates miss does not blur.

        It is capped at the `most` of the best, so that one wild prediction does not make a candidate look uncertain
        enough to pass.
        """
        return max(min(self.standard_error(losses - best), most), 0.3 * most)

    def choose(self, scores: Sequence[Score], size: Callable[[Settings], tuple[int, ...]]) -> Score:
        """The smallest plausible candidate within a standard error of the best in joint error.

        Those within two standard errors of the best in the values are plausible. A few values choose noisily, and each
        held-out gradient tells more than a value does. But gradients can be wrong, so they only rank the candidates
        that the values cannot tell apart.
        """
        plausible = self._near(scores, 0, 2, NEGLIGIBLE)
        near = self._near(plausible, 1, 1, NEGLIGIBLE**0.5)
        return min(near, key=lambda score: (size(score.settings), score.joint_error))

    def _near(self, scores: Iterable[Score], kind: int, errors: float, slack: float) -> list[Score]:
        means = {score: (score.error, score.joint_error)[kind] for score in scores}
        best = min(means, key=means.__getitem__)
        least, most = means[best] + slack, self.standard_error(best.losses[kind])
        return [
            score
            for score, mean in means.items()
            if score is best
            or (
                mean <= least + errors * most
                and mean <= least + errors * self._margin(score.losses[kind], best.losses[kind], most)
            )
        ]


def size_of(settings: Settings) -> tuple[int, ...]:
    return settings.dim, settings.degree, settings.refined


@dataclass(frozen=True, eq=False)
class Choice:
    contest: Contest
    scores: Sequence[Score]
    chosen: Score

    @classmethod
    def among(cls, contest: Contest, scores: Sequence[Score]) -> Self:
        return cls(contest, scores, contest.choose(scores, size_of))

    @property
    def is_exact(self) -> bool:
        return self.chosen.is_exact

    def by_rows(self, numbers: Array) -> Self | None:
        """The choice by the votes of the rows with these numbers, if any was held out. An exact fit stays."""
        if self.is_exact:
            return self
        share = self.contest.share * np.isin(self.contest.numbers, numbers)
        if not share.any():
            return None
        contest = replace(self.contest, share=share / share.sum())
        return self.among(contest, [contest.score(score.settings, score.losses) for score in self.scores])

    def charged(self, error: float) -> Self:
        """The choice once this is added to the squared errors of the chosen size of model."""

        def charge(score: Score) -> Score:
            if size_of(score.settings) != size_of(self.chosen.settings):
                return score
            squares, joint = score.losses
            return self.contest.score(score.settings, np.array([squares + error, np.sqrt(joint**2 + error)]))

        return self.among(self.contest, list(map(charge, self.scores)))

    def candidates(self) -> tuple[Candidate, ...]:
        """One of each size, smallest first."""
        table = {size_of(score.settings): score for score in sorted(self.scores, key=lambda score: -score.error)}
        table[size_of(self.chosen.settings)] = self.chosen
        return tuple(
            Candidate(
                score.settings.to_dict(),
                score.error**0.5,
                self.contest.standard_error(score.losses[0]) / (2 * score.error**0.5 or 1),
                score is self.chosen,
            )
            for _, score in sorted(table.items())
            if score.error < 1e100
        )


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
