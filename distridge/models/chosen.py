"""Learning from the rows that a goal chose, which are no sample of the inputs' distribution.

They join every fit and are never held out, so the draws alone judge a model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distridge.errors import TooFewRowsError
from distridge.models.cross_validation import cross_validate
from distridge.models.gp.learner import ProcessLearner, determines_a_metric
from distridge.models.learner import NEGLIGIBLE, Explanation, Fitted, Learner, Validation, squared_error
from distridge.models.ridge.learner import RidgeLearner
from distridge.models.search import SearchLearner
from distridge.models.warped import OnWarpedRows
from distridge.numerics.arrays import Array
from distridge.numerics.neighbours import nearest, squared_distances
from distridge.numerics.predictor import Predictor, Rescaled, in_tiles, predicted
from distridge.numerics.state import stored
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData

# A polynomial gives chosen rows the first of these weights whose squared error on the draws is AS_GOOD as the last's.
WEIGHTS, AS_GOOD = (1.0, 1e-2, 1e-4, 1e-8), 1.1
# Outputs that share their directions must all weigh the rows alike.
SHARED_WEIGHT = 1e-2
# A model is corrected if it misses at least so many chosen rows by this share of its held-out error.
MIN_ANCHORS, NOTICEABLE = 5, 0.1
# No held-out row calibrates the correction's own uncertainty, so that is multiplied by this.
CAUTION = 2.0
# The correction reaches this many times their spacing, or less if it would multiply the draws' squared error by more.
REACH, HALVINGS, MAX_HARM = 2.0, 5, 1.1


@stored("corrected", 1, "inner correction scale anchors radius")
@dataclass(frozen=True, eq=False)
class Corrected(Predictor):
    """`inner` plus a process that predicts its residual: wholly within `radius` of the `anchors`, and not at all beyond
    twice that. The uncertainty falls there to `scale` times the process's.
    """

    inner: Predictor
    correction: Predictor
    scale: float
    anchors: Array
    radius: float

    @property
    def width(self) -> int:
        return self.inner.width + self.correction.width + len(self.anchors)

    def describe(self) -> dict[str, Any]:
        return {"text": f"{self.inner.describe()['text']}, corrected near the chosen runs"}

    def share(self, x: Array) -> tuple[Array, Array]:
        """Of the correction at x, and its gradient."""
        offset = x - self.anchors[squared_distances(np.atleast_2d(x), self.anchors).argmin(axis=1)].reshape(x.shape)
        distance = np.maximum(np.linalg.norm(offset, axis=-1), self.radius)
        left = np.maximum(2 - distance / self.radius, 0)
        return left**2 * (3 - 2 * left), offset * (6 * left * (left - 1) / (self.radius * distance))[..., None]

    def predict(self, x: Array) -> Array:
        return self.inner.predict(x) + self.share(x)[0] * self.correction.predict(x)

    def gradient(self, x: Array) -> Array:
        share, rise = self.share(x)
        own = share[..., None] * self.correction.gradient(x) + rise * self.correction.predict(x)[..., None]
        return self.inner.gradient(x) + own

    def uncertainty(self, x: Array) -> Array:
        return self.lowered(self.inner.uncertainty(x), x)

    def lowered(self, uncertainty: Array, x: Array) -> Array:
        return uncertainty - self.share(x)[0] * np.maximum(uncertainty - self.scale * self.correction.uncertainty(x), 0)


@dataclass(frozen=True, eq=False)
class WithChosen:
    """`inner` learns from the draws and the chosen rows together. Its errors are those on the draws."""

    inner: Learner

    @classmethod
    def of(cls, learner: Learner) -> Self:
        return cls(_wary(learner))

    @property
    def chooses(self) -> bool:
        return self.inner.chooses

    def prepared(self, data: TrainingData, lower: Callable[[Array], Array], zero: float) -> tuple[Self, TrainingData]:
        inner, joined = self.inner.prepared(data.with_chosen(), lower, zero)
        return replace(self, inner=inner), replace(data, fold_count=joined.fold_count)

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        joined = data.with_chosen()
        if warm is not None:
            # A refit is of the model before its correction.
            plain = warm.predictor.inner if isinstance(warm.predictor, Corrected) else warm.predictor
            return self.inner.fit(joined, replace(warm, predictor=plain))
        fitted = self.inner.fit(joined)
        if isinstance(self.inner, SearchLearner):
            fitted = _corrected(self.inner, joined, fitted)
        ridge = fitted.ridge and Explanation(type(self)(fitted.ridge.learner), _on_draws(fitted.ridge.fitted, data))
        return replace(_on_draws(fitted, data), ridge=ridge)


@dataclass(frozen=True, eq=False)
class WaryRidge(RidgeLearner):
    """A polynomial cannot bend to a far crowd without moving everywhere, so the draws choose the crowd's weight."""

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        if warm is not None or data.companions:
            return self._weighing(data, warm.settings["chosen_weight"] if warm else SHARED_WEIGHT, warm)
        try:
            heaviest = self._tried(data, WEIGHTS[0])
            if heaviest[0] <= NEGLIGIBLE:
                return heaviest[1]
            least, lightest = self._tried(data, WEIGHTS[-1])
            trials = (heaviest if weight == WEIGHTS[0] else self._tried(data, weight) for weight in WEIGHTS[:-1])
            return next((fitted for error, fitted in trials if error <= AS_GOOD * least), lightest)
        except TooFewRowsError:
            return self._weighing(data, SHARED_WEIGHT)

    def _weighing(self, data: TrainingData, weight: float, warm: Fitted | None = None) -> Fitted:
        fitted = super().fit(data.weighing_chosen(weight), warm)
        return replace(fitted, settings={**fitted.settings, "chosen_weight": weight})

    def _tried(self, data: TrainingData, weight: float) -> tuple[float, Fitted]:
        fitted = self._weighing(data, weight)
        choice = fitted.memory.choice
        return choice.chosen.error if choice else cross_validate(self, data, fitted).error, fitted


