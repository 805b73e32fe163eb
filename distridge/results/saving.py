"""Models to and from plain data. The names of the parts and of their fields are the stored format."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from distridge.data.location import Location
from distridge.data.model_store import read_model, write_model
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.basis import Basis
from distridge.numerics.fading import Fading
from distridge.numerics.process import ProcessProfile
from distridge.numerics.profiles import PolynomialProfile, Region
from distridge.numerics.space import InputSpace
from distridge.numerics.surrogate import Coverage, HeldOut
from distridge.results.model import RidgeModel, RidgeModels
from distridge.results.report import Candidate, FitReport
from distridge.results.subspace import ActiveSubspace

PARTS: dict[str, Any] = {
    "model": RidgeModel,
    "polynomial": PolynomialProfile,
    "process": ProcessProfile,
    "basis": Basis,
    "fading": Fading,
    "region": Region,
    "coverage": Coverage,
    "held_out": HeldOut,
    "subspace": ActiveSubspace,
    "report": FitReport,
    "candidate": Candidate,
}
_PART_NAMES = {part: name for name, part in PARTS.items()}


def save(models: Any, path: Any, overwrite: bool, storage_options: Mapping[str, Any] | None) -> None:
    arrays: dict[str, Array] = {}
    description = _described(tuple(models.values()) if isinstance(models, RidgeModels) else models, "model", arrays)
    write_model(Location.of(path, storage_options), description, arrays, overwrite)


def load(path: Any, *, storage_options: Mapping[str, Any] | None = None) -> Any:
    """The `RidgeModel`, or the mapping of them, that `save` wrote. No code in the store is ever run."""
    location = Location.of(path, storage_options)
    description, arrays = read_model(location)
    try:
        models = _rebuilt(description, arrays)
    except KeyError as error:
        raise DistridgeError(f"{location} lacks its part {error}. Restore the model from a copy.") from error
    return RidgeModels(models) if isinstance(models, tuple) else models


def _described(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if isinstance(value, tuple):
        return [_described(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, InputSpace):
        scaling = _described((value.centre, value.spread), name, arrays)
        return {"inputs": value.to_list(), "scaling": scaling}
    if type(value) in _PART_NAMES:
        parts = {f.name: _described(getattr(value, f.name), f"{name}.{f.name}", arrays) for f in fields(value)}
        return {"part": _PART_NAMES[type(value)], "fields": parts}
    return value.item() if isinstance(value, np.generic) else value


def _rebuilt(description: Any, arrays: Mapping[str, Array]) -> Any:
    match description:
        case {"array": name}:
            return arrays[name]
        case list():
            return tuple(_rebuilt(item, arrays) for item in description)
        case {"inputs": inputs, "scaling": scaling}:
            return InputSpace.from_list(inputs).standardised(*_rebuilt(scaling, arrays))
        case {"part": part, "fields": parts}:
            return PARTS[part](**{name: _rebuilt(value, arrays) for name, value in parts.items()})
    return description
