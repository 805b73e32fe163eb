"""The goal "calibrate": runs go where they most reduce the surrogate's error over the posterior."""

from dataclasses import replace
from typing import Any

import numpy as np

from distridge.adaptive.calibration.emulation import EmulatedResponse, Emulation, scaled_misfits, slope
from distridge.adaptive.design import first_design
from distridge.adaptive.emulators.failures import success_chance
from distridge.adaptive.history import History
from distridge.adaptive.proposer import Progress, Proposal
from distridge.analysis.calibration.findings import error_over_noise
from distridge.analysis.calibration.likelihood import Likelihood, Term
from distridge.analysis.calibration.measurement import Measurement, check_values, measurements, named
from distridge.analysis.calibration.prior import Prior
from distridge.analysis.calibration.target import Target
from distridge.analysis.calibration.tempering import rough_sample
from distridge.analysis.field_sensitivities import without_nan
from distridge.analysis.inverse import check_size
from distridge.errors import DistridgeError, check_count
from distridge.numerics.arrays import Array, real_array
from distridge.results.posterior import InputPosterior, posterior_of

POSTERIOR = "posterior"
CHAINS, DRAWS = 4, 1000
# The candidates are so many draws of each of two chains.
CANDIDATES = 125
# They are drawn as if the surrogate's error were this many times as large, so that peaks which it misses get runs.
CAUTION = 3.0
MIN_RUNS = 4
# The processes learn their settings again whenever the runs have grown by this factor.
RELEARN = 1.15
# The goal is reached once the surrogate's error is below this share of the noise, so many runs confirm it, and one is
# within this many times the noise of the measurement. If none is, the design goes on, as a match may lie elsewhere.
NEGLIGIBLE_ERROR, CONFIRMING_RUNS, MATCHED = 0.1, 8, 3.0


