"""A fit together with its error: on held-out rows, on every other row, between levels and away from clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distridge.models.cross_validation import cross_validate
from distridge.models.learner import NEGLIGIBLE, Fitted, Learner, Map, Validation
from distridge.numerics.arrays import Array
from distridge.numerics.neighbours import nearest
from distridge.numerics.predictor import Predictor, Projected, in_tiles, predicted
from distridge.reductions.extremes import Misses, Residuals
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData
from distridge.training.groups import condensed, draws_like
from distridge.training.levels import Levels
from distridge.training.outliers import MIN_ROWS, unsupported, usual_size
from distridge.training.sampling import subsample
from distridge.validation.between_levels import label_gaps, level_gaps
from distridge.validation.held_out import UNTESTED, HeldOut, Remoteness

WORST_ROWS = 200
# A model is chosen again if its error on all rows is this many times that on the sample that chose it.
MISLED = 2.0
# A row is suspect if it is missed by this many times what nine tenths are, and by this share of the deviation.
SUSPECT_SIZE, SUSPECT_MISS = 8.0, 0.25
MAX_ANCHORS = 1000
# The model's uncertainty at new points may lower the held-out error, and raise it, by these factors at most.
NEW_POINTS, MAX_GAIN, MAX_LOSS = 1000, 1.5, 4.0
# Far from clustered runs, the error is taken to level off at this many times the output's deviation.
MAX_REMOTE_ERROR = 2.0
# There, this share of what a model predicts beyond the runs' outputs is taken to be wrong.
EXCESS_ERROR = 0.6


@dataclass(frozen=True, eq=False)
class Target:
    """Where the error is to hold: for clustered runs, which are a sample of nothing, `points` drawn from the
    inputs' distribution; and the columns that are `discrete`, between whose levels no run will fall.
    Every label of the `categories` is to be predicted, with a run or without. `chosen` numbers the held-out rows
    that are no draws, if the draws were too few to be held out alone.
    """

    points: Array | None = None
    discrete: Sequence[int] = ()
    bounds: tuple[Array | float, Array | float] = -np.inf, np.inf
    categories: Sequence[Levels] = ()
    chosen: Array | None = None

    def new_points(self, rows: Rows) -> Array:
        """Drawn like the rows, and beyond them only within the `bounds`."""
        x, (low, high) = condensed(rows).x, self.bounds
        return draws_like(x, NEW_POINTS).clip(np.minimum(low, x.min(axis=0)), np.maximum(high, x.max(axis=0)))


@dataclass(frozen=True, eq=False)
class Assessed:
    """`rows` are those of `held_out`, and `data` is what was fitted."""

    fitted: Fitted
    held_out: HeldOut
    rows: Rows
    data: TrainingData

    def suspects(self) -> Array:
        """The numbers of the rows that are missed by far, though they lie well among rows that are not."""
        rows, held = self.rows, self.held_out
        miss = np.abs(held.actual - held.predicted)
        if len(rows) < 2 * MIN_ROWS or miss.max() < SUSPECT_MISS:
            return rows.numbers[:0]
        odd = unsupported(rows, miss / usual_size(miss), held.predicted, SUSPECT_SIZE) & (miss > SUSPECT_MISS)
        # At the edge of the runs it is the model that is in doubt.
        places, predictor = [held.predicted, held.uncertainty], self.fitted.predictor
        if isinstance(predictor, Projected):
            places += list(predictor.features(rows.x).T[:3])
        for place in places if odd.any() else ():
            low, high = np.quantile(place, [0.02, 0.98])
            odd &= (low <= place) & (place <= high)
        return rows.numbers[odd]


def assess(
    learner: Learner, data: TrainingData, target: Target, each: Map = map, fitted: Fitted | None = None
) -> Assessed:
    """`fitted` is the learner's fit to `data`, if it has been made."""
    chooses_here = fitted is None and learner.chooses and data.rare is None
    fitted = fitted or learner.fit(data)
    validation = cross_validate(learner, data, fitted, each)
    error = validation.error
    if len(data.sample) < data.count:
        misses = data.reduce(Residuals(fitted.predictor, WORST_ROWS))
        is_misled = misses.squares / misses.weight > MISLED**2 * error + NEGLIGIBLE
        if chooses_here and is_misled and misses.worst.size.sum() > misses.squares / 2:
            return assess(learner, replace(data, rare=_like(misses.worst.rows, data.sample)), target, each)
        if len(fitted.errors) == 1:
            fitted = replace(fitted, errors=[misses.squares / misses.weight])
        validation, error = _over_all_rows(data, target, fitted, validation, misses)
    rows, uncertainty, remoteness, points = validation.rows, validation.uncertainty, None, None
    if target.points is not None and error > NEGLIGIBLE:
        remoteness, least = _remoteness(data, validation, error)
        uncertainty = np.maximum(uncertainty, least)
        remote = np.maximum(_uncertainty(fitted.predictor, target.points), remoteness.at(target.points))
        error *= np.clip(_growth(remote, rows, uncertainty), 1, remoteness.most**2)
        error += _untested_excess(fitted.predictor, target.points, remoteness, data.output_range)
    elif len(data.sample) == data.count and not data.levels:
        # The folds learnt from fewer rows, and a few held-out rows seldom reach where the error is greatest. A model
        # that knows its own uncertainty tells what both are worth.
        points = target.new_points(data.sample)
        at_points = _uncertainty(fitted.predictor, points)
        error *= np.clip(_growth(at_points, rows, uncertainty), MAX_GAIN**-2, MAX_LOSS**2)
    gaps = level_gaps(learner, data, fitted, validation.error) + label_gaps(target.categories, data, fitted)
    error += sum(gap.size**2 for gap in gaps if gap.column not in target.discrete)
    run_weight = float(rows.weights.sum()) / data.groups
    # A wild held-out row has a large uncertainty, and so hardly counts in the intervals of ordinary points.
    usual = (
        np.average(((rows.f - validation.predicted) / uncertainty) ** 2, weights=rows.weights)
        * np.median(uncertainty) ** 2
    )
    caution = float(np.clip(np.sqrt(validation.error / (usual + 1e-300)), 1, 10))
    held_out = HeldOut(
        rows.f, validation.predicted, uncertainty, rows.weights, error**0.5, run_weight, caution, gaps, remoteness
    )
    if points is not None:
        training = float(fitted.errors[-1]) ** 0.5 if learner.chooses else 0.0
        held_out = replace(held_out, rmse=max(_with_the_intervals(held_out, points, at_points), training))
    if target.chosen is not None:
        held_out = _true_to_the_draws(held_out, ~np.isin(rows.numbers, target.chosen))
    return Assessed(fitted, held_out, rows, data)


