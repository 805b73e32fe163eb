"""Where a campaign stands: its arrays and its journal, read together."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from distridge.data import journal, merging, run_store
from distridge.data.chunk_file import ChunkedArray, read_document
from distridge.data.journal import Record
from distridge.data.location import ATTRIBUTE, FORMAT_VERSIONS, read_stamp, renewed
from distridge.data.merging import any_finite, has_gradient
from distridge.data.objects import Objects
from distridge.data.reasons import ARRAYS, CODES, Reasons
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import OutputSpace
from distridge.numerics.space import InputSpace

NAMES = ("x", "f", "grad", "seconds", "weight", *ARRAYS)
# Stored only while they are set.
OPTIONAL_FIELDS = ("successor", "rerunning", "described", "open_ended")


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
    described: dict[str, Any] | None = None
    open_ended: bool = False


@dataclass
class Ledger:
    """One reading of a run store. It changes nothing, and is consistent even while a campaign runs.

    `stored` marks the rows that have a result in the arrays, `stored_grad` those with a gradient there, and `has` packs
    a bit for each output of theirs. `was_run` marks those that a campaign made, if any row lacks an output.
    `results` holds the rows that the journal adds to, in order and as they will be stored. `misfits` are its values
    that have no place in the `layout`. `foreign` names the arrays that another program added in a layout of its own.
    `upcoming` are the records of a rerun that has replaced nothing yet.
    """

    objects: Objects
    root: dict[str, Any]
    arrays: dict[str, ChunkedArray]
    foreign: list[str]
    layout: OutputSpace = field(init=False)
    stored: Array = field(init=False)
    stored_grad: Array = field(init=False)
    has: Array = field(init=False)
    was_run: Array = field(init=False)
    # The names of arrays, and their chunks.
    damaged: set[tuple[str, int]] = field(default_factory=set)
    keys: list[str] = field(default_factory=list)
    record_count: int = 0
    results: Record | None = None
    misfits: list[Record] = field(default_factory=list)
    others: list[Record] = field(default_factory=list)
    upcoming: list[Record] = field(default_factory=list)
    _found: list[Record] = field(default_factory=list)

    @classmethod
    def read(cls, objects: Objects, *, check_gradients: bool = False) -> Self:
        """`check_gradients` reads `grad` too, to find its damaged chunks."""
        while True:
            root = read_document(objects, "zarr.json")
            if root is None or read_stamp(root.get("attributes", {}), run_store.KIND, objects.name) is None:
                raise not_ours(objects.name)
            # Before the arrays: whatever leaves the journal meanwhile is in them by the time they are read.
            entries = journal.read_journal(objects)
            found = {name: array for name in NAMES if (array := ChunkedArray.open(objects, name))}
            arrays = {name: array for name, array in found.items() if array.is_plain}
            if root["attributes"][ATTRIBUTE].get("gradients_only"):
                raise DistridgeError(
                    f"{objects.name} holds gradients alone, so it cannot hold a campaign. Plan one with sample."
                )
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

    def restamped(
        self, layout: OutputSpace | None = None, inputs: InputSpace | None = None, **changes: Any
    ) -> dict[str, Any]:
        """The group's metadata with these changes to the state."""
        campaign = vars(replace(self.state, **changes))
        campaign = {name: value for name, value in campaign.items() if value or name not in OPTIONAL_FIELDS}
        stamp = self.stamp | {"format": FORMAT_VERSIONS[run_store.KIND], "campaign": campaign}
        stamp |= run_store.stamp_of(layout) if layout else {}
        stamp |= {"inputs": inputs.to_list()} if inputs else {}
        if changes.get("stale"):
            # So that whoever has the old results open cannot read on into the new.
            stamp["id"] = renewed(self.stamp["id"])
        root = self.root | {"attributes": self.root["attributes"] | {ATTRIBUTE: stamp}}
        # A copy of the arrays' metadata that someone has consolidated would go stale.
        root.pop("consolidated_metadata", None)
        return root

    @property
    def inputs(self) -> InputSpace:
        return InputSpace.from_list(self.stamp["inputs"])

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.layout.names

    def described_layout(self) -> OutputSpace:
        """With the units and coordinates that the user gave."""
        return self.layout.described_where_fitting(run_store.descriptions_in(self.stamp))

    def __len__(self) -> int:
        return self.arrays["x"].shape[0]

    def span(self, chunk: int, name: str = "x") -> slice:
        height = self.arrays[name].height
        return slice(chunk * height, min((chunk + 1) * height, len(self)))

    def damaged_spans(self) -> list[tuple[int, int]]:
        spans = (self.span(chunk, name) for name, chunk in self.damaged)
        return sorted({(span.start, span.stop) for span in spans})

    def damaged_rows(self) -> Array:
        rows = np.zeros(len(self), bool)
        for start, stop in self.damaged_spans():
            rows[start:stop] = True
        return rows

    def gaps(self, *, in_arrays: bool = False) -> tuple[Array, Array]:
        """The rows that have some outputs and lack others, and (rows, outputs) which they lack."""
        has, results = self.has, None if in_arrays else self.results
        valued = self.stored.copy()
        if results:
            has = has.copy()
            has[results.rows], valued[results.rows] = self._packed(results.values), True
        rows = np.flatnonzero(valued & (has != np.packbits(np.ones(len(self.layout), bool))).any(axis=1))
        return rows, np.unpackbits(has[rows], axis=1, count=len(self.layout)) == 0

    def counts(self) -> Array:
        """The number of rows that have each output in the arrays."""
        return np.asarray(self.stored.sum() - self.gaps(in_arrays=True)[1].sum(axis=0))

    def done(self) -> Array:
        """The rows that need no run. A campaign of differences adds gradients to its own earlier values.

        An output that a run did not give is undefined there. One that came missing with the store is still to be run.
        """
        needs_gradient = self.state.differences and not self.state.mixed
        done, was_run = self.stored & self.stored_grad if needs_gradient else self.stored.copy(), self.was_run.copy()
        if results := self.results:
            done[results.rows] = has_gradient(results) if needs_gradient else True
            was_run[results.rows] |= np.isfinite(results.seconds)
        lacking = self.gaps()[0]
        done[lacking] &= was_run[lacking]
        return done

    def valued(self) -> Array:
        """The rows that have a value, in the arrays or in the journal."""
        return self.stored | self._rows_of([self.results] if self.results else [])

    def failed(self) -> Array:
        return self._rows_of([*(r for r in self.others if r.kind == "failure"), *self.misfits]) & ~self.done()

    def incomplete(self) -> Array:
        """The rows that are done, and lack an output or a derivative whose step failed."""
        incomplete = self._failed_steps()
        incomplete[self.gaps()[0]] = True
        return incomplete & self.done()

    def unfinished(self, kind: str) -> list[Record]:
        """The points, or the latest failures, of the rows that are not done or whose steps failed."""
        done, kept = self.done(), []
        closed = done & ~self._failed_steps()
        for record in sorted((r for r in self.others if r.kind == kind), key=lambda r: -r.time):
            wanted = ~closed[record.rows] & (kind == "point" or record.column >= 0 or ~done[record.rows])
            if wanted.any():
                kept.append(record if wanted.all() else record[wanted])
                closed[record.rows[wanted]] = kind == "failure"
        return kept

    def stored_record(self, rows: Array) -> Record:
        """These rows of the arrays, as a result that is older than any other."""
        shape = len(rows), self.layout.width
        seconds = self.column("seconds", rows) if "seconds" in self.arrays else np.full(len(rows), np.nan)
        grad = self.column("grad", rows).reshape(*shape, -1) if "grad" in self.arrays else None
        values = self.column("f", rows).reshape(shape)
        return Record("result", rows, seconds, self.outputs, values, grad, time=0.0, details=self.layout.details)

    def better_layout(self) -> OutputSpace | None:
        """Another than that of the arrays, if runs have given a new output, or a shape that should take over."""
        if not self.stored.any() or merging.all_fit(self._found, self.layout):
            return None
        # Copies of stored rows have no time, and no second vote.
        newer = merging.ballots(record for record in self._found if record.time or record.reason)
        cast = [merging.Ballot(self.layout, int(self.stored.sum()), self.counts()), *newer]
        layout = merging.elected(cast, run_store.descriptions_in(self.stamp), self.outputs)
        return None if layout == self.layout else layout

    def leave_journal(self, keys: list[str], kept: list[Record]) -> None:
        """Only these objects are left, with the misfits and these other records."""
        self.keys, self.record_count = keys, len(kept) + len(self.misfits)
        self.results, self._found, self.others = None, self.misfits, kept

    def forget_arrays(self) -> None:
        self.layout = run_store.layout_in(self.stamp)
        self.stored, self.stored_grad, self.was_run = np.zeros((3, len(self)), bool)
        self.has = np.zeros((len(self), -(-len(self.layout) // 8)), np.uint8)

    def grow(self) -> None:
        """Take in the rows that were appended to the arrays."""
        for name in ("stored", "stored_grad", "was_run", "has"):
            marks = getattr(self, name)
            setattr(
                self, name, np.concatenate([marks, np.zeros((len(self) - len(marks), *marks.shape[1:]), marks.dtype)])
            )

    def note_stored(self, results: Record) -> None:
        self.stored[results.rows], self.has[results.rows] = True, self._packed(results.values)
        self.stored_grad[results.rows] = has_gradient(results)
        self.was_run[results.rows] |= np.isfinite(results.seconds)

    def column(self, name: str, rows: Array) -> Array:
        """These rows, in ascending order, of an array. Each chunk is read once."""
        array = self.arrays[name]
        values = np.full((len(rows), *array.shape[1:]), np.nan)
        for chunk, part in by_chunk(rows, array.height).items():
            block = array.require(chunk) if name in ("x", CODES) else array.read(chunk)
            if block is not None:
                values[part] = block[rows[part] % array.height]
        return values

    def reasons(self) -> Reasons:
        if CODES not in self.arrays:
            return Reasons.none(len(self))
        codes, scores = (self.column(name, np.arange(len(self))) for name in ARRAYS)
        return Reasons.decoded(codes, scores, self.arrays[CODES].metadata["attributes"])

    def _packed(self, values: Array) -> Array:
        return np.packbits(self.layout.present(values), axis=1)

    def _rows_of(self, records: list[Record]) -> Array:
        marks = np.zeros(len(self), bool)
        for record in records:
            marks[record.rows] = True
        return marks

    def _failed_steps(self) -> Array:
        return self._rows_of([record for record in self.others if record.kind == "failure" and record.column >= 0])

    def _scan(self, gradients: bool) -> None:
        self.forget_arrays()
        if self.state.stale:
            return
        for name in ("f", "grad") if gradients and "grad" in self.arrays else ("f",):
            array = self.arrays[name]
            for chunk in range(-(-len(self) // array.height)):
                span, block = self.span(chunk, name), array.read(chunk)
                if block is None:
                    self.damaged.add((name, chunk))
                elif name == "f":
                    self.has[span] = self._packed(block[: span.stop - span.start])
                else:
                    self.stored_grad[span] = any_finite(block[: span.stop - span.start])
        self.stored = self.has.any(axis=1) & ~self.damaged_rows()
        if len(lacking := self.gaps(in_arrays=True)[0]) and "seconds" in self.arrays:
            self.was_run[lacking] = np.isfinite(self.column("seconds", lacking))

    def _take(self, entries: dict[str, list[Record]]) -> None:
        current = journal.task_folder(self.state.epoch, "")
        successor = self.state.successor
        following = (journal.task_folder(successor["epoch"], ""),) if successor else ()
        self.keys = [key for key in entries if not key.startswith(following)]
        self.upcoming = [record for key in entries if key.startswith(following) for record in entries[key]]
        records = [record for key in entries if key.startswith(current) for record in entries[key]]
        results = [record for record in records if record.kind == "result"]
        self.record_count, self._found, self.results, self.misfits = len(records), results, None, []
        self.others = [record for record in records if record.kind != "result"]
        if not results:
            return
        if not self.stored.any():
            self.layout = merging.elected(merging.ballots(results), run_store.descriptions_in(self.stamp))
            self.has = np.zeros((len(self), -(-len(self.layout) // 8)), np.uint8)
        self.results = merging.merged(results, self.layout)
        if self.results and len(again := self.results.rows[self.stored[self.results.rows]]):
            older = replace(self.stored_record(again), seconds=np.full(len(again), np.nan))
            self.results = merging.merged([self.results], self.layout, older)
        self.misfits = self._still_wanted(list(merging.misfits(results, self.layout)))
        if self._failed_steps().any():
            self._drop_steps_tried_since(results)

    def _still_wanted(self, misfits: list[Record]) -> list[Record]:
        """The latest for each row and output, unless the row has had values in their place since."""
        if not misfits:
            return []
        valued, (lacking, lacks) = self.valued(), self.gaps()
        closed: dict[tuple[str, ...], Array] = {}
        kept = []
        for record in sorted(misfits, key=lambda record: -record.time):
            if record.outputs not in closed:
                name = record.outputs[0]
                closed[record.outputs] = valued.copy()
                if name in self.layout:
                    closed[record.outputs][lacking[lacks[:, self.outputs.index(name)]]] = False
            if (wanted := ~closed[record.outputs][record.rows]).any():
                kept.append(record[wanted])
                closed[record.outputs][record.rows] = True
        return kept

    def _drop_steps_tried_since(self, results: list[Record]) -> None:
        """A result of differences bears the time at which its steps began."""
        latest = np.zeros(len(self))
        for record in results:
            latest[record.rows] = np.maximum(latest[record.rows], record.time)
        current = (r[latest[r.rows] <= r.time] if r.kind == "failure" and r.column >= 0 else r for r in self.others)
        self.others = [record for record in current if len(record.rows)]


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
