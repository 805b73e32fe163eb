"""How good a model is, and how it was arrived at."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.analysis.surrogate import quantity
from distridge.errors import DistridgeError
from distridge.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def held_out(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """What was predicted for runs left out of the fit, against their true values.

    `model` is a `RidgeModel`, and `ax` the Axes to draw on, by default a new figure's.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> runs = dr.Samples(x, np.exp(x[:, 0]) + x[:, 1], inputs=dr.Uniform(-1, 1))
        >>> model = dr.fit(runs, dim=2, degree=3)
        >>> ax = dr.plot.held_out(model)
    """
    runs = canvas.one_model(model).validation()
    ax, name = canvas.axes(ax), canvas.output_label(model)
    count = len(runs.actual)
    key = f"{count:,} held-out runs, RMS error {quantity(f'{runs.rmse:.3g}', model.unit and canvas.short(model.unit))}"
    ax.scatter(runs.actual, runs.predicted, color=canvas.BLUE, label=key, **canvas.dots(count))
    ends = [runs.actual.min(), runs.actual.max()]
    ax.plot(ends, ends, color=canvas.ORANGE, linewidth=1, label="exact")
    ax.locator_params(nbins=6)
    canvas.label(ax, f"Simulated {name}", f"Predicted {name}")
    canvas.legend(ax)
    return ax


def convergence(model: Any, *, ax: "Axes | None" = None, **line: Any) -> "Axes":
    """The relative residual at the start and after each iteration. Other keywords go to `Axes.plot`.

    `model` is a `RidgeModel`, and `ax` the Axes to draw on, by default a new figure's.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> runs = dr.Samples(x, np.exp(x[:, 0]) + x[:, 1], inputs=dr.Uniform(-1, 1))
        >>> model = dr.fit(runs, dim=2, degree=3)
        >>> ax = dr.plot.convergence(model)
    """
    history = np.array(canvas.one_model(model).report.history)
    ax = canvas.axes(ax)
    ax.plot(history, **{"marker": "o", "markersize": 3, **line})
    if history.max() > 10 * history.min() > 0:
        ax.set_yscale("log")
    elif ax.get_yscale() == "linear":
        # Small gains would otherwise be labelled as offsets from a number in the corner.
        ax.yaxis.set_major_formatter("{x:.9g}")
    canvas.label(ax, "Iteration", "Residual ‖f − g‖ / ‖f‖")
    canvas.count_along_x(ax)
    return ax


def candidates(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The held-out errors of the models tried, in percent of the output's deviation. The chosen one is framed.

    `model` is a `RidgeModel`, and `ax` the Axes to draw on, by default a new figure's.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> runs = dr.Samples(x, np.exp(x[:, 0]) + x[:, 1], inputs=dr.Uniform(-1, 1))
        >>> model = dr.fit(runs, dim=2, degree=3)
        >>> ax = dr.plot.candidates(model)
    """
    report = canvas.one_model(model).report
    if not report.candidates:
        raise DistridgeError("This model's settings were all given, so no others were tried. Leave dim or degree out.")
    dims = sorted({tried.dim for tried in report.candidates})
    degrees = sorted({tried.degree for tried in report.candidates}, key=lambda degree: degree or np.inf)
    percent = np.full((len(dims), len(degrees)), np.nan)
    # Of several models of one size, the chosen one is shown, else the best.
    *others, chosen = sorted(report.candidates, key=lambda tried: (tried.chosen, -tried.validation_rmse))
    for tried in (*others, chosen):
        percent[dims.index(tried.dim), degrees.index(tried.degree)] = 100 * tried.validation_rmse / report.output_std
    ax = canvas.axes(ax)
    shade = -np.log(np.clip(percent, 1e-6, 100))
    best, worst = np.nanmax(shade), np.nanmin(shade)
    # Only the pale half of the colours is used, on which black can be read.
    ax.imshow(shade, cmap="Blues", vmin=worst - 0.1, vmax=2 * best - worst + 0.1, aspect="auto", interpolation="none")
    for row, column in np.argwhere(np.isfinite(percent)):
        value = percent[row, column]
        text = ">100" if value > 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"
        ax.text(column, row, text, ha="center", va="center", color="black", fontsize="x-small")
    column, top = degrees.index(chosen.degree), dims.index(chosen.dim) - 0.5
    ax.bar(column, 1, 1, top, fill=False, edgecolor=canvas.ORANGE, linewidth=2, clip_on=False, zorder=3)
    ax.set_xticks(range(len(degrees)), [str(degree or "Gaussian process") for degree in degrees])
    ax.set_xlim(-0.5, len(degrees) - 0.5)
    canvas.name_rows(ax, map(str, dims))
    ax.set_ylim(len(dims) - 0.5, -0.5)
    canvas.label(ax, "Degree" if degrees[0] else "", "Directions")
    ax.set_title("Held-out error, % of the output's deviation", fontsize="small")
    return ax
