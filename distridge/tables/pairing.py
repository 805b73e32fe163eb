"""Reading several files side by side, so that no row is ever paired with another run's."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product, zip_longest
from typing import Any

import numpy as np

from distridge.data.blocks import BLOCK_BYTES
from distridge.data.streams import Block, regroup
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.names import folded
from distridge.tables.cells import is_counter, label_key
from distridge.tables.columns import INDEX, Chooser
from distridge.tables.files import read_rows
from distridge.tables.table import Table, without_blanks

# So many cells show whether a column labels the runs.
FIRST_LABELS = 1000
# Each column that is tried costs a read, and a word for a failed run may stand in thousands.
MAX_LABEL_COLUMNS = 8


@dataclass(frozen=True)
class _Census:
    """How many rows a file has, blank ones included, and which are blank."""

    rows: int
    blanks: Array

    @classmethod
    def of(cls, table: Table, column: int) -> "_Census":
        rows, blanks = 0, [np.empty(0, int)]
        for block in read_rows(table, [], [column]):
            blanks.append(rows + np.flatnonzero(block["blank"]))
            rows += len(block["blank"])
        return cls(rows, np.concatenate(blanks))

    @property
    def filled(self) -> int:
        return self.rows - len(self.blanks)

    @property
    def gaps(self) -> Array:
        """The blank rows that have a filled one below."""
        return self.blanks[self.blanks - np.arange(len(self.blanks)) < self.filled]


class Pairing:
    """How the rows of `other` go with the runs of `first`: by a column of labels if they share one, or else in order.

    `labels` has that column's place in each. `unmatched` counts the rows of `other` whose run `first` lacks.
    """

    def __init__(self, first: Table, other: Table, label: str | None) -> None:
        self.first, self.other, self.is_asked = first, other, label is not None
        self.labels = _shared_labels(first, other) if label is None else (_named(first, label), _named(other, label))
        self.unmatched = 0

    def rows(self, first_column: int, columns: Sequence[int]) -> Iterator[Block]:
        """The numbers in the `columns` of `other`, with one row for each run. `first_column` is any that is read."""
        blocks = read_rows(self.other, columns)
        if self.labels is None:
            runs, census = _Census.of(self.first, first_column), _Census.of(self.other, columns[0])
            keeps_blanks = _blanks_are_runs(self.first, runs, self.other, census)
            _refuse_reordered(self.first, self.other)
            return blocks if keeps_blanks else without_blanks(blocks)
        if self._agree(_keys(self.other, self.labels[1])):
            return without_blanks(blocks)
        if self._agree(_keys(self.other, self.labels[1], with_blanks=True)):
            return blocks
        return _gathered(without_blanks(blocks), self._join(), len(columns))

    def _agree(self, theirs: Iterable[Any]) -> bool:
        assert self.labels
        pairs = zip_longest(_keys(self.first, self.labels[0]), theirs, fillvalue=...)
        return all(ours == their or (their is None and ours is not ...) for ours, their in pairs)

    def _join(self) -> Array:
        """For each run, its row in `other`, or −1."""
        assert self.labels
        ours, theirs = self._index(self.first, self.labels[0]), self._index(self.other, self.labels[1])
        lacking, extra = [key for key in ours if key not in theirs], [key for key in theirs if key not in ours]
        where = f"{self.first.label(self.labels[0])} of {self.first.path}"
        if lacking and extra and (not self.is_asked or len(lacking) == len(ours)):
            raise DistridgeError(
                f"{where} has {str(lacking[0])!r}, which {self.other.path} lacks, and lacks its {str(extra[0])!r}. "
                "Spell the labels alike. If both files really lack runs, name the column with label= (--label)."
            )
        shorter = min(ours, theirs, key=len)
        is_index = INDEX.fullmatch(name := self.first.names[self.labels[0]]) or folded(name) == "index"
        start = 1 if 1 in shorter and 0 not in shorter else 0
        is_count = list(shorter) == list(range(start, start + len(shorter)))
        if is_index and is_count and len(ours) != len(theirs) and not self.is_asked:
            raise DistridgeError(
                f"{self.first.path} has {len(ours):,} rows and {self.other.path} has {len(theirs):,}, and the index of "
                "the shorter has no gap, so it may have been numbered anew. If only the last runs are missing, "
                "confirm that the index labels them with label='1' (--label 1)."
            )
        self.unmatched = len(extra)
        return np.array([theirs.get(key, -1) for key in ours], dtype=int)

    def _index(self, table: Table, column: int) -> dict[Any, int]:
        rows: dict[Any, int] = {}
        for row, key in enumerate(_keys(table, column)):
            if key == "" or rows.setdefault(key, row) != row:
                raise DistridgeError(
                    f"{self.first.path} and {self.other.path} differ in {table.label(column)}, and cannot be joined by "
                    f"it, as run {row + 1} of {table.path} has {f'{str(key)!r} again' if key != '' else 'none'}. Give "
                    "each run a label of its own, or rename one of these columns if they label no runs."
                )
        return rows


def side_by_side(streams: Sequence[Iterable[Block]], width: int) -> Iterator[list[Array]]:
    """The numbers of the same runs from each stream."""
    if len(streams) > 1:
        streams = [regroup(stream, max(1, BLOCK_BYTES // (8 * width))) for stream in streams]
    return ([part["numbers"] for part in parts] for parts in zip(*streams, strict=True))


def _shared_labels(first: Table, other: Table) -> tuple[int, int] | None:
    """A column that both have: their first, or else one that tells the runs apart by text or under a counter's name."""
    named = first.has_header and other.has_header and not (first.groups or other.groups)
    start_alike = (
        named and min(len(first.names), len(other.names)) > 1 and folded(first.names[0]) == folded(other.names[0])
    )
    # A row index in front of a column of labels counts rows, and not runs.
    if start_alike and not INDEX.fullmatch(first.names[0]):
        return 0, 0
    theirs = {folded(name): place for place, name in enumerate(other.names) if name}
    for place, name in enumerate(map(folded, first.names)):
        if name in theirs and (is_counter(name) or first.holds_text(place)):
            keys = list(islice(_keys(first, place), FIRST_LABELS))
            if len(set(keys)) == len(keys) and not set(keys).isdisjoint(_keys(other, theirs[name])):
                return place, theirs[name]
    return (0, 0) if start_alike else None


