"""Shares of the variance of a function with values (N, k): Sobol indices of two orders, and Shapley effects.

A *player* is an input or a group of them. Every estimator compares a draw with copies in which some players are drawn
anew, given the others. It sums products of the k values, so that shares of any linear combination of them follow.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations

import numpy as np

from distridge.analysis.sampler import ActiveSampler, Draw, normal_scores
from distridge.errors import check_count
from distridge.numerics.arrays import Array

Function = Callable[[Array], Array]

# Up to this many players, Shapley effects visit every subset. More are taken in random orders.
MAX_ENUMERATED = 6
# Orders times players. More orders than this would cost more in overhead than in evaluations.
ORDER_STEPS = 2**12


@dataclass(frozen=True, eq=False)
class Shares:
    """Shares (P, C) of the `variance` (C,) of C columns, with the standard errors that sampling leaves."""

    value: Array
    error: Array
    variance: Array
    is_dependent: bool


@dataclass(frozen=True, eq=False)
class Decomposition:
    """For each block of draws, the values' `covariance` (B, k, k), and each measure's `parts` (B, P, k, k) of it.

    The parts are of the players with these `numbers`, out of `count`, and the others' shares are 0. Those of
    "second_order" are of the `pairs` of players.
    """

    covariance: Array
    parts: dict[str, Array]
    numbers: Array
    count: int
    pairs: tuple[tuple[int, int], ...]
    is_dependent: bool

    def among(self, numbers: Array, count: int) -> "Decomposition":
        pairs = tuple((int(numbers[i]), int(numbers[j])) for i, j in self.pairs)
        return replace(self, numbers=numbers, count=count, pairs=pairs)

    def along(self, measure: str, basis: Array | None = None) -> Shares:
        """For each of the k values, or for each column of values @ basis."""
        basis = np.eye(self.covariance.shape[-1]) if basis is None else basis
        return self._shares(measure, lambda matrix: np.sum(matrix @ basis * basis, axis=-2))

    def overall(self, measure: str, basis: Array | None = None) -> Shares:
        """Of the sum of those columns' variances, as one column."""
        metric = np.eye(self.covariance.shape[-1]) if basis is None else basis @ basis.T
        return self._shares(measure, lambda matrix: np.sum(matrix * metric, axis=(-2, -1))[..., None])

    def _shares(self, measure: str, of: Function) -> Shares:
        parts, blocks = self.parts[measure], len(self.covariance)
        # Shapley effects have their own estimate of the variance, in a last part, and so sum to exactly 1.
        parts, wholes = (parts[:, :-1], parts[:, -1]) if measure == "shapley" else (parts, self.covariance)
        variance = of(wholes.mean(axis=0)).clip(0)
        divisor = np.where(variance > 0, variance, np.inf)

        def each(part: Array) -> Array:
            return np.reshape([of(matrix) for matrix in part], (len(part), len(variance)))

        value = each(parts.mean(axis=0)) / divisor
        squares = sum((each(part) - value * of(whole)) ** 2 for part, whole in zip(parts, wholes, strict=True))
        found = np.array([value.clip(0, 1), np.sqrt(squares / (blocks * (blocks - 1))) / divisor])
        if measure != "second_order":
            found, own = np.zeros((2, self.count, len(variance))), found
            found[:, self.numbers] = own
        return Shares(found[0], found[1], variance, self.is_dependent)


def decompose(
    function: Function,
    sampler: ActiveSampler,
    players: Sequence[Array],
    samples: int,
    seed: int,
    *,
    shapley: bool = False,
    pairs: Sequence[tuple[int, int]] = (),
) -> Decomposition:
    """The measures "first_order" and "total", "second_order" for `pairs` of players, and "shapley" if asked.

    Args:
        function: from the sampler's coordinates (N, d) to values (N, k).
        players: the input columns of each. Inputs that are in none count as one further player, which is not given.
    """
    places = [sampler.places(columns) for columns in players]
    others = np.setdiff1d(np.arange(sampler.width), np.concatenate([np.empty(0, int), *places]))
    everyone = [*places, others] if len(others) else places
    is_dependent, generator = sampler.joins(places), np.random.default_rng(check_count("seed", seed, 0))
    parts, means, squares, origin = defaultdict(list), [], [], None
    for scores in normal_scores(samples, 2 * sampler.width, seed):
        first, second = sampler.draw(scores[:, ::2]), sampler.draw(scores[:, 1::2])
        pair = _Pair(function, sampler, first, second)
        origin = pair.values[0].mean(axis=0) if origin is None else origin
        both = np.concatenate(pair.values) - origin
        means.append(both.mean(axis=0))
        squares.append(_product(both, both))
        found = pair.dependent(places) if is_dependent else pair.independent(places, pairs)
        if shapley:
            orders = ORDER_STEPS * len(scores) // (max(len(everyone), 1) * samples)
            effects = pair.shapley(everyone, orders, generator)
            found["shapley"] = [*effects[: len(places)], effects.sum(axis=0)]
        for measure, part in found.items():
            parts[measure].append(np.reshape(part, (len(part), *squares[0].shape)))
    mean = np.mean(means, axis=0)
    covariance = np.array(squares) - np.array([np.outer(2 * own - mean, mean) for own in means])
    stacked = {measure: np.array(part) for measure, part in parts.items()}
    return Decomposition(covariance, stacked, np.arange(len(players)), len(players), tuple(pairs), is_dependent)


