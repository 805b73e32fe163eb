"""The survey of gradients without their values: those of one output, or of all the points of a field together."""

from dataclasses import replace
from functools import partial

import numpy as np

from distridge.errors import TooFewRowsError
from distridge.numerics.arrays import Array
from distridge.numerics.hashing import row_uniforms
from distridge.reductions.field import by_point, gradient_sizes
from distridge.reductions.rows import Mapped, Reduce, Rows
from distridge.reductions.standard import OnStandardRows
from distridge.training.survey import Surveyed, SurveyPlan, survey


def survey_of_gradients(source: Reduce, plan: SurveyPlan, is_field: bool) -> Surveyed:
    """Only its gradients mean anything. A field takes one more pass, for the mean of its points' matrices C."""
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
    needed = plan.inputs.continuous & ~surveyed.data.without_derivative
    points = replace(surveyed, source=lambda reduction: source(Mapped(reduction, partial(_whole_points, needed))))
    shared = points.kept(OnStandardRows(plan.outer_products(), replace(surveyed.scaling, all_finite=False)))
    return replace(surveyed, data=replace(surveyed.data, gradients=shared._replace(rows=sums.rows)))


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
