"""The error between an input's levels, which no held-out row shows, as every one lies on a level.

So a level is held out in turn, and predicted from the others: by a spline through the model's own values there, and
where that error matters, also by the learner, which may do better from gradients or from a ridge's structure.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distridge.errors import TooFewRowsError
from distridge.models.cross_validation import run_trial
from distridge.models.learner import NEGLIGIBLE, Fitted, Learner
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import predicted
from distridge.training.data import TrainingData
from distridge.training.levels import PROBED_ROWS, Levels, interpolation
from distridge.training.sampling import distinct_points
from distridge.validation.held_out import LevelGap

# Holding out a level doubles the gap, and tests its middle. With the level, about this share of that error is left.
GAP_SHARE = 0.22
MAX_REFITS = 6


def level_gaps(learner: Learner, data: TrainingData, fitted: Fitted, error: float) -> tuple[LevelGap, ...]:
    """`error` is the mean squared one on held-out rows."""
    if (probes := data.level_probes) is None:
        return ()
    swings = [np.mean(each**2) for each in probes.swings(predicted(fitted.predictor, probes.points))]
    missed = [_spline_misses(fitted, levels, probes.x[:PROBED_ROWS]) for levels in probes.levels]
    squares = np.array([GAP_SHARE**2 * np.nanmean(each) for each in missed]) + swings
    for index in np.argsort(-squares)[:MAX_REFITS]:
        if squares[index] > error / 4 + NEGLIGIBLE:
            level = int(np.nanargmax(missed[index]))
            try:
                fold = data.split(probes.levels[index].index(data.sample.x) == level)
                residuals = fold.test.f - run_trial(learner, fitted, fold).predicted
            except TooFewRowsError:
                continue
            refitted = np.average(residuals**2, weights=fold.test.weights)
            squares[index] *= min(1, refitted / (missed[index][level] + 1e-300))
    return tuple(
        LevelGap(each.column, each.values, float(s) ** 0.5) for each, s in zip(probes.levels, squares, strict=True)
    )


def label_gaps(categories: Sequence[Levels], data: TrainingData, fitted: Fitted) -> tuple[LevelGap, ...]:
    """For the categories that have a label with no run. It is taken to differ as much as the others do."""
    gaps = []
    for category in categories:
        seen = category.values[np.unique(category.index(data.pilot.x))]
        if 1 < len(seen) < len(category.values):
            lines = _lines(fitted, replace(category, values=seen), distinct_points(data.sample.x)[:PROBED_ROWS])
            gaps.append(LevelGap(category.column, seen, float(lines.var(axis=0, ddof=1).mean()) ** 0.5))
    return tuple(gaps)


def _lines(fitted: Fitted, levels: Levels, x: Array) -> Array:
    """(levels, N): the predictions at x with this input set to each level."""
    return predicted(fitted.predictor, levels.moved(x, levels.values).reshape(-1, x.shape[1])).reshape(-1, len(x))


def _spline_misses(fitted: Fitted, levels: Levels, x: Array) -> Array:
    """By level, the mean squared error of the spline through the others, or NaN at the two ends.

    Of two levels, nothing tells how the output curves between them. It is taken to curve about as much as it rises.
    """
    values, lines = levels.values, _lines(fitted, levels, x)
    if len(values) == 2:
        return np.full(2, np.mean(np.diff(lines, axis=0) ** 2) / 2)
    misses = np.full(len(values), np.nan)
    for level in range(1, len(values) - 1):
        through = interpolation(np.delete(values, level), values[[level]]) @ np.delete(lines, level, axis=0)
        misses[level] = np.mean((through - lines[level]) ** 2)
    return misses
