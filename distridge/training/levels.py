"""Inputs that the runs set to a few levels only, and what a model does between those."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distridge.numerics.arrays import Array

MAX_LEVELS = 32
# Values closer than this share of the input's range are one level.
SAME_LEVEL = 2e-3
PROBED_ROWS = 96


@dataclass(frozen=True, eq=False)
class Levels:
    """The ascending `values` that one column takes. If it `is_discrete`, no run can fall between them."""

    column: int
    values: Array
    is_discrete: bool = False

    def index(self, x: Array) -> Array:
        """Which level each row of x is nearest to."""
        return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, x[..., self.column])

    def moved(self, x: Array, values: Array) -> Array:
        """(len(values), N, m): the rows of x with this input set to each of the values."""
        moved = np.repeat(x[None], len(values), axis=0)
        moved[:, :, self.column] = values[:, None]
        return moved


def find_levels(x: Array, groups: Array) -> list[Levels]:
    """The columns of x (N, m) with few values, each of which unrelated rows share. `groups` labels related rows."""
    found = []
    ordered = np.sort(x[:: max(1, len(x) // (8 * MAX_LEVELS))], axis=0)
    steps = np.diff(ordered, axis=0) > SAME_LEVEL * np.ptp(x, axis=0)
    for column in np.flatnonzero(steps.sum(axis=0) < MAX_LEVELS).tolist():
        values = np.sort(x[:, column])
        firsts = np.flatnonzero(np.diff(values, prepend=-np.inf) > SAME_LEVEL * np.ptp(values))
        lasts = np.append(firsts[1:], len(values)) - 1
        if 2 <= len(firsts) <= MAX_LEVELS and (values[lasts] - values[firsts]).max() < 5 * SAME_LEVEL * np.ptp(values):
            levels = Levels(column, values[(firsts + lasts) // 2])
            sharing = np.bincount(np.unique(groups * MAX_LEVELS + levels.index(x)) % MAX_LEVELS)
            # Runs that converge on one value lift the mean alone.
            if sharing.mean() >= 2 and np.median(sharing) > 1:
                found.append(levels)
    return found


def interpolation(levels: Array, at: Array) -> Array:
    """(len(at), len(levels)): the weights of the cubic spline, which through 3 or 2 levels is a parabola or a line."""
    from scipy.interpolate import CubicSpline

    return CubicSpline(levels, np.eye(len(levels)))(at) if len(levels) > 1 else np.ones((len(at), 1))


@dataclass(frozen=True, eq=False)
class LevelProbes:
    """Lines through some rows along each levelled input, which visit its levels and two places in each gap."""

    levels: Sequence[Levels]
    x: Array

    @cached_property
    def _lines(self) -> list[tuple[Array, Array]]:
        """For each input, its points (places, rows, m), and the map from values there to swings."""
        lines = []
        for levels in self.levels:
            values = levels.values
            between = (values[:-1] + np.diff(values) * np.array([[0.3], [0.7]])).ravel()
            rows = self.x[: max(2, PROBED_ROWS // (len(values) * len(self.levels)))]
            to_swings = np.hstack([-interpolation(values, between), np.eye(len(between))])
            lines.append((levels.moved(rows, np.append(values, between)), to_swings))
        return lines

    @cached_property
    def points(self) -> Array:
        return np.concatenate([points.reshape(-1, points.shape[-1]) for points, _ in self._lines])

    def swings(self, values: Array) -> list[Array]:
        """For each input (..., K): how far `values` (..., points) between levels lie from the spline through them."""
        sizes = np.cumsum([points.shape[0] * points.shape[1] for points, _ in self._lines])
        return [
            (to_swings @ part.reshape(*part.shape[:-1], *points.shape[:2])).reshape(*part.shape[:-1], -1)
            for part, (points, to_swings) in zip(np.split(values, sizes[:-1], axis=-1), self._lines, strict=True)
        ]
