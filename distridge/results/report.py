"""How a fit went, and how far to trust it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from distridge.models.learner import Candidate, HasSettings, Member
from distridge.numerics.state import State, migration, stored
from distridge.validation.learning_curve import LearningCurve

# A model with more directions than this, or with all of them, is a surrogate but no longer a reduction.
LOW_DIMENSION = 3
POOR_ERROR = 0.5
DO_NOT_RELY = "Do not rely on this model."


@migration("report", 1)
def _without_a_goal(state: State) -> State:
    return state | {"version": 2, "rows_chosen": 0, "learning_curve": None}


@stored(
    "report",
    2,
    "status history passes rows_used rows_skipped rows_outside_bounds rmse validation_rmse output_std settings "
    "candidates notes members rows_set_aside gradients_set_aside rows_chosen learning_curve",
)
@dataclass(frozen=True)
class FitReport(HasSettings):
    """For a blend, `status`, `history`, `settings` and `candidates` are those of its ridge.

    Attributes:
        status: "converged", "iteration limit" or "stalled".
        history: ‖r‖/‖f‖ over all rows, at the start and after each iteration. On a store larger than the pilot,
            the start is the pilot's optimum.
        passes: how many times the source was read, for all outputs together.
        rmse: the error on the fitted rows, in the output's units, like `output_std`.
        validation_rmse: the error to expect on new runs. None if every setting was given and `validate` was not.
        settings: what was given or chosen. `gradient_weight`, `smoothing` and `refined` are attributes too.
        candidates: the best ridge of each size that the search tried, simplest first.
        members: the kinds of model that were tried for a blend, with their weights and errors.
        rows_set_aside, gradients_set_aside: the rows whose values, or only gradients, the others contradict.
        rows_chosen: how many of `rows_used` a goal chose. They teach the model, and count in no statistic or error.
        learning_curve: for a model from `explore`, its error by the number of runs, with `more_runs(tolerance)`.
        notes: what else to know, in sentences.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> model = dr.fit(dr.Samples(x, x @ [3, 4, 0], inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> model.report.rows_used, model.report.to_dict()["status"]
        (60, 'converged')
    """

    status: str
    history: tuple[float, ...]
    passes: int
    rows_used: int
    rows_skipped: int
    rows_outside_bounds: int
    rmse: float
    validation_rmse: float | None
    output_std: float
    settings: Mapping[str, Any]
    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...]
    members: tuple[Member, ...]
    rows_set_aside: tuple[int, ...]
    gradients_set_aside: tuple[int, ...]
    rows_chosen: int = 0
    learning_curve: LearningCurve | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        candidates, members = [each.to_dict() for each in self.candidates], [dict(vars(each)) for each in self.members]
        curve = self.learning_curve and dict(vars(self.learning_curve))
        return self._flat() | {"candidates": candidates, "members": members, "learning_curve": curve}


def verdict(error: float, candidates: tuple[Candidate, ...], inputs: int, output_std: float) -> list[str]:
    """Plain words for when a model with this held-out error is poor, or its ridge is not of low dimension."""
    if error > POOR_ERROR * output_std:
        return [
            f"No low-dimensional ridge fits: the best model tried misses held-out runs by {error / output_std:.0%} of "
            f"the output's deviation. {DO_NOT_RELY} More runs or gradients may help, unless the output is noisy."
        ]
    low = [c for c in candidates if c.dim <= min(LOW_DIMENSION, inputs - 1)]
    if not low or any(candidate.chosen for candidate in low):
        return []
    best, chosen = min(low, key=lambda c: c.validation_rmse), next(c for c in candidates if c.chosen)
    low_error = best.validation_rmse / output_std
    detail = f"with dim={best.dim}, held-out runs are missed by {low_error:.1%} of the output's deviation"
    if low_error > (POOR_ERROR / 2 if chosen.dim > inputs / 2 else POOR_ERROR):
        return [f"No low-dimensional ridge fits: {detail}, so this ridge keeps {chosen.dim} of {inputs} directions."]
    return [f"Fewer directions give a simpler picture: {detail}."]
