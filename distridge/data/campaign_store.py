"""Changes to a run store by its sole writer, ordered so that a kill at any moment loses nothing."""

import logging
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from distridge.data import journal, observed, replaced, run_store
from distridge.data.chunk_file import ChunkedArray, write_document, write_group
from distridge.data.lease import sole_writer
from distridge.data.ledger import Ledger, by_chunk, has_gradient, not_ours
from distridge.data.location import Location, read_stamp
from distridge.data.objects import Objects
from distridge.data.observed import Observed
from distridge.errors import DistridgeError
from distridge.numerics.arrays import Array
from distridge.numerics.space import InputSpace, default_names

logger = logging.getLogger("distridge")


def create_campaign(
    location: Location, inputs: InputSpace, rows: int, blocks: Iterable[Array], design: dict[str, Any], overwrite: bool
) -> None:
    """A new store whose x holds the blocks, and whose f is NaN."""
    planned = ({"x": x, "f": np.full(len(x), np.nan)} for x in blocks)
    run_store.write_runs(location, planned, inputs, ["f"], rows=rows, may_grow=True, overwrite=overwrite, design=design)


@contextmanager
def writing(location: Location) -> Iterator["CampaignStore"]:
    """The store, for this process alone to change. What earlier campaigns left in the journal is compacted."""
    # Read-only first, as opening a mistyped path to write would make a folder there.
    if read_stamp(location.open_group().attrs, run_store.KIND, location) is None:
        raise not_ours(location)
    objects = Objects.of(location.open_group("r+"), location)
    with sole_writer(objects) as guarded:
        store = CampaignStore(Ledger.read(guarded, check_gradients=True))
        if store.ledger.foreign:
            raise DistridgeError(
                f"{', '.join(store.ledger.foreign)} in {location} was written by another program. Make a store "
                "that can hold a campaign with open_zarr(path).to_zarr(new_path)."
            )
        store.recover()
        yield store


def _new_name() -> str:
    return uuid.uuid4().hex[:8]


