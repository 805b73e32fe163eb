"""Shadow plots: the runs, seen along the leading directions."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial import Delaunay

from distridge.analysis.domain import domain
from distridge.data.samples import Samples
from distridge.data.sources import as_samples
from distridge.engine.lockstep import OutputPasses
from distridge.engine.tree import Passes
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.predictor import predicted
from distridge.plot import canvas
from distridge.reductions.rows import Mapped, Rows
from distridge.reductions.shadow import MAX_POINTS, Cells, Density, Points, Projection, Scatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVE_POINTS = 120
CONTOUR_POINTS = 36
# The domain's edge widens the view only if that leaves the runs this share of it.
MIN_VIEW = 0.3
EDGE: dict[str, Any] = {"color": canvas.GREY, "linestyle": "--", "linewidth": 1}


@dataclass(frozen=True, eq=False)
class Shadow:
    """What `project` gathered for `result`. `cells` is None where `points` holds every run.

    `chosen` marks those of `points.sample` that a goal chose.
    """

    result: Any
    points: Points
    cells: Cells | None
    unit: str | None
    chosen: Array

    @cached_property
    def predicted(self) -> Array:
        """The values of a model's ridge at the sampled runs."""
        return predicted(self.result.ridge.profile, self.points.sample.x)


def project(result: Any, source: Any, *, scheduler: Any = None) -> Shadow:
    """Read the runs once for several shadow plots of `result`. Pass it to them in place of `source`.

    `scheduler` is a Dask Client or a scheduler's name.

    Cost: one pass, or two over more than 10,000 runs. Gradients are not read.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> runs = dr.Samples(x, np.exp(x[:, 0]) + x[:, 1], inputs=dr.Uniform(-1, 1))
        >>> model = dr.fit(runs, dim=2, degree=3)
        >>> ax = dr.plot.shadow(model, dr.plot.project(model, runs))
    """
    directions, samples = canvas.leading_directions(result), as_samples(source)
    check_match(result, samples)
    passes = OutputPasses(Passes(samples, scheduler), samples.output_index(result.output))
    passes.passes.expect_more()
    projection = Projection(result.inputs, directions if _is_model(result) else directions[:, :2])
    # One diverged run would flatten all the others.
    kept = partial(_without, result.report.rows_set_aside if _is_model(result) else ())
    points = passes(Mapped(Scatter(projection), kept))
    if not points.count:
        raise DistridgeError(f"No run has finite inputs and a value of {result.output}. Evaluate the runs first.")
    cells = passes(Mapped(Density(projection, points.low, points.high), kept)) if points.count > MAX_POINTS else None
    unit = getattr(result, "unit", None) or samples.layout[result.output].unit
    return Shadow(result, points, cells, unit, np.isin(points.sample.numbers, samples.chosen))


def _without(numbers: tuple[int, ...], rows: Rows) -> Rows:
    return rows[~np.isin(rows.numbers, numbers)] if numbers else rows


def check_match(result: Any, samples: Samples) -> None:
    fitted, stored = result.inputs.names, samples.inputs.names
    if fitted != stored:
        place = next((k for k, pair in enumerate(zip(fitted, stored, strict=False)) if pair[0] != pair[1]), None)
        difference = (
            f"it has {len(fitted)} inputs and they have {len(stored)}"
            if place is None
            else f"its input {place + 1} is {fitted[place]!r} and theirs is {stored[place]!r}"
        )
        raise DistridgeError(f"This result is not of these runs: {difference}. Pass the runs it was made from.")
    if result.output not in samples.outputs:
        raise DistridgeError(
            f"This result is of {result.output!r}, and the runs have the outputs {list(samples.outputs)}. "
            "Pass the runs it was made from."
        )


