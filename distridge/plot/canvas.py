"""What the plots share: their Axes, colours and labels."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.analysis.surrogate import with_unit
from distridge.errors import DistridgeError, import_extra
from distridge.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Told apart under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#666666"
# For any text that holds a user's name, in which `$`, `_` and `\` are just characters.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
LONGEST_NAME = 26


def axes(ax: "Axes | None") -> "Axes":
    """`ax`, or that of a new pyplot figure."""
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def short(name: str) -> str:
    """`name` on one line, cut in the middle if it is long, since names tend to differ at their ends."""
    name = "".join(character if character.isprintable() else " " for character in name)
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def titled(name: str, unit: str | None) -> str:
    """An axis's label. The name and the unit are shortened apart."""
    return with_unit(short(name), unit and short(unit))


def output_label(result: Any) -> str:
    return titled(result.output, getattr(result, "unit", None))


def label(ax: "Axes", x: str, y: str) -> None:
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)


def name_rows(ax: "Axes", names: Iterable[str]) -> None:
    """Label y = 0, 1, … with the names, from the top down."""
    labels = [short(name) for name in names]
    ax.set_yticks(range(len(labels)), labels, fontsize="small", **LITERAL)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", which="both", length=0)


def count_along_x(ax: "Axes") -> None:
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)


def legend(ax: "Axes", loc: Any = "best", **layout: Any) -> None:
    key = ax.legend(loc=loc, fontsize="small", framealpha=0.9, edgecolor="none", handlelength=1.4, **layout)
    # The dots of a crowded scatter are too faint to serve as their own key.
    for handle in key.legend_handles:
        if handle is not None and hasattr(handle, "set_sizes"):
            handle.set(sizes=[16], alpha=1)


def legend_in_headroom(ax: "Axes") -> None:
    """In one row, in room made above data that may fill the Axes."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array(ax.get_ylim()))
    ax.set_ylim(*scale.inverted().transform(np.array([low, high + 0.1 * (high - low)])))
    legend(ax, "upper center", ncols=3, columnspacing=0.9, handletextpad=0.4, borderaxespad=0.2)


def dots(count: int) -> dict[str, Any]:
    """The style of a scatter of so many runs."""
    size, alpha = np.interp(np.log10(count), [1.5, 4], [26, 3]), np.interp(np.log10(count), [2, 4], [0.8, 0.35])
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > 500}


def leading_directions(result: Any) -> Array:
    """A model's directions, or a subspace's eigenvectors, as columns."""
    if hasattr(result, "eigenvectors"):
        result.require_directions()
        return result.eigenvectors
    if hasattr(one_model(result, or_field=True), "shape"):
        result.subspace.require_directions()
    return result.directions


def one_model(model: Any, or_field: bool = False) -> Any:
    if not hasattr(model, "profile") or (hasattr(model, "shape") and not (or_field and model.terms)):
        raise DistridgeError(
            f"This plot needs the model of one output that is a number, got a {type(model).__name__}. "
            "Pass what fit returns, or with several outputs one of them, as in models['drag']."
        )
    model.warn(4)
    return model
