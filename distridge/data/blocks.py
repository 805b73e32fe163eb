"""Cutting arrays of any chunking into common blocks of rows, each chunk read once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from distridge.data.stored_array import StoredArray, check_identities
from distridge.data.views import are_shared, chunk_height, row_bytes, rows_of
from distridge.numerics.arrays import Array
from distridge.reductions.outputs import Runs

BLOCK_BYTES = 2**22
# Wide rows still need this many in a block for matrix products to run at speed.
MIN_BLOCK_ROWS = 32
MAX_BLOCK_BYTES = 2**27


def read_height(array: Any) -> int:
    """That of its chunks, unless a row of them is too much to hold. They are then read more than once."""
    return min(chunk_height(array), max(1, 2 * MAX_BLOCK_BYTES // row_bytes(array)))


def block_rows(arrays: Iterable[Any], scale: int) -> int:
    widest = max(map(row_bytes, arrays))
    return max(1, min(MIN_BLOCK_ROWS, MAX_BLOCK_BYTES // widest), scale * BLOCK_BYTES // widest)


def block_edges(arrays: Sequence[Any], scale: int = 1) -> list[int]:
    """Row boundaries, on those of the widest array's chunks, for blocks of `scale` times the usual size."""
    widest = max(arrays, key=lambda array: (row_bytes(array), chunk_height(array)))
    height, rows = read_height(widest), widest.shape[0]
    return [*range(0, max(rows, 1), height * max(1, round(block_rows(arrays, scale) / height))), rows]


def read_blocks(array: Any, edges: Sequence[int]) -> Iterator[Array]:
    """The rows between consecutive edges, as float64. It ends in an error if their store was replaced meanwhile."""
    yield from _unchecked_blocks(array, edges)
    check_identities([array])


def _unchecked_blocks(array: Any, edges: Sequence[int]) -> Iterator[Array]:
    """A chunk that spans several blocks is kept, not reread."""
    height = read_height(array)
    held, held_from = np.empty((0, *array.shape[1:])), edges[0]
    for start, stop in pairwise(edges):
        held_to = held_from + len(held)
        if stop > held_to:
            end = min(-(-stop // height) * height, edges[-1])
            fresh = rows_of(array, held_to, end)
            held = np.concatenate([held[start - held_from :], fresh]) if start < held_to else fresh
            held_from = start
        yield held[start - held_from : stop - held_from]


@dataclass(frozen=True)
class Span:
    """Consecutive blocks of rows: what a task reads. Pickled, it holds references to stored arrays.

    `offset` is the row of the whole set at which the arrays held here begin.
    """

    arrays: dict[str, Any]
    edges: Sequence[int]
    offset: int = 0
    scale: int = 1

    def __len__(self) -> int:
        return self.edges[-1] - self.edges[0]

    def __sizeof__(self) -> int:
        """Dask goes by this when it decides whether to move or spill rows that a worker keeps."""
        return sum(array.nbytes for array in self.arrays.values() if isinstance(array, np.ndarray))

    @property
    def nbytes(self) -> int:
        return len(self) * sum(map(row_bytes, self.arrays.values()))

    @property
    def is_stored(self) -> bool:
        return any(isinstance(array, StoredArray) for array in self.arrays.values())

    @property
    def is_shared(self) -> bool:
        """Whether another process can read these rows by itself."""
        return are_shared(self.arrays.values())

    def split(self, sizes: Sequence[float]) -> list["Span"]:
        """Spans whose lengths are as nearly in these proportions as whole blocks allow. None is empty."""
        ends = np.cumsum(sizes) / sum(sizes) * (len(self.edges) - 1)
        cuts = sorted({0, *map(round, ends.tolist())})
        return [replace(self, edges=self.edges[first : last + 1]) for first, last in pairwise(cuts)]

    def loaded(self) -> "Span":
        """The same rows, in memory."""
        start, stop = self.edges[0], self.edges[-1]
        arrays = {name: np.asarray(array[start:stop]) for name, array in self.arrays.items()}
        return Span(arrays, [edge - start for edge in self.edges], self.offset + start, self.scale)

    def __iter__(self) -> Iterator[Runs]:
        # A chunk far larger than a block is handed on in pieces that stay in cache.
        rows, edges = block_rows(self.arrays.values(), self.scale), [self.edges[0]]
        for start, stop in pairwise(self.edges):
            pieces = max(1, (stop - start) // rows)
            edges += [start + (stop - start) * piece // pieces for piece in range(1, pieces + 1)]
        readers: list[Iterator[Any]] = [
            _unchecked_blocks(self.arrays[name], edges) if name in self.arrays else repeat(None)
            for name in ("x", "f", "grad", "weight")
        ]
        for (start, stop), x, f, grad, weight in zip(pairwise(edges), *readers, strict=False):
            if f is None:
                f = np.full((stop - start, 1 if grad is None or grad.ndim == 2 else grad.shape[1]), np.nan)
            yield Runs(
                np.empty((len(f), 0)) if x is None else x,
                f[:, None] if f.ndim == 1 else f,
                grad[:, None] if grad is not None and grad.ndim == 2 else grad,
                weight,
                np.arange(self.offset + start, self.offset + start + len(f)),
            )
        check_identities(self.arrays.values())
