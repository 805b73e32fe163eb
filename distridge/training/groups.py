"""Which rows belong together, so that validation does not test a model on a near twin of a row that it has seen.

Rows are related if they differ in one input alone, as in a stencil, a sweep or a Saltelli or Morris design, or if they
lie far closer together than independent draws would, as near repeats and an optimiser's path do.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from distridge.numerics.arrays import Array
from distridge.numerics.neighbours import cover, nearest, squared_distances
from distridge.reductions.rows import Rows
from distridge.training.sampling import centroids, shuffled_ranks

MIN_LINKED_GROUPS = 5
MIN_CLUSTERS = 10
FEW_LEVELS = 12
PROBES, FIRST_DRAWS, TAIL_POINTS = 256, 16, 3
# Shares of the distance from a new draw to its nearest run, within which too many runs may have a neighbour.
CLOSE = (0.5, 0.2, 0.03)
# Rows of a group within this share of the distance between groups share one run's weight.
CROWDED = 0.25
MAX_CROWD_SAMPLE = 2000
# Kernel methods take rows within this share of the inputs' spread for one.
TWIN = 0.02
# For chosen rows, whose fine detail is wanted, this share of the distance between draws.
CHOSEN_TWIN = 0.003


@dataclass(frozen=True, eq=False)
class Groups:
    """For each row, its group's label from 0, and how many distinct points crowd around it."""

    labels: Array
    crowding: Array

    def applied_to(self, rows: Rows) -> Rows:
        weight = rows.weight if self.crowding.max() == 1 else rows.weights / self.crowding
        return replace(rows, group=self.labels, weight=weight)


def find_groups(x: Array) -> Groups | None:
    """None if the distinct points among x (N, m), in normalised inputs, look like independent draws or a grid."""
    ranks = shuffled_ranks(x, 0)
    points = x[np.unique(ranks, return_index=True)[1]]
    points = points[:, np.ptp(points, axis=0) > 0]
    labels, ones = _linked(points), np.ones(len(points))
    centres = points if labels.max() + 1 == len(points) else centroids(points, labels, ones)
    while len(centres) > MIN_CLUSTERS and (radius := _excess_radius(centres)):
        while (merged := cover(centres, radius)).max() + 1 < MIN_CLUSTERS // 2 and radius > 1e-9:
            radius /= 1.5
        if merged.max() + 1 == len(centres):
            break
        labels, centres = merged[labels], centroids(centres, merged, np.ones(len(centres)))
    if len(centres) == len(points):
        return None
    spacing = np.median(nearest(centres[:PROBES], centres, skip=1))
    return Groups(labels[ranks], _crowding(points, labels, CROWDED * spacing)[ranks])


def distinct_count(x: Array) -> int:
    """How many independent runs the rows are worth."""
    groups = find_groups(x)
    return int((groups.labels if groups else shuffled_ranks(x, 0)).max()) + 1


def twin_labels(rows: Rows, radius: float = 0.0) -> Array:
    """From 0, and equal for repeats and for near twins: those within a given `radius`, or among related rows."""
    labels = shuffled_ranks(rows.x, 0)
    if rows.group is None and not radius:
        return labels
    points = centroids(rows.x, labels, rows.weights)
    return cover(points, radius or TWIN * float(np.linalg.norm(points.std(axis=0))))[labels]


def thinned(chosen: Rows, spacing: float) -> Rows:
    """Among draws that are `spacing` apart: near twins as one row, and those that crowd sharing one run's weight."""
    weight = chosen.weights / _crowding(chosen.x, np.zeros(len(chosen), np.intp), CROWDED * spacing)
    return condensed(replace(chosen, weight=weight), CHOSEN_TWIN * spacing)


def condensed(rows: Rows, radius: float = 0.0) -> Rows:
    """Repeats and near twins as one row each, at their mean and with the sum of their weights."""
    labels = twin_labels(rows, radius)
    firsts = np.unique(labels, return_index=True)[1]
    merged = rows[firsts]
    if len(merged) == len(rows):
        return merged
    means, grad, has_grad = centroids(np.column_stack([rows.x, rows.f]), labels, rows.weights), None, None
    if rows.grad is not None:
        # Where no twin has a derivative, this is the mean of their stand-ins.
        votes = np.broadcast_to(rows.known + 1e-100, rows.grad.shape)
        shares = centroids(votes, labels, rows.weights)
        grad = centroids(rows.grad * votes, labels, rows.weights) / shares
        has_grad = None if rows.has_grad is None else shares[:, 0] > 1e-50 if rows.missing is None else shares > 1e-50
    weight = np.bincount(labels, rows.weights)
    return replace(merged, x=means[:, :-1], f=means[:, -1], grad=grad, has_grad=has_grad, weight=weight)


