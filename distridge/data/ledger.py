"""Where a campaign stands: its arrays and its journal, read together."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from distridge.data import journal, run_store
from distridge.data.chunk_file import ChunkedArray, read_document
from distridge.data.journal import Record
from distridge.data.location import ATTRIBUTE, read_stamp
from distridge.data.objects import Objects
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace

NAMES = ("x", "f", "grad", "seconds", "weight")
# Stored only while they are set.
RERUN_FIELDS = ("successor", "rerunning")


@dataclass(frozen=True)
class State:
    """The `campaign` entry of a store's stamp. docs/simulators.md describes each field."""

    epoch: str = "first"
    simulator: dict[str, list[str]] | None = None
    declared_outputs: list[str] | None = None
    mixed: bool = False
    differences: bool = False
    stale: bool = False
    complete: int | None = None
    successor: dict[str, Any] | None = None
    rerunning: bool = False


@dataclass
class Ledger:
    """One reading of a run store. It changes nothing, and is consistent even while a campaign runs.

    `stored` marks the rows whose result is in the arrays, and `stored_grad` those with a gradient there.
    `results` holds the newer ones from the journal, one for each row, in order. `foreign` names the arrays that
    another program added in a layout of its own. `upcoming` are the records of a rerun that has replaced nothing yet.
    """

    objects: Objects
    root: dict[str, Any]
    arrays: dict[str, ChunkedArray]
    foreign: list[str]
    stored: Array = field(init=False)
    stored_grad: Array = field(init=False)
    damaged: set[int] = field(default_factory=set)
    keys: list[str] = field(default_factory=list)
    results: Record | None = None
    others: list[Record] = field(default_factory=list)
    upcoming: list[Record] = field(default_factory=list)

    @classmethod
    def read(cls, objects: Objects, *, check_gradients: bool = False) -> Self:
        """`check_gradients` reads `grad` too, to find its damaged chunks."""
        while True:
            # The journal comes first: whatever leaves it meanwhile is in the arrays by the time they are read.
            entries = journal.read_journal(objects)
            root = read_document(objects, "zarr.json")
            if root is None or read_stamp(root.get("attributes", {}), run_store.KIND, objects.name) is None:
                raise not_ours(objects.name)
            found = {name: array for name in NAMES if (array := ChunkedArray.open(objects, name))}
            arrays = {
                name: array
                for name, array in found.items()
                if array.is_plain and array.height == found.get("x", array).height
            }
            if not {"x", "f"} <= set(arrays):
                raise DistridgeError(f"x or f in {objects.name} was removed or rewritten. Restore it from a copy.")
            ledger = cls(objects, root, arrays, sorted(set(found) - set(arrays)))
            ledger._scan(check_gradients or ledger.state.differences)
            if read_document(objects, "zarr.json") == root:
                ledger._take(entries)
                return ledger

    def refresh(self, skip: Collection[str] = ()) -> None:
        """Read the journal again, but for the folders `skip`. Only the sole writer knows the arrays are as before."""
        self._take(journal.read_journal(self.objects, skip=skip))

    @property
    def stamp(self) -> dict[str, Any]:
        return self.root["attributes"][ATTRIBUTE]

    @property
    def state(self) -> State:
        return State(**self.stamp.get("campaign", {}))

    def restamped(self, outputs: Sequence[str] | None = None, **changes: Any) -> dict[str, Any]:
        """The group's metadata with these changes to the state."""
        campaign = asdict(replace(self.state, **changes))
        campaign = {name: value for name, value in campaign.items() if value or name not in RERUN_FIELDS}
        stamp = self.stamp | {"outputs": list(outputs or self.stamp["outputs"]), "campaign": campaign}
        root = self.root | {"attributes": self.root["attributes"] | {ATTRIBUTE: stamp}}
        # A copy of the arrays' metadata that someone has consolidated would go stale.
        root.pop("consolidated_metadata", None)
        return root

    @property
    def inputs(self) -> InputSpace:
        return InputSpace.from_list(self.stamp["inputs"])

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.results.outputs if self.results else tuple(self.stamp["outputs"])

    def __len__(self) -> int:
        return self.arrays["x"].shape[0]

    def span(self, chunk: int) -> slice:
        height = self.arrays["x"].height
        return slice(chunk * height, min((chunk + 1) * height, len(self)))

    def done(self) -> Array:
        """The rows that need no run. A campaign of differences adds gradients to its own earlier values."""
        needs_gradient = self.state.differences and not self.state.mixed
        done = self.stored & self.stored_grad if needs_gradient else self.stored.copy()
        if self.results:
            done[self.results.rows[has_gradient(self.results)] if needs_gradient else self.results.rows] = True
        return done

    def failed(self) -> Array:
        failed = np.zeros(len(self), bool)
        for record in self.others:
            if record.kind == "failure":
                failed[record.rows] = True
        return failed & ~self.done()

    def unfinished(self, kind: str) -> list[Record]:
        """The points, or the latest failures, of the rows that are not done."""
        closed, kept = self.done(), []
        for record in sorted((r for r in self.others if r.kind == kind), key=lambda r: -r.time):
            wanted = ~closed[record.rows]
            if wanted.any():
                kept.append(record if wanted.all() else record[wanted])
                closed[record.rows] |= kind == "failure"
        return kept

    def column(self, name: str, rows: Array) -> Array:
        """These rows, in ascending order, of an array. Each chunk is read once."""
        array = self.arrays[name]
        values = np.full((len(rows), *array.shape[1:]), np.nan)
        for chunk, part in by_chunk(rows, array.height).items():
            block = array.require(chunk) if name == "x" else array.read(chunk)
            if block is not None:
                values[part] = block[rows[part] % array.height]
        return values

    def _scan(self, gradients: bool) -> None:
        self.stored, self.stored_grad = np.zeros((2, len(self)), bool)
        if self.state.stale:
            return
        marks = {"f": self.stored} | ({"grad": self.stored_grad} if gradients and "grad" in self.arrays else {})
        for chunk in self.arrays["x"].chunks:
            span = self.span(chunk)
            for name, mark in marks.items():
                block = self.arrays[name].read(chunk)
                if block is None:
                    self.damaged.add(chunk)
                    self.stored[span] = False
                else:
                    mark[span] = _any_finite(block)[: span.stop - span.start]

    def _take(self, entries: dict[str, list[Record]]) -> None:
        current = journal.task_folder(self.state.epoch, "")
        successor = self.state.successor
        following = (journal.task_folder(successor["epoch"], ""),) if successor else ()
        self.keys = [key for key in entries if not key.startswith(following)]
        self.upcoming = [record for key in entries if key.startswith(following) for record in entries[key]]
        records = [record for key in entries if key.startswith(current) for record in entries[key]]
        self.others = [record for record in records if record.kind != "result"]
        results = [record for record in records if record.kind == "result"]
        self.results = None
        if not results:
            return
        outputs = tuple(self.stamp["outputs"])
        if not self.stored.any():
            # The first results settle what the outputs are, by majority, as one of them may be nonsense.
            votes: Counter[tuple[str, ...]] = Counter()
            for record in results:
                votes[record.outputs] += len(record.rows)
            outputs = votes.most_common(1)[0][0]
        for odd in (record for record in results if set(record.outputs) != set(outputs)):
            reason = f"The simulator returned the outputs {list(odd.outputs)}, and {list(outputs)} on other rows."
            self.others.append(Record("failure", odd.rows, odd.seconds, reason=reason, time=odd.time))
        if agreeing := [record for record in results if set(record.outputs) == set(outputs)]:
            self.results = _joined(agreeing, outputs)


