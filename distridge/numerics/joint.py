"""`Inputs`: a study's inputs as a user declares them, with what ties them together."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distridge.errors import DistridgeError, check_number
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.discrete import Fixed
from distridge.numerics.distributions import Distribution
from distridge.numerics.kinds import as_distribution
from distridge.numerics.shares import Simplex

# A correlation matrix with a smaller eigenvalue is singular, to the digits that people give.
MIN_EIGENVALUE = 1e-10


class Inputs(Mapping[str, Any]):
    """A joint distribution of named inputs, accepted wherever `inputs` is.

    Args:
        mapping: each input's name and its own distribution.
        correlation: the correlation of the normal scores (a Gaussian copula) of each pair that has one. It may also
            be a DataFrame labelled by input, or a matrix (m, m).
        shares: groups of continuous inputs that sum to 1. They are distributed as their independent draws would be,
            given that sum: uniform ones are uniform over all mixtures within their bounds.
        units: the unit of each input that has one, for summaries and plots.

    Example:
        >>> each = {"a": dr.Normal(), "b": dr.Uniform(1, 2)}
        >>> inputs = dr.Inputs(each, correlation={("a", "b"): -0.9}, units={"b": "m"})
        >>> list(inputs), inputs.correlation
        (['a', 'b'], {('a', 'b'): -0.9})
    """

    correlation: dict[tuple[str, str], float]
    shares: tuple[tuple[str, ...], ...]
    units: dict[str, str]

    def __init__(
        self,
        mapping: Mapping[str, Any],
        correlation: Any = None,
        shares: Iterable[Sequence[str]] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(mapping, Mapping):
            raise DistridgeError(f"Inputs needs a mapping of names to distributions, got {mapping!r}.")
        if isinstance(mapping, Inputs):
            correlation = mapping.correlation if correlation is None else correlation
            shares, units = mapping.shares if shares is None else shares, mapping.units if units is None else units
        self._distributions: dict[str, Distribution | None] = {
            name: d if d is None else as_distribution(d, name)
            for name, d in zip(check_names("inputs", mapping), mapping.values(), strict=True)
        }
        self.shares = self._checked_shares(() if shares is None else shares)
        self.correlation = self._checked_correlation({} if correlation is None else correlation)
        self.units = self._checked_units({} if units is None else units)

    def __getitem__(self, name: str) -> Any:
        return self._distributions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._distributions)

    def __len__(self) -> int:
        return len(self._distributions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Inputs) and list(self) == list(other) and vars(self) == vars(other)

    def __repr__(self) -> str:
        extras = (f", {key}={value!r}" for key in ("correlation", "shares", "units") if (value := getattr(self, key)))
        return f"Inputs({self._distributions!r}{''.join(extras)})"

    def _check_known(self, argument: str, names: Iterable[Any]) -> None:
        if unknown := [name for name in names if name not in self._distributions]:
            raise DistridgeError(f"{argument} names {unknown[:10]}, but the inputs are {list(self)[:20]}.")

    def _checked_shares(self, given: Any) -> tuple[tuple[str, ...], ...]:
        groups: list[Any] = (
            list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [None]
        )
        groups = [groups] if groups and all(isinstance(name, str) for name in groups) else groups
        if not all(isinstance(group, list | tuple) and len(group) > 1 for group in groups):
            raise DistridgeError(f"shares must list groups of two or more names, like [('a', 'b')], got {given!r}.")
        names = check_names("shares", (name for group in groups for name in group))
        self._check_known("shares", names)
        for name in names:
            if self[name] is None or not self[name].continuous:
                raise DistridgeError(
                    f"The share {name!r} needs a continuous distribution, such as Uniform(0, 1), got {self[name]}."
                )
        places = {name: place for place, name in enumerate(self)}
        ordered = [tuple(sorted(map(str, group), key=places.__getitem__)) for group in groups]
        for group in ordered:
            try:
                Simplex.of(tuple(self[name] for name in group))
            except DistridgeError as error:
                raise DistridgeError(f"The shares {list(group)} cannot sum to 1: {error}. Widen them.") from error
        return tuple(sorted(ordered, key=lambda group: places[group[0]]))

    def _checked_correlation(self, given: Any) -> dict[tuple[str, str], float]:
        places = {name: place for place, name in enumerate(self)}
        pairs: dict[tuple[str, str], float] = {}
        for pair, value in given.items() if isinstance(given, Mapping) else self._pairs_of_matrix(given):
            if not (isinstance(pair, tuple) and len(pair) == 2 and pair[0] != pair[1]):
                raise DistridgeError(
                    f"correlation must map pairs of two inputs to numbers, like {{('a', 'b'): 0.5}}, got {pair!r}."
                )
            self._check_known("correlation", pair)
            if not abs(number := check_number(f"The correlation of {pair}", value)) < 1:
                raise DistridgeError(
                    f"The correlation of {pair} must lie strictly between -1 and 1, got {value!r}. If one input "
                    "decides the other, compute it in the simulator."
                )
            first, second = sorted(pair, key=places.__getitem__)
            if pairs.setdefault((first, second), number) != number:
                raise DistridgeError(f"correlation has both {pairs[first, second]} and {number} for {pair}. Give one.")
        pairs = {pair: value for pair, value in pairs.items() if value}
        names, matrix = correlation_matrix(list(self), pairs)
        for name in names:
            is_share = any(name in group for group in self.shares)
            if is_share or self[name] is None or isinstance(self[name], Fixed):
                raise DistridgeError(
                    f"correlation names {name!r}, which is {'a share' if is_share else self[name] or 'undeclared'}. "
                    "Only inputs that vary by a distribution of their own can be correlated."
                )
        if pairs and (least := np.linalg.eigvalsh(matrix)[0]) < MIN_EIGENVALUE:
            raise DistridgeError(
                f"No distribution has these correlations among {names[:20]}: their matrix is not positive definite "
                f"(its least eigenvalue is {least:.3g}). Pairs that are not given count as 0, so give those too, or "
                "weaken the others."
            )
        return pairs

    def _pairs_of_matrix(self, given: Any) -> list[tuple[tuple[str, str], float]]:
        names = list(self)
        if hasattr(given, "loc") and set(given.index) == set(getattr(given, "columns", ())):
            names, given = list(given.columns), given.loc[given.columns]
        elif hasattr(given, "loc"):
            raise DistridgeError("correlation as a DataFrame needs the same input names on its rows and its columns.")
        matrix = real_array("correlation", given).astype(float)
        is_square = matrix.shape == (len(names), len(names))
        if not (is_square and np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)):
            raise DistridgeError(
                f"correlation must map pairs of names to numbers, or be a symmetric {len(names)} × {len(names)} matrix "
                f"with 1 on its diagonal, got {matrix}."
            )
        return [((names[i], names[j]), matrix[i, j]) for i, j in np.argwhere(np.triu(matrix, 1))]

    def _checked_units(self, given: Any) -> dict[str, str]:
        if not isinstance(given, Mapping) or not all(isinstance(unit, str | None) for unit in given.values()):
            raise DistridgeError(f"units must map names of inputs to text, like {{'length': 'm'}}, got {given!r}.")
        self._check_known("units", given)
        return {name: unit for name, unit in given.items() if unit}


def correlation_matrix(names: Iterable[Any], pairs: Mapping[tuple[Any, Any], float]) -> tuple[list[Any], Array]:
    """Those of the names that are in a pair, and the matrix among them."""
    paired = {name for pair in pairs for name in pair}
    places = {name: place for place, name in enumerate(name for name in names if name in paired)}
    matrix = np.eye(len(places))
    for (first, second), value in pairs.items():
        matrix[places[first], places[second]] = matrix[places[second], places[first]] = value
    return list(places), matrix


def check_names(argument: str, names: Iterable[Any]) -> tuple[str, ...]:
    checked = tuple(map(str, names))
    if len(set(checked)) < len(checked):
        repeated = Counter(checked).most_common(1)[0][0]
        raise DistridgeError(f"{argument} names {repeated!r} more than once. Give each its own name.")
    return checked
