"""What was measured, from the arguments `observed` and `noise`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array, real_array
from distridge.numerics.labels import are_names, axis_labels, column_labels, has, is_xarray, row_labels
from distridge.numerics.outputs import Output, PlacedOutput


@dataclass(frozen=True, eq=False)
class Measurement:
    """Of one output, at its flat points (P,): the weighted mean of the repeats, and the deviation of that mean.

    Both are NaN where nothing was measured. `scatter` is the repeats' χ² about their mean, with this much `freedom`.
    """

    layout: PlacedOutput
    value: Array
    noise: Array
    scatter: float
    freedom: int

    @classmethod
    def of(cls, layout: PlacedOutput, observed: Any, noise: Any) -> Self:
        values, shape = _on_axes("observed", observed, layout), layout.shape
        if shape not in (values.shape, values.shape[1:]) or not values.size:
            raise DistridgeError(
                f"observed for {layout} must be {f'of the shape {shape}' if shape else 'one number'}, or have one more "
                f"axis in front for repeated measurements, got the shape {values.shape}."
                + " Put NaN at the points that were not measured."
                * bool(shape)
            )
        deviations = _noise_of(values, _on_axes("noise", noise, layout), layout)
        values, deviations = values.reshape(-1, layout.size), deviations.reshape(-1, layout.size)
        seen = check_values(values, deviations, f" for {layout.name!r}")
        # Relative to the least, so that no unit is too small to square.
        least = deviations[seen].min()
        weights = np.where(seen, (least / np.where(seen, deviations, least)) ** 2, 0)
        total = np.where(seen.any(axis=0), weights.sum(axis=0), np.nan)
        mean = np.nansum(weights * values, axis=0) / total
        scatter = np.nansum(weights * ((values - mean) / least) ** 2)
        return cls(layout, mean, least / np.sqrt(total), float(scatter), int(seen.sum() - seen.any(axis=0).sum()))


def measurements(outputs: Mapping[str, PlacedOutput], observed: Any, noise: Any) -> list[Measurement]:
    """Of the outputs that `observed` names. Without names it holds them all, side by side."""
    values = named(observed) or _by_columns("observed", observed, outputs)
    if unknown := [name for name in values if name not in outputs]:
        raise DistridgeError(
            f"observed names {unknown[:10]}, but the outputs are {list(outputs)[:20]}. Map those names to the values."
        )
    chosen = {name: outputs[name] for name in outputs if name in values}
    deviations = named(noise)
    if deviations is None:
        in_order = {name: outputs[name] for name in values}
        is_shared = not real_array("noise", noise).ndim
        deviations = dict.fromkeys(values, noise) if is_shared else _by_columns("noise", noise, in_order)
    if (lacking := [name for name in values if name not in deviations]) or not set(deviations) <= set(outputs):
        raise DistridgeError(
            f"noise must name each observed output, {list(values)[:20]}, got {list(deviations)[:20]}. "
            + (f"Add the standard deviation of {lacking[0]!r}." if lacking else "Leave out the other names.")
        )
    return [Measurement.of(layout, values[name], deviations[name]) for name, layout in chosen.items()]


def named(given: Any) -> dict[str, Any] | None:
    """The entries of a mapping, or of a table or a Series that is labelled by name."""
    labels = list(given) if isinstance(given, Mapping) else column_labels(given) or list(row_labels(given))
    return {str(label): given[label] for label in labels} if isinstance(given, Mapping) or are_names(labels) else None


def check_values(values: Array, noise: Array, where: str = "") -> Array:
    """Marks what was measured. `noise` has the shape of the `values`."""
    seen = ~np.isnan(values)
    if np.isinf(values).any() or not seen.any():
        raise DistridgeError(
            f"observed{where} must have a finite value, with NaN for those that were not measured, got "
            f"{'an infinite one' if seen.any() else 'none'}."
        )
    if (refused := seen & ~(np.isfinite(noise) & (noise > 0))).any():
        raise DistridgeError(
            f"noise{where} is a standard deviation, and must be finite and above 0, got {noise[refused][0]:g}. "
            "For an exact measurement give a small one: the model's own error is added to it."
        )
    return seen


def _by_columns(argument: str, given: Any, outputs: Mapping[str, PlacedOutput]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        raise DistridgeError(f"{argument} is empty. Map some of the outputs {list(outputs)[:20]} to their values.")
    if len(outputs) == 1:
        return dict.fromkeys(outputs, given)
    values, sizes = real_array(argument, given), [layout.size for layout in outputs.values()]
    if values.ndim not in (1, 2) or values.shape[-1] != sum(sizes):
        raise DistridgeError(
            f"{argument} must map the names of outputs to values, like {{{next(iter(outputs))!r}: ...}}, or have the "
            f"{sum(sizes)} columns of {list(outputs)[:20]} side by side, got the shape {values.shape}."
        )
    parts = zip(outputs.items(), np.split(values, np.cumsum(sizes)[:-1], axis=-1), strict=True)
    return {name: part.reshape((*part.shape[:-1], *layout.shape)) for (name, layout), part in parts}


def _on_axes(argument: str, given: Any, layout: PlacedOutput) -> Array:
    """As an array. Labelled values must lie on the output's own coordinates."""
    coords, labels = layout.description.coords, {}
    if is_xarray(given) and coords and set(coords) <= set(given.dims):
        given = given.transpose(..., *coords)
        labels = {axis: axis_labels(given, axis) for axis in coords}
    elif len(coords) == 1 and np.ndim(given) == 1 and not has(row_labels(given), "step"):
        labels = dict.fromkeys(coords, row_labels(given))
    for axis, values in labels.items():
        own = coords[axis]
        if len(values) and own is not None and not Output(None, {axis: own}).agrees_with(Output(None, {axis: values})):
            raise DistridgeError(
                f"{argument} for {layout.name!r} lies at other values of {axis!r} than the output. Reindex it to the "
                "output's coordinates, with NaN at the points that were not measured."
            )
    return real_array(argument, given).astype(float)


def _noise_of(values: Array, noise: Array, layout: PlacedOutput) -> Array:
    try:
        return np.broadcast_to(noise, values.shape)
    except ValueError:
        raise DistridgeError(
            f"noise for {layout.name!r} must be one number, or broadcast to the shape {values.shape} of observed, "
            f"got the shape {noise.shape}."
        ) from None
