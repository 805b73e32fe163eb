"""Choosing columns by name, pattern or position, and pairing gradient columns with inputs."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from distridge.errors import DistridgeError
from distridge.numerics.names import folded, pairings
from distridge.tables.table import Table, listing

POSITIONS = re.compile(r"(\d+)(?:-(\d+))?")
# What pandas calls an index that has no name, after a round trip or in Parquet.
INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__|")


class Column(NamedTuple):
    place: int
    name: str


def is_pattern(choice: Any) -> bool:
    return isinstance(choice, str) and ("*" in choice or "?" in choice)


def as_list(choices: Any) -> list[Any]:
    return list(choices) if isinstance(choices, Iterable) and not isinstance(choices, str) else [choices]


class Names:
    """Finds names as they are written or, failing that, as they are folded."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.exact: dict[str, list[int]] = {}
        self.loose: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            if name:
                self.exact.setdefault(name, []).append(place)
                self.loose.setdefault(folded(name), []).append(place)

    def find(self, name: str) -> list[int]:
        return self.exact.get(name) or self.loose.get(folded(name), [])

    def match(self, pattern: str) -> list[int]:
        # Brackets are common in headers, so only * and ? are special.
        pattern = pattern.replace("[", "[[]")
        exact = [place for place, name in enumerate(self.names) if fnmatch.fnmatchcase(name, pattern)]
        loose = [place for place, name in enumerate(self.names) if fnmatch.fnmatchcase(folded(name), folded(pattern))]
        # X3 belongs with x1 and x2, but Xenon does not.
        stems = {_stem(self.names[place]) for place in exact}
        return sorted({*exact, *(place for place in loose if not exact or _stem(self.names[place]) in stems)})


class Chooser:
    """The columns of one table, for each role."""

    def __init__(self, table: Table) -> None:
        self.table, self.names, self.groups = table, Names(table.names), Names(list(table.groups))

    def choose(self, role: str, choices: Any, taken: Collection[int] = (), bare_names: bool = True) -> list[Column]:
        """The columns in the order asked for. Patterns pass over those that are `taken`, and over an index.

        With `bare_names`, as many names as there are columns name those of a file that has no header.
        """
        choices = as_list(choices)
        plain = all(isinstance(c, str) and not (is_pattern(c) or "=" in c or POSITIONS.fullmatch(c)) for c in choices)
        if plain and bare_names and self.table.is_bare and len(choices) == len(self.table.names):
            return [Column(place, name) for place, name in enumerate(choices)]
        columns = [column for choice in choices for column in self._one(role, choice, taken)]
        if not columns:
            raise DistridgeError(f"{role} must choose at least one column. {self.table.describe()}")
        if unreadable := [name for _, name in columns if "\ufffd" in name]:
            raise self._unreadable(unreadable[0])
        return columns

    def named(self, role: str, name: str) -> int | None:
        """The one column of this name, if there is any."""
        found = self.names.find(name)
        if len(found) > 1:
            raise DistridgeError(
                f"{role}: {name!r} fits {self.table.label(found[0])} and {self.table.label(found[1])} of "
                f"{self.table.path}. Rename one, or choose by position."
            )
        return found[0] if found else None

    def group(self, choice: Any) -> str | None:
        """The group of columns that it names, if it names one."""
        if not isinstance(choice, str) or (choice not in self.table.groups and self.names.exact.get(choice)):
            return None
        found = self.groups.find(choice.lstrip("/"))
        return self.groups.names[found[0]] if len(found) == 1 else None

    def missing(self, role: str, choice: Any) -> DistridgeError:
        if unreadable := [name for name in self.table.names if "\ufffd" in name and not str(choice).isascii()]:
            return self._unreadable(unreadable[0])
        return DistridgeError(f"{role}: {self.table.path} has no column for {choice!r}. {self.table.describe()}")

    def _unreadable(self, name: str) -> DistridgeError:
        return DistridgeError(
            f"The name {name!r} in {self.table.path} is not UTF-8. Give the file's encoding, such as "
            "encoding='cp1252' (--encoding) for Excel on Windows."
        )

    def _one(self, role: str, choice: Any, taken: Collection[int]) -> list[Column]:
        names = self.table.names
        places: Sequence[int] = []
        if isinstance(choice, Integral) and not isinstance(choice, bool):
            places = [int(choice) % len(names)] if -len(names) <= int(choice) < len(names) else []
        elif not isinstance(choice, str):
            raise DistridgeError(f"{role} takes column names, patterns or positions, got {choice!r}.")
        elif (group := self.group(choice)) is not None:
            places = self.table.groups[group]
        elif (place := self.named(role, choice)) is not None:
            return [Column(place, choice.strip())]
        elif span := POSITIONS.fullmatch(choice):
            first, last = int(span[1]), int(span[2] or span[1])
            places = range(first - 1, last) if first >= 1 and last <= len(names) else []
        elif "=" in choice and not (is_pattern(choice) and self.names.match(choice)):
            name, _, source = choice.partition("=")
            columns = self._one(role, source.strip(), taken)
            numbered = len(columns) > 1
            return [Column(c.place, name.strip() + str(n) * numbered) for n, c in enumerate(columns, 1)]
        elif is_pattern(choice):
            places = [place for place in self.names.match(choice) if place not in taken]
            places = [place for place in places if place not in self.table.aside]
            if self.table.has_header:
                places = [place for place in places if not INDEX.fullmatch(names[place])]
                places = [places[order] for order in by_number([names[place] for place in places])]
        if not places:
            raise self.missing(role, choice)
        return [Column(place, names[place]) for place in places]


