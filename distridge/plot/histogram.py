"""The values that an output takes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.analysis.moments import OutputDistribution, output_distribution
from distridge.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BINS = 60
# The share that is left out of view at each end, so that a long tail does not squeeze the rest.
UNSEEN = 0.001
# A positive output is drawn on a log scale if its upper tail is this many times as long as its lower one.
SKEWED = 3.0


def distribution(model: Any, *, ax: "Axes | None" = None, **options: Any) -> "Axes":
    """A histogram of a model's output, with its median and the range that holds 90%.

    Args:
        model: the model of one output that is a number. For a curve or a field, see `spread`.
        ax: the Axes to draw on. By default those of a new figure.
        options: `samples`, `seed`, `over` and `extrapolate`, as for `model.mean`.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> runs = dr.Samples(x, np.exp(x[:, 0]) + x[:, 1], inputs=dr.Uniform(-1, 1))
        >>> ax = dr.plot.distribution(dr.fit(runs, dim=2, degree=3))
    """
    is_drawn = isinstance(model, OutputDistribution)
    found = model if is_drawn else output_distribution(canvas.one_model(model), **options)
    bulk, ax = found.bulk, canvas.axes(ax)
    least, low, median, high, most = map(bulk.quantile, (UNSEEN, 0.05, 0.5, 0.95, 1 - UNSEEN))
    count = int(np.clip(len(bulk.values) ** 0.5, 5, MAX_BINS))
    edges = np.histogram_bin_edges([least, most], count)
    if least > 0 and most - median > SKEWED * (median - least) and most > 10 * least:
        edges = np.geomspace(least, most, count + 1)
        ax.set_xscale("log")
    shares = np.histogram(bulk.values, edges, weights=bulk.weight)[0]
    ax.stairs(shares, edges, fill=True, color=canvas.BLUE, alpha=0.75)
    ax.axvspan(low, high, color=canvas.BLUE, alpha=0.12, linewidth=0, zorder=0, label="5% to 95%")
    ax.axvline(median, color=canvas.ORANGE, label="median")
    canvas.plain_log_ticks(ax)
    ax.yaxis.set_major_formatter(canvas.as_percent)
    canvas.label(ax, canvas.output_label(found.model), "Share of the cases")
    canvas.legend_in_headroom(ax)
    return ax
