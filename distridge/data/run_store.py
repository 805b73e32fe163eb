"""The layout of the run stores that distridge writes."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np

from distridge.data.chunk_file import ChunkedArray
from distridge.data.creation import creating
from distridge.data.local_chunk import write_record
from distridge.data.location import Location
from distridge.data.objects import Objects
from distridge.data.reasons import CODES, WORDS, Reasons
from distridge.data.streams import Block, height_of, take
from distridge.numerics.arrays import Array
from distridge.numerics.outputs import Output, OutputSpace
from distridge.numerics.space import InputSpace

KIND = "runs"
CHUNK_BYTES = 2**22
# A small design may be extended, and should not then lie in a great many chunks. So they have room up to these.
GROWING_CHUNK_ROWS, GROWING_CHUNK_BYTES = 1024, 2**18


def chunk_rows(shapes: Iterable[tuple[int, ...]], rows: int | None = None) -> int:
    """One chunk height for arrays of these shapes. It divides `rows` evenly, as a last chunk is stored at full size."""
    most = max(1, CHUNK_BYTES // (8 * max(math.prod(shape[1:]) for shape in shapes)))
    return math.ceil(rows / math.ceil(rows / most)) if rows else most


def new_array(objects: Objects, name: str, shape: tuple[int, ...], height: int, separator: str = "/") -> ChunkedArray:
    by_input = name in ("x", "grad")
    dimensions = ["run", *["output"] * (len(shape) - 1 - by_input), *["input"] * by_input]
    return ChunkedArray.new(objects, name, shape, height, dimension_names=dimensions, separator=separator)


def chunk_height(shape: tuple[int, ...], inputs: int, rows: int | None, *, may_grow: bool = False) -> int:
    """For an array of this shape, by the width of its rows. None is taller than x, so narrow ones are read in step."""
    shapes = [shape, (0, inputs)]
    if not may_grow:
        return chunk_rows(shapes, rows)
    spare = min(GROWING_CHUNK_ROWS, max(1, GROWING_CHUNK_BYTES // (8 * max(inputs, math.prod(shape[1:])))))
    return max(chunk_rows(shapes, rows), spare)


def columns_of(outputs: OutputSpace) -> tuple[int, ...]:
    """The shape of a row of a campaign's f."""
    return (outputs.width,) if outputs.width > 1 else ()


def stamp_of(outputs: OutputSpace) -> dict[str, Any]:
    """The entries of a store's attribute that describe its outputs."""
    return {"outputs": list(outputs), "output_details": outputs.stored_details()}


def layout_in(stamp: Mapping[str, Any]) -> OutputSpace:
    return OutputSpace.from_stored(stamp["outputs"], stamp.get("output_details"))


def descriptions_in(stamp: Mapping[str, Any]) -> dict[str, Output]:
    """What the user of a campaign has said of its outputs, which may not be what the runs gave."""
    described = stamp.get("campaign", {}).get("described") or {}
    return {name: Output.from_dict(entry) for name, entry in described.items()}


def write_runs(
    location: Location,
    blocks: Iterable[Block],
    inputs: InputSpace,
    outputs: Sequence[str] | OutputSpace,
    grad_units: str = "physical",
    *,
    rows: int | None = None,
    may_grow: bool = False,
    overwrite: bool = False,
    reasons: Reasons | None = None,
    **x_attributes: Any,
) -> None:
    """A new store from at least one block of its arrays, whose f is flat. `rows` is their number, if it is known."""
    columns, words = reasons.encoded() if reasons else ({}, [])
    blocks = _with_columns(blocks, columns)
    layout = outputs if isinstance(outputs, OutputSpace) else OutputSpace(tuple(outputs))
    description = {"inputs": inputs.to_list(), **stamp_of(layout), "grad_units": grad_units}
    head = [next(blocks)]
    if "f" not in head[0]:
        description["gradients_only"] = True
    with creating(location, KIND, description, overwrite) as objects:
        shapes = {name: (0, *array.shape[1:]) for name, array in head[0].items()}
        if rows is None:
            # A short stream gets chunks of its own length. In a long one, x's are a whole number of the widest.
            rows, enough = height_of(head[0]), 4 * chunk_rows(shapes.values())
            while rows < enough and (block := next(blocks, None)) is not None:
                head.append(block)
                rows += height_of(block)
            rows = min(rows, enough)
        arrays = {
            name: new_array(objects, name, shape, chunk_height(shape, len(inputs), rows, may_grow=may_grow))
            for name, shape in shapes.items()
        }
        if columns:
            arrays[CODES] = arrays[CODES].resized(0, **{WORDS: words})
        append_rows(arrays, chain(head, blocks), x_attributes)


def _with_columns(blocks: Iterable[Block], columns: Block) -> Iterator[Block]:
    first = 0
    for block in blocks:
        yield block | take(columns, slice(first, first := first + height_of(block)))


def append_rows(arrays: dict[str, ChunkedArray], blocks: Iterable[Block], x_attributes: Mapping[str, Any]) -> None:
    """The rows exist from the moment that x's metadata is written. An array that the blocks lack gets no results.

    The entries of `arrays` are replaced by the longer ones.
    """
    rows = arrays["x"].shape[0]
    writers = {name: _Appender(array, rows) for name, array in arrays.items()}

    def chunks() -> Iterator[tuple[str, Sequence[Any]]]:
        nonlocal rows
        for block in blocks:
            rows += height_of(block)
            for name, writer in writers.items():
                absent = np.broadcast_to(
                    1.0 if name == "weight" else np.nan, (height_of(block), *arrays[name].shape[1:])
                )
                yield from writer.add(block.get(name, absent))

    objects = arrays["x"].objects
    objects.put_many(chunks())
    longer = {name: array.resized(rows, **(x_attributes if name == "x" else {})) for name, array in arrays.items()}
    # Side by side, the writes share their wait for the disk or the server.
    with ThreadPoolExecutor(len(arrays)) as pool:
        each: Callable[..., Iterator[None]] = map if objects.is_draft else pool.map
        list(each(objects.put_many, [writer.finish() for writer in writers.values()]))
        list(each(ChunkedArray.publish, [array for name, array in longer.items() if name != "x"]))
    longer["x"].publish()
    arrays.update(longer)


class _Appender:
    """Encodes the chunks of an array as its rows arrive, after the first `rows`. A row is copied at most once."""

    def __init__(self, array: ChunkedArray, rows: int) -> None:
        self.array = array
        self.chunk, self.count = divmod(rows, array.height)
        self.held = [array.require(self.chunk)[: self.count]] if self.count else []

    def add(self, values: Array) -> Iterator[tuple[str, Sequence[Any]]]:
        while len(values):
            room = self.array.height - self.count
            self.held.append(values[:room])
            self.count, values = self.count + len(self.held[-1]), values[room:]
            if self.count == self.array.height:
                yield from self.finish()

    def finish(self) -> Iterator[tuple[str, Sequence[Any]]]:
        if self.held:
            values = self.held[0] if len(self.held) == 1 else np.concatenate(self.held)
            yield self.array.encoded(self.chunk, values)
            if self.array.name == "x":
                # A local chunk is on disk by the time that the next is asked for.
                write_record(self.array, self.chunk, values)
            self.chunk, self.count, self.held = self.chunk + 1, 0, []