def _true_to_the_draws(held_out: HeldOut, drawn: Array) -> HeldOut:
    """However few they are, a crowd that is easy to predict must not hide how far they were missed."""
    if not drawn.any():
        return held_out
    misses = (held_out.actual - held_out.predicted) ** 2
    scores = misses / held_out.uncertainty**2
    factor = np.sqrt(scores[drawn].mean() / (np.average(scores, weights=held_out.weight) + 1e-300))
    rmse = max(held_out.rmse, float(misses[drawn].mean()) ** 0.5)
    return replace(held_out, rmse=rmse, uncertainty=held_out.uncertainty / max(factor, 1))


def _with_the_intervals(held_out: HeldOut, points: Array, uncertainty: Array) -> float:
    """The geometric mean of the error and of what the intervals imply at new points. The first rests on the few
    worst rows, which a small design may lack; in the second every row counts alike.
    """
    deviations = held_out.reach(points, uncertainty, None)
    ratio = np.sqrt(np.mean(deviations**2)) / (held_out.rmse + 1e-300)
    return float(held_out.rmse * np.clip(ratio, MAX_GAIN**-2, MAX_LOSS**2) ** 0.5)


def _untested_excess(predictor: Predictor, points: Array, remoteness: Remoteness, seen: tuple[float, float]) -> float:
    """The squared error of going beyond every output that was `seen`, where no held-out run was as remote."""
    values = predicted(predictor, points)
    untested = np.interp(nearest(points, remoteness.anchors) / remoteness.reach, (1, UNTESTED[0]), (0, EXCESS_ERROR))
    return float(np.mean((untested * (values - values.clip(*seen))) ** 2))


