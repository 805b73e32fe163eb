"""The default learner: every kind of model is tried on the folds, and the best are blended."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from distridge.errors import TooFewRowsError
from distridge.models.blend import Blend
from distridge.models.cross_validation import Trial, held_out_rows, joined, run_trial
from distridge.models.expansion import ExpansionLearner
from distridge.models.gp.learner import (
    KINDS,
    MAX_OBSERVATIONS,
    RANK,
    SETTINGS_OBSERVATIONS,
    SETTINGS_ROWS,
    STRONG_BEND,
    SUGGESTED,
    ProcessLearner,
)
from distridge.models.learner import NEGLIGIBLE, Explanation, Fitted, Learner, Map, Member
from distridge.models.ridge.learner import RidgeLearner
from distridge.models.warped import OnWarpedRows
from distridge.models.weights import Record
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import predicted
from distridge.training.data import Fold, TrainingData

FOLDS, QUICK_FOLDS = 6, 4
QUICK_KINDS = ("lengths", "eigenvectors")
# After this many folds, a member is dropped if its squared error is this many times the best, from few rows and many.
FIRST_FOLDS, FAR_BEHIND = 2, (10.0, 2.5)
# With this many held-out rows in those folds, a ridge that is as good as the rest ends the search.
DECISIVE_ROWS = 30
# A factorisation of this many observations gains from more cores.
LARGE = 2500
# A learnt low-rank metric needs this many observations for each of its parameters.
LOW_RANK_EVIDENCE = 1.5
RIDGE, WARPED_RIDGE, PROCESS_RIDGE = "polynomial ridge", "warped ridge", "process on a ridge"
RIDGES = (RIDGE, WARPED_RIDGE, PROCESS_RIDGE)


class Entry(NamedTuple):
    learner: Learner
    warm: Fitted | None = None


@dataclass(frozen=True, eq=False)
class SearchLearner:
    """`process` holds the processes' settings, and `ridge` the polynomial's. Without that, only processes are tried.

    `each` runs the folds, and within `all_cores` a large factorisation may use every core.
    """

    process: ProcessLearner
    ridge: RidgeLearner | None
    quick: bool = False
    each: Map = map
    all_cores: Callable[[], AbstractContextManager[None]] = nullcontext
    chooses = True

    def prepared(self, data: TrainingData, lower: Callable[[Array], Array], zero: float) -> tuple[Self, TrainingData]:
        process, data = self.process.prepared(data, lower, zero)
        return replace(self, process=process), replace(data, fold_count=QUICK_FOLDS if self.quick else FOLDS)

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        if warm is not None:
            return self._refitted(data, warm)
        # Until a ridge turns out to be the model, the pilot is plenty for it.
        near = data if data.is_in_memory else replace(data.of_rows(data.pilot), rare=data.rare)
        entries = self._ridges(near)
        exact = entries.get(RIDGE, Entry(self.process)).warm
        if exact and exact.memory.choice.chosen.error <= NEGLIGIBLE:
            return self._alone(data, near, RIDGE, entries[RIDGE])
        entries |= self._others(near)
        record, names, members = self._raced(data, entries)
        weights, errors, validation = record.weights(), record.errors(), record.validation()
        best = min((index for index, name in enumerate(names) if name in RIDGES), key=lambda index: errors[index])
        ridge = entries[names[best]]
        if record.is_as_good(best, validation):
            members = tuple(replace(each, weight=float(each.name == names[best])) for each in members)
            fitted = self._alone(data, near, names[best], ridge)
            return replace(fitted, validation=record.of_member(best), members=members)
        explained = replace(ridge.warm or ridge.learner.fit(near), validation=record.of_member(best))
        entries[names[best]] = Entry(ridge.learner, explained)
        fitted = self._blended(data, near, record, {name: entries[name] for name in names}, weights)
        weighed = fitted.memory.weights
        members = tuple(replace(each, weight=weighed.get(each.name, 0.0)) for each in members)
        return replace(fitted, members=members, validation=validation, ridge=Explanation(ridge.learner, explained))

    def _ridges(self, data: TrainingData) -> dict[str, Entry]:
        """The polynomial is fitted first: that may be all there is to do, and its folds start from it."""
        on_ridge = {PROCESS_RIDGE: Entry(replace(self.process, dim=SUGGESTED))}
        has_gradients = data.gradients is not None and self.process.gradient_weight != 0
        if self.ridge is None or not (has_gradients or data.independent_rows >= data.varying_inputs + 2):
            return on_ridge
        learner: Learner = self.ridge
        name = RIDGE
        if self.process.log_output:
            learner, name = OnWarpedRows(self.ridge, self.process), WARPED_RIDGE
        try:
            return {name: Entry(learner, learner.fit(data))}
        except TooFewRowsError:
            return on_ridge

    def _others(self, data: TrainingData) -> dict[str, Entry]:
        has_gradients = data.gradients is not None and self.process.gradient_weight != 0
        evidence = (
            min(data.count * (1 + data.inputs), SETTINGS_OBSERVATIONS)
            if has_gradients
            else min(data.count, SETTINGS_ROWS)
        )
        kinds = tuple(
            kind
            for kind in (QUICK_KINDS if self.quick else KINDS)
            if kind != "low rank" or evidence >= LOW_RANK_EVIDENCE * RANK * data.inputs
        )
        entries = {f"process ({kind})": Entry(replace(self.process, kind=kind)) for kind in kinds}
        if self.ridge is None:
            return entries
        guide = replace(self.process, kind="lengths")
        if not self.process.log_output:
            entries["sparse expansion"] = Entry(ExpansionLearner(has_gradients))
            warped = OnWarpedRows(self.ridge, guide)
            is_determined = has_gradients or data.independent_rows >= data.varying_inputs + 2
            if not self.quick and is_determined and abs(warped.warps(data)[1].bend[0]) > STRONG_BEND:
                entries[WARPED_RIDGE] = Entry(warped, warped.fit(data))
        return entries | {"warped expansion": Entry(OnWarpedRows(ExpansionLearner(has_gradients), guide, True))}

    def _raced(self, data: TrainingData, entries: Mapping[str, Entry]) -> tuple[Record, list[str], tuple[Member, ...]]:
        """The record of the members that stay in to the last fold, their names, and every member's error."""
        first, rest = data.folds[:FIRST_FOLDS], data.folds[FIRST_FOLDS:]
        trials = self._trials(entries, first)
        record = _record(first, list(trials.values()))
        early = dict(zip(entries, record.errors().tolist(), strict=True))
        limit = min(early.values()) * np.interp(np.log(len(record.rows)), np.log([15, 300]), FAR_BEHIND)
        explaining = min((name for name in entries if name in RIDGES), key=early.__getitem__)
        if len(record.rows) >= DECISIVE_ROWS and record.is_as_good(
            list(entries).index(explaining), record.validation()
        ):
            limit = -np.inf
        names = [name for name in entries if early[name] <= limit + NEGLIGIBLE or name == explaining]
        later = self._trials({name: entries[name] for name in names}, rest)
        record = _record(data.folds, [trials[name] + later[name] for name in names])
        errors = early | dict(zip(names, record.errors().tolist(), strict=True))
        return record, names, tuple(Member(name, 0.0, error**0.5) for name, error in errors.items())

    def _trials(self, entries: Mapping[str, Entry], folds: Sequence[Fold]) -> dict[str, list[Trial]]:
        """Members that build on the same process share a task."""
        teams = [{n: e for n, e in entries.items() if (n == RIDGE) == is_apart} for is_apart in (False, True)]
        jobs = [(team, fold) for team in teams if team for fold in folds]
        trials: dict[str, list[Trial]] = {name: [] for name in entries}
        for found in self.each(_run_team, jobs):
            for name, trial in found.items():
                trials[name].append(trial)
        return trials

    def _alone(self, data: TrainingData, near: TrainingData, name: str, entry: Entry) -> Fitted:
        fitted = entry.warm if entry.warm and near is data else entry.learner.fit(data, entry.warm)
        candidates = (entry.warm or fitted).candidates
        return replace(fitted, candidates=candidates, memory=Memory({name: Entry(entry.learner, fitted)}, {name: 1.0}))

    def _blended(
        self, data: TrainingData, near: TrainingData, record: Record, entries: dict[str, Entry], weights: Array
    ) -> Fitted:
        names, fits = list(entries), {}
        is_large = not data.is_in_memory or data.independent_rows * data.count / len(data.sample) > MAX_OBSERVATIONS
        if is_large and (processes := [i for i, name in enumerate(names) if name.startswith("process (")]):
            # Only the best process takes a pass. It gains from every row, so it is weighed as it then predicts.
            best = min(processes, key=lambda index: record.errors()[index])
            fits[best] = entries[names[best]].learner.fit(data)
            predictions = np.where(np.isin(np.arange(len(names)), processes)[:, None], np.nan, record.predicted)
            left_out = fits[best].left_out
            predictions[best] = (
                record.predicted[best]
                if left_out is None or data.pilot.group is not None
                else left_out[data.fold_order]
            )
            scales, record = record.scales, replace(record, predicted=predictions)
            weights = record.weights()
        else:
            scales = record.scales
        used = np.flatnonzero(weights).tolist()
        for index in used:
            learner, warm = entries[names[index]]
            is_factored = isinstance(learner, ProcessLearner) and learner.learn(near) >= LARGE
            with self.all_cores() if is_factored and index not in fits else nullcontext():
                fits[index] = fits.get(index) or warm or learner.fit(near)
        blend = Blend(tuple(fits[index].predictor for index in used), weights[used], scales[used])
        rows, left_out = data.sample, None
        if is_large:
            left_out = (weights[used] @ record.predicted[used])[np.argsort(data.fold_order)]
        error = float(np.average((rows.f - predicted(blend, rows.x)) ** 2, weights=rows.weight))
        memory = Memory({names[i]: entries[names[i]] for i in used}, {names[i]: float(weights[i]) for i in used})
        return Fitted(blend, {}, [error], fits[int(weights.argmax())].status, memory=memory, left_out=left_out)

    def _refitted(self, data: TrainingData, warm: Fitted) -> Fitted:
        """The same members with the same weights, on other rows."""
        entries = warm.memory.entries
        fits = [entry.learner.fit(data, entry.warm) for entry in entries.values()]
        if not isinstance(warm.predictor, Blend):
            return fits[0]
        return replace(warm, predictor=replace(warm.predictor, members=tuple(fit.predictor for fit in fits)))


class Memory(NamedTuple):
    entries: Mapping[str, Entry]
    weights: Mapping[str, float]


def _run_team(job: tuple[Mapping[str, Entry], Fold]) -> dict[str, Trial]:
    team, fold = job
    return {name: run_trial(entry.learner, entry.warm, fold) for name, entry in team.items()}


def _record(folds: Sequence[Fold], trials: Sequence[Sequence[Trial]]) -> Record:
    return Record.of(held_out_rows(folds), [len(fold.test) for fold in folds], list(map(joined, trials)))
