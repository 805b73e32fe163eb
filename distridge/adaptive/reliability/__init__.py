"""The probability of a rare event, from runs that the campaign chooses."""

from typing import Any

from distridge.adaptive.loop import answer
from distridge.adaptive.reliability.proposer import Reliability
from distridge.adaptive.reliability.result import ReliabilityResult

__all__ = ["Reliability", "reliability"]


def reliability(
    path: Any,
    simulator: Any,
    *,
    inputs: Any = None,
    event: str,
    budget: int,
    batch: int | None = None,
    gradient: bool | str | None = None,
    seed: int = 0,
    **options: Any,
) -> ReliabilityResult:
    """Find the probability that an output passes a threshold, from few runs.

    A surrogate chooses runs on the edge of the event. The last quarter of the budget goes to importance-sampled runs,
    which check the surrogate and set the interval. The same call resumes a campaign, and a larger budget extends it.

    Args:
        path: The campaign's store. Runs that it already has are used.
        simulator: As for `evaluate`.
        inputs: Each input's distribution by name, or an `Inputs`. Only a new store needs it.
        event: An output's name, one of `>`, `>=`, `<` and `<=`, and a number, such as "stress > 3.7".
        budget: The most calls of the simulator, those already in the store included.
        batch: The most runs in flight at a time. By default, one for each worker.
        gradient: As for `evaluate`. With many inputs, gradients from the simulator save most of the runs.
        seed: Of the design and of every later draw.
        **options: Those of `evaluate`, such as `scheduler` and `timeout`.

    Returns:
        The `probability`, its 95% `interval`, the event's separate `regions`, and a `status` that says whether the
        budget was enough.

    Example:
        >>> inputs = {"load": dr.LogNormal(0, 0.3), "area": dr.LogNormal(0, 0.1)}
        >>> goal = {"event": "f > 2.5", "budget": 30, "scheduler": "synchronous"}
        >>> found = dr.reliability("bar.zarr", lambda x: x[0] / x[1], inputs=inputs, **goal)
        >>> print(f"{found.probability:.0e}", found.status)
        2e-03 confirmed
    """
    proposer = Reliability(event, seed)
    return answer(path, simulator, proposer, inputs=inputs, budget=budget, batch=batch, gradient=gradient, **options)
