"""The inputs of a study: their names, their distributions, and the map to normalised values."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.distributions import Distribution, as_distribution, distribution_from_dict


@dataclass(frozen=True, eq=False)
class InputSpace:
    """Maps physical inputs x to normalised ones z = (warp(x) − centre) / spread.

    `warp` takes the logarithm of the log kinds. An undeclared input has the distribution None, and is left
    as it is until `standardised` gives it the data's mean and deviation. All arrays have one entry an input.
    """

    names: tuple[str, ...]
    distributions: tuple[Distribution | None, ...]
    centre: Array
    spread: Array
    low: Array
    high: Array
    logarithmic: Array
    declared: Array

    @classmethod
    def of(cls, inputs: Any, count: int | None = None) -> Self:
        """From a mapping of names to distributions or None, a list of names, one distribution, or None."""
        if isinstance(inputs, cls) and count in (None, len(inputs)):
            return inputs.standardised(np.zeros(len(inputs)), np.ones(len(inputs)))
        if isinstance(inputs, cls):
            inputs = dict(zip(inputs.names, inputs.distributions, strict=True))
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
        undeclared, table = (0, 1, -math.inf, math.inf, False, False), np.empty((6, len(names)))
        first = 0
        for d, run in groupby(distributions):
            last = first + len(list(run))
            table.T[first:last] = (*d.scaling, *d.support, d.logarithmic, True) if d else undeclared
            first = last
        centre, spread, low, high, logarithmic, declared = table
        return cls(names, tuple(distributions), centre, spread, low, high, logarithmic > 0, declared > 0)

    @classmethod
    def from_list(cls, entries: Sequence[Mapping[str, Any]]) -> Self:
        """The inverse of `to_list`."""
        inputs: dict[str, Distribution | None] = {}
        for entry in entries:
            inputs |= dict.fromkeys(
                entry["names"], entry["distribution"] and distribution_from_dict(entry["distribution"])
            )
        return cls.of(inputs)

    def to_list(self) -> list[dict[str, Any]]:
        """Ready for JSON: each run of inputs that have the same distribution, with their names."""
        runs = groupby(zip(self.names, self.distributions, strict=True), key=lambda entry: entry[1])
        return [{"names": [name for name, _ in run], "distribution": d and d.to_dict()} for d, run in runs]

    def __len__(self) -> int:
        return len(self.names)

    def standardised(self, mean: Array, deviation: Array) -> Self:
        """This space with its undeclared inputs scaled by the data's moments."""
        return replace(
            self,
            centre=np.where(self.declared, self.centre, mean),
            spread=np.where(self.declared, self.spread, deviation),
        )

    @property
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
        """Physical inputs (N, m) from points of the unit cube. Every input must be declared."""
        x = np.empty(np.shape(probabilities))
        for column, distribution in enumerate(self.distributions):
            if distribution is None:
                raise DistridgeError(f"Input {self.names[column]!r} has no distribution. Declare one with inputs=.")
            x[..., column] = distribution.quantile(probabilities[..., column])
        return x


def default_names(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}{number}" for number in range(1, count + 1))


def check_names(argument: str, names: Iterable[Any]) -> tuple[str, ...]:
    checked = tuple(map(str, names))
    if len(set(checked)) < len(checked):
        repeated = Counter(checked).most_common(1)[0][0]
        raise DistridgeError(f"{argument} names {repeated!r} more than once. Give each its own name.")
    return checked
