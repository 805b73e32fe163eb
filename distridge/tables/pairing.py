"""Reading several files side by side, so that no row is ever paired with another run's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from distridge.data.blocks import BLOCK_BYTES
from distridge.data.streams import Block, regroup
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.names import folded
from distridge.tables.files import read_rows
from distridge.tables.table import Table, without_blanks


@dataclass(frozen=True)
class _Census:
    """How many rows a file has, blank ones included, and which are blank."""

    rows: int
    blanks: Array

    @property
    def filled(self) -> int:
        return self.rows - len(self.blanks)

    @property
    def gaps(self) -> Array:
        """The blank rows that have a filled one below."""
        return self.blanks[self.blanks - np.arange(len(self.blanks)) < self.filled]


def share_labels(first: Table, other: Table) -> bool:
    """Whether both start with the same column, which then labels the runs."""
    named = first.has_header and other.has_header and not (first.groups or other.groups)
    return named and min(len(first.names), len(other.names)) > 1 and folded(first.names[0]) == folded(other.names[0])


def side_by_side(tables: Sequence[Table], columns: Sequence[Sequence[int]]) -> Iterator[list[Array]]:
    """The same runs from each table, as numbers. The first table holds the inputs, and its blank rows are no runs."""
    if len(tables) == 1:
        yield from ([block["numbers"]] for block in without_blanks(read_rows(tables[0], columns[0])))
        return
    censuses = [_census(table, chosen) for table, chosen in zip(tables, columns, strict=True)]
    keeps = [_blanks_are_runs(tables[0], censuses[0], *other) for other in zip(tables, censuses, strict=True)]
    labelled = [share_labels(tables[0], table) for table in tables]
    height = max(1, BLOCK_BYTES // (8 * sum(map(len, columns))))
    streams = []
    for table, chosen, keep, labels in zip(tables, columns, keeps, labelled, strict=True):
        blocks = read_rows(table, chosen, [0] if labels and any(labelled[1:]) and 0 not in chosen else [])
        streams.append(regroup(blocks if keep else without_blanks(blocks), height))
    for number, parts in enumerate(zip(*streams, strict=True)):
        for other in range(1, len(tables)):
            if labelled[other]:
                ours, theirs = _labels(parts[0], columns[0]), _labels(parts[other], columns[other])
                _check_labels(tables[0], tables[other], ours, theirs, parts[other]["blank"], number * height)
        yield [part["numbers"] for part in parts]


def _census(table: Table, columns: Sequence[int]) -> _Census:
    rows, blanks = 0, [np.empty(0, int)]
    for block in read_rows(table, columns):
        blanks.append(rows + np.flatnonzero(block["blank"]))
        rows += len(block["blank"])
    return _Census(rows, np.concatenate(blanks))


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
        "Each needs one row for each run, in the same order, with NaN for a failed run."
    )


def _labels(block: Block, columns: Sequence[int]) -> Array:
    return block["numbers"][:, columns.index(0)].astype(str).astype(object) if 0 in columns else block["texts"][:, 0]


def _check_labels(first: Table, other: Table, ours: Array, theirs: Array, blank: Array, done: int) -> None:
    for row in np.flatnonzero((ours != theirs) & ~blank):
        try:
            same = float(ours[row]) == float(theirs[row])
        except ValueError:
            same = False
        if not same:
            raise DistridgeError(
                f"Run {done + row + 1} has {ours[row]!r} in {first.label(0)} of {first.path}, but {theirs[row]!r} in "
                f"{other.path}. Sort both files the same way, or rename one of these columns if they label no runs."
            )
