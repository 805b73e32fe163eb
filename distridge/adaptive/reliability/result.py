"""What `reliability` gives."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from distridge.adaptive.reliability.estimate import Estimate
from distridge.adaptive.reliability.regions import FailureRegion

SHOWN_REGIONS = 8


class ReliabilityStatus(StrEnum):
    """How far a probability can be trusted. Each status compares equal to its text.

    "confirmed" speaks of the regions that the runs have shown. One that has left no trace in any run is not counted.

    Example:
        >>> status = dr.ReliabilityStatus.BUDGET_TOO_SMALL
        >>> status == "budget too small", "larger budget" in status.advice
        (True, True)
    """

    CONFIRMED = "confirmed"
    BUDGET_TOO_SMALL = "budget too small"
    NEVER_MET = "never met"
    ALWAYS_MET = "always met"
    RUNS_FAILED = "runs failed"

    @property
    def advice(self) -> str:
        """What it means and what to do, or nothing if the probability is confirmed."""
        return {
            "confirmed": "",
            "budget too small": "The budget was too small to confirm the probability, so trust only the interval. "
            "Call again with a larger budget: the runs so far are kept.",
            "never met": "No run met the event, so the probability is the surrogate's guess, and the interval is only "
            "what so many runs rule out. Either the event cannot happen or the budget was too small to find it. "
            "Check the threshold and its units, and then call again with a larger budget.",
            "always met": "Every run met the event, so the interval is only what so many runs rule out. Either it "
            "always happens or the budget was too small to find where it does not. Check the threshold and its side.",
            "runs failed": "Runs fail where the event may lie, so the interval allows for both outcomes there. "
            "Find the cause with `status`. If a crash counts as the event, return a value just inside it.",
        }[self]


@dataclass(frozen=True, eq=False)
class ReliabilityResult:
    """The probability of an event, and how well it is known.

    Attributes:
        event: Such as "f > 3.7".
        probability: That a run at random inputs meets the event.
        interval: A 95% interval, with the surrogate's error, for the regions that the runs have shown.
        status: A `ReliabilityStatus`.
        regions: The event's separate regions, the most probable first.
        surrogate: The surrogate's own (probability, low, high), or None if there was none.
        sampled: The same from the importance-sampled runs, or None if there were none.
        runs: How many have ended.
        met: How many of those met the event.
        failed: How many gave no output.

    Example:
        >>> inputs = {"a": dr.Normal(0, 1)}
        >>> goal = {"event": "f > 3", "budget": 9, "scheduler": "synchronous"}
        >>> found = dr.reliability("few.zarr", lambda x: x[0], inputs=inputs, **goal)
        >>> found.converged, found.to_dict()["status"]
        (False, 'budget too small')
    """

    event: str
    probability: float
    interval: tuple[float, float]
    status: ReliabilityStatus
    regions: tuple[FailureRegion, ...]
    surrogate: Estimate | None
    sampled: Estimate | None
    runs: int
    met: int
    failed: int

    @property
    def converged(self) -> bool:
        """Whether the status is "confirmed"."""
        return self.status is ReliabilityStatus.CONFIRMED

    @property
    def advice(self) -> str:
        """That of the status."""
        return self.status.advice

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        return vars(self) | {
            "interval": list(self.interval),
            "status": self.status.value,
            "advice": self.advice,
            "regions": [region.to_dict() for region in self.regions],
            "surrogate": self.surrogate and self.surrogate._asdict(),
            "sampled": self.sampled and self.sampled._asdict(),
        }

    def __str__(self) -> str:
        lines = [
            f"P({self.event}) = {described(Estimate(self.probability, *self.interval))}: {self.status}",
            f"{self.met} of {self.runs} runs met the event" + f", and {self.failed} failed" * bool(self.failed),
        ]
        parts = {"Surrogate": self.surrogate, "Importance-sampled runs": self.sampled}
        lines += [f"{name}: {described(part)}" for name, part in parts.items() if part]
        lines += [f"Region {number}: {region}" for number, region in enumerate(self.regions[:SHOWN_REGIONS], 1)]
        return "\n".join([*lines, self.advice or "A region that has left no trace in any run is not counted."])

    __repr__ = __str__


def described(estimate: Estimate) -> str:
    probability, low, high = (f"{value:.{3 if estimate.low < 0.9 else 6}g}" for value in estimate)
    return f"{probability} (95% interval {low} to {high})"
