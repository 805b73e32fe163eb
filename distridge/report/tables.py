"""The page's tables, and the numbers in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from distridge.analysis.surrogate import quantity
from distridge.results.findings import number

# Of more rows than `OPEN`, the leading ones are shown, and the others are folded away.
OPEN, LEADING, LISTED = 30, 15, 1000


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
class Listing:
    """A table's leading rows, and the others if there are many. One without rows is false."""

    leading: Table
    others: Table | None

    @classmethod
    def of(
        cls, head: Sequence[str], rows: Sequence[Sequence[str]], caption: str = "", words: int = 1, total: int = 0
    ) -> Self:
        """`rows` may be only the first `LISTED` of a `total`."""
        if (total := total or len(rows)) <= OPEN:
            return cls(Table(head, rows, caption, words), None)
        left_out = f"{total - LISTED:,} more are left out." * (total > LISTED)
        caption = f"The first {LEADING} of {total:,}. {caption}"
        return cls(Table(head, rows[:LEADING], caption, words), Table(head, rows[LEADING:LISTED], left_out, words))

    def __bool__(self) -> bool:
        return bool(self.leading.rows)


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
