"""The driver's loop: hand out rows as tasks, follow them, and compact the journal now and then."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from distridge.campaign.expectations import KEPT
from distridge.campaign.session import Job, end_session
from distridge.campaign.worker import Batch, Tally, run_batch
from distridge.data.campaign_store import CampaignStore
from distridge.data.journal import Record, task_folder
from distridge.data.objects import StorageError
from distridge.engine.progress import progress_bar
from distridge.engine.scheduler import Scheduler
from distridge.engine.task_map import Lost, TaskMap
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.simulators.parcel import Parcel

logger = logging.getLogger("distridge")

# Quick runs share a task of about this length, which hides Dask's cost of some milliseconds a task.
TASK_SECONDS = 0.25
# One scheduler serves all the workers, so on a large cluster tasks lengthen to stay under this rate.
MAX_TASKS_A_SECOND = 100
# A task that overruns its length by this factor hands back the rest, so that no worker idles while rows wait.
SLICE_SHARE = 2.4
TASK_BYTES = 2**23
MAX_ROWS_IN_TURN = 2000
MAX_TASKS = 5000
# Dask itself has tried a task on four workers each time that it gives it up.
MAX_LOSSES = 3
COMPACT_SECONDS = 20.0
COMPACT_BYTES = 2**27
COMPACT_TIME_SHARE = 0.05


def _task_seconds(threads: int) -> float:
    return max(TASK_SECONDS, threads / MAX_TASKS_A_SECOND)


def given_up(runs: int, failure: Record) -> DistridgeError:
    return DistridgeError(
        f"The simulator failed on all of its first {runs} runs, so the campaign has stopped. "
        "Fix it and run the campaign again, or pass give_up_after=None to go on regardless.\n"
        f"Row {failure.rows[0]}: {failure.reason}\n{failure.log}".rstrip()
    )


class Dispatcher:
    """Runs `rows` in order, or the batches that it is given. With a `width`, at most as many rows run at once.

    If the first `trial` rows fail and none succeeds, it raises; 0 is no trial.
    """

    def __init__(
        self, store: CampaignStore, job: Job, rows: Array, points: list[Record], trial: int, width: int | None = None
    ) -> None:
        self.store, self.job, self.rows, self.width = store, job, rows, width
        self.points: dict[int, list[Record]] = {}
        for point in points:
            for row in point.rows.tolist():
                self.points.setdefault(row, []).append(point)
        self.trial = trial
        self.on_trial = set(rows[:trial].tolist())
        self.total = Tally()
        self.handed_out = 0
        self.started = self.compacted_at = time.monotonic()
        self.compact_seconds, self.compacted_bytes = 0.0, 0
        self._news = ""

    def run(self, scheduler: Scheduler) -> Tally:
        with self.opened(scheduler, len(self.rows)):
            while self.handed_out < len(self.rows) or len(self.tasks):
                self._hand_out(self.tasks)
                self.follow(timeout=0.2)
        return self.total

    @contextmanager
    def opened(self, scheduler: Scheduler, runs: int) -> Iterator[None]:
        """The child processes serve all tasks of the block, and end with it."""
        job = self.job
        is_small = isinstance(job.simulator, Parcel) and sum(len(way[0]) for way in job.simulator.pickles) < TASK_BYTES
        # A goal keeps no backlog, so each of its tasks must go straight to a free worker.
        self.tasks = TaskMap(scheduler, run_batch, job, job.threads, copied=job.hands_back and is_small)
        try:
            with progress_bar("Choosing steps" if self.job.is_pilot else "Running", runs, " runs") as self._bar:
                # Runs end in bursts and differ in length, so the time left comes from the average of them all.
                self._bar.smoothing, self._bar.miniters, self._bar.dynamic_miniters = 0, 0, False
                yield
        finally:
            self.tasks.close(end_session, self.job.token)

    def submit(self, batches: list[Batch]) -> None:
        for batch in batches:
            self.on_trial.update(batch.rows[: max(0, self.trial - self.handed_out)].tolist())
            self.handed_out += len(batch.rows)
        self.tasks.submit(batches)
        if batches:
            self.tasks.even_out()

    def follow(self, timeout: float) -> list[tuple[Batch, Tally]]:
        """The tasks that end within `timeout`, but for those that are tried again."""
        self._compact_if_due()
        before = self.total.done + self.total.failed
        noted = [(batch, self._note(self.tasks, batch, tally)) for batch, tally in self.tasks.ended(timeout)]
        if self.handed_out >= len(self.rows) and self.total.done + self.total.failed > before:
            self.tasks.even_out()
        parts = [self._news, f"{self.total.failed:,} failed" * bool(self.total.failed)]
        self._bar.set_postfix_str(", ".join(filter(None, parts)), refresh=False)
        self._bar.update(self.total.done + self.total.failed - before)
        return [(batch, tally) for batch, tally in noted if tally is not None]

    def show(self, news: str, runs_left: int) -> None:
        self._news, self._bar.total = news, self.total.done + self.total.failed + runs_left

    def compact(self) -> None:
        self.store.compact(busy={batch.folder for batch in self.tasks.items()})

    def _hand_out(self, tasks: TaskMap) -> None:
        """The backlog starts short, while run times are unknown, and grows so that an adaptive cluster sees it."""
        threads = max(1, tasks.threads())
        backlog = max(3 * threads, min(MAX_TASKS, int((time.monotonic() - self.started) ** 3)))
        if self.total.nbytes * _task_seconds(threads) > TASK_BYTES * self.total.seconds:
            # Wide results that come this fast would outrun the compaction, which holds the journal in memory.
            backlog = min(backlog, max(3 * threads, COMPACT_BYTES // TASK_BYTES // 2))
        backlog = self.width or backlog
        if len(tasks) > max(2 * threads, 0.9 * backlog):
            return
        batches: list[Batch] = []
        while len(tasks) + len(batches) < backlog and self.handed_out < len(self.rows):
            rows = self.rows[self.handed_out : self.handed_out + (1 if self.width else self._batch_size(threads))]
            batches.append(self.batch(np.sort(rows), threads))
            self.handed_out += len(rows)
        tasks.submit(batches)

    def _batch_size(self, threads: int) -> int:
        """Never many more rows than the estimate rests on, and fewer towards the end, so that workers end together."""
        total, vectorized = self.total, self.job.request.vectorized
        ended, left = total.done + total.failed, len(self.rows) - self.handed_out
        by_time = _task_seconds(threads) * ended / max(total.seconds, 1e-9)
        by_bytes = TASK_BYTES / max(8 * self.job.x.shape[1], total.nbytes / max(ended, 1))
        if not vectorized:
            return max(1, int(min(by_time, by_bytes, 2 * ended, left / (2 * threads), MAX_ROWS_IN_TURN)))
        if not total.done:
            return 16
        # A small call's time is mostly its fixed cost, which makes the estimate a cautious one.
        return max(16, int(min(by_time, by_bytes, len(self.rows) / threads + 1)))

    def batch(self, rows: Array, threads: int) -> Batch:
        points = {id(p): p for row in rows.tolist() for p in self.points.get(row, ())} if self.points else {}
        saved = [point[np.isin(point.rows, rows)] for point in points.values()]
        return Batch(
            task_folder(self.job.epoch, uuid.uuid4().hex[:12]), rows, SLICE_SHARE * _task_seconds(threads), saved
        )

    def _note(self, tasks: TaskMap, batch: Batch, tally: Tally | Lost) -> Tally | None:
        if isinstance(tally, Lost):
            if batch.losses < MAX_LOSSES:
                tasks.submit([replace(batch, losses=batch.losses + 1)], urgent=True)
                return None
            logger.warning("Every worker that took row %d has died. It is left for the next call.", batch.rows[0])
            return Tally()
        self.total.add(tally)
        reached, left = np.split(batch.rows, [len(batch.rows) - tally.left])
        if len(left):
            threads = max(1, tasks.threads())
            size = max(1, min(len(reached) // 2, len(left) // (2 * threads)))
            tasks.submit([self.batch(left[i : i + size], threads) for i in range(0, len(left), size)], urgent=True)
        if tally.problem and 0 < self.trial <= self.total.done == self.total.misdescribed:
            raise DistridgeError(f"{tally.problem} The campaign has stopped after {self.total.done} such runs. {KEPT}")
        if self.trial and not self.total.done:
            # Failures tend to be quick, so it is the first rows that count, not the first to end.
            self.on_trial.difference_update(reached.tolist())
            if not self.on_trial and self.handed_out >= self.trial and self.total.failure:
                raise given_up(self.trial, self.total.failure)
        return tally

    def _compact_if_due(self) -> None:
        start = time.monotonic()
        interval = max(COMPACT_SECONDS, self.compact_seconds / COMPACT_TIME_SHARE)
        unread = self.total.nbytes - self.compacted_bytes
        if len(self.tasks) and (unread > COMPACT_BYTES or (unread and start - self.compacted_at > interval)):
            try:
                self.compact()
            except StorageError as error:
                # No reason to end the runs in flight: the store may be back by the time that they are.
                logger.warning("The runs go on, and their results stay in the journal for now. %s", error)
            self.compacted_at, self.compacted_bytes = time.monotonic(), self.total.nbytes
            self.compact_seconds = self.compacted_at - start
