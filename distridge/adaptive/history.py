"""What a campaign has run so far, as its proposer sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.markers import sentinels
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

    def results(self, output: str | None) -> Array:
        """(N, size): an output, with NaN for what a row lacks. A failure marker such as −9999 is no value."""
        f = self.f[:, self.layout.find(output).columns]
        f = np.where(self.done[:, None] & np.isfinite(f), f, np.nan)
        peaks = np.fmax.reduce(np.abs(f), axis=1, keepdims=True)
        return np.where(sentinels(peaks[:, 0])[:, None] & (np.abs(f) == peaks), np.nan, f)

    def values(self, output: str | None) -> Array:
        """(N,): the `results` of a scalar output."""
        if not self.done.any():
            return np.full(len(self), np.nan)
        self.column(output)  # It refuses a curve.
        return self.results(output)[:, 0]

    def lacks(self, output: str | None) -> Array:
        """(N,): the runs that ended without this scalar output."""
        return ~self.pending & np.isnan(self.values(output))

    def rows(self, output: str | None) -> Rows:
        """Those that have this scalar output, with normalised inputs, and gradients in those."""
        grad = self.grad[:, self.column(output)] if self.grad is not None and self.done.any() else None
        return self.rows_of(self.values(output), grad)

    def rows_of(self, values: Array, grad: Array | None) -> Rows:
        """The same for any `values` (N,) and their physical gradients (N, m)."""
        numbers = np.flatnonzero(~np.isnan(values))
        rows = Rows(self.z[numbers], values[numbers], number=numbers)
        if grad is None or not len(rows):
            return rows
        slopes = grad[numbers] * self.inputs.stretch(self.x[numbers])
        known = np.isfinite(slopes) & self.inputs.continuous
        return Rows(rows.x, rows.f, np.where(known, slopes, 0), number=numbers, has_grad=known) if known.any() else rows
