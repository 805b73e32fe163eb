"""`explore`: runs until a model is accurate enough."""

from typing import Any

from distridge.adaptive.exploration.proposer import Exploration
from distridge.adaptive.loop import answer
from distridge.results.fitted import Fitted

__all__ = ["Exploration", "explore"]


def explore(
    path: Any,
    simulator: Any,
    *,
    inputs: Any = None,
    tolerance: float,
    budget: int,
    batch: int | None = None,
    gradient: Any = False,
    output: str | list[str] | None = None,
    profile: str = "auto",
    search: str = "full",
    seed: int = 0,
    **options: Any,
) -> Fitted:
    """Add runs to a store until the validated error of its model is within `tolerance`, and give that model.

    Two fits in a row must meet the tolerance. The first of the model's `report.notes` says if the budget ended first,
    or if the simulator's noise sets a floor. The same call resumes, and so does one with a smaller tolerance.

    Args:
        path: of a new store, or of one whose runs are to be built on.
        simulator: as for `evaluate`.
        inputs: a mapping of names to distributions. Only a new store needs it.
        tolerance: for `report.validation_rmse` over `report.output_std`, of every output. 0.05 is 5%.
        budget: the most calls of the simulator, those already in the store included.
        batch: how many runs to keep going at once. By default, one for each worker.
        gradient: as for `evaluate`.
        output: a name or a list of them. By default, all.
        profile, search: as for `fit`.
        seed: for the design and the fits.
        options: the other arguments of `evaluate`, such as `scheduler` and `timeout`.

    Returns:
        What `fit` gives. Each model's `report.learning_curve.more_runs(0.01)` estimates what that tolerance would take.

    Example:
        >>> inputs = {"a": dr.Uniform(0, 1), "b": dr.Uniform(1, 2)}
        >>> model = dr.explore("runs.zarr", lambda x: x[0] * x[1], inputs=inputs, tolerance=0.01, budget=100)
        >>> model.report.validation_rmse < 0.01 * model.report.output_std
        True
    """
    goal = Exploration(tolerance=tolerance, output=output, profile=profile, search=search, seed=seed)
    return answer(path, simulator, goal, inputs=inputs, budget=budget, batch=batch, gradient=gradient, **options)
