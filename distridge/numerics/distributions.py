"""What a single input's distribution is, and the continuous kinds, in physical units."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy  # Its parts load on first use, and a simulator's process needs none.

from distridge.errors import DistridgeError, check_number
from distridge.numerics.arrays import Array

# Quantiles are taken no closer to 0 or 1 than this, so they are finite.
TAIL = 2.0**-53


@dataclass(frozen=True)
class Distribution(ABC):
    """An input's density. Its normalised value is (x − centre) / spread, on log x for the log kinds."""

    kind: ClassVar[str]
    logarithmic: ClassVar[bool] = False
    continuous: ClassVar[bool] = True

    @property
    @abstractmethod
    def scaling(self) -> tuple[float, float]:
        """The centre and the spread."""

    @property
    @abstractmethod
    def support(self) -> tuple[float, float]:
        """The least and greatest value, which may be infinite."""

    @abstractmethod
    def _quantile(self, probability: Array) -> Array: ...

    def quantile(self, probability: Any) -> Array:
        """The inverse of the cumulative distribution at `probability`, of any shape: finite, and inside the support.

        Example:
            >>> dr.Uniform(0, 4).quantile([0.25, 0.5]).tolist()
            [1.0, 2.0]
        """
        return np.clip(self._quantile(np.clip(probability, TAIL, 1 - TAIL)), *self.support)

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind} | {field.name: getattr(self, field.name) for field in fields(self) if field.init}

    def _store_floats(self) -> None:
        for field in fields(self):
            value = check_number(f"{field.name} of {type(self).__name__}", getattr(self, field.name))
            object.__setattr__(self, field.name, value)


@dataclass(frozen=True)
class Uniform(Distribution):
    """Every value from `low` to `high` is equally likely.

    Example:
        >>> dr.Uniform(0.6, 0.8).quantile([0.5]).tolist()
        [0.7]
    """

    low: float
    high: float
    kind = "uniform"

    def __post_init__(self) -> None:
        self._store_floats()
        if not self.low < self.high:
            raise DistridgeError(
                f"Uniform needs low < high, got low={self.low:g}, high={self.high:g}. "
                "Use Fixed for an input that never varies."
            )

    @property
    def scaling(self) -> tuple[float, float]:
        return (self.low + self.high) / 2, (self.high - self.low) / 2

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def _quantile(self, probability: Array) -> Array:
        return self.low + (self.high - self.low) * probability


@dataclass(frozen=True)
class LogUniform(Distribution):
    """The logarithm is uniform: every decade from `low` to `high` is equally likely.

    Example:
        >>> dr.LogUniform(1, 10_000).quantile([0.25, 0.5]).round().tolist()
        [10.0, 100.0]
    """

    low: float
    high: float
    kind = "loguniform"
    logarithmic = True

    def __post_init__(self) -> None:
        self._store_floats()
        if not 0 < self.low < self.high:
            raise DistridgeError(
                f"LogUniform needs 0 < low < high, got low={self.low:g}, high={self.high:g}. "
                "Use Uniform for inputs that can be zero or negative."
            )

    @property
    def scaling(self) -> tuple[float, float]:
        return Uniform(math.log(self.low), math.log(self.high)).scaling

    @property
    def support(self) -> tuple[float, float]:
        return self.low, self.high

    def _quantile(self, probability: Array) -> Array:
        centre, spread = self.scaling
        return np.exp(centre + spread * (2 * probability - 1))


