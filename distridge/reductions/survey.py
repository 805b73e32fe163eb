"""The first pass: everything that can be learnt of the rows before their scale is known."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.hashing import row_uniforms
from distridge.numerics.space import InputSpace
from distridge.reductions.moments import Moments
from distridge.reductions.outer_products import GradientSums, OuterProducts
from distridge.reductions.recorded import RecordedInputs, may_be_used_as_stored
from distridge.reductions.rows import Rows
from distridge.reductions.standard import usable


class Pieces(list[Rows]):
    """Rows that are joined only when they are needed or sent: Dask takes long to send many small arrays."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Pieces, ([Rows.join(self)] if self else [],)


@dataclass(frozen=True, eq=False)
class Pilot:
    """Keeps a random share of the rows from the whole store, as users' rows are often sorted; or those `numbered`."""

    share: float
    seed: int
    needs_gradients: bool
    numbered: Array | None = None

    def summarise(self, rows: Rows) -> list[Rows]:
        if not self.needs_gradients:
            rows = replace(rows, grad=None, has_grad=None)
        if self.numbered is not None:
            return Pieces([rows[np.isin(rows.numbers, self.numbered)]])
        if self.share >= 1:
            return Pieces([rows])
        # Not the seed of the bootstrap's groups, or the pilot would be their first few.
        return Pieces([rows[np.flatnonzero(row_uniforms(rows.numbers, ~self.seed) < self.share)]])

    def merge(self, first: list[Rows], second: list[Rows]) -> list[Rows]:
        return Pieces(first + second)


@dataclass(frozen=True, eq=False)
class Findings:
    """Counts of rows, moments of the warped inputs and of the output, and what the optional parts gathered."""

    rows: int
    with_gradients: int
    partial_gradients: int
    outside: int
    x: Moments
    f: Moments
    gradients: GradientSums | None
    pilot: list[Rows]


@dataclass(frozen=True, eq=False)
class Survey:
    inputs: InputSpace
    physical_gradients: bool
    outer_products: OuterProducts | None
    pilot: Pilot | None

    @property
    def needs_gradients(self) -> bool:
        return any(part and part.needs_gradients for part in (self.outer_products, self.pilot))

    @property
    def takes_records(self) -> bool:
        """Unless the pilot keeps every row, x is needed only for its moments."""
        return self.pilot is not None and self.pilot.share < 1

    # Garbage may overflow the sums. It is found afterwards, and set aside or refused.
    @np.errstate(over="ignore", invalid="ignore")
    def summarise(self, rows: Rows) -> Findings:
        if isinstance(recorded := cast(Any, rows.x), RecordedInputs):
            if may_be_used_as_stored(rows, self.inputs):
                found = self._findings(rows, recorded.moments)
                if rows.grad is None or np.isfinite(found.gradients.total if found.gradients else rows.grad).all():
                    return found
            rows = replace(rows, x=np.asarray(recorded))
        rows = usable(rows, self.inputs, self.physical_gradients)
        return self._findings(rows, Moments.of(rows.x, rows.weight))

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        # Bounds that were rounded when they were written down are not crossed.
        slack = 1e-9 * self.inputs.spread
        return self.inputs.warp(self.inputs.low) - slack, self.inputs.warp(self.inputs.high) + slack

    def _findings(self, rows: Rows, x: Moments) -> Findings:
        low, high = self._bounds
        crossed = (x.low < low) | (x.high > high)
        outside = 0
        if crossed.any():
            columns = rows.x[:, crossed]
            outside = int(np.count_nonzero(((columns < low[crossed]) | (columns > high[crossed])).any(axis=1)))
        return Findings(
            len(rows),
            rows.gradient_count,
            0 if rows.missing is None else int(np.count_nonzero(rows.missing.any(axis=1))),
            outside,
            x,
            Moments.of(rows.f[:, None], rows.weight),
            self.outer_products.summarise(rows) if self.outer_products else None,
            self.pilot.summarise(rows) if self.pilot else [],
        )

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, first: Findings, second: Findings) -> Findings:
        gradients = None
        if self.outer_products and first.gradients and second.gradients:
            gradients = self.outer_products.merge(first.gradients, second.gradients)
        return Findings(
            first.rows + second.rows,
            first.with_gradients + second.with_gradients,
            first.partial_gradients + second.partial_gradients,
            first.outside + second.outside,
            first.x + second.x,
            first.f + second.f,
            gradients,
            self.pilot.merge(first.pilot, second.pilot) if self.pilot else [],
        )
