"""Plots of the model of a curve or a field. One axis gives lines and two give an image.

`at` maps axes to positions along them, and so picks a line of a field, or a plane of a volume.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.errors import DistridgeError, check_choice, check_count
from distridge.numerics.arrays import real_array
from distridge.plot import canvas
from distridge.plot.field_canvas import Cut

if TYPE_CHECKING:
    from matplotlib.axes import Axes

At = Mapping[str, int] | None

# Shares are left out where their intervals are this wide: the output hardly varies there, beside the model's error.
UNKNOWN_SHARE = 0.8


def prediction(
    model: Any, x: Any, actual: Any = None, *, ax: "Axes | None" = None, at: At = None, level: float = 0.95
) -> "Axes":
    """The prediction for one row of inputs, in its band, and the simulator's `actual` values if they are given.

    An image shows the prediction, or with `actual` its error.

    `x` is (m,), `actual` has the output's shape, and `level` is the band's.
    `model` is a `FieldModel`. `at` fixes axes at positions, as in {"depth": 3}, and `ax` is the Axes to draw on.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> curves = x[:, :1] + x[:, 1:2] * np.linspace(0, 1, 20)
        >>> model = dr.fit(dr.Samples(x, {"height": curves}, inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> ax = dr.plot.prediction(model, x[0], curves[0])
    """
    cut, predicted = _cut(model, at), model.predict(x)
    if predicted.size != model.centre.size:
        raise DistridgeError(
            f"x must be one row of inputs, got {len(predicted):,}. Draw each row by a call of its own."
        )
    if actual is not None and (actual := real_array("actual", np.asarray(actual))).shape != model.shape:
        raise DistridgeError(f"actual must have the output's shape {model.shape}, got {actual.shape}.")
    ax, predicted, name = canvas.axes(ax), predicted.reshape(model.shape), canvas.output_label(model)
    if not cut.is_line:
        if actual is None:
            return cut.image(ax, predicted, f"Predicted {name}")
        return cut.signed_image(ax, predicted - actual, f"Error in {name}")
    low, high = (end.reshape(model.shape) for end in model.predict_interval(x, level))
    cut.band(ax, low, high, alpha=0.3, label=f"{100 * level:g}% band")
    cut.line(ax, predicted, color=canvas.BLUE, label="predicted")
    if actual is not None:
        cut.line(ax, actual, color=canvas.ORANGE, linestyle="--", label="simulated")
    canvas.legend(ax)
    return cut.label(ax, name)


def spread(model: Any, *, ax: "Axes | None" = None, at: At = None, show: str = "mean", **options: Any) -> "Axes":
    """The mean and the quantile curves, or with `show="std"` the deviation. An image has no quantiles.

    Other keywords go to `model.distribution`.

    `model` is a `FieldModel`. `at` fixes axes at positions, as in {"depth": 3}, and `ax` is the Axes to draw on.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> curves = x[:, :1] + x[:, 1:2] * np.linspace(0, 1, 20)
        >>> model = dr.fit(dr.Samples(x, {"height": curves}, inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> ax = dr.plot.spread(model)
    """
    cut, show = _cut(model, at), check_choice("show", show, ("mean", "std"))
    found, ax, name = model.distribution(**options), canvas.axes(ax), canvas.output_label(model)
    values, quantity = (found.mean(), f"Mean of {name}") if show == "mean" else (found.std(), f"Deviation of {name}")
    if not cut.is_line:
        return cut.image(ax, values, quantity)
    cut.line(ax, values, color=canvas.BLUE, label=show)
    if show == "std":
        return cut.label(ax, quantity)
    tails = np.array([tail for tail in (0.05, 0.25) if tail >= found.resolution])
    for tail, low, high in zip(tails, *found.quantile(np.array([tails, 1 - tails])), strict=True):
        cut.band(ax, low, high, alpha=0.13 + tail, label=f"{tail:.0%} to {1 - tail:.0%}")
    canvas.legend(ax)
    return cut.label(ax, name)


def sensitivities_along(
    model: Any, *, ax: "Axes | None" = None, at: At = None, input: str | None = None, most: int = 6
) -> "Axes":
    """At each point, the total Sobol index, or the Shapley effect, of the `most` inputs that matter most anywhere.

    `model` is a model, or the result of its `sensitivities()`. An image shows one `input`, by default the leading one.

    `at` fixes axes at positions, as in {"depth": 3}, and `ax` is the Axes to draw on.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> curves = x[:, :1] + x[:, 1:2] * np.linspace(0, 1, 20)
        >>> model = dr.fit(dr.Samples(x, {"height": curves}, inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> ax = dr.plot.sensitivities_along(model)
    """
    found = model if hasattr(model, "along") else _field(model).sensitivities()
    cut, along = Cut.of(found.layout, at), found.along
    widths = np.diff(along.intervals["total"])[..., 0].max(axis=-1)
    shares = np.where(((along.variance > 0) & (widths < UNKNOWN_SHARE))[..., None], along.ranking, np.nan)
    quantity = "Total Sobol index" if found.shapley is None else "Shapley effect"
    # An input that rules a short stretch belongs in the picture too.
    sizes = found.ranking + cut.is_line * np.nanmax(along.ranking.reshape(-1, len(found.names)), axis=0)
    chosen = np.argsort(-sizes, kind="stable")[: min(check_count("most", most), len(canvas.COLOURS))]
    if input is not None:
        chosen = np.array([found.names.index(check_choice("input", input, found.names))])
    ax = canvas.axes(ax)
    if not cut.is_line:
        return cut.image(
            ax, shares[..., chosen[0]], canvas.titled(f"{quantity} of {found.names[chosen[0]]}", None), vmin=0
        )
    lines = [
        cut.line(ax, shares[..., column], color=colour) for column, colour in zip(chosen, canvas.COLOURS, strict=False)
    ]
    ax.set_ylim(bottom=0)
    # Given apart, since a legend leaves out labels that begin with an underscore.
    canvas.legend(ax, handles=lines, labels=[canvas.short(found.names[column], 2) for column in chosen])
    return cut.label(ax, quantity)


def error_along(model: Any, *, ax: "Axes | None" = None, at: At = None) -> "Axes":
    """The held-out error at each point, and for a curve the part of it that truncating the basis causes.

    `model` is a `FieldModel`. `at` fixes axes at positions, as in {"depth": 3}, and `ax` is the Axes to draw on.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> curves = x[:, :1] + x[:, 1:2] * np.linspace(0, 1, 20)
        >>> model = dr.fit(dr.Samples(x, {"height": curves}, inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> ax = dr.plot.error_along(model)
    """
    cut, ax, quantity = _cut(model, at), canvas.axes(ax), f"RMS error in {canvas.output_label(model)}"
    if not cut.is_line:
        return cut.image(ax, model.pointwise_rmse, quantity, vmin=0)
    share = model.bands.truncated / np.maximum(model.bands.modelled + model.bands.truncated, 1e-300)
    truncation = model.pointwise_rmse * np.sqrt(share).reshape(model.shape)
    cut.line(ax, model.pointwise_rmse, color=canvas.BLUE, label="in all")
    cut.line(ax, truncation, color=canvas.ORANGE, label="from truncation")
    ax.set_ylim(bottom=0)
    canvas.legend(ax)
    return cut.label(ax, quantity)


def basis(model: Any, *, ax: "Axes | None" = None, at: At = None, term: int | None = None) -> "Axes":
    """The first four patterns of the basis, or one `term`, which counts from 1. An image shows one.

    `model` is a `FieldModel`. `at` fixes axes at positions, as in {"depth": 3}, and `ax` is the Axes to draw on.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> curves = x[:, :1] + x[:, 1:2] * np.linspace(0, 1, 20)
        >>> model = dr.fit(dr.Samples(x, {"height": curves}, inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> ax = dr.plot.basis(model)
    """
    cut = _cut(model, at)
    if term is not None and check_count("term", term) > model.terms:
        raise DistridgeError(f"term must be at most the model's {model.terms} terms, got {term}.")
    ax, numbers = canvas.axes(ax), [term] if term else range(1, min(model.terms, 4) + 1)
    if not cut.is_line:
        pattern = model.basis[numbers[0] - 1] + 0 * model.centre
        return cut.signed_image(ax, pattern, f"Term {numbers[0]}")
    for number, colour in zip(numbers, canvas.COLOURS, strict=False):
        cut.line(ax, model.basis[number - 1] + 0 * model.centre, color=colour, label=f"term {number}")
    canvas.legend(ax)
    return cut.label(ax, "Basis vector")


def terms(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The held-out error by the size of the basis, with the chosen size marked.

    `model` is a `FieldModel`, and `ax` the Axes to draw on, by default a new figure's.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> curves = x[:, :1] + x[:, 1:2] * np.linspace(0, 1, 20)
        >>> model = dr.fit(dr.Samples(x, {"height": curves}, inputs=dr.Uniform(-1, 1)), dim=1, degree=1)
        >>> ax = dr.plot.terms(model)
    """
    errors, ax = _field(model).errors_by_terms, canvas.axes(ax)
    ax.semilogy(np.arange(1, len(errors) + 1), errors, "o-", color=canvas.BLUE, markersize=4, linewidth=0.8)
    ax.axvline(model.terms, color=canvas.GREY, linestyle="--", linewidth=1, label="chosen")
    canvas.label(ax, "Terms", f"RMS error in {canvas.output_label(model)}")
    canvas.count_along_x(ax)
    canvas.legend(ax)
    return ax


def _field(model: Any) -> Any:
    if not getattr(model, "terms", 0):
        raise DistridgeError(
            f"This plot needs the model of a curve or a field that varies, got a {type(model).__name__}. "
            "With several outputs pass one of them, as in models['voltage']."
        )
    return model


def _cut(model: Any, at: At) -> Cut:
    return Cut.of(_field(model).layout, at)