def shadow(result: Any, source: Any, *, ax: "Axes | None" = None, scheduler: Any = None) -> "Axes":
    """The output against the first active variable of a model or a subspace. Over 10,000 runs make a density.

    A model adds the edges of its domain, and its profile, averaged over any further directions.

    `result` is the model or the subspace, and `source` its runs, which `scheduler` reads. `ax` is the Axes to draw on.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> runs = dr.Samples(x, np.exp(x[:, 0]) + x[:, 1], inputs=dr.Uniform(-1, 1))
        >>> model = dr.fit(runs, dim=2, degree=3)
        >>> ax = dr.plot.shadow(model, runs)
    """
    seen, ax = _seen(result, source, scheduler), canvas.axes(ax)
    points, runs = seen.points, f"{seen.points.count:,} runs"
    if seen.cells is None:
        for own, noun, colour, marker in (
            (~seen.chosen, "runs", canvas.BLUE, "o"),
            (seen.chosen, "chosen", canvas.GREEN, "^"),
        ):
            if len(rows := points.sample[own]):
                style: dict[str, Any] = {"color": colour, "marker": marker} | canvas.dots(points.count)
                ax.scatter(rows.x[:, 0], rows.f, label=f"{len(rows):,} {noun}", **style)
    else:
        # Even a cell with a single run stays visible.
        shade = np.ma.log(seen.cells.side)
        _image(ax, shade, points, -1, cmap="Blues", vmin=shade.min() - 0.4 * (np.ma.ptp(shade) or 1))
        ax.scatter([], [], color=canvas.BLUE, marker="s", label=runs)
    if _is_model(result):
        grid = np.linspace(points.low[0], points.high[0], CURVE_POINTS)
        ax.plot(grid, _profile(seen, grid[:, None]), color=canvas.ORANGE, linewidth=2, label=_profile_name(result, 1))
    ends = _domain(result)
    if ends is not None:
        ends = np.array([ends[:, 0].min(), ends[:, 0].max()])
    ax.set_xlim(_view(points, 0, ends))
    ax.set_ylim(_view(points, -1, None))
    if ends is not None and _fits(points, 0, ends):
        ax.vlines(ends, 0, 0.9, transform=ax.get_xaxis_transform(), label="domain", **EDGE)
    canvas.label(ax, "Active variable 1", canvas.titled(result.output, seen.unit))
    canvas.legend_in_headroom(ax)
    return ax


def shadow2d(result: Any, source: Any, *, ax: "Axes | None" = None, scheduler: Any = None) -> "Axes":
    """The runs in the plane of the first two active variables, coloured by the output. Over 10,000 make cell means.

    A model adds the outline of its domain, and its contours, averaged over any further directions.

    `result` is the model or the subspace, and `source` its runs, which `scheduler` reads. `ax` is the Axes to draw on.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> runs = dr.Samples(x, np.exp(x[:, 0]) + x[:, 1], inputs=dr.Uniform(-1, 1))
        >>> model = dr.fit(runs, dim=2, degree=3)
        >>> ax = dr.plot.shadow2d(model, runs)
    """
    if canvas.leading_directions(result).shape[1] < 2:
        raise DistridgeError("shadow2d needs two directions, and this result has one. Use shadow, or fit with dim=2.")
    seen, ax = _seen(result, source, scheduler), canvas.axes(ax)
    points, runs = seen.points, f"{seen.points.count:,} runs"
    plane = points.sample.x[:, :2]
    colours: dict[str, Any] = {"cmap": "viridis", "vmin": points.low[-1], "vmax": points.high[-1]}
    if seen.cells is None:
        marks = ax.scatter(plane[:, 0], plane[:, 1], c=points.sample.f, **colours, **canvas.dots(points.count))
        marks.set_alpha(1)
    else:
        marks = _image(ax, np.ma.divide(seen.cells.top_output, seen.cells.top), points, 1, **colours)
    ax.scatter([], [], color=marks.cmap(0.4), s=16, label=runs)
    ax.figure.colorbar(marks, ax=ax).set_label(canvas.titled(result.output, seen.unit), **canvas.LITERAL)
    if _is_model(result) and np.linalg.matrix_rank(plane - plane.mean(axis=0), rtol=1e-6) == 2:
        _contours(ax, seen, plane)
    corners = _domain(result)
    if corners is not None:
        ax.fill(*corners.T, fill=False, label="domain", **EDGE)
    ax.set_xlim(_view(points, 0, None if corners is None else corners[:, 0]))
    ax.set_ylim(_view(points, 1, None if corners is None else corners[:, 1]))
    canvas.label(ax, "Active variable 1", "Active variable 2")
    canvas.legend_in_headroom(ax)
    return ax


