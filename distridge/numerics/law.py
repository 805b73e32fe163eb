"""The joint distribution of the normalised inputs, as a function of independent normal scores, and its conditionals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from distridge.numerics.arrays import Array
from distridge.numerics.marginals import Marginals, Observed, drawn_shares
from distridge.numerics.space import InputSpace

GIBBS_SWEEPS = 8


@dataclass(frozen=True, eq=False)
class Copula:
    """Inputs whose own scores are correlated."""

    columns: Array
    marginals: Marginals
    correlation: Array

    @cached_property
    def root(self) -> Array:
        return np.linalg.cholesky(self.correlation)

    def at(self, scores: Array) -> Array:
        return self.marginals.at(scores @ self.root.T)[0]

    def given(self, scores: Array, z: Array, kept: Array, fresh: Array) -> Array:
        """z, which is `at(scores)`, with the inputs that are not `kept` drawn anew by means of `fresh` scores."""
        among, other = self.correlation[np.ix_(kept, kept)], fresh @ self.root.T
        own = scores @ self.root[kept].T
        if (marginals := self.marginals[kept]).is_discrete.any():
            own = _forgotten(own, marginals, z[:, kept], among, np.random.default_rng(fresh[0].view(np.uint64)))
        moved = other + (own - other[:, kept]) @ np.linalg.solve(among, self.correlation[kept])
        return np.where(kept, z, self.marginals.at(moved)[0])


def _forgotten(own: Array, marginals: Marginals, z: Array, correlation: Array, generator: np.random.Generator) -> Array:
    """Other scores that give the same inputs. A level tells only the interval that its score lies in."""
    cells, precision = special.ndtri(marginals.cells(z)), np.linalg.inv(correlation)
    discrete = np.flatnonzero(marginals.is_discrete)
    for column in np.tile(discrete, GIBBS_SWEEPS if len(discrete) > 1 else 1):
        deviation = precision[column, column] ** -0.5
        mean = own[:, column] - own @ precision[column] * deviation**2
        low, high = special.ndtr((cells[:, :, column] - mean) / deviation)
        drawn = special.ndtri((low + (high - low) * generator.random(len(own))).clip(1e-16, 1 - 1e-16))
        own[:, column] = (mean + deviation * drawn).clip(*cells[:, :, column])
    return own


@dataclass(frozen=True, eq=False)
class ShareGroup:
    """Inputs that sum to 1, whose `space` holds only them. With `runs`, those are all the values that they take."""

    columns: Array
    space: InputSpace
    runs: Array | None = None

    def at(self, scores: Array) -> Array:
        if self.runs is None:
            return self.space.normalize(self.space.quantile(special.ndtr(scores)))
        return self.runs[_place(scores[:, 0], len(self.runs))]

    @cached_property
    def _pool(self) -> Array:
        return drawn_shares(self.space.distributions) if self.runs is None else self.space.denormalize(self.runs)

    def given(self, scores: Array, z: Array, kept: Array, fresh: Array) -> Array:
        """The kept shares tell the others only their total. So those come from a draw with nearly that total."""
        if np.count_nonzero(~kept) == 1:
            return z
        x, low, high = self.space.denormalize(z), self.space.low[~kept], self.space.high[~kept]
        pool, totals = self._pool[:, ~kept], x[:, ~kept].sum(axis=1)
        order, width = np.argsort(sums := pool.sum(axis=1)), max(1, int(len(pool) ** 0.5) // 2)
        first = (np.searchsorted(sums[order], totals) - width // 2).clip(0, len(pool) - width)
        found = pool[order[first + _place(fresh[:, 0], width)]]
        missing = (totals - found.sum(axis=1))[:, None]
        room = np.where(missing > 0, high - found, found - low) + 1e-300
        x[:, ~kept] = found + missing * room / room.sum(axis=1, keepdims=True)
        return np.where(kept, z, self.space.normalize(x))


def _place(scores: Array, count: int) -> Array:
    return np.minimum(special.ndtr(scores) * count, count - 1).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Law:
    """Inputs are independent, with their `marginals`, except within each of the `blocks`."""

    marginals: Marginals
    blocks: tuple[Copula | ShareGroup, ...]

    @classmethod
    def of(
        cls,
        inputs: InputSpace,
        runs: Observed | None = None,
        observed: Array | None = None,
        copula: tuple[Sequence[int], Array] | None = None,
    ) -> Self:
        """The first arguments are those of `Marginals.of`. `copula` takes the place of the declared one."""
        marginals = Marginals.of(inputs, runs, observed)
        blocks: list[Copula | ShareGroup] = [
            Copula(columns, marginals[columns], among) for columns, among in _connected(*(copula or inputs.copula))
        ]
        for group in map(np.array, inputs.shares):
            space = InputSpace.of(inputs.arranged([inputs.names[column] for column in group]))
            is_observed = runs and observed is not None and observed[group].all() and len(runs.sample)
            blocks.append(ShareGroup(group, space, runs.sample[:, group] if runs and is_observed else None))
        return cls(marginals, tuple(blocks))

    def __getitem__(self, columns: Array) -> "Law":
        """Of these inputs, which must hold every block."""
        places = np.zeros(len(self.marginals.kind), np.intp)
        places[columns] = np.arange(len(columns))
        return Law(self.marginals[columns], tuple(replace(b, columns=places[b.columns]) for b in self.blocks))

    @cached_property
    def block_of(self) -> Array:
        """For each input the number of its block, or −1."""
        numbers = np.full(len(self.marginals.kind), -1)
        for number, block in enumerate(self.blocks):
            numbers[block.columns] = number
        return numbers

    def joins(self, groups: Sequence[Array]) -> bool:
        """Whether some group of columns depends on an input outside it."""
        return any(0 < np.isin(b.columns, group).sum() < len(b.columns) for b in self.blocks for group in groups)

    def at(self, scores: Array) -> Array:
        """The inputs (N, m) at independent scores (N, m)."""
        z = self.marginals.at(scores)[0]
        for block in self.blocks:
            z[:, block.columns] = block.at(scores[:, block.columns])
        return z


def _connected(columns: Sequence[int], correlation: Array) -> Iterator[tuple[Array, Array]]:
    """The parts of a copula that are independent of each other."""
    if len(columns):
        from scipy.sparse.csgraph import connected_components

        count, labels = connected_components(correlation != 0)
        for part in (labels == label for label in range(count)):
            if np.count_nonzero(part) > 1:
                yield np.array(columns)[part], correlation[np.ix_(part, part)]
