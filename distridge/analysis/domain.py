"""The box of the inputs, and its image in the active variables: an interval, a zonotope or, with shares, a polytope."""

from dataclasses import dataclass

import numpy as np

from distridge.analysis.surrogate import Surrogate
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.validation.extent import TrainingExtent

# A direction's component below this is rounding error, which must not make the domain unbounded.
NEGLIGIBLE = 1e-12


@dataclass(frozen=True, eq=False)
class Domain:
    """The values that the active variables can take.

    Attributes:
        low, high: (dim,), the range of each, infinite where it is unbounded.
        outline: (low, high) for one variable, else the vertices (K, 2) of the polygon that the first two fill,
            anticlockwise. None if that is unbounded.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> model = dr.fit(dr.Samples(x, x @ [3, 4, 0], inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> model.domain().outline.round(3).tolist()
        [-1.4, 1.4]
    """

    low: Array
    high: Array
    outline: Array | None


def input_box(inputs: InputSpace, runs: TrainingExtent | None) -> tuple[Array, Array]:
    """Each input's physical range: its distribution's support, or that of the runs if it is undeclared."""
    if runs is None:
        return inputs.low, inputs.high
    return np.where(inputs.declared, inputs.low, runs.low), np.where(inputs.declared, inputs.high, runs.high)


def domain(model: Surrogate) -> Domain:
    inputs, directions = model.inputs, model.directions
    box = inputs.normalize(np.array(input_box(inputs, model.extent)))
    # On a log scale a constant sum is curved, and such shares count with their ranges alone.
    groups = [group for group in map(list, inputs.shares) if not inputs.logarithmic[group].any()]
    involved = np.abs(directions) > NEGLIGIBLE
    involved[[column for group in groups for column in group]] = False
    # What each input adds to each active variable at the two ends of its range: (2, m, dim).
    ends = np.where(involved, box[:, :, None], 0) * directions
    low, high = ends.min(axis=0).sum(axis=0), ends.max(axis=0).sum(axis=0)
    is_flat = model.dim == 1
    if is_bounded := np.isfinite([low[:2], high[:2]]).all() and not is_flat:
        corners = (low + high)[:2] / 2 + _zonogon(ends[1, :, :2] - ends[0, :, :2])
    for group in groups:
        own = directions[group]
        low += np.sum(_furthest(inputs, group, -own.T) * own.T, axis=1)
        high += np.sum(_furthest(inputs, group, own.T) * own.T, axis=1)
        if is_bounded:
            corners = _hull((corners[:, None] + _share_corners(inputs, group, own[:, :2])).reshape(-1, 2))
    if is_flat and np.isfinite([low, high]).all():
        return Domain(low, high, np.concatenate([low, high]))
    return Domain(low, high, corners if is_bounded else None)


def _furthest(inputs: InputSpace, group: list[int], slopes: Array) -> Array:
    """The normalised shares (K, k) that are greatest along each of the slopes (K, k): the steepest fill up first."""
    low, room = inputs.low[group], inputs.high[group] - inputs.low[group]
    order, x = np.argsort(-slopes / inputs.spread[group], axis=1), np.empty(slopes.shape)
    left = 1 - low.sum() - (np.cumsum(room[order], axis=1) - room[order])
    np.put_along_axis(x, order, low[order] + left.clip(0, room[order]), axis=1)
    return (x - inputs.centre[group]) / inputs.spread[group]


def _share_corners(inputs: InputSpace, group: list[int], directions: Array) -> Array:
    """The furthest point in the plane changes only where two shares are equally steep."""
    steps = directions / inputs.spread[group, None] @ [1, 1j]
    ties = np.unique(np.angle(1j * np.subtract.outer(steps, steps)))
    between = ties + np.diff(ties, append=ties[0] + 2 * np.pi) / 2
    slopes = np.column_stack([np.cos(between), np.sin(between)]) @ directions.T
    return np.unique(_furthest(inputs, group, slopes) @ directions, axis=0)


def _hull(points: Array) -> Array:
    from scipy.spatial import ConvexHull

    if np.linalg.matrix_rank(points - points[0], rtol=1e-9) == 2:
        return points[ConvexHull(points).vertices]
    along = points[:, np.ptp(points, axis=0).argmax()]
    return points[[along.argmin(), along.argmax()]]


def _zonogon(edges: Array) -> Array:
    """The vertices of the sum of the segments from −edge/2 to edge/2: the edges, laid end to end by angle."""
    if not len(edges := edges[edges.any(axis=1)]):
        return np.zeros((1, 2))
    edges = np.where((edges[:, 1:] < 0) | ((edges[:, 1:] == 0) & (edges[:, :1] < 0)), -edges, edges)
    angles = np.arctan2(edges[:, 1], edges[:, 0])
    order = np.argsort(angles)
    turns = np.diff(angles[order], append=np.inf) > NEGLIGIBLE
    half = np.cumsum(edges[order], axis=0)[turns] - edges.sum(axis=0) / 2
    return np.concatenate([half, -half])