def _uncertainty(predictor: Predictor, points: Array) -> Array:
    return in_tiles(predictor.uncertainty, points, predictor.width)


def _growth(uncertainty: Array, rows: Rows, held_out: Array) -> float:
    """The predictor's mean squared uncertainty at new points, over that of the folds at their held-out rows."""
    return float(np.mean(uncertainty**2) / np.average(held_out**2, weights=rows.weights))


def _like(rows: Rows, sample: Rows) -> Rows:
    """Rows that were read without gradients, in a form that joins `sample`."""
    if sample.grad is None:
        return rows
    return replace(rows, grad=np.zeros_like(rows.x), has_grad=np.zeros(len(rows), bool))


def _over_all_rows(
    data: TrainingData, target: Target, fitted: Fitted, validation: Validation, misses: Misses
) -> tuple[Validation, float]:
    """The rows of the sample and the worst of all, and the error.

    That is the model's own on every row, plus its optimism. The folds measure that on fewer rows, and it falls in
    proportion to their number, unless the learner can leave rows out of its own fit.
    """
    sample, predictor = data.sample[data.fold_order], fitted.predictor
    own = predicted(predictor, sample.x)
    own_error = np.average((sample.f - own) ** 2, weights=sample.weights)
    known = data.groups * (1 - 1 / len(data.folds))
    total = data.count if data.pilot.group is None else len(np.unique(data.pilot.group))
    share = 2 * known / (total + known) if validation.error > own_error else 0.0
    blended = own + min(share, 1) ** 0.5 * (validation.predicted - own)
    if fitted.left_out is not None and data.pilot.group is None:
        blended = fitted.left_out[data.fold_order]
    optimism = np.average((sample.f - blended) ** 2, weights=sample.weights) - own_error
    worst = replace(misses.worst.rows, grad=None, has_grad=None, group=None, weight=misses.worst.rows.weights)
    # Those in the sample have their held-out predictions already, and now stand for themselves alone.
    is_worst, unseen = np.isin(sample.numbers, worst.numbers), worst[~np.isin(worst.numbers, sample.numbers)]
    weight = sample.weights * (misses.weight - worst.weights.sum()) / sample.weights[~is_worst].sum()
    order = np.argsort(worst.numbers)
    weight[is_worst] = worst.weights[order[np.searchsorted(worst.numbers[order], sample.numbers[is_worst])]]
    rows = Rows.join([Rows(sample.x, sample.f, None, weight, sample.number), unseen])
    # At its own rows a process is sure of itself. So the folds' uncertainties serve, at the size of its own elsewhere.
    usual = np.median(_uncertainty(predictor, target.new_points(sample)))
    of_worst = np.maximum(_uncertainty(predictor, unseen.x), usual)
    uncertainty = np.append(validation.uncertainty * (usual / np.median(validation.uncertainty)), of_worst)
    all_rows = Validation(rows, np.append(blended, predicted(predictor, unseen.x)), uncertainty)
    error = misses.squares / misses.weight + max(optimism, 0)
    # A sum over centres fits those rows more closely than it does others.
    return all_rows, error if fitted.left_out is None else max(error, own_error + optimism)


def _remoteness(data: TrainingData, validation: Validation, error: float) -> tuple[Remoteness, Array]:
    """And its value at each held-out row."""
    rows = validation.rows
    anchors = condensed(subsample(data.sample, 4 * MAX_ANCHORS, data.seed))[:MAX_ANCHORS]
    distance = np.zeros(len(rows))
    for fold in data.folds:
        held = np.isin(rows.numbers, fold.test.numbers)
        distance[held] = nearest(rows.x[held], anchors.x[~np.isin(anchors.numbers, fold.test.numbers)])
    reach = float(np.sqrt(np.average(distance**2, weights=rows.weights * (distance > 0))))
    usual = float(np.sqrt(np.average(validation.uncertainty**2, weights=rows.weights)))
    remoteness = Remoteness(anchors.x, reach, usual, max(1.0, MAX_REMOTE_ERROR / (error + NEGLIGIBLE) ** 0.5))
    return remoteness, remoteness.of_distance(distance)
