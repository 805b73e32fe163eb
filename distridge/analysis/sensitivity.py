"""Which inputs matter to a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.analysis.marginals import ActiveSampler, Marginals, normal_scores
from distridge.analysis.moments import active_sample, in_tiles, relies_on_runs
from distridge.errors import DistridgeError, check_count, import_extra
from distridge.numerics.arrays import Array
from distridge.numerics.surrogate import Surrogate
from distridge.numerics.symmetric import eigenpairs

MEASURES = ("first_order", "total", "activity", "derivative")
# By default, the samples are as many as this number of the profile's intermediate values allows.
WORK = 2**28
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
        return import_extra("xarray", "xarray").Dataset(measures, {"input": list(self.names)}, {"output": self.output})

    def to_dict(self) -> dict[str, Any]:
        measures = {measure: getattr(self, measure).tolist() for measure in MEASURES}
        return {"output": self.output, "names": list(self.names), **measures, "dim": self.dim, "notes": self.notes}


def sensitivities(model: Surrogate, dim: int, samples: int | None = None, seed: int = 0) -> Sensitivities:
    marginals = Marginals.of(model.inputs, model.coverage)
    sampler = ActiveSampler.of(marginals, model.directions)
    if samples is None:
        samples = int(np.clip(WORK // (4 * len(sampler.leading) * model.profile.width), 2**10, 2**15))
    active, weight = active_sample(model, samples, seed)
    slopes = in_tiles(model.profile.gradient, active, model.profile.width)
    values, turn = eigenpairs(slopes.T * (weight / weight.sum()) @ slopes)
    vectors = model.directions @ turn
    activity, derivative = activity_scores(values, vectors, dim), activity_scores(values, vectors, model.dim)

    # An input that is not leading moves the active variables so little that the profile is linear over the move.
    deviation = marginals.moments[1]
    first_order = (deviation * (model.directions @ np.average(slopes, axis=0, weights=weight))) ** 2
    total = deviation**2 * derivative
    first_order[sampler.leading], total[sampler.leading], variance = _partial_variances(model, sampler, samples, seed)
    shares = (np.clip(part / (variance or np.inf), 0, 1) for part in (first_order, total))
    notes = ()
    if relies_on_runs(model):
        notes = ("The Sobol indices take undeclared inputs as independent, with the range and moments of the runs.",)
    return Sensitivities(model.output, model.inputs.names, *shares, activity, derivative, dim, notes)


def activity_scores(eigenvalues: Array, eigenvectors: Array, dim: int) -> Array:
    if check_count("dim", dim) > len(eigenvalues):
        raise DistridgeError(f"dim must be at most the number of directions, {len(eigenvalues)}, got {dim}.")
    return eigenvectors[:, :dim] ** 2 @ eigenvalues[:dim]


def _partial_variances(model: Surrogate, sampler: ActiveSampler, samples: int, seed: int) -> tuple[Array, Array, float]:
    """The leading inputs' first-order and total variances, and the whole variance.

    Two independent draws swap one input. The changes that this makes to each share only the input's own effect.
    """

    def value(active: Array) -> Array:
        return in_tiles(model.profile.value, active, model.profile.width)

    first_order, total = np.zeros((2, len(sampler.leading)))
    outputs = []
    for scores in normal_scores(samples, 2 * sampler.width, seed):
        (y_a, z_a), (y_b, z_b) = sampler.draw(scores[:, ::2]), sampler.draw(scores[:, 1::2])
        f_a, f_b = value(y_a), value(y_b)
        outputs += [f_a, f_b]
        for column, loading in enumerate(sampler.loadings):
            move = np.outer(z_b[:, column] - z_a[:, column], loading)
            change_a, change_b = value(y_a + move) - f_a, f_b - value(y_b - move)
            first_order[column] += change_a @ change_b
            total[column] += (change_a @ change_a + change_b @ change_b) / 2
    output = np.concatenate(outputs)
    return first_order / len(output), total / len(output), float(output.var())
