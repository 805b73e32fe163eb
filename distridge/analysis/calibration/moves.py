"""Metropolis–Hastings moves. Each keeps the tempered posterior in all the inputs, whatever the mixture misses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distridge.analysis.calibration.charts import Charts
from distridge.analysis.calibration.mixture import Mixture, Shape
from distridge.analysis.calibration.target import Target, Walkers
from distridge.numerics.arrays import Array

ACCEPTANCE, MIN_STEP = 0.35, 1e-6


class Proposed(NamedTuple):
    """New `walkers`, and the logarithm of each one's proposal ratio. `can_return` checks some of them, at a cost."""

    walkers: Walkers
    log_ratio: Array
    can_return: Callable[[Array], Array] | None = None


class Move(ABC):
    """`step` is the size of a Crank–Nicolson step, which follows the acceptance if the move `is_local`."""

    def __init__(self, target: Target, generator: np.random.Generator, is_local: bool) -> None:
        self.target, self.generator, self.is_local = target, generator, is_local
        self.step = 0.5 if is_local else 1.0

    @abstractmethod
    def propose(self, walkers: Walkers, mixture: Mixture) -> Proposed: ...

    def __call__(self, walkers: Walkers, mixture: Mixture) -> tuple[Array, Walkers]:
        """The rows that moved, and where to."""
        new, log_ratio, can_return = self.propose(walkers, mixture)
        log_ratio = log_ratio + self.target.log_density(new) - self.target.log_density(walkers)
        rows = np.flatnonzero(-self.generator.exponential(size=len(new)) < log_ratio)
        rows = rows[can_return(rows)] if can_return else rows
        if self.is_local:
            self.step = float(np.clip(self.step * np.exp(2 * (len(rows) / len(new) - ACCEPTANCE)), MIN_STEP, 1))
        return rows, new[rows]

    def _peaks(self, membership: Array) -> Array:
        return np.argmax(membership + self.generator.gumbel(size=membership.shape), axis=1)

    def _drawn(self, shapes: Sequence[Shape], peaks: Array, points: Array) -> Array:
        points = points.copy()
        for peak in np.unique(peaks):
            points[peaks == peak] = shapes[peak].moved(points[peaks == peak], self.step, self.generator)
        return points


class Plain(Move):
    """A fresh draw from the mixture, or if it is local a step within the walker's own peak."""

    def propose(self, walkers: Walkers, mixture: Mixture) -> Proposed:
        before, prior = mixture.membership(walkers.scores), np.log(mixture.weights)
        own = self._peaks(before)
        other = own if self.is_local else self._peaks(prior + 0 * before)
        scores = self._drawn(mixture.plain, other, walkers.scores)
        back = _chance(mixture, mixture.plain, own, walkers.scores, before)
        forth = _chance(mixture, mixture.plain, other, scores, mixture.membership(scores))
        return Proposed(self.target.walkers(scores), back - forth)


class ChartJump(Move):
    """A fresh draw in the chart of any peak, which lands on that peak however thin it is."""

    def propose(self, walkers: Walkers, mixture: Mixture) -> Proposed:
        target, before = self.target, mixture.membership(walkers.scores)
        own, other = self._peaks(before), self._peaks(np.log(mixture.weights) + 0 * before)
        here, there = mixture.charts[own], mixture.charts[other]
        start = here.flattened(walkers.scores, target.residuals_of(walkers))
        end = self._drawn(mixture.flat, other, start)
        scores, found = there.scores(end, target)
        back = _chance(mixture, mixture.flat, own, start, before) + here.log_volume(target.jacobian(walkers.scores))
        forth = _chance(mixture, mixture.flat, other, end, mixture.membership(scores))
        forth += there.log_volume(target.jacobian(scores))
        return Proposed(
            target.walkers(scores),
            np.where(found, back - forth, -np.inf),
            lambda rows: here[rows].lead_to(start[rows], walkers.scores[rows], target),
        )


class ChartStep(Move):
    """A step in the walker's own chart, which follows a curved ridge of the posterior."""

    def propose(self, walkers: Walkers, mixture: Mixture) -> Proposed:
        target, kept = self.target, np.sqrt(1 - self.step**2)
        old, old_jacobian = (walkers.scores, target.residuals_of(walkers)), target.jacobian(walkers.scores)
        here, noise = Charts.around(*old, old_jacobian), self.generator.standard_normal(walkers.scores.shape)
        scores, found = here.scores(kept * here.flattened(*old) + self.step * noise, target)
        moved, jacobian = target.walkers(scores), target.jacobian(scores)
        new = scores, target.residuals_of(moved)
        there = Charts.around(*new, jacobian)
        start = there.flattened(*old)
        undoing = (start - kept * there.flattened(*new)) / self.step
        back = there.log_volume(old_jacobian) - np.vecdot(undoing, undoing) / 2
        forth = here.log_volume(jacobian) - np.vecdot(noise, noise) / 2
        return Proposed(
            moved,
            np.where(found, back - forth, -np.inf),
            lambda rows: there[rows].lead_to(start[rows], walkers.scores[rows], target),
        )


class Redraw(Move):
    """Draws a few inputs anew from the prior. It needs no gradient, and so serves discrete ones."""

    def propose(self, walkers: Walkers, mixture: Mixture) -> Proposed:
        old = walkers.scores
        is_drawn = self.generator.random(old.shape) < self.step**2
        is_drawn[np.arange(len(old)), self.generator.integers(old.shape[1], size=len(old))] = True
        scores = np.where(is_drawn, self.generator.standard_normal(old.shape), old)
        return Proposed(self.target.walkers(scores), (np.vecdot(scores, scores) - np.vecdot(old, old)) / 2)


def _chance(mixture: Mixture, shapes: Sequence[Shape], peaks: Array, points: Array, membership: Array) -> Array:
    """The logarithm of the density of proposing each point from its peak, over the chance of giving it that peak."""
    chance = np.log(mixture.weights)[peaks] - membership[np.arange(len(peaks)), peaks]
    for peak in np.unique(peaks):
        chance[peaks == peak] += shapes[peak].log_density(points[peaks == peak])
    return chance
