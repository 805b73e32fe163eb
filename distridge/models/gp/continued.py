"""Processes for a series of related outputs, such as a field's coefficients. Each starts from the last one's settings.

That costs a fraction of a cold start. It also finds better optima: the later coefficients oscillate along the same few
directions that the first ones reveal. Every fold continues its own series, so no held-out row shapes its settings.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from distridge.models.cross_validation import Trial, held_out_rows, joined, run_trial
from distridge.models.gp.learner import ProcessLearner, Stage, Stages, determines_a_metric
from distridge.models.gp.parameters import Part
from distridge.models.learner import Fitted, Validation
from distridge.models.search import SearchLearner
from distridge.numerics.arrays import Array
from distridge.training.data import Fold, TrainingData

CONTINUED = "continued"
BRIEF_ITERATIONS = 6


class _Stages(Stages):
    earlier: Stage
    is_brief: bool

    def _plan(self, kind: str) -> tuple[dict[str, Part], dict[str, Array]]:
        if kind != CONTINUED:
            return super()._plan(kind)
        prior, learnt = self.earlier
        # With the last output's little noise, the search can end in a poor optimum. A brief one has no time to find it.
        anew = ("output",) if self.is_brief else ("output", "noise")
        start = {name: value for name, value in learnt.parameters.items() if name not in anew}
        return dict(prior.kernels), start


@dataclass(frozen=True)
class _Process(ProcessLearner):
    earlier: Stage | None = field(default=None, repr=False)
    is_brief: bool = False

    def stages(self, data: TrainingData) -> Stages:
        data = data.without_gradients if self.gradient_weight == 0 else data
        if CONTINUED not in data.cache:
            data.cache[CONTINUED] = _Stages(self, data)
            vars(data.cache[CONTINUED]).update(earlier=self.earlier, is_brief=self.is_brief)
        return data.cache[CONTINUED]

    def best_kind(self, data: TrainingData) -> str:
        stages, kinds = self.stages(data), [CONTINUED] if self.earlier else []
        # An output that depends on other inputs than the last one did is better off starting afresh.
        if not kinds or (not self.is_brief and stages["unwarped"].learnt.cost < stages[CONTINUED].learnt.cost):
            kinds.append("low rank" if determines_a_metric(data, stages.data.gradients is not None) else "sum")
        return min(kinds, key=lambda kind: stages[kind].learnt.cost)

    def stage(self, data: TrainingData) -> Stage:
        return self.stages(data)[self.best_kind(data)]

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        return self._fit_whole(self.stages(data).data, self.best_kind(data))


@dataclass(frozen=True, eq=False)
class ContinuedLearner:
    """`search` holds the settings. `earlier` is the memory of the last output's fit to the same rows: the stage of the
    whole, then that of each fold. A fit that `is_brief` only adjusts those a little.
    """

    search: SearchLearner
    earlier: tuple[Stage, ...] = ()
    is_brief: bool = False
    chooses = True

    def prepared(self, data: TrainingData, lower: Callable[[Array], Array], zero: float) -> tuple[Self, TrainingData]:
        search, data = self.search.prepared(data, lower, zero)
        return replace(self, search=search), data

    def _after(self, earlier: Stage | None) -> _Process:
        process = _Process(**vars(self.search.process), earlier=earlier)
        return (
            replace(process, is_brief=True, max_iterations=BRIEF_ITERATIONS) if earlier and self.is_brief else process
        )

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        if warm is not None:
            return self._after(warm.memory[0]).fit(data)
        whole, *of_folds = map(self._after, self.earlier or [None] * (1 + len(data.folds)))
        fitted = whole.fit(data)
        trials, stages = zip(*self.search.each(_run, zip(of_folds, data.folds, strict=True)), strict=True)
        trial = joined(trials)
        validation = Validation(held_out_rows(data.folds), trial.predicted, trial.uncertainty)
        return replace(fitted, memory=(whole.stage(data), *stages), validation=validation)


def _run(job: tuple[_Process, Fold]) -> tuple[Trial, Stage]:
    process, fold = job
    return run_trial(process, None, fold), process.stage(fold.train)
