"""The page's tables, and the numbers in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from distridge.analysis.surrogate import quantity
from distridge.results.findings import number


@dataclass(frozen=True)
class Table:
    """Cells of plain text. The first `words` columns hold words, and the others numbers.

    `bars` has, for each row, a share to draw under its first cell.
    """

    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    words: int = 1
    bars: Sequence[float] = ()


@dataclass(frozen=True)
class Amounts:
    """Writes values with their `unit`, and with the digits that `number` gives for this `spread`."""

    unit: str | None
    spread: float = math.inf

    def __call__(self, value: float) -> str:
        return quantity(number(value, self.spread), self.unit)

    def between(self, low: float, high: float) -> str:
        if math.isinf(low):
            return "any" if math.isinf(high) else f"up to {self(high)}"
        if math.isinf(high):
            return f"{self(low)} or more"
        return quantity(from_to(number(low, self.spread), number(high, self.spread)), self.unit)


def from_to(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"
