"""What every kind of table offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distridge.data.streams import Block, take
from distridge.numerics.arrays import Array
from distridge.tables.cells import MISSING


class Grid(NamedTuple):
    """The axes along which an array's columns lie. `is_field` says that they look like one output, and not several."""

    coords: dict[str, Array]
    units: dict[str, str]
    is_field: bool


class Table(ABC):
    """A file's columns. `names` has "" for a column with no name, and `groups` names several columns at once.

    `units` are those that the file gives, by column. `missing` holds the words, in lower case, that mean no value.
    """

    def __init__(self, path: Path, names: Sequence[str], groups: dict[str, range] | None = None) -> None:
        self.path, self.names, self.groups = path, list(names), groups or {}
        self.units: dict[int, str] = {}
        self.missing = MISSING
        # Columns that a program adds to count its runs, and those that hold no value for each run.
        self.bookkeeping: set[int] = set()
        self.aside: set[int] = set()

    @property
    def has_header(self) -> bool:
        return any(self.names)

    @property
    def is_bare(self) -> bool:
        """Whether it holds nothing that could name its columns, so that names may be given to them in order."""
        return not self.has_header

    def label(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]!r})" if self.names[column] else "")

    def describe(self) -> str:
        """What there is to choose from, for error messages."""
        if self.has_header:
            return f"Its columns are {listing(self.names)}."
        return f"It has {len(self.names)} columns and no header: choose them by position, as in '1-3' or 'drag=4'."

    def grid(self, name: str) -> Grid | None:
        """For the name of an array in a file of arrays."""
        return None

    def holds_text(self, column: int) -> bool:
        """Whether it may hold words, or True and False."""
        return False

    @abstractmethod
    def blocks(self, numbers: Sequence[int], texts: Sequence[int] = ()) -> Iterator[Block]:
        """The rows in order. Neither list may repeat a column, or share one with the other.

        A block has "numbers" (N, len(numbers)) with NaN for empty cells, "texts" (N, len(texts)) of str,
        and "blank" (N,), which marks the lines that hold nothing at all.
        """


def listing(names: Sequence[str], most: int = 60) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def text_matrix(columns: Sequence[Array], rows: int) -> Array:
    return np.array(columns, dtype=object).reshape(len(columns), rows).T


def without_blanks(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if not block["blank"].all():
            yield take(block, ~block["blank"]) if block["blank"].any() else block
