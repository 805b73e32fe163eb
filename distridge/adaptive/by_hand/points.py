"""The points that `propose` gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.data.goal_store import Goal
from distridge.data.reasons import Reasons
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace


@dataclass(frozen=True, eq=False, repr=False)
class Points:
    """The next points to run. There are fewer than were asked for, or none, if the goal needs no more for now.

    As an array it is `x`. Give it to `record` with the results.

    Attributes:
        x: (n, m) in physical units, with a category as its label's position.
        inputs: the same by name, each (n,), with labels.
        reasons: (n,) words that say why each was chosen.
        scores: (n,) numbers that the goal keeps with them, or NaN.
        rows: their numbers in the store if they were planned, or else None.
        progress: the goal's answer so far, in words.

    Example:
        >>> points = dr.propose("new.zarr", 2, inputs={"a": dr.Uniform(0, 1)}, minimize="f")
        >>> points.x.shape, points.to_dict()["points"][0]["reason"]
        ((2, 1), 'design')
    """

    x: Array
    rows: Array | None
    progress: str
    _reasons: Reasons
    _space: InputSpace
    _goal: Goal
    _notes: dict[str, Any] | None
    # The number of rows that the proposer saw.
    _after: int

    @property
    def inputs(self) -> dict[str, Array]:
        return self._space.decode(self.x)

    @property
    def reasons(self) -> Array:
        return self._reasons.words

    @property
    def scores(self) -> Array:
        return self._reasons.scores

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: Any) -> Any:
        return self.x[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.x, dtype)

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON: the `progress`, and `points` with their `inputs`, `row`, `reason` and `score`."""
        rows = [None] * len(self) if self.rows is None else self.rows.tolist()
        parts = zip(self._reasons.to_list(), rows, self.x, strict=True)
        points = [entry | {"row": row, "inputs": self._space.decode(x)} for entry, row, x in parts]
        return {"progress": self.progress, "points": points}

    def __repr__(self) -> str:
        lines = [f"So far: {self.progress}"] * bool(self.progress)
        for point in self.to_dict()["points"]:
            place = "" if point["row"] is None else f"Row {point['row']}, "
            lines.append(f"{place}{point['reason']}: " + ", ".join(f"{n}={v}" for n, v in point["inputs"].items()))
        if not len(self):
            lines.append("No more points: the goal is reached, its budget is spent, or it waits for pending runs.")
        return "\n".join(lines)
