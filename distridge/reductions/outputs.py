"""Reductions of several outputs in one pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.numerics.arrays import Array
from distridge.reductions.rows import Reduction, Rows

# Where an output lies in f: a scalar's column, or those of a curve or a field.
Columns = int | range


@dataclass(frozen=True, slots=True)
class Runs:
    """A block as it is stored, with all outputs: x (N, m), f (N, k), grad (N, k, m). NaN masks what a run lacks."""

    x: Array
    f: Array
    grad: Array | None
    weight: Array | None
    number: Array

    def __len__(self) -> int:
        return len(self.f)

    def of_output(self, output: Columns, gradients: bool) -> Rows:
        """For a range of P columns, the rows have f (N, P) and grad (N, P, m)."""
        columns = slice(output.start, output.stop) if isinstance(output, range) else output
        grad = self.grad[:, columns] if gradients and self.grad is not None else None
        return Rows(self.x, np.ascontiguousarray(self.f[:, columns]), grad, self.weight, self.number)


@dataclass(frozen=True, eq=False)
class ByOutput:
    """A reduction for each of some outputs. Its summary maps their columns to theirs."""

    parts: Mapping[Columns, Reduction[Any]]

    @property
    def needs_gradients(self) -> bool:
        return any(part.needs_gradients for part in self.parts.values())

    @property
    def needs_inputs(self) -> bool:
        return any(getattr(part, "needs_inputs", True) for part in self.parts.values())

    @property
    def takes_records(self) -> bool:
        """Whether x may come as `RecordedInputs`."""
        return all(getattr(part, "takes_records", False) for part in self.parts.values())

    def summarise(self, runs: Runs) -> dict[Columns, Any]:
        return {k: part.summarise(runs.of_output(k, part.needs_gradients)) for k, part in self.parts.items()}

    def merge(self, first: dict[Columns, Any], second: dict[Columns, Any]) -> dict[Columns, Any]:
        return {k: part.merge(first[k], second[k]) for k, part in self.parts.items()}
