"""How a fit went, and how far to trust it."""

from dataclasses import asdict, dataclass
from typing import Any

# A model with more directions than this, or with all of them, is a surrogate but no longer a reduction.
LOW_DIMENSION = 3
POOR_ERROR = 0.5


@dataclass(frozen=True)
class Candidate:
    """A model that cross-validation tried. Errors are in the output's units; `degree` is None for a process."""

    dim: int
    degree: int | None
    gradient_weight: float
    smoothing: float
    refined: bool
    validation_rmse: float
    standard_error: float
    chosen: bool


@dataclass(frozen=True)
class FitReport:
    """
    Attributes:
        status: "converged", "iteration limit" or "stalled".
        history: ‖r‖/‖f‖ over all rows, at the start and after each iteration. On a store larger than the pilot,
            the start is the pilot's optimum.
        passes: how many times the source was read.
        rmse: the error on the fitted rows, in the output's units, like `output_std`.
        validation_rmse: the error on held-out rows. None if every setting was given and `validate` was not.
        refined: whether the directions were optimised, and not just the leading eigenvectors.
        candidates: the best model of each size that cross-validation tried, simplest first.
        notes: what else to know, in sentences.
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
    gradient_weight: float
    smoothing: float
    refined: bool
    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def verdict(candidates: tuple[Candidate, ...], inputs: int, output_std: float) -> list[str]:
    """Plain words for when cross-validation found no ridge of low dimension."""
    chosen = next(candidate for candidate in candidates if candidate.chosen)
    error = chosen.validation_rmse / output_std
    if error > POOR_ERROR:
        return [
            f"No low-dimensional ridge fits: the best one tried misses held-out runs by {error:.0%} of the output's "
            "deviation. Do not rely on this model. More runs or gradients may help, unless the output is noisy."
        ]
    low = [c for c in candidates if c.dim <= min(LOW_DIMENSION, inputs - 1)]
    if not low or chosen in low:
        return []
    best = min(low, key=lambda candidate: candidate.validation_rmse)
    low_error = best.validation_rmse / output_std
    detail = f"with dim={best.dim}, held-out runs are missed by {low_error:.1%} of the output's deviation"
    if low_error > (POOR_ERROR / 2 if chosen.dim > inputs / 2 else POOR_ERROR):
        return [f"No low-dimensional ridge fits: {detail}, so this model keeps {chosen.dim} of {inputs} directions."]
    return [f"Fewer directions give a simpler picture: {detail}."]
