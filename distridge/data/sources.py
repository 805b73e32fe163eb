"""Stores, groups and datasets as `Samples`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import zarr

from distridge.data import run_store
from distridge.data.ledger import Ledger
from distridge.data.location import Location, describe, read_stamp
from distridge.data.objects import Objects
from distridge.data.samples import Samples
from distridge.data.snapshot import snapshots
from distridge.data.stored_array import StoredArray
from distridge.errors import DistridgeError
from distridge.numerics.space import InputSpace


def open_zarr(
    path: Any,
    *,
    x: str = "x",
    f: str = "f",
    grad: str | None = "grad",
    weight: str | None = "weight",
    inputs: Any = None,
    outputs: str | Iterable[str] | None = None,
    grad_units: str | None = None,
    accept_missing: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Samples:
    """A Zarr group as `Samples`, lazily and read-only. Rows with no result read as NaN in `f`.

    A campaign that is still running shows the results that it had saved when it was opened.

    Args:
        path: a path, a URL or an open Zarr group.
        x, f, grad, weight: the names of the arrays. `grad=None` and `weight=None` ignore those arrays.
        inputs, outputs, grad_units: as for `Samples`, in place of what the store records.
        accept_missing: read absent chunks as their fill value.
        storage_options: for fsspec. They are sent to the workers, and never saved or printed.
    """
    location = None if isinstance(path, zarr.Group) else Location.of(path, storage_options)
    group = location.open_group() if location else path
    label = location or "The group"
    stamp = read_stamp(group.attrs, run_store.KIND, label)

    def stored(role: str, name: str | None) -> StoredArray | None:
        try:
            array = None if name is None else group.get(name)
        except Exception as error:
            raise DistridgeError(f"The metadata of {name} in {label} is damaged: {describe(error)}") from error
        if isinstance(array, zarr.Array):
            return StoredArray(array, stamp, accept_missing=accept_missing)
        if role in ("grad", "weight") and name in (None, role):
            return None
        raise DistridgeError(
            f"{label} has no array {name!r}. It has {sorted(group.array_keys())}: "
            f"name the right one with open_zarr(path, {role}=...)."
        )

    names = {"x": x, "f": f, "grad": grad, "weight": weight}
    arrays: dict[str, Any] = {role: stored(role, name) for role, name in names.items()}
    recorded = _recorded(stamp)
    if stamp and (x, f) == ("x", "f") and _is_under_way(stamp, arrays):
        ledger = Ledger.read(Objects.of(group, label))
        # Opened again, as the campaign may have moved on before the ledger was read.
        arrays = {role: stored(role, name) for role, name in names.items()}
        views = snapshots(ledger, arrays)
        arrays |= {role: views.get(role) for role in ("f", "grad", "weight") if names[role] == role}
        recorded["outputs"] = ledger.outputs
    given = {"inputs": inputs, "outputs": outputs, "grad_units": grad_units}
    return Samples(**arrays, **recorded | {key: v for key, v in given.items() if v is not None})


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


def _is_under_way(stamp: Mapping[str, Any], arrays: Mapping[str, Any]) -> bool:
    """Whether the store holds a campaign that may have results in its journal, or is being extended."""
    lengths = {len(array) for array in arrays.values() if array is not None}
    return "campaign" in stamp and lengths != {stamp["campaign"].get("complete")}


def _recorded(stamp: Mapping[str, Any] | None) -> dict[str, Any]:
    if stamp is None:
        return {}
    try:
        inputs = InputSpace.from_list(stamp["inputs"])
        return {"inputs": inputs, "outputs": stamp["outputs"], "grad_units": stamp["grad_units"]}
    except (KeyError, TypeError) as error:
        raise DistridgeError(f"The store's description is damaged ({describe(error)}). Restore it.") from error


def _from_dataset(dataset: Any) -> Samples:
    if "x" not in dataset or "f" not in dataset:
        raise DistridgeError(
            f"The Dataset needs variables 'x' and 'f', and has {list(dataset.data_vars)}. Rename them."
        )
    shared = [dimension for dimension in dataset["x"].dims if dimension in dataset["f"].dims]
    if len(shared) != 1 or dataset["x"].ndim != 2:
        raise DistridgeError(
            f"x needs two dimensions and f must share one, the runs. They have {dataset['x'].dims} and "
            f"{dataset['f'].dims}."
        )
    (column,) = set(dataset["x"].dims) - set(shared)
    names = [name for name in ("x", "f", "grad", "weight") if name in dataset]
    ordered = dataset[names].transpose(shared[0], ..., column)
    description = _recorded(read_stamp(dataset.attrs, run_store.KIND, "The Dataset"))
    for key, dimensions in (("inputs", ordered["x"].dims[1:]), ("outputs", ordered["f"].dims[1:])):
        if dimensions and dimensions[0] in dataset.coords:
            description.setdefault(key, [str(label) for label in dataset[dimensions[0]].values])
    return Samples(**{name: ordered[name] for name in names}, **description)
