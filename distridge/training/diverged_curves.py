"""Runs of a curve or a field that the others contradict. Each test makes a scalar of a run, and screens that."""

from dataclasses import replace

import numpy as np

from distridge.numerics.arrays import Array
from distridge.reductions.field import gradient_sizes
from distridge.reductions.rows import Rows
from distridge.reductions.standard import usable
from distridge.training.outliers import Ordinary, SetAside, contradicted, usual_size
from distridge.training.survey import SurveyPlan


def standardised(x: Array) -> Array:
    return (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)


def by_their_ends(rows: Rows, plan: SurveyPlan) -> SetAside:
    """From each run's least and greatest value, f (N, 2). That needs no mean, which garbage would swamp."""
    found, drawn = SetAside(), ~np.isin(rows.numbers, plan.chosen)
    for end in rows.f.T if drawn.any() else ():
        ends = replace(rows, x=standardised(plan.inputs.warp(rows.x)), f=end)
        # An end that hardly varies, such as a common start, says little of how far the runs differ.
        ordinary, height = Ordinary.of(ends[drawn]), float(np.median(np.ptp(rows.f[drawn], axis=1)))
        reach = max(np.nan_to_num(ordinary.reach, posinf=0), height / 4) or np.inf
        found |= contradicted(ends, replace(ordinary, reach=reach), plan.chosen)
    return found


def by_their_shapes(rows: Rows, plan: SurveyPlan) -> SetAside:
    """From the coefficients f (N, R): by each run's distance from the usual one, and by the size of its gradient."""
    drawn = ~np.isin(rows.numbers, plan.chosen)
    distance = np.linalg.norm(rows.f - np.median(rows.f[drawn], axis=0), axis=1)
    # Runs that are the same may differ by rounding here, which would pass for their usual spread.
    distance *= distance > 1e-9 * distance.max()
    grad = None if rows.grad is None else gradient_sizes(rows.grad)
    rows = usable(replace(rows, f=distance, grad=grad), plan.inputs, plan.physical_gradients)
    if rows.grad is not None and plan.physical_gradients:
        rows = replace(rows, grad=rows.grad * rows.x.std(axis=0))
    rows = replace(rows, x=standardised(rows.x))
    # Where most runs are the same, as they are before a rare event, no distance stands out.
    reach = usual_size(distance[drawn]) if np.median(distance[drawn]) else np.inf
    return contradicted(rows, replace(Ordinary.of(rows[drawn]), centre=0.0, reach=reach), plan.chosen)
