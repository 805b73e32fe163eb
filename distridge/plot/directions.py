"""How many directions matter, and which inputs make them up."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.errors import DistridgeError, check_count
from distridge.numerics.arrays import Array
from distridge.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Eigenvalues below this share of the first are rounding errors.
ZERO = 1e-14
MAX_DIRECTIONS = 4


def eigenvalues(subspace: Any, *, ax: "Axes | None" = None, most: int = 20) -> "Axes":
    """The first `most` eigenvalues above zero, with 95% intervals. Unreliable ones are hollow.

    `subspace` is an `ActiveSubspace`, or a model that was fitted with gradients.

    `ax` is the Axes to draw on, by default a new figure's.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> subspace = dr.active_subspace(dr.Samples(x, grad=x * [4, 2, 1] + 1))
        >>> ax = dr.plot.eigenvalues(subspace)
    """
    subspace = _spectrum(subspace)
    values = subspace.eigenvalues[: _shown(subspace, most)]
    numbers = np.arange(1, len(values) + 1)
    reliable = np.ones(len(values), bool) if subspace.reliable is None else subspace.reliable[: len(values)]
    ax = canvas.axes(ax)
    ax.set_yscale("log")
    ax.plot(numbers, values, color=canvas.BLUE, linewidth=0.8)
    ax.plot(numbers[reliable], values[reliable], "o", color=canvas.BLUE, markersize=4)
    if not reliable.all():
        hollow: dict[str, Any] = {"color": canvas.BLUE, "markerfacecolor": "white", "markersize": 4}
        ax.plot(numbers[~reliable], values[~reliable], "o", label="unreliable", **hollow)
    if subspace.eigenvalue_intervals is not None:
        low, high = subspace.eigenvalue_intervals[: len(values)][reliable].T
        ax.vlines(numbers[reliable], low, high, color=canvas.BLUE, alpha=0.35, linewidth=7, label="95% interval")
    ax.axvline(subspace.dim + 0.5, color=canvas.GREY, linestyle="--", linewidth=1, label="suggested cut")
    canvas.label(ax, "Eigenvalue number", "Eigenvalue")
    canvas.count_along_x(ax)
    canvas.legend(ax)
    return ax


def subspace_error(subspace: Any, *, ax: "Axes | None" = None, most: int = 20) -> "Axes":
    """The bootstrap distance between the subspace and its replicates, by dimension. 0 is exact and 1 is unknown.

    `subspace` is an `ActiveSubspace`, of which `most` dimensions are drawn on the Axes `ax`, or a new figure's.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> subspace = dr.active_subspace(dr.Samples(x, grad=x * [4, 2, 1] + 1))
        >>> ax = dr.plot.subspace_error(subspace)
    """
    subspace = _spectrum(subspace)
    if subspace.subspace_error is None:
        raise DistridgeError("This subspace has no bootstrap. Pass the result of active_subspace with bootstrap > 0.")
    errors = subspace.subspace_error[: _shown(subspace, most)]
    ax = canvas.axes(ax)
    dims = np.arange(1, len(errors) + 1)
    ax.fill_between(
        dims, *subspace.subspace_error_intervals[: len(errors)].T, color=canvas.BLUE, alpha=0.2, linewidth=0
    )
    ax.plot(dims, errors, "o-", color=canvas.BLUE, markersize=4, linewidth=0.8)
    ax.set_ylim(bottom=0)
    canvas.label(ax, "Dimension of the subspace", "Subspace error")
    canvas.count_along_x(ax)
    return ax


def components(result: Any, *, ax: "Axes | None" = None, dim: int | None = None, most: int = 20) -> "Axes":
    """Each input's weight in the first `dim` directions of a model or eigenvectors of a subspace.

    By default up to two directions are drawn. Of more than `most` inputs, those of largest weight are shown.

    `result` is the model or the subspace, and `ax` the Axes to draw on, by default a new figure's.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> subspace = dr.active_subspace(dr.Samples(x, grad=x * [4, 2, 1] + 1))
        >>> ax = dr.plot.components(subspace)
    """
    vectors = canvas.leading_directions(result)
    dim = min(result.dim, 2) if dim is None else check_count("dim", dim)
    if dim > (limit := min(vectors.shape[1], MAX_DIRECTIONS)):
        raise DistridgeError(f"dim must be at most {limit} for this plot, got {dim}.")
    rows = np.sort(_largest(np.abs(vectors[:, :dim]).max(axis=1), most))
    kind = "eigenvector" if hasattr(result, "eigenvectors") else "direction"
    ax = canvas.axes(ax)
    places = _bars(ax, result.inputs.names, rows, {f"{kind} {k + 1}": vectors[:, k] for k in range(dim)}, "Weight")
    if (intervals := getattr(result, "eigenvector_intervals", None)) is not None:
        low, high = intervals[rows, :dim].T
        ax.hlines(places[: len(low)].ravel(), low.ravel(), high.ravel(), "black", linewidth=1, label="95% interval")
    canvas.legend_in_headroom(ax)
    return ax


def sensitivities(model: Any, *, ax: "Axes | None" = None, most: int = 20) -> "Axes":
    """The `most` inputs that matter most, with intervals: by their first-order and total Sobol indices, or if they
    depend on each other by their Shapley effects.

    `model` is a model, or the result of its `sensitivities()`.

    `ax` is the Axes to draw on, by default a new figure's.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> runs = dr.Samples(x, np.exp(x[:, 0]) + x[:, 1], inputs=dr.Uniform(-1, 1))
        >>> model = dr.fit(runs, dim=2, degree=3)
        >>> ax = dr.plot.sensitivities(model)
    """
    found = model if hasattr(model, "total") else canvas.one_model(model, or_field=True).sensitivities()
    ax, rows = canvas.axes(ax), _largest(found.ranking, most)
    labels = {"total": "with interactions (total)", "first_order": "alone (first order)"}
    labels = labels if found.method == "sobol" else {"shapley": "Shapley effect"}
    series = {label: getattr(found, measure) for measure, label in labels.items()}
    places = _bars(ax, found.names, rows, series, "Share of the variance")
    if found.intervals:
        low, high = np.concatenate([found.intervals[measure][rows] for measure in labels]).T
        ax.hlines(places.ravel(), low, high, "black", linewidth=1, label=f"{100 * found.level:g}% interval")
    ax.set_title(f"{found.kind} of {canvas.output_label(found)}", fontsize="small", **canvas.LITERAL)
    ax.xaxis.set_major_formatter(canvas.as_percent)
    canvas.legend(ax, "lower right")
    return ax


def _spectrum(result: Any) -> Any:
    subspace = result if hasattr(result, "eigenvalues") else canvas.one_model(result, or_field=True).subspace
    if subspace is None:
        raise DistridgeError("This model was fitted without gradients. Pass the result of active_subspace instead.")
    subspace.require_directions()
    return subspace


def _shown(subspace: Any, most: int) -> int:
    values = subspace.eigenvalues
    return min(check_count("most", most), int(np.count_nonzero(values > ZERO * values[0])))


def _largest(sizes: Array, most: int) -> Array:
    return np.argsort(-sizes, kind="stable")[: check_count("most", most)]


def _bars(ax: "Axes", names: tuple[str, ...], rows: Array, series: dict[str, Array], quantity: str) -> Array:
    """A group of bars for each input in `rows`. Gives their places, (series, rows)."""
    height = 0.8 / len(series)
    places = np.arange(len(rows)) + height * (np.arange(len(series))[:, None] + 0.5) - 0.4
    for (name, values), place, colour in zip(series.items(), places, canvas.COLOURS, strict=False):
        ax.barh(place, values[rows], height, color=colour, label=name)
    ax.set_yticks(np.arange(len(rows) + 1) - 0.5, minor=True)
    ax.grid(axis="y", which="minor", color=canvas.GREY, alpha=0.2, linewidth=0.5)
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    canvas.name_rows(ax, (names[row] for row in rows))
    ax.set_xlabel(quantity + (f" ({len(rows)} largest of {len(names):,} inputs)" if len(rows) < len(names) else ""))
    return places
