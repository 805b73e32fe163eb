"""The inputs of a study: their names, their distributions, and the map to normalised values."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
import scipy  # Its parts load on first use, and a simulator's process needs none.

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.discrete import Categorical, Discrete, Fixed, Label
from distridge.numerics.distributions import TAIL, Distribution
from distridge.numerics.joint import Inputs, correlation_matrix
from distridge.numerics.joint import check_names as check_names
from distridge.numerics.kinds import as_distribution, distribution_from_dict
from distridge.numerics.names import by_name
from distridge.numerics.shares import Simplex, share_bounds

# A discrete input may miss its level by this share of its size, as six printed digits make it.
LEVEL_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class InputSpace:
    """Maps physical inputs x to normalised ones z = (warp(x) − centre) / spread.

    `warp` takes the logarithm of the log kinds. An undeclared input has the distribution None, and is left
    as it is until `standardised` gives it the data's mean and deviation. A fixed one has no spread, so its z is 0.
    All arrays have one entry an input. `continuous` marks those that have a derivative.

    `pairs` has each correlation as (column, later column, value). `shares` has groups of columns that sum to 1. Their
    `distributions` are those before that condition, and their `low` and `high` those after it.
    """

    names: tuple[str, ...]
    distributions: tuple[Distribution | None, ...]
    centre: Array
    spread: Array
    low: Array
    high: Array
    logarithmic: Array
    declared: Array
    continuous: Array
    units: tuple[str | None, ...]
    pairs: tuple[tuple[int, int, float], ...] = ()
    shares: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(cls, inputs: Any, count: int | None = None) -> Self:
        """From `Inputs`, a mapping of names to distributions or None, a list of names, one distribution, or None."""
        if isinstance(inputs, cls) and count in (None, len(inputs)):
            return inputs.standardised(np.zeros(len(inputs)), np.ones(len(inputs)))
        if isinstance(inputs, cls):
            inputs = inputs.joint
        distributions: list[Distribution | None]
        if isinstance(inputs, Mapping):
            names = check_names("inputs", inputs)
            distributions = [d if d is None else as_distribution(d, name) for name, d in inputs.items()]
        elif isinstance(inputs, Iterable) and not isinstance(inputs, str):
            entries = list(inputs)
            if not all(isinstance(entry, str) for entry in entries):
                return cls.of(dict(zip(default_names("x", len(entries)), entries, strict=True)), count)
            names, distributions = check_names("inputs", entries), [None] * len(entries)
        elif count is None:
            raise DistridgeError(f"inputs must map each input's name to its distribution, got {inputs!r}.")
        else:
            names = default_names("x", count)
            distributions = [None if inputs is None else as_distribution(inputs, "inputs")] * count
        if count not in (None, len(names)):
            raise DistridgeError(f"inputs names {len(names)} inputs, but x has {count} columns.")
        if not names:
            raise DistridgeError("There must be at least one input, got none.")
        undeclared, table = (0, 1, -math.inf, math.inf, False, False, True), np.empty((7, len(names)))
        first = 0
        for d, run in groupby(distributions):
            last = first + len(list(run))
            table.T[first:last] = (*d.scaling, *d.support, d.logarithmic, True, d.continuous) if d else undeclared
            first = last
        centre, spread, low, high = table[:4]
        logarithmic, declared, continuous = table[4:] > 0
        units = (None,) * len(names)
        space = cls(names, tuple(distributions), centre, spread, low, high, logarithmic, declared, continuous, units)
        return space._tied(inputs) if isinstance(inputs, Inputs) else space

    def _tied(self, inputs: Inputs) -> Self:
        places = {name: place for place, name in enumerate(self.names)}
        low, high = self.low.copy(), self.high.copy()
        for group in inputs.shares:
            columns = [places[name] for name in group]
            low[columns], high[columns] = share_bounds([inputs[name] for name in group])
        return replace(
            self,
            low=low,
            high=high,
            units=tuple(map(inputs.units.get, self.names)),
            pairs=tuple(sorted((places[a], places[b], value) for (a, b), value in inputs.correlation.items())),
            shares=tuple(tuple(places[name] for name in group) for group in inputs.shares),
        )

    @classmethod
    def from_list(cls, entries: Sequence[Mapping[str, Any]]) -> Self:
        """The inverse of `to_list`."""
        inputs: dict[str, Distribution | None] = {}
        units: dict[str, str] = {}
        correlation: dict[tuple[str, str], float] = {}
        shares: dict[int, list[str]] = {}
        for entry in entries:
            names = entry["names"]
            inputs |= dict.fromkeys(names, entry["distribution"] and distribution_from_dict(entry["distribution"]))
            units |= dict.fromkeys(names, entry["unit"]) if "unit" in entry else {}
            correlation |= {(a, b): value for b, value in entry.get("correlation", {}).items() for a in names}
            if "shares" in entry:
                shares.setdefault(entry["shares"], []).extend(names)
        return cls.of(Inputs(inputs, correlation, shares.values(), units) if units or correlation or shares else inputs)

    def to_list(self) -> list[dict[str, Any]]:
        """Ready for JSON: each run of inputs that are declared alike, with their names.

        Where they apply, an entry has its `unit`, its `correlation` with later inputs by name, and the number of its
        group of `shares`.
        """
        extras: dict[int, dict[str, Any]] = {column: {"unit": unit} for column, unit in enumerate(self.units) if unit}
        for first, second, value in self.pairs:
            extras.setdefault(first, {}).setdefault("correlation", {})[self.names[second]] = value
        for number, group in enumerate(self.shares):
            for column in group:
                extras.setdefault(column, {})["shares"] = number
        runs = groupby(range(len(self)), key=lambda column: (self.distributions[column], extras.get(column)))
        return [
            {"names": [self.names[column] for column in run], "distribution": d and d.to_dict()} | (extra or {})
            for (d, extra), run in runs
        ]

    @property
    def joint(self) -> Inputs:
        """What was declared."""
        return self.arranged(self.names)

    def arranged(self, names: Sequence[str], others: Mapping[str, Any] | None = None) -> Inputs:
        """What was declared of the inputs `names`, in that order. `others` declares those that have no distribution.

        A group of shares must be there whole or not at all.
        """
        own, wanted = dict(zip(self.names, self.distributions, strict=True)), set(names)
        pairs = {(self.names[first], self.names[second]): value for first, second, value in self.pairs}
        groups = [[self.names[column] for column in group] for group in self.shares]
        return Inputs(
            {name: own.get(name) or (others or {}).get(name) for name in check_names("inputs", names)},
            {pair: value for pair, value in pairs.items() if wanted.issuperset(pair)},
            [group for group in groups if not wanted.isdisjoint(group)],
            {name: unit for name, unit in zip(self.names, self.units, strict=True) if unit and name in wanted},
        )

    @cached_property
    def discrete(self) -> dict[int, Discrete]:
        """The distributions of the inputs that are not continuous, the fixed ones too, by column."""
        columns = (~self.continuous).nonzero()[0].tolist()
        return {column: d for column in columns if isinstance(d := self.distributions[column], Discrete)}

    @cached_property
    def categorical(self) -> Array:
        return self._are(Categorical)

    @cached_property
    def fixed(self) -> Array:
        return self._are(Fixed)

    def _are(self, kind: type) -> Array:
        marks = np.zeros(len(self), bool)
        for column, distribution in self.discrete.items():
            marks[column] = isinstance(distribution, kind)
        return marks

    @cached_property
    def labels(self) -> tuple[tuple[Label, ...] | None, ...]:
        """For each input whose values in x are positions, what they stand for: its categories, or its fixed text."""
        labels: list[tuple[Label, ...] | None] = [None] * len(self)
        for column, d in self.discrete.items():
            if isinstance(d, Categorical):
                labels[column] = tuple(d.labels)
            elif isinstance(d, Fixed) and isinstance(d.value, str):
                labels[column] = (d.value,)
        return tuple(labels)

    @cached_property
    def copula(self) -> tuple[list[int], Array]:
        """The columns that are correlated, and the correlation matrix of their normal scores."""
        return correlation_matrix(range(len(self)), {(first, second): value for first, second, value in self.pairs})

    @cached_property
    def correlation(self) -> Array | None:
        """Of the normal scores, (m, m). None if there is none."""
        if not self.pairs:
            return None
        matrix, (columns, among) = np.eye(len(self)), self.copula
        matrix[np.ix_(columns, columns)] = among
        return matrix

    @property
    def is_dependent(self) -> bool:
        return bool(self.pairs or self.shares)

    def __len__(self) -> int:
        return len(self.names)

    def standardised(self, mean: Array, deviation: Array) -> Self:
        """This space with its undeclared inputs scaled by the data's moments."""
        if self.declared.all():
            return self
        return replace(
            self,
            centre=np.where(self.declared, self.centre, mean),
            spread=np.where(self.declared, self.spread, deviation),
        )

    @cached_property
    def gain(self) -> Array:
        """1 / spread, and 0 for an undeclared input that never varied."""
        return np.divide(1, self.spread, out=np.zeros(len(self)), where=self.spread > 0)

    def warp(self, x: Array) -> Array:
        """x with the log kinds replaced by their logarithm, which is not finite unless x > 0."""
        if not self.logarithmic.any():
            return x
        warped = np.array(x, dtype=float)
        with np.errstate(divide="ignore", invalid="ignore"):
            warped[..., self.logarithmic] = np.log(warped[..., self.logarithmic])
        return warped

    def unwarp(self, warped: Array) -> Array:
        return np.exp(warped, out=np.array(warped, dtype=float), where=self.logarithmic)

    def normalize(self, x: Array) -> Array:
        return (self.warp(x) - self.centre) * self.gain

    def denormalize(self, z: Array) -> Array:
        return self.unwarp(self.centre + self.spread * z)

    def stretch(self, x: Array) -> Array:
        """dx/dz: a physical gradient times this is the normalised gradient."""
        return self.spread * np.where(self.logarithmic, x, 1.0)

    def quantile(self, probabilities: Array) -> Array:
        """Draws (N, m) from the joint distribution, from independent uniforms. Every input must be declared."""
        if self.pairs:
            (columns, among), probabilities = self.copula, np.array(probabilities, dtype=float)
            scores = scipy.special.ndtri(probabilities[..., columns].clip(TAIL, 1 - TAIL))
            probabilities[..., columns] = scipy.special.ndtr(scores @ np.linalg.cholesky(among).T)
        x = np.empty(np.shape(probabilities))
        for column, distribution in enumerate(self.distributions):
            if distribution is None:
                raise DistridgeError(f"Input {self.names[column]!r} has no distribution. Declare one with inputs=.")
            x[..., column] = distribution.quantile(probabilities[..., column])
        for group in map(list, self.shares):
            simplex, own = Simplex.of(tuple(self.distributions[c] for c in group)), probabilities[..., group]
            shares = simplex.quantile(own.reshape(-1, len(group))).reshape(own.shape)
            x[..., group] = shares.clip(self.low[group], self.high[group])
        return x

    def snapped(self, x: Array) -> Array:
        """x with each discrete input at its nearest level. NaN stays."""
        if not self.discrete:
            return x
        x = np.array(x, dtype=float)
        for column, distribution in self.discrete.items():
            x[..., column] = np.where(np.isnan(x[..., column]), np.nan, distribution.nearest(x[..., column]))
        return x

    def valid(self, z: Array) -> Array:
        """The physical inputs at normalised ones, with no rounding error left in their ends and levels."""
        return self.snapped(self.denormalize(z).clip(self.low, self.high))

    def check_levels(self, x: Array, what: str = "x") -> None:
        """Raise if a discrete input has a value that it cannot take. NaN passes."""
        for column, distribution in self.discrete.items():
            values = np.ravel(x[..., column])
            levels = distribution.nearest(values)
            allowed = np.minimum(LEVEL_TOLERANCE * (np.abs(levels) + self.spread[column]), 0.01 + 1e-7 * np.abs(levels))
            if (off := np.abs(values - levels) > allowed).any():
                row, labels = np.argmax(off), self.labels[column]
                raise DistridgeError(
                    f"Row {row} of {what} has {values[row]:.10g} for {self.names[column]!r}, which is {distribution}. "
                    + (
                        f"In an array, a label is its position, from 0 to {len(labels) - 1}. Give labels by name."
                        if labels
                        else "Give a value that it can take, or declare it otherwise."
                    )
                )

    def check_shares(self, x: Array, what: str = "x", tolerance: float = 1e-6) -> None:
        """Raise if shares do not sum to 1. NaN passes."""
        for group in map(list, self.shares):
            sums = np.ravel(x[..., group].sum(axis=-1))
            if (off := np.abs(sums - 1) > tolerance).any():
                raise DistridgeError(
                    f"In row {np.argmax(off)} of {what}, the shares {[self.names[column] for column in group]} sum to "
                    f"{sums[np.argmax(off)]:.8g}. Divide them by their sum."
                )

    def decode(self, x: Array) -> dict[str, Any]:
        """The inputs by name, with labels and ints: plain values for one row (m,), and arrays (N,) for rows (N, m)."""
        return by_name(x, self.names, self.discrete)


def default_names(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}{number}" for number in range(1, count + 1))
