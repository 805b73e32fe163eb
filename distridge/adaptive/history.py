"""What a campaign has run so far, as its proposer sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import OutputSpace
from distridge.numerics.space import InputSpace
from distridge.reductions.rows import Rows


@dataclass(frozen=True, eq=False)
class History:
    """Every row of a store, in physical units: x (N, m), f (N, columns), and grad (N, columns, m) or None.

    What a row lacks is NaN. One that is neither `done` nor `failed` is pending. `reasons` (N,) says why each was
    chosen, and `scores` (N,) has the number that its proposer kept with it, or NaN. `notes` is what the proposer
    last asked to have stored. `layout` is only a guess until a run is done.
    """

    inputs: InputSpace
    layout: OutputSpace
    x: Array
    f: Array
    grad: Array | None
    done: Array
    failed: Array
    reasons: Array
    scores: Array
    notes: dict[str, Any]

    def __len__(self) -> int:
        return len(self.x)

    @property
    def pending(self) -> Array:
        return ~self.done & ~self.failed

    @cached_property
    def z(self) -> Array:
        """The normalised inputs."""
        return self.inputs.normalize(self.x)

    def column(self, output: str | None) -> int:
        """Of a scalar output. None stands for the only one."""
        placed = self.layout.find(output)
        if placed.size != 1:
            raise DistridgeError(
                f"A goal needs one number a run, and the output {placed.name!r} has {placed.size}. "
                "Have the simulator also return the number that matters, such as its peak."
            )
        return placed.columns.start

    def values(self, output: str | None) -> Array:
        """(N,): a scalar output, with NaN for the rows that lack it."""
        if not self.done.any():
            return np.full(len(self), np.nan)
        values = self.f[:, self.column(output)]
        return np.where(self.done & np.isfinite(values), values, np.nan)

    def rows(self, output: str | None) -> Rows:
        """Those that have this scalar output, with normalised inputs, and gradients in those."""
        values = self.values(output)
        numbers = np.flatnonzero(~np.isnan(values))
        rows = Rows(self.z[numbers], values[numbers], number=numbers)
        if self.grad is None or not len(rows):
            return rows
        grad = self.grad[numbers, self.column(output)] * self.inputs.stretch(self.x[numbers])
        known = np.isfinite(grad) & self.inputs.continuous
        return Rows(rows.x, rows.f, np.where(known, grad, 0), number=numbers, has_grad=known) if known.any() else rows
