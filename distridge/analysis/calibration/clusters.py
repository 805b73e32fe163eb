"""Cuts points into groups that are each nearly Gaussian."""

import numpy as np

from distridge.numerics.arrays import Array

MAX_DEPTH = 7
# The cost of each of a Gaussian's parameters, in nats, and of one more group.
PARAMETER_COST, GROUP_COST = 1.5, 4.0


def clusters(points: Array) -> list[Array]:
    """The rows of each group. A deep tree of cuts is pruned, as the first cut of many peaks in a row gains nothing."""
    count, dim = points.shape
    price = GROUP_COST + PARAMETER_COST * dim * (dim + 3) / 2

    def best(rows: Array, depth: int, outer: Array) -> tuple[float, list[Array]]:
        centred = points[rows] - points[rows].mean(axis=0)
        # A small group borrows the shape of the one that it was cut from.
        root = gram_root(np.vstack([centred / np.sqrt(len(rows)), outer * min(1, dim / len(rows)) ** 2]))
        whole = price + len(rows) * (np.log(np.abs(root.diagonal())).sum() - np.log(len(rows) / count))
        if depth == MAX_DEPTH or len(rows) < 2 * dim + 2:
            return whole, [rows]
        is_first = _widest_cut(np.hstack([centred, centred @ np.linalg.svd(root)[2].T]))
        (first, some), (second, others) = (best(rows[side], depth + 1, root) for side in (is_first, ~is_first))
        return (first + second, some + others) if first + second < whole else (whole, [rows])

    return best(np.arange(count), 0, 1e-12 * np.eye(dim))[1]


def gram_root(rows: Array) -> Array:
    """The triangular R with RᵀR = rowsᵀ rows. Forming that product would lose half the digits."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _widest_cut(centred: Array) -> Array:
    """Marks one side of the cut that explains the greatest share of any one column's variance."""
    count, order = len(centred), np.argsort(centred, axis=0)
    sizes = np.arange(1, count)
    sums = np.cumsum(np.take_along_axis(centred, order, 0), axis=0)[sizes - 1]
    shares = sums**2 / (sizes * (count - sizes))[:, None] / (np.sum(centred**2, axis=0) + 1e-300)
    place, column = np.unravel_index(np.argmax(shares), shares.shape)
    is_first = np.zeros(count, bool)
    is_first[order[: sizes[place], column]] = True
    return is_first