class CampaignStore:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.objects = ledger.objects

    def update(self, **changes: Any) -> None:
        """Change the campaign's state, or its `outputs`, in one atomic write."""
        root = self.ledger.restamped(**changes)
        if root != self.ledger.root:
            write_document(self.objects, "zarr.json", root)
            self.ledger.root = root

    def update_running(self, **changes: Any) -> None:
        """Change what is recorded of the simulator that runs now, which may be that of the successor."""
        successor = self.ledger.state.successor
        self.update(**{"successor": successor | changes} if successor else changes)

    def recover(self) -> None:
        ledger = self.ledger
        if "campaign" not in ledger.stamp:
            # Results are worth nothing without their x, which was written without flushing.
            self.objects.flush(contents=True)
            # As a group, the folder of the journal draws no warning from programs that list the store.
            write_group(self.objects, "campaign/", {})
            named = ledger.outputs not in (("f",), default_names("f", len(ledger.outputs)))
            self.update(mixed=bool(ledger.stored.any()), declared_outputs=list(ledger.outputs) if named else None)
        for name, array in ledger.arrays.items():
            # An extension was cut short.
            if array.shape[0] != len(ledger):
                ledger.arrays[name] = array.resized(len(ledger))
                ledger.arrays[name].publish()
        for chunk in sorted(ledger.damaged):
            self._set_aside(chunk)
        ledger.damaged.clear()
        self._absorb()
        self._succeed_if_due(())

    @property
    def epoch(self) -> str:
        """The one that runs are saved under now."""
        state = self.ledger.state
        return state.successor["epoch"] if state.successor else state.epoch

    def new_epoch(self, simulator: dict[str, list[str]], *, rerunning: bool) -> None:
        """Forget failures and stencil points, and keep the results."""
        mixed = bool(self.ledger.stored.any())
        self.update(epoch=_new_name(), simulator=simulator, mixed=mixed, successor=None, rerunning=rerunning)
        self.compact()

    def plan_successor(self, simulator: dict[str, list[str]]) -> None:
        """Begin an epoch whose first result will replace those of this one."""
        self.update(successor={"epoch": _new_name(), "simulator": simulator})
        self.ledger.refresh()

    def compact(self, busy: Collection[str] = ()) -> None:
        """Move the journal's results into the arrays. The folders `busy` stay, as their tasks may yet run again."""
        self.ledger.refresh(skip=busy)
        self._absorb()
        self._succeed_if_due(busy)

    def tidy_observations(self) -> None:
        """Merge those of the running epoch, and delete those of epochs that are over."""
        seen = Observed.read(self.objects, self.epoch)
        if len(seen.keys) > 1:
            seen.replace(self.objects, self.epoch)
        living = tuple(f"{observed.FOLDER}/{epoch}/" for epoch in (self.epoch, self.ledger.state.epoch))
        self.objects.delete([key for key in self.objects.keys(observed.FOLDER) if not key.startswith(living)])

    def append(self, blocks: Iterable[Array], **attributes: Any) -> None:
        """Add planned rows, and give x these attributes."""
        run_store.append_rows(self.ledger.arrays, ({"x": x} for x in blocks), attributes)
        self.ledger = Ledger.read(self.objects)

    def _succeed_if_due(self, busy: Collection[str]) -> None:
        ledger = self.ledger
        if not any(record.kind == "result" for record in ledger.upcoming):
            return
        logger.warning(replaced.advice(self.objects, replaced.keep(ledger)))
        successor = ledger.state.successor or {}
        self.update(**successor, successor=None, rerunning=True, stale=True, mixed=False, complete=None)
        ledger.stored[:] = ledger.stored_grad[:] = False
        self.compact(busy)

    def _absorb(self) -> None:
        ledger = self.ledger
        if ledger.outputs != tuple(ledger.stamp["outputs"]):
            if len(ledger.outputs) == len(ledger.stamp["outputs"]):
                self.update(outputs=ledger.outputs)
            else:
                self.update(outputs=ledger.outputs, stale=True)
        if ledger.results or ledger.state.stale:
            self._write_results()
        kept = [*ledger.unfinished("failure"), *ledger.unfinished("point")]
        folder = journal.task_folder(ledger.state.epoch, "kept")
        tidy = len(ledger.keys) == 1 and ledger.keys[0].startswith(folder) and len(kept) == len(ledger.others)
        if ledger.keys and not (tidy and kept):
            fresh = [journal.write_records(self.objects, folder, kept)] if kept else []
            self.objects.delete(ledger.keys)
            ledger.keys = fresh
        ledger.results, ledger.others = None, kept
        self.update(complete=len(ledger) if ledger.done().all() else None)

    def _write_results(self) -> None:
        ledger, results, stale = self.ledger, self.ledger.results, self.ledger.state.stale
        rows, inputs = ledger.arrays["x"].shape
        height = ledger.arrays["x"].height
        outputs = (len(ledger.outputs),) if len(ledger.outputs) > 1 else ()
        # f comes last: a row that has its value has everything.
        shapes = {"grad": (rows, *outputs, inputs), "seconds": (rows,), "f": (rows, *outputs)}
        for name, shape in shapes.items():
            fresh = getattr(results, "values" if name == "f" else name, None)
            if fresh is not None or (stale and name == "f"):
                rebuild = stale or name not in ledger.arrays
                # With dots in its keys, no chunk is in the way of an earlier one of another rank.
                array = run_store.new_array(self.objects, name, shape, height, ".") if rebuild else ledger.arrays[name]
                self._write_array(array, results.rows if results else np.empty(0, int), fresh, rebuild)
            elif stale and name in ledger.arrays:
                del ledger.arrays[name]
                self.objects.delete([f"{name}/zarr.json"])
                self.objects.delete(self.objects.keys(name))
        self.update(stale=False)
        if results:
            ledger.stored[results.rows] = True
            ledger.stored_grad[results.rows] |= has_gradient(results)

    def _write_array(self, array: ChunkedArray, rows: Array, values: Any, rebuild: bool) -> None:
        """A rebuilt array gets all its chunks first, and then its metadata."""
        parts = by_chunk(rows, array.height)
        chunks = array.chunks if rebuild else parts

        def changed(chunk: int) -> Array:
            block = self._chunk_to_change(array, chunk, rebuild)
            if chunk in parts:
                self._place(array.name, block, rows[parts[chunk]], values[parts[chunk]])
            return block

        array.write((chunk, changed(chunk)) for chunk in chunks)
        # The journal is about to go, so only what reads back counts as written.
        if any(array.read(chunk) is None for chunk in chunks):
            raise DistridgeError(
                f"What was written to {array.name} in {self.objects.name} does not read back. The journal is kept: "
                "check the disk, then run the campaign again."
            )
        if rebuild:
            array.publish()
            self.ledger.arrays[array.name] = array
            wanted = {f"{array.name}/zarr.json", *map(array.key, array.chunks)}
            self.objects.delete([key for key in self.objects.keys(array.name) if key not in wanted])

    def _chunk_to_change(self, array: ChunkedArray, chunk: int, rebuild: bool) -> Array:
        if rebuild or not self.ledger.stored[self.ledger.span(chunk)].any():
            return array.blank()
        block = array.read(chunk)
        if block is None and array.name != "seconds":
            raise DistridgeError(
                f"Chunk {array.key(chunk)} of {self.objects.name} was damaged while the campaign ran. "
                "Run the campaign again to rerun its rows."
            )
        return array.blank() if block is None else block.copy()

    def _place(self, name: str, block: Array, rows: Array, values: Array) -> None:
        """What a row has already stays as it is."""
        ledger = self.ledger
        values = values.reshape(len(rows), *block.shape[1:])
        settled = ledger.stored[rows] if name == "f" else ledger.stored[rows] & ledger.stored_grad[rows]
        if settled.any():
            rows, values = rows[~settled], values[~settled]
        if len(rows) == len(block):
            block[:] = values
        else:
            block[rows % len(block)] = values

    def _set_aside(self, chunk: int) -> None:
        """Blank a chunk's results, of which some do not read back. Their bytes are kept."""
        ledger, span = self.ledger, self.ledger.span(chunk)
        logger.warning(
            "The results of rows %d:%d in %s are damaged, and will be run again. What was left of them is in "
            "campaign/damaged.",
            *(span.start, span.stop, self.objects.name),
        )
        for array in (ledger.arrays[name] for name in ("f", "grad") if name in ledger.arrays):
            if content := self.objects.get(array.key(chunk)):
                self.objects.put(f"campaign/damaged/{array.name}-{chunk}-{uuid.uuid4().hex[:8]}", content)
            array.write([(chunk, array.blank())])
        ledger.stored_grad[span] = False

    def for_workers(self) -> Objects:
        """Workers only add to the journal, which needs no claim."""
        return replace(self.objects, guard=None)
