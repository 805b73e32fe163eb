"""What values an output takes: as a sentence, and as a table of quantiles."""

from dataclasses import replace

import numpy as np

from distridge.analysis.field_moments import FieldDistribution
from distridge.analysis.moment_intervals import DistributionIntervals
from distridge.analysis.moments import OutputDistribution
from distridge.analysis.tails import Weighted
from distridge.numerics.arrays import Array
from distridge.report.tables import Amounts, Table
from distridge.results.field import FieldModel
from distridge.results.field_views import place
from distridge.results.summaries import counted

LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
USUAL = (0.05, 0.5, 0.95)
CURVE_POINTS = 6


def of_scalar(found: OutputDistribution, runs: Weighted) -> tuple[str, Table]:
    """`runs` has the simulator's values at draws of the inputs. They give the answer where the model is poor."""
    model, count = found.model, len(runs.values)
    # Tails that the runs stand in for must hold a run.
    levels = [p for p in LEVELS if found.sampler or min(p, 1 - p) * len(found.bulk.values) >= 1]
    quantiles = found.quantile(levels)
    amount = Amounts(model.unit, float(np.ptp(found.quantile([0.25, 0.75]))) or found.std())
    columns = {
        "": ["Mean", "Standard deviation", *("Median" if p == 0.5 else f"{p:.0%} lie below" for p in levels)],
        "By the model": [*map(amount, (found.mean(), found.std(), *quantiles))],
    }
    cases = _over(found.sampler is None)
    caption = f"Over {cases}."
    if model.held_out:
        bounds = DistributionIntervals.of(found, 0.95)
        ends = bounds.mean(), bounds.std(), *zip(*bounds.quantile(levels), strict=True)
        columns["95% interval"] = [amount.between(*pair) for pair in ends]
        caption += " The intervals allow for the model's error."
    if count > 1:
        mean = np.average(runs.values, weights=runs.weight)
        moments = mean, np.average((runs.values - mean) ** 2, weights=runs.weight) ** 0.5
        seen = [amount(runs.quantile(p)) if min(p, 1 - p) * count >= 1 else "too few" for p in levels]
        columns[f"In {counted(count, 'run')}"] = [*map(amount, moments), *seen]
    table = Table(list(columns), list(zip(*columns.values(), strict=True)), caption)
    if model.cautions and count > 1:
        return f"In {counted(count, 'run')}, {model.output} {_usual(amount, *map(runs.quantile, USUAL))}.", table
    return f"Over {cases}, {model.output} {_usual(amount, *map(found.bulk.quantile, USUAL))}.", table


def of_field(model: FieldModel, found: FieldDistribution, over: str, runs: Array) -> tuple[str, Table]:
    """At the point that varies most, and along a curve or at a field's extremes. `runs` are as for `of_scalar`."""
    mean, deviation = found.mean().ravel(), found.std().ravel()
    widest, defined = int(np.nanargmax(deviation)), np.flatnonzero(np.isfinite(mean))
    if max(model.shape) == mean.size:
        others = defined[np.linspace(0, len(defined) - 1, CURVE_POINTS).round().astype(int)]
        which = "along the curve"
    else:
        others, which = np.array([np.nanargmin(mean), np.nanargmax(mean)]), "where its mean is least and greatest"
    points = np.union1d(others, [widest])
    few = replace(found, centre=found.centre.ravel()[points], basis=found.basis[:, points], resolution=0)
    quantiles, errors = dict(zip(points, few.quantile(USUAL).T, strict=True)), model.pointwise_rmse.ravel()
    amounts = {point: Amounts(model.unit, max(deviation[point], deviation[widest] / 100)) for point in points}
    rows = [
        [place(model, p), *map(amounts[p], (mean[p], deviation[p], *quantiles[p], errors[p]))] for p in points.tolist()
    ]
    cases = _over(over == "runs" or not model.inputs.declared.any())
    head = ["At", "Mean", "Standard deviation", "5% lie below", "Median", "95% lie below", "Model's error"]
    table = Table(head, rows, f"Over {cases}: where {model.output} varies most, and {which}.")
    basis, usual = f"Over {cases}", _usual(amounts[widest], *quantiles[widest])
    if model.cautions and len(runs) > 1:
        values = np.ma.masked_invalid(runs.reshape(len(runs), -1))
        seen = values[:, widest := int(values.std(axis=0).argmax())].compressed()
        basis = f"In {counted(len(seen), 'run')}"
        usual = _usual(Amounts(model.unit, seen.std()), *np.quantile(seen, USUAL))
    return f"{basis}, {model.output} varies most at {place(model, widest)}. There it {usual}.", table


def _over(runs: bool) -> str:
    return "the inputs of the runs" if runs else "the inputs' distributions"


def _usual(amount: Amounts, low: float, median: float, high: float) -> str:
    return f"has a median of {amount(median)}, and lies between {amount(low)} and {amount(high)} in 9 cases of 10"