def not_ours(name: object) -> DistridgeError:
    return DistridgeError(
        f"{name} was not written by distridge, so it cannot hold a campaign. Plan one with sample, or copy these "
        "runs with open_zarr(path).to_zarr(new_path)."
    )


def by_chunk(rows: Array, height: int) -> dict[int, slice]:
    """The part of the ascending `rows` that lies in each chunk."""
    if not len(rows):
        return {}
    chunks = range(rows[0] // height, rows[-1] // height + 1)
    edges = np.searchsorted(rows, np.arange(chunks.start, chunks.stop + 1) * height).tolist()
    return {chunk: slice(a, b) for chunk, a, b in zip(chunks, edges, edges[1:], strict=False) if b > a}


def _any_finite(block: Array) -> Array:
    return np.asarray(np.isfinite(block).reshape(len(block), -1).any(axis=1))


def has_gradient(record: Record) -> Array:
    # A result's gradient is whole or absent for each output.
    return np.zeros(len(record.rows), bool) if record.grad is None else _any_finite(record.grad[:, :, 0])


def _joined(records: list[Record], outputs: tuple[str, ...]) -> Record:
    """One record in row order. Of a row that ran twice, the result with a gradient counts, or else the first."""
    records = sorted(records, key=lambda record: (record.rows[0], record.time))
    inputs = next((record.grad.shape[2] for record in records if record.grad is not None), None)
    values, grads = [], []
    for record in records:
        order = slice(None) if record.outputs == outputs else [record.outputs.index(name) for name in outputs]
        values.append(record.values[:, order])
        if inputs:
            absent = record.grad is None
            grads.append(np.full((*record.values.shape, inputs), np.nan) if absent else record.grad[:, order])
    rows, seconds = (np.concatenate([getattr(record, name) for record in records]) for name in ("rows", "seconds"))
    joined = Record("result", rows, seconds, outputs, np.concatenate(values), np.concatenate(grads) if grads else None)
    if (np.diff(rows) > 0).all():
        return joined
    ranked = np.lexsort((~has_gradient(joined), rows))
    return joined[ranked[np.unique(rows[ranked], return_index=True)[1]]]
