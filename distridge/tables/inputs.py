"""The inputs that are chosen from a table, with their distributions and units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.discrete import Categorical, Fixed
from distridge.numerics.joint import Inputs
from distridge.numerics.space import InputSpace, check_names
from distridge.tables.claims import Claims, by_choice, final_names
from distridge.tables.columns import Column, Names, as_list, is_pattern


class _Chosen(NamedTuple):
    column: Column
    distribution: Any
    by_pattern: bool


def choose_inputs(claims: Claims, inputs: Any, distributions: Any) -> tuple[list[int], Inputs]:
    """Their columns, and what the arguments and the file say of them."""
    inputs, distributions = (each.joint if isinstance(each, InputSpace) else each for each in (inputs, distributions))
    declared = distributions if isinstance(distributions, Mapping) else {"*": distributions}
    chosen = _claimed(claims, inputs if isinstance(inputs, Mapping) else dict.fromkeys(_listed(inputs)), declared)
    places = [each.column.place for each in chosen]
    names = final_names("inputs", [each.column for each in chosen], "x")
    for number, key in by_choice("A distribution", declared, "inputs", names).items():
        if chosen[number].distribution is None:
            chosen[number] = chosen[number]._replace(distribution=declared[key], by_pattern=is_pattern(key))
    # A distribution for all inputs is one for all that are numbers.
    open_places = [
        place
        for (place, _), distribution, by_pattern in chosen
        if claims.table.holds_text(place) and (distribution is None or (by_pattern and not _has_labels(distribution)))
    ]
    found = {place: each.category() for place, each in claims.tallies(open_places).items()}
    mapping = {
        name: found.get(each.column.place) or each.distribution for name, each in zip(names, chosen, strict=True)
    }
    units = {name: unit for name, place in zip(names, places, strict=True) if (unit := claims.unit(place, name))}
    correlation: dict[tuple[str, str], float] = {}
    shares: list[list[str]] = []
    for joint in (each for each in (inputs, distributions) if isinstance(each, Inputs)):
        own = {key: _final_name(key, names) for key in joint}
        correlation |= {(own[a], own[b]): value for (a, b), value in joint.correlation.items()}
        shares += [[own[key] for key in group] for group in joint.shares]
        units |= {names[n]: joint.units[key] for n, key in by_choice("A unit", joint.units, "inputs", names).items()}
    return places, Inputs(mapping, correlation, shares, units)


def _claimed(claims: Claims, given: Mapping[Any, Any], declared: Mapping[Any, Any]) -> list[_Chosen]:
    """A column that is named has its own distribution, even if a pattern fits it."""
    table, singles = claims.table, [choice for choice in given if not is_pattern(choice)]
    if table.is_bare and len(singles) == len(given) == len(table.names):
        chosen = [_Chosen(*pair, False) for pair in zip(claims.claim("inputs", singles), given.values(), strict=True)]
    else:
        found, named = {}, Names(list(map(str, declared)))
        for choice in sorted(given, key=is_pattern):
            columns = claims.claim("inputs", [choice])
            if is_pattern(choice) and not _has_labels(given[choice]):
                wanted = {column for column in columns if named.find(column.name)}
                wanted |= set(claims.without_labels([column for column in columns if column not in wanted]))
                columns = [column for column in columns if column in wanted]
            found[choice] = columns
        chosen = [_Chosen(column, given[choice], is_pattern(choice)) for choice in given for column in found[choice]]
    if own := [place for (place, _), _, _ in chosen if place in table.bookkeeping]:
        raise DistridgeError(
            f"In {table.path}, {table.label(own[0])} is Dakota's record of the runs, and no input. Choose the inputs "
            "without it, or by a pattern such as '*'."
        )
    return chosen


def _listed(inputs: Any) -> list[Any]:
    choices = as_list(inputs)
    if not choices or not all(isinstance(choice, str | int | np.integer) for choice in choices):
        raise DistridgeError(
            f"inputs takes at least one column, or a mapping of columns to distributions such as "
            f"{{'x*': Uniform(0, 1)}}, got {inputs!r}."
        )
    check_names("inputs", map(repr, choices))
    return choices


def _has_labels(distribution: Any) -> bool:
    return isinstance(distribution, Categorical | Fixed)


def _final_name(key: str, names: tuple[str, ...]) -> str:
    """The input that a key of `Inputs` stands for, which may be spelt otherwise or have the form "name=column"."""
    found = Names(names).find(key) or Names(names).find(key.partition("=")[0])
    return names[found[0]] if found else key
