"""The default learner: every kind of model is tried on the folds, and the best are blended."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from distridge.models.blend import Blend
from distridge.models.cross_validation import Trial, held_out_rows, joined, run_trial
from distridge.models.expansion import ExpansionLearner
from distridge.models.gp.learner import (
    KINDS,
    MAX_OBSERVATIONS,
    STRONG_BEND,
    SUGGESTED,
    ProcessLearner,
    determines_a_metric,
    needs_centres,
)
from distridge.models.learner import NEGLIGIBLE, Convergence, Explanation, Fitted, Learner, Map, Member, squared_error
from distridge.models.network.learner import NetworkLearner
from distridge.models.ridge.learner import RidgeLearner
from distridge.models.warped import OnWarpedRows
from distridge.models.weights import Record
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import predicted
from distridge.training.data import Fold, TrainingData
from distridge.training.sampling import subsample

FOLDS, QUICK_FOLDS = 6, 4
# Past each of these numbers of runs there is one fold fewer: each costs more, and holds out plenty.
FEWER_FOLDS = (1000, 2000, 3500)
QUICK_KINDS = ("lengths", "eigenvectors")
# After this many folds, a member is dropped if its squared error is this many times the best, from few rows and many.
FIRST_FOLDS, FAR_BEHIND = 2, (10.0, 2.5)
# With this many held-out rows in those folds, a ridge that is as good as the rest ends the search.
DECISIVE_ROWS = 30
# A factorisation of this many observations gains from more cores.
LARGE = 2500
# Without gradients, networks earn their time from this many runs.
NETWORK_ROWS = 800
NETWORKS = "networks"
RIDGE, WARPED_RIDGE, PROCESS_RIDGE = RIDGES = "polynomial ridge", "warped ridge", "process on a ridge"


class Entry(NamedTuple):
    """A member's learner, and its fit to the whole pilot if that has been made."""

    learner: Learner
    warm: Fitted | None = None


