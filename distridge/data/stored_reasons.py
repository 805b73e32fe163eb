"""The reasons of a Zarr group's or a Dataset's rows, however it was chunked or copied."""

from typing import Any

import zarr

from distridge.data.location import ATTRIBUTE, array_in
from distridge.data.reasons import ARRAYS, CODES, SCORES, Reasons
from distridge.data.stored_array import StoredArray


def reasons_in_group(group: zarr.Group, rows: int, name: object) -> Reasons | None:
    """Those of the first `rows`, or None if no row has one. Open x first, as its rows are the last to be added."""
    if (codes := array_in(group, CODES, name)) is None:
        return None
    stamp: Any = group.attrs.get(ATTRIBUTE)
    arrays = (codes, array_in(group, SCORES, name))
    values = [None if array is None else StoredArray(array, stamp)[:rows] for array in arrays]
    return Reasons.decoded(values[0], values[1], codes.attrs)


def reasons_in_dataset(dataset: Any) -> Reasons | None:
    if CODES not in dataset:
        return None
    codes, scores = map(dataset.get, ARRAYS)
    return Reasons.decoded(codes, scores, codes.attrs)
