"""`status`: counts, run times and failures of a campaign."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from distridge.campaign.failure_regions import Region, failure_regions
from distridge.data import replaced
from distridge.data.journal import Record
from distridge.data.ledger import Ledger
from distridge.data.location import Location
from distridge.data.objects import Objects
from distridge.numerics.arrays import Array

SHOWN_REASONS = 5
# Failures are located on a random part of the runs, when these have more input values.
REGION_VALUES = 2**21


@dataclass(frozen=True)
class Failure:
    """The last attempt at a row. `log` is the end of what it printed, and its traceback."""

    row: int
    reason: str
    log: str
    seconds: float


@dataclass(frozen=True, repr=False)
class Status:
    """Where a campaign stands. `seconds` has the min, median, mean, max and total run time of the rows done."""

    store: str
    done: int
    failed: int
    pending: int
    outputs: tuple[str, ...]
    seconds: dict[str, float]
    regions: list[Region]
    notes: list[str]
    _failures: list[Record] = field(compare=False)

    @property
    def total(self) -> int:
        return self.done + self.failed + self.pending

    @cached_property
    def failures(self) -> list[Failure]:
        """One for each failed row, in order."""
        each = (
            Failure(row, record.reason, record.log, seconds)
            for record in self._failures
            for row, seconds in zip(record.rows.tolist(), record.seconds.tolist(), strict=True)
        )
        return sorted(each, key=lambda failure: failure.row)

    def to_dict(self) -> dict[str, Any]:
        plain = ("store", "total", "done", "failed", "pending", "outputs", "seconds", "notes")
        return {name: getattr(self, name) for name in plain} | {
            "regions": [asdict(region) for region in self.regions],
            "failures": [{"row": failure.row, "reason": failure.reason} for failure in self.failures],
        }

    def __repr__(self) -> str:
        lines = [
            f"{self.store}: {self.total:,} run{'s' * (self.total != 1)}, "
            f"{self.done:,} done, {self.failed:,} failed, {self.pending:,} pending"
        ]
        if self.done:
            lines.append(f"Outputs: {', '.join(self.outputs)}")
        if self.seconds:
            lines.append("Run time: " + ", ".join(f"{name} {_duration(s)}" for name, s in self.seconds.items()))
        counts: Counter[str] = Counter()
        example: dict[str, int] = {}
        for record in sorted(self._failures, key=lambda record: record.rows[0]):
            reason = record.reason.partition("\n")[0]
            counts[reason] += len(record.rows)
            example.setdefault(reason, record.rows[0])
        if counts:
            lines.append("Failures:")
            shown = counts.most_common(SHOWN_REASONS)
            lines += [f"  {count:,} × {reason} (first in row {example[reason]})" for reason, count in shown]
            if others := self.failed - sum(count for _, count in shown):
                lines.append(f"  {others:,} for other reasons")
        if self.regions:
            lines += ["Failures cluster where", *(f"  {region}" for region in self.regions)]
            lines.append(
                "A fit leaves those rows out, which biases the active subspace. Fix them or narrow the ranges."
            )
        return "\n".join(lines + self.notes)


def status(path: Any, *, storage_options: Mapping[str, Any] | None = None) -> Status:
    """Counts, run times and failures of the campaign in a store. It only reads, so the campaign may be running."""
    location = Location.of(path, storage_options)
    return status_of(Ledger.read(Objects.of(location.open_group(), location), check_gradients=True))


def status_of(ledger: Ledger) -> Status:
    done, failed = ledger.done(), ledger.failed()
    notes = [
        f"The results of rows {span.start}:{span.stop} are damaged. They count as pending, and evaluate reruns them."
        for span in map(ledger.span, sorted(ledger.damaged))
    ]
    if ledger.state.mixed:
        notes.append("Some results were kept from before the present simulator first ran.")
    if ledger.state.successor:
        notes.append("A rerun has begun, and these are still the results from before it.")
    notes += [replaced.advice(ledger.objects, folder) for folder in replaced.kept(ledger.objects)]
    counts = int(done.sum()), int(failed.sum()), int((~done & ~failed).sum())
    times, regions = _run_times(ledger), _regions(ledger, done, failed)
    return Status(ledger.objects.name, *counts, ledger.outputs, times, regions, notes, ledger.unfinished("failure"))


def _run_times(ledger: Ledger) -> dict[str, float]:
    seconds = np.full(len(ledger), np.nan)
    if "seconds" in ledger.arrays:
        seconds[ledger.stored] = ledger.column("seconds", np.flatnonzero(ledger.stored))
    if ledger.results:
        seconds[ledger.results.rows] = ledger.results.seconds
    seconds = seconds[np.isfinite(seconds)]
    measures = {"min": np.min, "median": np.median, "mean": np.mean, "max": np.max, "total": np.sum}
    return {name: float(measure(seconds)) for name, measure in measures.items() if len(seconds)}  # type: ignore[operator]


def _regions(ledger: Ledger, done: Array, failed: Array) -> list[Region]:
    if not (done.any() and failed.any()):
        return []
    names = ledger.inputs.names
    rows, most = np.flatnonzero(done | failed), max(1000, REGION_VALUES // len(names))
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    return failure_regions(ledger.column("x", rows), failed[rows], names)


def _duration(seconds: float) -> str:
    units = (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3))
    unit, size = next(((unit, size) for unit, size in units if seconds >= size), ("µs", 1e-6))
    return f"{seconds / size:,.{0 if seconds >= 100 * size else 1}f} {unit}"
