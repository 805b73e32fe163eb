"""Rows of a Zarr array, read so that a damaged or absent chunk is never taken for numbers."""

import contextlib
import copy
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeVar, cast

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath

from distridge.data.chunk_reader import ChunkReader
from distridge.data.conventions import is_from_xarray, packing_of, unpacked
from distridge.data.location import describe, origin, uneven_chunks, without_credentials
from distridge.data.objects import OUTAGE_SECONDS, Objects, despite_stale_handles
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, check_real
from distridge.reductions.recorded import RecordedInputs

T = TypeVar("T")

# A remote read that fails this often, while its server answers, has met damage.
REMOTE_TRIES = 3
# The arrays that a campaign may build anew inside its store.
RESULTS = ("f", "grad", "seconds")


class StoredArray:
    """A lazy, read-only view of a Zarr array, with its `axes` in that order and xarray's packing decoded.

    `stamp` is the group's, if distridge wrote it: every chunk of such a store exists. In other stores an absent
    chunk stands for its fill value only where that is NaN, where its columns are absent in every row, or
    with `accept_missing`.
    """

    _may_have_records = _uses_records = False

    def __init__(
        self,
        array: zarr.Array,
        stamp: dict[str, Any] | None = None,
        *,
        accept_missing: bool = False,
        axes: Sequence[int] | None = None,
    ) -> None:
        self.name = f"{array.basename or 'The array'} in {_store_name(array)}"
        check_real(self.name, array.dtype)
        try:
            self._reader = ChunkReader(array, axes or range(array.ndim))
        except NotImplementedError as error:
            raise uneven_chunks(self.name) from error
        self.shape, self.chunks, self.ndim = self._reader.shape, self._reader.chunks, array.ndim
        self.dtype = np.dtype(float)
        identity = (stamp or {}).get("id") or ""
        self.identity: str = identity if array.basename in RESULTS else origin(identity)
        self.accept_missing = accept_missing
        self._has_every_chunk = bool(self.identity) and not is_from_xarray(array)
        self._packing = packing_of(array)
        fills_with_nan = np.isnan(unpacked(np.array([self._reader.fill]), self._packing)[0])
        self._refuses_absent = not accept_missing and (self._has_every_chunk or not fills_with_nan)
        self._is_remote = isinstance(array.store, FsspecStore)
        self._may_have_records = self._has_every_chunk and self._reader.may_have_records and not self._packing

    def __getstate__(self) -> dict[str, Any]:
        # Found once here, and not again in every task.
        self._absent_columns()
        return vars(self)

    def __repr__(self) -> str:
        return f"<{self.name}, shape {self.shape}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype=dtype)

    def __getitem__(self, index: Any) -> Any:
        rows, *columns = index if isinstance(index, tuple) and index else (index,)
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self))
            stop, index = max(start, stop), (slice(None), *columns)
        elif isinstance(rows, int | np.integer):
            start = range(len(self))[rows]
            stop, index = start + 1, (0, *columns)
        else:
            start, stop = 0, len(self)
        values = np.require(np.asarray(self.read(start, stop)), requirements="W")[index]
        check_identities([self])
        return values

    @property
    def array(self) -> zarr.Array:
        return self._reader.array

    @property
    def is_shared(self) -> bool:
        """Whether another process can read the array from a reference to it."""
        return self._reader.address is not None

    def parts(self) -> list["StoredArray"]:
        """The arrays in stores that it reads."""
        return [self]

    def check_identity(self, patience: float = OUTAGE_SECONDS) -> None:
        """Refuse to go on where this process sees no store at the address, or another one.

        A server that is away is given `patience` seconds, as it answered when the array was opened.
        """
        place = self.array.store_path
        key = "zarr.json" if self.array.metadata.zarr_format == 3 else ".zattrs" if self.identity else ".zarray"
        folder = place.path.rpartition("/")[0] if self.identity else place.path
        root = str(place.store.root) if type(place.store) is LocalStore else None
        objects = Objects(self.name, root, StorePath(place.store), patience if self._is_remote else 0)
        document = objects.get(posixpath.join(folder, key))
        if document is None:
            raise DistridgeError(
                f"{self.name} cannot be seen from this process. Every worker needs the store at the same "
                "address: put it on a shared file system or an object store."
            )
        # The id is random, so finding it is enough. Parsing the names of many inputs would slow every task.
        if self.identity and self.identity.encode() not in bytes(document):
            raise DistridgeError(
                f"{self.name} is not the store that was opened: it or its results were replaced, or this worker "
                "has another at the same address. Open it again, from a place that all workers share."
            )

    def notes(self) -> Iterator[str]:
        reader = self._reader
        for first in sorted({lefts[-1] for lefts in self._absent_columns()}):
            yield (
                f"Columns {first}:{min(first + reader.cell[-1], reader.shape[-1])} of {self.array.basename} are "
                f"absent in every row, and read as the fill value {reader.fill}."
            )

    def by_records(self) -> Self:
        """The same array, whose `read` gives `RecordedInputs` for the chunks that have records."""
        if not self._may_have_records:
            return self
        twin = copy.copy(self)
        twin._uses_records = True
        return twin

    def read(self, start: int, stop: int) -> Array:
        """These rows, perhaps as a read-only view of the bytes that were read."""
        if self._uses_records and (moments := self._reader.recorded_moments(start, stop)):
            unread = RecordedInputs(moments, partial(self._read, start, stop), lambda i: self._reader.pick(start + i))
            return cast(Array, unread)
        return self._read(start, stop)

    def _read(self, start: int, stop: int) -> Array:
        height = self.chunks[0]
        try:
            stored, absent = self._patiently(lambda: self._reader.read(start, stop, self._refuses_absent))
        except (DistridgeError, MemoryError):
            raise
        except Exception as error:
            # Zarr's errors do not name the chunk, so halve the range until one is left.
            middle = (start // height + -(-stop // height)) // 2 * height
            if start < middle < stop:
                return np.concatenate([self._read(start, middle), self._read(middle, stop)])
            self.check_identity(patience=0)
            raise self._unreadable(f"Rows {start}:{stop}", error) from error
        for element in absent:
            if tuple(element[1:]) not in self._absent_columns():
                self.check_identity(patience=0)
                raise self._missing(element)
        return unpacked(stored, self._packing)

    def _absent_columns(self) -> set[tuple[int, ...]]:
        try:
            return set() if self._has_every_chunk else self._patiently(lambda: self._reader.absent_columns)
        except (DistridgeError, MemoryError):
            raise
        except Exception as error:
            raise self._unreadable("The chunks", error) from error

    def _patiently(self, action: Callable[[], T]) -> T:
        for _ in range(REMOTE_TRIES - 1 if self._is_remote else 0):
            with contextlib.suppress(Exception):
                return action()
            self.check_identity()
        return despite_stale_handles(action)

    def _unreadable(self, part: str, error: Exception) -> DistridgeError:
        return DistridgeError(
            f"{part} of {self.name} cannot be read ({describe(error)}). "
            "If the chunk is damaged, restore it from a copy or write the store again."
        )

    def _missing(self, element: Sequence[int]) -> DistridgeError:
        height = self._reader.cell[0]
        top = element[0] // height * height
        remedy = (
            "Restore it from a copy, or pass accept_missing=True to open_zarr to leave those rows out."
            if self._has_every_chunk
            else f"Zarr does not write a chunk that equals the fill value, {self._reader.fill}. If these rows "
            "really hold that value, pass accept_missing=True to open_zarr."
        )
        chunk = "A chunk in the shard" if self.array.shards else "Chunk"
        return DistridgeError(
            f"{chunk} {self._reader.key(element)} (rows {top}:{min(top + height, len(self))}) of {self.name} "
            f"is missing. {remedy}"
        )


def check_identities(arrays: Iterable[Any]) -> None:
    """After reading: a store that is still the one that was opened gave all the rows. One request a store."""
    parts = [part for array in arrays if isinstance(array, StoredArray) for part in array.parts()]
    # Of one store's arrays, those of results have the longer id.
    for part in {origin(part.identity): part for part in sorted(parts, key=lambda part: len(part.identity))}.values():
        part.check_identity()


def transposed(stored: StoredArray, axes: Sequence[int]) -> StoredArray:
    """For a whole Zarr array. As a method, NumPy would call it on the subclasses too."""
    order = [stored._reader.axes[axis] for axis in axes]
    return StoredArray(stored.array, {"id": stored.identity}, accept_missing=stored.accept_missing, axes=order)


def _store_name(array: zarr.Array) -> str:
    store = array.store
    if isinstance(store, LocalStore):
        return str(store.root)
    return without_credentials(str(getattr(store, "path", f"a {type(store).__name__}")))