@dataclass(frozen=True)
class Normal(Distribution):
    """A Gaussian input with this `mean` and the standard deviation `std`.

    Example:
        >>> dr.Normal(mean=2, std=0.5).quantile([0.5, 0.975]).round(2).tolist()
        [2.0, 2.98]
    """

    mean: float = 0.0
    std: float = 1.0
    kind = "normal"

    def __post_init__(self) -> None:
        self._store_floats()
        if self.std <= 0:
            raise DistridgeError(f"Normal needs std > 0, got std={self.std:g}.")

    @property
    def scaling(self) -> tuple[float, float]:
        return self.mean, self.std

    @property
    def support(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def _quantile(self, probability: Array) -> Array:
        return self.mean + self.std * scipy.special.ndtri(probability)


@dataclass(frozen=True)
class LogNormal(Distribution):
    """The natural logarithm is Gaussian, with mean `mu` and deviation `sigma`.

    Example:
        >>> dr.LogNormal(np.log(100), 0.2).quantile([0.5, 0.975]).round().tolist()
        [100.0, 148.0]
    """

    mu: float = 0.0
    sigma: float = 1.0
    kind = "lognormal"
    logarithmic = True

    def __post_init__(self) -> None:
        self._store_floats()
        if self.sigma <= 0:
            raise DistridgeError(f"LogNormal needs sigma > 0, got sigma={self.sigma:g}.")

    @property
    def scaling(self) -> tuple[float, float]:
        return self.mu, self.sigma

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    def _quantile(self, probability: Array) -> Array:
        return np.exp(self.mu + self.sigma * scipy.special.ndtri(probability))


@dataclass(frozen=True)
class General(Distribution):
    """Any other density: a bounded one maps to [−1, 1], an unbounded one as a Gaussian with its quantiles."""

    @property
    def scaling(self) -> tuple[float, float]:
        if all(map(math.isfinite, self.support)):
            return Uniform(*self.support).scaling
        # Quantiles exist where the mean and the variance do not.
        below, median, above = self.quantile(scipy.special.ndtr([-1.0, 0.0, 1.0]))
        return float(median), float(above - below) / 2


@dataclass(frozen=True)
class ScipyFamily(General):
    """A family of scipy.stats, by name."""

    family: str
    shapes: tuple[float, ...] = ()
    loc: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "shapes", tuple(map(float, self.shapes)))
        if not self.support[0] < self.support[1]:
            raise DistridgeError(f"{self} has parameters that scipy.stats.{self.family} does not allow.")

    def __getstate__(self) -> dict[str, Any]:
        # Without what is cached, as it may go to the simulator's process with every run.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def frozen(self) -> Any:
        from scipy import stats

        family, kind = getattr(stats, self.family, None), "continuous" if self.continuous else "discrete"
        if not isinstance(family, stats.rv_continuous if self.continuous else stats.rv_discrete):
            raise DistridgeError(f"scipy.stats has no {kind} distribution called {self.family!r}.")
        # The fields after the shapes are loc and, where there is one, scale.
        return family(*self.shapes, **{field.name: getattr(self, field.name) for field in fields(self)[2:]})

    @property
    def support(self) -> tuple[float, float]:
        low, high = self.frozen.support()
        return float(low), float(high)


@dataclass(frozen=True)
class Scipy(ScipyFamily):
    """A continuous one."""

    scale: float = 1.0
    kind = "scipy"

    def _quantile(self, probability: Array) -> Array:
        # Some families overflow in the last digits of their tails.
        return self.frozen.ppf(np.clip(probability, 1e-14, 1 - 1e-14))


@dataclass(frozen=True, repr=False)
class Tabulated(General):
    """A density that has no name to be stored under, as its quantiles at evenly spaced normal scores."""

    quantiles: tuple[float, ...]
    kind = "tabulated"
    SCORES: ClassVar[Array] = np.linspace(-5, 5, 1001)

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantiles", tuple(map(float, self.quantiles)))
        if len(self.quantiles) != len(self.SCORES) or not np.isfinite(self.quantiles).all():
            raise DistridgeError("The distribution's ppf gave values that are not finite. Check its parameters.")

    def __repr__(self) -> str:
        return f"Tabulated(from {self.support[0]:g} to {self.support[1]:g})"

    @property
    def support(self) -> tuple[float, float]:
        return self.quantiles[0], self.quantiles[-1]

    def _quantile(self, probability: Array) -> Array:
        return np.interp(probability, scipy.special.ndtr(self.SCORES), self.quantiles)


@dataclass(frozen=True, repr=False)
class Quantiles(General):
    """As `Tabulated`, further into the tails and with the true ends of its support. None is no end."""

    quantiles: tuple[float, ...]
    low: float | None
    high: float | None
    kind = "quantiles"
    SCORES: ClassVar[Array] = np.linspace(-7, 7, 1401)

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantiles", tuple(map(float, self.quantiles)))
        if len(self.quantiles) != len(self.SCORES) or not np.isfinite(self.quantiles).all():
            raise DistridgeError("The distribution's icdf gave values that are not finite. Check its parameters.")

    def __repr__(self) -> str:
        return f"Quantiles(from {self.support[0]:g} to {self.support[1]:g}, median {self.quantile(0.5):g})"

    @property
    def support(self) -> tuple[float, float]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high

    def _quantile(self, probability: Array) -> Array:
        return np.interp(scipy.special.ndtri(probability), self.SCORES, self.quantiles)
