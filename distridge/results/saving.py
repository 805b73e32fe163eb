"""States to and from a model's store, which holds JSON that refers to arrays by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distridge.data.location import Location
from distridge.data.model_store import read_model, write_model
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import Output, PlacedOutput
from distridge.numerics.space import InputSpace


def write_state(state: Any, location: Location, overwrite: bool) -> None:
    arrays: dict[int, tuple[str, Array]] = {}
    description = _described(state, "model", arrays)
    write_model(location, description, dict(arrays.values()), overwrite)


def read_state(location: Location) -> Any:
    return _rebuilt(*read_model(location))


def _described(value: Any, name: str, arrays: dict[int, tuple[str, Array]]) -> Any:
    match value:
        case np.ndarray():
            # An array that several parts share is written once.
            return {"array": arrays.setdefault(id(value), (name, value))[0]}
        case list() | tuple():
            return [_described(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
        case InputSpace():
            return {"inputs": value.to_list(), "scaling": _described([value.centre, value.spread], name, arrays)}
        case Output():
            return {"output_details": value.to_dict()}
        case PlacedOutput():
            return {"output_named": value.name, "output_details": value.description.to_dict()}
        case dict():
            return {key: _described(item, f"{name}.{key}", arrays) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _rebuilt(description: Any, arrays: Mapping[str, Array]) -> Any:
    match description:
        case {"array": name}:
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
