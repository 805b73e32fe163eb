"""Gradients from finite-difference stencils that were stored as runs of their own."""

from dataclasses import replace

import numpy as np

from distridge.numerics.neighbours import squared_distances
from distridge.reductions.rows import Rows
from distridge.training.groups import twin_labels

MIN_STENCILS, COMPARED = 5, 500


def with_stencil_gradients(rows: Rows) -> Rows | None:
    """Each cluster of near twins that spans every varying input gets the slope of its plane as its gradient.

    None if there are few, or if those slopes do not explain the change from one cluster to the next, as when noise
    has swamped the differences.
    """
    labels, varying = twin_labels(rows), np.ptp(rows.x, axis=0) > 0
    grad, has_grad, leaders = np.zeros_like(rows.x), np.zeros(len(rows), bool), []
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(members) > varying.sum():
            x, f = rows.x[members][:, varying], rows.f[members]
            slope, _, rank, _ = np.linalg.lstsq(x - x.mean(axis=0), f - f.mean(), rcond=1e-3)
            if rank == varying.sum():
                grad[np.ix_(members, varying)], has_grad[members] = slope, True
                leaders.append(members[0])
    if len(leaders) < MIN_STENCILS:
        return None
    one = np.array(leaders[:COMPARED])
    other = one[np.argsort(squared_distances(rows.x[one], rows.x[one]), axis=1)[:, 1]]
    rise = rows.f[other] - rows.f[one]
    missed = rise - np.vecdot(grad[one] + grad[other], rows.x[other] - rows.x[one]) / 2
    return (
        replace(rows, grad=grad, has_grad=None if has_grad.all() else has_grad)
        if missed @ missed < rise @ rise
        else None
    )
