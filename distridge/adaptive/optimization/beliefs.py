"""What the runs say of an objective, its constraints and where runs fail. Each is turned so that lower is better."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distridge.adaptive.emulators.emulator import Emulator
from distridge.adaptive.emulators.failures import Success
from distridge.adaptive.emulators.posterior import Posterior
from distridge.adaptive.optimization.acquisition import Acquisition, Ball, Factor
from distridge.adaptive.optimization.standings import Standings
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace

MAX_RANKED, MAX_FAILURES = 1000, 300
# The search seeks out where the chance of success is overrated. So that counts CAUTION times over, and as many
# times more for each failure among the latest runs.
CAUTION, RECENT = 2, 8
# Gradients make descent so cheap that it is better to finish one basin and then try another, than to hedge. So the
# objective's deviation counts only this much. And as a few runs in one place say nothing of how far a slope goes on,
# the prior mean lies this far down it, in normalised inputs.
DOUBT, HOPE = 0.1, 0.8


@dataclass(frozen=True, eq=False)
class Beliefs:
    """`limits` has a factor for each constraint, and `success` is None unless a run has failed."""

    standings: Standings
    objective: Posterior
    limits: tuple[Factor, ...]
    success: Success | None

    @cached_property
    def means(self) -> Array:
        """(N,): the latent objective that is expected at each run."""
        return self.objective.mean(self.standings.history.z)

    @property
    def has_gradients(self) -> bool:
        return bool(self.objective.process.sloped)

    def chances(self, rows: Array) -> Array:
        """(constraints, rows): that each holds at these runs, but for their noise."""
        z = self.standings.history.z[rows]
        return np.exp([limit.at(z) for limit in self.limits]).reshape(len(self.limits), len(rows))

    def ranking(self, is_noisy: bool, confidence: float = 0.5) -> Array:
        """The feasible runs, from the best expected. One that noise may have made feasible needs this `confidence`,
        unless none has it.
        """
        standings = self.standings
        rows = standings.order[(standings.is_feasible & ~standings.is_lacking)[standings.order]][:MAX_RANKED]
        if is_noisy and len(rows):
            chance = self.chances(rows).prod(axis=0)
            rows = rows[chance >= min(confidence, chance.max())]
        return rows[np.argsort(self.means[rows], kind="stable")]

    def acquisition(self, level: float | None, pending: Array, ball: Ball | None = None) -> Acquisition:
        """For an improvement on the latent `level`, or with None for any feasible run.

        Runs pending at the points t count as having given what is expected of them. So do the failed runs, whose
        places would otherwise stay uncertain, and so tempting, for ever.
        """
        region, history = self.standings.region, self.standings.history
        z, success = region.z(pending), () if self.success is None else (self.success,)
        if level is not None and len(z):
            chances = [each.at(z) for each in self.limits] + [each.at(z) / each.power for each in success]
            is_likely = sum(chances, np.zeros(len(z))) > np.log(0.5)
            is_likely &= ball is None or ball.values(pending) < 0.1
            level = float(self.objective.mean(z)[is_likely].min(initial=level))
        doubt = DOUBT if self.has_gradients else 1.0
        factors = self.limits if level is None else (Factor(self.objective, level, True, doubt), *self.limits)
        unseen = np.vstack([history.z[self.standings.is_lacking][-MAX_FAILURES:], z])
        given = [replace(each, posterior=each.posterior.condition(unseen)) for each in factors]
        return Acquisition(region, (*given, *success), (*region.limits, *([ball] if ball else [])))


class Believer:
    """Keeps an emulator warm for each output and side."""

    def __init__(self, inputs: InputSpace) -> None:
        self._emulators: dict[tuple[str, int], Emulator] = defaultdict(lambda: Emulator(inputs, hope=HOPE))

    def beliefs(self, standings: Standings) -> Beliefs:
        history, order = standings.history, standings.order
        # Where there are too many runs, the best count most, and then the latest.
        priority = np.arange(len(history), dtype=float) - 2 * len(history)
        priority[order] = np.maximum(-np.arange(len(order)), 3 * (order - len(history)))

        def posterior(output: str, side: int) -> Posterior:
            rows = standings.rows(output, side)
            return self._emulators[output, side].update(rows, priority[rows.numbers])

        limits = []
        for each in standings.constraints:
            of_output = posterior(each.output, -each.sign)
            limits.append(Factor(of_output, float(of_output.latent(-each.sign * each.threshold))))
        lacking = standings.is_lacking
        caution = CAUTION ** (1 + int(lacking[~history.pending][-RECENT:].sum()))
        success = replace(Success.of(history, lacking), power=caution) if lacking.any() else None
        return Beliefs(standings, posterior(standings.output, standings.side), tuple(limits), success)
