"""Where an exploration runs next: on the design, where a process gains most, or beside earlier runs to see noise."""

from collections.abc import Callable, Sequence

import numpy as np

from distridge.adaptive.emulators.emulator import MAX_INPUTS, Emulator
from distridge.adaptive.emulators.failures import success_chance
from distridge.adaptive.emulators.posterior import Posterior
from distridge.adaptive.history import History
from distridge.campaign.designs import design_rows
from distridge.data.reasons import UNCHOSEN, Reasons
from distridge.numerics.arrays import Array
from distridge.numerics.hashing import row_uniforms

UNCERTAINTY, REPEAT = "uncertainty", "repeat"
# With this share of the best chance of success a point is safe. A few are run anywhere, in case the chance is wrong.
SAFE, LEAST_KEPT = 0.75, 0.05
# Failures are learnt from this many on, and again whenever they have grown by this factor.
MIN_FAILURES, FAILURES_GROWTH = 3, 1.3
CANDIDATES, JUDGING_POINTS = 800, 3000
# Points are chosen only if a process expects them to leave this share of the error that the design's would.
GAIN = 0.85
# A repeat moves this share of the way to another run, and so meets a solver's roughness as well as random noise.
NUDGE = 1e-4


class Design:
    """The Sobol sequence, less most of its points where runs fail. A row's score is its place in the sequence."""

    def __init__(self, seed: int) -> None:
        self.seed, self._failures = seed, 0
        # At least 1 where a run is safe.
        self.safety: Callable[[Array], Array] = lambda z: np.ones(len(z))

    def learn_failures(self, history: History, outputs: Sequence[str]) -> None:
        """A run has failed too if it gave a marker for one of these outputs."""
        failed = history.failed.copy()
        for name in outputs:
            failed |= (np.isfinite(history.f[:, history.layout[name].columns]) & np.isnan(history.results(name))).any(1)
        failures = int(failed.sum())
        if failures >= max(MIN_FAILURES, FAILURES_GROWTH * self._failures) and len(history.inputs) <= MAX_INPUTS:
            chance = success_chance(history, failed)
            # Runs that fail at random lower the chance everywhere, and no place is to be shunned for that.
            safe = SAFE * np.quantile(chance(history.z), 0.9) + 1e-300
            self.safety, self._failures = lambda z: chance(z) / safe, failures

    def next(self, history: History, count: int) -> tuple[Array, Array]:
        """Points, and their places."""
        start = Reasons(history.reasons, history.scores).drawn
        x, places = np.empty((0, len(history.inputs))), np.empty(0, int)
        while len(x) < count:
            numbers = start + np.arange(count if not self._failures else 4 * count + 16)
            drawn, start = design_rows(history.inputs, self.seed, start, len(numbers)), start + len(numbers)
            share = self.safety(history.inputs.normalize(drawn)).clip(0, 1) ** 4 + LEAST_KEPT
            kept = row_uniforms(numbers, self.seed) < share
            x, places = np.vstack([x, drawn[kept]]), np.append(places, numbers[kept])
        return x[:count], places[:count]


def most_telling(history: History, output: str, emulator: Emulator, design: Design, count: int) -> Array:
    """Points that lower a process's mean squared error most, if as many of the design's go with them.

    There are none unless it expects them to do clearly better than further points of the design.
    """
    inputs, generator = history.inputs, np.random.default_rng([design.seed, len(history)])
    x = inputs.quantile(generator.random((CANDIDATES + JUDGING_POINTS, len(inputs))))
    # A process is least sure where runs have failed, and would go there first.
    if len(x := x[design.safety(inputs.normalize(x)) >= 1]) < 4 * count:
        return x[:0]
    candidates, judging = np.split(inputs.normalize(x), [min(CANDIDATES, len(x) // 2)])
    alongside, instead = np.split(inputs.normalize(design.next(history, 2 * count)[0]), 2)
    posterior = emulator.update(history.rows(output)).condition(np.vstack([history.z[history.pending], alongside]))
    picks = _greedy(posterior, candidates, count)
    weights = _squared_slopes(posterior, judging)
    chosen, plain = (
        weights @ (posterior.condition(z).moments(judging)[1] ** 2 + posterior.noise**2)
        for z in (candidates[picks], instead)
    )
    return x[picks] if chosen < GAIN**2 * plain else x[:0]


def _squared_slopes(posterior: Posterior, z: Array) -> Array:
    """In proportion to what a latent variance is worth in the output's units."""
    mean = posterior.mean(z)
    return (posterior.physical(mean + 1e-4) - posterior.physical(mean)) ** 2


def _greedy(posterior: Posterior, z: Array, count: int) -> Array:
    """The places of those of z that, one after another, take most variance from the others (Cohn, 1996)."""
    covariance, weights = posterior.covariance(z, z), _squared_slopes(posterior, z)
    picks: list[int] = []
    for _ in range(min(count, len(z))):
        own = covariance.diagonal()
        variance = own.clip(0) + posterior.noise**2 + 1e-14
        gains = (weights @ covariance**2 - 0.9 * weights * own**2) / variance
        gains[picks] = -np.inf
        picks.append(best := int(gains.argmax()))
        covariance = covariance - np.outer(covariance[best], covariance[best]) / variance[best]
    return np.array(picks, int)


def repeats(history: History, count: int) -> tuple[Array, Array]:
    """Points all but on the next draws that have no repeat, and the numbers of those."""
    draws = np.flatnonzero(history.done & np.isin(history.reasons, UNCHOSEN))
    rows = np.setdiff1d(draws, history.scores[history.reasons == REPEAT])[:count]
    x = history.x[rows]
    moved = x + NUDGE * (history.x[draws].mean(axis=0) - x)
    return np.where(history.inputs.continuous, moved, x), rows


def noise_of(history: History, output: str) -> float:
    """The deviation of one run about its repeats, in the output's units. 0 if it has none."""
    again = np.flatnonzero(history.done & (history.reasons == REPEAT) & np.isfinite(history.scores))
    results = history.results(output)
    differences = results[again] - results[history.scores[again].astype(int)]
    differences = differences[np.isfinite(differences)]
    return float(np.sqrt(np.mean(differences**2) / 2)) if len(differences) else 0.0
