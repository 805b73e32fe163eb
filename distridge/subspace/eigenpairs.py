"""Eigenpairs of C, which order the input directions from the most active down."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.symmetric import eigenpairs, trend_signs
from distridge.reductions.rows import Rows
from distridge.subspace.from_values import Estimate, kernel_estimate, quadratic_fit
from distridge.training.data import TrainingData
from distridge.training.groups import condensed

MAX_KERNEL_ROWS = 500
LEADING = 0.01


class Eigenpairs(NamedTuple):
    values: Array
    vectors: Array


def signed_eigenpairs(matrix: Array, mean_gradient: Array) -> Eigenpairs:
    values, vectors = eigenpairs(matrix)
    return Eigenpairs(values, vectors * trend_signs(vectors, mean_gradient, np.sqrt(values[0])))


def gradient_eigenpairs(data: TrainingData) -> Eigenpairs:
    assert data.gradients is not None
    if "gradients" not in data.cache:
        data.cache["gradients"] = signed_eigenpairs(data.gradients.matrix, data.gradients.mean)
    return data.cache["gradients"]


def active_eigenpairs(data: TrainingData) -> Eigenpairs:
    """From the gradients if there are any, else from the values; and of all the outputs that share directions."""
    if data.gradients and not data.companions and not data.without_derivative.any():
        return gradient_eigenpairs(data)
    if "active" not in data.cache:
        data.cache["active"] = _of_sum([_estimate(each) for each in (data, *data.companions)])
    return data.cache["active"]


def value_eigenpairs(data: TrainingData, rows: Rows | None = None) -> Eigenpairs:
    """From the values of `rows`, by default all. Fast, small oscillations mislead C, and not a fit to the values."""
    if data.gradients is None or data.companions:
        return active_eigenpairs(data)
    if rows is not None:
        return _of_sum([_from_values(data, rows)])
    if "values" not in data.cache:
        data.cache["values"] = _of_sum([_from_values(data, data.sample)])
    return data.cache["values"]


def _estimate(data: TrainingData) -> Estimate:
    if data.gradients is None:
        return _from_values(data, data.sample)
    matrix, mean, lacking = data.gradients.matrix, data.gradients.mean, data.without_derivative
    if not lacking.any():
        return matrix, mean
    # The values tell how the missing derivatives go with the leading ones of the others, and what is left of them.
    guess, guessed_mean = _from_values(data, data.sample)
    values, vectors = eigenpairs(matrix)
    leading = vectors[:, values > LEADING * values[0]] * ~lacking[:, None]
    regression = (guess * lacking[:, None]) @ leading @ np.linalg.pinv(leading.T @ guess @ leading, 1e-3) @ leading.T
    completion, left = np.eye(data.inputs) + regression, np.diag(1.0 * lacking) - regression
    return completion @ matrix @ completion.T + left @ guess @ left.T, np.where(lacking, guessed_mean, mean)


def _from_values(data: TrainingData, rows: Rows) -> Estimate:
    rows = replace(rows, grad=None, has_grad=None)
    distinct = rows if rows.group is None and len(rows) > 2 * MAX_KERNEL_ROWS else condensed(rows)
    # A fold uses the method that the whole fit will.
    if (data.whole_rows or len(distinct)) <= MAX_KERNEL_ROWS and len(distinct) <= 4 * MAX_KERNEL_ROWS:
        return kernel_estimate(distinct)
    fit, blocks, *_ = quadratic_fit(distinct.reduce, distinct, data.input_deviation)
    return fit.estimate(blocks)


def _of_sum(estimates: Sequence[Estimate]) -> Eigenpairs:
    """Of the sum of the outputs' matrices C, each scaled to unit trace. The first output sets the signs."""
    traces = [max(np.trace(matrix), 1e-300) for matrix, _ in estimates]
    total = sum(matrix / trace for (matrix, _), trace in zip(estimates, traces, strict=True))
    return signed_eigenpairs(np.asarray(total), estimates[0][1] / np.sqrt(traces[0]))
