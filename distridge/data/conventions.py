"""What xarray records in a Zarr store: dimension names, coordinates and packed values. xarray unpacks those."""

import base64
from typing import Any

import numpy as np
import zarr

from distridge.errors import import_extra
from distridge.numerics.arrays import Array

# Zarr 2 has no field for the names of the dimensions.
DIMENSIONS = "_ARRAY_DIMENSIONS"
PACKING = ("scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value")


def dimension_names(array: zarr.Array) -> tuple[str | None, ...]:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get(DIMENSIONS, ())
    return tuple(names) if len(names) == array.ndim else (None,) * array.ndim


def is_from_xarray(array: zarr.Array) -> bool:
    """For an array of floats. xarray copies a group's attributes, so our stamp does not prove who wrote an array."""
    return "_FillValue" in array.attrs or DIMENSIONS in array.attrs


def packing_of(array: zarr.Array) -> dict[str, Any]:
    """The attributes that make the values differ from what is stored."""
    packing: dict[str, Any] = {name: array.attrs[name] for name in PACKING if name in array.attrs}
    if array.metadata.zarr_format == 2 and DIMENSIONS in array.attrs and array.fill_value is not None:
        packing["_FillValue"] = array.fill_value
    elif isinstance(fill := packing.get("_FillValue"), str):
        packing["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")[0]
    # NaN is read as NaN without xarray, which marks every array of floats so.
    return {name: value for name, value in packing.items() if value is not None and value == value}


def unpacked(stored: Array, packing: dict[str, Any]) -> Array:
    if packing:
        xarray = import_extra("xarray", "xarray")
        dataset = xarray.Dataset({"values": ([f"axis{axis}" for axis in range(stored.ndim)], stored, packing)})
        stored = xarray.decode_cf(dataset)["values"].values
    return stored.astype(float, copy=False)
