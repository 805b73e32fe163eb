"""One task of a campaign: run some rows, and save each as it ends."""

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from distridge.campaign.session import Caller, Job, Session
from distridge.data.journal import Record, Recorder, read_journal
from distridge.engine.task_map import Lost, abandonment
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.simulators.child import Stopped, tail
from distridge.simulators.command import LOGS
from distridge.simulators.differences import Stencil, derivative
from distridge.simulators.results import Outcome

KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows to start within `seconds`, the journal folder of their records, and their saved stencil points."""

    folder: str
    rows: Array
    seconds: float
    points: list[Record] = field(default_factory=list)
    losses: int = 0


@dataclass
class Tally:
    """What a task did. `failure` is its first, and `left` counts the rows at the end that it did not reach.

    A pilot hands back the `points` that it found.
    """

    done: int = 0
    failed: int = 0
    left: int = 0
    seconds: float = 0.0
    nbytes: int = 0
    failure: Record | None = None
    points: list[Record] = field(default_factory=list)


def run_batch(job: Job, batch: Batch) -> Tally | Lost:
    abandoned = abandonment()
    try:
        with Session.entered(job) as session:

            def stopped() -> bool:
                return session.ending.is_set() or abandoned()

            x = session.inputs(batch.rows)
            with session.caller(stopped) as caller:
                return _Task(job, batch, caller, stopped).run(x)
    except Stopped:
        return Lost()


class _Task:
    def __init__(self, job: Job, batch: Batch, caller: Caller, stopped: Callable[[], bool]) -> None:
        self.job, self.batch, self.caller, self.stopped = job, batch, caller, stopped
        self.tally = Tally(left=len(batch.rows))
        self.request = job.request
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
            if record.kind != "point" and (new := wanted & np.isin(rows, record.rows)).any():
                self._count(record[: new.sum()])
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
            nearby = np.column_stack([stencil.moves(x, column)[0] for column in range(x.shape[1])])
            self._solve(rows, nearby, self._hand_back, retries=0)
        elif stencil or self.job.is_pilot:
            self._differentiate(stencil, rows, x)
        else:
            self._solve(rows, x, self._save, self.job.retries)

    def _hand_back(self, record: Record) -> None:
        if record.kind != "failure":
            self.tally.points.append(record)
            self.tally.done += len(record.rows)
            self.tally.seconds += float(record.seconds.sum())

    def _differentiate(self, stencil: Stencil | None, rows: Array, x: Array) -> None:
        """A row drops out at its first point that fails, and the points before stay saved. A pilot runs only one."""
        alive, seconds = np.ones(len(rows), bool), np.zeros(len(rows))
        request = self.request

        def values_at(column: int, at: Array) -> Array:
            found: list[Record] = []
            missing = alive.copy()

            def keep(point: Record) -> None:
                # The other points of the stencil must give the same outputs.
                self.request = replace(self.request, outputs=point.outputs)
                found.append(point)
                if stencil is None:
                    self._hand_back(point)

            for point in self.points.get(column, ()):
                place = np.searchsorted(rows, point.rows).clip(max=len(rows) - 1)
                same = (rows[place] == point.rows) & (at[place] == point.at) & missing[place]
                if same.any() and self.request.outputs in (None, point.outputs):
                    keep(point[same])
                    missing[place[same]] = False

            def save(record: Record) -> None:
                if record.kind == "result":
                    record = replace(record, kind="point", column=column, at=at[np.searchsorted(rows, record.rows)])
                    keep(record)
                elif column >= 0:
                    record = replace(record, reason=f"{record.reason} (at a step in {request.inputs[column]})")
                self._save(record)

            if missing.any():
                moved = x.copy()
                if column >= 0:
                    moved[:, column] = at
                self._solve(*_chosen(missing, rows, moved), save, self.job.retries)
            values = np.full((len(rows), len(self.request.outputs or "f")), np.nan)
            for record in found:
                place = np.searchsorted(rows, record.rows)
                values[place] = record.values
                seconds[place] += record.seconds
            alive[np.isnan(values[:, 0])] = False
            return values

        values = values_at(-1, np.zeros(len(rows)))
        if stencil and alive.any():
            outputs = self.request.outputs or ()
            grad = np.empty((*values.shape, x.shape[1]))
            for column in range(x.shape[1]):
                moves = stencil.moves(x, column)
                at, *received = (stencil.received(each, column) for each in (x[:, column], *moves))
                grad[:, :, column] = derivative(at, values, received, [values_at(column, each) for each in moves])
            grad[:, np.isin(outputs, stencil.without)] = np.nan
            if alive.any():
                result = Record("result", rows, seconds, outputs, values, self._in_store_units(grad, x))
                self._save(result if alive.all() else result[alive])
        self.request = request

    def _solve(self, rows: Array, x: Array, save: Callable[[Record], None], retries: int) -> None:
        """Pass `save` a result or a failure for every row."""
        if self.stopped():
            raise Stopped

        def solve_halves() -> None:
            for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
                self._solve(rows[half], x[half], save, retries)

        if len(rows) > 1 and len(rows) in (x.shape[1], len(self.request.outputs or ())):
            # With these sizes, a result that runs along the wrong axis would have the right shape.
            return solve_halves()
        directory = self.job.workspace and self.job.workspace / f"row-{rows[0]:06d}-{uuid.uuid4().hex[:8]}"
        outcome = self.caller(x, self.request, directory)
        if outcome.unavailable:
            raise DistridgeError(f"{outcome.reason} The campaign has stopped. Run it again to resume.")
        if outcome.reason and len(rows) > 1:
            # Halving finds the rows that make a vectorised call fail.
            return solve_halves()
        seconds = np.full(len(rows), outcome.seconds / len(rows))
        good, reason = _usable(outcome, len(rows))
        if good.any():
            grad = None if outcome.grad is None else self._in_store_units(_whole(outcome.grad), x)
            result = Record("result", rows, seconds, outcome.outputs, outcome.values, grad)
            save(result if good.all() else result[good])
            if directory and not self.job.keeps_successes:
                shutil.rmtree(directory, ignore_errors=True)
        if good.all():
            return
        if retries:
            self._solve(*_chosen(~good, rows, x), save, retries - 1)
        else:
            reason, log = _without_keys(reason), _without_keys(_logs(directory) + outcome.log)
            save(Record("failure", rows, seconds, reason=reason, log=log)[~good])

    def _in_store_units(self, grad: Array, x: Array) -> Array:
        return grad if self.job.normalized is None else grad * self.job.normalized.stretch(x)[:, None]

    def _save(self, record: Record) -> None:
        ends_task = record.kind != "point" and record.rows[-1] == self.batch.rows[-1]
        self.recorder.save(record, last=ends_task)
        self.tally.nbytes += sum(array.nbytes for array in record.arrays().values())
        if record.kind != "point":
            self._count(record)

    def _count(self, record: Record) -> None:
        self.tally.seconds += float(record.seconds.sum())
        if record.kind == "result":
            self.tally.done += len(record.rows)
        else:
            self.tally.failed += len(record.rows)
            self.tally.failure = self.tally.failure or record[:1]


def _chosen(mask: Array, rows: Array, x: Array) -> tuple[Array, Array]:
    return (rows, x) if mask.all() else (rows[mask], x[mask])


def _usable(outcome: Outcome, rows: int) -> tuple[Array, str]:
    """The rows that have a result, and why the others have none."""
    if outcome.reason:
        return np.zeros(rows, bool), outcome.reason
    finite = np.isfinite(outcome.values)
    good = finite.all(axis=1)
    if not good.all():
        names = [name for name, fine in zip(outcome.outputs, finite.all(axis=0), strict=True) if not fine]
        kind = "NaN" if np.isnan(outcome.values).any() else "inf"
        reason = f"The simulator returned {kind} for {', '.join(names)}"
    else:
        reason = "The simulator returned NaN or inf in the gradient"
    if outcome.grad is not None and not np.isfinite(outcome.grad).all():
        good &= np.isfinite(outcome.grad).all(axis=2).any(axis=1)
    return good, reason


def _whole(grad: Array) -> Array:
    """An output's gradient that is not finite throughout counts as absent."""
    if (finite := np.isfinite(grad)).all():
        return grad
    return np.where(finite.all(axis=2, keepdims=True), grad, np.nan)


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