def _is_model(result: Any) -> bool:
    return hasattr(result, "profile")


def _seen(result: Any, source: Any, scheduler: Any) -> Shadow:
    if not isinstance(source, Shadow):
        return project(result, source, scheduler=scheduler)
    if source.result is not result:
        raise DistridgeError("These runs were projected for another result. Call project with this one.")
    return source


def _domain(result: Any) -> Array | None:
    """Points (K, 1 or 2) on the edge of the leading active variables' domain, if a model has a bounded one."""
    edge = domain(result).outline if _is_model(result) else None
    return None if edge is None else np.reshape(edge, (len(edge), -1))


def _fits(points: Points, column: int, edge: Array) -> bool:
    return bool(points.high[column] - points.low[column] >= MIN_VIEW * np.ptp(edge))


def _view(points: Points, column: int, edge: Array | None) -> tuple[float, float]:
    low, high = points.low[column], points.high[column]
    if edge is not None and _fits(points, column, edge):
        low, high = min(low, edge.min()), max(high, edge.max())
    margin = 0.05 * (high - low or abs(low) or 1)
    return low - margin, high + margin


def _image(ax: "Axes", cells: Array, points: Points, column: int, **colours: Any) -> Any:
    extent = (points.low[0], points.high[0], points.low[column], points.high[column])
    return ax.imshow(cells.T, extent=extent, origin="lower", aspect="auto", interpolation="nearest", **colours)


def _contours(ax: "Axes", seen: Shadow, plane: Array) -> None:
    """Only among the runs, beyond which the profile means little."""
    grid = np.stack(np.meshgrid(*np.linspace(plane.min(axis=0), plane.max(axis=0), CONTOUR_POINTS).T), axis=-1)
    inside = Delaunay(plane).find_simplex(grid) >= 0
    heights = np.ma.masked_all(inside.shape)
    heights[inside] = _profile(seen, grid[inside])
    if inside.any():
        ax.contour(grid[..., 0], grid[..., 1], heights, levels=8, colors="black", linewidths=0.7, linestyles="solid")
        ax.plot([], [], color="black", linewidth=0.7, label=_profile_name(seen.result, 2))


def _profile_name(model: Any, drawn: int) -> str:
    name = "model" if model.ridge is model else "ridge"
    return name if model.dim == drawn else f"{name}'s average"


def _profile(seen: Shadow, leading: Array) -> Array:
    """The model at leading active variables (K, n). With further ones, its mean over the runs near each point.

    Holding those at fixed values would show the model where no run can be, and miss the runs at the domain's ends.
    """
    model, runs, given = seen.result, seen.points.sample, leading.shape[1]
    if model.dim == given:
        return predicted(model.ridge.profile, leading)
    neighbours = min(len(runs), round(4 * given * len(runs) ** (2 / 3)))
    means, places, weights = np.empty(len(leading)), runs.x[:, :given].T.copy(), runs.weights
    first, second = np.triu_indices(given + 1)
    for index, point in enumerate(leading):
        # A local quadratic fit, since a plain local mean would flatten the curve.
        offsets = places - point[:, None]
        distances = np.sqrt(np.einsum("ij,ij->j", offsets, offsets))
        reach = 1.001 * np.partition(distances, neighbours - 1)[neighbours - 1] or 1
        near = np.flatnonzero(distances < reach)
        linear = np.vstack([np.ones(len(near)), offsets.take(near, 1) / reach])
        share = distances[near] / reach
        closeness = 1 - share * share * share
        terms, values = linear[first] * linear[second], seen.predicted[near]
        weighted = terms * (weights[near] * closeness * closeness * closeness)
        centre = weighted[0] @ values / weighted[0].sum()
        means[index] = centre + np.linalg.lstsq(weighted @ terms.T, weighted @ (values - centre))[0][0]
    return means
