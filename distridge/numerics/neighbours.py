"""Distances between points, by matrix products, which beat trees in more than a few dimensions."""

import numpy as np

from distridge.numerics.arrays import Array

BLOCK_VALUES, BLOCK_OTHERS = 2**18, 4096


def squared_distances(left: Array, right: Array) -> Array:
    squares = left @ (-2 * right.T)
    squares += np.vecdot(left, left)[:, None]
    squares += np.vecdot(right, right)
    return np.maximum(squares, 0, out=squares)


def nearest(points: Array, others: Array, skip: int = 0) -> Array:
    """Each point's distance to the nearest of `others`. With `skip=1` they are among those, and do not count."""
    height = BLOCK_VALUES // min(len(others), BLOCK_OTHERS)
    # One product gives each squared distance, less the point's own squared length.
    lifted, least = np.column_stack([-2 * points, np.ones(len(points))]), np.full((len(points), skip + 1), np.inf)
    for some in np.array_split(others, -(-len(others) // BLOCK_OTHERS)):
        columns = np.column_stack([some, np.vecdot(some, some)]).T
        for top in range(0, len(points), height):
            squares, found = lifted[top : top + height] @ columns, [least[top : top + height]]
            for _ in range(skip):
                closest = np.arange(len(squares)), squares.argmin(axis=1)
                found.append(squares[closest])
                squares[closest] = np.inf
            least[top : top + height] = np.sort(np.column_stack([*found, squares.min(axis=1)]))[:, : skip + 1]
    return np.sqrt(np.maximum(least[:, skip] + np.vecdot(points, points), 0))


def cover(points: Array, radius: float) -> Array:
    """A label from 0 for each point. In their order, a point joins the nearest leader within `radius`, or leads."""
    labels, leaders, count = np.empty(len(points), np.intp), np.empty_like(points), 0
    for top in range(0, len(points), 256):
        block = points[top : top + 256]
        distances = squared_distances(block, leaders[:count]) if count else np.full((len(block), 1), np.inf)
        found = np.where(distances.min(axis=1) < radius**2, distances.argmin(axis=1), -1)
        near = squared_distances(block, block) < radius**2
        for row in np.flatnonzero(found < 0):
            if found[row] < 0:
                found[near[row] & (found < 0)] = found[row] = count
                leaders[count], count = block[row], count + 1
        labels[top : top + 256] = found
    return labels
