"""The model of a curve or a field as text, as a dictionary for JSON, and as a Dataset."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.analysis.field_moments import FieldDistribution
from distridge.analysis.field_sensitivities import axis_names, without_nan
from distridge.analysis.surrogate import quantity
from distridge.errors import import_extra
from distridge.results.findings import number, percent
from distridge.results.labelled import to_dataset
from distridge.results.summaries import SHOWN_DIRECTIONS, counted, error_region, leading_inputs

if TYPE_CHECKING:
    from distridge.results.field import FieldModel

SHOWN_POINTS = 9
OF_SENSITIVITIES = ("groups", "second_order", "method")


def place(model: "FieldModel", point: int) -> str:
    """Such as "time = 30 s", for a point's place in the flat output."""
    layout, indices = model.layout, np.unravel_index(point, model.shape)
    values = {axis: along[index] for (axis, along), index in zip(layout.coords.items(), indices, strict=True)}
    return ", ".join(
        f"{axis} = {f'{value:.6g}' if isinstance(value, float) else value} {layout.coord_units.get(axis, '')}".rstrip()
        for axis, value in values.items()
    )


def _amount(model: "FieldModel", value: float) -> str:
    return quantity(number(value), model.unit)


def accuracy(model: "FieldModel") -> str:
    error, by_point = model.validation().rmse, model.pointwise_rmse
    return (
        f"Predictions of held-out runs miss by {_amount(model, error)} (root mean square over the points), which is "
        f"{percent(error / model.report.output_std)} of the standard deviation of {model.output}. The error is "
        f"greatest, {_amount(model, np.nanmax(by_point))}, at {place(model, int(np.nanargmax(by_point)))}."
    )


def directions(model: "FieldModel") -> str:
    subspace, sums = model.subspace, f"The model sums {counted(model.terms, 'fixed pattern')}."
    if not model.dim:
        return f"{sums} It changes only with discrete inputs, so it has no directions."
    return (
        f"{sums} Its points share {counted(model.dim, 'direction')} "
        f"in the space of {counted(len(model.inputs), 'input')}, with "
        f"{percent(subspace.eigenvalues[: model.dim].sum() / (subspace.trace or 1))} of the mean squared gradient."
    )


def text(model: "FieldModel") -> str:
    report, by_point = model.report, model.pointwise_rmse

    def error_text(error: float) -> str:
        return f"{_amount(model, error)} RMS, {100 * error / report.output_std:.3g}% of the output's deviation"

    rows = {
        "Runs": f"{report.rows_used:,} used, {report.rows_skipped:,} skipped",
        "Fit": f"{counted(model.terms, 'term')} of a basis, {report.passes} passes over the data",
        "Held-out error": error_text(model.validation().rmse),
        "Greatest": f"{_amount(model, np.nanmax(by_point))} RMS, at {place(model, int(np.nanargmax(by_point)))}",
        "It holds for": error_region(model),  # type: ignore[arg-type]
        "Training error": error_text(report.rmse),
    }
    for index, direction in enumerate(model.directions.T[:SHOWN_DIRECTIONS], start=1):
        rows[f"Direction {index}"] = leading_inputs(model.inputs.names, direction)
    title = f"Model of {model.title} in {counted(len(model.inputs), 'input')}: {model.layout.description.extent}"
    lines = [f"  {label:<16}{words}" for label, words in rows.items()]
    return "\n".join([title, *lines, *(f"  Note: {note}" for note in report.notes)])


def html(model: "FieldModel") -> str:
    # The classes keep MathJax from reading names with dollar signs as formulas.
    return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(repr(model))}</pre>'


def _axes(model: "FieldModel") -> dict[str, Any]:
    coords = {axis: (v if v.dtype.kind in "fiu" else v.astype(str)).tolist() for axis, v in model.coords.items()}
    return {"unit": model.unit, "shape": list(model.shape), "coords": coords, "coord_units": model.layout.coord_units}


