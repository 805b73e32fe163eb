"""`status`: counts, run times and failures of a campaign."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from distridge.campaign.failure_regions import Region, failure_regions
from distridge.campaign.shortfalls import Failure, Shortfalls
from distridge.data import replaced
from distridge.data.goal_store import Goal, GoalBook
from distridge.data.ledger import Ledger
from distridge.data.location import Location
from distridge.data.objects import Objects
from distridge.data.reasons import CODES, Reasons
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import OutputSpace

# Failures are located on a random part of the runs, when these have more input values.
REGION_VALUES = 2**21
MISFITS = (
    "An output needs the same shape and coordinates in every run: interpolate it onto one grid, or pad it with NaN. "
    "The values that do not fit are kept, as `values` in the status's `incomplete` and `failures`."
)


@dataclass(frozen=True, repr=False)
class Status:
    """Where a campaign stands. `seconds` has the min, median, mean, max and total run time of the rows done.

    `missing` counts, for each output that some lack, the rows that are done without it. `reasons` has the `words` and
    `scores` with which a goal chose each row, and `goal` the last one that was pursued. Both are None without a goal.

    Example:
        >>> dr.sample("runs.zarr", {"a": dr.Uniform(0, 1), "b": dr.Normal()}, 4)
        >>> found = dr.status("runs.zarr")
        >>> found.done, found.failed, found.pending, found.to_dict()["total"]
        (0, 0, 4, 4)
    """

    store: str
    done: int
    failed: int
    pending: int
    layout: OutputSpace
    missing: dict[str, int]
    seconds: dict[str, float]
    regions: list[Region]
    notes: list[str]
    goal: Goal | None
    reasons: Reasons | None = field(compare=False)
    _failures: Shortfalls = field(compare=False)
    _incomplete: Shortfalls = field(compare=False)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The outputs' names."""
        return self.layout.names

    @property
    def total(self) -> int:
        """The number of rows: `done`, `failed` and `pending` together."""
        return self.done + self.failed + self.pending

    @cached_property
    def failures(self) -> list[Failure]:
        """One for each failed row, in order."""
        return self._failures.by_row()

    @cached_property
    def incomplete(self) -> list[Failure]:
        """One for each row that is done and lacks an output or a derivative, in order."""
        return self._incomplete.by_row()

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        plain = ("store", "total", "done", "failed", "pending", "outputs", "missing", "seconds", "notes")
        return {name: getattr(self, name) for name in plain} | {
            "regions": [asdict(region) for region in self.regions],
            "failures": [{"row": failure.row, "reason": failure.reason} for failure in self.failures],
            "incomplete": [{"row": each.row, "reason": each.reason} for each in self.incomplete],
            "goal": self.goal and self.goal.to_dict(),
            "reasons": self.reasons.to_list() if self.reasons else [],
        }

    def __repr__(self) -> str:
        lines = [
            f"{self.store}: {self.total:,} run{'s' * (self.total != 1)}, "
            f"{self.done:,} done, {self.failed:,} failed, {self.pending:,} pending"
        ]
        if self.done:
            lines.append(f"Outputs: {self.layout}")
        if self.seconds:
            lines.append("Run time: " + ", ".join(f"{name} {_duration(s)}" for name, s in self.seconds.items()))
        if self.reasons and (counts := self.reasons.counts()):
            lines.append("Chosen for: " + ", ".join(f"{word} {count:,}" for word, count in counts.items()))
        if self.goal:
            lines.append(str(self.goal))
        lines += self._incomplete.lines("Done in part:")
        if self._incomplete.records:
            lines.append("What they have is kept. retry_failed=True (--retry-failed) runs them again for the rest.")
        lines += self._failures.lines("Failures:")
        if self.regions:
            lines += ["Failures cluster where", *(f"  {region}" for region in self.regions)]
            lines.append(
                "A fit leaves those rows out, which biases the active subspace. Fix them or narrow the ranges."
            )
        return "\n".join(lines + self.notes)


def status(path: Any, *, storage_options: Mapping[str, Any] | None = None) -> Status:
    """Counts, run times and failures of the campaign in a store. It only reads, so the campaign may be running.

    Args:
        path: the store.
        storage_options: for fsspec. They are never saved or printed.

    Example:
        >>> dr.sample("runs.zarr", {"a": dr.Uniform(0, 1), "b": dr.Normal()}, 4)
        >>> dr.status("runs.zarr").pending
        4
    """
    location = Location.of(path, storage_options)
    return status_of(Ledger.read(Objects.of(location.open_group(), location), check_gradients=True))


def status_of(ledger: Ledger) -> Status:
    done, failed = ledger.done(), ledger.failed()
    notes = [
        f"The results of rows {start}:{stop} are damaged. They count as pending, and evaluate reruns them."
        for start, stop in ledger.damaged_spans()
    ]
    if ledger.misfits:
        notes.append(MISFITS)
    if ledger.state.mixed:
        notes.append("Some results were kept from before the present simulator first ran.")
    if ledger.state.successor:
        notes.append("A rerun has begun, and these are still the results from before it.")
    notes += [replaced.advice(ledger.objects, folder) for folder in replaced.kept(ledger.objects)]
    counts = int(done.sum()), int(failed.sum()), int((~done & ~failed).sum())
    seconds, (lacking, lacks) = _run_times(ledger), ledger.gaps()
    missing = dict(zip(ledger.outputs, lacks[done[lacking]].sum(axis=0).tolist(), strict=True))
    return Status(
        ledger.objects.name,
        *counts,
        ledger.described_layout(),
        {name: count for name, count in missing.items() if count},
        _statistics(seconds[np.isfinite(seconds)]),
        _regions(ledger, done, failed),
        notes,
        GoalBook.read(ledger.objects).present,
        ledger.reasons() if CODES in ledger.arrays else None,
        Shortfalls.of_failed(ledger),
        Shortfalls.of_incomplete(ledger, seconds),
    )


def _run_times(ledger: Ledger) -> Array:
    seconds = np.full(len(ledger), np.nan)
    if "seconds" in ledger.arrays:
        seconds[ledger.stored] = ledger.column("seconds", np.flatnonzero(ledger.stored))
    if ledger.results:
        seconds[ledger.results.rows] = ledger.results.seconds
    return seconds


def _statistics(seconds: Array) -> dict[str, float]:
    measures = {"min": np.min, "median": np.median, "mean": np.mean, "max": np.max, "total": np.sum}
    return {name: float(measure(seconds)) for name, measure in measures.items() if len(seconds)}  # type: ignore[operator]


def _regions(ledger: Ledger, done: Array, failed: Array) -> list[Region]:
    if not (done.any() and failed.any()):
        return []
    space = ledger.inputs
    rows, most = np.flatnonzero(done | failed), max(1000, REGION_VALUES // len(space))
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    return failure_regions(ledger.column("x", rows), failed[rows], space)


def _duration(seconds: float) -> str:
    units = (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3))
    unit, size = next(((unit, size) for unit, size in units if seconds >= size), ("µs", 1e-6))
    return f"{seconds / size:,.{0 if seconds >= 100 * size else 1}f} {unit}"
