"""Gaussian processes of a measured output, which follow a campaign: one for a number, and a few for a curve."""

from dataclasses import dataclass

import numpy as np

from distridge.adaptive.emulators.emulator import Emulator
from distridge.adaptive.emulators.posterior import Posterior
from distridge.adaptive.history import History
from distridge.analysis.calibration.measurement import Measurement
from distridge.analysis.calibration.response import MAX_MODES, Response
from distridge.numerics.arrays import Array

MAX_TERMS, RUNS_A_TERM = 12, 3
# A component that varies by less than this share of the noise is left to the error of truncation.
NEGLIGIBLE = 0.1


@dataclass(frozen=True, eq=False)
class EmulatedResponse(Response):
    """The `processes` of the coefficients, with `caution` times their own deviations."""

    processes: tuple[Posterior, ...]
    caution: float = 1.0

    def values(self, z: Array) -> Array:
        return np.column_stack([process.physical(process.mean(z)) for process in self.processes])

    def gradients(self, z: Array) -> Array:
        return np.stack([slope(each, each.mean(z))[:, None] * each.gradient(z) for each in self.processes], axis=1)

    def deviations(self, z: Array) -> Array:
        moments = [(process, *process.moments(z)) for process in self.processes]
        own = [slope(each, mean) * np.hypot(spread, each.noise) for each, mean, spread in moments]
        return self.caution * np.column_stack(own)


def slope(process: Posterior, latent: Array) -> Array:
    """Of the physical output in the latent one."""
    return process.scale.spread * process.scale.warp.inverse(latent[:, None])[1][:, 0]


def scaled_misfits(history: History, measurement: Measurement) -> Array:
    """(N, measured points): each run less the measurement, in units of the noise."""
    seen = np.isfinite(measurement.value)
    return (history.results(measurement.layout.name)[:, seen] - measurement.value[seen]) / measurement.noise[seen]


class Emulation:
    """The basis of a curve is of the measured points alone, weighted by their noise."""

    def __init__(self, measurement: Measurement) -> None:
        self.measurement = measurement
        self._emulators: list[Emulator] = []

    def update(self, history: History, distances: Array, learn: bool) -> EmulatedResponse:
        """`distances` (N,) are the runs' from the measurements. They are NaN for those that lack any."""
        measurement, usable = self.measurement, np.isfinite(distances)
        columns, seen = measurement.layout.columns, np.isfinite(measurement.value)
        runs = history.results(measurement.layout.name)[usable]
        centre = runs.mean(axis=0)
        scaled = (runs - centre)[:, seen] / measurement.noise[seen]
        left, sizes, right = np.linalg.svd(scaled, full_matrices=False)
        most = min(MAX_TERMS, len(runs) // RUNS_A_TERM)
        terms = max(1, int(np.sum(sizes[:most] > NEGLIGIBLE * np.sqrt(len(runs)))))
        # Signs that stay as they are let each process start from its last settings.
        signs = np.where(right[:terms] @ np.linspace(1, 2, len(right.T)) < 0, -1, 1)
        weights = signs[:, None] * right[:terms] / measurement.noise[seen]
        coefficients = np.full((len(history), terms), np.nan)
        coefficients[usable] = left[:, :terms] * sizes[:terms] * signs
        basis = np.nan_to_num((left[:, :terms] * signs / (sizes[:terms] + 1e-300)).T @ (runs - centre))
        rest = np.nan_to_num(runs - centre - coefficients[usable] @ basis)
        nearest = np.argsort(distances[usable])[: min(max(len(runs) // 3, 2 * terms), MAX_MODES)]
        # The basis has seen these runs, and so leaves more of a new one.
        modes = rest[nearest] / np.sqrt(len(nearest)) * (len(runs) + terms) / max(len(runs) - terms, 1)
        self._emulators += [Emulator(history.inputs) for _ in range(terms - len(self._emulators))]
        processes = []
        for emulator, values, weight in zip(self._emulators, coefficients.T, weights, strict=False):
            rows = history.rows_of(values, None if history.grad is None else weight @ history.grad[:, columns][:, seen])
            processes.append(emulator.update(rows, -distances[rows.numbers], learn=learn))
        return EmulatedResponse(centre, basis, np.sum(modes**2, axis=0), modes, tuple(processes))
