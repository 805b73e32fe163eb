"""A learner that sees warped rows, and whose predictor takes and gives plain ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from distridge.models.gp.learner import ProcessLearner
from distridge.models.learner import Fitted, Learner, squared_error
from distridge.models.warps import Warp, warped_rows, with_warps
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import Predictor, Projected, Rescaled
from distridge.reductions.rows import Rows
from distridge.training.data import TrainingData


@dataclass(frozen=True, eq=False)
class OnWarpedRows:
    """The warps are those that `guide` learns, or the logarithm that it was given. Without `inputs`, only the output
    is warped, which keeps a ridge a ridge.
    """

    inner: Learner
    guide: ProcessLearner
    inputs: bool = False

    @property
    def chooses(self) -> bool:
        return self.inner.chooses

    def prepared(self, data: TrainingData, lower: Callable[[Array], Array], zero: float) -> tuple[Self, TrainingData]:
        inner, data = self.inner.prepared(data, lower, zero)
        return replace(self, inner=inner, guide=self.guide.prepared(data, lower, zero)[0]), data

    def warps(self, data: TrainingData) -> tuple[Warp | None, Warp]:
        stages = self.guide.stages(data)
        inputs = stages.values("lengths").get("inputs") if self.inputs else None
        return inputs, stages.logarithm or stages.values("lengths")["output"]

    def fit(self, data: TrainingData, warm: Fitted | None = None) -> Fitted:
        inputs, output = self.warps(data)
        f = output(data.pilot.f[:, None])[0][:, 0]
        mean = float(np.average(f, weights=data.pilot.weight))
        deviation = float(np.average((f - mean) ** 2, weights=data.pilot.weight) ** 0.5) or 1.0
        fitted = self.inner.fit(data.mapped(partial(_standard, inputs, output, mean, deviation)), warm)

        def unwarped(inner: Predictor, size: int) -> Predictor:
            return with_warps(Rescaled(inner, np.zeros(size), mean, deviation), inputs, output)

        if isinstance(inner := fitted.predictor, Projected):
            predictor: Predictor = Projected(unwarped(inner.inner, inner.directions.shape[1]), inner.directions)
        else:
            predictor = unwarped(inner, data.inputs)
        # The search and the iterations measured warped errors, which are given in proportion.
        scale = squared_error(predictor, data.sample) / (fitted.errors[-1] + 1e-300)
        candidates = tuple(candidate.scaled(scale**0.5) for candidate in fitted.candidates)
        return replace(
            fitted, predictor=predictor, errors=[scale * each for each in fitted.errors], candidates=candidates
        )


def _standard(inputs: Warp | None, output: Warp, mean: float, deviation: float, rows: Rows) -> Rows:
    rows = warped_rows(rows, inputs, output)
    return replace(rows, f=(rows.f - mean) / deviation, grad=None if rows.grad is None else rows.grad / deviation)
