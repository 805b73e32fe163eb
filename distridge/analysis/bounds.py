"""Where an optimum may lie: a range for each input, and the levels of the discrete ones."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np

from distridge.analysis.domain import input_box
from distridge.analysis.mixed_search import Choice
from distridge.analysis.surrogate import Surrogate
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.categories import encoded
from distridge.numerics.discrete import Integer
from distridge.numerics.names import listed
from distridge.numerics.space import InputSpace
from distridge.validation.coverage import labels_seen

# A bound that misses a level by this share of the input's spread includes it.
ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Box:
    """The physical `ends` (2, m), and the inputs whose ends the user has `bounded`.

    `levels` has, by column, the values that a discrete input may take, or None for every whole number.
    """

    inputs: InputSpace
    ends: Array
    bounded: Array
    levels: Mapping[int, Array | None]

    @classmethod
    def of(cls, model: Surrogate, bounds: Any, within_data: bool, extrapolate: bool) -> Self:
        inputs, extent = model.inputs, model.extent
        own = np.array(input_box(inputs, extent))
        runs = np.where(inputs.fixed, own, [extent.low, extent.high]) if within_data else None
        return cls.within(inputs, own, bounds, partial(_levels, model, only_seen=within_data or not extrapolate), runs)

    @classmethod
    def within(
        cls,
        inputs: InputSpace,
        own: Array,
        bounds: Any,
        levels_within: Callable[[Array], dict[int, Array | None]],
        runs: Array | None = None,
    ) -> Self:
        """The inputs' `own` ends (2, m) with the user's `bounds` in their place, cut to the ends of the `runs`."""
        (given, labels), names = _given(inputs, bounds), np.array(inputs.names)
        ends, bounded = np.where(np.isnan(given), own, given), ~np.isnan(given.sum(axis=0))
        # Only a continuous input that is free of the others has values beyond its declared range.
        kept = [*(c for c, d in inputs.discrete.items() if not isinstance(d, Integer)), *sum(inputs.shares, ())]
        ends[:, kept] = np.maximum(ends[0, kept], own[0, kept]), np.minimum(ends[1, kept], own[1, kept])
        if runs is not None:
            ends = np.array([np.maximum(ends[0], runs[0]), np.minimum(ends[1], runs[1])])
        if (unbounded := ~np.isfinite(inputs.warp(ends)).all(axis=0)).any():
            raise DistridgeError(
                f"An optimum needs finite bounds on every input, and positive ones on a log scale. Give them with "
                f"bounds= (--bound NAME LOW HIGH on the command line) for {_some(names[unbounded])}."
            )
        levels = levels_within(ends) | labels
        rule = "have low ≤ high" if runs is None else "have low ≤ high and overlap the runs"
        if (crossed := (ends[0] > ends[1]) & ~np.isin(np.arange(len(inputs)), list(levels))).any():
            raise DistridgeError(f"bounds must {rule}, and do not for {_some(names[crossed])}.")
        return cls(inputs, ends, bounded, levels)._on_levels(rule)._check_shares()

    def _on_levels(self, rule: str) -> Self:
        ends, levels = self.ends.copy(), dict(self.levels)
        for column, values in self.levels.items():
            low, high = ends[:, column] + min(ROUNDING * self.inputs.spread[column], 0.01) * np.array([-1, 1])
            if values is None:
                ends[:, column] = np.ceil(low), np.floor(high)
            else:
                levels[column] = values = values[(low <= values) & (values <= high)]
                ends[:, column] = values[[0, -1]] if len(values) else (1, 0)
            if ends[0, column] > ends[1, column]:
                raise DistridgeError(
                    f"bounds must {rule}, and hold a value that {self.inputs.names[column]!r} can take. It is "
                    f"{self.inputs.distributions[column]}, and has none within them."
                )
        return replace(self, ends=ends + 0.0, levels=levels)

    def _check_shares(self) -> Self:
        for group in map(list, self.inputs.shares):
            least, most = self.ends[:, group].sum(axis=1)
            if not least - ROUNDING <= 1 <= most + ROUNDING:
                raise DistridgeError(
                    f"The shares {_some(self.inputs.names[column] for column in group)} must sum to 1, but within "
                    f"the bounds their sum runs from {least:g} to {most:g}. Widen a bound."
                )
        return self

    @property
    def choices(self) -> dict[int, Choice]:
        """The discrete inputs that have more than one level left, in the cube that stands for the box."""
        found = {}
        for column, values in self.levels.items():
            low, high = self.ends[:, column]
            if low < high and values is None:
                found[column] = Choice(int(high - low) + 1)
            elif low < high and values is not None:
                places = 2 * (values - low) / (high - low) - 1
                found[column] = Choice(len(values), places, not self.inputs.categorical[column])
        return found

    def exact(self, t: Array) -> Array:
        """The inputs at a point of the cube, with no rounding error left in their ends, levels and sums."""
        low, high = self.inputs.warp(self.ends)
        inside = self.inputs.unwarp(((1 - t) * low + (1 + t) * high) / 2).clip(*self.ends)
        near = np.full(len(t), 1e-12)
        near[list(sum(self.inputs.shares, ()))] = 1e-7
        x = self.inputs.snapped(np.select([t < near - 1, t > 1 - near], list(self.ends), inside))
        whole = [column for column in self.levels if not self.inputs.declared[column]]
        x[whole] = x[whole].round()
        for group in map(list, self.inputs.shares):
            room = np.minimum(x[group] - self.ends[0, group], self.ends[1, group] - x[group])
            x[group] += np.clip((1 - x[group].sum()) / (room.sum() or 1), -1, 1) * room
        return x

    def holding(self, x: Array) -> Array:
        """Those of the points x (N, m) that lie in the box, but for rounding, which is taken off."""
        x, slack = self.inputs.snapped(x), ROUNDING * (np.ptp(self.ends, axis=0) + np.abs(self.ends[0]))
        inside = ((self.ends[0] - slack <= x) & (x <= self.ends[1] + slack)).all(axis=1)
        for column, values in self.levels.items():
            x[:, column] = x[:, column] if self.inputs.declared[column] else x[:, column].round()
            inside &= values is None or np.isin(x[:, column], values)
        return x[inside].clip(*self.ends)


def _levels(model: Surrogate, ends: Array, only_seen: bool) -> dict[int, Array | None]:
    """Of a label that no run has, a model knows nothing."""
    inputs = model.inputs
    found: dict[int, Array | None] = {}
    for levels in model.extent.discrete(inputs):
        if not inputs.declared[column := levels.column]:
            values = (inputs.centre[column] + inputs.spread[column] * levels.values).round()
            # Bounds that hold none of an undeclared input's levels say that it has other values too.
            if ((ends[0, column] <= values) & (values <= ends[1, column])).any():
                found[column] = values
    for column, values in declared_levels(inputs).items():
        if values is not None and inputs.categorical[column] and only_seen and len(model.extent.points):
            values = np.intersect1d(values, labels_seen(inputs, model.extent, column))
        found[column] = values
    return found


def declared_levels(inputs: InputSpace) -> dict[int, Array | None]:
    found: dict[int, Array | None] = {}
    for column, distribution in inputs.discrete.items():
        is_range = isinstance(distribution, Integer) or np.isinf(distribution.support).any()
        found[column] = None if is_range or not (own := distribution.levels()) else own[0][own[1] > 0]
    return found


def _given(inputs: InputSpace, bounds: Any) -> tuple[Array, dict[int, Array]]:
    """The user's ends (2, m), NaN where there is none, and by column the positions of the labels that they allow."""
    given, labels = np.full((2, len(inputs)), np.nan), {}
    if isinstance(bounds, Mapping):
        positions = {name: column for column, name in enumerate(inputs.names)}
        for name, value in bounds.items():
            if (column := positions.get(name)) is None:
                raise DistridgeError(f"bounds names {name!r}, but the inputs are {_some(inputs.names)}.")
            own = inputs.labels[column]
            if own and isinstance(value, tuple) and len(value) == 2 and {*map(type, own)} <= {int, float}:
                # A pair is a range here as elsewhere, and None compares as no end.
                low, high = _pairs(value, [(2,)])
                labels[column] = np.flatnonzero(~((np.array(own) < low) | (np.array(own) > high))).astype(float)
            elif own:
                several = np.iterable(value) and not isinstance(value, str)
                labels[column] = np.unique(encoded(name, list(value) if several else [value], own))
            else:
                given[:, column] = _pairs([value] * 2 if isinstance(value, Real) else value, [(2,)])
    elif bounds is not None:
        pairs = _pairs(bounds, [(2,), (len(inputs), 2)])
        given[:] = np.atleast_2d(pairs).T
        # One pair for all is a range of numbers, which says nothing of categories and fixed values.
        given[:, (inputs.categorical | inputs.fixed) & (pairs.ndim == 1)] = np.nan
    return given, labels


def _pairs(value: Any, shapes: list[tuple[int, ...]]) -> Array:
    try:
        pairs = np.array(value, dtype=float)
        if pairs.shape not in shapes:
            raise ValueError(
                f"{value!r} has the shape {pairs.shape}" if pairs.size < 9 else f"its shape is {pairs.shape}"
            )
    except (TypeError, ValueError) as error:
        raise DistridgeError(
            f"bounds must be a pair (low, high), a pair for each input, or a mapping of names to pairs: {error}."
        ) from error
    return pairs


def _some(names: Iterable[str]) -> str:
    return listed(list(names), 20)
