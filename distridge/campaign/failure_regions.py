"""Ranges of the inputs in which runs fail far more often than elsewhere."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy import special

from distridge.numerics.arrays import Array
from distridge.numerics.discrete import Label
from distridge.numerics.space import InputSpace

# The chance of naming a range when failures have nothing to do with the inputs.
FALSE_ALARM = 0.01
MAX_REGIONS = 4
MAX_RANGES = 3
BAND_EDGES = 48


@dataclass(frozen=True)
class Range:
    """`low` < input < `high`, where None is no limit.

    For a category, it holds the position of one `label`. `whole` marks an input that takes only whole numbers.
    """

    input: str
    low: float | None
    high: float | None
    _: KW_ONLY
    label: Label | None = None
    whole: bool = False

    def __str__(self) -> str:
        if self.label is not None:
            return f"{self.input} = {self.label!r}"
        if self.whole:
            least = None if self.low is None else math.floor(self.low) + 1
            most = None if self.high is None else math.ceil(self.high) - 1
            if least is not None and most is not None:
                return f"{self.input} = {least}" if least == most else f"{least} ≤ {self.input} ≤ {most}"
            return f"{self.input} ≥ {least}" if most is None else f"{self.input} ≤ {most}"
        if self.low is not None and self.high is not None:
            return f"{self.low} < {self.input} < {self.high}"
        return f"{self.input} > {self.low}" if self.high is None else f"{self.input} < {self.high}"


@dataclass(frozen=True)
class Region(Range):
    """A range, which those of other inputs may narrow. `failed` of the `runs` in all of them failed.

    Elsewhere leaves out the regions that were named before.
    """

    narrowed_by: list[Range]
    failed: int
    runs: int
    failed_elsewhere: int
    runs_elsewhere: int

    def __str__(self) -> str:
        where = " and ".join(map(Range.__str__, [self, *self.narrowed_by]))
        return (
            f"{where}: {self.failed:,} of {self.runs:,} runs failed, against "
            f"{self.failed_elsewhere:,} of {self.runs_elsewhere:,} elsewhere"
        )


def failure_regions(x: Array, failed: Array, inputs: InputSpace | Sequence[str]) -> list[Region]:
    """The most telling region first. Each further one is sought among the runs outside those before it."""
    space = InputSpace.of(inputs)
    finders = [_best_label if is_category else _best_range for is_category in space.categorical]
    regions: list[Region] = []
    left = np.ones(len(x), bool)
    while len(regions) < MAX_REGIONS:
        ranges: list[Range] = []
        inside, columns = np.ones(len(x), bool), np.flatnonzero(~space.fixed).tolist()
        # A range is narrowed by one of another input, for failures that lie in a corner.
        while columns and len(ranges) < MAX_RANGES and 0 < failed[among := left & inside].sum() < among.sum():
            chance, low, high, column = min((*finders[c](x[among, c], failed[among]), c) for c in columns)
            if chance + math.log(len(columns)) > math.log(FALSE_ALARM):
                break
            ranges.append(_range(space, column, low, high))
            inside &= (x[:, column] > low) & (x[:, column] < high)
            columns.remove(column)
        if not ranges:
            break
        left &= ~inside
        counts = (int(mask.sum()) for mask in (failed[inside], inside, failed[left], left))
        first, *others = ranges
        regions.append(
            Region(first.input, first.low, first.high, others, *counts, label=first.label, whole=first.whole)
        )
    return regions


def _range(space: InputSpace, column: int, low: float, high: float) -> Range:
    limits = (limit if math.isfinite(limit) else None for limit in (low, high))
    if labels := space.labels[column]:
        return Range(space.names[column], *limits, label=labels[math.ceil(low)])
    whole = column in space.discrete and isinstance(space.discrete[column].decode(np.zeros(1)).item(), int)
    return Range(space.names[column], *limits, whole=whole)


def _best_label(positions: Array, failed: Array) -> tuple[float, float, float]:
    """As `_best_range`, among the ranges that hold one category, since categories have no order."""
    levels, level = np.unique(positions, return_inverse=True)
    chances = _log_chance(np.bincount(level), np.bincount(level, failed), len(failed), failed.sum())
    best = np.argmin(chances)
    return chances[best] + math.log(len(levels)), float(levels[best]) - 0.5, float(levels[best]) + 0.5


def _best_range(values: Array, failed: Array) -> tuple[float, float, float]:
    """The range that chance explains least, with the logarithm of a bound on that chance among all that were tried."""
    order = np.argsort(values)
    values, before = values[order], np.concatenate([[0], np.cumsum(failed[order])])
    runs, failures = len(values), before[-1]
    cuts = np.flatnonzero(np.diff(values) > 0) + 1
    if not len(cuts):
        return 0.0, -math.inf, math.inf

    def best(first: Array, last: Array, tries: float) -> tuple[float, int, int]:
        first, last = np.broadcast_arrays(first, last)
        chances = _log_chance(last - first, before[last] - before[first], runs, failures)
        index = np.argmin(chances)
        return chances[index] + math.log(tries), first[index], last[index]

    # Neighbouring cuts are nearly the same test, so they count as fewer tries than they are.
    tries = min(2 * len(cuts), 8 * math.log(runs))
    found = [best(np.array(0), cuts, 2 * tries), best(cuts, np.array(runs), 2 * tries)]
    if len(cuts) > 1:
        edges = np.unique(cuts[np.linspace(0, len(cuts) - 1, BAND_EDGES).astype(int)])
        lower, upper = np.triu_indices(len(edges), 1)
        band_tries = 2 * tries**2 * math.log(runs)
        _, first, last = best(edges[lower], edges[upper], 1)
        _, first, last = best(cuts[cuts < last], np.array(last), 1)
        found.append(best(np.array(first), cuts[cuts > first], band_tries))
    chance, first, last = min(found)
    low = _plainest(values[first - 1], values[first]) if first else -math.inf
    return chance, low, _plainest(values[last - 1], values[last]) if last < runs else math.inf


def _log_chance(size: Array, count: Array, runs: int, failures: int) -> Array:
    """Of `count` failures in `size` runs, by Fisher's exact test, with the tail bounded by a geometric series."""
    ratio = (failures - count) * (size - count) / ((count + 1) * (runs - failures - size + count + 1))
    term = _log_choose(failures, count) + _log_choose(runs - failures, size - count) - _log_choose(runs, size)
    return np.where(count * runs > failures * size, term - np.log1p(-np.minimum(ratio, 1 - 1e-9)), 0)


def _log_choose(n: Array | int, k: Array) -> Array:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


def _plainest(below: float, above: float) -> float:
    """The number with the fewest digits between two."""
    middle = float(below + above) / 2
    roundings = [0.0, *(float(f"{middle:.{digits}g}") for digits in range(1, 17))]
    return next((number for number in roundings if below < number < above), middle)
