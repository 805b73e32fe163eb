"""Frames: eigenpairs of C, which order the input directions from the most active down."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distridge.methods.from_values import Estimate, kernel_estimate, quadratic_fit
from distridge.methods.sampling import subsample
from distridge.methods.study import Study, signed_eigenpairs
from distridge.numerics.arrays import Array
from distridge.reductions.outer_products import OuterProducts
from distridge.reductions.rows import Rows

Frame = tuple[Array, Array]

MOST_KERNEL_ROWS = 500


def selection_rows(study: Study) -> int:
    """How many of the pilot's rows are enough to choose a model by."""
    return max(4000, 60 * study.inputs)


def estimate_of(study: Study, rows: Rows) -> Estimate:
    """From these of the study's rows alone: from their gradients if they have any, else from their values."""
    if rows.grad is None or not rows.grad.any():
        # The study's size decides, so that folds validate the same method that the final fit uses.
        if study.rows <= MOST_KERNEL_ROWS:
            return kernel_estimate(rows)
        fit, blocks, *_ = quadratic_fit(rows.reduce, rows, study.input_deviation)
        return fit.estimate(blocks)
    sums = rows.reduce(OuterProducts())
    return sums.matrix, sums.mean


def frame_of(estimates: Sequence[Estimate]) -> Frame:
    """Of the sum of the outputs' matrices C, each scaled to unit trace. The first output sets the signs."""
    traces = [max(np.trace(matrix), 1e-300) for matrix, _ in estimates]
    total = sum(matrix / trace for (matrix, _), trace in zip(estimates, traces, strict=True))
    return signed_eigenpairs(np.asarray(total), estimates[0][1] / np.sqrt(traces[0]))


def whole_frame(studies: Sequence[Study]) -> Frame:
    if len(studies) == 1 and studies[0].gradients:
        return studies[0].frame
    return frame_of([_whole_estimate(study) for study in studies])


def value_frame(study: Study, rows: Rows) -> Frame:
    """Fast, small oscillations dominate the gradients and mislead C. They do not mislead a fit to the values."""
    return frame_of([estimate_of(study, replace(rows, grad=None))])


def _whole_estimate(study: Study) -> Estimate:
    if study.gradients:
        return study.gradients.matrix, study.gradients.mean
    return estimate_of(study, subsample(study.pilot, selection_rows(study), study.request.seed))
