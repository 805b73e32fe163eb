"""A model's description as a Zarr group: JSON in the attributes, which refers to checksummed arrays by name."""

import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import zarr

from distridge.data.chunk_file import ChunkedArray
from distridge.data.creation import creating
from distridge.data.location import ATTRIBUTE, Location, array_in, read_stamp
from distridge.data.stored_array import StoredArray
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array

KIND = "model"


def write_model(location: Location, description: Any, arrays: Mapping[str, Array], overwrite: bool) -> None:
    with creating(location, KIND, {"model": description, "crc32": _checksum(description)}, overwrite) as objects:
        for name, values in arrays.items():
            array = ChunkedArray.new(objects, name, values.shape, len(values))
            array.write([(0, values)] if values.size else [])
            array.publish()


def holds_model(path: Any) -> bool:
    stamp = Location.of(path).open_group().attrs.get(ATTRIBUTE)
    return isinstance(stamp, dict) and stamp.get("kind") == KIND


def read_model(location: Location) -> tuple[Any, Mapping[str, Array]]:
    """The description, and the arrays, each of which is read when it is looked up."""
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

    def __getitem__(self, name: str) -> Array:
        if (array := array_in(self._group, name, self._location)) is None:
            raise KeyError(name)
        return np.asarray(StoredArray(array, self._stamp))

    def __iter__(self) -> Iterator[str]:
        return iter(self._group.array_keys())

    def __len__(self) -> int:
        return len(list(self._group.array_keys()))


def _checksum(description: Any) -> int:
    return zlib.crc32(json.dumps(description, sort_keys=True, allow_nan=False).encode())