def by_number(names: Sequence[str]) -> list[int]:
    """The order that puts x2 before x10 where names differ only in a number, and else the order they are in."""
    numbers = _numbering(names)
    return sorted(range(len(names)), key=lambda place: numbers[place] if numbers else place)


def pair_gradients(
    output: str, header: Sequence[str], inputs: Sequence[int], found: Sequence[Column], listed: bool
) -> list[int]:
    """The gradient column of each input: by the names where they tell, and else in order where that is safe.

    `inputs` are places in `header`. `listed` says that the user gave the columns one by one.
    """
    input_names, names = [header[place] for place in inputs], [column.name for column in found]
    numbers = _numbering(input_names)
    ways = pairings(input_names, names)
    # Numbers alone pair some of the inputs only if both series are numbered alike: one may count from 0.
    series = _numbering([name for name in header if _stem(name) == _stem(input_names[0])])
    if not ways and numbers and (len(found) == len(inputs) or set(series) == set(_numbering(names))):
        ways = pairings(list(map(str, numbers)), names)
    if len(ways) == 1:
        return [found[place].place for place in ways.pop()]
    if len(found) == len(inputs):
        if listed or len(found) == 1:
            return [column.place for column in found]
        ranks = by_number(input_names) if numbers else sorted(range(len(inputs)), key=inputs.__getitem__)
        in_order = numbers or ranks == sorted(ranks)
        if in_order and (_counts_up(_numbering(names)) or not any(names)) and (not numbers or _counts_up(numbers)):
            return [column.place for _, column in sorted(zip(ranks, found, strict=True))]
    raise DistridgeError(
        f"The {len(found)} gradient columns of {output!r} ({listing(names)}) cannot be paired with the {len(inputs)} "
        f"inputs ({listing(input_names)}). List one column for each continuous input, in the order of the inputs."
    )


def _stem(name: str) -> str:
    return re.sub(r"\d+", "", folded(name))


def _counts_up(numbers: Sequence[int]) -> bool:
    return bool(numbers) and min(numbers) <= 1 and max(numbers) - min(numbers) == len(numbers) - 1


def _numbering(names: Sequence[str]) -> list[int]:
    """Each name's number, if that alone tells the names apart."""
    parts = [re.split(r"(\d+)", folded(name)) for name in names]
    if len({len(part) for part in parts}) != 1:
        return []
    varying = [(place, cells) for place, cells in enumerate(zip(*parts, strict=True)) if len(set(cells)) > 1]
    return list(map(int, varying[0][1])) if len(varying) == 1 and varying[0][0] % 2 else []
