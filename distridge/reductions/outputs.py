"""Reductions of several outputs in one pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distridge.numerics.arrays import Array
from distridge.reductions.rows import Reduction, Rows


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

    def of_output(self, output: int, gradients: bool) -> Rows:
        grad = self.grad[:, output] if gradients and self.grad is not None else None
        return Rows(self.x, np.ascontiguousarray(self.f[:, output]), grad, self.weight, self.number)


@dataclass(frozen=True, eq=False)
class ByOutput:
    """A reduction for each of some columns of f. Its summary maps those columns to theirs."""

    parts: Mapping[int, Reduction[Any]]

    @property
    def needs_gradients(self) -> bool:
        return any(part.needs_gradients for part in self.parts.values())

    @property
    def needs_inputs(self) -> bool:
        return any(getattr(part, "needs_inputs", True) for part in self.parts.values())

    def summarise(self, runs: Runs) -> dict[int, Any]:
        return {k: part.summarise(runs.of_output(k, part.needs_gradients)) for k, part in self.parts.items()}

    def merge(self, first: dict[int, Any], second: dict[int, Any]) -> dict[int, Any]:
        return {k: part.merge(first[k], second[k]) for k, part in self.parts.items()}
