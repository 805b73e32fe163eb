"""States to and from a model's store, which holds JSON that refers to one array of values."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from distridge.data.location import Location
from distridge.data.model_store import VALUES, read_model, write_model
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import Output, PlacedOutput
from distridge.numerics.space import InputSpace


def write_state(state: Any, location: Location, overwrite: bool) -> None:
    values = _Values()
    description = _described(state, values)
    write_model(location, description, np.concatenate([np.empty(0), *values.parts]), overwrite)


def read_state(location: Location) -> Any:
    return _rebuilt(*read_model(location))


class _Values:
    """Arrays end to end. One that several parts hold, as outputs do their runs' inputs, is there once."""

    def __init__(self) -> None:
        self.parts: list[Array] = []
        self._starts: dict[bytes, int] = {}
        self._size = 0

    def place(self, array: Array) -> int:
        flat = np.ravel(array).astype(float, copy=False)
        if (digest := hashlib.sha256(flat.data).digest()) not in self._starts:
            self._starts[digest], self._size = self._size, self._size + flat.size
            self.parts.append(flat)
        return self._starts[digest]


def _described(value: Any, values: _Values) -> Any:
    match value:
        case np.ndarray():
            return {"values_from": values.place(value), "shape": list(value.shape)}
        case list() | tuple():
            return [_described(item, values) for item in value]
        case InputSpace():
            return {"inputs": value.to_list(), "scaling": _described([value.centre, value.spread], values)}
        case Output():
            return {"output_details": value.to_dict()}
        case PlacedOutput():
            return {"output_named": value.name, "output_details": value.description.to_dict()}
        case dict():
            return {key: _described(item, values) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _rebuilt(description: Any, arrays: Mapping[str, Array]) -> Any:
    match description:
        case {"values_from": start, "shape": shape}:
            return arrays[VALUES][start : start + math.prod(shape)].reshape(shape).copy()
        case {"array": name}:
            # Formats 1 and 2 had a Zarr array for each.
            return arrays[name]
        case list():
            return [_rebuilt(item, arrays) for item in description]
        case {"inputs": inputs, "scaling": scaling}:
            return InputSpace.from_list(inputs).standardised(*_rebuilt(scaling, arrays))
        case {"output_named": name, "output_details": details}:
            return PlacedOutput(name, Output.from_dict(details))
        case {"output_details": details}:
            return Output.from_dict(details)
        case {"part": kind, "fields": fields}:
            # Formats 1 and 2 had no version for each kind.
            return {"kind": kind, "version": 0, **_rebuilt(fields, arrays)}
        case dict():
            return {key: _rebuilt(item, arrays) for key, item in description.items()}
    return description
