"""`optimize`: the best feasible run, from as few runs as it can."""

from collections.abc import Callable, Iterable
from typing import Any

from distridge.adaptive.loop import answer
from distridge.adaptive.optimization.best_run import BestRun
from distridge.adaptive.optimization.proposer import Optimization
from distridge.simulators.base import Simulator

__all__ = ["Optimization", "optimize"]


def optimize(
    path: Any,
    simulator: Callable[..., Any] | Simulator,
    *,
    inputs: Any = None,
    minimize: str | None = None,
    maximize: str | None = None,
    constraints: str | Iterable[Any] = (),
    budget: int,
    batch: int | None = None,
    gradient: bool | str | None = None,
    bounds: Any = None,
    noisy: bool | None = None,
    seed: int = 0,
    **options: Any,
) -> BestRun:
    """Run a simulator where it is likely to do better, and give the best feasible run. Calling again resumes.

    Args:
        path: the store of the runs. Those that it already has count, whoever chose them.
        simulator: as for `evaluate`: a function of one row (m,), a `Command` or a `UMBridge`.
        inputs: the distribution of each input, for a new store. Only their ranges and levels matter here.
        minimize: the name of a scalar output. That of a function that returns one number is "f".
        maximize: instead of `minimize`.
        constraints: limits on scalar outputs, such as `["lift >= 0.3"]`. No run needs to meet them at first.
        budget: the most calls of the simulator, with those already in the store.
        batch: the most runs in flight. The default is what the scheduler can run at once. Fewer need fewer in all.
        gradient: True if the simulator returns the pair (f, grad), or "forward" or "central" for differences.
        bounds: a mapping of names to (low, high), to one value, or to a category's labels. Without it, an input
            that has no end stops where 0.1% of its probability lies beyond.
        noisy: whether the same inputs give different results. By default, one run is repeated if that seems so.
        seed: with the scheduler "synchronous", the same seed gives the same runs.
        options: those of `evaluate`, such as `scheduler` and `timeout`.

    Returns:
        The run, with its inputs `.x` (m,) and its value `.fun`. If no run is feasible, that is an error.

    Example:
        >>> def beam(width, depth):
        ...     return {"mass": width * depth, "stress": 1 / (width * depth**2)}
        >>> inputs = {"width": dr.Uniform(0.5, 2), "depth": dr.Uniform(0.5, 2)}
        >>> goal = {"minimize": "mass", "constraints": "stress <= 1", "budget": 14}
        >>> best = dr.optimize("beam.zarr", beam, inputs=inputs, **goal, scheduler="synchronous")
        >>> round(best.fun, 1), best.constraints["stress <= 1"].value <= 1
        (0.7, True)
    """
    goal = Optimization(
        minimize=minimize, maximize=maximize, constraints=constraints, bounds=bounds, noisy=noisy, seed=seed
    )
    return answer(path, simulator, goal, inputs=inputs, budget=budget, batch=batch, gradient=gradient, **options)
