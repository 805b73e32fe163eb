"""A `History` from a store or from `Samples`, and its updates as a campaign goes on."""

from dataclasses import replace
from typing import Any

import numpy as np

from distridge.adaptive.history import History
from distridge.data.goal_store import Goal, GoalBook, read_notes
from distridge.data.journal import Record
from distridge.data.ledger import Ledger
from distridge.data.location import Location
from distridge.data.merging import all_fit, any_finite, merged
from distridge.data.objects import Objects
from distridge.data.reasons import Reasons
from distridge.data.samples import Samples
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import OutputSpace
from distridge.numerics.space import InputSpace


def blank_history(inputs: InputSpace) -> History:
    x, f = np.empty((0, len(inputs))), np.empty((0, 1))
    return _history(inputs, OutputSpace(("f",)), {"x": x, "f": f}, np.empty(0, bool), Reasons.none(0), {})


def read_history(path: Any, goal: Goal | None = None) -> History:
    """With the notes of this goal, or of the store's present one. It only reads, so the campaign may be running."""
    location = Location.of(path)
    objects = Objects.of(location.open_group(), location)
    ledger = Ledger.read(objects, check_gradients=True)
    return stored_history(ledger, read_notes(objects, goal or GoalBook.read(objects).present))


def stored_history(ledger: Ledger, notes: dict[str, Any], *, is_rerun: bool = False) -> History:
    """With `is_rerun`, the results that are about to be replaced are left out."""
    rows, width, inputs = np.arange(len(ledger)), ledger.layout.width, ledger.inputs
    arrays: dict[str, Array] = {name: ledger.column(name, rows) for name in ("x", "weight") if name in ledger.arrays}
    arrays["f"] = np.full((len(rows), width), np.nan)
    stored = ledger.stored_record(rows[ledger.stored]) if ledger.stored.any() else None
    for record in () if is_rerun else filter(None, (stored, ledger.results)):
        arrays["f"][record.rows] = record.values
        if record.grad is not None:
            arrays.setdefault("grad", np.full((len(rows), width, len(inputs)), np.nan))[record.rows] = record.grad
    failed, units = ledger.failed() & (not is_rerun), ledger.stamp["grad_units"]
    return _history(inputs, ledger.described_layout(), arrays, failed, ledger.reasons(), notes, units)


def history_of_samples(runs: Samples, inputs: InputSpace) -> History:
    """A row that has no value counts as failed."""
    arrays = {name: np.array(array[:], float) for name, array in runs.arrays.items()}
    arrays["f"] = arrays["f"].reshape(len(runs), runs.layout.width)
    if "grad" in arrays:
        arrays["grad"] = arrays["grad"].reshape(*arrays["f"].shape, len(inputs))
    reasons = runs.reasons or Reasons.none(len(runs))
    return _history(inputs, runs.layout, arrays, np.ones(len(runs), bool), reasons, {}, runs.grad_units)


def _history(
    inputs: InputSpace,
    layout: OutputSpace,
    arrays: dict[str, Array],
    failed: Array,
    reasons: Reasons,
    notes: dict[str, Any],
    grad_units: str = "physical",
) -> History:
    x, f, grad = arrays["x"], arrays["f"], arrays.get("grad")
    # A table may have empty cells, and rows that its weights rule out. They keep their numbers, as failed runs.
    lacks = ~np.isfinite(inputs.warp(x))
    unusable = lacks.any(axis=1) | (arrays.get("weight", 1) == 0)
    if unusable.any():
        x, f[unusable] = np.where(lacks, inputs.snapped(inputs.denormalize(np.zeros(len(inputs)))), x), np.nan
    done = any_finite(f)
    grad = None if grad is None else _physical(grad, x, inputs, grad_units)
    return History(inputs, layout, x, f, grad, done, (failed | unusable) & ~done, reasons.words, reasons.scores, notes)


def _physical(grad: Array, x: Array, inputs: InputSpace, units: str) -> Array:
    if units == "physical":
        return grad
    return grad / np.where(inputs.continuous, inputs.stretch(x), np.nan)[:, None]


def with_planned(history: History, x: Array, reasons: Reasons) -> History:
    def longer(array: Array, blank: Any) -> Array:
        return np.concatenate([array, np.full((len(x), *array.shape[1:]), blank)])

    return replace(
        history,
        x=np.concatenate([history.x, x]),
        f=longer(history.f, np.nan),
        grad=None if history.grad is None else longer(history.grad, np.nan),
        done=longer(history.done, False),
        failed=longer(history.failed, False),
        reasons=np.concatenate([history.reasons, reasons.words]),
        scores=np.concatenate([history.scores, reasons.scores]),
    )


def with_finished(history: History, records: list[Record], grad_units: str) -> History | None:
    """None where only the store can tell what a result changes: if it is the first of its kind, or its row had one."""
    results = [record for record in records if record.kind == "result"]
    failed = history.failed.copy()
    for record in records:
        failed[record.rows] |= record.kind == "failure" and ~history.done[record.rows]
    if not results:
        return replace(history, failed=failed)
    if not (history.done.any() and all_fit(results, history.layout)) or not (new := merged(results, history.layout)):
        return None
    if not history.pending[new.rows].all() or (history.grad is None and new.grad is not None):
        return None
    f, done, grad = history.f.copy(), history.done.copy(), history.grad
    f[new.rows], done[new.rows] = new.values, True
    if grad is not None and new.grad is not None:
        grad = grad.copy()
        grad[new.rows] = _physical(new.grad, history.x[new.rows], history.inputs, grad_units)
    return replace(history, f=f, grad=grad, done=done, failed=failed & ~done)
