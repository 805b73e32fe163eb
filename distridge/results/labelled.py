"""Results as xarray Datasets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distridge.errors import DistridgeError, import_extra
from distridge.subspace.spectrum import Spectrum

SUBSPACE_AXES = {
    "eigenvalues": ("direction",),
    "eigenvectors": ("input", "direction"),
    "eigenvalue_intervals": ("direction", "bound"),
    "reliable": ("direction",),
    "eigenvector_intervals": ("input", "direction", "bound"),
    "subspace_error": ("direction",),
    "subspace_error_intervals": ("direction", "bound"),
}


def to_dataset(result: Any) -> Any:
    """Of a subspace, a model or a mapping of models. Directions count from 1, and those an array lacks are NaN.

    A mapping leaves out curves, fields and constants, which have no directions of their own.
    """
    xarray = import_extra("xarray", "xarray")
    if isinstance(result, Mapping):
        scalars = {output: model for output, model in result.items() if not hasattr(model, "shape")}
        if not scalars:
            raise DistridgeError("None of these outputs is one varying number. Call to_xarray() on each one's model.")
        parts = [to_dataset(model).expand_dims(output=[output]).drop_attrs() for output, model in scalars.items()]
        return xarray.concat(parts, "output", join="outer")

    def labelled(values: Any, axes: tuple[str, ...]) -> Any:
        sizes = dict(zip(axes, values.shape, strict=True))
        labels = {
            "input": list(result.inputs.names),
            "direction": np.arange(sizes["direction"]) + 1,
            "bound": ["low", "high"],
        }
        return xarray.DataArray(values.copy(), {axis: labels[axis] for axis in axes}, axes)

    subspace = result if isinstance(result, Spectrum) else result.subspace
    found = {name: getattr(subspace, name, None) for name in SUBSPACE_AXES}
    arrays = {name: labelled(values, SUBSPACE_AXES[name]) for name, values in found.items() if values is not None}
    if isinstance(result, Spectrum):
        numbers = {"dimension": result.dim, "trace": result.trace, "rows_used": result.rows_used}
    else:
        arrays["directions"] = labelled(result.directions, ("input", "direction"))
        report = ("rmse", "validation_rmse", "output_std", "rows_used")
        numbers = {"dimension": result.dim, "degree": result.degree} | {
            name: getattr(result.report, name) for name in report
        }
    optional = {"notes": " ".join(getattr(result, "cautions", ())), "unit": getattr(result, "unit", None)}
    aligned = dict(zip(arrays, xarray.align(*arrays.values(), join="outer"), strict=True))
    figures = {name: np.nan if value is None else value for name, value in numbers.items()}
    return xarray.Dataset(
        aligned | figures, attrs={"output": result.output} | {key: text for key, text in optional.items() if text}
    )