Entries = dict[str, Entry]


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
        folds = min(FOLDS - bisect_left(FEWER_FOLDS, data.groups), QUICK_FOLDS if self.quick else FOLDS)
        return replace(self, process=process), replace(data, fold_count=folds)

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        """Its memory is the `Entries` that make up the model."""
        if warm is not None:
            return _refitted(data, warm)
        # Until a ridge turns out to be the model, the pilot is plenty for it.
        pilot = data if data.is_in_memory else replace(data.of_rows(data.pilot), rare=data.rare)
        entries = self._ridge(pilot)
        ((name, first),) = entries.items()
        if first.warm and first.warm.memory.choice.is_exact:
            return _alone(data, pilot, name, first)
        entries, record, errors = self._raced(data, entries | self._others(pilot))
        names, validation = list(entries), record.validation()
        name = min((name for name in names if name in RIDGES), key=errors.__getitem__)
        ridge, own = entries[name], record.of_member(names.index(name))
        if record.is_as_good(names.index(name), validation):
            fitted, weights = replace(_alone(data, pilot, name, ridge), validation=own), {name: 1.0}
        else:
            explained = replace(ridge.warm or ridge.learner.fit(pilot), validation=own)
            fitted, weights = self._blended(data, record, entries | {name: Entry(ridge.learner, explained)})
            fitted = replace(fitted, validation=validation, ridge=Explanation(ridge.learner, explained))
        members = tuple(Member(name, weights.get(name, 0.0), error**0.5) for name, error in errors.items())
        return replace(fitted, members=members)

    def _has_gradients(self, data: TrainingData) -> bool:
        return data.gradients is not None and self.process.gradient_weight != 0

    def _determines_a_polynomial(self, data: TrainingData) -> bool:
        return self._has_gradients(data) or data.independent_rows >= data.varying_inputs + 2

    def _ridge(self, data: TrainingData) -> Entries:
        """The polynomial is fitted first: that may be all there is to do, and its folds start from it."""
        if self.ridge is None or not self._determines_a_polynomial(data):
            return {PROCESS_RIDGE: Entry(replace(self.process, dim=SUGGESTED))}
        if self.process.log_output:
            return {WARPED_RIDGE: _fitted(OnWarpedRows(self.ridge, self.process), data)}
        return {RIDGE: _fitted(self.ridge, data)}

    def _others(self, data: TrainingData) -> Entries:
        gradients = self._has_gradients(data)
        entries = {
            f"process ({kind})": Entry(replace(self.process, kind=kind))
            for kind in (QUICK_KINDS if self.quick else KINDS)
            if kind != "low rank" or determines_a_metric(data, gradients)
        }
        if self.ridge is None:
            return entries
        if not self.process.log_output:
            entries["sparse expansion"] = Entry(ExpansionLearner(gradients))
            if not self.quick and (gradients or data.independent_rows >= NETWORK_ROWS):
                entries[NETWORKS] = Entry(NetworkLearner(gradients, self.each))
            warped = OnWarpedRows(self.ridge, self.process)
            if (
                not self.quick
                and self._determines_a_polynomial(data)
                and abs(warped.warps(data)[1].bend[0]) > STRONG_BEND
            ):
                entries[WARPED_RIDGE] = _fitted(warped, data)
        return entries | {"warped expansion": Entry(OnWarpedRows(ExpansionLearner(gradients), self.process, True))}

    def _raced(self, data: TrainingData, entries: Entries) -> tuple[Entries, Record, dict[str, float]]:
        """The members that stay in to the last fold, their record, and every member's squared error."""
        first, rest = data.folds[:FIRST_FOLDS], data.folds[FIRST_FOLDS:]
        trials = self._trials(entries, first)
        record = _record(first, list(trials.values()))
        errors = dict(zip(entries, record.errors().tolist(), strict=True))
        limit = min(errors.values()) * np.interp(np.log(len(record.rows)), np.log([15, 300]), FAR_BEHIND)
        ridge = min((name for name in entries if name in RIDGES), key=errors.__getitem__)
        if len(record.rows) >= DECISIVE_ROWS and record.is_as_good(list(entries).index(ridge), record.validation()):
            limit = -np.inf
        entries = {
            name: entry for name, entry in entries.items() if errors[name] <= limit + NEGLIGIBLE or name == ridge
        }
        later = self._trials(entries, rest)
        record = _record(data.folds, [trials[name] + later[name] for name in entries])
        return entries, record, errors | dict(zip(entries, record.errors().tolist(), strict=True))

    def _trials(self, entries: Entries, folds: Sequence[Fold]) -> dict[str, list[Trial]]:
        """Members that build on the same process share a task."""
        teams = [{n: e for n, e in entries.items() if (n == RIDGE) == is_apart} for is_apart in (False, True)]
        trials: dict[str, list[Trial]] = {name: [] for name in entries}
        for found in self.each(_run_team, [(team, fold) for team in teams if team for fold in folds]):
            for name, trial in found.items():
                trials[name].append(trial)
        return trials

    def _blended(self, data: TrainingData, record: Record, entries: Entries) -> tuple[Fitted, dict[str, float]]:
        """And its weights by name."""
        names, scales, sample, left_out = list(entries), record.scales, data, None
        if needs_centres(data):
            # Only the best process takes a pass, and is then weighed as it predicts with every row.
            sample = data.of_rows(subsample(data.sample, 9 * MAX_OBSERVATIONS // 10, data.seed))
            if processes := [place for place, name in enumerate(names) if name.startswith("process (")]:
                best = min(processes, key=lambda place: record.errors()[place])
                entries = entries | {names[best]: (entry := _fitted(entries[names[best]].learner, data))}
                if entry.warm and entry.warm.left_out is not None and data.pilot.group is None:
                    record = record.with_predictions(best, entry.warm.left_out[data.fold_order])
            if NETWORKS in names and (rest := _beside_the_sample(data)):
                fitted = entries[NETWORKS].learner.fit(rest)
                entries = entries | {NETWORKS: Entry(entries[NETWORKS].learner, fitted)}
                record = record.with_predictions(names.index(NETWORKS), predicted(fitted.predictor, record.rows.x))
        weights = record.weights()
        used, fits = np.flatnonzero(weights), []
        for learner, warm in (entries[names[place]] for place in used):
            is_large = warm is None and isinstance(learner, ProcessLearner) and learner.learn(sample) >= LARGE
            with self.all_cores() if is_large else nullcontext():
                fits.append(warm or learner.fit(sample))
        blend = Blend(tuple(fit.predictor for fit in fits), weights[used], scales[used])
        if sample is not data:
            left_out = (weights[used] @ record.predicted[used])[np.argsort(data.fold_order)]
        error = squared_error(blend, data.sample)
        memory = {names[place]: entries[names[place]] for place in used}
        fitted = Fitted(blend, {}, [error], Convergence.CONVERGED, memory=memory, left_out=left_out)
        return fitted, dict(zip(names, weights.tolist(), strict=True))


def _fitted(learner: Learner, data: TrainingData) -> Entry:
    return Entry(learner, learner.fit(data))


def _beside_the_sample(data: TrainingData) -> TrainingData | None:
    """The pilot's other rows, if they are more. The sample can judge a fit to those."""
    rest = data.pilot[~np.isin(data.pilot.numbers, data.sample.numbers)]
    return data.of_rows(rest) if rest.group is None and len(rest) > len(data.sample) else None


def _alone(data: TrainingData, pilot: TrainingData, name: str, entry: Entry) -> Fitted:
    fitted = entry.warm if entry.warm and pilot is data else entry.learner.fit(data, entry.warm)
    return replace(fitted, candidates=(entry.warm or fitted).candidates, memory={name: Entry(entry.learner, fitted)})


def _refitted(data: TrainingData, warm: Fitted) -> Fitted:
    """The same members with the same weights, on other rows."""
    fits = [entry.learner.fit(data, entry.warm) for entry in warm.memory.values()]
    if not isinstance(warm.predictor, Blend):
        return fits[0]
    return replace(warm, predictor=replace(warm.predictor, members=tuple(fit.predictor for fit in fits)))


def _run_team(job: tuple[Entries, Fold]) -> dict[str, Trial]:
    team, fold = job
    return {name: run_trial(entry.learner, entry.warm, fold) for name, entry in team.items()}


def _record(folds: Sequence[Fold], trials: Sequence[Sequence[Trial]]) -> Record:
    return Record.of(held_out_rows(folds), [len(fold.test) for fold in folds], list(map(joined, trials)))
