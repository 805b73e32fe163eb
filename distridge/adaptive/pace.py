"""When to ask a proposer, and for how many points."""

import math
import time
from dataclasses import dataclass

import numpy as np

POLL_SECONDS = 0.2
# Runs this quick are gathered however quick a proposal is, as handing them out takes about as long.
QUICK_SECONDS = 0.1
# A point waits ready where this many runs share the cost of its staleness, and a proposal takes this share of a run.
MIN_SLOTS_AHEAD, MIN_SHARE_AHEAD = 4, 0.01
# On a worker, an idle child process outlives the longest proposal by this factor, and at least this time.
LINGER_FACTOR, MIN_LINGER_SECONDS = 3, 10.0


@dataclass
class Pace:
    """`batch` is the user's. `in_turns`, a whole batch ends before the next is proposed, which fixes their order."""

    batch: int | None
    in_turns: bool
    proposal_seconds: float = 0.0
    usual_proposal: float = 0.0
    longest_proposal: float = 0.0
    free_since: float | None = None

    def width(self, slots: int, run_seconds: float) -> int:
        """How many rows to keep planned and unfinished, where `slots` of them can run at once."""
        batch, share = self.batch or max(1, slots), self.proposal_seconds / max(run_seconds, QUICK_SECONDS)
        if batch >= slots >= MIN_SLOTS_AHEAD and MIN_SHARE_AHEAD < share < 1 and run_seconds > QUICK_SECONDS:
            # As many as end during one proposal.
            return max(batch, slots + min(math.ceil(slots * share), slots // 2))
        return batch

    def delay(self, unfinished: int, run_seconds: float) -> float:
        """How much longer a free slot waits for the `unfinished` runs, so that one proposal serves them all."""
        if not unfinished:
            return 0.0
        if self.in_turns:
            return POLL_SECONDS
        if run_seconds >= max(self.usual_proposal, QUICK_SECONDS):
            return 0.0
        self.free_since = self.free_since or time.monotonic()
        # A run that takes much longer than the others is not waited for.
        patience = max(QUICK_SECONDS, float(np.clip(2 * run_seconds, self.usual_proposal / 4, self.usual_proposal)))
        return max(0.0, self.free_since + patience - time.monotonic())

    def note_proposal(self, seconds: float) -> None:
        # The first one imports, and another may learn afresh.
        self.usual_proposal = min(seconds, self.proposal_seconds)
        self.proposal_seconds, self.longest_proposal = seconds, max(seconds, self.longest_proposal)
        self.free_since = None

    @property
    def linger(self) -> float:
        return max(MIN_LINGER_SECONDS, LINGER_FACTOR * self.longest_proposal)
