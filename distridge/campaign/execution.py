"""The runs of one call of `evaluate`: which rows are due, and the pilot that finite differences begin with."""

import contextlib
import uuid
from dataclasses import replace

import numpy as np

from distridge.campaign.dispatch import Dispatcher
from distridge.campaign.session import Job
from distridge.campaign.steps import MIN_PILOT_RESULTS, PILOT_ROWS, Steps
from distridge.data.campaign_store import CampaignStore
from distridge.data.journal import Record
from distridge.data.ledger import Ledger
from distridge.data.observed import Observed
from distridge.engine.scheduler import Scheduler
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.simulators.differences import Stencil


def run_campaign(
    store: CampaignStore,
    job: Job,
    engine: Scheduler,
    steps: Steps | None,
    resolution: dict[str, float],
    trial: int,
    retry_failed: bool,
) -> None:
    """`resolution` is that of the outputs, if it is known. If the first `trial` rows all fail, this raises."""
    ledger = store.ledger
    rows, untried = _due_rows(ledger, retry_failed)
    trial = trial if trial < untried else 0
    points = _saved_points(ledger, retry_failed) if steps else []
    failed_in_pilot: list[Array] = []

    def pilot(some: Array, stencil: Stencil | None) -> list[Record]:
        trying = replace(job, token=uuid.uuid4().hex, stencil=stencil, is_pilot=True)
        is_first = not failed_in_pilot
        tally = Dispatcher(store, trying, some, points, trial if is_first else 0).run(engine)
        if stencil is None:
            points.extend(tally.points)
            failed_in_pilot.append(np.setdiff1d(some, [row for point in tally.points for row in point.rows]))
        return tally.points

    try:
        if steps and len(rows):
            if not resolution or not set(job.request.layout or job.request.outputs or ()) <= set(resolution):
                resolution, results = steps.measure(pilot, rows, max(PILOT_ROWS, trial, engine.threads()))
                rows = rows[~np.isin(rows, np.concatenate(failed_in_pilot))]
                if results >= MIN_PILOT_RESULTS:
                    Observed(resolution=resolution).add(store.objects, job.epoch)
            job = replace(job, stencil=steps.stencil(resolution))
        if len(rows):
            Dispatcher(store, job, rows, points, trial if trial < len(rows) else 0).run(engine)
    except BaseException:
        # What stopped the campaign may stop this too, and the journal is safe either way.
        with contextlib.suppress(DistridgeError):
            _finish(store)
        raise
    _finish(store)
    if ledger.state.successor:
        failures = (record for record in ledger.upcoming if record.kind == "failure")
        latest = max(failures, key=lambda record: record.time, default=None)
        cause = f"\nRow {latest.rows[0]}: {latest.reason}\n{latest.log}".rstrip() if latest else ""
        raise DistridgeError(f"No run succeeded, so the old results in {store.objects.name} stay as they were.{cause}")


def _finish(store: CampaignStore) -> None:
    store.compact()
    store.tidy_observations()
    if store.ledger.state.rerunning and (store.ledger.done() | store.ledger.failed()).all():
        store.update(rerunning=False)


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
