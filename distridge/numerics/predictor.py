"""What every fitted function offers, and those that only change another's coordinates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.state import stored

TILE_VALUES = 2**18


class Predictor(ABC):
    """A function of points x (N, d), or of one point (d,). Each kind declares its state with `stored`."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many intermediate values one point takes, which sets the size of a tile."""

    @abstractmethod
    def predict(self, x: Array) -> Array:
        """(N,), or a scalar for one point."""

    @abstractmethod
    def gradient(self, x: Array) -> Array:
        """(N, d), or (d,) for one point."""

    @abstractmethod
    def uncertainty(self, x: Array) -> Array:
        """(N,): the expected size of the error, up to one factor that validation finds."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """`text`, such as "polynomial of degree 3", and any facts that only this kind has."""


@dataclass(frozen=True, eq=False)
class Wrapper(Predictor):
    """`inner` of features of x."""

    inner: Predictor

    @abstractmethod
    def features(self, x: Array) -> Array: ...

    @abstractmethod
    def pullback(self, x: Array, gradient: Array) -> Array:
        """The gradient in x, from that in the features."""

    @property
    def width(self) -> int:
        return self.inner.width

    def predict(self, x: Array) -> Array:
        return self.inner.predict(self.features(x))

    def gradient(self, x: Array) -> Array:
        return self.pullback(x, self.inner.gradient(self.features(x)))

    def uncertainty(self, x: Array) -> Array:
        return self.inner.uncertainty(self.features(x))

    def describe(self) -> dict[str, Any]:
        return self.inner.describe()


@stored("projected", 1, "inner directions")
@dataclass(frozen=True, eq=False)
class Projected(Wrapper):
    """inner(x @ directions), for orthonormal directions (d, k). Analysis then works in k dimensions."""

    directions: Array

    def features(self, x: Array) -> Array:
        # Transposed, so that each feature is contiguous.
        return (self.directions.T @ x.T).T

    def pullback(self, x: Array, gradient: Array) -> Array:
        return gradient @ self.directions.T


@stored("rescaled", 1, "inner origin mean deviation")
@dataclass(frozen=True, eq=False)
class Rescaled(Wrapper):
    """mean + deviation · inner(x − origin)."""

    origin: Array
    mean: float
    deviation: float

    def features(self, x: Array) -> Array:
        return x - self.origin

    def pullback(self, x: Array, gradient: Array) -> Array:
        return self.deviation * gradient

    def predict(self, x: Array) -> Array:
        return self.mean + self.deviation * self.inner.predict(x - self.origin)


def as_projected(predictor: Predictor, inputs: int) -> Projected:
    """The same function. One that has no ridge structure keeps every input as a direction."""
    return predictor if isinstance(predictor, Projected) else Projected(predictor, np.eye(inputs))


def in_tiles(function: Callable[[Array], Array], x: Array, width: int) -> Array:
    """A method of a predictor of this width at many points, in bounded memory."""
    height = max(64, TILE_VALUES // width)
    return np.concatenate([function(x[top : top + height]) for top in range(0, max(len(x), 1), height)])


def predicted(predictor: Predictor, x: Array) -> Array:
    return in_tiles(predictor.predict, x, predictor.width)
