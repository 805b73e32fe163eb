"""The runs of one call: which rows are due, and the pilot that finite differences begin with."""

import contextlib
import uuid
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distridge.campaign.dispatch import Dispatcher
from distridge.campaign.session import Job
from distridge.campaign.steps import MIN_PILOT_RESULTS, PILOT_ROWS, Steps
from distridge.campaign.worker import Tally
from distridge.data.campaign_store import CampaignStore
from distridge.data.journal import Record
from distridge.data.ledger import Ledger
from distridge.data.observed import Observed
from distridge.engine.scheduler import Scheduler
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.simulators.differences import Stencil


@dataclass
class Campaign:
    """`resolution` is that of the outputs, if it is known. As a context, it ends with the results in the arrays."""

    store: CampaignStore
    job: Job
    engine: Scheduler
    steps: Steps | None
    resolution: dict[str, float]
    retry_failed: bool

    def __post_init__(self) -> None:
        self.points = _saved_points(self.store.ledger, self.retry_failed) if self.steps else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        # What stopped the campaign may stop this too, and the journal is safe either way.
        with contextlib.suppress(*[DistridgeError] * bool(error)):
            self.store.compact()
            self.store.tidy_observations()
        ledger = self.store.ledger
        if ledger.state.rerunning and not error and (ledger.done() | ledger.failed()).all():
            self.store.update(rerunning=False)
        if ledger.state.successor and not error:
            failures = (record for record in ledger.upcoming if record.kind == "failure")
            latest = max(failures, key=lambda record: record.time, default=None)
            cause = f"\nRow {latest.rows[0]}: {latest.reason}\n{latest.log}".rstrip() if latest else ""
            raise DistridgeError(
                f"No run succeeded, so the old results in {ledger.objects.name} stay as they were.{cause}"
            )

    def run(self, trial: int) -> None:
        """Run the rows that are due. If the first `trial` all fail, this raises."""
        rows, untried = _due_rows(self.store.ledger, self.retry_failed)
        trial = trial if trial < untried else 0
        if not len(rows):
            return
        if self.needs_pilot:
            rows = self.pilot(rows, trial)[0]
        job = self.job_with_steps()
        if len(rows):
            Dispatcher(self.store, job, rows, self.points, trial if trial < len(rows) else 0).run(self.engine)

    def rows_to_pay_for(self) -> Array:
        """The rows that are due, without the failed ones unless those were asked for."""
        ledger = self.store.ledger
        rows = _due_rows(ledger, self.retry_failed)[0]
        return rows if self.retry_failed or ledger.state.successor else rows[~ledger.failed()[rows]]

    @property
    def needs_pilot(self) -> bool:
        outputs = set(self.job.request.layout or self.job.request.outputs or ())
        return bool(self.steps) and not (self.resolution and outputs <= set(self.resolution))

    def pilot(self, rows: Array, trial: int, width: int | None = None) -> tuple[Array, Tally]:
        """Measure the `resolution` on the first rows. With a `width`, as many run at once, and each just once.

        Gives the rows that have not failed in it, and a tally of the calls that their differences cannot use.
        """
        assert self.steps is not None
        failed: list[Array] = []
        unused = Tally()
        job = replace(self.job, is_pilot=True, retries=0 if width else self.job.retries)

        def run(some: Array, stencil: Stencil | None) -> list[Record]:
            trying = replace(job, token=uuid.uuid4().hex, stencil=stencil)
            tally = Dispatcher(self.store, trying, some, self.points, 0 if failed else trial, width).run(self.engine)
            if stencil is None:
                self.points.extend(tally.points)
                failed.append(np.setdiff1d(some, [row for point in tally.points for row in point.rows]))
                tally.calls -= tally.done
            unused.add(tally)
            return tally.points

        self.resolution, results = self.steps.measure(run, rows, max(PILOT_ROWS, trial, self.engine.threads()))
        if results >= MIN_PILOT_RESULTS:
            Observed(resolution=self.resolution).add(self.store.objects, self.job.epoch)
        return rows[~np.isin(rows, np.concatenate(failed))], unused

    def job_with_steps(self) -> Job:
        return replace(self.job, stencil=self.steps.stencil(self.resolution)) if self.steps else self.job


def _due_rows(ledger: Ledger, retry_failed: bool) -> tuple[Array, int]:
    """The rows to run, and how many of the first have not shown that they fail by themselves."""
    if ledger.state.successor:
        return np.arange(len(ledger)), len(ledger)
    done, failed = ledger.done(), ledger.failed()
    untried = np.flatnonzero(~done & ~failed)
    # With no row done, the failures were probably not the rows' own. Untried rows come first, so that a
    # campaign that stopped early gets further next time.
    if done.any() and not retry_failed:
        return untried, len(untried)
    rows = np.concatenate([untried, np.flatnonzero(failed | ledger.incomplete())])
    return rows, len(untried if done.any() else rows)


def _saved_points(ledger: Ledger, retry_failed: bool) -> list[Record]:
    """Stencil points that are paid for. The value of a row that lacks only derivatives is one."""
    if ledger.state.successor:
        return [record for record in ledger.upcoming if record.kind == "point"]
    lacking, again = ledger.gaps()[0], np.zeros(len(ledger), bool)
    again[lacking] = retry_failed | ~ledger.was_run[lacking]
    # Points from the run that gave such a row its values lack the same outputs.
    points = [point[~(again & ledger.was_run)[point.rows]] for point in ledger.unfinished("point")]
    # A difference from the value of an earlier simulator would be mostly the change between the two.
    wanting = (~ledger.done() | ledger.incomplete() & retry_failed) & (not ledger.state.mixed)
    rows = np.flatnonzero(ledger.stored & ~again & wanting)
    for part in np.array_split(rows, len(rows) // 1000 + 1) if len(rows) else ():
        values = ledger.stored_record(part)
        seconds = np.nan_to_num(values.seconds)
        points.append(replace(values, kind="point", seconds=seconds, grad=None, at=np.zeros(len(part))))
    return [point for point in points if len(point.rows)]
