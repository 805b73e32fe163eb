"""Which inputs matter to a model."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from distridge.analysis.moments import output_distribution, undeclared_inputs
from distridge.analysis.sampler import ActiveSampler, normal_scores
from distridge.analysis.surrogate import Surrogate
from distridge.errors import DistridgeError, check_count, import_extra
from distridge.numerics.arrays import Array
from distridge.numerics.marginals import MAX_LEADING, Marginals
from distridge.numerics.predictor import in_tiles, predicted
from distridge.numerics.symmetric import eigenpairs
from distridge.validation.coverage import mean_ranks

MEASURES = ("first_order", "total", "activity", "derivative")
# By default, the samples are as many as this number of the profile's intermediate values allows.
WORK = 2**28
SMALL_SHARE = 1e-3
SHOWN_INPUTS = 25


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivities:
    """Measures of the surrogate, each with one entry an input.

    Attributes:
        first_order: the Sobol index, which is the share of the variance that the input causes alone.
        total: the total Sobol index, which adds its interactions.
        derivative: E[(∂f/∂zᵢ)²], in normalised inputs and the output's units.
        activity: the part of `derivative` that lies along the `dim` most active directions.
    """

    output: str
    names: tuple[str, ...]
    first_order: Array
    total: Array
    activity: Array
    derivative: Array
    dim: int
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        shown = np.argsort(-self.total, kind="stable")[:SHOWN_INPUTS]
        width = max(5, *(len(self.names[column]) for column in shown))
        lines = [
            f"Sensitivities of {self.output} (activity at dimension {self.dim})",
            f"  {'input':<{width}}  first order   total    activity  derivative",
            *(
                f"  {self.names[i]:<{width}}  {self.first_order[i]:>11.3f}  {self.total[i]:>6.3f}"
                f"  {self.activity[i]:>10.3e}  {self.derivative[i]:>10.3e}"
                for i in shown
            ),
        ]
        if hidden := len(self.names) - len(shown):
            lines.append(f"  and {hidden:,} more, whose totals sum to {np.delete(self.total, shown).sum():.3f}")
        return "\n".join(lines + [f"  Note: {note}" for note in self.notes])

    def to_xarray(self) -> Any:
        measures = {measure: ("input", getattr(self, measure)) for measure in MEASURES}
        attributes = {"output": self.output, "notes": " ".join(self.notes)}
        return import_extra("xarray", "xarray").Dataset(measures, {"input": list(self.names)}, attributes)

    def to_dict(self) -> dict[str, Any]:
        measures = {measure: getattr(self, measure).tolist() for measure in MEASURES}
        return {"output": self.output, "names": list(self.names), **measures, "dim": self.dim, "notes": self.notes}


def sensitivities(
    model: Surrogate, dim: int, samples: int | None, seed: int, over: str, extrapolate: bool
) -> Sensitivities:
    if samples is None:
        evaluations = 4 * min(len(model.inputs), MAX_LEADING)
        samples = int(np.clip(WORK // (evaluations * model.profile.width), 2**10, 2**15))
    if over == "inputs" and not extrapolate:
        model.require_cover("the sensitivities", model.gaps, "over='runs'")
    values, turn = eigenpairs(
        _gradient_moments(model, *output_distribution(model, samples, seed, over, True).active)[1]
    )
    vectors = model.span @ turn
    activity, derivative = activity_scores(values, vectors, dim), activity_scores(values, vectors, len(values))
    observed = undeclared_inputs(model) | (over == "runs")
    marginals, notes = Marginals.of(model.inputs, model.extent, observed), list(model.cautions)
    if over == "runs" and any(gap.kind == "joint" for gap in model.gaps):
        first_order, total = _dependent_indices(model, marginals, samples, seed)
        notes.append(
            "The inputs are not independent in the runs, so the indices keep their rank correlations: first order "
            "includes what an input tells of the others, and total is only what it adds to them."
        )
    else:
        first_order, total = _sobol_indices(model, marginals, samples, seed)
        if observed.any():
            which = "the" if over == "runs" else "undeclared"
            notes.append(f"The Sobol indices take {which} inputs as independent, each with the values of its runs.")
    return Sensitivities(model.output, model.inputs.names, first_order, total, activity, derivative, dim, tuple(notes))


def activity_scores(eigenvalues: Array, eigenvectors: Array, dim: int) -> Array:
    if check_count("dim", dim) > len(eigenvalues):
        raise DistridgeError(f"dim must be at most the number of directions, {len(eigenvalues)}, got {dim}.")
    return eigenvectors[:, :dim] ** 2 @ eigenvalues[:dim]


def _gradient_moments(model: Surrogate, active: Array, weight: Array) -> tuple[Array, Array]:
    """E[∇g] and E[∇g ∇gᵀ]."""
    gradients, share = in_tiles(model.profile.gradient, active, model.profile.width), weight / weight.sum()
    return share @ gradients, gradients.T * share @ gradients


def _sobol_indices(model: Surrogate, marginals: Marginals, samples: int, seed: int) -> Array:
    """(2, m): the first-order and the total indices.

    Two independent draws swap one input. The changes that this makes to each share only the input's own effect.
    """
    sampler, reach = ActiveSampler.of(marginals, model.span), marginals.moments[1][:, None] * model.span
    value, pilot = partial(predicted, model.profile), sampler.draw(next(normal_scores(2**8, sampler.width, seed)))[0]
    squares = np.sum(reach @ _gradient_moments(model, pilot, np.ones(len(pilot)))[1] * reach, axis=1)
    swapped = np.flatnonzero(squares[sampler.leading] > SMALL_SHARE * squares.sum() / model.dim)
    sums, outputs, moments = np.zeros((2, len(swapped))), [], []
    for scores in normal_scores(samples, 2 * sampler.width, seed):
        (y_a, z_a), (y_b, z_b) = sampler.draw(scores[:, ::2]), sampler.draw(scores[:, 1::2])
        f_a, f_b = value(y_a), value(y_b)
        outputs += [f_a, f_b]
        moments.append(_gradient_moments(model, y_a, np.ones(len(y_a))))
        for place, column in enumerate(swapped):
            move = np.outer(z_b[:, column] - z_a[:, column], sampler.loadings[column])
            change_a, change_b = value(y_a + move) - f_a, f_b - value(y_b - move)
            sums[:, place] += change_a @ change_b, (change_a @ change_a + change_b @ change_b) / 2
    # The other inputs matter so little that the profile is taken as linear over their range.
    mean, square = (np.mean(moment, axis=0) for moment in zip(*moments, strict=True))
    variances, output = np.array([(reach @ mean) ** 2, np.sum(reach @ square * reach, axis=1)]), np.concatenate(outputs)
    variances[:, sampler.leading[swapped]] = sums / len(output)
    return np.clip(variances / (output.var() or np.inf), 0, 1)


def _dependent_indices(model: Surrogate, marginals: Marginals, samples: int, seed: int) -> Array:
    """The same for inputs that a Gaussian copula joins (Kucherenko, Tarantola and Annoni, 2012)."""
    scores = special.ndtri(mean_ranks(model.extent.points))
    scores /= np.maximum(scores.std(axis=0), 1e-300)
    values, vectors = eigenpairs(scores.T @ scores / len(scores))
    values += 1e-8
    correlation, precision = vectors * values @ vectors.T, vectors / values @ vectors.T

    def value(at: Array) -> Array:
        return predicted(model.profile, marginals.at(at)[0] @ model.span)

    sums, outputs = np.zeros((2, len(values))), []
    for block in normal_scores(samples, 2 * len(values), seed):
        one, other = (part @ (vectors * np.sqrt(values)).T for part in (block[:, ::2], block[:, 1::2]))
        f_one, f_other = value(one), value(other)
        outputs += [f_one, f_other]
        for column, (together, given) in enumerate(zip(correlation, precision, strict=True)):
            # The other draw with this one's input, and this draw with the input drawn anew given the rest.
            shared, redrawn = other + np.outer(one[:, column] - other[:, column], together), one.copy()
            redrawn[:, column] += (other - one) @ given / given[column]
            change = value(redrawn) - f_one
            sums[:, column] += 2 * (f_one - f_one.mean()) @ (value(shared) - f_other), change @ change
    output = np.concatenate(outputs)
    return np.clip(sums / (len(output) * output.var() or np.inf), 0, 1)
