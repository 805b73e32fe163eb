"""What a model says, in plain words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.results.report import POOR_ERROR, verdict
from distridge.results.summaries import counted

if TYPE_CHECKING:
    from distridge.results.model import RidgeModel

MAIN_SHARE = 0.8
MOST_NAMED = 6
NEGLIGIBLE_SHARE = 0.01
FEW_HELD_OUT = 50
UNSETTLED_SUBSPACE = 0.3
# How much worse than on held-out runs a model may do on the store's before it is said not to fit them.
MISFIT = 2.0


def percent(share: float) -> str:
    if abs(share) < 1e-4:
        return "under 0.01%"
    return f"{100 * share:,.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def number(value: float) -> str:
    """Three significant digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def profile(model: "RidgeModel") -> str:
    return "a Gaussian process" if model.degree is None else f"a polynomial of degree {model.degree}"


def relative_error(model: "RidgeModel") -> float | None:
    error = model.report.validation_rmse
    return None if error is None else error / model.report.output_std


def is_poor(model: "RidgeModel") -> bool:
    return (relative_error(model) or 0) > POOR_ERROR


def directions(model: "RidgeModel") -> str:
    report = model.report
    text = (
        f"The model is {profile(model)} along {counted(model.dim, 'direction')} in the space of "
        f"{counted(len(model.inputs), 'input')}."
    )
    errors = {
        dim: min(errors)
        for dim in range(1, min(model.dim, 4))
        if (errors := [tried.validation_rmse for tried in report.candidates if tried.dim == dim])
    }
    shares = [
        f"{counted(dim, 'direction')} explain{'s' * (dim == 1)} {_explained(error / report.output_std)}"
        for dim, error in errors.items()
    ]
    if shares and (error := relative_error(model)) is not None:
        text += f" Of the variance of held-out runs, {', '.join(shares)}, and this model {_explained(error)}."
    return text


def main_inputs(sensitivities: Any) -> list[int]:
    """The fewest inputs that hold most of the total indices, largest first."""
    order = np.argsort(-sensitivities.total, kind="stable")
    before = np.cumsum(sensitivities.total[order]) - sensitivities.total[order]
    return order[before <= MAIN_SHARE * sensitivities.total.sum()][:MOST_NAMED].tolist()


def inputs(sensitivities: Any) -> str:
    names, total, main = sensitivities.names, sensitivities.total, main_inputs(sensitivities)
    shares = listed([f"{names[column]} ({percent(total[column])})" for column in main])
    text = f"{shares} matter{'s' * (len(main) == 1)} most, by share of the variance, interactions included."
    idle = [names[column] for column in np.flatnonzero(total < NEGLIGIBLE_SHARE) if column not in main]
    if idle:
        which = listed(idle) if len(idle) <= MOST_NAMED else f"{len(idle):,} of the {len(names):,} inputs"
        text += f" {which} {'each have' if len(idle) > 1 else 'has'} under {NEGLIGIBLE_SHARE:.0%}."
    return text


def accuracy(model: "RidgeModel") -> str:
    report, runs = model.report, model.held_out
    error = report.rmse if runs is None else runs.rmse
    size = (
        f"by {number(error)} (root mean square), which is {percent(error / report.output_std)} of the "
        f"standard deviation of {model.output}"
    )
    if runs is None:
        return f"The model misses the runs that it was fitted to {size}. Its error on new runs is unknown."
    misses = np.abs(runs.actual - runs.predicted)
    most = float(np.quantile(misses, 0.95, weights=runs.weight, method="inverted_cdf"))
    return (
        f"Predictions of {len(misses):,} runs held out of the fit miss {size}. "
        f"95% of them are within {number(most)}, and the worst is off by {number(misses.max())}."
    )


def cautions(model: "RidgeModel") -> list[str]:
    report, found = model.report, []
    if model.held_out is None:
        found.append("No runs were held out, so the model may be worse than it looks. Fit it with validation.")
    elif (count := len(model.held_out.actual)) < FEW_HELD_OUT:
        found.append(f"The error was measured on only {count} runs, so it is itself rough.")
    # Unless it says that the model is poor, the verdict is about its size, which `directions` covers.
    covered = verdict(report.candidates, len(model.inputs), report.output_std) if report.candidates else []
    return found + [note for note in report.notes if is_poor(model) or note not in covered]


def subspace_cautions(subspace: Any) -> list[str]:
    found = []
    if subspace.method != "gradients":
        found.append("There are no gradients, so the directions are estimated from the values alone.")
    errors = subspace.subspace_error
    if errors is not None and len(errors) and errors[0] > UNSETTLED_SUBSPACE:
        found.append(
            f"The first eigenvector is not settled: resampling the runs turns it by about "
            f"{np.degrees(np.arcsin(min(errors[0], 1))):.0f}°. Read little into its single weights."
        )
    return found


def store_cautions(model: "RidgeModel", usable_runs: int, error: float) -> list[str]:
    """For a saved model, whose store may have changed. `error` is the model's on the store's runs."""
    report, found = model.report, []
    if error > MISFIT * max(report.rmse, report.validation_rmse or 0, 1e-6 * report.output_std):
        found.append(
            f"The model misses this store's runs by {number(error)} (root mean square), far more than when it was "
            "fitted. It may be of other runs. Fit it again."
        )
    if usable_runs != report.rows_used:
        found.append(
            f"The model was fitted to {counted(report.rows_used, 'run')}, and the store has {usable_runs:,} usable "
            "ones. The errors and weights are those of the fit; the shadow plots show the store."
        )
    return found


def _explained(relative_error: float) -> str:
    """The share of the variance, with the digits that tell it from all."""
    left = min(relative_error**2, 1)
    if left < 1e-5:
        return "over 99.999%"
    return f"{1 - left:.{max(0, int(-np.log10(left)) - 1)}%}"
