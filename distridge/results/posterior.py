"""The result of `calibrate`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from distridge.analysis.calibration import findings
from distridge.analysis.calibration.diagnostics import convergence
from distridge.analysis.calibration.likelihood import Term
from distridge.analysis.calibration.target import Target
from distridge.analysis.calibration.tempering import sample
from distridge.analysis.surrogate import check_level, with_unit
from distridge.errors import import_extra
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import PlacedOutput
from distridge.numerics.space import InputSpace

MAX_R_HAT, MIN_ESS = 1.02, 400
SHOWN_INPUTS, SHOWN_DIRECTIONS, SHOWN_WEIGHTS = 10, 3, 5
PRIOR_DRAWS, FIT_DRAWS, FIT_VALUES = 2000, 400, 2**23


class CalibrationStatus(StrEnum):
    """How a calibration went. Each is equal to its text.

    Example:
        >>> dr.CalibrationStatus.CONVERGED == "converged"
        True
    """

    CONVERGED = "converged"
    UNCONVERGED = "unconverged"
    OUTSIDE = "outside"
    SCATTERED = "scattered"

    @property
    def advice(self) -> str:
        """What to do about it. It is empty for "converged"."""
        return ADVICE.get(self, "")


ADVICE = {
    CalibrationStatus.UNCONVERGED: "The chains disagree, or have too few effective draws. Raise draws.",
    CalibrationStatus.OUTSIDE: "The measurement lies outside what the model can give, so the posterior is only the "
    "least bad fit. Check the units of observed and noise, widen the inputs' distributions and add runs there, or "
    "count the simulator's own flaws in noise.",
    CalibrationStatus.SCATTERED: "The noise is too small, and so the posterior is too narrow. Give as noise the "
    "standard deviation of one measurement.",
}


class OutputFit(NamedTuple):
    """An output as it was measured, and as the surrogate gives it under the posterior. All have the output's shape.

    `observed` is the mean of the repeats, and `noise` its deviation. `low` and `high` hold 95% of the draws.
    """

    layout: PlacedOutput
    observed: Array
    noise: Array
    low: Array
    median: Array
    high: Array

    @classmethod
    def of(cls, term: Term, z: Array) -> Self:
        response, measured = term.response, term.measurement
        values = response.centre + response.values(z[: max(40, FIT_VALUES // len(term.seen))]) @ response.basis
        parts = measured.value, measured.noise, *np.quantile(values, [0.025, 0.5, 0.975], axis=0)
        return cls(measured.layout, *(part.reshape(measured.layout.shape) for part in parts))


@dataclass(frozen=True, eq=False, repr=False)
class InputPosterior:
    """Draws of the inputs, given a measurement.

    Attributes:
        samples: (chain, draw, input), in physical units. A category is its label's position.
        prior_samples: (draw, input), from the prior.
        directions: (m, k), orthonormal in the normalised inputs: the combinations that the data inform, best first.
        information: (k,), the data's precision along each, over the prior's. It narrows by about √(1 + information).
        r_hat, ess: (m,), each input's split R-hat and bulk effective sample size.
        status: "converged", "unconverged", "outside" or "scattered", with its `advice`.
        error_over_noise: the surrogate's error where the posterior lies. Above 1, more runs would narrow the posterior.
        fits: for each measured output, its `observed` value and `noise`, and the `low`, `median` and `high` of the
            surrogate's values under the posterior.
        notes: what else to know, in sentences.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(40, 2))
        >>> model = dr.fit(dr.Samples(x, x[:, 0], inputs={"a": dr.Normal(), "b": dr.Normal()}), dim=1, degree=1)
        >>> posterior = dr.calibrate(model, observed=2.0, noise=0.1)
        >>> posterior.samples.shape, round(posterior.mean()["a"]), round(posterior.std()["a"], 1)
        ((4, 1000, 2), 2, 0.1)
        >>> low, high = posterior.interval(0.9)["a"]
        >>> posterior.to_xarray()["a"].dims, posterior.to_dict()["status"]
        (('chain', 'draw'), 'converged')
    """

    inputs: InputSpace
    samples: Array
    prior_samples: Array
    directions: Array
    information: Array
    r_hat: Array
    ess: Array
    status: CalibrationStatus
    error_over_noise: float
    fits: Mapping[str, OutputFit]
    notes: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """Of the inputs, in the order of the last axis of `samples`."""
        return self.inputs.names

    @property
    def x(self) -> Array:
        """(chain · draw, input): the draws as rows, which a model's `predict` takes."""
        return self.samples.reshape(-1, len(self.inputs))

    def mean(self) -> dict[str, float]:
        """Of each input, by name."""
        return dict(zip(self.names, self.x.mean(axis=0).tolist(), strict=True))

    def std(self) -> dict[str, float]:
        """The standard deviation of each input, by name."""
        return dict(zip(self.names, self.x.std(axis=0).tolist(), strict=True))

    def interval(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """For each input by name, the central (low, high) that holds the share `level` of the draws."""
        tail = (1 - check_level(level)) / 2
        ends = np.quantile(self.x, [tail, 1 - tail], axis=0, method="inverted_cdf")
        return dict(zip(self.names, map(tuple, ends.T.tolist()), strict=True))

    @cached_property
    def change(self) -> Array:
        """(m,): how far the data moved each input, from 0 to 1: the Kolmogorov distance from its prior."""
        pairs = zip(np.sort(self.prior_samples, axis=0).T, np.sort(self.x, axis=0).T, strict=True)

        def gap(first: Array, second: Array) -> float:
            before, after = (np.searchsorted(each, second, "right") / len(each) for each in (first, second))
            return float(np.abs(before - after).max())

        return np.array([max(gap(before, after), gap(after, before)) for before, after in pairs])

    @property
    def ranking(self) -> Array:
        """The positions of the inputs that are not fixed, from the greatest `change` down."""
        order = np.argsort(-self.change, kind="stable")
        return order[np.ptp(self.prior_samples, axis=0)[order] > 0]

    def to_xarray(self) -> Any:
        """A Dataset with a variable (chain, draw) for each input that is not fixed. ArviZ's functions take it."""
        variables = {}
        for column in np.sort(self.ranking):
            name, unit, labels = self.names[column], self.inputs.units[column], self.inputs.labels[column]
            attributes = {"units": unit, "labels": labels and json.dumps(labels)}
            values = self.samples[..., column].astype(int if labels else float)
            name = f"input_{name}" if name in ("chain", "draw") else name
            variables[name] = ("chain", "draw"), values, {key: text for key, text in attributes.items() if text}
        coords = dict(zip(("chain", "draw"), map(np.arange, self.samples.shape), strict=False))
        attributes = {"inference_library": "distridge", "status": str(self.status), "notes": " ".join(self.notes)}
        return import_extra("xarray", "xarray").Dataset(variables, coords, attributes)

    def to_dict(self) -> dict[str, Any]:
        """A summary without the draws, ready for JSON."""
        mean, std, interval = self.mean(), self.std(), self.interval()
        inputs = {
            name: {"unit": self.inputs.units[column], "mean": mean[name], "std": std[name]}
            | {"interval": list(interval[name]), "probabilities": self._probabilities(column)}
            | {key: float(getattr(self, key)[column]) for key in ("change", "r_hat", "ess")}
            for column, name in enumerate(self.names)
        }
        return {
            "outputs": list(self.fits),
            "status": str(self.status),
            "advice": self.status.advice,
            "chains": self.samples.shape[0],
            "draws": self.samples.shape[1],
            "inputs": inputs,
            "directions": self.directions.T[:SHOWN_INPUTS].tolist(),
            "information": self.information.tolist(),
            "error_over_noise": self.error_over_noise,
            "notes": list(self.notes),
        }

    def _with_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def _probabilities(self, column: int) -> dict[str, float] | None:
        if not (labels := self.inputs.labels[column]):
            return None
        shares = np.bincount(self.x[:, column].astype(int), minlength=len(labels)) / len(self.x)
        return dict(zip(map(str, labels), shares.tolist(), strict=True))

    def _table(self) -> Iterator[list[str]]:
        yield ["input", "median", "95% interval", "prior's 95%", "R-hat", "ESS"]
        for column in self.ranking[:SHOWN_INPUTS]:
            if shares := self._probabilities(column):
                likeliest = max(shares, key=shares.__getitem__)
                cells = [likeliest, f"probability {shares[likeliest]:.2f}", ""]
            else:
                cells = [*_figures(self.x[:, column]), _figures(self.prior_samples[:, column])[1]]
            name = with_unit(self.names[column], self.inputs.units[column])
            yield [name, *cells, f"{self.r_hat[column]:.3f}", f"{self.ess[column]:,.0f}"]

    def __repr__(self) -> str:
        rows, (chains, draws, _) = list(self._table()), self.samples.shape
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            f"Posterior of the inputs, given {', '.join(self.fits)}: {self.status}, {chains} chains of {draws:,} draws",
            *("  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows),
        ]
        if (hidden := len(self.ranking) - SHOWN_INPUTS) > 0:
            lines.append(f"  and {hidden:,} more that changed less. The greatest R-hat is {self.r_hat.max():.3f}.")
        count = len(self.information)
        lines.append(f"  The data inform {count} direction{'s' * (count != 1)} of the continuous inputs.")
        for number, vector in enumerate(self.directions.T[:SHOWN_DIRECTIONS]):
            largest = [i for i in np.argsort(-np.abs(vector))[:SHOWN_WEIGHTS] if abs(vector[i]) >= 0.005]
            weights = "  ".join(f"{vector[i]:+.2f} {self.names[i]}" for i in largest)
            lines.append(f"  Direction {number + 1}, information {self.information[number]:.3g}:  {weights}")
        lines.append(f"  The surrogate's error there is {self.error_over_noise:.2g} times the noise.")
        return "\n".join(lines + [f"  Note: {note}" for note in (*self.notes, self.status.advice) if note])


def _figures(values: Array) -> tuple[str, str]:
    """The median and the 95% interval, with enough digits to tell its ends apart."""
    low, median, high = np.quantile(values, [0.025, 0.5, 0.975], method="inverted_cdf")
    digits = 3 + int(np.log10(np.clip(abs(median) / (high - low), 1, 1e12))) if high > low else 6
    return f"{median:.{digits}g}", f"{low:.{digits}g} to {high:.{digits}g}"


def posterior_of(target: Target, chains: int, draws: int, seed: int) -> InputPosterior:
    """Samples the target, and checks the draws."""
    generator, prior = np.random.default_rng(seed), target.prior
    walkers = sample(target, chains, draws, generator)
    samples = prior.physical(walkers.scores).reshape(chains, draws, -1)
    r_hat, ess = convergence(samples)
    directions, information, subspace = findings.informed_directions(target, walkers, generator)
    conflicts, scatter = list(findings.conflicts(target, walkers, subspace)), list(findings.scatter(target))
    faults = {
        CalibrationStatus.SCATTERED: bool(scatter),
        CalibrationStatus.OUTSIDE: bool(conflicts),
        CalibrationStatus.UNCONVERGED: r_hat.max() > MAX_R_HAT or ess.min() < MIN_ESS,
    }
    status, *others = [status for status, holds in faults.items() if holds] or [CalibrationStatus.CONVERGED]
    z = prior.normalized(generator.permutation(walkers.scores)[:FIT_DRAWS])
    return InputPosterior(
        inputs=prior.inputs,
        samples=samples,
        prior_samples=prior.physical(prior.spread_scores(PRIOR_DRAWS, generator)),
        directions=directions,
        information=information,
        r_hat=r_hat,
        ess=ess,
        status=status,
        error_over_noise=findings.error_over_noise(target, walkers),
        fits={term.measurement.layout.name: OutputFit.of(term, z) for term in target.likelihood.terms},
        notes=(*scatter, *conflicts, *(other.advice for other in others)),
    )
