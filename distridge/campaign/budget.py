"""The simulator's calls that a goal has made, and those that it may still make."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from distridge.campaign.execution import Campaign
from distridge.data.goal_store import Spending


@dataclass
class Budget:
    """`spent` calls have gone into finished runs, and `held` ones may go into those that are planned or running.

    A run takes `cost` calls if none of them is tried again.
    """

    limit: int
    cost: int
    spent: int
    held: int = 0

    @classmethod
    def of(cls, limit: int, campaign: Campaign, recorded: Spending) -> Self:
        """Runs that no goal has counted are taken to have been tried once."""
        ledger, cost = campaign.store.ledger, campaign.steps.calls if campaign.steps else 1
        if recorded.epoch == campaign.job.epoch:
            runs = 0 if ledger.state.successor else int((ledger.valued() | ledger.failed()).sum())
            return cls(limit, cost, recorded.calls + max(0, runs - recorded.runs) * (recorded.most or cost))
        if ledger.state.successor:
            return cls(limit, cost, 0)
        differenced = 0 if ledger.state.mixed else int(ledger.stored_grad.sum())
        return cls(limit, cost, int((ledger.valued() | ledger.failed()).sum()) + differenced * (cost - 1))

    @property
    def spare(self) -> int:
        return max(0, self.limit - self.spent - self.held)

    @property
    def runs(self) -> int:
        """How many more may be planned now."""
        return self.spare // self.cost

    @contextmanager
    def holding(self, runs: int) -> Iterator[None]:
        self.held += runs * self.cost
        try:
            yield
        finally:
            self.held -= runs * self.cost
