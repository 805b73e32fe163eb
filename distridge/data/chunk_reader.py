"""The stored values of a Zarr array, and which of its chunks were never written.

Zarr decodes them. The one exception is a local chunk whose metadata proves it plain, which is read directly:
Zarr's pipeline copies all chunks on one thread, at a third of the speed. Whatever fails there is left to Zarr.
"""

import contextlib
import itertools
import json
import math
import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import zarr
from numcodecs import Zstd

from distridge.data import local_chunk, remote
from distridge.data.address import Address
from distridge.numerics.arrays import Array
from distridge.reductions.moments import Moments

WHOLE_SHARD_BYTES = 2**26
LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}


class ChunkReader:
    """Reads `array.transpose(axes)`, to which all shapes and positions here refer. It pickles as an address.

    Attributes:
        chunks: the shape that is best read at once.
        cell: the smallest shape that can be absent: a chunk, or the innermost chunk of a shard.
    """

    def __init__(self, array: zarr.Array, axes: Sequence[int]) -> None:
        self.array, self.axes = array, tuple(axes)
        self.address = Address.of(array.store_path, read_only=True)
        self._metadata: dict[str, Any] = array.metadata.to_dict()
        if self.address:
            # At an absolute path, so that a change of directory changes nothing.
            self.array = zarr.Array.from_dict(self.address.open(), self._metadata)
        codecs: Any = self._metadata.get("codecs", ())
        # Zarr reads a whole shard at once, and a part of one a chunk at a time.
        small_shards = array.shards and 8 * math.prod(array.shards) <= WHOLE_SHARD_BYTES
        self.shape = self._turned(array.shape)
        self.chunks = self._turned(array.shards if array.shards and small_shards else array.chunks)
        self._object = self._turned(array.shards or array.chunks)
        self.cell = self._turned(_innermost(array.shards or array.chunks, codecs))
        self.fill = array.dtype.type(0 if array.fill_value is None else array.fill_value)
        self._is_sharded = any(codec["name"] == "sharding_indexed" for codec in codecs)
        self._codecs = [codec["name"] for codec in codecs[1:]]
        is_plain = (
            np.little_endian
            and array.dtype.isnative
            and list(codecs[:1]) == [LITTLE_ENDIAN]
            and self._codecs in ([], ["crc32c"], ["zstd"])
            and self.axes[:1] == (0,)
        )
        address = self.address
        self._folder = f"{address.root}/{address.path}" if is_plain and address and address.kind == "folder" else None
        self._stored_chunks = array.chunks
        self._name = uuid.uuid4().hex
        has_whole_rows = array.ndim == 2 and array.chunks[1] == array.shape[1] and array.dtype == np.float64
        self.may_have_records = bool(self._folder) and self._codecs == ["crc32c"] and has_whole_rows

    def __getstate__(self) -> dict[str, Any]:
        if self.address is None:
            return vars(self)
        return vars(self) | {"array": None, "_metadata": json.loads(json.dumps(self._metadata))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.address:
            self.array = zarr.Array.from_dict(self.address.open(), self._metadata)

    def read(self, start: int, stop: int, find_absent: bool) -> tuple[Array, list[list[int]]]:
        """These rows, perhaps read-only, and with `find_absent` the first element in them of each absent cell."""
        if self._folder and stop > start:
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                return self._read_plain(start, stop).transpose(self.axes), []
        region = (slice(None),) * self.axes[0] + (slice(start, stop),)
        values = np.asarray(self.array[region]).transpose(self.axes)
        if not (find_absent and values.size):
            return values, []
        # An absent cell reads as the fill value, so only cells that hold nothing else are looked up.
        height = self.cell[0]
        tops = np.maximum(np.arange(start // height * height, stop, height), start)
        firsts = values[tops - start][tuple(slice(None, None, step) for step in (1, *self.cell[1:]))]
        suspects = []
        for row, *band in np.argwhere(self._is_fill(firsts)).tolist():
            top, lefts = int(tops[row]), [place * width for place, width in zip(band, self.cell[1:], strict=True)]
            columns = (slice(left, left + width) for left, width in zip(lefts, self.cell[1:], strict=True))
            if self._is_fill(values[top - start : (top // height + 1) * height - start, *columns]).all():
                suspects.append([top, *lefts])
        return values, self._absent(suspects)

    @cached_property
    def absent_columns(self) -> set[tuple[int, ...]]:
        """The first column of each band of cells that no row has, unless that is all of them."""
        grid = [-(-size // width) for size, width in zip(self.shape[1:], self.cell[1:], strict=True)]
        if math.prod(grid) <= 1 or not self.shape[0]:
            return set()
        firsts = [[0, *map(int.__mul__, band, self.cell[1:])] for band in np.ndindex(*grid)]
        tops = range(0, self.shape[0], self.cell[0])
        absent = {
            tuple(lefts)
            for _, *lefts in self._absent(firsts)
            if len(self._absent([[top, *lefts] for top in tops])) == len(tops)
        }
        return set() if len(absent) == len(firsts) else absent

    def recorded_moments(self, start: int, stop: int) -> Moments | None:
        """If these rows are whole chunks, and each has a record that holds."""
        height, rows = self.chunks[0], self.shape[0]
        if start % height or (stop % height and stop < rows) or start >= stop:
            return None
        total = None
        for chunk in range(start // height, -(-stop // height)):
            shape = min(height, rows - chunk * height), self.shape[1]
            record = f"{self._folder}/{local_chunk.record_key(chunk)}"
            if (moments := local_chunk.recorded_moments(self._path((chunk, 0)), record, shape)) is None:
                return None
            total = total + moments if total else moments
        return total

    def pick(self, numbers: Array) -> Array:
        """Single rows of chunks that have records, unverified."""
        places = itertools.groupby(numbers.tolist(), lambda number: number // self.chunks[0])
        parts = [
            local_chunk.read_rows(self._path((chunk, 0)), [row % self.chunks[0] for row in rows], self.shape[1])
            for chunk, rows in places
        ]
        return np.concatenate([np.empty((0, self.shape[1])), *parts])

    def key(self, element: Sequence[int]) -> str:
        """Of the object that holds an element."""
        position = dict(zip(self.axes, map(int.__floordiv__, element, self._object), strict=True))
        return self.array.metadata.encode_chunk_key(tuple(position[axis] for axis in sorted(position)))

    def _absent(self, elements: list[list[int]]) -> list[list[int]]:
        """Those of the elements that lie in absent cells."""
        if not elements:
            return []
        if self._is_sharded:
            # Only Zarr reads a shard's index. What was never written is what changes with the fill value.
            other = self.array.dtype.type(self.fill == 0)
            probe = zarr.Array.from_dict(self.array.store_path, self._metadata | {"fill_value": other.item()})
            index: Any = tuple(np.transpose(elements)[np.argsort(self.axes)])
            present = ~(self._is_fill(self.array.vindex[index]) & (probe.vindex[index] == other))
        else:
            present = remote.exist(self.array.store_path, list(map(self.key, elements)))
        return [element for element, is_present in zip(elements, present, strict=True) if not is_present]

    def _is_fill(self, values: Any) -> Any:
        return np.isnan(values) if np.isnan(self.fill) else values == self.fill

    def _turned(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in self.axes)

    def _read_plain(self, start: int, stop: int) -> Array:
        """In the order of the stored axes."""
        (height, *widths), shape = self._stored_chunks, self.array.shape
        bands = range(start // height, -(-stop // height))
        grid = [-(-size // width) for size, width in zip(shape[1:], widths, strict=True)]
        if len(bands) * math.prod(grid) == 1:
            top = bands[0] * height
            return self._plain_chunk((bands[0], *[0] * len(grid)))[start - top : stop - top, *map(slice, shape[1:])]
        values = np.empty((stop - start, *shape[1:]), self.array.dtype)
        for band, *across in itertools.product(bands, *map(range, grid)):
            first, last = max(start, band * height), min(stop, (band + 1) * height)
            columns = (slice(at * width, (at + 1) * width) for at, width in zip(across, widths, strict=True))
            place = values[first - start : last - start, *columns]
            place[...] = self._plain_chunk((band, *across))[first - band * height :][tuple(map(slice, place.shape))]
        return values

    def _path(self, position: tuple[int, ...]) -> str:
        return f"{self._folder}/{self.array.metadata.encode_chunk_key(position)}"

    def _plain_chunk(self, position: tuple[int, ...]) -> Array:
        shape, dtype = self._stored_chunks, self.array.dtype
        if self._codecs == ["zstd"]:
            with open(self._path(position), "rb") as file:
                content = Zstd().decode(file.read())
        else:
            size = math.prod(shape) * dtype.itemsize
            content = local_chunk.read_verified(self._path(position), size, bool(self._codecs), self._name)
        return np.frombuffer(content, dtype).reshape(shape)


def _innermost(shape: Sequence[int], codecs: Sequence[Any]) -> Sequence[int]:
    """The shape of the chunks inside all shards, which may be nested, and may be given for transposed axes."""
    order = np.arange(len(shape))
    for codec in codecs:
        settings = codec.get("configuration", {})
        if codec["name"] == "transpose":
            order = order[list(settings["order"])]
        elif codec["name"] == "sharding_indexed":
            inner = _innermost(settings["chunk_shape"], settings["codecs"])
            return [inner[axis] for axis in np.argsort(order)]
    return shape
