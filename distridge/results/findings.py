"""What a model says, in plain words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.analysis.domain import domain
from distridge.analysis.surrogate import quantity
from distridge.results.report import LOW_DIMENSION
from distridge.results.summaries import counted, explained

if TYPE_CHECKING:
    from distridge.results.model import RidgeModel

MAIN_SHARE = 0.9
MAX_NAMED = 6
NEGLIGIBLE_SHARE = 0.01
FEW_HELD_OUT = 50
# A miss of this many times the typical one is no chance event.
OUTLYING = 6.0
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


def relative_error(model: "RidgeModel") -> float | None:
    error = model.report.validation_rmse
    return None if error is None else error / model.report.output_std


def is_poor(model: "RidgeModel") -> bool:
    return bool(model.cautions)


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


def main_inputs(sensitivities: Any) -> list[int]:
    """The fewest inputs that hold most of the total indices or Shapley effects, largest first."""
    ranking = sensitivities.ranking
    order = np.argsort(-ranking, kind="stable")
    before = np.cumsum(ranking[order]) - ranking[order]
    return order[before <= MAIN_SHARE * ranking.sum()][:MAX_NAMED].tolist()


def inputs(sensitivities: Any) -> str:
    names, total, main = sensitivities.names, sensitivities.ranking, main_inputs(sensitivities)
    shares = listed([f"{names[column]} ({percent(total[column])})" for column in main])
    rule = "interactions included" if sensitivities.method == "sobol" else "as Shapley effects divide it"
    text = f"{shares} matter{'s' * (len(main) == 1)} most, by share of the variance, {rule}."
    idle = [names[column] for column in np.flatnonzero(total < NEGLIGIBLE_SHARE) if column not in main]
    if idle:
        which = listed(idle) if len(idle) <= MAX_NAMED else f"{len(idle):,} of the {len(names):,} inputs"
        text += f" {which} {'each have' if len(idle) > 1 else 'has'} under {NEGLIGIBLE_SHARE:.0%}."
    return text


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
        f"95% of them are within {number(most)}, and the worst is off by {number(misses.max())}."
    )


def cautions(model: "RidgeModel") -> list[str]:
    report, found = model.report, []
    if model.held_out is None:
        found.append("No runs were held out, so the model may be worse than it looks. Fit it with validation.")
    elif (count := len(model.held_out.actual)) < FEW_HELD_OUT:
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


def reach(model: "RidgeModel") -> str:
    """How much of the domain the runs leave untested."""
    possible, reached = domain(model), model.ridge.visited.active[:, 0]
    text = f"The runs span about {reached.min():.2g} to {reached.max():.2g} in the first active variable"
    if np.isfinite([possible.low[0], possible.high[0]]).all():
        text += f", and the inputs' ranges allow {possible.low[0]:.2g} to {possible.high[0]:.2g}"
    return f"{text}. Predictions beyond the runs are untested."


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


def failure_cautions(found: Any) -> list[str]:
    count = f"{found.failed:,} of the {found.tried:,} runs that were tried failed."
    if found.regions and len(found.sample) < found.tried:
        count += " The counts that follow may be of a sample."
    if not found.regions:
        return [count]
    where = "; and where ".join(map(str, found.regions))
    return [f"{count} Failures cluster where {where}. Do not trust the model there. The gap may bias it elsewhere."]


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
