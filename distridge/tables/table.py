"""What every kind of table offers, and streams of row blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from distridge.numerics.arrays import Array

# Named arrays that hold the same consecutive rows.
Block = dict[str, Array]


class Table(ABC):
    """A file's columns. `names` has "" for a column with no name, and `groups` names several columns at once."""

    def __init__(self, path: Path, names: Sequence[str], groups: dict[str, range] | None = None) -> None:
        self.path, self.names, self.groups = path, list(names), groups or {}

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


def height_of(block: Block) -> int:
    return len(next(iter(block.values())))


def take(block: Block, rows: slice | Array) -> Block:
    return {name: array[rows] for name, array in block.items()}


def join(blocks: Sequence[Block]) -> Block:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def without_blanks(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if not block["blank"].all():
            yield take(block, ~block["blank"]) if block["blank"].any() else block


def regroup(blocks: Iterable[Block], height: int) -> Iterator[Block]:
    """The same rows in blocks of `height`, but for the last. Each row is copied once."""
    held: list[Block] = []
    room = height
    for block in blocks:
        while height_of(block) >= room:
            yield join([*held, take(block, slice(room))])
            block, held, room = take(block, slice(room, None)), [], height
        held.append(block)
        room -= height_of(block)
    if room < height:
        yield join(held)
