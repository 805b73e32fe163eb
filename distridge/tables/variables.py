"""The variables of NumPy, MATLAB, HDF5 and NetCDF files. All but MATLAB's stay on disk until their rows are read."""

import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distridge.data.conventions import PACKING, unpacked
from distridge.errors import import_extra
from distridge.numerics.arrays import Array

MATLAB_ARRAYS = ("double", "single", "logical", "char", "cell", "struct", "int", "uint")


@dataclass(frozen=True)
class Axis:
    """A dimension as its file names it. `values` reads its coordinate, if it has one."""

    name: str
    values: Callable[[], Array] | None = None
    unit: str | None = None


@dataclass(frozen=True)
class Variable:
    """`read` takes a slice for each axis. `axes` is empty where the file names none."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Any], Array]
    unit: str | None = None
    axes: tuple[Axis, ...] = ()


def as_strings(cells: Array) -> Array:
    if cells.dtype.kind not in "SO":
        return cells.astype(str)
    decoded = [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells.flat]
    return np.array(decoded, dtype=str).reshape(cells.shape)


def npy_variables(file: Path, name: str = "") -> dict[str, Variable]:
    """The array in a .npy file, or each of its fields. An archive's pickles are never loaded."""

    def variable(field: Any = ...) -> Variable:
        # Mapped anew for each block, so that the pages already read do not stay in memory.
        part = array[field]
        return Variable(part.shape, part.dtype, lambda index: np.load(file, mmap_mode="r")[field][index])

    try:
        array = np.load(file, mmap_mode="r")
    except ValueError as error:
        if name and "Python objects" in str(error):
            return {}
        raise
    return {field: variable(field) for field in array.dtype.names} if array.dtype.names else {name: variable()}


def npz_variables(path: Path, folder: str) -> dict[str, Variable]:
    """The members are unpacked to `folder`, as a zip file cannot be mapped."""
    variables: dict[str, Variable] = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if member.endswith(".npy"):
                variables |= npy_variables(Path(archive.extract(member, folder)), member.removesuffix(".npy"))
    return variables


def matlab_variables(path: Path) -> dict[str, Variable]:
    """A struct's fields are named as in MATLAB, `runs.drag`. Objects, such as tables, are left out."""
    reader = import_extra("pymatreader", "matlab")
    with warnings.catch_warnings():
        # It warns of each object in the workspace, wanted or not.
        warnings.simplefilter("ignore")
        try:
            content = reader.read_mat(path)
            # Only in version 7.3 does an object pass for an array, and only there does every file give its classes.
            is_hdf5 = "__header__" not in content
            classes = {name: kind for name, _, kind in reader.whosmat(path)} if is_hdf5 or "None" not in content else {}
        except Exception as error:
            raise ValueError(str(error)) from error
    kept = {
        name: np.asarray(value, bool) if classes.get(name) == "logical" and isinstance(value, np.ndarray) else value
        for name, value in content.items()
        if not name.startswith(("_", "#")) and classes.get(name, "double").startswith(MATLAB_ARRAYS)
    }
    return {name: Variable(array.shape, array.dtype, array.__getitem__) for name, array in _matlab_arrays(kept)}


def _matlab_arrays(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, value in sorted(struct.items()):
        if isinstance(value, Mapping):
            yield from _matlab_arrays(value, f"{prefix}{name}.")
            continue
        # Cells of different shapes make no array.
        with suppress(ValueError):
            if isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
                value = _stacked(value)
            if (array := np.asarray(value)).dtype.kind in "biufcU":
                yield prefix + name, array


def _stacked(cells: Any) -> list[Any] | None:
    """A cell array, or a field of a struct array, if its entries are alike. An empty one is a run with no result."""
    filled = [entry for entry in cells if np.size(entry)]
    if len({(np.shape(entry), isinstance(entry, str)) for entry in filled}) != 1:
        return None
    empty = "" if isinstance(filled[0], str) else np.full(np.shape(filled[0]), np.nan)
    return [entry if np.size(entry) else empty for entry in cells]


def hdf5_variables(path: Path) -> tuple[dict[str, Variable], Any]:
    """Each dataset, or field of a compound one, under its path, as in `results/drag`; and the open file."""
    h5py = import_extra("h5py", "hdf5")
    variables: dict[str, Variable] = {}

    def visit(name: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or not node.shape:
            return
        for field in node.dtype.names or ():
            kind = node.dtype[field]
            variables[f"{name}/{field}"] = Variable(node.shape + kind.shape, kind.base, _field_reader(node, field))
        if node.dtype.names:
            return
        packing = {key: np.ravel(node.attrs[key])[0] for key in PACKING if key in node.attrs}
        packing = {key: value for key, value in packing.items() if value == value and node.dtype.kind in "iuf"}
        axes = tuple(map(_hdf5_axis, node.dims))
        variables[name] = Variable(
            node.shape,
            node.dtype,
            (lambda index: unpacked(node[index], packing)) if packing else node.__getitem__,
            _unit(node.attrs),
            axes if any(axis.name for axis in axes) else (),
        )

    file = h5py.File(path, "r")
    file.visititems(visit)
    return variables, file


def _field_reader(dataset: Any, field: str) -> Callable[[Any], Array]:
    return lambda index: dataset.fields(field)[index[0]]


def _hdf5_axis(dimension: Any) -> Axis:
    if not len(dimension):
        return Axis(dimension.label)
    scale = dimension[0]
    # NetCDF gives a dimension that has no coordinate a scale of zeros.
    is_empty = b"not a netCDF variable" in bytes(np.bytes_(scale.attrs.get("NAME", b"")))
    name = dimension.label or scale.name.rpartition("/")[2]
    return Axis(name) if is_empty else Axis(name, lambda: scale[...], _unit(scale.attrs))


def netcdf_variables(path: Path) -> tuple[dict[str, Variable], Any]:
    """The variables, unpacked and with NaN for fill values; and the open file."""
    netcdf = import_extra("netCDF4", "netcdf")

    def variable(node: Any) -> Variable:
        node.set_auto_chartostring(False)
        attributes = node.__dict__
        is_chars = node.dtype == np.dtype("S1") and node.ndim > 1
        # xarray stores booleans as bytes, with this note.
        kind = np.dtype(str if is_chars else bool if attributes.get("dtype") == "bool" else node.dtype)

        def read(index: Any) -> Array:
            values = node[index]
            if is_chars:
                return netcdf.chartostring(np.ma.filled(values, b""))
            return np.ma.filled(values.astype(float), np.nan) if kind.kind in "iuf" else np.asarray(values, kind)

        axes = tuple(map(axis, node.get_dims()))[: node.ndim - is_chars]
        return Variable(node.shape[: len(axes)], kind, read, _unit(attributes), axes)

    def axis(dimension: Any) -> Axis:
        if (node := dimension.group().variables.get(dimension.name)) is None:
            return Axis(dimension.name)
        return Axis(dimension.name, lambda: variable(node).read(...), _unit(node.__dict__))

    def walk(group: Any) -> Iterator[tuple[str, Variable]]:
        for name, node in group.variables.items():
            yield f"{group.path}/{name}".lstrip("/"), variable(node)
        for child in group.groups.values():
            yield from walk(child)

    file = netcdf.Dataset(path.resolve())
    return dict(walk(file)), file


def _unit(attributes: Mapping[str, Any]) -> str | None:
    given = next((attributes[key] for key in ("units", "unit", "Units") if key in attributes), "")
    return " ".join(as_strings(np.ravel(given))).strip() or None
