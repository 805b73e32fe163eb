"""Plots of what `calibrate` gives."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.errors import DistridgeError, check_choice, check_count
from distridge.plot import canvas
from distridge.plot.field_canvas import Cut

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BINS, DRAWN = 48, 2000


def posterior(result: Any, *names: str, ax: "Axes | None" = None, most: int = 10) -> "Axes":
    """The posterior of the inputs beside their prior.

    Args:
        result: what `calibrate` gave.
        names: one input gives its histogram, and two give their draws. Without any, each input is a row, on a scale
            where its prior is flat.
        ax: by default that of a new figure.
        most: how many rows there are at most, for the inputs that changed most.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(40, 3))
        >>> model = dr.fit(dr.Samples(x, x[:, 0] + x[:, 1], inputs=dr.Normal()), dim=1, degree=1)
        >>> dr.plot.posterior(dr.calibrate(model, observed=1.0, noise=0.1), "x1", "x2").get_xlabel()
        'x1'
    """
    inputs, most = _checked(result).inputs, check_count("most", most)
    if len(names) > 2:
        raise DistridgeError(f"names must be at most two inputs, got {len(names)}. Give none for a row for each input.")
    columns = [inputs.names.index(check_choice("names", name, inputs.names)) for name in names]
    ax = canvas.axes(ax)
    if not columns:
        return _rows(ax, result, result.ranking[:most])
    for x, colour, label in ((result.prior_samples, canvas.GREY, "prior"), (result.x, canvas.BLUE, "posterior")):
        if len(columns) == 2:
            shown = x[:: -(-len(x) // DRAWN), columns]
            ax.scatter(*shown.T, color=colour, label=label, **canvas.dots(len(shown)))
        else:
            edges = _edges(x[:, columns[0]], inputs, columns[0])
            widths = np.diff(np.log(edges) if inputs.logarithmic[columns[0]] else edges)
            heights = np.histogram(x[:, columns[0]], edges)[0] / len(x) / widths
            ax.stairs(heights, edges, fill=True, color=colour, alpha=0.55, label=label)
    canvas.input_axes(ax, inputs, columns, "Density")
    canvas.legend(ax)
    return ax


def posterior_fit(
    result: Any, output: str | None = None, *, ax: "Axes | None" = None, at: Mapping[str, int] | None = None
) -> "Axes":
    """The measurement, beside what the surrogate gives under the posterior. A field shows the misfit.

    Args:
        result: what `calibrate` gave.
        output: by default the first curve or field, or else all the numbers, in units of their noise.
        ax: by default that of a new figure.
        at: positions along some axes of a field, which pick a line or a plane.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(40, 3))
        >>> model = dr.fit(dr.Samples(x, x[:, 0] + x[:, 1], inputs=dr.Normal()), dim=1, degree=1)
        >>> ax = dr.plot.posterior_fit(dr.calibrate(model, observed=1.0, noise=0.1))
    """
    fits = _checked(result).fits
    chosen = list(fits.values()) if output is None else [fits[check_choice("output", output, fits)]]
    ax, fit = canvas.axes(ax), next((each for each in chosen if each.layout.shape), None)
    if fit is None:
        low, median, high = np.array([(np.array([f.low, f.median, f.high]) - f.observed) / f.noise for f in chosen]).T
        ax.axvspan(-2, 2, color=canvas.ORANGE, alpha=0.15, linewidth=0, label="measured ± 2 noise")
        ax.errorbar(median, range(len(chosen)), xerr=[median - low, high - median], fmt="o", color=canvas.BLUE)
        canvas.name_rows(ax, (each.layout.name for each in chosen))
        canvas.label(ax, "(Posterior − measured) / noise, with 95% of the draws", "")
        canvas.legend(ax)
        return ax
    cut, name = Cut.of(fit.layout, at), canvas.titled(fit.layout.name, fit.layout.unit)
    if not cut.is_line:
        return cut.signed_image(ax, fit.median - fit.observed, f"Misfit of {name}")
    cut.band(ax, fit.low, fit.high, alpha=0.3, label="95% of the posterior")
    cut.line(ax, fit.median, color=canvas.BLUE, label="median")
    cut.line(ax, fit.observed, color=canvas.ORANGE, linestyle="", marker=".", markersize=4, label="measured")
    canvas.legend(ax)
    return cut.label(ax, name)


def _checked(result: Any) -> Any:
    if not hasattr(result, "prior_samples"):
        raise DistridgeError(f"result must be what calibrate returns, got a {type(result).__name__}.")
    return result


def _edges(values: Any, inputs: Any, column: int) -> Any:
    if column in inputs.discrete and np.ptp(values) < 2 * BINS and (values == values.round()).all():
        return np.arange(values.min() - 0.5, values.max() + 1)
    if inputs.logarithmic[column]:
        return np.exp(np.histogram_bin_edges(np.log(values), BINS))
    return np.histogram_bin_edges(values, BINS)


def _rows(ax: "Axes", result: Any, columns: Any) -> "Axes":
    edges = np.linspace(0, 1, BINS // 2 + 1)
    for row, column in enumerate(columns):
        prior = np.sort(result.prior_samples[:, column])
        # A level of a discrete input is spread over its share of the prior.
        below, up_to = (np.searchsorted(prior, result.x[:, column], side) / len(prior) for side in ("left", "right"))
        places = below + (up_to - below) * np.random.default_rng(0).random(len(below))
        density = np.histogram(places, edges, density=True)[0]
        gain, floor = 0.85 / max(density.max(), 2), row + 0.4
        ax.stairs(floor - gain * density, edges, baseline=floor, fill=True, color=canvas.BLUE, label="posterior")
        ax.plot([0, 1], [floor - gain] * 2, color=canvas.ORANGE, linewidth=1, label="prior")
    canvas.name_rows(ax, (result.names[column] for column in columns))
    ax.set(xlim=(0, 1), ylim=(len(columns) - 0.5, -0.6 - 0.1 * len(columns)))
    canvas.label(ax, "Quantile of the input's prior", "")
    canvas.legend(ax, "upper center", ncols=2, handles=ax.get_legend_handles_labels()[0][:2])
    return ax
