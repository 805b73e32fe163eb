"""The fits of an exploration so far, and what they say of when to fit again and when to stop."""

import math
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from distridge.validation.learning_curve import LearningCurve

FIRST_RUNS = 20
# From one fit to the next the runs grow by at least MIN_STEP, and by these shares.
MIN_STEP, MIN_GROWTH, MAX_GROWTH = 8, 0.12, 0.5
# Noise is measured once an error has fallen more slowly than this power of the runs, from at least so many.
STALLED_RATE, STALLED_RUNS = 0.3, 50
# Noise ends the campaign if it is this many times the tolerance, and the error is within this many times the noise.
SURE_NOISE, NEAR_NOISE = 1.3, 1.5


class Check(TypedDict):
    """One fit, as the store keeps it. `errors` and `noise` are relative, and None is an output with no model yet.

    `is_rough` says that the model of an output misses its own runs too. `guided` names one to choose points for.
    """

    runs: int
    errors: dict[str, float | None]
    noise: dict[str, float]
    is_rough: dict[str, bool]
    guided: str | None


@dataclass
class Checks:
    """The `fits`, from the fewest runs to the most, against a `tolerance`."""

    tolerance: float
    fits: list[Check] = field(default_factory=list)

    @property
    def runs(self) -> int:
        return self.fits[-1]["runs"] if self.fits else 0

    def curve(self, name: str) -> LearningCurve | None:
        points = [(each["runs"], error) for each in self.fits if (error := each["errors"].get(name)) is not None]
        noise = self.fits[-1]["noise"].get(name, 0.0)
        return LearningCurve(tuple(n for n, _ in points), tuple(e for _, e in points), noise) if points else None

    def _is_at_floor(self, error: float, noise: float) -> bool:
        return noise > SURE_NOISE * self.tolerance and error <= NEAR_NOISE * noise

    def _unsettled(self, check: Check) -> list[str]:
        """The outputs that more runs should improve."""
        return [
            name
            for name, error in check["errors"].items()
            if error is None or not (error <= self.tolerance or self._is_at_floor(error, check["noise"][name]))
        ]

    def settles(self, check: Check) -> bool:
        return bool(check["errors"]) and not self._unsettled(check)

    @property
    def is_settled(self) -> bool:
        return bool(self.fits) and self.settles(self.fits[-1])

    @property
    def is_reached(self) -> bool:
        return len(self.fits) > 1 and all(map(self.settles, self.fits[-2:]))

    @property
    def next_size(self) -> int:
        """At which to fit again: where the learning curves meet the tolerance, within the limits of a step."""
        if not self.fits:
            return FIRST_RUNS
        last, runs = self.fits[-1], self.runs
        curves = [self.curve(name) for name in self._unsettled(last)] if last["errors"] else [None]
        wanted = max((curve.more_runs(self.tolerance) if curve else math.inf for curve in curves), default=0)
        return runs + max(MIN_STEP, round(np.clip(wanted, MIN_GROWTH * runs, MAX_GROWTH * runs)))

    @property
    def has_stalled(self) -> bool:
        if len(self.fits) < 3 or self.runs < STALLED_RUNS:
            return False
        last = self.fits[-1]
        curves = [self.curve(name) for name in self._unsettled(last) if last["is_rough"][name]]
        return any(curve and curve.rate < STALLED_RATE for curve in curves)
