"""A campaign whose rows come a few at a time, within a budget."""

import math
import statistics
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from distridge.campaign.budget import Budget
from distridge.campaign.dispatch import Dispatcher, given_up
from distridge.campaign.execution import Campaign
from distridge.campaign.steps import NEARBY_ROWS
from distridge.data.journal import Record
from distridge.numerics.arrays import Array

TIMED_RUNS = 32


class Feed:
    """Holds the planned rows that the budget pays for, and starts them with as many retries as it can spare."""

    def __init__(self, campaign: Campaign, budget: Budget, trial: int) -> None:
        self.campaign, self.budget, self.trial = campaign, budget, trial
        self.waiting: deque[int] = deque()
        self.running = 0
        self._unpaid: deque[int] = deque()
        self._held: dict[str, int] = {}
        self._seconds: deque[float] = deque(maxlen=TIMED_RUNS)
        self._failed_in_pilot = 0
        # Until the steps of differences are chosen, which may take these calls.
        self._nearby = NEARBY_ROWS * campaign.needs_pilot
        budget.held += self._nearby
        self.add(campaign.rows_to_pay_for())

    def __len__(self) -> int:
        return len(self.waiting) + self.running

    @property
    def run_seconds(self) -> float:
        """How long a run has lately taken."""
        return statistics.median(self._seconds) if self._seconds else math.inf

    @property
    def slots(self) -> int:
        """How many runs the scheduler can take at once now."""
        return self.dispatcher.tasks.slots()

    @property
    def left(self) -> int:
        """How many more runs may be planned, if no call is repeated."""
        repeats = sum(self._held.values()) - self.running * self.budget.cost
        return replace(self.budget, held=self.budget.held - repeats).runs

    def add(self, rows: Array) -> None:
        self._unpaid.extend(rows.tolist())
        self._pay()

    def _pay(self) -> None:
        """What runs turn out not to need goes first to the rows that are planned already."""
        while self._unpaid and self.budget.runs:
            self.waiting.append(self._unpaid.popleft())
            self.budget.held += self.budget.cost

    def pilot(self, width: int) -> None:
        """Choose the steps of differences on the waiting rows, with at most `width` runs at once."""
        rows = np.array(self.waiting)
        kept, tally = self.campaign.pilot(rows, 0, width)
        self.waiting = deque(kept.tolist())
        self.budget.held -= (len(rows) - len(kept)) * self.budget.cost
        self.budget.spent += tally.calls
        self._pay()
        self._failed_in_pilot += tally.failed
        if not self.campaign.resolution and tally.failure and 0 < self.trial <= self._failed_in_pilot:
            raise given_up(self._failed_in_pilot, tally.failure)

    @contextmanager
    def opened(self) -> Iterator[None]:
        campaign = self.campaign
        # Without a pilot there are no steps to trust, so what could not pay for one pays for no run.
        self.budget.held -= self._nearby * bool(campaign.resolution)
        self._pay()
        job = replace(campaign.job_with_steps(), hands_back=True)
        self.dispatcher = Dispatcher(campaign.store, job, np.empty(0, int), campaign.points, self.trial)
        with self.dispatcher.opened(campaign.engine, len(self) + self.budget.runs):
            yield

    def start(self, most: int, linger: float, *, together: bool) -> None:
        """Bring the runs in flight up to `most`. A vectorised function may take several `together`."""
        dispatcher, budget, batches = self.dispatcher, self.budget, []
        count = min(len(self.waiting), most - self.running)
        if count <= 0:
            return
        size = math.ceil(count / max(1, self.slots)) if together else 1
        starting = np.sort([self.waiting.popleft() for _ in range(count)])
        x = self.campaign.store.ledger.column("x", starting)
        while len(starting):
            size = min(size, len(starting))
            # A call that fails is halved until the rows at fault are found.
            halving = size * math.ceil(math.log2(size)) * budget.cost
            if halving > budget.spare:
                size, halving = 1, 0
            once = size * budget.cost
            retries = min(dispatcher.job.retries, (budget.spare - halving) // once)
            batches.append(replace(dispatcher.batch(starting[:size], 1), x=x[:size], retries=retries, linger=linger))
            self._held[batches[-1].folder] = once * (1 + retries) + halving
            budget.held += once * retries + halving
            starting, x = starting[size:], x[size:]
        self.running += count
        dispatcher.submit(batches)

    def collect(self, timeout: float) -> list[Record] | None:
        """The results and failures of the tasks that end within `timeout`, or None if none does."""
        if not (ended := self.dispatcher.follow(timeout)):
            return None
        for batch, tally in ended:
            self.running -= len(batch.rows)
            self.budget.held -= self._held.pop(batch.folder)
            self.budget.spent += max(tally.calls, len(batch.rows))
            self._seconds.append(tally.seconds)
        self._pay()
        return [record for _, tally in ended for record in tally.records]
