"""The normalised inputs one by one, each a rising function of a standard normal score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Protocol, Self

import numpy as np
from scipy import special

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.discrete import Discrete, Levels
from distridge.numerics.distributions import Distribution, General, Scipy
from distridge.numerics.shares import Simplex
from distridge.numerics.space import InputSpace

SCORES = np.linspace(-7, 7, 2049)
SPACING = SCORES[1] - SCORES[0]
# Inputs after this many each add so little to the active variables that their sum is taken as Gaussian.
MAX_LEADING = 200
MAX_TABLES = 1000
SHARE_DRAWS = 2**14


class Observed(Protocol):
    """Of some runs: each input's physical range, and in normalised inputs their moments and a weighted sample."""

    @property
    def low(self) -> Array: ...
    @property
    def high(self) -> Array: ...
    @property
    def mean(self) -> Array: ...
    @property
    def deviation(self) -> Array: ...
    @property
    def sample(self) -> Array: ...
    @property
    def sample_weight(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class Steps:
    """A discrete input, which no interpolation may serve. Its physical value is centre + spread · z."""

    distribution: Discrete
    centre: float
    spread: float

    def at(self, scores: Array) -> Array:
        return self._normalized(self.distribution.quantile(special.ndtr(scores)))

    def _normalized(self, x: Array) -> Array:
        return (x - self.centre) * (1 / self.spread if self.spread else 0)

    def cells(self, z: Array) -> Array:
        """(2, ...): the probability below the level nearest to z, and up to it."""
        x = self.distribution.nearest(self.centre + self.spread * z)
        # SciPy's distributions round what is all but whole.
        before = np.nextafter(x, -np.inf) if self.distribution.levels() else x - 0.5
        return np.array([self.distribution.cdf(before), self.distribution.cdf(x)]).clip(0, 1)

    def moments(self) -> tuple[float, float] | None:
        if not (levels := self.distribution.levels()):
            return None
        z, mass = self._normalized(levels[0]), levels[1]
        return float(mass @ z), float(np.sqrt(mass @ (z - mass @ z) ** 2))


@dataclass(frozen=True, eq=False)
class Marginals:
    """Input i at the score s is offset[i] + scale[i] · (tables[kind[i]] interpolated at s), unless that kind has
    `steps`.
    """

    tables: Array
    kind: Array
    offset: Array
    scale: Array
    steps: dict[int, Steps]

    @classmethod
    def of(cls, inputs: InputSpace, runs: Observed | None = None, observed: Array | None = None) -> Self:
        """An undeclared input gets the beta distribution that has the range, mean and deviation of its runs.

        Inputs that `observed` marks get their runs' very values instead, if there is a sample of those.
        """
        count = len(inputs)
        offset, scale, shapes = np.zeros(count), np.ones(count), np.ones((count, 2))
        observed = np.zeros(count, bool) if observed is None else observed
        if (fitted := observed | ~inputs.declared).any():
            if runs is None:
                name = inputs.names[np.argmax(fitted)]
                raise DistridgeError(f"Input {name!r} has no distribution. Declare one with inputs=.")
            observed = observed & (len(runs.sample) > 0) & (np.count_nonzero(observed) <= MAX_TABLES)
            fitted &= ~observed & inputs.continuous
            ends = inputs.normalize(np.array([runs.low, runs.high]))[:, fitted]
            offset[fitted], scale[fitted] = ends[0], ends[1] - ends[0]
            shapes[fitted] = _beta_shapes(*(ends - runs.mean[fitted]) / np.maximum(runs.deviation[fitted], 1e-300))
        kinds: dict[Any, int] = {}
        tables: list[Array] = []
        kind, steps, shares = np.empty(count, dtype=np.intp), {}, dict(_share_tables(inputs))
        for column, (distribution, shape) in enumerate(zip(inputs.distributions, shapes.tolist(), strict=True)):
            given = None if fitted[column] else distribution
            key = column if observed[column] or column in shares else _family(given) if given else tuple(shape)
            if key not in kinds:
                kinds[key] = len(tables)
                if column in inputs.discrete:
                    steps[len(tables)] = _steps(inputs, column, runs if observed[column] else None)
                    tables.append(steps[len(tables)].at(SCORES))
                elif runs and observed[column]:
                    tables.append(_observed_table(runs.sample[:, column], runs.sample_weight))
                elif column in shares:
                    tables.append(shares[column])
                else:
                    tables.append(_table(given) if given else _beta_table(*shape))
            kind[column] = kinds[key]
        return cls(np.array(tables), kind, offset, scale, steps)

    def __getitem__(self, columns: Array) -> "Marginals":
        return replace(self, kind=self.kind[columns], offset=self.offset[columns], scale=self.scale[columns])

    @cached_property
    def is_discrete(self) -> Array:
        return np.isin(self.kind, list(self.steps))

    @cached_property
    def _stepped(self) -> list[tuple[Array, Steps]]:
        return [(self.kind == kind, self.steps[kind]) for kind in np.unique(self.kind[self.is_discrete]).tolist()]

    def at(self, scores: Array) -> tuple[Array, Array]:
        """The inputs at scores (..., m), and their slopes."""
        position = (scores - SCORES[0]) / SPACING
        cell = np.clip(position, 0, len(SCORES) - 2).astype(np.intp)
        position -= cell
        cell += self.kind * len(SCORES)
        left = self.tables.take(cell)
        rise = (self.tables.take(cell + 1) - left) * self.scale
        z = self.offset + self.scale * left + rise * position
        for columns, steps in self._stepped:
            z[..., columns], rise[..., columns] = steps.at(scores[..., columns]), 0
        return z, rise / SPACING

    def cells(self, z: Array) -> Array:
        """(2, N, m): each input's probability below z (N, m), and up to it. They differ only for discrete inputs."""
        values, found = (z - self.offset) / np.where(self.scale > 0, self.scale, 1), np.empty((2, *z.shape))
        for kind in np.unique(self.kind).tolist():
            own = values[:, self.kind == kind]
            found[:, :, self.kind == kind] = (
                self.steps[kind].cells(own)
                if kind in self.steps
                else np.interp(own, self.tables[kind], special.ndtr(SCORES))
            )
        return found

    def probability(self, z: Array) -> Array:
        """The cumulative distribution of each input at z (N, m). At a level it is the middle of its step."""
        return self.cells(z).mean(axis=0)

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Each input's mean and deviation."""
        weights = special.softmax(-(SCORES**2) / 2)
        mean = self.tables @ weights
        deviation = np.sqrt((self.tables - mean[:, None]) ** 2 @ weights)
        for kind, steps in self.steps.items():
            mean[kind], deviation[kind] = steps.moments() or (mean[kind], deviation[kind])
        return self.offset + self.scale * mean[self.kind], self.scale * deviation[self.kind]


@lru_cache(maxsize=16)
def drawn_shares(distributions: tuple[Distribution, ...]) -> Array:
    """Quasi-random draws (N, k) of a group of shares, in physical units."""
    from scipy.stats import qmc

    return Simplex.of(distributions).quantile(qmc.Sobol(len(distributions), rng=0).random(SHARE_DRAWS))


def _share_tables(inputs: InputSpace) -> Iterator[tuple[int, Array]]:
    """A share's declared distribution is the one before the sum is imposed."""
    for group in map(list, inputs.shares):
        alone = InputSpace.of([inputs.distributions[column] for column in group])
        x = np.quantile(drawn_shares(alone.distributions), special.ndtr(SCORES), axis=0)
        yield from zip(group, alone.normalize(x).T, strict=True)


def _steps(inputs: InputSpace, column: int, runs: Observed | None) -> Steps:
    distribution, centre, spread = inputs.discrete[column], inputs.centre[column], inputs.spread[column]
    if runs:
        values, level = np.unique(distribution.nearest(centre + spread * runs.sample[:, column]), return_inverse=True)
        mass = np.bincount(level, runs.sample_weight)
        distribution = Levels(tuple(values), tuple(mass / mass.sum()))
    return Steps(distribution, centre, spread)


def _family(distribution: Distribution) -> Any:
    """Equal for distributions that are the same once normalised."""
    if isinstance(distribution, Scipy):
        return distribution.family, distribution.shapes
    return distribution if isinstance(distribution, General | Discrete) else distribution.kind


def _table(distribution: Distribution) -> Array:
    alone = InputSpace.of([distribution])
    z = alone.normalize(np.append(distribution.quantile(special.ndtr(SCORES)), distribution.support)[:, None])[:, 0]
    return _reaching(z[:-2], *z[-2:])


def _observed_table(values: Array, weight: Array) -> Array:
    return np.quantile(values, special.ndtr(SCORES), weights=weight, method="inverted_cdf")


def _beta_table(first: float, second: float) -> Array:
    return _reaching(special.betaincinv(first, second, special.ndtr(SCORES)), 0.0, 1.0)


def _reaching(table: Array, low: float, high: float) -> Array:
    """The table, made to reach the finite ends of its support, and to be all but flat beyond them."""
    if np.isfinite(low):
        table[:2] = low - 1e-14, low
    if np.isfinite(high):
        table[-2:] = high, high + 1e-14
    return table


def _beta_shapes(low: Array, high: Array) -> Array:
    """For mean 0 and variance 1 on each range. Many inputs share a few rounded shapes, and so a few tables."""
    share = np.divide(-low, high - low, out=np.full(len(low), 0.5), where=high > low).clip(1e-6, 1 - 1e-6)
    size = np.maximum(-low * high - 1, 0.02)
    shapes = np.stack([share * size, (1 - share) * size], axis=1)
    return np.exp(np.log(shapes).round(4 if len(low) <= MAX_LEADING else 1))
