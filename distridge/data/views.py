"""Lazy views that choose, flatten and join the columns of other arrays, a block of rows at a time."""

import math
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from distridge.data.objects import OUTAGE_SECONDS
from distridge.data.stored_array import StoredArray
from distridge.numerics.arrays import Array

# Arrays in memory are copied side by side up to this size, and viewed beyond it.
COPIED_BYTES = 2**27
# For chunks that are made here. Those of a user stay, up to COPIED_BYTES.
DASK_CHUNK_BYTES = 2**24
# Arrays in memory up to this size travel whole in every task, so that stored ones beside them need not.
CARRIED_BYTES = 2**22


class View(StoredArray):
    """Rows that are made from the same rows of `sources`."""

    def __init__(self, sources: Sequence[Any], shape: tuple[int, ...]) -> None:
        self.sources, self.shape, self.ndim, self.dtype = sources, shape, len(shape), np.dtype(float)
        self.chunks = (chunk_height(max(sources, key=row_bytes)), *shape[1:])
        self.name = ", ".join(source.name for source in self._stored) or "Arrays"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    @property
    def _stored(self) -> list[StoredArray]:
        return [source for source in self.sources if isinstance(source, StoredArray)]

    @property
    def is_shared(self) -> bool:
        return are_shared(self.sources)

    def parts(self) -> list[StoredArray]:
        return [part for source in self._stored for part in source.parts()]

    def check_identity(self, patience: float = OUTAGE_SECONDS) -> None:
        for source in self._stored[:1]:
            source.check_identity(patience)

    def notes(self) -> Iterator[str]:
        return (note for source in self._stored for note in source.notes())


class ChosenColumns(View):
    """The positions `columns` of one of `whole`'s axes after the first."""

    def __init__(self, whole: StoredArray, axis: int, columns: Sequence[int]) -> None:
        super().__init__([whole], (*whole.shape[:axis], len(columns), *whole.shape[axis + 1 :]))
        self._axis, self._columns = axis, np.asarray(columns)

    def read(self, start: int, stop: int) -> Array:
        return self.sources[0].read(start, stop).take(self._columns, self._axis)


class Joined(View):
    """Arrays (N, ..., *last), each flattened to (N, columns, *last), side by side."""

    def __init__(self, parts: Sequence[Any], last: tuple[int, ...]) -> None:
        self._shapes = [_flat_shape(part, last)[1:] for part in parts]
        super().__init__(parts, (parts[0].shape[0], sum(shape[0] for shape in self._shapes), *last))

    def read(self, start: int, stop: int) -> Array:
        blocks = [
            rows_of(part, start, stop).reshape(stop - start, *shape)
            for part, shape in zip(self.sources, self._shapes, strict=True)
        ]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)


class Widened(View):
    """Derivatives in the inputs that `continuous` marks, with NaN for the others."""

    def __init__(self, grad: Any, continuous: Array) -> None:
        super().__init__([grad], (*grad.shape[:-1], len(continuous)))
        self._continuous = continuous

    def read(self, start: int, stop: int) -> Array:
        return widened(rows_of(self.sources[0], start, stop), self._continuous)


def widened(grad: Any, continuous: Array) -> Any:
    """As `Widened`, but a NumPy or Dask array stays one."""
    if not (isinstance(grad, np.ndarray) or _is_dask(grad)):
        return Widened(grad, continuous)
    return np.where(continuous, grad[..., np.maximum(np.cumsum(continuous) - 1, 0)], np.nan)


def joined(parts: Sequence[Any], last: tuple[int, ...] = ()) -> Any:
    """As `Joined`, but Dask arrays give a Dask array, and small NumPy arrays a NumPy array."""
    if dask_arrays := list(filter(_is_dask, parts)):
        widest, rows = max(parts, key=row_bytes), max(1, DASK_CHUNK_BYTES // sum(map(row_bytes, parts)))
        is_fit = _is_dask(widest) and max(widest.chunks[0]) <= COPIED_BYTES // DASK_CHUNK_BYTES * rows
        heights = widest.chunks[0] if is_fit else rows
        return np.concatenate([_flat_in_dask(part, last, heights, dask_arrays[0]) for part in parts], axis=1)
    if all(isinstance(part, np.ndarray) for part in parts):
        if len(parts) == 1 and parts[0].flags.c_contiguous:
            return parts[0].reshape(_flat_shape(parts[0], last))
        if len(parts[0]) * sum(map(row_bytes, parts)) <= COPIED_BYTES:
            return np.concatenate([part.reshape(_flat_shape(part, last)) for part in parts], axis=1)
    return Joined(parts, last)


def rows_of(array: Any, start: int, stop: int) -> Array:
    return array.read(start, stop) if isinstance(array, StoredArray) else np.asarray(array[start:stop], float)


def row_bytes(array: Any) -> int:
    return 8 * math.prod(array.shape[1:])


def chunk_height(array: Any) -> int:
    chunks = getattr(array, "chunks", None)
    return chunks[0] if chunks and isinstance(chunks[0], int) else 1


def are_shared(arrays: Iterable[Any]) -> bool:
    """Whether another process can read these arrays from what is cheap to send it."""
    arrays = list(arrays)
    carried = [array for array in arrays if not getattr(array, "is_shared", False)]
    in_memory = len(carried) < len(arrays) and all(isinstance(array, np.ndarray) for array in carried)
    return in_memory and sum(array.nbytes for array in carried) <= CARRIED_BYTES


def _flat_in_dask(part: Any, last: tuple[int, ...], heights: Any, like: Any) -> Any:
    """In chunks of whole rows. Only the engine imports Dask, so other arrays reach it through `like`."""
    shape = _flat_shape(part, last)
    if _is_dask(part):
        return part.rechunk((heights, *part.shape[1:])).reshape(shape)
    numbers: Any = np.arange(shape[0], like=like)
    numbers, read = numbers.rechunk((heights,)), partial(_rows_numbered, Joined([part], last))
    chunks, axes = (numbers.chunks[0], *shape[1:]), list(range(1, len(shape)))
    # With a name, as Dask would read all of an array in memory to make one.
    name = f"distridge-rows-{uuid.uuid4().hex}"
    return numbers.map_blocks(read, chunks=chunks, new_axis=axes, meta=np.empty((0,) * len(shape)), name=name)


def _rows_numbered(view: View, numbers: Array) -> Array:
    return view[numbers[0] : numbers[-1] + 1] if len(numbers) else view.read(0, 0)


def _is_dask(array: Any) -> bool:
    return hasattr(array, "rechunk")


def _flat_shape(array: Any, last: tuple[int, ...]) -> tuple[int, ...]:
    return (array.shape[0], math.prod(array.shape[1 : len(array.shape) - len(last)]), *last)
