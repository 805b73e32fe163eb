"""The one loop of every goal: propose, run, and learn from each run as it ends."""

import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from distridge.adaptive.pace import POLL_SECONDS, Pace
from distridge.adaptive.planning import GoalError, Planner, goal_store, plain, result_of
from distridge.adaptive.proposer import Proposal, Proposer
from distridge.adaptive.reading import stored_history, with_finished
from distridge.campaign.budget import Budget
from distridge.campaign.driver import evaluate
from distridge.campaign.execution import Campaign
from distridge.campaign.feed import Feed
from distridge.campaign.setup import Setup
from distridge.campaign.steps import MIN_PILOT_RESULTS, NEARBY_ROWS
from distridge.data.goal_store import Spending
from distridge.data.journal import Record
from distridge.data.ledger import Ledger
from distridge.data.location import Location
from distridge.errors import DistridgeError, check_count

logger = logging.getLogger("distridge")

# By default a goal gives up once half its runs have all failed, within these limits. It may start where most do fail.
MIN_TRIAL, MAX_TRIAL = 10, 60
HANDOVER_SECONDS = 0.02
# Updating the history takes time in proportion to its rows, so while planned ones run it gets only this share.
READING_TIME_SHARE = 0.05


def answer(
    path: Any,
    simulator: Any,
    proposer: Proposer,
    *,
    inputs: Any = None,
    budget: int,
    batch: int | None = None,
    **given: Any,
) -> Any:
    """Run what the proposer chooses, until it has no more to ask or the budget is spent, and give its result.

    The store keeps that too. Options are `given` as to `evaluate`, but `retries` is 0 by default.
    """
    budget, batch = check_count("budget", budget), None if batch is None else check_count("batch", batch)
    defaults = dict(evaluate.__kwdefaults__ or {})
    if unknown := sorted(set(given) - set(defaults)):
        raise DistridgeError(f"{unknown[0]!r} is no option of this goal, nor one of evaluate's: {', '.join(defaults)}.")
    options: dict[str, Any] = defaults | {"retries": 0} | given
    location = Location.of(path, options.pop("storage_options"))
    setup = Setup(simulator, **options)
    with goal_store(location, inputs, proposer.seed) as store:
        with setup.campaign(store, location) as campaign:
            planner = Planner(store, proposer)
            funds = Budget.of(budget, campaign, planner.book.spending)
            trial = min(max(funds.runs // 2, MIN_TRIAL), MAX_TRIAL)
            feed = Feed(campaign, funds, setup.trial if "give_up_after" in given else trial)
            _Loop(campaign, planner, feed, batch).run()
        planner.history = stored_history(store.ledger, planner.history.notes)
        if not planner.history.done.any():
            raise _no_result(store.ledger, funds)
        result = result_of(proposer, planner.history)
        planner.goal.result = plain(result.to_dict())
        planner.take_stock()
        planner.save()
        return result


def _no_result(ledger: Ledger, budget: Budget) -> DistridgeError:
    if failures := ledger.unfinished("failure"):
        return DistridgeError(
            f"No run in {ledger.objects.name} has succeeded, in {budget.spent:,} calls. Fix the simulator, narrow the "
            f"inputs or raise budget.\nRow {failures[0].rows[0]}: {failures[0].reason}\n{failures[0].log}".rstrip()
        )
    return DistridgeError(
        f"budget={budget.limit} allows no run: one takes {budget.cost} calls with its differences, and choosing their "
        f"steps may take {NEARBY_ROWS} more. Raise it."
        if budget.cost > 1
        else f"No run in {ledger.objects.name} has finished. See where the campaign stands with status."
    )


class _Loop:
    def __init__(self, campaign: Campaign, planner: Planner, feed: Feed, batch: int | None) -> None:
        self.campaign, self.store, self.planner, self.feed = campaign, campaign.store, planner, feed
        self.pace = Pace(batch, in_turns=campaign.engine.in_process and campaign.engine.threads() == 1)
        # False from a proposal of no points until a run ends.
        self.has_news = True
        # What the history lacks, and when it may next be brought up to date if no proposal needs that.
        self._unread: list[Record] = []
        self._next_reading = 0.0

    def run(self) -> None:
        planner, feed = self.planner, self.feed
        if self.store.ledger.state.successor:
            planner.start_over()
        # Before the goal is stored, so that a misnamed one leaves no trace.
        planner.take_stock()
        self._account(is_over=False)
        planner.save()
        try:
            while self.campaign.needs_pilot and not self._pilot():
                pass
            with feed.opened():
                try:
                    self._alternate()
                except GoalError as error:
                    self._finish_runs(error)
                    raise
        except BaseException:
            with contextlib.suppress(DistridgeError):
                planner.save()
            raise
        self._account(is_over=True)
        planner.save()

    @property
    def _affordable(self) -> int:
        """How many points the proposer may be asked for. A rerun first needs a result for the rows that it has."""
        return self.feed.budget.runs if self.has_news and not self.store.ledger.state.successor else 0

    def _alternate(self) -> None:
        feed, pace, planner = self.feed, self.pace, self.planner
        while len(feed) or self._unread or self._affordable:
            self._start()
            count = min(pace.width(feed.slots, feed.run_seconds) - len(feed), self._affordable)
            delay = pace.delay(len(feed), feed.run_seconds) if count > 0 or not len(feed) else POLL_SECONDS
            if self._unread and (not delay or time.monotonic() > self._next_reading):
                self._learn()
            elif not self._collect(min(delay, POLL_SECONDS)) and not delay:
                self._propose(count)
            feed.dispatcher.show(planner.goal.text, len(feed) + feed.left)
            planner.save(at_once=False)

    def _start(self) -> None:
        history, feed = self.planner.history, self.feed
        together = bool(self.campaign.job.request.vectorized and history.done.any() and not history.failed.any())
        feed.start(self.pace.batch or max(1, feed.slots), self.pace.linger, together=together)

    def _propose(self, count: int) -> None:
        feed, planner, start = self.feed, self.planner, time.monotonic()
        question, self.has_news = planner.question(count, feed.left), False
        # Rows that are stored must be paid for, whatever starts meanwhile.
        with feed.budget.holding(count):
            proposal = self._meanwhile(question) if feed.waiting and feed.running else question()
        feed.add(planner.plan(proposal))
        self.has_news |= bool(len(proposal.x))
        self.pace.note_proposal(time.monotonic() - start)
        # A proposer that fits as it proposes knows more now.
        planner.take_stock()

    def _meanwhile(self, question: Callable[[], Proposal]) -> Proposal:
        """While another thread proposes, the rows that wait go to workers as they come free.

        Dask would queue them behind any run, and move them to an idle worker only seconds later.
        """
        pool = ThreadPoolExecutor(1, "distridge-proposer")
        proposal = pool.submit(question)
        pool.shutdown(wait=False)
        while self.feed.waiting and not proposal.done():
            self._collect(HANDOVER_SECONDS)
            self._start()
        return proposal.result()

    def _pilot(self) -> bool:
        """Whether the steps of differences are as well known as they can be."""
        feed, width = self.feed, self.pace.batch or max(1, self.campaign.engine.threads())
        # These rows are chosen blind and each is dear, so they are few, with one to spare for a failure.
        if (count := min(max(MIN_PILOT_RESULTS + 1, width) - len(feed), self._affordable)) > 0:
            self._propose(count)
        if not len(feed):
            return True
        feed.pilot(width)
        self.store.compact()
        self._read_store()
        self._account(is_over=False)
        self.planner.save()
        return bool(self.campaign.resolution)

    def _collect(self, timeout: float) -> bool:
        """Whether any run ends within `timeout`."""
        if (records := self.feed.collect(timeout)) is not None:
            self._unread += records
            self.planner.goal.result, self.has_news = None, True
        return records is not None

    def _learn(self) -> None:
        planner, ledger, start = self.planner, self.store.ledger, time.monotonic()
        history = with_finished(planner.history, self._unread, ledger.stamp["grad_units"])
        self._unread = []
        if history is None:
            self.feed.dispatcher.compact()
            self._read_store()
        else:
            planner.history = history
        self._account(is_over=False)
        planner.take_stock()
        if history is not None:
            self._next_reading = start + (time.monotonic() - start) / READING_TIME_SHARE

    def _read_store(self) -> None:
        ledger, planner = self.store.ledger, self.planner
        planner.history = stored_history(ledger, planner.history.notes, is_rerun=bool(ledger.state.successor))

    def _finish_runs(self, error: GoalError) -> None:
        if self.feed.run_seconds > 1 and self.feed.running:
            logger.warning("%s\nWaiting to save the %d runs in flight. Ctrl-C ends them.", error, self.feed.running)
        while self.feed.running:
            self._collect(POLL_SECONDS)
        error.add_note(f"Every finished run is kept in {self.store.objects.name}.")

    def _account(self, *, is_over: bool) -> None:
        planner, budget, job = self.planner, self.feed.budget, self.campaign.job
        most = None if is_over else budget.cost * (1 + job.retries)
        planner.book.spending = Spending(job.epoch, budget.spent, int((~planner.history.pending).sum()), most)
        planner.is_saved = False
