"""What the labels of pandas and xarray values say of an output: its axes and its units."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distridge.numerics.labels import axis_labels, is_xarray, row_labels
from distridge.numerics.outputs import SCALAR, Output, Shape, unnamed_axes


def description_along(dims: Sequence[Any], labels: Sequence[Any], units: Mapping[Any, Any], shape: Shape) -> Output:
    """From each axis's name or None, and its labels if it has any. `units` are by axis, and the values' under None."""
    coords = {}
    if any(axis is not None for axis in dims) or any(map(len, labels)):
        axes = zip(dims, unnamed_axes(len(dims)), labels, strict=True)
        coords = {other if axis is None else axis: values if len(values) else None for axis, other, values in axes}
    texts = {axis: unit for axis, unit in units.items() if isinstance(unit, str)}
    along = {str(axis): texts[axis] for axis in coords if axis in texts}
    return Output(texts.get(None), coords, shape=shape, coord_units=along)


def description_of(values: Any, shape: Shape) -> Output:
    """Of one run's values, whose last axes have this shape. A DataArray or a Series says more."""
    if is_xarray(values):
        is_whole = values.shape[values.ndim - len(shape) :] == shape
        dims = values.dims[values.ndim - len(shape) :] if is_whole else ()
        return description_along(dims, [axis_labels(values, axis) for axis in dims], xarray_units(values), shape)
    if shape and np.shape(values) == shape == (len(index := row_labels(values)),):
        return description_along([index.name], [index], {}, shape)
    return Output(shape=shape) if shape else SCALAR


def xarray_units(array: Any) -> dict[Any, Any]:
    """Those of its dimensions by name, and its own under None."""
    axes = {axis: array[axis].attrs.get("units") for axis in array.dims if axis in getattr(array, "coords", ())}
    return axes | {None: array.attrs.get("units")}
