"""Inputs that take separate values: whole numbers, categories, and those that never vary."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from distridge.errors import DistridgeError, check_number
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.distributions import Distribution, ScipyFamily, Uniform

Label = str | bool | int | float
# Floats hold every whole number up to this.
MAX_INTEGER = 2**53
MAX_LEVELS = 100_000
# A list of levels leaves out tails that have less probability than this.
NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Discrete(Distribution):
    """An input with no derivative. Its values in x are floats, and are whole unless a subclass says otherwise."""

    continuous = False

    @property
    def scaling(self) -> tuple[float, float]:
        return Uniform(*self.support).scaling

    @abstractmethod
    def levels(self) -> tuple[Array, Array] | None:
        """Its values in x, rising, and their probabilities. None if there are more than `MAX_LEVELS`."""

    def cdf(self, x: Array) -> Array:
        """The probability of a value of at most x."""
        levels = self.levels()
        assert levels is not None
        return np.append(0, np.cumsum(levels[1]))[np.searchsorted(levels[0], x, side="right")]

    def nearest(self, x: Array) -> Array:
        """The closest values of its kind. Whole numbers may lie beyond the support, as continuous inputs may."""
        return np.round(x)

    def decode(self, x: Array) -> Array:
        """What the values `nearest(x)` stand for."""
        return self.nearest(x).astype(np.int64)


@dataclass(frozen=True)
class Integer(Discrete):
    """Every whole number from `low` to `high`, both included, is equally likely.

    Example:
        >>> dr.Integer(1, 4).quantile([0.1, 0.3, 0.9]).tolist()
        [1.0, 2.0, 4.0]
    """

    low: int
    high: int
    kind = "integer"

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            value = getattr(self, name)
            if not check_number(f"{name} of Integer", value).is_integer() or abs(value) > MAX_INTEGER:
                raise DistridgeError(
                    f"{name} of Integer must be a whole number within ±2**53, got {value!r}. Use Uniform for a "
                    "continuous input, or Categorical for a list of values."
                )
            object.__setattr__(self, name, int(value))
        if not self.low < self.high:
            raise DistridgeError(
                f"Integer needs low < high, got low={self.low}, high={self.high}. Use Fixed for an input that never "
                "varies."
            )

    @property
    def support(self) -> tuple[float, float]:
        return float(self.low), float(self.high)

    def levels(self) -> tuple[Array, Array] | None:
        count = self.high - self.low + 1
        return None if count > MAX_LEVELS else (self.low + np.arange(float(count)), np.full(count, 1 / count))

    def cdf(self, x: Array) -> Array:
        return np.clip((np.floor(x) - self.low + 1) / (self.high - self.low + 1), 0, 1)

    def _quantile(self, probability: Array) -> Array:
        return self.low + np.floor((self.high - self.low + 1) * probability)


@dataclass(frozen=True, repr=False)
class Categorical(Discrete):
    """One of some labels, with no order among them. In `x`, a category is its label's position.

    Args:
        labels: two or more strings, booleans or numbers.
        probabilities: one for each label, summing to 1. By default they are equal.

    Example:
        >>> dr.Categorical(["steel", "brass"], [0.8, 0.2]).quantile([0.7, 0.9]).tolist()
        [0.0, 1.0]
    """

    labels: Sequence[Label]
    probabilities: Sequence[float] | None = None
    # Python takes False for 0, but a simulator may not.
    types: tuple[type, ...] = field(init=False)
    kind = "categorical"

    def __post_init__(self) -> None:
        if isinstance(self.labels, str | bytes | Set | Mapping) or not isinstance(self.labels, Iterable):
            raise DistridgeError(f"labels of Categorical must be a list, such as ['a', 'b'], got {self.labels!r}.")
        labels = tuple(as_label("A label of Categorical", label) for label in self.labels)
        if len(labels) < 2:
            raise DistridgeError(f"Categorical needs two or more labels, got {list(labels)}. Use Fixed for one.")
        for spellings in (labels, map(str, labels)):
            if (most := Counter(spellings).most_common(1)[0])[1] > 1:
                raise DistridgeError(f"Categorical has the label {most[0]!r} more than once. List each label once.")
        object.__setattr__(self, "labels", labels)
        object.__setattr__(self, "types", tuple(map(type, labels)))
        if self.probabilities is not None:
            object.__setattr__(self, "probabilities", _probabilities("Categorical", self.probabilities, len(labels)))

    def __repr__(self) -> str:
        shown = "" if self.probabilities is None else f", [{', '.join(f'{p:.3g}' for p in self.probabilities)}]"
        return f"Categorical({list(self.labels)}{shown})"

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, len(self.labels) - 1.0

    def levels(self) -> tuple[Array, Array]:
        count = len(self.labels)
        return np.arange(float(count)), np.array(self.probabilities or [1 / count] * count)

    def nearest(self, x: Array) -> Array:
        return np.round(x).clip(*self.support)

    def decode(self, x: Array) -> Array:
        return np.array(self.labels, dtype=None if len(set(self.types)) == 1 else object)[super().decode(x)]

    def _quantile(self, probability: Array) -> Array:
        return _level_at(*self.levels(), probability)


@dataclass(frozen=True)
class Fixed(Discrete):
    """An input that always has this value: a number, a boolean or a string. In `x`, a string is 0.

    Example:
        >>> dr.Fixed(9.81).quantile([0.1, 0.9]).tolist()
        [9.81, 9.81]
    """

    value: Label
    value_type: type = field(init=False, repr=False)
    kind = "fixed"

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", as_label("The value of Fixed", self.value))
        object.__setattr__(self, "value_type", type(self.value))

    @property
    def number(self) -> float:
        """Its value in x."""
        return 0.0 if isinstance(self.value, str) else float(self.value)

    @property
    def scaling(self) -> tuple[float, float]:
        return self.number, 0.0

    @property
    def support(self) -> tuple[float, float]:
        return self.number, self.number

    def levels(self) -> tuple[Array, Array]:
        return np.array([self.number]), np.ones(1)

    def nearest(self, x: Array) -> Array:
        return self._quantile(x)

    def decode(self, x: Array) -> Array:
        return np.full(np.shape(x), self.value)

    def _quantile(self, probability: Array) -> Array:
        return np.full(np.shape(probability), self.number)


@dataclass(frozen=True)
class ScipyDiscrete(ScipyFamily, Discrete):
    """A discrete family of scipy.stats, by name."""

    kind = "scipy_discrete"

    @property
    def scaling(self) -> tuple[float, float]:
        centre, spread = super().scaling
        # Most of the probability may be on one value.
        return centre, max(spread, 0.5)

    def levels(self) -> tuple[Array, Array] | None:
        return self._levels

    def cdf(self, x: Array) -> Array:
        return self.frozen.cdf(x)

    @cached_property
    def _levels(self) -> tuple[Array, Array] | None:
        first = float(self.frozen.ppf(NEGLIGIBLE))
        # Not by ppf, which sums the terms of a heavy tail one by one.
        for count in (100, MAX_LEVELS):
            values = first + np.arange(count)
            if self.frozen.sf(values[-1]) <= NEGLIGIBLE:
                mass = self.frozen.pmf(values)
                kept = (mass > 0) & (np.cumsum(mass[::-1])[::-1] > NEGLIGIBLE)
                return values[kept], mass[kept] / mass[kept].sum()
        return None

    def _quantile(self, probability: Array) -> Array:
        if levels := self.levels():
            return _level_at(*levels, probability)
        return self.frozen.ppf(np.clip(probability, NEGLIGIBLE, 1 - NEGLIGIBLE))


@dataclass(frozen=True, repr=False)
class Levels(Discrete):
    """A discrete distribution that has no name to be stored under, as its rising values and their probabilities."""

    values: tuple[float, ...]
    probabilities: tuple[float, ...]
    kind = "levels"

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(map(float, self.values)))
        object.__setattr__(self, "probabilities", _probabilities("Levels", self.probabilities, len(self.values)))

    def __repr__(self) -> str:
        return f"Levels({len(self.values)} values from {self.values[0]:g} to {self.values[-1]:g})"

    @property
    def support(self) -> tuple[float, float]:
        return self.values[0], self.values[-1]

    def levels(self) -> tuple[Array, Array]:
        return np.array(self.values), np.array(self.probabilities)

    def nearest(self, x: Array) -> Array:
        values = np.array(self.values)
        return values[np.searchsorted((values[1:] + values[:-1]) / 2, x)]

    def decode(self, x: Array) -> Array:
        return super().decode(x) if all(value.is_integer() for value in self.values) else self.nearest(x)

    def _quantile(self, probability: Array) -> Array:
        return _level_at(*self.levels(), probability)


def as_label(what: str, value: Any) -> Label:
    """As a plain Python value, which JSON can hold."""
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, str):
        return str.__str__(plain)
    if not isinstance(plain, Real) or not math.isfinite(plain):
        raise DistridgeError(f"{what} must be a string, a boolean or a finite number, got {value!r}.")
    return plain if isinstance(plain, bool) else int(plain) if isinstance(plain, int) else float(plain)


def _probabilities(owner: str, given: Any, count: int) -> tuple[float, ...]:
    mass = real_array(f"probabilities of {owner}", given).astype(float)
    if mass.shape != (count,) or not (mass >= 0).all() or not abs(mass.sum() - 1) <= 1e-6:
        raise DistridgeError(
            f"probabilities of {owner} must be {count} numbers that are not negative and sum to 1, got {given!r}."
        )
    return tuple(mass.tolist())


def _level_at(values: Array, mass: Array, probability: Array) -> Array:
    ends = np.cumsum(mass)
    return values[np.searchsorted(ends[:-1] / ends[-1], probability, side="right")]
