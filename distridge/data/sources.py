"""Stores, groups and datasets as `Samples`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from distridge.data import reasons, run_store
from distridge.data.alignment import Labelled, oriented, unit_of
from distridge.data.conventions import dimension_names, is_from_xarray
from distridge.data.ledger import Ledger
from distridge.data.location import Location, array_in, describe, read_stamp
from distridge.data.naming import named_samples
from distridge.data.objects import Objects
from distridge.data.samples import Samples
from distridge.data.snapshot import Snapshot, snapshots
from distridge.data.stored_array import StoredArray
from distridge.data.stored_reasons import reasons_in_dataset, reasons_in_group
from distridge.errors import DistridgeError
from distridge.numerics.space import InputSpace

ROLES = ("x", "f", "grad", "weight")


def open_zarr(
    path: Any,
    *,
    x: str = "x",
    f: str | Iterable[str] | None = "f",
    grad: str | Mapping[str, str] | None = "grad",
    weight: str | None = "weight",
    inputs: Any = None,
    outputs: Any = None,
    grad_units: str | None = None,
    accept_missing: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Samples:
    """A Zarr group as `Samples`, lazily and read-only. Rows with no result read as NaN in `f`.

    A campaign that is still running shows the results that it had saved when it was opened. Dimension names
    and coordinates are used as xarray would.

    Args:
        path: a path, a URL or an open Zarr group.
        x, f, grad, weight: the names of the arrays. None ignores one. `f` may list several, each an output of
            any shape, and `grad` then maps some of those names to the arrays of their gradients.
        inputs, outputs, grad_units: as for `Samples`, in place of what the store records. Names that the store
            has choose its columns, and others rename them.
        accept_missing: read absent chunks as their fill value.
        storage_options: for fsspec. They are sent to the workers, and never saved or printed.

    Example:
        >>> dr.Samples(np.zeros((50, 3)), np.zeros(50), outputs="drag").to_zarr("runs.zarr")
        >>> runs = dr.open_zarr("runs.zarr")
        >>> runs.x.shape, runs.outputs
        ((50, 3), ('drag',))
    """
    location = None if isinstance(path, zarr.Group) else Location.of(path, storage_options)
    group = location.open_group() if location else path
    label = location or "The group"
    stamp = read_stamp(group.attrs, run_store.KIND, label)

    def stored(role: str, name: Any) -> Any:
        if not isinstance(name, str | None):
            pairs = name.items() if isinstance(name, Mapping) else ((each, each) for each in name)
            return {output: stored(role, each) for output, each in pairs}
        if name is not None and (array := array_in(group, name, label)) is not None:
            # What lies in a subgroup is not ours.
            return StoredArray(array, None if "/" in name else stamp, accept_missing=accept_missing)
        optional = ("grad", "weight", *["f"] * bool(stamp and stamp.get("gradients_only")))
        if (name is None and role != "x") or (name == role and role in optional):
            return None
        raise DistridgeError(
            f"{label} has no array {name!r}.{_listing(group)} Name the right one with open_zarr(path, {role}=...)."
        )

    def coordinates(dimension: str, size: int) -> Sequence[Any]:
        array = array_in(group, dimension, label) if dimension not in names.values() else None
        if array is None or array.ndim > 1 or array.size != size:
            return ()
        try:
            return np.ravel(array[...]).tolist()
        except Exception as error:
            raise DistridgeError(
                f"The coordinate {dimension} in {label} cannot be read ({describe(error)}). Restore it from a copy."
            ) from error

    def labelled(array: Any) -> Any:
        if isinstance(array, Mapping):
            return {name: labelled(each) for name, each in array.items()}
        if isinstance(array, Snapshot):
            # It stands on x, whose dimensions are not its own.
            return Labelled.of("A snapshot", array)
        dims = dimension_names(array.array)
        axes = {axis: array_in(group, axis, label) for axis in dims if axis and not stamp}
        units = {axis: found.attrs.get("units") for axis, found in axes.items() if found is not None}
        return Labelled(array, dims, [()] * array.ndim, array.array.basename, unit_of(array.array) | units)

    names = {"x": x, "f": f, "grad": grad, "weight": weight}
    arrays: dict[str, Any] = {role: stored(role, name) for role, name in names.items()}
    recorded = _recorded(stamp)
    if stamp and x == "x" and f in ("f", None) and _is_under_way(group, stamp, arrays):
        ledger = Ledger.read(Objects.of(group, label))
        # Opened again, as the campaign may have moved on before the ledger was read.
        stamp = ledger.stamp
        arrays = {role: stored(role, name) for role, name in names.items()}
        views = snapshots(ledger, arrays)
        arrays |= {role: views.get(role) for role in ("f", "grad", "weight") if names[role] == role}
        recorded = _recorded(stamp) | {"outputs": ledger.described_layout()}
    present = {role: labelled(array) for role, array in arrays.items() if array is not None}
    samples = named_samples(present, coordinates, recorded, inputs, outputs, grad_units)
    samples.reasons = reasons_in_group(group, len(samples), label)
    return samples


def as_samples(source: Any) -> Samples:
    """`Samples` from anything that the public calls take as a source."""
    if isinstance(source, Samples):
        return source
    if isinstance(source, str | os.PathLike | zarr.Group | Location):
        return open_zarr(source)
    if hasattr(source, "data_vars"):
        return _from_dataset(source)
    raise DistridgeError(
        f"source must be a path, a URL, a Samples, a Zarr group or an xarray Dataset, got a "
        f"{type(source).__name__}. Wrap arrays as Samples(x, f)."
    )


def _listing(group: zarr.Group) -> str:
    try:
        return f" It has {sorted(group.array_keys())}."
    except Exception:
        return ""


def _is_under_way(group: zarr.Group, stamp: Mapping[str, Any], arrays: Mapping[str, Any]) -> bool:
    """Whether the store holds a campaign that may have results in its journal, or is being extended."""
    lengths = {len(array) for array in arrays.values() if isinstance(array, StoredArray)}
    if "campaign" not in stamp or lengths == {stamp["campaign"].get("complete")}:
        return False
    # A copy that xarray made has the stamp, and no journal.
    return not is_from_xarray(arrays["x"].array) or "campaign" in group


def _recorded(stamp: Mapping[str, Any] | None) -> dict[str, Any]:
    if stamp is None:
        return {}
    try:
        inputs = InputSpace.from_list(stamp["inputs"])
        outputs = run_store.layout_in(stamp).described_where_fitting(run_store.descriptions_in(stamp))
        return {"inputs": inputs, "outputs": outputs, "grad_units": stamp["grad_units"]}
    except (KeyError, TypeError) as error:
        raise DistridgeError(f"The store's description is damaged ({describe(error)}). Restore it.") from error


def _from_dataset(dataset: Any) -> Samples:
    """Without a variable f, the others that have a value for each run are the outputs."""
    arrays: dict[str, Any] = {role: _variable(dataset, role) for role in ROLES if role in dataset}
    if "x" in arrays and "f" not in arrays:
        runs = set(oriented({"x": arrays["x"]})["x"].dims[:1])
        taken = (*ROLES, *reasons.ARRAYS)
        others = [name for name, each in dataset.data_vars.items() if name not in taken and runs & set(each.dims)]
        arrays |= {"f": {name: _variable(dataset, name) for name in others}} if others else {}
    if "x" not in arrays or not {"f", "grad"} & set(arrays):
        raise DistridgeError(
            f"The Dataset needs the inputs as a variable 'x', and the outputs as 'f' or as a variable each, and has "
            f"{list(dataset.data_vars)}. Rename them, or pass its parts to Samples."
        )

    def coordinates(dimension: Any, size: int) -> Sequence[Any]:
        known = dimension in dataset.coords and dataset[dimension].size == size
        values = np.ravel(dataset[dimension] if known else ())
        return list(values) if values.dtype.kind in "mM" else values.tolist()

    samples = named_samples(arrays, coordinates, _recorded(read_stamp(dataset.attrs, run_store.KIND, "The Dataset")))
    samples.reasons = reasons_in_dataset(dataset)
    return samples


def _variable(dataset: Any, name: str) -> Labelled:
    """Without labels, which `named_samples` looks up."""
    variable = dataset[name]
    return replace(Labelled.of(name, variable), dims=variable.dims, labels=[()] * variable.ndim)
