"""A whole polynomial fit: the choice of settings, then the fit with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.methods.assembly import polynomial_parts
from distridge.methods.objective import Point
from distridge.methods.ridge import Frame, Settings, fit_ridge, frame_of
from distridge.methods.sampling import subsample
from distridge.methods.selection import Given, Search
from distridge.methods.solvers import Status
from distridge.methods.study import Study
from distridge.methods.subspace import check_enough_values
from distridge.methods.validation import Folds, Score, make_folds, simplest_near_best
from distridge.numerics.arrays import Array
from distridge.numerics.grassmann import orthonormal

Progress = Callable[[str, int, str], Any]


@dataclass(frozen=True, eq=False)
class Plan:
    given: Given
    method: str = "varpro"
    start: str | Array = "auto"
    iterations: int = 200
    validate: bool = False

    @property
    def validates(self) -> bool:
        return self.validate or self.given.complete() is None


@dataclass(frozen=True, eq=False)
class Choice:
    folds: Folds
    scores: list[Score]
    chosen: Score


@dataclass(frozen=True, eq=False)
class Outcome:
    """`parts` are the fields of a `Surrogate`, and `errors` the mean of r² over standard rows by iteration."""

    settings: Any
    parts: dict[str, Any]
    errors: list[float]
    status: Status
    choice: Choice | None
    point: Point | None = None


def selection_rows(study: Study) -> int:
    return max(4000, 60 * study.inputs)


def fit_polynomial(study: Study, plan: Plan, progress: Progress) -> Outcome:
    given, start = plan.given, plan.start
    if study.gradients is None:
        if given.gradient_weight:
            raise DistridgeError(
                f"gradient_weight={given.gradient_weight:g} needs gradients, and no usable row of "
                f"{study.request.output} has one. Leave it out."
            )
        check_enough_values(study)
        given = replace(given, gradient_weight=0.0)
    if (given.dim or 0) > (varying := int(np.count_nonzero(study.deviation))):
        raise DistridgeError(f"dim must be at most the number of inputs that vary, {varying}, got {given.dim}.")
    if isinstance(start, np.ndarray) and study.scaling.span is not None:
        start = orthonormal(study.scaling.span.T @ start)
    settings, choice = given.complete(), None
    if settings is not None:
        _check_determined(study, settings)
    if settings is None or plan.validates:
        given = given if settings is None else replace(given, refine=settings.refine)
        folds = make_folds(study, selection_rows(study))
        search = Search(study, folds, given, start if isinstance(start, np.ndarray) else None, lambda: bar.update())
        with progress("Choosing the model", len(search.dims), " dimensions") as bar:
            scores = search.run()
        if not scores:
            raise DistridgeError(
                f"Too few rows: {study.rows} usable runs cannot determine such a model with some held out. "
                "Add runs, lower dim or degree, or leave smoothing out."
            )
        choice = Choice(folds, scores, simplest_near_best(folds, scores))
        settings = choice.chosen.settings
    solution = fit_ridge(study, settings, whole_frame(study), start, plan.method, plan.iterations)
    parts = polynomial_parts(study, solution.point, settings.refine)
    return Outcome(settings, parts, solution.errors, solution.status, choice, solution.point)


def whole_frame(study: Study) -> Frame:
    if study.gradients:
        return study.frame
    return frame_of(subsample(study.pilot, selection_rows(study), study.request.seed), study.input_deviation)


def _check_determined(study: Study, settings: Settings) -> None:
    inputs = int(np.count_nonzero(study.deviation))
    equations, unknowns = study.rows, settings.unknowns(inputs)
    if settings.gradient_weight and study.gradients:
        equations += study.gradients.rows * (inputs if settings.refine else settings.dim)
    if equations < unknowns and not settings.smoothing:
        raise DistridgeError(
            f"Too few rows: dim={settings.dim} and degree={settings.degree} make {unknowns} unknowns, and "
            f"{study.rows} usable runs do not determine them. Add runs, lower dim or degree, or leave smoothing out."
        )
