"""One task of a campaign: run some rows, and save each as it ends."""

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from distridge.campaign.session import Caller, Job, Session
from distridge.data.journal import Record, Recorder, read_journal
from distridge.data.merging import any_finite, by_layout, merged, misfits
from distridge.engine.task_map import Lost, abandonment
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import Output, OutputSpace
from distridge.simulators.base import Request
from distridge.simulators.child import Stopped, tail
from distridge.simulators.command import LOGS
from distridge.simulators.differences import Stencil
from distridge.simulators.results import REASON_CHARACTERS, Outcome, axis_lengths

KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows to start within `seconds`, the journal folder of their records, and their saved stencil points.

    Rows that were added since the job began bring their `x`. They may have fewer `retries` than the job's, and ask the
    child process to `linger` for so many seconds.
    """

    folder: str
    rows: Array
    seconds: float
    points: list[Record] = field(default_factory=list)
    losses: int = 0
    x: Array | None = None
    retries: int | None = None
    linger: float = 0.0


@dataclass
class Tally:
    """What a task did. `failure` is its first, and `left` counts the rows at the end that it did not reach.

    Of the rows done, `misdescribed` have another shape than the user said, as `problem` tells.
    A pilot hands back the `points` that it found, and a goal's task its `records` of results and failures.
    `calls` counts each row that the simulator got, in this task or for a saved point that it used.
    """

    done: int = 0
    failed: int = 0
    left: int = 0
    misdescribed: int = 0
    problem: str = ""
    seconds: float = 0.0
    nbytes: int = 0
    failure: Record | None = None
    points: list[Record] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    calls: int = 0

    def add(self, other: "Tally") -> None:
        for name in ("done", "failed", "misdescribed", "seconds", "nbytes", "calls"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.points += other.points
        self.failure = self.failure or other.failure


def run_batch(job: Job, batch: Batch) -> Tally | Lost:
    abandoned = abandonment()
    try:
        with Session.entered(job, batch.linger) as session:

            def stopped() -> bool:
                return session.ending.is_set() or abandoned()

            session.check_store()
            x = session.inputs(batch.rows) if batch.x is None else batch.x
            with session.caller(stopped) as caller:
                return _Task(job, batch, caller, stopped).run(x)
    except Stopped:
        return Lost()


class _Task:
    def __init__(self, job: Job, batch: Batch, caller: Caller, stopped: Callable[[], bool]) -> None:
        self.job, self.batch, self.caller, self.stopped = job, batch, caller, stopped
        self.tally = Tally(left=len(batch.rows))
        self.request = job.request
        self.retries = job.retries if batch.retries is None else batch.retries
        expected = self.request.layout or OutputSpace(self.request.outputs or ())
        self.lengths = {len(self.request.inputs), len(self.request.differentiable), *axis_lengths(expected)}
        self.recorder = Recorder(job.objects, batch.folder)
        # Dask runs a task again when its worker dies, and what the first run saved is in the folder.
        self.earlier = [record for records in read_journal(job.objects, batch.folder).values() for record in records]
        self.points: dict[int, list[Record]] = {}
        for record in (*batch.points, *self.earlier):
            if record.kind == "point":
                self.points.setdefault(record.column, []).append(record)

    def run(self, x: Array) -> Tally:
        rows, start = self.batch.rows, time.monotonic()
        wanted = np.ones(len(rows), bool)
        for record in sorted(self.earlier, key=lambda record: record.kind != "result"):
            if record.kind != "point" and record.column < 0 and (new := wanted & np.isin(rows, record.rows)).any():
                self._count(record[new[np.searchsorted(rows, record.rows)]])
                wanted &= ~new
        size = len(rows) if self.request.vectorized else 1
        try:
            for first in range(0, len(rows), size):
                part = slice(first, first + size)
                if wanted[part].any():
                    if first and time.monotonic() - start > self.batch.seconds:
                        break
                    self._run_rows(*_chosen(wanted[part], rows[part], x[part]))
                self.tally.left -= size
        finally:
            self.recorder.flush()
        return self.tally

    def _run_rows(self, rows: Array, x: Array) -> None:
        stencil = self.job.stencil
        if stencil and self.job.is_pilot:
            self._solve(rows, stencil.nearby(x), self._hand_back, retries=0)
        elif stencil or self.job.is_pilot:
            started = time.time()
            for layout, points in by_layout(self._points_at(rows, x, -1, self._save)).items():
                if centre := merged(points, layout):
                    if stencil:
                        self._differentiate(
                            stencil, replace(centre, time=started), x[np.searchsorted(rows, centre.rows)]
                        )
                    else:
                        self._hand_back(replace(centre, kind="point", at=np.zeros(len(centre.rows))))
        else:
            self._solve(rows, x, self._save, self.retries)

    def _hand_back(self, record: Record) -> None:
        if record.kind != "failure":
            self.tally.points.append(record)
            self.tally.done += len(record.rows)
            self.tally.seconds += float(record.seconds.sum())

    def _points_at(self, rows: Array, x: Array, column: int, fail: Callable[[Record], None]) -> list[Record]:
        """The values at x, which are the rows moved in `column`. Each is saved, and run only if it was not before."""
        at = np.zeros(len(rows)) if column < 0 else x[:, column]
        found, missing = [], np.ones(len(rows), bool)
        for point in self.points.get(column, ()):
            place = np.searchsorted(rows, point.rows).clip(max=len(rows) - 1)
            same = (rows[place] == point.rows) & (at[place] == point.at) & missing[place]
            if same.any() and self.request.outputs in (None, point.outputs):
                found.append(point[same])
                missing[place[same]] = False
                # A copy of a stored result has no time, and was counted as that.
                self.tally.calls += int(same.sum()) * bool(point.time)

        def save(record: Record) -> None:
            if record.kind == "result":
                found.append(replace(record, kind="point", column=column, at=at[np.searchsorted(rows, record.rows)]))
                self._save(found[-1])
            else:
                fail(replace(record, column=column))

        if missing.any():
            self._solve(*_chosen(missing, rows, x), save, self.retries)
        return found

    def _differentiate(self, stencil: Stencil, centre: Record, x: Array) -> None:
        """Saves the rows' values with their gradients. A step that fails costs only its own derivative."""
        rows, layout, seconds = centre.rows, centre.layout, centre.seconds.copy()
        failures: list[Record] = []

        def values_at(column: int, moved: Array) -> Array:
            def fail(record: Record) -> None:
                failures.append(replace(record, reason=f"{record.reason} (at a step in {self.request.inputs[column]})"))

            values, points = np.full(centre.values.shape, np.nan), self._points_at(rows, moved, column, fail)
            for misfit in misfits(points, layout):
                fail(Record("failure", misfit.rows, misfit.seconds, column=column, reason=misfit.reason))
            if point := merged(points, layout):
                place = np.searchsorted(rows, point.rows)
                values[place] = point.values
                seconds[place] += point.seconds
            return values

        grad = stencil.gradient(x, centre.values, values_at)
        grad[:, layout.by_column(np.isin(layout.names, stencil.without)[None])[0]] = np.nan
        has_none = ~any_finite(grad)
        if (unexplained := has_none & ~np.isin(rows, [row for record in failures for row in record.rows])).any():
            reason = "No output has values both at the row and at a step from it"
            failures.append(Record("failure", rows, seconds, reason=reason)[unexplained])
        for failure in failures:
            self.recorder.save(failure)
        self._save(replace(centre, seconds=seconds, grad=self._in_store_units(grad, x)))
        if has_none.any():
            self.tally.done -= int(has_none.sum())
            self.tally.failed += int(has_none.sum())
            self.tally.failure = self.tally.failure or failures[0][:1]

    def _solve(self, rows: Array, x: Array, save: Callable[[Record], None], retries: int) -> None:
        """Pass `save` a result or a failure for every row."""
        if self.stopped():
            raise Stopped
        if np.isnan(x).any():
            # A table may have had an empty cell.
            lacking = np.asarray(np.isnan(x).any(axis=1))
            for row, values in zip(*_chosen(lacking, rows, x), strict=True):
                name = self.request.inputs[int(np.isnan(values).argmax())]
                reason = f"The input {name!r} has no value, so the row cannot be run"
                save(Record("failure", np.array([row]), np.zeros(1), reason=reason))
            if lacking.all():
                return
            rows, x = _chosen(~lacking, rows, x)

        def solve_halves() -> None:
            for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
                self._solve(rows[half], x[half], save, retries)

        if len(rows) > 1 and len(rows) in self.lengths:
            # With these sizes, a result that runs along the wrong axis would have the right shape.
            return solve_halves()
        directory = self.job.workspace and self.job.workspace / f"row-{rows[0]:06d}-{uuid.uuid4().hex[:8]}"
        outcome = self.caller(x, self.request, directory)
        # After a square result, `call` tries one row alone.
        self.tally.calls += len(rows) + (1 < len(rows) in axis_lengths(outcome.layout))
        if outcome.unavailable:
            raise DistridgeError(f"{outcome.reason} The campaign has stopped. Run it again to resume.")
        if outcome.reason and len(rows) > 1:
            # Halving finds the rows that make a vectorised call fail.
            return solve_halves()
        seconds = np.full(len(rows), outcome.seconds / len(rows))
        good, reason = _usable(outcome, len(rows), self.request)
        if good.any():
            layout, grad = outcome.layout, None if outcome.grad is None else self._in_store_units(outcome.grad, x)
            result = Record(
                "result", rows, seconds, layout.names, _finite(outcome.values), grad, details=layout.details
            )
            save(result if good.all() else result[good])
            if directory and not self.job.keeps_successes:
                shutil.rmtree(directory, ignore_errors=True)
        if good.all():
            return
        if retries:
            self._solve(*_chosen(~good, rows, x), save, retries - 1)
        else:
            reason, log = _without_keys(reason), _without_keys(_logs(directory) + outcome.log)
            failure = Record("failure", rows, seconds, reason=reason, log=log)
            if not outcome.reason and any_finite(outcome.values[~good]).any():
                # Only the gradient is wanting, and the values were paid for.
                layout = outcome.layout
                failure = replace(failure, outputs=layout.names, details=layout.details, values=outcome.values)
            save(failure[~good])

    def _in_store_units(self, grad: Array, x: Array) -> Array:
        return _finite(grad if self.job.normalized is None else grad * self.job.normalized.stretch(x)[:, None])

    def _save(self, record: Record) -> None:
        ends_task = record.kind != "point" and record.rows[-1] == self.batch.rows[-1]
        self.recorder.save(record, last=ends_task)
        self.tally.nbytes += sum(array.nbytes for array in record.arrays().values())
        if record.kind != "point":
            self._count(record)

    def _count(self, record: Record) -> None:
        if self.job.hands_back:
            self.tally.records.append(record)
        self.tally.seconds += float(record.seconds.sum())
        if record.kind == "result":
            self.tally.done += len(record.rows)
            if problem := _unlike_described(record, self.job.shapes):
                self.tally.misdescribed += len(record.rows)
                self.tally.problem = problem
        else:
            self.tally.failed += len(record.rows)
            self.tally.failure = self.tally.failure or record[:1]


