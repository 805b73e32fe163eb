"""A goal's hold on a store: it asks the proposer, and stores what that chooses and reports."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from distridge.adaptive.history import History
from distridge.adaptive.proposer import Progress, Proposal, Proposer
from distridge.adaptive.reading import stored_history, with_planned
from distridge.data.campaign_store import CampaignStore, create_campaign, writing
from distridge.data.goal_store import Goal, GoalBook, read_notes, write_notes
from distridge.data.location import Location
from distridge.data.reasons import Reasons
from distridge.engine.task_map import off_the_cluster
from distridge.engine.tuning import tuned_numerics
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace

T = TypeVar("T")

# The goals' book is written at most this often, and takes at most this share of the time.
SAVE_SECONDS, SAVE_TIME_SHARE = 1.0, 0.02


class GoalError(DistridgeError):
    """A goal cannot go on. The runs in flight still can."""


@contextmanager
def goal_store(location: Location, inputs: Any, seed: int) -> Iterator[CampaignStore]:
    """The store to write, made from `inputs` if there is none. `extend` continues the design of this `seed`."""
    if location.is_vacant():
        design = {"kind": "sobol", "seed": seed, "drawn": 0}
        space = new_inputs(inputs, location)
        create_campaign(location, space, 1, [np.empty((0, len(space)))], design, overwrite=False)
    with writing(location) as store:
        space = agreed_inputs(inputs, store.ledger.inputs, location)
        if space.to_list() != store.ledger.inputs.to_list():
            space.check_levels(store.ledger.column("x", np.arange(len(store.ledger))), str(location))
            store.declare(space)
        yield store


def new_inputs(inputs: Any, source: object) -> InputSpace:
    if inputs is None:
        raise DistridgeError(f"{source} does not exist. Check the path, or give inputs= to start a new campaign there.")
    space = InputSpace.of(inputs)
    return agreed_inputs(None, space, "inputs")


def agreed_inputs(inputs: Any, stored: InputSpace, source: object) -> InputSpace:
    """Those of the runs so far. `inputs` may repeat them in their order, and declare those without a distribution."""
    space = stored if inputs is None else InputSpace.of(inputs, len(stored))
    if space.names != stored.names:
        raise DistridgeError(
            f"inputs names {list(space.names[:20])}, but {source} has {list(stored.names[:20])}. Give the same names "
            "in the same order, leave inputs out, or choose a new path."
        )
    if space is not stored:
        # As it would read back, since SciPy's distributions are stored by their description.
        space = InputSpace.from_list(space.to_list())
        for name, given, known in zip(space.names, space.distributions, stored.distributions, strict=True):
            if known is not None and given != known:
                raise DistridgeError(
                    f"inputs declares {name!r} as {given}, but {source} has it as {known}. Leave inputs out to go on "
                    "with those, or choose a new path."
                )
        if stored.declared.all() and (space.pairs, space.shares) != (stored.pairs, stored.shares):
            raise DistridgeError(
                f"inputs has other correlations or shares than {source}. Leave inputs out, or choose a new path."
            )
    if not space.declared.all():
        raise DistridgeError(
            f"A goal needs a distribution for every input, and {space.names[np.argmin(space.declared)]!r} in {source} "
            "has none. Declare them with inputs=, as in {'mach': Uniform(0.6, 0.9)}."
        )
    return stored if stored.declared.all() else space


def goal_of(proposer: Proposer) -> Goal:
    return Goal(proposer.kind, plain(({"seed": proposer.seed} if proposer.seed else {}) | proposer.settings))


def plain(value: Any) -> Any:
    """As it reads back from JSON, with None for what is not finite."""
    return json.loads(json.dumps(value, default=lambda each: each.tolist()), parse_constant=lambda _: None)


def asked(proposer: Proposer, question: Callable[..., T], *arguments: Any) -> T:
    """The answer of one of the proposer's methods. Its fits must not queue behind the runs on a cluster."""
    try:
        with off_the_cluster(), tuned_numerics():
            return question(*arguments)
    except DistridgeError as error:
        raise GoalError(f"The goal {proposer.kind!r} cannot go on: {error}") from error
    except Exception as error:
        raise GoalError(f"The goal {proposer.kind!r} cannot go on: {type(error).__name__}: {error}") from error


