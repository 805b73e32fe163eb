"""`record`: the results of runs that were made by hand go into a store."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from distridge.adaptive.by_hand.points import Points
from distridge.adaptive.by_hand.proposing import is_table
from distridge.adaptive.goals import proposer_for
from distridge.adaptive.history import History
from distridge.adaptive.planning import Planner, goal_store
from distridge.adaptive.reading import history_of_samples, stored_history
from distridge.campaign.designs import own_points
from distridge.campaign.report import Status, status_of
from distridge.data import merging
from distridge.data.campaign_store import CampaignStore
from distridge.data.goal_store import GoalBook, write_notes
from distridge.data.journal import Record
from distridge.data.ledger import Ledger
from distridge.data.location import Location
from distridge.data.reasons import Reasons, check_reason
from distridge.data.samples import Samples
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import OutputSpace
from distridge.tables.read import read_table

logger = logging.getLogger("distridge")

# In normalised inputs: a point that was printed with fewer digits is still its row.
SAME_POINT = 1e-3


def record(
    path: Any,
    points: Any,
    f: Any = None,
    grad: Any = None,
    *,
    outputs: Any = None,
    reason: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Status:
    """Store the results of runs that you made yourself. Giving the same ones again changes nothing.

    Args:
        path: the store. It is made if `points` came from `propose` and there is none.
        points: what `propose` gave, or some of the store's planned points in any order, as for `extend`. `Samples`, or
            the file of a table with a column for each input and output, bring their own results.
        f: (n,) or (n, k), or a mapping by output, as for `Samples`. A row with no value has failed.
        grad: in physical units, as for `Samples`.
        outputs: names for the columns of `f`, where the store has none yet, or the columns to take from a table.
        reason: allows points that were neither planned nor proposed, and is stored with them. "design" says that they
            are draws from the inputs' distribution. Any other word keeps them out of statistics.
        storage_options: for fsspec. They are never saved or printed.

    Returns:
        The status of the whole store.

    Example:
        >>> points = dr.propose("study.zarr", 4, inputs={"a": dr.Uniform(0, 1)}, minimize="drag")
        >>> dr.record("study.zarr", points, {"drag": points.inputs["a"] ** 2}).done
        4
    """
    check_reason(reason)
    location, proposed = Location.of(path, storage_options), points if isinstance(points, Points) else None
    if proposed is None and location.is_vacant():
        raise DistridgeError(f"{location} does not exist. Check the path, or plan its points with propose.")
    inputs, seed = (None, 0) if proposed is None else (proposed._space, proposed._goal.settings.get("seed", 0))
    with goal_store(location, inputs, seed) as store:
        ledger = store.ledger
        if ledger.state.successor:
            raise DistridgeError(f"A rerun has begun in {location}. Resume it before you record other runs.")
        given = history_of_samples(_runs(ledger, points, f, grad, outputs), ledger.inputs)
        _check_outputs(given, ledger)
        rows = _rows_for(given, stored_history(ledger, {}), 0 if proposed is None else proposed._after)
        if (new := rows < 0).any():
            if proposed is None and reason is None:
                raise DistridgeError(
                    f"Point {np.argmax(new)} of these runs is no planned row of {location}, or that row has another "
                    "result. Nothing was stored. Check its inputs, plan the points with propose(..., plan=True), or "
                    "add it with reason= (--reason): 'design' for a random draw, or another word for a choice."
                )
            rows[new] = len(ledger) + np.arange(new.sum())
            reasons = Reasons.of([reason or ""] * len(rows)) if proposed is None else _adopted(store, proposed, rows)
            store.append_chosen(given.x[new], reasons[new])
        store.save(_records(given, rows, ledger))
        _update_trace(store)
        return status_of(ledger)


def _runs(ledger: Ledger, points: Any, f: Any, grad: Any, outputs: Any) -> Samples:
    space, brings_results = ledger.inputs, is_table(points) or isinstance(points, Samples)
    if isinstance(points, str) and not brings_results:
        raise DistridgeError(f"{points} is no file. Give the path of a table, or the points with their results as f.")
    if brings_results == (f is not None) or (brings_results and grad is not None):
        raise DistridgeError("record needs either points with their results f, or Samples or a table's file alone.")
    if brings_results:
        runs = points if isinstance(points, Samples) else read_table(points, space.joint, outputs or "*")
        if runs.f is None or (runs.has_input_names and runs.inputs.names != space.names):
            raise DistridgeError(f"The runs need values, and the inputs {list(space.names[:20])} in that order.")
        if runs.has_input_names and runs.inputs.declared.any() and runs.inputs.labels != space.labels:
            raise DistridgeError("The runs have other categories than the store. Read them with its inputs.")
        own_points(space, runs.x[:])
        return runs
    x = own_points(space, points.x if isinstance(points, Points) else points)
    # A table's index says nothing of these points, so its rows go in order.
    runs = Samples(
        x, f if isinstance(f, Mapping) or hasattr(f, "columns") else np.atleast_1d(f), grad, None, space, outputs
    )
    has_names = outputs is not None or runs.layout != OutputSpace.unnamed((runs.layout.width,))
    is_named = ledger.stored.any() or ledger.state.declared_outputs
    if not has_names and is_named and runs.layout.width == ledger.layout.width:
        return Samples(x, runs.f, runs.grad, None, space, ledger.layout)
    return runs


def _check_outputs(given: History, ledger: Ledger) -> None:
    if not ledger.stored.any() or not given.done.any():
        return
    rows = np.arange(len(given))
    result = Record("result", rows, np.zeros(len(rows)), given.layout.names, given.f, details=given.layout.details)
    if misfit := next(merging.misfits([result], ledger.layout), None):
        raise DistridgeError(
            f"These results do not fit those in {ledger.objects.name}, which are {ledger.layout}. {misfit.reason} "
            "Nothing was stored."
        )


def _rows_for(given: History, known: History, first: int) -> Array:
    """For each run, the row from `first` on that lies at its point and awaits or has its result, or else −1."""
    rows = np.full(len(given), -1)
    if len(known) <= first:
        return rows
    places, which = np.unique(known.z[first:], axis=0, return_inverse=True)
    free: list[list[int]] = [[] for _ in places]
    # Pending rows come first, and then failed ones.
    order = np.argsort(known.failed[first:] + 2 * known.done[first:], kind="stable")
    for place, row in zip(which.ravel()[order].tolist(), (first + order).tolist(), strict=True):
        free[place].append(row)
    shared = [(known.layout[name].columns, given.layout[name].columns) for name in given.layout if name in known.layout]
    has_result, brings_result = known.done.tolist(), given.done.tolist()

    def differs(row: int, run: int) -> bool:
        pairs = ((known.f[row, ours], given.f[run, theirs]) for ours, theirs in shared)
        return any((abs(a - b) > 1e-9 * abs(a)).any() for a, b in pairs)

    distances, nearest = KDTree(places).query(given.z, p=np.inf)
    runs = np.flatnonzero(distances <= SAME_POINT)
    for run, place in zip(runs.tolist(), nearest[runs].tolist(), strict=True):
        for row in free[place]:
            if not (has_result[row] and brings_result[run] and differs(row, run)):
                free[place].remove(row)
                rows[run] = row
                break
    return rows


def _adopted(store: CampaignStore, points: Points, rows: Array) -> Reasons:
    """The reasons of points that were not planned, once the store has their goal and its notes."""
    book = GoalBook.read(store.objects)
    goal = book.take_up(points._goal)
    # Notes speak of rows by number. If others have come between, they would be taken for the wrong runs.
    if points._notes is not None and np.array_equal(rows, points._after + np.arange(len(rows))):
        write_notes(store.objects, goal, points._notes)
    book.write(store.objects)
    return points._reasons


def _records(given: History, rows: Array, ledger: Ledger) -> list[Record]:
    layout, grad = given.layout, given.grad
    if grad is not None and ledger.stamp["grad_units"] == "normalized":
        grad = grad * given.inputs.stretch(given.x)[:, None]
    # Their times are unknown. A row that lacks an output counts as run only if it has a time.
    has_all = layout.present(given.f).all(axis=1) & (not ledger.stored.any() or set(ledger.outputs) <= set(layout))
    values = np.where(np.isfinite(given.f), given.f, np.nan)
    result = Record("result", rows, np.where(has_all, np.nan, 0), layout.names, values, grad, details=layout.details)
    failure = Record("failure", rows, np.zeros(len(rows)), reason="It was recorded with no value")
    order = np.argsort(rows)
    records = result[order[given.done[order]]], failure[order[~given.done[order]]]
    return [each for each in records if len(each.rows)]


def _update_trace(store: CampaignStore) -> None:
    if goal := GoalBook.read(store.objects).present:
        try:
            planner = Planner(store, proposer_for({"kind": goal.kind, **goal.settings}, "The store's goal"))
            planner.goal.result = None
            planner.take_stock()
            planner.save()
        except DistridgeError as error:
            logger.warning("The results are stored. %s", error)
