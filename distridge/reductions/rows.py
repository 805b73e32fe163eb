"""A block of runs in memory, and what it means to reduce such blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from distridge.numerics.arrays import Array

Summary = TypeVar("Summary")

# A tile and its temporaries stay in cache, and are large enough to hide the cost of a NumPy call.
TILE_VALUES = 2**18
MIN_TILE_ROWS = 256


@dataclass(frozen=True, slots=True)
class Rows:
    """Runs of one output, as float64: x (N, m), f (N,), grad (N, m), weight (N,).

    `number` holds each row's place in its store. `has_grad` is None when every row has a gradient. Otherwise it marks
    the rows (N,) that have one, or the single derivatives (N, m). The others are zeros in `grad`, or stand-ins.
    Related rows have the same `group`.
    """

    x: Array
    f: Array
    grad: Array | None = None
    weight: Array | None = None
    number: Array | None = None
    has_grad: Array | None = None
    group: Array | None = None

    def __len__(self) -> int:
        return len(self.f)

    def __getitem__(self, index: Any) -> "Rows":
        arrays = self.x, self.f, self.grad, self.weight, self.number, self.has_grad, self.group
        return Rows(*[None if array is None else array[index] for array in arrays])  # type: ignore[arg-type]

    @property
    def numbers(self) -> Array:
        assert self.number is not None
        return self.number

    @property
    def weights(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def grad_weights(self) -> Array:
        """The weights, with zero for rows that have no gradient."""
        return self.weights if self.has_grad is None else self.weights * self.known.any(axis=1)

    @property
    def gradient_count(self) -> int:
        """How many rows have a gradient, and a weight."""
        if self.grad is None:
            return 0
        return len(self) if self.has_grad is None and self.weight is None else int(np.count_nonzero(self.grad_weights))

    @property
    def known(self) -> Array:
        """Which derivatives were given, in a shape that broadcasts to (N, m)."""
        if self.has_grad is None:
            return np.ones((len(self), 1), bool)
        return self.has_grad if self.has_grad.ndim == 2 else self.has_grad[:, None]

    @property
    def missing(self) -> Array | None:
        """(N, m): the derivatives that are absent from rows which have others. None if no row can be so."""
        if self.has_grad is None or self.has_grad.ndim == 1:
            return None
        return ~self.has_grad & self.has_grad.any(axis=1, keepdims=True)

    def reduce(self, reduction: "Reduction[Summary]", /) -> Summary:
        """A `Reduce` over just these rows. One block in memory needs no graph."""
        return reduction.summarise(self)

    def tiles(self, width: int) -> Iterator["Rows"]:
        """Even slices that fit in cache when each row takes `width` values."""
        count = max(1, round(len(self) / max(MIN_TILE_ROWS, TILE_VALUES // width)))
        if count == 1:
            yield self
            return
        for tile in range(count):
            yield self[tile * len(self) // count : (tile + 1) * len(self) // count]

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]

        def joined(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            if all(array is None for array in arrays):
                return None
            if name != "has_grad":
                return np.concatenate(arrays)
            if all(part.missing is None for part in parts):
                return np.concatenate([part.known[:, 0] for part in parts])
            return np.concatenate([np.broadcast_to(part.known, part.x.shape) for part in parts])

        return Rows(*map(joined, Rows.__slots__))


class Reduction(Protocol[Summary]):
    """A sum over rows, as a small picklable object. A summary's size does not grow with the rows."""

    @property
    def needs_gradients(self) -> bool:
        """False spares reading `grad`."""

    def summarise(self, rows: Rows) -> Summary:
        """The summary of one block. It must leave `rows` unchanged."""

    def merge(self, first: Summary, second: Summary) -> Summary:
        """The summary of both blocks. It must leave both unchanged, as a task can run twice."""


@dataclass(frozen=True, eq=False)
class Mapped(Generic[Summary]):
    """A reduction of the rows that `change` makes."""

    reduction: Reduction[Summary]
    change: Callable[[Rows], Rows]

    @property
    def needs_gradients(self) -> bool:
        return self.reduction.needs_gradients

    def summarise(self, rows: Rows) -> Summary:
        return self.reduction.summarise(self.change(rows))

    def merge(self, first: Summary, second: Summary) -> Summary:
        return self.reduction.merge(first, second)


class Reduce(Protocol):
    """One pass over all rows."""

    def __call__(self, reduction: Reduction[Summary], /) -> Summary: ...