def _chosen(mask: Array, rows: Array, x: Array) -> tuple[Array, Array]:
    return (rows, x) if mask.all() else (rows[mask], x[mask])


def _usable(outcome: Outcome, rows: int, request: Request) -> tuple[Array, str]:
    """The rows that have a result, and why the others have none. One value is enough, and one derivative."""
    if outcome.reason:
        return np.zeros(rows, bool), outcome.reason
    good, reason = any_finite(outcome.values), "The simulator returned NaN or inf in the gradient"
    if not good.all():
        kind = "NaN" if np.isnan(outcome.values[~good]).any() else "inf"
        reason = f"The simulator returned {kind} for {', '.join(outcome.layout)}"[:REASON_CHARACTERS]
    if outcome.grad is not None and request.differentiable:
        # The gradient may be that of an output that is undefined here.
        good &= any_finite(outcome.grad) | ~outcome.layout.present(outcome.values).all(axis=1)
    return good, reason


def _finite(values: Array) -> Array:
    """NaN is the one mark of what a run lacks."""
    return np.where(infinite, np.nan, values) if (infinite := np.isinf(values)).any() else values


def _unlike_described(record: Record, shapes: Mapping[str, tuple[int, ...]]) -> str | None:
    layout = record.layout
    given = [name for name in shapes if name in layout and np.isfinite(record.values[:, layout[name].columns]).any()]
    return layout.conflict({name: Output(shape=shapes[name]) for name in given})


def _without_keys(text: str) -> str:
    """A simulator inherits the store's keys, and may print its environment as it fails."""
    for name in KEY_VARIABLES:
        if key := os.environ.get(name):
            text = text.replace(key, f"<{name}>")
    return text


def _logs(directory: Path | None) -> str:
    if directory is None:
        return ""
    text = f"Directory: {directory}\n"
    for name in LOGS:
        with contextlib.suppress(OSError), open(directory / name, "rb") as file:
            if end := tail(file).rstrip():
                text += f"--- {name}\n{end}\n"
    return text
