"""Putting the axes, rows and columns of x, f, grad and weight in one order, by whatever labels they have."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import zarr

from distridge.data.conventions import dimension_names
from distridge.data.stored_array import StoredArray, transposed
from distridge.data.views import COPIED_BYTES, ChosenColumns
from distridge.errors import DistridgeError
from distridge.numerics.arrays import check_real, real_array
from distridge.numerics.labelled_outputs import description_along, xarray_units
from distridge.numerics.labels import (
    are_names,
    axis_labels,
    column_labels,
    is_xarray,
    matching,
    row_labels,
    row_order,
    stacked,
    unmatched,
)
from distridge.numerics.outputs import Output

# The positions to take along an axis. None takes all, in order.
Order = Sequence[int] | None


@dataclass(frozen=True)
class Labelled:
    """An array or a table, with a name or None for each of its axes, and the labels, if any, along each.

    `units` has the array's own under None, and those of its dimensions by name.
    """

    values: Any
    dims: Sequence[Any]
    labels: Sequence[Any]
    name: str | None = None
    units: Mapping[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, values: Any) -> Self:
        if isinstance(values, cls):
            return values
        if isinstance(values, zarr.Array):
            return cls(StoredArray(values), dimension_names(values), [()] * values.ndim, None, unit_of(values))
        if columns := column_labels(values):
            # Not yet as numbers, since columns that are not chosen may hold text.
            return cls(values, (None, None), (row_labels(values), columns))
        if is_xarray(values):
            # xarray numbers the dimensions that nobody named.
            dims = [None if re.fullmatch(r"dim_\d+", str(dimension)) else dimension for dimension in values.dims]
            labels = [axis_labels(values, dimension) for dimension in values.dims]
            title = getattr(values, "name", None)
            return cls(_data_of(name, values), dims, labels, title and str(title), xarray_units(values))
        array = _as_array(name, values)
        return cls(array, [None] * array.ndim, [row_labels(values), *[()] * array.ndim][: array.ndim])

    @property
    def is_table(self) -> bool:
        return bool(column_labels(self.values))

    @property
    def shape(self) -> tuple[int, ...]:
        """Not every kind of table has one."""
        if self.is_table:
            return len(self.values[self.labels[1][0]]), len(self.labels[1])
        return tuple(self.values.shape)

    def labelled(self, axis: int, labels: Sequence[Any]) -> Self:
        return replace(self, labels=[*self.labels[:axis], labels, *self.labels[axis + 1 :]])

    def transposed(self, axes: Sequence[int]) -> Self:
        if list(axes) == sorted(axes):
            return self
        values = self.values
        if isinstance(values, StoredArray):
            values = transposed(values, axes)
        else:
            values = values.transpose(*(values.dims[a] if is_xarray(values) else a for a in axes))
        return replace(self, values=values, dims=[self.dims[a] for a in axes], labels=[self.labels[a] for a in axes])

    def description(self) -> Output:
        """Of one output, whose runs lie along the first axis."""
        return description_along(self.dims[1:], self.labels[1:], self.units, self.values.shape[1:])

    def with_axes(self, *wanted: Sequence[Any]) -> Self:
        """Each place gets the axis that has one of the names wanted there. The other axes keep their order."""
        if len(wanted) != len(self.dims):
            return self
        free = dict(enumerate(self.dims))
        axes: list[int | None] = []
        for names in wanted:
            known = (name for name in names if name is not None and list(self.dims).count(name) == 1)
            axes.append(next((axis for name in known for axis in free if free[axis] == name), None))
            free = {axis: name for axis, name in free.items() if axis != axes[-1]}
        others = iter(free)
        return self.transposed([next(others) if axis is None else axis for axis in axes])

    def taken(self, name: str, orders: dict[int, Order]) -> Any:
        """The values as an array, which stays lazy if it was."""
        values, orders = self.values, dict(orders)
        if self.is_table:
            columns = orders.pop(1, None)
            is_whole = columns is None or _is_in_order(columns, len(self.labels[1]))
            values = (
                real_array(name, values) if is_whole else stacked(values, [self.labels[1][c] for c in columns or ()])
            )
        for axis, order in orders.items():
            if order is None or _is_in_order(order, values.shape[axis]):
                continue
            if isinstance(values, StoredArray):
                values = ChosenColumns(values, axis, order)
            else:
                values = values[(slice(None),) * axis + (order,)]
        return values


@dataclass(frozen=True)
class InputNames:
    """Those that the user gave, if any, and those of them that have derivatives, if some have none."""

    every: Sequence[str] | None
    continuous: Sequence[str] = ()


NO_ARRAY = Labelled(None, (), ())


def unit_of(array: Any) -> dict[Any, Any]:
    """That of a Zarr array, as `Labelled.units` has it."""
    return {None: array.attrs.get("units")}


def oriented(arrays: dict[str, Labelled]) -> dict[str, Labelled]:
    """With their axes in the order run, output, input. The runs are the dimension that x and f share."""
    f = arrays.get("f", NO_ARRAY)
    shared = [dimension for dimension in arrays["x"].dims if dimension is not None and dimension in f.dims]
    run = [*shared, "run"] if len(shared) == 1 else ["run"]
    x, f = arrays["x"].with_axes(run, ["input"]), f.with_axes(run, ["output"])
    turned = {"x": x, "f": f} if "f" in arrays else {"x": x}
    if grad := arrays.get("grad"):
        by_output = [[*f.dims[1:], "output"]] * (len(grad.dims) == 3)
        turned["grad"] = grad.with_axes([*x.dims[:1], *f.dims[:1], "run"], *by_output, [*x.dims[1:], "input"])
    return arrays | turned


def aligned(
    arrays: dict[str, Labelled], inputs: InputNames, outputs: Sequence[str] | None
) -> tuple[dict[str, Any], Sequence[Any], Sequence[Any]]:
    """The arrays with their columns in the order of these names, and the labels that the columns of x and f had."""
    arrays = oriented(arrays)
    x, f = (_columns(arrays.get(role, NO_ARRAY)) for role in ("x", "f"))
    orders: dict[str, dict[int, Order]] = {role: {} for role in ("f", *arrays)}
    orders["x"][1] = _chosen("x", x, "inputs", inputs.every, may_rename=False)
    by_output = orders["f"][1] = _chosen("f", f, "outputs", outputs, may_rename=True)
    if (grad := arrays.get("grad")) and len(grad.dims) in (2, 3):
        if len(grad.dims) == 3:
            grad = arrays["grad"] = _outputs_first(
                grad, {*map(str, x), *(inputs.every or ())}, {*map(str, f), *(outputs or ())}
            )
            orders["grad"][1] = _following(grad, 1, f, by_output, "outputs", outputs)
            if "f" not in arrays:
                f = grad.labels[1]
        orders["grad"][len(grad.dims) - 1] = gradient_in_order(arrays["x"], grad, inputs)
    indexed = [role for role, array in arrays.items() if array.dims and len(array.labels[0])]
    for role in indexed[1:]:
        order = row_order(role, arrays[role].labels[0], indexed[0], arrays[indexed[0]].labels[0])
        orders[role][0] = None if order is None else order.tolist()
    return {role: array.taken(role, orders[role]) for role, array in arrays.items()}, list(x), list(f)


def gradient_in_order(x: Labelled, grad: Labelled, inputs: InputNames) -> Order:
    """The order in which to take grad's last axis, to follow the inputs, or the continuous ones if it has no others."""
    lead, names, last = _columns(x), inputs.every, len(grad.dims) - 1
    chosen = _chosen("x", lead, "inputs", names, may_rename=False)
    if names and (len(grad.labels[last]) or grad.values.shape[last]) == len(inputs.continuous) > 0:
        continuous = set(inputs.continuous)
        places = [place for name, place in zip(names, chosen or range(len(names)), strict=True) if name in continuous]
        lead = [lead[place] for place in sorted(places)] if len(lead) else ()
        names, chosen = inputs.continuous, np.argsort(np.argsort(places)).tolist()
    return _following(grad, last, lead, chosen, "inputs", names, x.is_table)


