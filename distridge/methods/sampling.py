"""Subsets of the rows in memory that depend on neither the rows' order nor their units."""

from dataclasses import replace

import numpy as np

from distridge.numerics.arrays import Array
from distridge.reductions.rows import Rows


def shuffled_ranks(rows: Rows, seed: int) -> Array:
    """A random rank from 0 for each distinct point. Repeated rows share theirs."""
    generator = np.random.default_rng(seed)
    position = rows.x @ generator.standard_normal(rows.x.shape[1])
    order = np.argsort(position)
    # Points that differ by rounding are the same run; chance neighbours lose nothing by staying together.
    distinct = np.cumsum(np.diff(position[order], prepend=-np.inf) > 1e-8 * position.std()) - 1
    ranks = np.empty(len(rows), dtype=np.intp)
    ranks[order] = generator.permutation(distinct[-1] + 1)[distinct]
    return ranks


def subsample(rows: Rows, count: int, seed: int) -> Rows:
    """About `count` random rows. Heavy rows are likelier, and are reweighted so that sums keep their proportions."""
    if len(rows) <= count:
        return rows
    ranks = shuffled_ranks(rows, seed)
    if rows.weight is None:
        return rows[np.flatnonzero(ranks < count * (ranks.max() + 1) / len(rows))]
    # Priority sampling (Duffield, Lund and Thorup).
    priority = rows.weight / (ranks + 1)
    threshold = np.partition(priority, -count)[-count]
    chosen = rows[np.flatnonzero(priority >= threshold)]
    weight = np.maximum(chosen.weights, threshold * (ranks.max() + 1))
    return replace(chosen, weight=weight * (chosen.weights.sum() / weight.sum()))
