"""What the rows of a campaign lack, and why: failed runs, undefined outputs, and values that did not fit."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from distridge.data.journal import Record
from distridge.data.ledger import Ledger
from distridge.numerics.arrays import Array

SHOWN_REASONS = 5
SHOWN_NAMES = 5


@dataclass(frozen=True)
class Failure:
    """The last attempt at a row. `log` is the end of what it printed, and its traceback.

    `values` has what it returned that is not in the arrays, by output.
    """

    row: int
    reason: str
    log: str
    seconds: float
    values: dict[str, Array] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Shortfalls:
    """Records with a reason, of which a row may have several."""

    records: list[Record]

    @classmethod
    def of_failed(cls, ledger: Ledger) -> Self:
        return cls(_of_rows([*ledger.misfits, *ledger.unfinished("failure")], ledger.failed()))

    @classmethod
    def of_incomplete(cls, ledger: Ledger, seconds: Array) -> Self:
        rows, lacks = ledger.gaps()
        for misfit in ledger.misfits:
            # Those have a reason of their own.
            lacks[np.ix_(np.isin(rows, misfit.rows), np.isin(ledger.outputs, misfit.outputs))] = False
        patterns, which = np.unique(lacks, axis=0, return_inverse=True)
        groups = np.split(rows[np.argsort(which.ravel(), kind="stable")], np.cumsum(np.bincount(which.ravel()))[:-1])
        undefined = [
            Record("failure", some, seconds[some], reason=f"No value of {_listed(np.array(ledger.outputs)[pattern])}")
            for pattern, some in zip(patterns, groups, strict=False)
            if pattern.any()
        ]
        return cls(_of_rows([*ledger.misfits, *undefined, *ledger.unfinished("failure")], ledger.incomplete()))

    def by_row(self) -> list[Failure]:
        found: dict[int, Failure] = {}
        for record in self.records:
            for place, row in enumerate(record.rows.tolist()):
                earlier = found.get(row, Failure(row, "", "", float(record.seconds[place])))
                values = {name: record.values[place, o.columns].reshape(o.shape) for name, o in record.layout.items()}
                reason = f"{earlier.reason}\n{record.reason}".lstrip()
                found[row] = Failure(row, reason, earlier.log + record.log, earlier.seconds, earlier.values | values)
        return [found[row] for row in sorted(found)]

    def lines(self, title: str) -> Iterator[str]:
        """The commonest reasons."""
        counts: Counter[str] = Counter()
        example: dict[str, int] = {}
        for record in sorted(self.records, key=lambda record: record.rows[0]):
            reason = record.reason.partition("\n")[0]
            counts[reason] += len(record.rows)
            example.setdefault(reason, record.rows[0])
        if counts:
            yield title
        shown = counts.most_common(SHOWN_REASONS)
        yield from (f"  {count:,} × {reason} (first in row {example[reason]})" for reason, count in shown)
        if others := counts.total() - sum(count for _, count in shown):
            yield f"  {others:,} for other reasons"


def _of_rows(records: Iterable[Record], wanted: Array) -> list[Record]:
    return [record[wanted[record.rows]] for record in records if wanted[record.rows].any()]


def _listed(names: Array) -> str:
    return ", ".join(names[:SHOWN_NAMES]) + f" and {len(names) - SHOWN_NAMES:,} more" * (len(names) > SHOWN_NAMES)
