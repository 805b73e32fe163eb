"""What the plots share: their Axes, colours and labels."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.analysis.surrogate import with_unit
from distridge.errors import DistridgeError, import_extra
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Told apart under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#666666"
COLOURS = (BLUE, ORANGE, GREEN, PINK, GREY, "#e69f00", "#56b4e9", "black")
# For any text that holds a user's name, in which `$`, `_` and `\` are just characters.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
# Characters in a line of a name: beside a tick or in a legend, and along an axis.
LINE, AXIS_LINE = 30, 36
# The lines of small text that fit one below the other.
ROWS = 24


def axes(ax: "Axes | None") -> "Axes":
    """`ax`, or that of a new pyplot figure."""
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def short(name: str, lines: int = 1, width: int = LINE) -> str:
    """`name` on at most so many lines. One that is longer still is cut in the middle: names differ at their ends."""
    name = "".join(character if character.isprintable() else " " for character in name)
    if len(name) <= width:
        return name
    # Lines end after a word or an underscore if there is room for that, and else anywhere.
    for pattern in (f".{{1,{width}}}(?:(?<=[ _])|$)|.{{{width}}}", f".{{1,{width}}}"):
        if len(wrapped := re.findall(pattern, name)) <= lines:
            return "\n".join(line.rstrip() for line in wrapped)
    half = lines * width // 2
    return short(f"{name[: half - 1]}…{name[-half:]}", lines, width)


def titled(name: str, unit: str | None) -> str:
    """An axis's label. The name and the unit are shortened apart."""
    text = short(name, 3, AXIS_LINE)
    has_room = not unit or len(text.rpartition("\n")[2]) + len(unit) <= AXIS_LINE
    return with_unit(text if has_room else text + "\n", unit and short(unit))


def as_percent(share: float, _: Any = None) -> str:
    """A tick's label."""
    return f"{100 * share:.3g}%"


def output_label(result: Any) -> str:
    return titled(result.output, getattr(result, "unit", None))


def label(ax: "Axes", x: str, y: str) -> None:
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)


def input_axes(ax: "Axes", inputs: InputSpace, columns: Sequence[int], otherwise: str) -> None:
    """Give x, and y if there are two `columns`, an input's scale, labels and name. `otherwise` names a lone y."""
    for column, axis, set_scale in zip(columns, (ax.xaxis, ax.yaxis), (ax.set_xscale, ax.set_yscale), strict=False):
        if inputs.logarithmic[column]:
            set_scale("log")
        if labels := inputs.labels[column]:
            axis.set_ticks(range(len(labels)), [short(str(each)) for each in labels], **LITERAL)
    label(ax, *[*(titled(inputs.names[column], inputs.units[column]) for column in columns), otherwise][:2])


def name_rows(ax: "Axes", names: Iterable[str]) -> None:
    """Label y = 0, 1, … with the names, from the top down."""
    names = list(names)
    labels = [short(name, min(max(ROWS // len(names), 1), 3)) for name in names]
    ax.set_yticks(range(len(labels)), labels, fontsize="small", **LITERAL)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", which="both", length=0)


def count_along_x(ax: "Axes") -> None:
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)


def plain_log_ticks(ax: "Axes") -> None:
    """Label any log scale as 0.002, 0.005, 0.01. Call it once the data are drawn."""
    ticker = import_extra("matplotlib.ticker", "plot")
    for axis, (low, high) in ((ax.xaxis, ax.get_xlim()), (ax.yaxis, ax.get_ylim())):
        if axis.get_scale() == "log":
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(ticker.NullFormatter())


def legend(ax: "Axes", loc: Any = "best", **layout: Any) -> None:
    key = ax.legend(loc=loc, fontsize="small", framealpha=0.9, edgecolor="none", handlelength=1.4, **layout)
    for text in key.get_texts():
        text.set(**LITERAL)
    # The dots of a crowded scatter are too faint to serve as their own key.
    for handle in key.legend_handles:
        if handle is not None and hasattr(handle, "set_sizes"):
            handle.set(sizes=[16], alpha=1)


def legend_in_headroom(ax: "Axes") -> None:
    """In one row, in room made above data that may fill the Axes."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array(ax.get_ylim()))
    ax.set_ylim(*scale.inverted().transform(np.array([low, high + 0.1 * (high - low)])))
    legend(ax, "upper center", ncols=4, columnspacing=0.9, handletextpad=0.4, borderaxespad=0.2)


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
