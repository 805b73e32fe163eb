"""Ranges of single inputs in which runs fail far more often than elsewhere."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from distridge.numerics.arrays import Array

# The chance of naming a range when failures have nothing to do with the inputs.
FALSE_ALARM = 0.01
MOST_REGIONS = 4
BAND_EDGES = 48


@dataclass(frozen=True)
class Region:
    """`failed` of the `runs` with `low` < input < `high` failed, and `failed_elsewhere` of `runs_elsewhere`."""

    input: str
    low: float | None
    high: float | None
    failed: int
    runs: int
    failed_elsewhere: int
    runs_elsewhere: int

    def __str__(self) -> str:
        if self.low is not None and self.high is not None:
            where = f"{self.low} < {self.input} < {self.high}"
        else:
            where = f"{self.input} > {self.low}" if self.high is None else f"{self.input} < {self.high}"
        return (
            f"{where}: {self.failed:,} of {self.runs:,} runs failed, against {self.failed_elsewhere:,} of "
            f"{self.runs_elsewhere:,} elsewhere"
        )


def failure_regions(x: Array, failed: Array, names: Sequence[str]) -> list[Region]:
    """The most telling range first. Each further one is sought among the runs outside those before it."""
    regions: list[Region] = []
    left = np.ones(len(x), bool)
    while len(regions) < MOST_REGIONS and 0 < failed[left].sum() < left.sum():
        candidates = [_best_range(x[left, column], failed[left]) for column in range(len(names))]
        column = int(np.argmin([chance for chance, _, _ in candidates]))
        chance, low, high = candidates[column]
        if chance + math.log(len(names)) > math.log(FALSE_ALARM):
            break
        inside = (x[:, column] > low) & (x[:, column] < high)
        outside = left & ~inside
        counts = (int(count.sum()) for count in (failed[inside], inside, failed[outside], outside))
        regions.append(Region(names[column], *(v if math.isfinite(v) else None for v in (low, high)), *counts))  # type: ignore[arg-type]
        left = outside
    return regions


def _best_range(values: Array, failed: Array) -> tuple[float, float, float]:
    """The range that chance explains least, with the logarithm of a bound on that chance among all that were tried."""
    order = np.argsort(values)
    values, before = values[order], np.concatenate([[0], np.cumsum(failed[order])])
    runs, failures = len(values), before[-1]
    cuts = np.flatnonzero(np.diff(values) > 0) + 1
    if not len(cuts):
        return 0.0, -math.inf, math.inf

    def log_chance(first: Array, last: Array) -> Array:
        """Fisher's exact test, with the tail bounded by a geometric series."""
        size, count = last - first, before[last] - before[first]
        ratio = (failures - count) * (size - count) / ((count + 1) * (runs - failures - size + count + 1))
        term = _log_choose(failures, count) + _log_choose(runs - failures, size - count) - _log_choose(runs, size)
        return np.where(count * runs > failures * size, term - np.log1p(-np.minimum(ratio, 1 - 1e-9)), 0)

    def best(first: Array, last: Array, tries: float) -> tuple[float, int, int]:
        first, last = np.broadcast_arrays(first, last)
        chances = log_chance(first, last)
        index = np.argmin(chances)
        return chances[index] + math.log(tries), first[index], last[index]

    # Neighbouring cuts are nearly the same test, so they count as fewer tries than they are.
    tries = min(2 * len(cuts), 8 * math.log(runs))
    found = [best(np.array(0), cuts, 2 * tries), best(cuts, np.array(runs), 2 * tries)]
    if len(cuts) > 1:
        edges = np.unique(cuts[np.linspace(0, len(cuts) - 1, BAND_EDGES).astype(int)])
        band_tries = 2 * tries**2 * math.log(runs)
        _, first, last = best(*(edges[side] for side in np.triu_indices(len(edges), 1)), 1)  # type: ignore[call-arg,arg-type]
        _, first, last = best(cuts[cuts < last], np.array(last), 1)
        found.append(best(np.array(first), cuts[cuts > first], band_tries))
    chance, first, last = min(found)
    low = _plainest(values[first - 1], values[first]) if first else -math.inf
    return chance, low, _plainest(values[last - 1], values[last]) if last < runs else math.inf


def _log_choose(n: Array | int, k: Array) -> Array:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


def _plainest(below: float, above: float) -> float:
    """The number with the fewest digits between two."""
    middle = float(below + above) / 2
    roundings = [0.0, *(float(f"{middle:.{digits}g}") for digits in range(1, 17))]
    return next((number for number in roundings if below < number < above), middle)
