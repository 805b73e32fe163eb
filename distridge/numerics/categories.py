"""Columns of labels: their positions among a category's labels, and the category that they show."""

import math
import unicodedata
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.discrete import Categorical, Fixed, Label, as_label

# A column of text with more distinct values than this is not taken for a category unless it is declared as one.
MAX_FOUND_LABELS = 100


def encoded(name: str, values: Any, labels: Sequence[Label]) -> Array:
    """The position of each value among the labels, and NaN where it is missing.

    A label may be spelt as a file would: "TRUE" for True, "4.0" for 4. A number that can be no label is a position.
    """
    exact = {(type(label), label): place for place, label in enumerate(labels)}
    meant = {_meaning(label): place for place, label in enumerate(labels)}
    # With the labels True and False in that order, 1 could be either.
    if not any(kind == "number" for kind, _ in meant) and meant.get(("boolean", True)) != 0:
        meant |= {("number", place): place for place in range(len(labels))}

    def position(value: Any) -> float:
        if (place := exact.get((type(value), value), meant.get(_meaning(value)))) is not None:
            return place
        if _is_missing(value):
            return math.nan
        raise DistridgeError(
            f"Input {name!r} has the value {value!r}, which is none of its labels {list(labels[:20])}. Give one of "
            "those, or declare it with this label too."
        )

    cells = _cells(values)
    keys = list(zip(map(type, cells.flat), cells.flat, strict=True))
    places = {key: position(key[1]) for key in dict.fromkeys(keys)}
    return np.array([places[key] for key in keys], dtype=float).reshape(cells.shape)


def encoded_rows(rows: Any, names: Sequence[str], labels: Sequence[Sequence[Label] | None]) -> Any:
    """Rows written by hand, in which a string or a boolean is a label. Numbers stay positions."""
    cells = _cells(rows)
    if cells.shape[-1:] != (len(names),):
        return rows
    for column, own in enumerate(labels):
        if own:
            values = cells[..., column]
            are_labels = np.reshape([isinstance(cell, str | bool | np.bool_) for cell in values.flat], values.shape)
            values[are_labels] = encoded(names[column], values[are_labels], own)
    return cells


def found_categories(name: str, values: Any, weights: Callable[[], Array | None]) -> Categorical | Fixed | None:
    """The distribution that a column of text or booleans shows, or None for a column of numbers."""
    dtype: Any = getattr(values, "dtype", None)
    is_pandas_category = str(dtype) == "category"
    if (dtype if hasattr(dtype, "kind") else np.asarray(values).dtype).kind not in "OUTb":
        return None
    cells = _cells(values).tolist()
    # Spellings of one label, such as "TRUE" and "true", or with a space after it, are one category.
    distinct = [value for value in dict.fromkeys(cells) if not _is_missing(value)]
    spellings = {_meaning(value): value.strip() if isinstance(value, str) else value for value in reversed(distinct)}
    texts = [value for (kind, _), value in spellings.items() if kind != "number"]
    if not (spellings if is_pandas_category else texts):
        return None
    is_doubtful = 2 * len(texts) < len(spellings) or len(spellings) > min(MAX_FOUND_LABELS, max(2, len(cells) / 2))
    if is_doubtful and not is_pandas_category:
        raise DistridgeError(
            f"The column {name!r} of x holds {texts[-1]!r}, among {len(spellings):,} distinct values in {len(cells):,} "
            "rows, so it looks like neither numbers nor categories. Convert it to numbers, leave it out, or declare "
            "it as Categorical in inputs=."
        )
    meanings = sorted(spellings)
    if all(kind == "boolean" for kind, _ in meanings):
        labels: list[Label] = [False, True]
    else:
        labels = [as_label(f"A value of the column {name!r}", spellings[meaning]) for meaning in meanings]
    if len(labels) == 1:
        return Fixed(labels[0])
    positions, weight = encoded(name, cells, labels), weights()
    # Weights that cannot be used are refused later, by those who know the rule.
    if weight is None or weight.shape != positions.shape or not ((weight >= 0).all() and 0 < weight.sum() < math.inf):
        weight = np.ones(len(cells))
    known = ~np.isnan(positions)
    mass = np.bincount(positions[known].astype(int), weight[known], len(labels))
    return Categorical(labels, (mass / mass.sum()).tolist() if mass.any() else None)


def _cells(values: Any) -> Array:
    """As objects, since NumPy would turn the booleans and numbers of a mixed list into each other."""
    return np.array(values if isinstance(values, list | tuple) else np.asarray(values), dtype=object)


def _meaning(value: Any) -> tuple[str, Any]:
    text = unicodedata.normalize("NFC", str(value)).strip()
    if text.lower() in ("true", "false"):
        return "boolean", text.lower() == "true"
    try:
        number = float(value if isinstance(value, Real) else text)
    except ValueError:
        return "text", text
    # Single precision must find its label too.
    return ("number", number if number.is_integer() else float(f"{number:.7g}")) if number == number else ("text", text)


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or str(value) in ("nan", "<NA>")
