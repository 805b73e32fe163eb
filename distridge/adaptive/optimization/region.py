"""Where an optimisation may look, as the cube [−1, 1]ᵐ of the points t."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from distridge.analysis.bounds import ROUNDING, Box, declared_levels
from distridge.analysis.dependence import correlation_term, with_whole_shares
from distridge.analysis.mixed_search import Choice
from distridge.analysis.optimum import REGION
from distridge.analysis.search import Term
from distridge.numerics.arrays import Array
from distridge.numerics.law import Copula, Law
from distridge.numerics.space import InputSpace

# An end that an input lacks is put where this much of its probability lies beyond.
OPEN_END = 1e-3


@dataclass(frozen=True, eq=False)
class Region:
    """The `box`, less where one of the `limits` is positive: those keep correlated inputs together."""

    box: Box
    limits: tuple[Term, ...]

    @classmethod
    def of(cls, inputs: InputSpace, bounds: Any) -> Self:
        own = np.array([inputs.low, inputs.high])
        for column in np.flatnonzero(~np.isfinite(inputs.warp(own)).all(axis=0)):
            if distribution := inputs.distributions[column]:
                ends = distribution.quantile(np.array([OPEN_END, 1 - OPEN_END]))
                own[:, column] = np.where(np.isfinite(inputs.warp(own))[:, column], own[:, column], ends)
        box = Box.within(inputs, own, bounds, lambda _: declared_levels(inputs))
        copulas = [block for block in Law.of(inputs).blocks if isinstance(block, Copula)] if inputs.pairs else []
        return cls(box, tuple(correlation_term(box, copula, REGION) for copula in copulas))

    @cached_property
    def _ends(self) -> Array:
        return self.box.inputs.normalize(self.box.ends)

    @cached_property
    def half_width(self) -> Array:
        """dz/dt."""
        return (self._ends[1] - self._ends[0]) / 2

    @cached_property
    def choices(self) -> dict[int, Choice]:
        return self.box.choices

    @cached_property
    def is_ordered(self) -> Array:
        """The inputs that a descent may move."""
        return (self.half_width > 0) & ~self.box.inputs.categorical

    @cached_property
    def is_smooth(self) -> Array:
        return (self.half_width > 0) & self.box.inputs.continuous

    def z(self, t: Array) -> Array:
        return self._ends[0] + (t + 1) * self.half_width

    def t(self, z: Array) -> Array:
        return (z - self._ends[0]) / np.where(self.half_width > 0, self.half_width, np.inf) - 1

    def x(self, t: Array) -> Array:
        return np.reshape([self.box.exact(point) for point in t], t.shape)

    def levels(self, t: Array, column: int) -> Array:
        """The numbers of the nearest ones."""
        choice = self.choices[column]
        if choice.places is None:
            return np.round((t[..., column] + 1) / 2 * (choice.count - 1)).astype(int)
        return np.searchsorted((choice.places[1:] + choice.places[:-1]) / 2, t[..., column])

    def valid(self, t: Array) -> Array:
        """The nearest points (N, m) whose inputs are on their levels, and whose shares sum to 1."""
        t = self.with_whole_shares(t.clip(-1, 1))
        for column, choice in self.choices.items():
            t[:, column] = choice.place(self.levels(t, column))
        return np.where(self.half_width > 0, t, -1)

    def with_whole_shares(self, t: Array) -> Array:
        return with_whole_shares(self.box, t)

    def along_shares(self, t: Array, gradient: Array) -> Array:
        """The gradient at one point of a function of `with_whole_shares`, from that of the function."""
        inputs, gradient = self.box.inputs, gradient.copy()
        for group in map(list, inputs.shares):
            rates = (inputs.stretch(inputs.denormalize(self.z(t))) * self.half_width * (np.abs(t) < 1))[group]
            gradient[group] -= rates * (gradient[group] @ (rates > 0)) / (rates.sum() or 1)
        return gradient

    def spread(self, unit: Array) -> Array:
        """Points of the unit cube, as valid ones that give each level an equal chance."""
        t = 2 * unit - 1
        for column, choice in self.choices.items():
            t[:, column] = choice.place(np.minimum(unit[:, column] * choice.count, choice.count - 1).astype(int))
        return self.valid(t)

    def neighbours(self, t: Array) -> Array:
        """The points that differ from one in the level of one input."""
        found = [t[None][:0]]
        for column, choice in self.choices.items():
            places = choice.place(choice.moves(int(self.levels(t, column))))
            found.append(np.where(np.arange(len(t)) == column, places[:, None], t))
        return np.vstack(found)

    def holds(self, x: Array) -> Array:
        """(N,): which runs keep to the user's bounds, and to the ends that the inputs were declared with."""
        box, inputs = self.box, self.box.inputs
        low, high = np.where(box.bounded, box.ends, [inputs.low, inputs.high])
        slack = ROUNDING * (np.ptp(box.ends, axis=0) + np.abs(box.ends[0]))
        inside, x = ((low - slack <= x) & (x <= high + slack)).all(axis=1), inputs.snapped(x)
        for column, values in box.levels.items():
            inside &= values is None or np.isin(x[:, column], values)
        return inside
