"""Results as text for people, and as dictionaries for JSON."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.analysis.surrogate import quantity, with_unit
from distridge.numerics.arrays import Array
from distridge.numerics.names import listed
from distridge.numerics.space import InputSpace
from distridge.validation.coverage import described

if TYPE_CHECKING:
    from distridge.results.model import RidgeModel
    from distridge.subspace.spectrum import Spectrum

SHOWN_DIRECTIONS = 4
SHOWN_EIGENVALUES = 8
SHOWN_INPUTS = 5
SHOWN_UNITS = 12


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def leading_inputs(names: tuple[str, ...], direction: Array) -> str:
    """The largest components of a direction, such as `+0.77 ISC  +0.47 n`."""
    order = np.argsort(-np.abs(direction).round(9), kind="stable")
    shown = [column for column in order[:SHOWN_INPUTS] if abs(direction[column]) >= 0.02 * abs(direction[order[0]])]
    more = "  …" if 1 - np.sum(direction[shown] ** 2) > 0.005 else ""
    return "  ".join(f"{direction[column]:+.2f} {names[column]}" for column in shown) + more


def explained(relative_error: float) -> str:
    """The share of the variance, with the digits that tell it from all."""
    left = min(relative_error**2, 1)
    if left < 1e-5:
        return "over 99.999%"
    return f"{1 - left:.{max(0, int(-np.log10(left)) - 1)}%}"


def error_region(model: "RidgeModel") -> str:
    """Where the held-out error holds."""
    if model.held_out and model.held_out.remoteness:
        return "the declared inputs" + ", by how the error grows away from the runs" * bool(model.gaps)
    if model.gaps:
        return f"the runs' own region only: {described(model.gaps)}"
    return "the declared inputs" if model.inputs.declared.all() else "new runs drawn like these"


def _declarations(inputs: InputSpace) -> str:
    """What sets the inputs apart from independent numbers without units."""
    names = np.array(inputs.names)
    kinds = {
        "discrete": names[~inputs.continuous & ~inputs.categorical & ~inputs.fixed],
        "categorical": names[inputs.categorical],
        "fixed": names[inputs.fixed],
        "correlated": names[inputs.copula[0]],
    }
    units = [with_unit(name, unit) for name, unit in zip(inputs.names, inputs.units, strict=True) if unit]
    parts = [f"{kind}: {listed(own.tolist(), SHOWN_UNITS)}" for kind, own in kinds.items() if len(own)]
    parts += [f"summing to 1: {listed(names[list(group)].tolist(), SHOWN_UNITS)}" for group in inputs.shares]
    return "; ".join([listed(units, SHOWN_UNITS)] * bool(units) + parts)


def model_text(model: "RidgeModel") -> str:
    report, ridge = model.report, model.ridge

    def error_text(error: float) -> str:
        size = quantity(f"{error:.3g}", model.unit)
        return f"{size} RMS, {100 * error / report.output_std:.3g}% of the output's deviation"

    directions = f"{counted(ridge.dim, 'direction')} in {counted(len(model.inputs), 'input')}, {ridge.kind}"
    title = f"Ridge model of {model.title}: {directions}"
    passes = f"{report.passes} pass{'es' * (report.passes != 1)} over the data"
    chosen = f" ({report.rows_chosen:,} of them chosen)" * bool(report.rows_chosen)
    rows = {"Runs": f"{report.rows_used:,} used{chosen}, {report.rows_skipped:,} skipped"}
    if ridge is model:
        refined = f"directions refined, {report.status}, {counted(len(report.history) - 1, 'iteration')}"
        rows["Fit"] = f"{refined if report.refined else 'along fixed directions'}, {passes}"
        weights = {name: report.settings.get(name) for name in ("gradient_weight", "smoothing")}
        rows["Settings"] = ", ".join(
            f"{name.replace('_', ' ')} {v:.3g}" for name, v in weights.items() if v is not None
        )
    else:
        title = f"Model of {model.title} in {counted(len(model.inputs), 'input')}: {model.kind}"
        members = sorted((each for each in report.members if each.weight), key=lambda each: -each.weight)
        rows["Fit"] = "; ".join([*(f"{each.weight:.0%} {each.name}" for each in members), passes])
    if declared := _declarations(model.inputs):
        rows["Inputs"] = declared
    if report.validation_rmse is not None:
        rows |= {"Held-out error": error_text(report.validation_rmse), "It holds for": error_region(model)}
    rows["Training error"] = error_text(report.rmse)
    if ridge is not model and report.validation_rmse is not None and ridge.report.validation_rmse is not None:
        alone, whole = (
            explained(e / report.output_std) for e in (ridge.report.validation_rmse, report.validation_rmse)
        )
        rows["Best ridge"] = f"{directions}. It explains {alone} of the variance, and the model {whole}."
    for index, direction in enumerate(model.directions.T[:SHOWN_DIRECTIONS], start=1):
        rows[f"Direction {index}"] = leading_inputs(model.inputs.names, direction)
    return "\n".join([title, *(f"  {label:<16}{text}" for label, text in rows.items()), *_notes(report.notes)])


def model_dict(model: "RidgeModel") -> dict[str, Any]:
    return {
        "output": model.output,
        "unit": model.unit,
        "inputs": list(model.inputs.names),
        "input_units": list(model.inputs.units),
        "kind": model.kind,
        "dim": model.dim,
        "degree": model.degree,
        "directions": model.directions.tolist(),
        "eigenvalues": model.subspace and model.subspace.eigenvalues.tolist(),
        "report": model.report.to_dict(),
        "ridge_validation_rmse": model.ridge.report.validation_rmse,
    }


def subspace_text(subspace: "Spectrum") -> str:
    source = "gradients" if subspace.method == "gradients" else f"values ({subspace.method} fit)"
    lines = [
        f"Active subspace of {subspace.output}, from the {source} of {counted(subspace.rows_used, 'run')}: "
        f"suggested dimension {subspace.dim} of {len(subspace.inputs)}",
        "   n  eigenvalue   share" + "  95% interval            subspace error" * (subspace.reliable is not None),
    ]
    for index, value in enumerate(subspace.eigenvalues[:SHOWN_EIGENVALUES]):
        line = f"  {index + 1:>2}  {value:>10.3e}  {value / (subspace.trace or 1):>6.1%}"
        if not (subspace.eigenvalue_intervals is None or subspace.reliable is None or subspace.subspace_error is None):
            low, high = subspace.eigenvalue_intervals[index]
            interval = f"{low:.2e} to {high:.2e}" if subspace.reliable[index] else "unreliable"
            error = f"{subspace.subspace_error[index]:.3f}" if index < len(subspace.subspace_error) else ""
            line += f"  {interval:<24}{error}"
        lines.append(line.rstrip())
    for index, vector in enumerate(subspace.eigenvectors.T[: min(subspace.dim, SHOWN_DIRECTIONS)], start=1):
        lines.append(f"  Direction {index}     {leading_inputs(subspace.inputs.names, vector)}")
    return "\n".join(lines + _notes(subspace.notes))


def subspace_dict(subspace: "Spectrum") -> dict[str, Any]:
    fields = {
        name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(subspace).items()
    }
    return fields | {"inputs": list(subspace.inputs.names)}


def _notes(notes: tuple[str, ...]) -> list[str]:
    return [f"  Note: {note}" for note in notes]
