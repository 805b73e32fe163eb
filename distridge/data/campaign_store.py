"""Changes to a run store by its sole writer, ordered so that a kill at any moment loses nothing."""

import contextlib
import logging
import uuid
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from distridge.data import journal, observed, replaced, run_store
from distridge.data.chunk_file import ChunkedArray, write_document, write_group
from distridge.data.goal_store import forget_answers
from distridge.data.journal import Record
from distridge.data.lease import sole_writer
from distridge.data.ledger import Ledger, by_chunk, not_ours
from distridge.data.location import Location, read_stamp
from distridge.data.objects import Objects
from distridge.data.observed import Observed
from distridge.data.reasons import CODES, SCORES, WORDS, Reasons
from distridge.data.streams import Block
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


@contextlib.contextmanager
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
        """Change the campaign's state, its `inputs` or the `layout` of its outputs, in one atomic write."""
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
            self.update(
                mixed=bool(ledger.stored.any()),
                declared_outputs=list(ledger.outputs) if named or ledger.layout.details else None,
                # The first results replace the layout of a store that has none.
                described=None if ledger.stored.any() else ledger.layout.stored_details(),
            )
        self._even_lengths()
        if ledger.damaged:
            self._set_aside()
        self._absorb()
        self._succeed_if_due(())

    def _even_lengths(self) -> None:
        ledger = self.ledger
        for name, array in ledger.arrays.items():
            # An extension was cut short.
            if array.shape[0] != len(ledger):
                ledger.arrays[name] = array.resized(len(ledger))
                ledger.arrays[name].publish()

    @property
    def epoch(self) -> str:
        """The one that runs are saved under now."""
        state = self.ledger.state
        return state.successor["epoch"] if state.successor else state.epoch

    def new_epoch(self, simulator: dict[str, list[str]], *, rerunning: bool) -> None:
        """Forget the last simulator's failures and stencil points, and keep the results."""
        epoch, mixed = _new_name(), bool(self.ledger.stored.any())
        # Failed steps tell what kept results lack. Runs that were made by hand stand, whether or not they failed.
        by_hand = self.ledger.state.simulator is None and not rerunning
        kept = [record for record in self.ledger.unfinished("failure") if by_hand or record.column >= 0]
        if carried := [*self.ledger.misfits, *kept]:
            journal.write_records(self.objects, journal.task_folder(epoch, "kept"), carried)
        self.update(
            epoch=epoch, simulator=simulator, mixed=mixed, successor=None, rerunning=rerunning, open_ended=False
        )
        self.compact()

    def plan_successor(self, simulator: dict[str, list[str]]) -> None:
        """Begin an epoch whose first result will replace those of this one."""
        self.update(successor={"epoch": _new_name(), "simulator": simulator})
        self.ledger.refresh()

    def compact(self, busy: Collection[str] = ()) -> None:
        """Move the journal's results into the arrays. The folders `busy` stay, as their tasks may yet run again."""
        self.ledger.refresh(skip=busy)
        self._absorb(busy)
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
        self._append(({"x": x} for x in blocks), attributes)

    def append_chosen(self, x: Array, reasons: Reasons) -> None:
        """Add planned rows. Their reasons are stored before x shows them."""
        ledger = self.ledger
        # Older releases must refuse the store from here on.
        self.update()
        for name in (SCORES, CODES):
            if name not in ledger.arrays:
                height = run_store.chunk_height((0,), x.shape[1], max(1, len(ledger)), may_grow=True)
                array = run_store.new_array(self.objects, name, (len(ledger),), height).resized(len(ledger))
                self._write_array(array, np.empty(0, int), None, rebuild=True)
        columns, words = reasons.encoded(ledger.arrays[CODES].metadata["attributes"].get(WORDS, ()))
        ledger.arrays[CODES] = ledger.arrays[CODES].resized(len(ledger), **{WORDS: words})
        self._append([{"x": x} | columns], {})

    def _append(self, blocks: Iterable[Block], attributes: dict[str, Any]) -> None:
        try:
            run_store.append_rows(self.ledger.arrays, blocks, attributes)
            self.ledger.grow()
        except BaseException:
            # After Ctrl-C the results are still compacted, for however many rows x then has.
            with contextlib.suppress(DistridgeError):
                vars(self.ledger).update(vars(Ledger.read(self.objects)))
                self._even_lengths()
            raise

    def save(self, records: list[Record]) -> None:
        """Results and failures that no simulator of this store gave."""
        journal.write_records(self.objects, journal.task_folder(self.epoch, "given"), records)
        if self.ledger.state.simulator:
            self.update(mixed=True)
        self.compact()

    def declare(self, inputs: InputSpace) -> None:
        """Give the inputs these distributions."""
        self.update(inputs=inputs)

    def _succeed_if_due(self, busy: Collection[str]) -> None:
        ledger = self.ledger
        if not any(record.kind == "result" for record in ledger.upcoming):
            return
        logger.warning(replaced.advice(self.objects, replaced.keep(ledger)))
        forget_answers(self.objects)
        successor: dict[str, Any] = {"described": None, "open_ended": False, **(ledger.state.successor or {})}
        self.update(**successor, successor=None, rerunning=True, stale=True, mixed=False, complete=None)
        ledger.forget_arrays()
        self.compact(busy)

    def _absorb(self, busy: Collection[str] = ()) -> None:
        ledger = self.ledger
        if ledger.better_layout():
            self._return_to_journal()
            ledger.refresh(skip=busy)
        if ledger.layout != (earlier := run_store.layout_in(ledger.stamp)):
            self.update(layout=ledger.layout, stale=ledger.state.stale or ledger.layout.width != earlier.width)
        if ledger.results or ledger.state.stale:
            self._write_results()
        others = [*ledger.unfinished("failure"), *ledger.unfinished("point")]
        kept, keys = [*others, *ledger.misfits], ledger.keys
        folder = journal.task_folder(ledger.state.epoch, "kept")
        tidy = len(keys) == 1 and keys[0].startswith(folder) and len(kept) == ledger.record_count
        if keys and not (tidy and kept):
            keys = [journal.write_records(self.objects, folder, kept)] if kept else []
            self.objects.delete(ledger.keys)
        ledger.leave_journal(keys, others)
        self.update(complete=len(ledger) if ledger.done().all() and not ledger.incomplete().any() else None)

    def _return_to_journal(self) -> None:
        """So that the arrays can be built again in another layout, as they are for the first results."""
        ledger, folder = self.ledger, journal.task_folder(self.ledger.state.epoch, "returned")
        rows = np.flatnonzero(ledger.stored)
        for part in by_chunk(rows, ledger.arrays["f"].height).values():
            key = journal.write_records(self.objects, folder, [ledger.stored_record(rows[part])])
            if not journal.decode(self.objects.get(key) or b""):
                raise self._not_written("the journal")
        self.update(stale=True, complete=None)
        ledger.forget_arrays()

    def _not_written(self, place: str) -> DistridgeError:
        return DistridgeError(
            f"What was written to {place} in {self.objects.name} does not read back. No result is lost: "
            "check the disk, then run the campaign again."
        )

    def _write_results(self) -> None:
        ledger, results, stale = self.ledger, self.ledger.results, self.ledger.state.stale
        rows, inputs = ledger.arrays["x"].shape
        outputs = run_store.columns_of(ledger.layout)
        # f comes last: a row that has its value has everything.
        shapes = {"grad": (rows, *outputs, inputs), "seconds": (rows,), "f": (rows, *outputs)}
        for name, shape in shapes.items():
            fresh = getattr(results, "values" if name == "f" else name, None)
            if fresh is not None or (stale and name == "f"):
                rebuild = stale or name not in ledger.arrays
                height = run_store.chunk_height(shape, inputs, rows, may_grow=True)
                # With dots in its keys, no chunk is in the way of an earlier one of another rank.
                array = run_store.new_array(self.objects, name, shape, height, ".") if rebuild else ledger.arrays[name]
                self._write_array(array, results.rows if results else np.empty(0, int), fresh, rebuild)
            elif stale and name in ledger.arrays:
                del ledger.arrays[name]
                self.objects.delete([f"{name}/zarr.json"])
                self.objects.delete(self.objects.keys(name))
        self.update(stale=False)
        if results:
            ledger.note_stored(results)

    def _write_array(self, array: ChunkedArray, rows: Array, values: Any, rebuild: bool) -> None:
        """A rebuilt array gets all its chunks first, and then its metadata."""
        parts = by_chunk(rows, array.height)
        chunks = array.chunks if rebuild else parts

        def changed(chunk: int) -> Array:
            block = self._chunk_to_change(array, chunk, rebuild)
            if chunk in parts:
                block[rows[parts[chunk]] % len(block)] = values[parts[chunk]].reshape(-1, *block.shape[1:])
            return block

        array.write((chunk, changed(chunk)) for chunk in chunks)
        # The journal is about to go, so only what reads back counts as written.
        if any(array.read(chunk) is None for chunk in chunks):
            raise self._not_written(array.name)
        if rebuild:
            array.publish()
            self.ledger.arrays[array.name] = array
            wanted = {f"{array.name}/zarr.json", *map(array.key, array.chunks)}
            self.objects.delete([key for key in self.objects.keys(array.name) if key not in wanted])

    def _chunk_to_change(self, array: ChunkedArray, chunk: int, rebuild: bool) -> Array:
        if rebuild or not self.ledger.stored[self.ledger.span(chunk, array.name)].any():
            return array.blank()
        block = array.read(chunk)
        if block is None and array.name != "seconds":
            raise DistridgeError(
                f"Chunk {array.key(chunk)} of {self.objects.name} was damaged while the campaign ran. "
                "Run the campaign again to rerun its rows."
            )
        return array.blank() if block is None else block.copy()

    def _set_aside(self) -> None:
        """Blank the rows of which some results do not read back. Their bytes are kept."""
        ledger, rows = self.ledger, np.flatnonzero(self.ledger.damaged_rows())
        for span in ledger.damaged_spans():
            logger.warning(
                "The results of rows %d:%d in %s are damaged, and will be run again. What was left of them is in "
                "campaign/damaged.",
                *(*span, self.objects.name),
            )
        arrays = [ledger.arrays[name] for name in ("f", "grad") if name in ledger.arrays]
        touched = [(array, chunk, part) for array in arrays for chunk, part in by_chunk(rows, array.height).items()]
        # The damaged chunks come last, as they are what marks the rows.
        for array, chunk, part in sorted(touched, key=lambda each: (each[0].name, each[1]) in ledger.damaged):
            if content := self.objects.get(array.key(chunk)):
                self.objects.put(f"campaign/damaged/{array.name}-{chunk}-{_new_name()}", content)
            block = array.blank() if (old := array.read(chunk)) is None else old.copy()
            block[rows[part] % array.height] = np.nan
            array.write([(chunk, block)])
        ledger.stored_grad[rows] = False
        ledger.damaged.clear()

    def for_workers(self) -> Objects:
        """Workers only add to the journal, which needs no claim."""
        return replace(self.objects, guard=None)
