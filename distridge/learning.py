"""One output's way from its survey to a validated fit, for a learner of any kind."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.models.categories import Encoding, OnCategories
from distridge.models.chosen import WithChosen
from distridge.models.learner import Learner, Map
from distridge.models.warped import OnWarpedRows
from distridge.numerics.marginals import Marginals
from distridge.reductions.standard import Scaling
from distridge.results.building import Learnt
from distridge.subspace.features import Features
from distridge.training.data import TrainingData
from distridge.training.groups import condensed
from distridge.training.levels import Levels
from distridge.training.outliers import SetAside
from distridge.training.sampling import subsample
from distridge.training.survey import Surveyed
from distridge.validation.assessment import Assessed, Target, assess
from distridge.validation.coverage import MAX_POINTS, are_lopsided
from distridge.validation.extent import is_discrete

TARGET_POINTS = 512
# Suspect rows stay aside only if a model of the others misses them by this many times its error.
CONFIRMED = 12.0


@dataclass(frozen=True, eq=False)
class Learning:
    """`each` runs independent fits. A wide problem's span has at most `rank` directions. A learner that `chooses` any
    of its settings is validated, and so is any with `validate`.
    """

    learner: Learner
    each: Map
    rank: int
    chooses: bool = True
    validate: bool = False

    def with_dim(self, dim: int) -> "Learning":
        learner: Any = self.learner
        if isinstance(learner, OnWarpedRows):
            return replace(self, learner=replace(learner, inner=replace(learner.inner, dim=dim)))  # type: ignore[type-var]
        return replace(self, learner=replace(learner, dim=dim))

    def alone(self, surveyed: Surveyed, notes: tuple[str, ...]) -> Learnt:
        learnt, assessed = self._learn(Features.of(surveyed, self.rank), notes)
        if assessed is None or not surveyed.plan.screen or not len(suspects := assessed.suspects()):
            return learnt
        cleaner, _ = self._learn(Features.of(surveyed.without(SetAside(suspects)), self.rank), notes)
        return cleaner if _is_confirmed(learnt, cleaner, assessed, suspects) else learnt

    def among(self, surveys: Sequence[Surveyed], index: int, notes: tuple[str, ...]) -> Learnt:
        """Along directions that all the surveyed outputs share."""
        others = [other.data for other in surveys if other is not surveys[index]]
        return self._learn(Features(surveys[index], replace(surveys[index].data, companions=others)), notes)[0]

    def _learn(self, features: Features, notes: tuple[str, ...]) -> tuple[Learnt, Assessed | None]:
        surveyed, data = features.surveyed, features.data
        data = _marked(data.with_design(stencils=not data.companions), surveyed.scaling) if self.chooses else data
        learner = WithChosen.of(self.learner) if data.chosen else self.learner
        if categories := _categories(surveyed.scaling):
            learner = OnCategories(learner, Encoding.of(categories, data.with_chosen().pilot))
        try:
            learner, data = learner.prepared(data, features.lower, surveyed.scaling.zero)
        except DistridgeError as error:
            raise type(error)(f"{error.args[0]} (The output is {surveyed.plan.output}.)") from None
        if not (self.validate or self.chooses):
            return Learnt(features, learner.fit(data), None, notes), None
        # Settings that are all given define the fit, weights included, so then the design serves validation alone.
        designed = data if self.chooses else _marked(data.with_design(), surveyed.scaling)
        target = _target(features, designed, categories)
        assessed = assess(learner, designed, target, self.each, None if self.chooses else learner.fit(data))
        fitted, ridge = assessed.fitted, None
        if fitted.ridge:
            explained = assess(fitted.ridge.learner, assessed.data, target, self.each, fitted.ridge.fitted)
            ridge = Learnt(features, explained.fitted, explained.held_out, notes)
        return Learnt(features, fitted, assessed.held_out, notes, ridge, assessed.rows), assessed


def _categories(scaling: Scaling) -> list[Levels]:
    """Those of three labels or more, whose positions would suggest an order, as standard inputs."""
    inputs, found = scaling.inputs, []
    for column in np.flatnonzero(inputs.categorical).tolist():
        if (count := len(inputs.labels[column] or ())) > 2:
            found.append(Levels(column, (np.arange(count) - scaling.x_mean[column]) * inputs.gain[column], True))
    return found


def _marked(data: TrainingData, scaling: Scaling) -> TrainingData:
    """With the levels marked that leave few values of a discrete input between them."""

    def marked(levels: Levels) -> Levels:
        inputs, column = scaling.inputs, levels.column
        if inputs.continuous[column]:
            return levels
        low, high = scaling.x_mean[column] + inputs.spread[column] * (levels.values[[0, -1]] + [-1e-6, 1e-6])
        values = (inputs.discrete[column].levels() or (np.empty(0),))[0]
        between = np.count_nonzero((low < values) & (values < high))
        return replace(levels, is_discrete=bool(inputs.categorical[column] or 0 < between < 1.3 * len(levels.values)))

    return replace(data, levels=list(map(marked, data.levels)))


def _target(features: Features, data: TrainingData, categories: Sequence[Levels]) -> Target:
    if features.span is not None:
        return Target()
    scaling = features.surveyed.scaling
    inputs, origin = scaling.inputs, scaling.origin
    discrete = [
        each.column for each in data.levels if is_discrete(inputs, each.column, each.values + origin[each.column])
    ]
    low, high = inputs.normalize(np.array([inputs.low, inputs.high])) - origin
    bounds = np.where(inputs.declared, low, -np.inf), np.where(inputs.declared, high, np.inf)
    target = Target(None, discrete, bounds, categories)
    plan = features.surveyed.plan
    if not (inputs.declared.all() and (plan.is_pooled or data.is_clustered or _is_lopsided(data, scaling))):
        return target
    points = scaling.draws(TARGET_POINTS) * (data.deviation > 0)
    return replace(target, points=points, chosen=plan.chosen if plan.is_pooled else None)


def _is_lopsided(data: TrainingData, scaling: Scaling) -> bool:
    rows, free = condensed(subsample(data.sample, MAX_POINTS, data.seed)), data.deviation > 0
    free[[each.column for each in data.levels]] = False
    free &= scaling.inputs.continuous
    shares = Marginals.of(scaling.inputs).probability(rows.x + scaling.origin)[:, free]
    return bool(free.any()) and are_lopsided(shares, rows.weights)


def _is_confirmed(first: Learnt, cleaner: Learnt, assessed: Assessed, suspects: np.ndarray) -> bool:
    assert first.held_out is not None
    assert cleaner.held_out is not None
    chosen = np.isin(assessed.rows.numbers, suspects)
    miss = (
        np.abs(first.held_out.actual - first.held_out.predicted)[chosen].min() * first.features.surveyed.scaling.f_std
    )
    return bool(miss > CONFIRMED * cleaner.held_out.rmse * cleaner.features.surveyed.scaling.f_std)
