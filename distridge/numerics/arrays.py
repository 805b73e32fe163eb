"""The array type, conversion of users' values to it, and fast operations down its columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distridge.errors import DistridgeError

Array = NDArray[Any]

# NumPy runs at full speed on rows of this length. Shorter ones are copied into its buffer, which is set to this too.
WIDE_ROW = 512
# A matrix product first copies its operands. With this many columns for each vector, one product a vector is faster.
THIN = 12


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


def by_column(operation: np.ufunc, x: Array, values: Array, out: Array | None = None) -> Array:
    """operation(x, values), for x (N, m) and a value for each column, with short rows joined."""
    out = np.empty(x.shape) if out is None else out
    fold = -(-WIDE_ROW // x.shape[1])
    bulk = len(x) // fold * fold if fold > 1 and x.flags.c_contiguous else 0
    if bulk:
        shape = -1, fold * x.shape[1]
        operation(x[:bulk].reshape(shape), values[None].repeat(fold, 0).ravel(), out=out[:bulk].reshape(shape))
    operation(x[bulk:], values, out=out[bulk:])
    return out


def dot(left: Array, right: Array) -> Array:
    """left @ right, for a sum over rows. `@` keeps the GIL when its result is small, and `np.dot` copies slices."""
    return np.dot(left, right) if left.flags.forc and right.flags.forc else left @ right


def thin_product(vectors: Array, matrix: Array) -> Array:
    """vectors @ matrix, for a few vectors and a tile of x or its transpose."""
    if len(vectors) <= 4 and matrix.flags.forc:
        run = matrix.shape[matrix.flags.c_contiguous]
        if THIN * len(vectors) <= min(matrix.shape) or (run >= WIDE_ROW and len(vectors) <= 2):
            product = np.empty((len(vectors), matrix.shape[1]), np.result_type(vectors, matrix))
            for vector, row in zip(np.ascontiguousarray(vectors), product, strict=True):
                np.dot(vector, matrix, out=row)
            return product
    return dot(vectors, matrix)


def coordinates(vectors: Array, x: Array, scaling: tuple[Array, Array] | None) -> Array:
    """(k, N): those of x along `vectors` (m, k), in its precision. With a `scaling`, those of (x − mean)·gain."""
    if scaling is None:
        return thin_product(vectors.T.astype(x.dtype, copy=False), x.T)
    mean, gain = scaling
    scaled = (vectors.T * gain).astype(x.dtype, copy=False)
    product = thin_product(scaled, x.T)
    product -= (scaled @ mean)[:, None]
    return product


def down_columns(extreme: np.ufunc, x: Array) -> Array:
    """extreme.reduce(x) for np.fmin or np.fmax, on joined rows."""
    rows, columns = x.shape
    if columns == 1:
        return extreme.reduce(x)
    fold = max(1, min(rows // 8, 4 * WIDE_ROW // columns))
    folded = extreme.reduce(x[: rows // fold * fold].reshape(-1, fold * columns)).reshape(fold, columns)
    return extreme.reduce(extreme(folded, x[-fold:]))
