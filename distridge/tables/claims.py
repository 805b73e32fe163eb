"""The roles of one table's columns."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from distridge.errors import DistridgeError
from distridge.numerics.space import check_names
from distridge.tables.categories import Tally, tally
from distridge.tables.cells import is_counter
from distridge.tables.columns import Chooser, Column, Names, as_list, is_pattern
from distridge.tables.table import Table, listing

BRACKETED = re.compile(r".+\[([^\[\]=]+)\]\s*")


class Claims:
    """No column has two roles. Patterns pass over those that have one, over `labels`, and over a program's own."""

    def __init__(self, table: Table, labels: Iterable[int]) -> None:
        self.table, self.chooser = table, Chooser(table)
        self.roles: dict[int, str] = {}
        self.passed_over = {*labels, *table.bookkeeping}
        self.weight: int | None = None
        self._tallies: dict[int, Tally] = {}
        self._reserved: set[int] = set()

    @contextmanager
    def reserving(self, role: str, choices: Sequence[Any]) -> Iterator[None]:
        """Meanwhile, "*" passes over what these choices will claim."""
        with suppress(DistridgeError):
            self._reserved = {place for place, _ in self.chooser.choose(role, [c for c in choices if c != "*"])}
        yield
        self._reserved = set()

    def claim(self, role: str, choices: Any, bare_names: bool = True) -> list[Column]:
        taken = self.passed_over | self.roles.keys() | (self._reserved if "*" in as_list(choices) else set())
        columns = self.chooser.choose(role, choices, taken, bare_names)
        for place, _ in columns:
            if place in self.roles:
                raise DistridgeError(
                    f"In {self.table.path}, {self.table.label(place)} is chosen for {self.roles[place]}, and again for "
                    f"{role}. Choose each column once."
                )
            self.roles[place] = role
        return columns

    def tallies(self, places: Sequence[int]) -> dict[int, Tally]:
        self._tallies |= tally(self.table, [place for place in places if place not in self._tallies], self.weight)
        return {place: self._tallies[place] for place in places}

    def without_labels(self, columns: Sequence[Column]) -> list[Column]:
        """Those that do more than tell the runs apart."""
        table = self.table
        doubtful = [place for place, _ in columns if table.holds_text(place) or is_counter(table.names[place])]
        labels = {place for place, each in self.tallies(doubtful).items() if each.labels_runs}
        self.passed_over |= labels
        for place in labels:
            del self.roles[place]
        return [column for column in columns if column.place not in labels]

    def unit(self, place: int, name: str) -> str | None:
        """What the file gives. A header such as "Drag [N]" counts where the column gets a name without it."""
        found = BRACKETED.fullmatch(self.table.names[place])
        in_header = found[1].strip() if found and "[" not in name and not found[1].isdigit() else None
        return self.table.units.get(place) or (None if in_header == "-" else in_header)


def final_names(role: str, columns: Sequence[Column], stem: str, alone: str = "") -> tuple[str, ...]:
    if not columns:
        raise DistridgeError(f"{role} fits only columns that label the runs. Choose others.")
    default = alone if len(columns) == 1 else ""
    return check_names(role, [name or default or f"{stem}{number}" for number, (_, name) in enumerate(columns, 1)])


def by_choice(what: str, given: Mapping[Any, Any], role: str, names: Sequence[str]) -> dict[int, Any]:
    """For each name, the key that fits it best: the name itself, then a pattern, and "*" last."""
    finder = Names(names)
    keys: dict[int, Any] = {}
    for key in sorted(given, key=lambda key: (is_pattern(key), key == "*")):
        places = finder.find(str(key)) or (finder.match(key) if is_pattern(key) else [])
        if not places:
            raise DistridgeError(f"{what} is given for {key!r}, but the {role} are {listing(names)}.")
        keys = dict.fromkeys(places, key) | keys
    return keys
