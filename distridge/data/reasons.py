"""Why each row of a store was chosen, and the score that its goal kept with it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from distridge.data.streams import Block
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array

CODES, SCORES = ARRAYS = "chosen_for", "chosen_score"
# The attribute of CODES that lists the words for which they stand.
WORDS = "reasons"
DESIGN = "design"
# Of the rows that are draws from the inputs' distribution. Those of `sample`, and a user's own, have no reason.
UNCHOSEN = ("", DESIGN)


@dataclass(frozen=True, eq=False)
class Reasons:
    """For N rows: `words` (N,), which are "" where there is no reason, and `scores` (N,), which may be NaN."""

    words: Array
    scores: Array

    @classmethod
    def none(cls, rows: int) -> Self:
        return cls(np.full(rows, ""), np.full(rows, np.nan))

    @classmethod
    def of(cls, words: Sequence[str], scores: Array | None = None) -> Self:
        return cls(np.array(words, str), np.full(len(words), np.nan) if scores is None else np.asarray(scores, float))

    @classmethod
    def decoded(cls, codes: Any, scores: Any, attributes: Mapping[str, Any]) -> Self:
        """From the stored arrays, and the attributes of the first. `scores` may be None."""
        codes, words = np.asarray(codes, float), np.array([*attributes.get(WORDS, ()), ""])
        if not np.isin(codes[~np.isnan(codes)], np.arange(len(words) - 1)).all():
            raise DistridgeError(f"{CODES} has codes that its attribute {WORDS!r} lacks. Restore it from a copy.")
        scores = np.full(len(codes), np.nan) if scores is None else np.asarray(scores, float)
        return cls(words[np.nan_to_num(codes, nan=-1).astype(int)], scores)

    def encoded(self, known: Sequence[str] = ()) -> tuple[Block, list[str]]:
        """The arrays to store, and the words for their codes, which begin with those `known`."""
        used, places = np.unique(self.words, return_inverse=True)
        words = [*known, *(word for word in used.tolist() if word and word not in known)]
        codes = np.array([words.index(word) if word else np.nan for word in used.tolist()], float)
        return {CODES: codes[places], SCORES: self.scores}, words

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(self.words[rows], self.scores[rows])

    @property
    def chosen(self) -> Array:
        """(N,): the rows that are no draws from the inputs' distribution."""
        return ~np.isin(self.words, UNCHOSEN)

    @property
    def drawn(self) -> int:
        """The first place in a design's sequence that no row can have. A goal that skips some scores its rows by it."""
        return int(max((~self.chosen).sum(), np.nanmax(self.scores[self.words == DESIGN], initial=-1) + 1))

    def counts(self) -> dict[str, int]:
        """The number of rows for each reason, in the order of their first use."""
        return dict(Counter(self.words[self.words != ""].tolist()))

    def to_list(self) -> list[dict[str, Any]]:
        """Ready for JSON: the `row`, `reason` and `score` of each row that has a reason."""
        scores = np.where(np.isfinite(self.scores), self.scores, np.array(None))
        return [
            {"row": row, "reason": str(self.words[row]), "score": scores[row]}
            for row in np.flatnonzero(self.words != "").tolist()
        ]


def check_reason(reason: Any) -> str | None:
    if not (reason is None or (isinstance(reason, str) and reason)):
        raise DistridgeError(f"reason must be a word such as 'guess', or 'design' for random draws, got {reason!r}.")
    return reason
