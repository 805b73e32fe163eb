"""Subsets of the rows in memory that depend on neither the rows' order nor their units."""

from dataclasses import replace

import numpy as np

from distridge.numerics.arrays import Array
from distridge.reductions.rows import Rows


def shuffled_ranks(x: Array, seed: int) -> Array:
    """A random rank from 0 for each distinct point. Repeated points share theirs."""
    generator = np.random.default_rng(seed)
    position, other = x @ generator.standard_normal(x.shape[1]), x @ np.cos(np.arange(x.shape[1]) ** 2)
    order = np.argsort(position)
    # Points that differ by rounding are the same run. Among many, one projection alone would match some by chance.
    steps = (np.abs(np.diff(each[order], prepend=-np.inf)) > 1e-8 * each.std() for each in (position, other))
    distinct = np.cumsum(np.logical_or(*steps)) - 1
    ranks = np.empty(len(x), dtype=np.intp)
    ranks[order] = generator.permutation(distinct[-1] + 1)[distinct]
    return ranks


def distinct_points(x: Array) -> Array:
    """In a random order."""
    return x[np.unique(shuffled_ranks(x, 0), return_index=True)[1]] if len(x) else x


def group_ranks(rows: Rows, seed: int) -> Array:
    """A random rank from 0 for each group of related rows, or for each distinct point if they have no groups."""
    if rows.group is None:
        return shuffled_ranks(rows.x, seed)
    labels = np.unique(rows.group, return_inverse=True)[1]
    return shuffled_ranks(centroids(rows.x, labels, rows.weights), seed)[labels]


def centroids(values: Array, labels: Array, weight: Array) -> Array:
    """(K, columns): the weighted mean of the rows with each of the labels 0 … K − 1."""
    order = np.argsort(labels, kind="stable")
    firsts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    return np.add.reduceat((values * weight[:, None])[order], firsts) / np.add.reduceat(weight[order], firsts)[:, None]


def subsample(rows: Rows, count: int, seed: int) -> Rows:
    """About `count` random rows. Heavy rows are likelier, and are reweighted so that sums keep their proportions."""
    if len(rows) <= count:
        return rows
    ranks = shuffled_ranks(rows.x, seed)
    if rows.weight is None:
        return rows[np.flatnonzero(ranks < count * (ranks.max() + 1) / len(rows))]
    # Priority sampling (Duffield, Lund and Thorup).
    priority = rows.weight / (ranks + 1)
    threshold = np.partition(priority, -count)[-count]
    chosen = rows[np.flatnonzero(priority >= threshold)]
    weight = np.maximum(chosen.weights, threshold * (ranks.max() + 1))
    return replace(chosen, weight=weight * (chosen.weights.sum() / weight.sum()))
