"""Rows of a Zarr array, read so that a damaged or absent chunk is never taken for numbers."""

import base64
import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import zarr
from numcodecs import Zstd
from zarr.codecs import BytesCodec, Crc32cCodec, ZstdCodec
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from distridge.data.chunk_file import checksum
from distridge.data.location import describe, without_credentials
from distridge.data.objects import OUTAGE_SECONDS, Objects
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, check_real

# A remote read that fails this often, while its server answers, has met damage.
REMOTE_TRIES = 3
WHOLE_SHARD_BYTES = 2**26


class StoredArray:
    """A lazy, read-only view of a Zarr array, with xarray's packing decoded.

    `stamp` is the group's, if distridge wrote it: every chunk of such a store exists. In other stores an absent
    chunk stands for its fill value only where that is NaN, where its columns are absent in every row, or
    with `accept_missing`.
    """

    def __init__(self, array: zarr.Array, stamp: dict[str, Any] | None = None, *, accept_missing: bool = False) -> None:
        self.name = f"{array.basename or 'The array'} in {_store_name(array)}"
        check_real(self.name, array.dtype)
        self.array = _anchored(array)
        self.shape: tuple[int, ...] = array.shape
        self.ndim = array.ndim
        self.dtype = np.dtype(float)
        # Zarr reads a whole shard at once, and a part of one a chunk at a time.
        small_shards = array.shards and 8 * math.prod(array.shards) <= WHOLE_SHARD_BYTES
        self.chunks: tuple[int, ...] = array.shards if array.shards and small_shards else array.chunks
        self.identity = stamp and stamp.get("id")
        self.accept_missing = accept_missing
        self._object_shape = array.shards or array.chunks
        self._fill = array.fill_value if array.fill_value is not None else 0
        self._masked = _masked_values(array)
        attributes: Any = array.attrs
        self._packing = float(attributes.get("scale_factor", 1)), float(attributes.get("add_offset", 0))
        self._folder = Objects.of(self.array, self.name).root if _is_plain(array) else None
        self._is_compressed = any(isinstance(codec, ZstdCodec) for codec in array.compressors)
        self._is_remote = isinstance(array.store, FsspecStore)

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
        return np.require(self.read(start, stop), requirements="W")[index]

    @property
    def is_shared(self) -> bool:
        """Whether another process can read the array from a reference to it."""
        store = self.array.store
        # Unpickling a writable ZipStore empties its file.
        return isinstance(store, LocalStore | FsspecStore) or (isinstance(store, ZipStore) and store.read_only)

    def check_identity(self, patience: float = OUTAGE_SECONDS) -> None:
        """Refuse to go on where this process sees no store at the address, or another one.

        A server that is away is given `patience` seconds, as it answered when the array was opened.
        """
        path = self.array.store_path
        if self.identity:
            path = StorePath(path.store, path.path.rpartition("/")[0])
        key = "zarr.json" if self.array.metadata.zarr_format == 3 else ".zattrs" if self.identity else ".zarray"
        document = Objects(self.name, None, path, patience if self._is_remote else 0).get(key)
        if document is None:
            raise DistridgeError(
                f"{self.name} cannot be seen from this process. Every worker needs the store at the same "
                "address: put it on a shared file system or an object store."
            )
        # The id is random, so finding it is enough. Parsing the names of many inputs would slow every task.
        if self.identity and self.identity.encode() not in bytes(document):
            raise DistridgeError(
                f"{self.name} is not the store that was opened: it was replaced, or this worker has "
                "another at the same address. Open it again, from a place that all workers share."
            )

    @cached_property
    def absent_columns(self) -> set[tuple[int, ...]]:
        """Column positions of the chunk grid that no row has, unless that is all of them."""
        grid = [math.ceil(size / step) for size, step in zip(self.shape, self._object_shape, strict=True)]
        bands = set(itertools.product(*map(range, grid[1:])))
        if self.identity or len(bands) == 1:
            return set()
        prefix = f"{self.array.path}/".lstrip("/")
        keys = set(collect_aiterator(self.array.store.list_prefix(prefix)))
        absent = {band for band in bands if not any(prefix + self._key((row, *band)) in keys for row in range(grid[0]))}
        return set() if absent == bands else absent

    def notes(self) -> Iterator[str]:
        for band in sorted(self.absent_columns):
            first, width = band[-1] * self._object_shape[-1], self._object_shape[-1]
            yield (
                f"Columns {first}:{min(first + width, self.shape[-1])} of {self.array.basename} are absent "
                f"in every row, and read as the fill value {self._fill}."
            )

    def _key(self, position: tuple[int, ...]) -> str:
        return self.array.metadata.encode_chunk_key(position)

    def read(self, start: int, stop: int) -> Array:
        """These rows, perhaps as a read-only view of the bytes that were read."""
        height = self.chunks[0]
        try:
            raw = self._read_plain(start, stop) if self._folder and stop > start else None
            if raw is None:
                raw = self._read_chunks(start, stop, REMOTE_TRIES if self._is_remote else 1)
        except (DistridgeError, MemoryError):
            raise
        except Exception as error:
            # Zarr's errors do not name the chunk, so halve the range until one is left.
            middle = (start // height + -(-stop // height)) // 2 * height
            if start < middle < stop:
                return np.concatenate([self.read(start, middle), self.read(middle, stop)])
            raise DistridgeError(
                f"Rows {start}:{stop} of {self.name} cannot be read ({describe(error)}). "
                "If the chunk is damaged, restore it from a copy or write the store again."
            ) from error
        values = raw.astype(float, copy=False)
        for masked in self._masked:
            values = np.where(raw == masked, np.nan, values)
        scale, offset = self._packing
        return values if self._packing == (1, 0) else values * scale + offset

    def _read_chunks(self, start: int, stop: int, tries: int) -> Array:
        try:
            raw = np.asarray(self.array[start:stop])
            self._check_present(raw, start, stop)
            return raw
        except (DistridgeError, MemoryError):
            raise
        except Exception:
            if tries == 1:
                raise
        self.check_identity()
        return self._read_chunks(start, stop, tries - 1)

    def _read_plain(self, start: int, stop: int) -> Array | None:
        """Local chunks, read by this thread: Zarr's pipeline copies them all on one, at a third of the speed."""
        height, *widths = self.chunks
        first, count = start // height, -(-stop // height) - start // height
        grid = [-(-size // width) for size, width in zip(self.shape[1:], widths, strict=True)]
        try:
            if count * math.prod(grid) == 1:
                chunks = self._chunk((first, *[0] * len(grid)))[(None,) * self.ndim]
            else:
                chunks = np.empty((count, *grid, *self.chunks), self.array.dtype)
                for offset, *band in np.ndindex(count, *grid):
                    chunks[offset, *band] = self._chunk((first + offset, *band))
        except FileNotFoundError:
            return None
        # Each axis of the grid goes beside its axis of a chunk. For chunks of whole rows this copies nothing.
        paired = chunks.transpose([axis + side for axis in range(self.ndim) for side in (0, self.ndim)])
        values = paired.reshape(count * height, *map(int.__mul__, grid, widths))
        return values[start - first * height : stop - first * height, *map(slice, self.shape[1:])]

    def _chunk(self, position: tuple[int, ...]) -> Array:
        with open(f"{self._folder}/{self._key(position)}", "rb") as file:
            if self._is_compressed:
                content = Zstd().decode(file.read())
            else:
                content = file.read(math.prod(self.chunks) * self.array.dtype.itemsize)
                if file.read(5) != (checksum(content) if self.array.compressors else b""):
                    raise ValueError("the chunk's size or checksum is wrong")
        return np.frombuffer(content, self.array.dtype).reshape(self.chunks)

    def _check_present(self, raw: Array, start: int, stop: int) -> None:
        """An absent chunk reads as the fill value, so only chunks that begin with it are looked up."""
        reads_as_nan = self._fill != self._fill or self._fill in self._masked
        if self.accept_missing or stop == start or (reads_as_nan and not self.identity):
            return
        height, *widths = self._object_shape
        tops = np.arange(start // height * height, stop, height)
        corners = raw[np.maximum(tops - start, 0)][tuple(slice(None, None, step) for step in (1, *widths))]
        suspect = np.isnan(corners) if self._fill != self._fill else corners == self._fill
        for offset, *band in np.argwhere(suspect).tolist():
            top = int(tops[offset])
            key = self._key((top // height, *band))
            if sync((self.array.store_path / key).exists()) or tuple(band) in self.absent_columns:
                continue
            remedy = (
                "Restore it from a copy, or pass accept_missing=True to open_zarr to leave those rows out."
                if self.identity
                else f"Zarr does not write a chunk that equals the fill value, {self._fill}. If these rows "
                "really hold that value, pass accept_missing=True to open_zarr."
            )
            raise DistridgeError(
                f"Chunk {key} (rows {top}:{min(top + height, len(self))}) of {self.name} is missing. {remedy}"
            )


def _store_name(array: zarr.Array) -> str:
    store = array.store
    if isinstance(store, LocalStore):
        return str(store.root)
    return without_credentials(str(getattr(store, "path", f"a {type(store).__name__}")))


def _anchored(array: zarr.Array) -> zarr.Array:
    """The array at an absolute path, which means the same in every process."""
    store = array.store
    if isinstance(store, LocalStore) and not store.root.is_absolute():
        return zarr.open_array(LocalStore(store.root.resolve(), read_only=True), path=array.path, mode="r")
    if isinstance(store, ZipStore) and store.read_only and not store.path.is_absolute():
        return zarr.open_array(ZipStore(store.path.resolve(), mode="r"), path=array.path, mode="r")
    return array


def _is_plain(array: zarr.Array) -> bool:
    """Whether each chunk is a local file in this machine's layout, with at most a checksum or Zarr's default codec."""
    first, *further = getattr(array.metadata, "codecs", None) or (None,)
    return (
        type(array.store) is LocalStore
        and np.little_endian
        and array.dtype.isnative
        and first == BytesCodec(endian="little")
        and [type(codec) for codec in further] in ([], [Crc32cCodec], [ZstdCodec])
    )


def _masked_values(array: zarr.Array) -> list[Any]:
    """The stored values that xarray's conventions read as missing."""
    attributes: Any = array.attrs
    values = list(np.ravel(attributes.get("missing_value", [])))
    fill = attributes.get("_FillValue")
    if isinstance(fill, str):
        fill = np.frombuffer(base64.b64decode(fill), "<f8")[0]
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:
        fill = array.fill_value
    return [array.dtype.type(value) for value in [*values, fill] if value is not None and value == value]
