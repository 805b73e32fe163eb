"""Learning from the rows that a goal chose, which are no sample of the inputs' distribution.

They join every fit and are never held out, so the draws alone judge a model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from distridge.errors import TooFewRowsError
from distridge.models.cross_validation import cross_validate
from distridge.models.gp.continued import ContinuedLearner
from distridge.models.gp.learner import ProcessLearner
from distridge.models.learner import NEGLIGIBLE, Explanation, Fitted, Learner, Validation
from distridge.models.ridge.learner import RidgeLearner
from distridge.models.search import SearchLearner
from distridge.models.warped import OnWarpedRows
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, Rescaled, in_tiles, predicted
from distridge.numerics.state import stored
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData

# A polynomial gives chosen rows the first of these weights whose squared error on the draws is AS_GOOD as the last's.
WEIGHTS, AS_GOOD = (1.0, 1e-2, 1e-4, 1e-8), 1.1
# Outputs that share their directions must all weigh the rows alike.
SHARED_WEIGHT = 1e-2
# A model is corrected if it misses the chosen rows by this share of its held-out error, ...
NOTICEABLE = 0.1
# ... unless that multiplies its squared error on the draws by more than this.
MAX_HARM = 1.25


@stored("corrected", 1, "inner correction usual")
@dataclass(frozen=True, eq=False)
class Corrected(Predictor):
    """`inner` plus a process that predicts its residual. The uncertainty falls where the process's is below `usual`."""

    inner: Predictor
    correction: Predictor
    usual: float

    @property
    def width(self) -> int:
        return self.inner.width + self.correction.width

    def describe(self) -> dict[str, Any]:
        return {"text": f"{self.inner.describe()['text']}, corrected near the chosen runs"}

    def predict(self, x: Array) -> Array:
        return self.inner.predict(x) + self.correction.predict(x)

    def gradient(self, x: Array) -> Array:
        return self.inner.gradient(x) + self.correction.gradient(x)

    def uncertainty(self, x: Array) -> Array:
        return self.inner.uncertainty(x) * np.minimum(self.correction.uncertainty(x) / self.usual, 1)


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


def _squared_error(predictor: Predictor, rows: Rows) -> float:
    return float(np.average((rows.f - predicted(predictor, rows.x)) ** 2, weights=rows.weight))


def _on_draws(fitted: Fitted, draws: TrainingData) -> Fitted:
    scale = _squared_error(fitted.predictor, draws.sample) / (fitted.errors[-1] + 1e-300)
    return replace(fitted, errors=[scale * error for error in fitted.errors])


def _corrected(search: SearchLearner, data: TrainingData, fitted: Fitted) -> Fitted:
    """The draws choose a model for the bulk. Its user also needs it to be right where the goal spent its runs."""
    before, inner, sample = fitted.validation, fitted.predictor, data.sample
    if before is None or _squared_error(inner, sample[data.ranks < 0]) <= NOTICEABLE**2 * before.error + NEGLIGIBLE:
        return fitted
    size = _squared_error(inner, sample) ** 0.5
    residuals = data.mapped(partial(_residuals, inner, size), stored_range=None)
    if not data.is_in_memory:
        residuals = residuals.of_rows(residuals.sample)
    process = ProcessLearner(gradient_weight=search.process.gradient_weight)
    correction = ContinuedLearner(replace(search, process=process)).fit(residuals)
    assert correction.validation is not None
    held = correction.validation
    usual = size * float(np.median(held.uncertainty))
    uncertainty = before.uncertainty * np.minimum(size * held.uncertainty / usual, 1)
    after = Validation(before.rows, before.predicted + size * held.predicted, uncertainty)
    if after.error > MAX_HARM * before.error:
        return fitted
    # The inner model's errors are spared by folds that it was fitted to, so no gain is claimed.
    validation = after if after.error > before.error else replace(before, uncertainty=uncertainty)
    predictor = Corrected(inner, Rescaled(correction.predictor, np.zeros(data.inputs), 0.0, size), usual / size)
    ridge = fitted.ridge or Explanation(next(iter(fitted.memory.values())).learner, fitted)
    return replace(fitted, predictor=predictor, validation=validation, ridge=ridge, left_out=None)


def _residuals(predictor: Predictor, size: float, rows: Rows) -> Rows:
    grad = rows.grad
    if grad is not None:
        grad = (grad - in_tiles(predictor.gradient, rows.x, predictor.width)) * rows.known / size
    return replace(rows, f=(rows.f - predicted(predictor, rows.x)) / size, grad=grad)
