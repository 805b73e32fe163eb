"""Results as text for people, and as dictionaries for JSON."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.numerics.arrays import Array

if TYPE_CHECKING:
    from distridge.methods.subspace import Spectrum
    from distridge.results.model import RidgeModel

SHOWN_DIRECTIONS = 4
SHOWN_EIGENVALUES = 8
SHOWN_INPUTS = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def leading_inputs(names: tuple[str, ...], direction: Array) -> str:
    """The largest components of a direction, such as `+0.77 ISC  +0.47 n`."""
    order = np.argsort(-np.abs(direction).round(9), kind="stable")
    shown = [column for column in order[:SHOWN_INPUTS] if abs(direction[column]) >= 0.02 * abs(direction[order[0]])]
    more = "  …" if 1 - np.sum(direction[shown] ** 2) > 0.005 else ""
    return "  ".join(f"{direction[column]:+.2f} {names[column]}" for column in shown) + more


def model_text(model: "RidgeModel") -> str:
    report = model.report
    profile = "Gaussian process" if model.degree is None else f"polynomial of degree {model.degree}"
    errors = {"Held-out error": report.validation_rmse, "Training error": report.rmse}
    iterations = counted(len(report.history) - 1, "iteration")
    progress = f"directions refined, {report.status}, {iterations}" if report.refined else "along fixed directions"
    rows = {
        "Runs": f"{report.rows_used:,} used, {report.rows_skipped:,} skipped",
        "Fit": f"{progress}, {report.passes} pass{'es' * (report.passes != 1)} over the data",
        "Settings": f"gradient weight {report.gradient_weight:.3g}, smoothing {report.smoothing:.3g}",
    }
    for label, error in errors.items():
        if error is not None:
            rows[label] = f"{error:.3g} RMS, {100 * error / report.output_std:.3g}% of the output's deviation"
    for index, direction in enumerate(model.directions.T[:SHOWN_DIRECTIONS], start=1):
        rows[f"Direction {index}"] = leading_inputs(model.inputs.names, direction)
    title = (
        f"Ridge model of {model.output}: {counted(model.dim, 'direction')} in "
        f"{counted(len(model.inputs), 'input')}, {profile}"
    )
    return "\n".join([title, *(f"  {label:<16}{text}" for label, text in rows.items()), *_notes(report.notes)])


def model_dict(model: "RidgeModel") -> dict[str, Any]:
    return {
        "output": model.output,
        "inputs": list(model.inputs.names),
        "dim": model.dim,
        "degree": model.degree,
        "directions": model.directions.tolist(),
        "eigenvalues": model.subspace and model.subspace.eigenvalues.tolist(),
        "report": model.report.to_dict(),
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
