"""Where among the inputs runs failed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.campaign.failure_regions import Range, Region, failure_regions
from distridge.campaign.report import REGION_VALUES, status
from distridge.data.location import ATTRIBUTE, Location
from distridge.data.sources import as_samples
from distridge.engine.tree import Passes
from distridge.errors import DistridgeError, check_choice
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace
from distridge.plot import canvas
from distridge.preparation import reader_of
from distridge.reductions.field import any_value
from distridge.reductions.rows import Mapped, Rows
from distridge.reductions.shadow import MAX_POINTS, Attempts

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Failures:
    """`failed` of the `tried` runs have no value. `sample` holds some or all of those tried."""

    inputs: InputSpace
    tried: int
    failed: int
    sample: Rows
    regions: list[Region]


def locate(source: Any, output: Any, scheduler: Any) -> Failures:
    """A campaign's store tells failed runs from pending ones. Elsewhere, a run without a value has failed."""
    samples = as_samples(source)
    campaign = status(source) if is_campaign(source) else None
    failed_rows = None if campaign is None else np.array([failure.row for failure in campaign.failures], int)
    attempts = Attempts(int(np.clip(REGION_VALUES // len(samples.inputs), 200, MAX_POINTS)), failed_rows)
    tried, failed, sample = reader_of(Passes(samples, scheduler), samples.layout.find(output))(
        Mapped(attempts, any_value)
    )
    if not tried:
        raise DistridgeError("No run has been tried yet. Evaluate the runs first.")
    regions = campaign.regions if campaign else failure_regions(sample.x, ~np.isfinite(sample.f), samples.inputs)
    return Failures(samples.inputs, tried, failed, sample, regions)


def failures(
    source: Any,
    *,
    ax: "Axes | None" = None,
    inputs: Sequence[str] | None = None,
    output: Any = 0,
    scheduler: Any = None,
) -> "Axes":
    """The runs with and without a value of `output` in the plane of two `inputs`, in physical units.

    By default these are the inputs in which failures cluster, and the ranges that `status` names are shaded.
    Of over 10,000 runs, a random sample is drawn.

    `source` has the runs, which `scheduler` reads. `ax` is the Axes to draw on, by default a new figure's.

    Example:
        >>> x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
        >>> ax = dr.plot.failures(dr.Samples(x, np.where(x[:, 0] > 0.5, np.nan, x[:, 1])))
    """
    found = source if isinstance(source, Failures) else locate(source, output, scheduler)
    runs, names = found.sample, found.inputs.names
    failed = ~np.isfinite(runs.f)
    chosen = _telling_inputs(found) if inputs is None else [check_choice("inputs", name, names) for name in inputs]
    if len(chosen) not in (1, 2):
        raise DistridgeError(f"inputs must name one or two inputs, got {len(chosen)}.")
    columns = [names.index(name) for name in chosen]
    x, y = runs.x[:, columns[0]], runs.x[:, columns[1]] if len(columns) == 2 else np.asarray(runs.number)
    ax, dots = canvas.axes(ax), canvas.dots(len(runs))
    ax.scatter(x[~failed], y[~failed], color=canvas.BLUE, label=f"{found.tried - found.failed:,} done", **dots)
    crosses: dict[str, Any] = dots | {"marker": "x", "linewidths": 1.2, "alpha": 1, "s": dots["s"] + 6}
    ax.scatter(x[failed], y[failed], color=canvas.ORANGE, label=f"{found.failed:,} failed", **crosses)
    canvas.input_axes(ax, found.inputs, columns, "Row")
    for region in found.regions:
        ranges = {each.input: each for each in (region, *region.narrowed_by)}
        if ranges.keys() & set(chosen):
            across, up = (
                _limits(ranges.get(name), values) for name, values in zip([*chosen, ""], (x, y), strict=False)
            )
            ax.fill_between(across, up[0], up[1], color=canvas.ORANGE, alpha=0.12, linewidth=0, zorder=0)
    canvas.legend_in_headroom(ax)
    canvas.plain_log_ticks(ax)
    return ax


def _limits(within: Range | None, values: Array) -> list[float]:
    low, high = (within.low, within.high) if within else (None, None)
    return [values.min() if low is None else low, values.max() if high is None else high]


def is_campaign(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    stamp: Any = Location.of(source).open_group().attrs.get(ATTRIBUTE, {})
    return "campaign" in stamp


def _telling_inputs(found: Failures) -> list[str]:
    """Those in which failures cluster, then those in which failed runs lie furthest from the middle."""
    failed = ~np.isfinite(found.sample.f)
    ranks = found.sample.x.argsort(axis=0).argsort(axis=0)
    lean = np.abs((failed - failed.mean()) @ ranks) * (np.ptp(found.sample.x, axis=0) > 0)
    others = [found.inputs.names[column] for column in np.argsort(-lean, kind="stable")[:2]]
    named = [each.input for region in found.regions for each in (region, *region.narrowed_by)]
    return list(dict.fromkeys([*named, *others]))[:2]
