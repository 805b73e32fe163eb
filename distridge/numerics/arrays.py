"""The array type, and conversion of users' values to it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distridge.errors import DistridgeError

Array = NDArray[Any]


def real_array(name: str, values: Any) -> Array:
    """`values` as a NumPy array of real numbers, with masked entries as NaN."""
    try:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise DistridgeError(f"{name} must be a rectangular array of real numbers: {error}") from error
    check_real(name, array.dtype)
    return array


def check_real(name: str, dtype: Any) -> None:
    if np.dtype(dtype).kind not in "fiub":
        raise DistridgeError(f"{name} must hold real numbers, but its dtype is {dtype}. Convert it to float.")
