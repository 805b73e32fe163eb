"""What the text of a cell means: a number, in any of its spellings, or no value."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import lru_cache

from distridge.errors import DistridgeError
from distridge.numerics.names import folded

# What spreadsheets, R, databases and C libraries write for no value.
MISSING = frozenset(
    ["", "na", "n/a", "#n/a", "<na>", "null", "none"]
    + [sign + word for word in ("nan", "nan(ind)", "1.#ind", "1.#qnan") for sign in ("", "+", "-")]
)
NUMBER = re.compile(
    r"[-+−]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[ed][-+−]?\d+)?|inf|infinity|nan)", re.IGNORECASE | re.ASCII
)
# Digits in threes, or in India's twos, and then perhaps a fraction after another mark.
GROUPED = re.compile(
    r"[-+−]?[1-9](?:\d{0,2}|\d?(?:,\d\d)+(?=,))(?P<separator>[.,'’ \u00a0\u2009\u202f])\d{3}(?:(?P=separator)\d{3})*"
    r"(?:(?!(?P=separator))(?P<decimal>[.,])\d*)?",
    re.ASCII,
)
COUNTER = re.compile(
    r"(run|case|sample|sim|simulation|eval|evaluation|trial|job|member|reali[sz]ation|real|row|experiment)"
    r" ?(id|no\.?|nr\.?|num|number|name|label|index|#)?|id|index|idx|label|no\.|#"
)
PLAIN_NUMBER = str.maketrans(",−dD", ".-ee")
OTHER_MARK = {".": ",", ",": "."}


def is_plain_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


# The layout is judged by many looks at the same few thousand cells.
@lru_cache(maxsize=2**14)
def is_number(cell: str) -> bool:
    return is_plain_number(cell) or GROUPED.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in MISSING


def is_counter(name: str) -> bool:
    """Whether it is a customary name for what numbers or names the runs."""
    return COUNTER.fullmatch(folded(name)) is not None


def label_key(cell: str, is_count: bool = False) -> str | Decimal:
    """Equal for 7, 007 and 7.0, as one program pads a label and another takes it for a float.

    A count is whole, so that a mark within it separates thousands.
    """
    if is_count and (found := GROUPED.fullmatch(cell)) and not re.fullmatch(r"\d+\.000", cell):
        cell = cell.replace(found["separator"], "")
    if cell.lower() in MISSING or not is_plain_number(cell):
        return unicodedata.normalize("NFC", cell)
    try:
        return Decimal(cell.translate(PLAIN_NUMBER))
    except InvalidOperation:
        return cell


@dataclass(frozen=True)
class Notation:
    """A file's decimal mark. In the columns that are `grouped`, the other mark separates thousands, as in 1,250."""

    decimal: str
    grouped: frozenset[int]

    @classmethod
    def of(cls, name: str, sample: Mapping[int, Sequence[str]], customary: str) -> "Notation":
        """From the first cells of each column that is read. Others may hold dates or versions, and have no say."""
        marked = {
            column: [cell for cell in cells if ("," in cell or "." in cell) and is_number(cell)]
            for column, cells in sample.items()
        }
        cells = [cell for column in marked.values() for cell in column]
        if votes := Counter(filter(None, map(_decimal_mark, cells))):
            decimal = votes.most_common(1)[0][0]
            # Among fractions such as 2.5, a lone 4,125 is as likely a slip of the hand.
            fractions = {c for c in marked if any(decimal in cell for cell in marked[c])}
            proven = {c for c in marked if any(not is_plain_number(cell) for cell in marked[c])}
            return cls(decimal, frozenset(marked.keys() - (fractions - proven)))
        if cells and not any(customary in cell for cell in cells):
            mark = OTHER_MARK[customary]
            raise DistridgeError(
                f"In {name}, {cells[0]!r} may have a decimal mark or a thousands separator. Give the decimal mark: "
                f"decimal={mark!r} for the first, or decimal={customary!r} for the second (--decimal)."
            )
        return cls(customary, frozenset())

    def read(self, cell: str, column: int) -> float | None:
        """None unless the cell is a number in this notation."""
        is_plain = is_plain_number(cell)
        if is_plain and OTHER_MARK[self.decimal] not in cell:
            return float(cell.translate(PLAIN_NUMBER))
        found = GROUPED.fullmatch(cell)
        if not found or _decimal_mark(cell) == OTHER_MARK[self.decimal] or (is_plain and column not in self.grouped):
            return None
        return float(cell.replace(found["separator"], "").translate(PLAIN_NUMBER))


def _decimal_mark(cell: str) -> str | None:
    """The decimal mark that a number proves. 1,250 proves none."""
    if not (found := GROUPED.fullmatch(cell)):
        return "," if "," in cell else "."
    return None if is_plain_number(cell) else found["decimal"] or OTHER_MARK.get(found["separator"])