def proposal_of(proposer: Proposer, history: History, count: int, left: int) -> Proposal:
    """At most `count` points that can be run, with their reasons and scores."""
    space = history.inputs
    proposal = proposer.propose(history, count, left) if count else Proposal(np.empty(0), [])
    x = np.asarray(proposal.x, float).reshape(-1, len(space))
    scores = Reasons.of(proposal.reasons, proposal.scores).scores
    if not len(x) == len(proposal.reasons) == len(scores) <= count or not all(proposal.reasons):
        raise ValueError(f"{count} points with reasons were asked for, got {len(x)} and {proposal.reasons}.")
    if not np.isfinite(space.warp(x)).all():
        raise ValueError("A proposed point is not finite.")
    return replace(proposal, x=space.snapped(x), scores=scores)


def result_of(proposer: Proposer, history: History) -> Any:
    with tuned_numerics():
        return proposer.result(history)


def progress_of(proposer: Proposer, history: History, *, check: bool = False) -> Progress | None:
    """With `check`, it raises if the runs lack the goal's outputs."""
    if not history.done.any():
        return None
    if check:
        asked(proposer, proposer.check, history)
    return asked(proposer, proposer.progress, history)


class Planner:
    """`history` is the store's as far as it is known."""

    def __init__(self, store: CampaignStore, proposer: Proposer) -> None:
        self.store, self.proposer = store, proposer
        self.book = GoalBook.read(store.objects)
        self.goal = self.book.take_up(goal_of(proposer))
        self.history = stored_history(store.ledger, read_notes(store.objects, self.goal))
        self.is_saved, self._next_save = False, 0.0
        self._is_checked = False

    def start_over(self) -> None:
        """For a rerun: what the goals had found came from the results that it replaces."""
        self.book = GoalBook([Goal(goal.kind, goal.settings) for goal in self.book.goals])
        self.goal = self.book.goals[-1]
        self.history = stored_history(self.store.ledger, {}, is_rerun=True)

    def question(self, count: int, left: int) -> Callable[[], Proposal]:
        """It holds the present history, so another thread may put it while runs end."""
        return partial(asked, self.proposer, proposal_of, self.proposer, self.history, count, left)

    def plan(self, proposal: Proposal) -> Array:
        """Store its notes and its points, and give their rows."""
        if proposal.notes is not None and proposal.notes != self.history.notes:
            write_notes(self.store.objects, self.goal, proposal.notes)
            self.history = replace(self.history, notes=json.loads(json.dumps(proposal.notes)))
        first = len(self.history)
        if len(proposal.x):
            reasons = Reasons.of(proposal.reasons, proposal.scores)
            self.store.append_chosen(proposal.x, reasons)
            self.history = with_planned(self.history, proposal.x, reasons)
        return np.arange(first, len(self.history))

    def take_stock(self) -> None:
        """Add the answer so far to the trace. The first result shows whether the goal's outputs exist."""
        history, goal = self.history, self.goal
        runs, progress = int((~history.pending).sum()), progress_of(self.proposer, history, check=not self._is_checked)
        self._is_checked = bool(history.done.any())
        if progress is None:
            return
        if math.isfinite(progress.value):
            while goal.trace and goal.trace[-1]["runs"] >= runs:
                goal.trace.pop()
            goal.trace.append(plain({"runs": runs, "value": progress.value, "interval": progress.interval}))
        goal.text, self.is_saved = progress.text, False

    def save(self, *, at_once: bool = True) -> None:
        is_due = at_once or (not self.is_saved and time.monotonic() > self._next_save)
        # A rerun changes nothing until it has a result.
        if is_due and not self.store.ledger.state.successor:
            start = time.monotonic()
            self.book.write(self.store.objects)
            self.is_saved = True
            self._next_save = start + max(SAVE_SECONDS, (time.monotonic() - start) / SAVE_TIME_SHARE)
