"""The survey of gradients without their values: those of one output, or of all the points of a field together."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from distridge.errors import TooFewRowsError
from distridge.numerics.arrays import Array
from distridge.numerics.hashing import row_uniforms
from distridge.reductions.field import by_point, gradient_sizes
from distridge.reductions.rows import Mapped, Reduce, Reduction, Rows, Summary
from distridge.reductions.standard import OnStandardRows
from distridge.reductions.survey import Pilot
from distridge.training.stand_ins import StandIns
from distridge.training.survey import Surveyed, SurveyPlan, survey

PILOT_POINTS = 2000


def survey_of_gradients(source: Reduce, plan: SurveyPlan, is_field: bool) -> Surveyed:
    """Only its gradients mean anything. A field takes one more pass, for the mean of its points' matrices C, and
    another if some runs lack single derivatives.
    """
    try:
        surveyed = survey(
            lambda reduction: source(Mapped(reduction, partial(_with_placeholders, plan.inputs.continuous))), plan
        )
    except TooFewRowsError:
        raise TooFewRowsError(
            f"fewer than 2 of {plan.rows} have finite inputs, a gradient of {plan.output} and a positive weight. "
            "Add runs."
        ) from None
    if not is_field or (sums := surveyed.data.gradients) is None:
        return surveyed
    scaling = replace(surveyed.scaling, all_finite=False)

    def over_points(reduction: Reduction[Summary], chosen: Callable[[Rows], Rows]) -> Summary:
        points = replace(surveyed, source=lambda each: source(Mapped(each, chosen)))
        return points.kept(OnStandardRows(reduction, scaling))

    stand_ins = None
    if StandIns.of(surveyed.data.pilot):
        some = partial(_some_points, PILOT_POINTS / sums.rows, plan.seed)
        stand_ins = StandIns.of(Rows.join(over_points(Pilot(1, plan.seed, True), some)))
    if stand_ins:
        shared = over_points(Mapped(plan.outer_products(), stand_ins), by_point).plus(stand_ins.unexplained)
    else:
        needed = plan.inputs.continuous & ~surveyed.data.without_derivative
        shared = over_points(plan.outer_products(), partial(_whole_points, needed))
    return replace(surveyed, data=replace(surveyed.data, gradients=shared._replace(rows=sums.rows)))


def _some_points(per_run: float, seed: int, rows: Rows) -> Rows:
    """A row for about so many random points of each run."""
    assert rows.grad is not None
    size = rows.grad.shape[1]
    return by_point(rows)[
        row_uniforms(np.add.outer(size * rows.numbers, np.arange(size)).ravel(), seed) < per_run / size
    ]


def _whole_points(needed: Array, rows: Rows) -> Rows:
    """A row for each point that has all the `needed` derivatives."""
    points = by_point(rows)
    assert points.grad is not None
    return points[np.isfinite(points.grad[:, needed]).all(axis=1)]


def _with_placeholders(continuous: Array, rows: Rows) -> Rows:
    """Values that vary and never stand out, whose scale cancels. A field is screened by its gradients' sizes."""
    assert rows.grad is not None
    grad = gradient_sizes(rows.grad) if rows.grad.ndim == 3 else rows.grad
    has_any = np.isfinite(grad[:, continuous]).any(axis=1)
    return replace(rows, f=np.where(has_any, row_uniforms(rows.numbers, 3), np.nan), grad=grad)
