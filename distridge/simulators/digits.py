"""The digits that a simulator's inputs are printed with, and those that its results turn out to have."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Self

import numpy as np

from distridge.numerics.arrays import Array

# A grid with more points than this between the values cannot be told from chance in double precision.
MAX_GRID_POINTS = 10**7
MIN_GRID_VALUES = 5


@dataclass(frozen=True)
class Digits:
    """At most `decimals` after the point, and at most `significant` in all."""

    decimals: float = math.inf
    significant: float = math.inf

    @classmethod
    def of_formats(cls, formats: Iterable[str]) -> Self:
        """What survives every one of these format specifications."""
        decimals = significant = math.inf
        for spec in formats:
            match = re.search(r"(?:\.(\d+)[,_]?)?([efgn%]?)$", spec.lower())
            assert match
            precision, kind = int(match[1] or 6), match[2]
            if kind in ("f", "%"):
                decimals = min(decimals, precision + 2 * (kind == "%"))
            elif kind or match[1]:
                significant = min(significant, max(1, precision + (kind == "e")))
        return cls(decimals, significant)

    @classmethod
    def of_values(cls, values: Array) -> Self:
        """The fewest that hold all these values, of which one at least is not 0."""
        numbers = [Decimal(repr(value)).normalize().as_tuple() for value in values.tolist() if value]
        return cls(max(-int(number.exponent) for number in numbers), max(len(number.digits) for number in numbers))

    def quantum(self, values: Array) -> Array:
        """The distance between neighbouring numbers, at each value."""
        return 10.0 ** -self._places(values)

    def rounded(self, values: Array) -> Array:
        # Python's round agrees with its format, and NumPy's does not.
        pairs = zip(values.tolist(), self._places(values).tolist(), strict=True)
        return np.array([round(value, int(places)) if math.isfinite(places) else value for value, places in pairs])

    def _places(self, values: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.minimum(self.decimals, self.significant - 1 - np.floor(np.log10(np.abs(values))))


def resolution(values: Array) -> float:
    """The rounding step of an output's values, as a share of their deviation. A constant has nothing to lose."""
    largest = np.abs(values).max(keepdims=True)
    spread = values.std() if len(values) > 1 else largest[0]
    if not spread or (len(values) > 1 and not np.ptp(values)):
        return 0.0
    quantum = max(Digits.of_values(values).quantum(largest)[0], np.spacing(largest[0]), _grid(np.unique(values)))
    with np.errstate(over="ignore"):
        if (values.astype(np.float32) == values).all():
            quantum = max(quantum, float(np.spacing(np.float32(largest[0]))))
    return float(quantum / spread)


def _grid(ascending: Array) -> float:
    """The spacing of a grid that holds the values, or 0. Scaling a rounded result hides its digits, but not this."""
    if len(ascending) < MIN_GRID_VALUES:
        return 0.0
    shares = (ascending - ascending[0]) / np.ptp(ascending)
    points = math.lcm(*(Fraction(share).limit_denominator(MAX_GRID_POINTS).denominator for share in shares.tolist()))
    return float(np.ptp(ascending) / points) if points <= MAX_GRID_POINTS else 0.0