def _product(left: Array, right: Array) -> Array:
    return left.T @ right / len(left)


@dataclass(frozen=True, eq=False)
class _Pair:
    """Two independent draws. Players are given by their places among the sampler's variables."""

    function: Function
    sampler: ActiveSampler
    first: Draw
    second: Draw

    @cached_property
    def values(self) -> tuple[Array, Array]:
        return self.function(self.first.active), self.function(self.second.active)

    def _change(self, places: Array) -> Array:
        return self.function(self.sampler.redrawn(self.first, self.second, places)) - self.values[0]

    def _changes(self, places: Array) -> Array:
        """(2, N, k): what the same step in these variables does at each draw. The two share only their own effect."""
        mirrored = self.values[1] - self.function(self.sampler.redrawn(self.second, self.first, places))
        return np.array([self._change(places), mirrored])

    def independent(self, players: Sequence[Array], pairs: Sequence[tuple[int, int]]) -> dict[str, list[Array]]:
        found: dict[str, list[Array]] = {"first_order": [], "total": [], "second_order": []}
        paired, kept = {player for pair in pairs for player in pair}, {}
        for player, places in enumerate(players):
            one, other = changes = self._changes(places)
            found["first_order"].append(_product(one, other) / 2)
            found["total"].append((_product(one, one) + _product(other, other)) / 4)
            if player in paired:
                kept[player] = changes
        for i, j in pairs:
            # The mixed difference is exactly 0 for players that do not interact, and its mirror has the other sign.
            mixed = self._changes(np.append(players[i], players[j])) - kept[i] - kept[j]
            found["second_order"].append(-_product(*mixed) / 4)
        return found

    def dependent(self, players: Sequence[Array]) -> dict[str, list[Array]]:
        """As Kucherenko, Tarantola and Annoni (2012) define the indices."""
        found: dict[str, list[Array]] = {"first_order": [], "total": []}
        centred, apart = self.values[0] - self.values[0].mean(axis=0), self.values[0] - self.values[1]
        for places in players:
            # The second draw with the first's player shares only that with the first.
            others = np.setdiff1d(np.arange(self.sampler.width), places)
            found["first_order"].append(_product(centred, self._change(others) + apart))
            change = self._change(places)
            found["total"].append(_product(change, change) / 2)
        return found

    def shapley(self, players: Sequence[Array], orders: int, generator: np.random.Generator) -> Array:
        """A set of players is worth the variance that remains when all the others are known (Song et al., 2016)."""
        count, size = len(players), self.values[0].shape[1]
        effects = np.zeros((count, size, size))
        for rows, sets, weights in _plans(count, len(self.first.active), orders, generator):
            first, second = self.first[rows], self.second[rows]
            redrawn = [self.sampler.redrawn(first, second, np.concatenate([players[i] for i in set_])) for set_ in sets]
            values = self.values[0][rows]
            changes = self.function(np.concatenate(redrawn)).reshape(len(sets), *values.shape) - values
            effects += np.tensordot(weights, changes.mT @ changes, 1)
        return effects / (2 * len(self.first.active))


def _plans(
    players: int, rows: int, orders: int, generator: np.random.Generator
) -> Iterator[tuple[slice, Sequence[Iterable[int]], Array]]:
    """Rows, sets of players to redraw in them, and the weight (players, sets) of each set's worth in each effect."""
    if 0 < players <= MAX_ENUMERATED:
        yield slice(None), *_every_set(players)
    elif players:
        height, steps = max(1, rows >> max(orders, 1).bit_length() - 1), np.eye(players) - np.eye(players, k=-1)
        for top in range(0, rows, height):
            # With its reverse on the same rows, the order does not matter to whatever involves at most two players.
            both = (order := generator.permutation(players)), order[::-1]
            sets = [own[: size + 1] for own in both for size in range(players)]
            yield slice(top, top + height), sets, np.hstack([steps[np.argsort(own)] for own in both]) / 2


@cache
def _every_set(players: int) -> tuple[list[tuple[int, ...]], Array]:
    sets = [chosen for size in range(1, players + 1) for chosen in combinations(range(players), size)]

    def weight(player: int, chosen: tuple[int, ...]) -> float:
        sign = 1 if player in chosen else -1
        return sign / (players * math.comb(players - 1, len(chosen) - (player in chosen)))

    return sets, np.array([[weight(player, chosen) for chosen in sets] for player in range(players)])
