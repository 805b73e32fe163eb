"""Finding the number that a driver wrote in place of a failed run's results."""

import re
from dataclasses import dataclass

import numpy as np

from distridge.numerics.arrays import Array

MIN_REPEATS = 3
# With fewer other values than this, none stands out.
MIN_OTHERS = 3


@dataclass(frozen=True)
class Marker:
    """`count` runs hold `values` in the `columns` of their outputs."""

    columns: tuple[int, ...]
    values: tuple[float, ...]
    count: int

    @property
    def is_customary(self) -> bool:
        """Whether it is such as −1 or −9999, which drivers write for a failure. Others, such as 0, may be results."""
        return all(value == -1 or _is_sentinel(value) for value in self.values)


def suspected_marker(f: Array) -> Marker | None:
    """What looks like a failure marker in the outputs (N, k) of runs that have different inputs.

    Outputs that are constant, take a few levels or level off at a bound repeat their values too, and are not suspected.
    """
    f = f[np.isfinite(f).any(axis=1)]
    return _repeated_row(f) or next(filter(None, (_lone_extreme(f, column) for column in range(f.shape[1]))), None)


def may_hold_marker(values: Array) -> bool:
    """Whether the finite `values` of one output repeat in a way that is worth a look by `suspected_marker`."""
    ordered = np.sort(values)
    if not (ordered[1:] == ordered[:-1]).any():
        return False
    ends, often = ordered[[0, -1]].tolist(), set(ordered[2:][ordered[2:] == ordered[:-2]].tolist())
    return not often.isdisjoint([-1, *ends]) or any(map(_is_sentinel, [*ends, *often]))


def sentinels(values: Array) -> Array:
    """Which values, of however few, are exactly such as −9999 or 1e30, and ten times as large as all the others."""
    sizes = np.abs(np.nan_to_num(values))
    marked = sizes > 1e150
    marked |= np.isin(
        sizes, [size for size in set(sizes[sizes >= 999]) if size == float(f"{size:g}") and _is_sentinel(size)]
    )
    others = sizes[~marked & ~np.isnan(values)]
    return marked & (sizes > (10 * others.max() if len(others) else 1e150))


def _repeated_row(f: Array) -> Marker | None:
    rows, counts = np.unique(np.where(np.isfinite(f), f, np.inf), axis=0, return_counts=True)
    if len(rows) <= MIN_OTHERS or not _is_spike(counts, top := int(counts.argmax())):
        return None
    row, others, count = rows[top], np.delete(rows, top, axis=0), int(counts[top])
    columns = np.flatnonzero(np.isfinite(row))
    varying = [column for column in columns if (others[:, column] != row[column]).any()]
    together = len(varying) > 1 and (len(set(row[varying])) == 1 or count >= 10)
    if together or any(row[c] == -1 or _is_sentinel(row[c]) or _is_apart(row[c], others[:, c]) for c in varying):
        return Marker(tuple(columns.tolist()), tuple(row[columns].tolist()), count)
    return None


def _lone_extreme(f: Array, column: int) -> Marker | None:
    """A customary marker, such as −9999, at one end of a single output."""
    values, counts = np.unique(f[np.isfinite(f[:, column]), column], return_counts=True)
    for end in (0, len(values) - 1) if len(values) > MIN_OTHERS else ():
        value, others = float(values[end]), np.delete(values, end)
        # The only negative value, and not the first of the levels −1, 0, 1, …
        is_minus_one = value == -1 and others[0] >= 0 and others[0] + 1 > 3 * np.median(np.diff(others))
        is_sentinel = _is_sentinel(value) and _is_apart(value, others)
        if (is_minus_one and counts[end] >= MIN_REPEATS) or (is_sentinel and (counts[end] > 1 or len(others) >= 10)):
            return Marker((column,), (value,), int(counts[end]))
    return None


def _is_spike(counts: Array, place: int) -> bool:
    """Whether one value recurs where the others hardly do."""
    others = np.delete(counts, place)
    return bool(counts[place] >= MIN_REPEATS * others.max() and 2 * len(others) > others.sum())


def _is_sentinel(value: float) -> bool:
    """Nines, or a power of ten or the largest float that stands for infinity."""
    return abs(value) >= 1e38 or re.fullmatch(r"9{2,}(\.9+)?|9\.9+e\+\d+|1e\+\d+", f"{abs(value):g}") is not None


def _is_apart(value: float, others: Array) -> bool:
    """Whether it lies beyond all the others, by far more than the nearest of them lie from each other."""
    others = np.unique(others[np.isfinite(others)])
    if len(others) < MIN_OTHERS or others[0] <= value <= others[-1]:
        return False
    nearest = (others if value < others[0] else others[::-1])[:6]
    return bool(abs(value - nearest[0]) / 20 > abs(nearest[-1] - nearest[0]) / (len(nearest) - 1))