def facts(model: "FieldModel") -> dict[str, Any]:
    return {
        "output": model.output,
        "inputs": list(model.inputs.names),
        "kind": "field",
        **_axes(model),
        "terms": model.terms,
        "dim": model.dim,
        "directions": model.directions.tolist(),
        "eigenvalues": model.subspace.eigenvalues.tolist(),
        "pointwise_rmse": without_nan(model.pointwise_rmse),
        "report": model.report.to_dict(),
    }


def dataset(model: "FieldModel") -> Any:
    xarray, report = import_extra("xarray", "xarray"), model.report
    shared = to_dataset(model.subspace) if model.terms else xarray.Dataset()
    taken = [*shared.variables, "term", "centre", "basis", "pointwise_rmse", "validation_rmse", "output_std"]
    names = axis_names(model.layout, taken)
    axes = tuple(names.values())
    units = {"units": model.unit} if model.unit else {}
    arrays = {
        "centre": (axes, model.centre, units),
        "basis": (("term", *axes), model.basis),
        "pointwise_rmse": (axes, model.pointwise_rmse, units),
        "validation_rmse": np.nan if report.validation_rmse is None else report.validation_rmse,
        "output_std": report.output_std,
    }
    coords = {names[axis]: values for axis, values in model.coords.items()} | {"term": np.arange(model.terms) + 1}
    own = xarray.Dataset(arrays, coords, {"output": model.output}).copy(deep=True)
    for axis, unit in model.layout.coord_units.items():
        own[names[axis]].attrs["units"] = unit
    return own.merge(shared)


def analysis(
    model: "FieldModel", levels: Sequence[float], thresholds: Sequence[float], options: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The text has a few of the points, and the facts have them all."""
    question = {name: value for name, value in options.items() if name != "samples"}
    spread = model.distribution(**{name: value for name, value in options.items() if name not in OF_SENSITIVITIES})
    reached = [level for level in levels if not 0 < min(level, 1 - level) < spread.resolution]
    quantiles = dict(zip(reached, spread.quantile(reached), strict=True)) if reached else {}
    chances = {threshold: spread.exceedance(threshold) for threshold in thresholds}
    columns = {"mean": spread.mean(), "deviation": spread.std(), **{f"{100 * p:g}%": v for p, v in quantiles.items()}}
    columns |= {f"P(> {threshold:.12g})": chance for threshold, chance in chances.items()}
    columns["model's error"] = model.pointwise_rmse
    # Undeclared inputs take their values from the runs, whatever those cover.
    question |= {} if model.inputs.declared.any() else {"over": "runs"}
    sensitivities = model.sensitivities(**question)
    ranking = sensitivities.along.ranking.reshape(model.centre.size, -1)
    table = [["", *columns, "main input"]]
    for point in np.unique(np.linspace(0, model.centre.size - 1, SHOWN_POINTS).round().astype(int)).tolist():
        main = sensitivities.names[ranking[point].argmax()] if ranking[point].max() > 0 else ""
        table.append([place(model, point), *(f"{values.flat[point]:.5g}" for values in columns.values()), main])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [f"Distribution of {model.title}, at {len(table) - 1} of its {counted(model.centre.size, 'point')}"]
    lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    if len(reached) < len(levels):
        lines.append("  Note: The other quantiles lie beyond the samples or the runs.")
    found = distribution_facts(model, spread, dict.fromkeys(levels) | quantiles, chances)
    return "\n".join([*lines, str(sensitivities)]), found | {"sensitivities": sensitivities.to_dict()}


def distribution_facts(
    model: "FieldModel", spread: FieldDistribution, quantiles: Mapping[float, Any], chances: Mapping[float, Any]
) -> dict[str, Any]:
    """For JSON. A quantile that is out of reach is None."""
    return {
        **_axes(model),
        "mean": without_nan(spread.mean()),
        "std": without_nan(spread.std()),
        "mean_interval": without_nan(spread.mean_interval()),
        "std_interval": without_nan(spread.std_interval()),
        "quantiles": {level: None if values is None else without_nan(values) for level, values in quantiles.items()},
        "exceedance": {threshold: without_nan(chance) for threshold, chance in chances.items()},
        "samples": len(spread.weight),
        "validation_rmse": model.report.validation_rmse,
        "pointwise_rmse": without_nan(model.pointwise_rmse),
        "notes": model.cautions,
    }
