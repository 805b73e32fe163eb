"""Which inputs matter to a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.analysis.marginals import MOST_LEADING, ActiveSampler, Marginals, normal_scores
from distridge.analysis.moments import active_sample, in_tiles, relies_on_runs
from distridge.errors import DistridgeError, check_count, import_extra
from distridge.numerics.arrays import Array
from distridge.numerics.surrogate import Surrogate
from distridge.numerics.symmetric import eigenpairs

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
        return import_extra("xarray", "xarray").Dataset(measures, {"input": list(self.names)}, {"output": self.output})

    def to_dict(self) -> dict[str, Any]:
        measures = {measure: getattr(self, measure).tolist() for measure in MEASURES}
        return {"output": self.output, "names": list(self.names), **measures, "dim": self.dim, "notes": self.notes}


def sensitivities(model: Surrogate, dim: int, samples: int | None = None, seed: int = 0) -> Sensitivities:
    if samples is None:
        evaluations = 4 * min(len(model.inputs), MOST_LEADING)
        samples = int(np.clip(WORK // (evaluations * model.profile.width), 2**10, 2**15))
    values, turn = eigenpairs(_slope_moments(model, *active_sample(model, samples, seed))[1])
    vectors = model.directions @ turn
    activity, derivative = activity_scores(values, vectors, dim), activity_scores(values, vectors, model.dim)
    first_order, total = _sobol_indices(model, samples, seed)
    note = "The Sobol indices take undeclared inputs as independent, with the range and moments of the runs."
    notes = (note,) if relies_on_runs(model) else ()
    return Sensitivities(model.output, model.inputs.names, first_order, total, activity, derivative, dim, notes)


def activity_scores(eigenvalues: Array, eigenvectors: Array, dim: int) -> Array:
    if check_count("dim", dim) > len(eigenvalues):
        raise DistridgeError(f"dim must be at most the number of directions, {len(eigenvalues)}, got {dim}.")
    return eigenvectors[:, :dim] ** 2 @ eigenvalues[:dim]


def _slope_moments(model: Surrogate, active: Array, weight: Array) -> tuple[Array, Array]:
    """E[∇g] and E[∇g ∇gᵀ]."""
    slopes, share = in_tiles(model.profile.gradient, active, model.profile.width), weight / weight.sum()
    return share @ slopes, slopes.T * share @ slopes


def _sobol_indices(model: Surrogate, samples: int, seed: int) -> Array:
    """(2, m): the first-order and the total indices.

    Two independent draws swap one input. The changes that this makes to each share only the input's own effect.
    """

    def value(active: Array) -> Array:
        return in_tiles(model.profile.value, active, model.profile.width)

    marginals = Marginals.of(model.inputs, model.coverage)
    sampler, reach = ActiveSampler.of(marginals, model.directions), marginals.moments[1][:, None] * model.directions
    squares = np.sum(reach**2, axis=1)
    swapped = np.flatnonzero(squares[sampler.leading] > SMALL_SHARE * squares.sum() / model.dim)
    sums, outputs, moments = np.zeros((2, len(swapped))), [], []
    for scores in normal_scores(samples, 2 * sampler.width, seed):
        (y_a, z_a), (y_b, z_b) = sampler.draw(scores[:, ::2]), sampler.draw(scores[:, 1::2])
        f_a, f_b = value(y_a), value(y_b)
        outputs += [f_a, f_b]
        moments.append(_slope_moments(model, y_a, np.ones(len(y_a))))
        for place, column in enumerate(swapped):
            move = np.outer(z_b[:, column] - z_a[:, column], sampler.loadings[column])
            change_a, change_b = value(y_a + move) - f_a, f_b - value(y_b - move)
            sums[:, place] += change_a @ change_b, (change_a @ change_a + change_b @ change_b) / 2
    # The other inputs move the active variables so little that the profile is linear over the move.
    mean, square = (np.mean(moment, axis=0) for moment in zip(*moments, strict=True))
    variances, output = np.array([(reach @ mean) ** 2, np.sum(reach @ square * reach, axis=1)]), np.concatenate(outputs)
    variances[:, sampler.leading[swapped]] = sums / len(output)
    return np.clip(variances / (output.var() or np.inf), 0, 1)
