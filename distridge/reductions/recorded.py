"""The survey of inputs that their store vouches for, which then need no reading."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.reductions.moments import Moments
from distridge.reductions.rows import Rows

# One row takes about as long to fetch alone as this many values do in a chunk. A few rows are always fetched alone.
VALUES_PER_PICK, FEW_ROWS = 8192, 64


@dataclass(frozen=True, eq=False)
class RecordedInputs:
    """Stands for a block of x (N, m) that is finite and has these `moments`. It is read only as far as it is used."""

    moments: Moments
    read: Callable[[], Array]
    pick: Callable[[Array], Array]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.moments.mean)

    def __len__(self) -> int:
        return int(self.moments.weight)

    @cached_property
    def _values(self) -> Array:
        return self.read()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._values, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and index.indices(len(self)) == (0, len(self), 1):
            return self
        most = max(FEW_ROWS, math.prod(self.shape) // VALUES_PER_PICK)
        if isinstance(index, np.ndarray) and index.dtype.kind == "i" and len(index) <= most:
            # Whatever looks wrong is left to a whole read, which verifies the chunk and names any damage.
            with contextlib.suppress(OSError, ValueError):
                picked = self.pick(index)
                if ((self.moments.low <= picked) & (picked <= self.moments.high)).all():
                    return picked
        return self._values[index]


def may_be_used_as_stored(rows: Rows, inputs: InputSpace) -> bool:
    """Whether these rows are `usable` as they are, unless a gradient lacks a derivative other than its first."""
    if rows.weight is not None or inputs.logarithmic.any() or inputs.shares or not np.isfinite(rows.f).all():
        return False
    return rows.grad is None or bool(inputs.continuous.all() and np.isfinite(rows.grad[:, 0]).all())
