"""How a goal's answer has moved as its runs ended."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from distridge.campaign.report import Status, status
from distridge.data.goal_store import Goal
from distridge.errors import DistridgeError
from distridge.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Positive values that span this factor get a logarithmic axis.
LOG_SPAN = 30


def progress(path: Any, *, ax: "Axes | None" = None, storage_options: Mapping[str, Any] | None = None) -> "Axes":
    """The answer of a store's goal against the finished runs, with its interval where it has one.

    Args:
        path: the store, whose campaign may be running, or its `status`.
        ax: the Axes to draw on.
        storage_options: for fsspec.

    Example:
        >>> points = dr.propose("study.zarr", 4, inputs={"a": dr.Uniform(0, 1)}, minimize="f")
        >>> _ = dr.record("study.zarr", points, points.x[:, 0])
        >>> dr.plot.progress("study.zarr").get_ylabel()
        'Least f'
    """
    report = path if isinstance(path, Status) else status(path, storage_options=storage_options)
    goal = report.goal
    if goal is None or not goal.trace:
        lack = "has no answer yet to its goal. Give it more runs" if goal else "has had no goal. Pursue one"
        raise DistridgeError(f"{report.store} {lack} with optimize, reliability, explore, calibrate or propose.")
    table = [[each["runs"], each["value"], *(each["interval"] or (None, None))] for each in goal.trace]
    runs, values, low, high = np.array(table, float).T
    ax = canvas.axes(ax)
    ax.step(runs, values, where="post", color=canvas.BLUE, marker="o", markevery=[-1], label="Answer so far")
    if (values > 0).all() and values.max() > LOG_SPAN * values.min():
        ax.set_yscale("log")
    if not np.isnan(low).all():
        ax.fill_between(runs, low, high, step="post", color=canvas.BLUE, alpha=0.18, linewidth=0, label="Its interval")
        ax.vlines(runs[-1], low[-1], high[-1], color=canvas.BLUE)
    if tolerance := goal.settings.get("tolerance"):
        ax.axhline(tolerance, color=canvas.ORANGE, linestyle="--", label="Tolerance")
    if len(ax.get_legend_handles_labels()[0]) > 1:
        canvas.legend(ax)
    canvas.label(ax, "Finished runs", _quantity(goal, report))
    canvas.count_along_x(ax)
    return ax


def _quantity(goal: Goal, report: Status) -> str:
    settings = goal.settings
    if goal.kind == "optimize":
        name = settings.get("maximize") or settings.get("minimize") or report.outputs[0]
        unit = report.layout[name].unit if name in report.layout else None
        return f"{'Greatest' if settings.get('maximize') else 'Least'} {canvas.titled(name, unit)}"
    if goal.kind == "reliability":
        return f"Probability of {canvas.short(str(settings['event']))}"
    return {"explore": "Validated error", "calibrate": "Least misfit, in deviations of the noise"}.get(
        goal.kind, "Answer"
    )