def _refuse_reordered(first: Table, other: Table) -> None:
    """The same labels in another order, under another name, may mean that the rows are in another order too."""
    for ours, theirs in product(_telling_columns(first), _telling_columns(other)):
        total, is_reordered = 0, False
        for our, their in zip_longest(_keys(first, ours), _keys(other, theirs)):
            # A sum of hashes is the same in any order, and needs no memory. A bare number would be its own hash.
            total += hash((our,)) - hash((their,))
            is_reordered |= our != their
        if is_reordered and not total:
            raise DistridgeError(
                f"{first.label(ours)} of {first.path} and {other.label(theirs)} of {other.path} have the same labels "
                "in different orders. Give both the name 'run' to join the files by them, or delete one to pair the "
                "rows in order."
            )


def _telling_columns(table: Table) -> list[int]:
    """Those that tell the runs apart, by text or by whole numbers under a counter's name or an index's."""

    def may_label(place: int) -> bool:
        name = table.names[place]
        is_index = bool(INDEX.fullmatch(name)) if name else place == 0
        return is_index or is_counter(name) or table.holds_text(place)

    def tells_apart(place: int) -> bool:
        keys = list(islice(_keys(table, place), FIRST_LABELS))
        return len(set(keys)) == len(keys) and all(isinstance(k, str) or k == k.to_integral_value() for k in keys)

    return list(filter(tells_apart, islice(filter(may_label, range(len(table.names))), MAX_LABEL_COLUMNS)))


def _named(table: Table, label: str) -> int:
    found = Chooser(table).choose("label", label, bare_names=False)
    if len(found) > 1:
        raise DistridgeError(f"label must be one column of {table.path}, but {label!r} fits {len(found)}.")
    return found[0].place


def _keys(table: Table, column: int, with_blanks: bool = False) -> Iterator[Any]:
    """Each row's label, and None for a blank row."""
    is_count = is_counter(table.names[column])
    for block in read_rows(table, [], [column]):
        for cell, is_blank in zip(block["texts"][:, 0], block["blank"], strict=True):
            if with_blanks or not is_blank:
                yield None if is_blank else label_key(cell, is_count)


def _gathered(blocks: Iterable[Block], order: Array, width: int) -> Iterator[Block]:
    """The rows in `order`, through a scratch file. The last row in it, which −1 picks, is that of a failed run."""
    with tempfile.TemporaryFile(prefix="distridge-") as file:
        for block in blocks:
            file.write(block["numbers"].tobytes())
        file.write(np.full(width, np.nan).tobytes())
        file.flush()
        height = max(1, BLOCK_BYTES // (8 * width))
        for start in range(0, len(order), height):
            yield {"numbers": np.array(np.memmap(file, float, "r").reshape(-1, width)[order[start : start + height]])}


def _blanks_are_runs(inputs: Table, runs: _Census, table: Table, census: _Census) -> bool:
    """A blank row is either spacing or a failed run. The counts must leave one reading only."""
    if census.filled == runs.filled:
        if not (len(runs.gaps) and len(census.gaps)) or np.array_equal(runs.gaps, census.gaps):
            return False
    elif census.rows == runs.filled and not len(runs.gaps):
        return True
    if len(census.blanks) or len(runs.gaps):
        raise DistridgeError(
            f"The rows of {inputs.path} ({runs.filled:,} filled, {len(runs.blanks):,} empty) and {table.path} "
            f"({census.filled:,} filled, {len(census.blanks):,} empty) cannot be paired safely: an empty row may be "
            "spacing or a failed run. Write NaN for each failed run, and delete the other empty rows."
        )
    raise DistridgeError(
        f"{inputs.path} has {runs.filled:,} rows and {table.path} has {census.filled:,}. "
        "Each needs one row for each run, in the same order, with NaN for a failed run. "
        "Or give both a column of labels, under one name, to join them by."
    )