def _linked(points: Array) -> Array:
    """Labels that join points which differ in one input alone, unless that joins nearly all, as in a grid."""
    count, inputs = points.shape
    alone = np.arange(count)
    # Two such points agree in one of any two columns.
    if inputs < 3 or all(len(np.unique(column)) == count for column in points.T[:2]):
        return alone
    from scipy.sparse import coo_array, csgraph

    codes = np.array([np.unique(column, return_inverse=True)[1] for column in points.T])
    levels = codes.max(axis=1) + 1
    hashes = np.random.default_rng(0).integers(2**64, size=(inputs, count), dtype=np.uint64)
    hashes = np.take_along_axis(hashes, codes, axis=1)
    total, edges = hashes.sum(axis=0), [np.empty((2, 0), np.intp)]
    for column in range(inputs):
        order = np.argsort(rest := total - hashes[column])
        same = rest[order[1:]] == rest[order[:-1]]
        others = np.delete(levels, column)
        # Where the other inputs fill a small grid, new runs will repeat their values too.
        if others.max() > FEW_LEVELS or np.log(others).sum() > np.log(2 * (count - same.sum())):
            edges.append(np.array([order[1:][same], order[:-1][same]]))
    first, second = np.hstack(edges)
    groups, labels = csgraph.connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)))
    return labels if groups >= MIN_LINKED_GROUPS and np.bincount(labels).max() <= count / 2 else alone


def _excess_radius(points: Array) -> float:
    """The largest radius within which far more points have a neighbour than independent draws would, or 0."""
    own = nearest(points[:PROBES], points, skip=1)
    # In many inputs, independent runs are all about equally far apart, as a few draws show.
    if own.min() > CLOSE[0] * nearest(draws_like(points[: 2 * PROBES], FIRST_DRAWS), points).max():
        return 0.0
    fresh = nearest(draws_like(points), points)
    for share in CLOSE:
        radius = share * float(np.median(fresh))
        expected = len(own) * np.mean(fresh < radius)
        if np.count_nonzero(own < radius) >= 2 + 1.5 * expected + 4 * np.sqrt(2 * expected):
            return radius
    return 0.0


def draws_like(points: Array, draws: int = PROBES) -> Array:
    """Independent draws with the points' own marginals and rank correlations."""
    points, count = points[: 8 * PROBES], min(len(points), 8 * PROBES)
    order = np.argsort(points, axis=0, kind="stable")
    scores = np.empty_like(points)
    np.put_along_axis(scores, order, special.ndtri((np.arange(count)[:, None] + 0.5) / count), axis=0)
    root = np.linalg.qr(scores, mode="r") if count > 2 * points.shape[1] else scores
    drawn = np.random.default_rng(0).standard_normal((draws, len(root))) @ root / np.linalg.norm(scores[:, 0])
    ordered, place = np.take_along_axis(points, order, 0), special.ndtr(drawn) * (count + 1) - 1
    below = place.clip(0, count - 2).astype(np.intp)
    low, high = (np.take_along_axis(ordered, at, 0) for at in (below, below + 1))
    # A draw falls beyond the points once in their number, in a tail that is taken to go on as their last few do.
    tail, beyond = min(TAIL_POINTS, count - 1), -np.log(np.minimum(np.minimum(place + 1, count - place), 1) + 1e-9)
    reaches = ordered[:tail].mean(axis=0) - ordered[tail], ordered[-tail:].mean(axis=0) - ordered[-tail - 1]
    return low + (place - below).clip(0, 1) * (high - low) + beyond * np.where(place < 0, *reaches)


def _crowding(points: Array, labels: Array, radius: float) -> Array:
    crowding, order = np.ones(len(points)), np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(members) > 1:
            some = members[:MAX_CROWD_SAMPLE]
            near = np.count_nonzero(squared_distances(points[members], points[some]) < radius**2, axis=1)
            crowding[members] = np.maximum(near * len(members) / len(some), 1)
    return crowding
