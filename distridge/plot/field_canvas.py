"""Values on an output's coordinates: lines along one axis, or an image over two."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from distridge.analysis import surrogate
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import PlacedOutput
from distridge.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TICKS = 12
# More points than this are drawn as pixels, which keeps a page small.
MAX_VECTOR_POINTS = 2000


@dataclass(frozen=True, eq=False)
class Cut:
    """The one or two axes that are drawn, and the position on each of the others."""

    layout: PlacedOutput
    fixed: Mapping[str, int]

    @classmethod
    def of(cls, layout: PlacedOutput, at: Mapping[str, int] | None) -> Self:
        """Axes that `at` leaves free beyond the first two are cut in the middle."""
        sizes, fixed = dict(zip(layout.coords, layout.shape, strict=True)), dict(at or {})
        for axis, index in fixed.items():
            if axis not in sizes or not isinstance(index, int | np.integer) or not -sizes[axis] <= index < sizes[axis]:
                raise DistridgeError(f"at must map axes of {layout} to positions along them, got {at!r}.")
        if not (free := [axis for axis in sizes if axis not in fixed]):
            raise DistridgeError(f"at must leave an axis of {layout} to draw along, got {at!r}.")
        drawn = ([axis for axis in free if sizes[axis] > 1] or free)[:2]
        return cls(layout, fixed | {axis: sizes[axis] // 2 for axis in free if axis not in drawn})

    @property
    def axes(self) -> list[str]:
        return [axis for axis in self.layout.coords if axis not in self.fixed]

    @property
    def is_line(self) -> bool:
        return len(self.axes) == 1

    def _order(self, axis: str) -> Array:
        values = self.layout.coords[axis]
        return np.arange(len(values)) if values.dtype.kind == "U" else np.argsort(values, kind="stable")

    def _places(self, axis: str) -> Array:
        values = self.layout.coords[axis][self._order(axis)]
        if values.dtype.kind == "m":
            return values / np.timedelta64(1, "s")
        return np.arange(len(values)) if values.dtype.kind == "U" else values

    def _of(self, values: Array) -> Array:
        cut = values[tuple(self.fixed.get(axis, slice(None)) for axis in self.layout.coords)]
        return cut[np.ix_(*map(self._order, self.axes))]

    def line(self, ax: "Axes", values: Array, **style: Any) -> Any:
        along = self._places(self.axes[0])
        return ax.plot(along, self._of(values), rasterized=len(along) > MAX_VECTOR_POINTS, **style)[0]

    def band(self, ax: "Axes", low: Array, high: Array, **style: Any) -> None:
        along, ends = self._places(self.axes[0]), (self._of(low), self._of(high))
        ax.fill_between(
            along, *ends, color=canvas.BLUE, linewidth=0, rasterized=len(along) > MAX_VECTOR_POINTS, **style
        )

    def image(self, ax: "Axes", values: Array, quantity: str, **style: Any) -> "Axes":
        mesh = ax.pcolormesh(
            *map(self._places, self.axes), self._of(values).T, shading="nearest", rasterized=True, **style
        )
        ax.figure.colorbar(mesh, ax=ax).set_label(quantity, **canvas.LITERAL)
        return self.label(ax, quantity)

    def signed_image(self, ax: "Axes", values: Array, quantity: str) -> "Axes":
        size = np.nanmax(np.abs(values))
        return self.image(ax, values, quantity, cmap="RdBu_r", vmin=-size, vmax=size)

    def label(self, ax: "Axes", quantity: str) -> "Axes":
        coords, units = self.layout.coords, self.layout.coord_units
        names = [canvas.titled(a, "s" if coords[a].dtype.kind == "m" else units.get(a)) for a in self.axes]
        canvas.label(ax, *[*names, quantity][:2])
        for axis, side in zip(self.axes, (ax.xaxis, ax.yaxis), strict=False):
            if (labels := coords[axis]).dtype.kind == "U":
                ticks = range(0, len(labels), -(-len(labels) // MAX_TICKS))
                side.set_ticks(ticks, [canvas.short(labels[tick]) for tick in ticks], **canvas.LITERAL)
        if self.fixed:
            values = {axis: coords[axis][index] for axis, index in self.fixed.items()}
            texts = {axis: f"{value:.6g}" if isinstance(value, float) else str(value) for axis, value in values.items()}
            places = (
                f"{canvas.short(axis)} = {surrogate.quantity(text, units.get(axis))}" for axis, text in texts.items()
            )
            ax.set_title(", ".join(places), fontsize="small", **canvas.LITERAL)
        return ax
