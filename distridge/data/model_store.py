"""A model's description as a Zarr group: JSON in the attributes, which refers to parts of a checksummed array."""

import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import zarr

from distridge.data.chunk_file import ChunkedArray
from distridge.data.creation import creating
from distridge.data.location import ATTRIBUTE, Location, array_in, read_stamp
from distridge.data.run_store import chunk_rows
from distridge.data.stored_array import StoredArray
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array

KIND = "model"
VALUES = "values"


def write_model(location: Location, description: Any, values: Array, overwrite: bool) -> None:
    """`values` holds all the model's arrays end to end."""
    with creating(location, KIND, {"model": description, "crc32": _checksum(description)}, overwrite) as objects:
        array = ChunkedArray.new(objects, VALUES, values.shape, chunk_rows([values.shape], len(values)))
        array.write((chunk, values[chunk * array.height :][: array.height]) for chunk in array.chunks)
        array.publish()


def holds_model(path: Any) -> bool:
    stamp = Location.of(path).open_group().attrs.get(ATTRIBUTE)
    return isinstance(stamp, dict) and stamp.get("kind") == KIND


def read_model(location: Location) -> tuple[Any, Mapping[str, Array]]:
    """The description, and the arrays, each of which is read when it is first looked up."""
    group = location.open_group()
    stamp = read_stamp(group.attrs, KIND, location)
    if stamp is None:
        raise DistridgeError(f"{location} is not a distridge model. Give the path that model.save() wrote.")
    if stamp.get("crc32") != _checksum(stamp.get("model")):
        raise DistridgeError(f"The description in {location} is damaged. Restore the model from a copy.")
    return stamp["model"], _Arrays(group, stamp, location)


class _Arrays(Mapping[str, Array]):
    """Looking one up needs no listing of the store, which a web server may not give."""

    def __init__(self, group: zarr.Group, stamp: dict[str, Any], location: Location) -> None:
        self._group, self._stamp, self._location = group, stamp, location
        self._read: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._read:
            if (array := array_in(self._group, name, self._location)) is None:
                raise KeyError(name)
            self._read[name] = np.asarray(StoredArray(array, self._stamp))
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._group.array_keys())

    def __len__(self) -> int:
        return len(list(self._group.array_keys()))


def _checksum(description: Any) -> int:
    return zlib.crc32(json.dumps(description, sort_keys=True, allow_nan=False).encode())
