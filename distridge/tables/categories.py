"""Columns of text: which are categories, which label the runs, and which are numbers with a flaw."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from distridge.data.streams import Block
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.categories import MAX_FOUND_LABELS, encoded
from distridge.numerics.discrete import Categorical, Fixed, Label
from distridge.numerics.names import folded
from distridge.numerics.space import InputSpace
from distridge.tables.cells import PLAIN_NUMBER, is_counter, is_number, is_plain_number, label_key
from distridge.tables.files import read_rows
from distridge.tables.table import Table, without_blanks

QUANTITY = re.compile(r"\W*\d+([.,]\d.*|\s\D+\d?|\W*)")
# In another encoding, a space between thousands is unreadable.
FRACTION = re.compile(r"\d[.,\ufffd]\d|^\W*\d+\D+\d?$")
REMARKS = re.compile(r"(note|remark|comment|description)s?")
# More different cells than this are not counted.
MAX_COUNTED = 1000
# Among so few runs, every one may have a category of its own.
FEW_RUNS = 20


@dataclass
class Tally:
    """How many runs of a column have each cell, and with what total weight."""

    table: Table
    column: int
    counts: Counter[str] = field(default_factory=Counter)
    weights: Counter[str] = field(default_factory=Counter)

    @property
    def filled(self) -> dict[str, int]:
        # "none" is a likely option, except beside numbers or True and False.
        absent = self.table.missing - {"none"}
        cells = {cell: count for cell, count in self.counts.items() if cell.lower() not in absent}
        others = {cell: count for cell, count in cells.items() if cell.lower() != "none"}
        return others if all(is_number(cell) or _is_boolean(cell) for cell in others) else cells

    @property
    def labels_runs(self) -> bool:
        """Whether nearly every run has a cell of its own that is no measurement, or they are remarks on the runs."""
        cells = self.filled
        if REMARKS.fullmatch(folded(self.table.names[self.column])):
            return True
        if not _are_mostly_unique(cells) or all(map(_is_boolean, cells)):
            return False
        if is_counter(self.table.names[self.column]):
            # 1.005 may be a run's number, but only in a column that also has numbers with no mark.
            is_count = any(map(str.isdigit, cells))
            return all(re.fullmatch(r"\d+(\.0*)?", str(label_key(c, is_count))) for c in cells if is_number(c))
        return 10 * sum(is_number(cell) or bool(FRACTION.search(cell)) for cell in cells) < len(cells)

    def category(self) -> Categorical | Fixed | None:
        """With the frequencies that the runs show. None for numbers, so that reading them names the stray cell."""
        cells = self.filled
        numbers = [count for cell, count in cells.items() if is_number(cell) or QUANTITY.fullmatch(cell)]
        if not self.labels_runs and (2 * sum(numbers) >= sum(cells.values()) or 2 * len(numbers) > len(cells)):
            return None
        if not cells:
            return None
        self._check(cells)
        weights: Counter[Label] = Counter()
        are_booleans = all(map(_is_boolean, cells))
        for cell in cells:
            weights[cell.lower() == "true" if are_booleans else cell] += self.weights[cell]
        labels = sorted(weights)
        shares = np.array([weights[label] for label in labels], dtype=float)
        if len(labels) == 1:
            return Fixed(labels[0])
        return Categorical(labels, (shares / shares.sum()).tolist() if np.ptp(shares) else None)

    def _check(self, cells: dict[str, int]) -> None:
        spellings: dict[str, str] = {}
        twins = [
            (first, cell)
            for cell in cells
            if (first := spellings.setdefault(folded(cell).rstrip(".,;:"), cell)) != cell
            and len(cell) > 1
            and not _is_boolean(cell)
        ]
        rows, example = sum(cells.values()), next(iter(cells))
        is_series = len({re.sub(r"\d+", "", cell) for cell in cells}) == 1
        is_unique = _are_mostly_unique(cells)
        if "\ufffd" in "".join(cells):
            cause = "is not UTF-8. Give the file's encoding, such as encoding='cp1252' (--encoding)"
        elif is_unique and (is_series or len(cells) > FEW_RUNS or is_counter(self.table.names[self.column])):
            cause = f"differs from run to run ({example!r}, …), as a label does. Leave it out of the inputs"
        elif len(cells) > MAX_FOUND_LABELS:
            cause = f"has over {MAX_FOUND_LABELS} different texts, such as {example!r}. Leave it out of the inputs"
        elif 2 * rows < self.counts.total():
            cause = f"has text such as {example!r}, but is empty in most runs. Fill it in, or leave it out"
        elif twins:
            cause = f"has both {twins[0][0]!r} and {twins[0][1]!r}. Spell them alike"
        else:
            return
        raise DistridgeError(
            f"In {self.table.path}, {self.table.label(self.column)} {cause}, or declare it Categorical with its labels."
        )


def tally(table: Table, columns: Sequence[int], weight: int | None = None) -> dict[int, Tally]:
    tallies = {column: Tally(table, column) for column in columns}
    for block in without_blanks(read_rows(table, [] if weight is None else [weight], columns)) if columns else ():
        weights = np.nan_to_num(block["numbers"].prod(axis=1)).clip(0)
        counting = [pair for pair in zip(tallies.values(), block["texts"].T, strict=True) if _has_room(pair[0])]
        for each, cells in counting:
            distinct, places = np.unique(cells, return_inverse=True)
            for cell, count, mass in zip(distinct, np.bincount(places), np.bincount(places, weights), strict=True):
                each.counts[cell := unicodedata.normalize("NFC", cell)] += int(count)
                each.weights[cell] += mass
        if not any(map(_has_room, tallies.values())):
            break
    return tallies


def read_inputs(
    table: Table, space: InputSpace, places: Sequence[int], numbers: Sequence[int] = (), texts: Sequence[int] = ()
) -> Iterator[Block]:
    """`read_rows` for the inputs in the columns `places` and then for `numbers`, with each label as its position."""
    labels = {column: each for column, each in enumerate(space.labels) if each}
    labels |= {c: (False, True) for c, d in space.discrete.items() if isinstance(getattr(d, "value", None), bool)}
    every = [*places, *numbers]
    plain = [column for column in range(len(every)) if column not in labels]
    for block in read_rows(table, [every[column] for column in plain], [*(places[c] for c in labels), *texts]):
        if labels:
            values = np.empty((len(block["blank"]), len(every)))
            values[:, plain] = block["numbers"]
            for (column, each), cells in zip(labels.items(), block["texts"].T, strict=False):
                values[:, column] = _positions(table, places[column], space.names[column], each, cells)
            block |= {"numbers": values, "texts": block["texts"][:, len(labels) :]}
        yield block


def _positions(table: Table, column: int, name: str, labels: Sequence[Label], cells: Array) -> Array:
    words = [label for label in labels if isinstance(label, str)]
    loose = Counter(map(folded, words))
    spellings = {folded(word): word for word in words if loose[folded(word)] == 1}
    are_words = len(words) == len(labels) and not any(map(is_number, words))

    def as_declared(cell: str) -> str:
        if cell in words or folded(cell) in spellings:
            return cell if cell in words else spellings[folded(cell)]
        if cell.lower() in table.missing:
            return ""
        if is_number(cell) and are_words and table.holds_text(column):
            raise DistridgeError(f"Input {name!r} has the number {cell} among its labels. Give one of {words[:20]}.")
        return cell.translate(PLAIN_NUMBER) if is_plain_number(cell) else cell

    distinct, places = np.unique(cells, return_inverse=True)
    try:
        return encoded(name, list(map(as_declared, distinct)), labels)[places]
    except DistridgeError as error:
        raise DistridgeError(f"In {table.path}, {table.label(column)}: {error}") from error


def _are_mostly_unique(counts: dict[str, int]) -> bool:
    rows = sum(counts.values())
    return len(counts) == rows > 1 or len(counts) > max(FEW_RUNS, rows / 2)


def _has_room(each: Tally) -> bool:
    return len(each.counts) <= MAX_COUNTED


def _is_boolean(cell: str) -> bool:
    return cell.lower() in ("true", "false")
