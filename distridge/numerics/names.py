"""Inputs by name, and names that people spell differently for the same thing."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from distridge.numerics.discrete import Discrete


def by_name(x: Any, names: Sequence[str], discrete: Mapping[int, "Discrete"]) -> dict[str, Any]:
    """Plain values for a row (m,), and arrays for rows (N, m). The `discrete` columns give labels and ints."""
    x = np.asarray(x, dtype=float)
    columns = x.tolist() if x.ndim == 1 else list(x.T)
    for column, distribution in discrete.items():
        decoded = distribution.decode(np.atleast_1d(columns[column]))
        columns[column] = decoded.item() if x.ndim == 1 else decoded
    return dict(zip(names, columns, strict=True))


def folded(name: str) -> str:
    """A name without what people vary freely: case, spacing, and the apostrophe that keeps a cell text."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip().removeprefix("'")


def pairings(keys: Sequence[str], names: Sequence[str]) -> set[tuple[int, ...]]:
    """Each way to find every key in one of the names, with the same text before and after it."""

    def plain(name: str) -> str:
        return re.sub(r"(?<!\d)0+(?=\d)", "", folded(name))

    # Inputs that differ only in case, such as T and t, are told apart by it.
    spell = plain if len(set(map(plain, keys))) == len(keys) else str
    keys, places = list(map(spell, keys)), {spell(name): place for place, name in enumerate(names)}
    if not all(keys) or len(places) < len(names):
        return set()
    first = (r"(?<!\d)" * keys[0][0].isdigit()) + re.escape(keys[0]) + (r"(?!\d)" * keys[0][-1].isdigit())
    frames = {(name[: at.start()], name[at.end() :]) for name in places for at in re.finditer(first, name)}
    return {
        tuple(places[before + key + after] for key in keys)
        for before, after in frames
        if all(before + key + after in places for key in keys)
    }


def listed(words: Sequence[str], most: int) -> str:
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")