def _columns(array: Labelled) -> Sequence[Any]:
    return array.labels[1] if len(array.dims) == 2 else ()


def _chosen(role: str, labels: Sequence[Any], argument: str, names: Sequence[Any] | None, may_rename: bool) -> Order:
    """With `may_rename`, labels that have nothing to do with the names are taken in order."""
    if names is None or not len(names):
        return None
    order = matching(labels, names)
    if order is None and are_names(labels) and not (may_rename and set(names).isdisjoint(labels)):
        raise DistridgeError(
            f"{argument} names {unmatched(labels, names)[:10]}, but {role} does not have exactly one column for each: "
            f"it has {list(labels[:20])}. Use the same names in both, or pass {role} as a plain array to take its "
            "columns in order."
        )
    return order


def _following(
    grad: Labelled,
    axis: int,
    lead: Sequence[Any],
    chosen: Order,
    argument: str,
    names: Sequence[str] | None,
    lead_is_table: bool = False,
) -> Order:
    """The order of an axis of grad, where the columns `lead` of x or f are taken in the order `chosen`."""
    labels = grad.labels[axis]
    order: Order
    if (order := matching(labels, lead)) is not None:
        return order if chosen is None else [order[place] for place in chosen]
    if (order := _chosen("grad", labels, argument, names or lead, may_rename=True)) is not None:
        return order
    if chosen is None or (len(labels) or grad.values.shape[axis]) != len(lead):
        return None
    if lead_is_table and len(chosen) == len(lead) and not _is_in_order(chosen, len(lead)):
        raise DistridgeError(
            f"x has the columns {list(lead[:20])} and inputs lists them in another order, so the order of grad's "
            "columns is not clear. Pass grad as a DataFrame with the same names, or list inputs in the order of x."
        )
    return chosen


def _outputs_first(grad: Labelled, inputs: set[str], outputs: set[str]) -> Labelled:
    """Labels tell grad's last two axes apart where their names did not."""
    middle, last = (set(labels) for labels in grad.labels[1:])
    as_they_are, swapped = middle & outputs or last & inputs, middle & inputs or last & outputs
    return grad.transposed([0, 2, 1]) if swapped and not as_they_are else grad


def _is_in_order(order: Sequence[int], count: int) -> bool:
    return list(order) == list(range(count))


def _data_of(name: str, array: Any) -> Any:
    """Of an xarray object. A large one may stand on a file, so it stays a Variable, which reads what is sliced."""
    if array.chunks or array.nbytes <= COPIED_BYTES:
        return _as_array(name, array.data if array.chunks else array.values)
    check_real(name, array.dtype)
    return getattr(array, "variable", array)


def _as_array(name: str, values: Any) -> Any:
    lazy = hasattr(values, "chunks") and hasattr(values, "dtype")
    if not lazy:
        return real_array(name, values)
    check_real(name, values.dtype)
    if np.isnan(values.shape).any():
        raise DistridgeError(f"{name} has an unknown shape {values.shape}. Call its compute_chunk_sizes().")
    return values