class Calibration:
    """`observed`, `noise` and `output` are those of `calibrate`. `shape` is the chains and draws of the result."""

    kind = "calibrate"

    def __init__(self, *, observed: Any = None, noise: Any = None, output: str | None = None, seed: int = 0) -> None:
        if observed is None or noise is None or not isinstance(output, str | None):
            raise DistridgeError(
                "The goal 'calibrate' needs observed, the measured values, and noise, their standard deviation. "
                "output, if given, is one output's name."
            )
        self.observed, self.noise, self.output = observed, noise, output
        self.seed, self.shape = check_count("seed", seed, 0), (CHAINS, DRAWS)
        self.settings: dict[str, Any] = {"observed": _plain("observed", observed), "noise": _plain("noise", noise)}
        self.settings |= {"output": output, "seed": self.seed}
        _check_before_runs(observed, noise)
        self._emulations: list[Emulation] = []
        self._learnt_from = 0
        self._latest: tuple[int, Target, Array, float] | None = None

    def check(self, history: History) -> None:
        check_size("chains · draws", self.shape[0] * self.shape[1], len(history.inputs))
        stored = Calibration(**self.settings)._measurements(history)
        for own, plain in zip(self._measurements(history), stored, strict=True):
            if not np.array_equal([own.value, own.noise], [plain.value, plain.noise], equal_nan=True):
                raise DistridgeError(
                    f"A store keeps observed and noise without their labels. Transpose those of {own.layout.name!r} to "
                    f"the output's axes, {list(own.layout.coords)}."
                )

    def propose(self, history: History, count: int, left: int) -> Proposal:
        size = max(min(4 * int(np.sum(~history.inputs.fixed)) + 4, (len(history) + left) // 2), MIN_RUNS)
        distances = self._distances(history)
        usable, pending = int(np.isfinite(distances).sum()), int(history.pending.sum())
        if len(history) < size:
            return first_design(history, min(count, size - len(history)), self.seed, size)
        if usable < max(min(size - pending, size // 2), MIN_RUNS):
            return first_design(history, count, self.seed, size)
        if self._latest is None or self._latest[0] != usable:
            self._latest = usable, *self._sampled(history, distances)
        _, target, x, error = self._latest
        is_confirmed = np.count_nonzero(np.isfinite(distances) & (history.reasons == POSTERIOR)) >= CONFIRMING_RUNS
        x = x[:0] if is_confirmed and error < NEGLIGIBLE_ERROR else _chosen(target, history, distances, x, count)
        is_reached = error < NEGLIGIBLE_ERROR and np.nanmin(distances) < MATCHED
        if not (len(x) or pending or is_reached) and history.inputs.continuous.any():
            return first_design(history, count, self.seed, size)
        return Proposal(x, [POSTERIOR] * len(x), notes={"error_over_noise": error})

    def progress(self, history: History) -> Progress | None:
        distances = self._distances(history)
        if not np.isfinite(distances).any():
            return None
        text = f"the closest run misses by {np.nanmin(distances):.3g} × noise"
        if (error := history.notes.get("error_over_noise")) is not None:
            text += f", the surrogate by {error:.2g} × noise"
        return Progress(text, float(np.nanmin(distances)))

    def result(self, history: History) -> InputPosterior:
        distances = self._distances(history)
        if (usable := np.count_nonzero(np.isfinite(distances))) < MIN_RUNS:
            raise DistridgeError(
                f"A posterior needs {MIN_RUNS} runs that give every measured value, got {usable}. Raise budget."
            )
        posterior = posterior_of(self._target(history, distances, True), *self.shape, self.seed)
        if posterior.error_over_noise > 1:
            return posterior._with_notes("The surrogate's error widens the posterior. A larger budget would narrow it.")
        return posterior

    def _measurements(self, history: History) -> list[Measurement]:
        layout = history.layout
        chosen = layout if self.output is None else {self.output: layout.find(self.output)}
        return measurements(chosen, self.observed, self.noise)

    def _distances(self, history: History) -> Array:
        """(N,): each run's root mean square misfit, in units of the noise. NaN if it lacks a measured value."""
        if not history.done.any():
            return np.full(len(history), np.nan)
        misfits = np.hstack([scaled_misfits(history, each) for each in self._measurements(history)])
        distances = np.sqrt(np.mean(misfits**2, axis=1))
        return np.where(np.isfinite(distances), distances, np.nan)

    def _target(self, history: History, distances: Array, learn: bool, caution: float = 1.0) -> Target:
        self._emulations = self._emulations or [Emulation(each) for each in self._measurements(history)]
        terms = [
            Term.of(each.measurement, replace(each.update(history, distances, learn), caution=caution))
            for each in self._emulations
        ]
        return Target(Prior.of(history.inputs), Likelihood(terms))

    def _sampled(self, history: History, distances: Array) -> tuple[Target, Array, float]:
        """The present target, draws of it in physical units, and the surrogate's error over them."""
        usable = int(np.count_nonzero(np.isfinite(distances)))
        if learn := usable >= RELEARN * self._learnt_from:
            self._learnt_from = usable
        target = self._target(history, distances, learn, CAUTION)
        walkers = rough_sample(target, CANDIDATES, np.random.default_rng([self.seed, len(history)]))
        return target, target.prior.physical(walkers.scores), error_over_noise(target, walkers) / CAUTION


def _chosen(target: Target, history: History, distances: Array, x: Array, count: int) -> Array:
    """One by one, the draws whose runs would most reduce the error over all of them, given the runs before."""
    z, covariances, weights, noises = history.inputs.normalize(x), [], [], []
    for term in target.likelihood.terms:
        assert isinstance(term.response, EmulatedResponse)
        for process, size in zip(term.response.processes, np.linalg.norm(term.matrix, axis=0), strict=True):
            covariances.append(process.condition(history.z[history.pending]).covariance(z, z))
            weights.append((size * slope(process, process.mean(z))) ** 2)
            noises.append(process.noise**2 + 1e-12 * covariances[-1].diagonal().max() + 1e-300)
    covariance, noise = np.array(covariances), np.array(noises)[:, None]
    # An error counts by its share of the whole variance at its point, so that a few remote draws do not take every run.
    weight = np.array(weights) / (1 + np.array(weights) * covariance.diagonal(0, 1, 2).clip(0))
    success = success_chance(history, ~history.pending & np.isnan(distances))
    made = {row.tobytes() for row in history.x}
    worth = success(z) * [row.tobytes() not in made for row in x]
    chosen: list[int] = []
    while len(chosen) < count and worth.any():
        variance = covariance.diagonal(0, 1, 2).clip(0) + noise
        gain = np.sum((weight[:, None] @ covariance**2)[:, 0] / variance, axis=0)
        chosen.append(best := int(np.argmax(worth * (gain + 1e-100))))
        worth = worth * (x != x[best]).any(axis=1)
        covariance = covariance - covariance[:, :, [best]] * covariance[:, [best]] / variance[:, best, None, None]
    return x[chosen]


def _plain(argument: str, given: Any) -> Any:
    """Ready for JSON."""
    if (entries := named(given)) is not None:
        return {name: without_nan(real_array(argument, values).astype(float)) for name, values in entries.items()}
    return without_nan(real_array(argument, given).astype(float))


def _check_before_runs(observed: Any, noise: Any) -> None:
    """All that can be known without the outputs' shapes."""
    values, deviations = named(observed), named(noise)
    if values == {} or (values and deviations is not None and not values.keys() <= deviations.keys()):
        raise DistridgeError(
            f"observed must name outputs, and noise each of those, got {list(values or ())} and "
            f"{list(deviations or ())}."
        )
    for name, given in (values or {"": observed}).items():
        numbers = real_array("observed", given).astype(float)
        for own in [deviations[name]] if values and deviations else (deviations or {"": noise}).values():
            own = real_array("noise", own).astype(float)
            # An array may have anything where nothing was measured.
            is_alike = own.shape == numbers.shape[numbers.ndim - own.ndim :]
            check_values(numbers, np.broadcast_to(own if is_alike else np.nanmax(own, initial=0), numbers.shape))
