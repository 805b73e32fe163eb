"""What a model says, in plain words."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from distridge.analysis.surrogate import quantity
from distridge.results.report import LOW_DIMENSION
from distridge.results.summaries import counted, explained

if TYPE_CHECKING:
    from distridge.results.model import RidgeModel

NEGLIGIBLE_SHARE = 0.01
FEW_HELD_OUT = 50
# A miss of this many times the typical one is no chance event.
OUTLYING = 6.0


def percent(share: float) -> str:
    if abs(share) < 1e-4:
        return "under 0.01%"
    return f"{100 * share:,.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def number(value: float, spread: float = math.inf) -> str:
    """Three significant digits, or as many as tell apart values that differ by about `spread`.

    A spread of 0 is for exact values, which get the digits that they need.
    """
    if not (spread > 0 and value and math.isfinite(value)):
        return f"{value + 0.0:,.12g}"
    digits = min(3 + int(math.log10(max(abs(value) / spread, 1))), 15)
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    return f"{float(scientific):,.{max(digits - 1 - exponent, 0)}f}" if -4 <= exponent < 9 else scientific


def listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def relative_error(model: "RidgeModel") -> float | None:
    error = model.report.validation_rmse
    return None if error is None else error / model.report.output_std


def directions(model: "RidgeModel") -> str:
    ridge = model.ridge
    report, error = ridge.report, relative_error(ridge)
    text = (
        f"The {'model' if ridge is model else 'best ridge'} uses {counted(ridge.dim, 'direction')} in the space of "
        f"{counted(len(model.inputs), 'input')}, and is a {ridge.kind}."
    )
    if error is None:
        return text
    text += f" It explains {explained(error)} of the variance of held-out runs."
    if ridge is not model:
        text += f" The model, a {model.kind}, explains {explained(relative_error(model) or 0)}."
    simpler = [
        f"{explained(min(errors) / report.output_std)} with {counted(dim, 'direction')}"
        for dim in range(1, min(model.dim, LOW_DIMENSION + 1))
        if (errors := [tried.validation_rmse for tried in report.candidates if tried.dim == dim])
    ]
    return f"{text} A simpler ridge explains {listed(simpler)}." if simpler else text


def accuracy(model: "RidgeModel") -> str:
    report, runs = model.report, model.held_out
    error = report.rmse if runs is None else runs.rmse
    size = (
        f"by {quantity(number(error), model.unit)} (root mean square), which is "
        f"{percent(error / report.output_std)} of the standard deviation of {model.output}"
    )
    if runs is None:
        return f"The model misses the runs that it was fitted to {size}. Its error on new runs is unknown."
    misses = np.abs(runs.actual - runs.predicted)
    most = float(np.quantile(misses, 0.95, weights=runs.weight, method="inverted_cdf"))
    return (
        f"Predictions of {len(misses):,} runs held out of the fit miss {size}. "
        f"95% of them are within {quantity(number(most), model.unit)}, "
        f"and the worst is off by {quantity(number(misses.max()), model.unit)}."
    )


def cautions(model: "RidgeModel") -> list[str]:
    report, found = model.report, []
    if model.held_out is None:
        found.append("No runs were held out, so the model may be worse than it looks. Fit it with validation.")
    elif (count := len(model.held_out.actual)) < FEW_HELD_OUT:
        # Of chosen runs, a note says more. An error near 0 may well be off by a factor.
        if model.extent.is_sample and model.held_out.rmse > NEGLIGIBLE_SHARE**2 * report.output_std:
            found.append(f"The error was measured on only {count} runs, so it is itself rough.")
    elif (worst := np.abs(model.held_out.actual - model.held_out.predicted).max()) > max(
        OUTLYING * model.held_out.rmse, NEGLIGIBLE_SHARE * report.output_std
    ):
        found.append(
            f"A few runs are missed by far more than the rest, the worst by {worst / model.held_out.rmse:.0f} times "
            "the typical error. Check any single prediction that matters with the simulator."
        )
    # That a simpler model would do is no cause for distrust, and `directions` says it.
    return found + [note for note in report.notes if not note.startswith("Fewer directions")]
