"""The page's figures and their captions. Those that a result cannot give are left out."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from distridge import plot
from distridge.analysis.moments import OutputDistribution
from distridge.campaign.report import Status
from distridge.errors import import_extra
from distridge.plot.failed_runs import Failures
from distridge.plot.field_canvas import Cut
from distridge.plot.histogram import distribution
from distridge.plot.shadows import Shadow

SIZE = (5.2, 3.9)
# So few inputs leave room for two lines of each name.
ROWS = 10
UNSETTLED_SUBSPACE = 0.3
# The browser sets the text, so it can show names in scripts that matplotlib's font lacks.
STYLE = {"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    address: str


def drawn(title: str, caption: str, draw: Callable[..., Any], *results: Any, **options: Any) -> Figure:
    style, image = import_extra("matplotlib.style", "plot"), io.BytesIO()
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = import_extra("matplotlib.figure", "plot").Figure(SIZE, layout="constrained")
        draw(*results, ax=figure.subplots(), **options)
        figure.savefig(image, format="svg", dpi=160, metadata={"Date": None})
    return Figure(title, caption, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode())


def of_distribution(found: OutputDistribution) -> Figure:
    return drawn("The output's distribution", "As the model gives it.", distribution, found)


def of_model(model: Any, shadow: Shadow) -> Iterator[Figure]:
    yield drawn(
        "The runs along the first direction",
        "The narrower the band, the more this one direction explains. Its width is due to other directions, or noise.",
        plot.shadow, model, shadow,
    )  # fmt: skip
    if model.held_out is not None:
        yield drawn(
            "Predicted against simulated",
            "Each run was predicted by a model fitted without it. On the line, the prediction is exact.",
            plot.held_out, model,
        )  # fmt: skip


def of_fit(model: Any, shadow: Shadow) -> Iterator[Figure]:
    yield drawn(
        "What the directions are made of",
        "Raising an input with a positive weight raises the active variable. Weights apply to scaled inputs.",
        plot.components, model, most=ROWS,
    )  # fmt: skip
    if model.dim > 1:
        yield drawn(
            "The runs along the first two directions",
            "Colour is the simulated output. Where it changes smoothly, these two directions are enough.",
            plot.shadow2d, model, shadow,
        )  # fmt: skip
    if len(model.report.candidates) > 1:
        yield drawn(
            "The models tried",
            "Darker is better. The frame marks the choice: the simplest model that is about as good as the best.",
            plot.candidates, model,
        )  # fmt: skip
    if len(model.report.history) > 1:
        yield drawn(
            "Convergence",
            "The error on the fitted values as the directions were refined. Weight on gradients or smoothing can "
            "make it rise.",
            plot.convergence, model,
        )  # fmt: skip


def of_field_distribution(model: Any, over: str) -> Iterator[Figure]:
    is_curve = Cut.of(model.layout, None).is_line
    yield drawn(
        "The output's distribution",
        "The model's mean at each point" + ", in bands that hold half and nine tenths of its values" * is_curve + ".",
        plot.spread, model, over=over,
    )  # fmt: skip
    yield drawn("Where it varies", "The standard deviation at each point.", plot.spread, model, over=over, show="std")


def of_field(model: Any, sensitivities: Any) -> Iterator[Figure]:
    yield drawn(
        "Where each input matters",
        "Shares of the variance at each point. The table has those of all points together.",
        plot.sensitivities_along, sensitivities,
    )  # fmt: skip
    yield drawn("Where the model errs", "On runs that were held out of the fit.", plot.error_along, model)


def of_field_fit(model: Any, run: tuple[Any, Any] | None) -> Iterator[Figure]:
    """`run` has the inputs and the values of one."""
    if run is not None:
        yield drawn(
            "One of the runs",
            "The model may have been fitted to this run, and is then closer to it than it will be to new ones.",
            plot.prediction, model, *run,
        )  # fmt: skip
    yield drawn("The basis", "The patterns that the model sums, each times a fitted coefficient.", plot.basis, model)
    if len(model.errors_by_terms) > 1:
        yield drawn("The size of the basis", "Terms are added while they lower the held-out error.", plot.terms, model)
    if model.dim:
        yield drawn(
            "The directions that the points share",
            "Those of the model's steepest change, on average over the points. Weights apply to scaled inputs.",
            plot.components, model.subspace, most=ROWS,
        )  # fmt: skip


def of_failures(found: Failures | None) -> Iterator[Figure]:
    if found is None:
        return
    caption = (
        "Failures cluster in the shaded ranges, so the model knows little there."
        if found.regions
        else "No range of a single input stands out by more than chance would explain."
    )
    yield drawn("Where runs failed", caption, plot.failures, found)


def of_subspace(subspace: Any) -> Iterator[Figure]:
    origin = "the gradients" if subspace.method == "gradients" else f"a {subspace.method} fit to the values"
    caption = (
        f"The directions of steepest change on average, from {origin}. The black lines show how sure each weight is."
    )
    if (errors := subspace.subspace_error) is not None and len(errors) and errors[0] > UNSETTLED_SUBSPACE:
        caption += (
            " The first is not settled: resampling the runs turns it by about "
            f"{math.degrees(math.asin(min(errors[0], 1))):.0f}°, so read little into its single weights."
        )
    yield drawn(
        "The active subspace", caption,
        plot.components, subspace, most=ROWS,
    )  # fmt: skip
    # A linear fit has one eigenvalue, whatever the simulator does.
    if subspace.method != "linear" and len(subspace.eigenvalues) > 1:
        yield drawn(
            "Eigenvalues",
            "The mean squared slope along each eigenvector. A steep drop parts those that matter from the rest.",
            plot.eigenvalues, subspace,
        )  # fmt: skip
        yield drawn(
            "How well the runs pin the subspace down",
            "How far the span of the leading eigenvectors moves when the runs are resampled, from 0 (not at all) to "
            "1 (a right angle).",
            plot.subspace_error, subspace,
        )  # fmt: skip


def of_progress(status: Status) -> Iterator[Figure]:
    if status.goal and status.goal.trace:
        yield drawn(
            "The answer as the runs ended", "Where it levels off, more runs change little.", plot.progress, status
        )


def of_posterior(posterior: Any) -> Iterator[Figure]:
    yield drawn(
        "What the measurement changed",
        "On this scale each input was flat before, so every bump is the measurement's work.",
        plot.posterior, posterior,
    )  # fmt: skip
    for name, fit in posterior.fits.items():
        if fit.layout.shape:
            caption = "The calibrated model against what was measured."
            yield drawn(f"The fit of {name}", caption, plot.posterior_fit, posterior, name)
