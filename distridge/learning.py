"""One output's way from its survey to a validated fit, for a learner of any kind."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.models.learner import Learner, Map
from distridge.models.warped import OnWarpedRows
from distridge.numerics.marginals import Marginals
from distridge.reductions.standard import Scaling
from distridge.results.building import Learnt
from distridge.subspace.features import Features
from distridge.training.data import TrainingData
from distridge.training.groups import condensed
from distridge.training.outliers import SetAside
from distridge.training.survey import Surveyed
from distridge.validation.assessment import Assessed, Target, assess
from distridge.validation.coverage import are_lopsided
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
        data = data.with_design(stencils=not data.companions) if self.chooses else data
        try:
            learner, data = self.learner.prepared(data, features.lower, surveyed.scaling.zero)
        except DistridgeError as error:
            raise type(error)(f"{error.args[0]} (The output is {surveyed.plan.output}.)") from None
        if not (self.validate or self.chooses):
            return Learnt(features, learner.fit(data), None, notes), None
        # Settings that are all given define the fit, weights included, so then the design serves validation alone.
        designed = data if self.chooses else data.with_design()
        target = _target(features, designed)
        assessed = assess(learner, designed, target, self.each, None if self.chooses else learner.fit(data))
        fitted, ridge = assessed.fitted, None
        if fitted.ridge:
            explained = assess(fitted.ridge.learner, assessed.data, target, self.each, fitted.ridge.fitted)
            ridge = Learnt(features, explained.fitted, explained.held_out, notes)
        return Learnt(features, fitted, assessed.held_out, notes, ridge, assessed.rows), assessed


def _target(features: Features, data: TrainingData) -> Target:
    scaling = features.surveyed.scaling
    inputs, origin = scaling.inputs, scaling.origin
    discrete = [
        each.column for each in data.levels if is_discrete(inputs, each.column, each.values + origin[each.column])
    ]
    if features.span is not None:
        return Target()
    low, high = inputs.normalize(np.array([inputs.low, inputs.high])) - origin
    bounds = np.where(inputs.declared, low, -np.inf), np.where(inputs.declared, high, np.inf)
    if not (inputs.declared.all() and (data.is_clustered or _is_lopsided(data, scaling))):
        return Target(None, discrete, bounds)
    scores = np.random.default_rng(0).standard_normal((TARGET_POINTS, len(inputs)))
    return Target((Marginals.of(inputs).at(scores)[0] - origin) * (data.deviation > 0), discrete, bounds)


def _is_lopsided(data: TrainingData, scaling: Scaling) -> bool:
    rows, free = condensed(data.sample), data.deviation > 0
    free[[each.column for each in data.levels]] = False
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
