"""Values such as −9999 that stand for failed runs, where they are too many to pass for outliers."""

from dataclasses import replace
from functools import partial

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.markers import Marker, may_hold_marker, suspected_marker
from distridge.reductions.rows import Mapped, Reduce, Rows
from distridge.reductions.survey import Pilot
from distridge.training.sampling import shuffled_ranks

# A marker lies this many times as far from the other values as the NEAREST of those lie apart.
APART, NEAREST = 10, 10


def output_marker(rows: Rows) -> Marker | None:
    if not may_hold_marker(rows.f):
        return None
    return suspected_marker(rows.f[np.unique(shuffled_ranks(rows.x, 0), return_index=True)[1], None])


def is_failure_marker(marker: Marker, rows: Rows) -> bool:
    """Whether it is a customary one, unless the other values lead up to it as they would to a bound."""
    (value,) = marker.values
    if not marker.is_customary or rows.f.min() < value < rows.f.max():
        return False
    distances = np.unique(np.abs(np.unique(rows.f) - value))[1:]
    return len(distances) < 2 or bool(distances[0] > APART * np.diff(distances[:NEAREST]).mean())


def marked_rows(source: Reduce, marker: Marker) -> Array:
    """Their numbers, at one pass."""
    pieces = source(Mapped(Pilot(1, 0, False), partial(_with_value, marker.values[0])))
    return np.sort(Rows.join(pieces).numbers)


def _with_value(value: float, rows: Rows) -> Rows:
    return replace(rows, x=np.empty((len(rows), 0)))[rows.f == value]