def _wary(learner: Any) -> Any:
    if isinstance(learner, SearchLearner):
        return replace(learner, ridge=_wary(learner.ridge))
    if isinstance(learner, OnWarpedRows):
        return replace(learner, inner=_wary(learner.inner))
    return WaryRidge(**vars(learner)) if isinstance(learner, RidgeLearner) else learner


def _on_draws(fitted: Fitted, draws: TrainingData) -> Fitted:
    scale = squared_error(fitted.predictor, draws.sample) / (fitted.errors[-1] + 1e-300)
    return replace(fitted, errors=[scale * error for error in fitted.errors])


def _corrected(search: SearchLearner, data: TrainingData, fitted: Fitted) -> Fitted:
    """The draws choose a model for the bulk. Its user also needs it to be right where the goal spent its runs."""
    before, inner, chosen = fitted.validation, fitted.predictor, data.sample[data.ranks < 0]
    chosen = replace(chosen, weight=None, group=None)
    if before is None or len(chosen) < MIN_ANCHORS:
        return fitted
    if (size := squared_error(inner, chosen) ** 0.5) ** 2 <= NOTICEABLE**2 * before.error + NEGLIGIBLE:
        return fitted
    # From the chosen rows alone, so the draws can judge it as they are.
    local = data.of_rows(_residuals(inner, size, chosen))
    local = replace(local, deviation=chosen.x.std(axis=0), levels=(), unheld=None)
    kind = "low rank" if determines_a_metric(local, local.gradients is not None) else "sum"
    process = ProcessLearner(kind, gradient_weight=search.process.gradient_weight).fit(local).predictor
    correction, rows = Rescaled(process, np.zeros(data.inputs), 0.0, size), before.rows
    # Validation will multiply every uncertainty by this.
    factor = np.sqrt(np.average(((rows.f - before.predicted) / before.uncertainty) ** 2, weights=rows.weights))
    spacing, change = np.quantile(nearest(chosen.x, data.sample.x, skip=1), 0.9), predicted(correction, rows.x)
    for radius in (REACH * spacing * 0.5 ** np.arange(HALVINGS) + 1e-9).tolist():
        predictor = Corrected(inner, correction, float(CAUTION * size / factor), chosen.x, radius)
        moved = before.predicted + predictor.share(rows.x)[0] * change
        after = Validation(rows, moved, predictor.lowered(before.uncertainty, rows.x))
        if after.error <= MAX_HARM * before.error:
            # A gain may come from chosen rows that lie beside the draws, and is not claimed.
            validation = max(before, after, key=lambda each: each.error)
            ridge = fitted.ridge or Explanation(next(iter(fitted.memory.values())).learner, fitted)
            return replace(fitted, predictor=predictor, validation=validation, ridge=ridge, left_out=None)
    return fitted


def _residuals(predictor: Predictor, size: float, rows: Rows) -> Rows:
    grad = rows.grad
    if grad is not None:
        grad = (grad - in_tiles(predictor.gradient, rows.x, predictor.width)) * rows.known / size
    return replace(rows, f=(rows.f - predicted(predictor, rows.x)) / size, grad=grad)
